from .kit.logins import Dialect as Dialect
from .kit.logins import password_for as password_for
from .kit.serving import Recipe as Recipe
from .kit.serving import serve as serve
from .kit.tenancy import TenantAdmin as TenantAdmin
from .kit.tenancy import TenantClaim as TenantClaim
from .kit.tenancy import TenantMark as TenantMark
from .kit.tunnels import reached as reached
