from .kit.logins import Dialect as Dialect
from .kit.logins import password_for as password_for
from .kit.serving import Recipe as Recipe
from .kit.serving import serve as serve
