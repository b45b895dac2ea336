"""The secrets that are typed into a form."""

import re
from typing import Any

from stackwire import Secret
from stackwire_designer.tui.forms.rows import RowPath

Body = dict[str, Any]


class NewSecrets:
    """Secrets that are kept in memory until the form is done."""

    def __init__(self, instance: str) -> None:
        self._instance = instance
        self._values: dict[str, Secret] = {}

    def add(self, path: RowPath, value: str) -> dict[str, str]:
        """Keep the value of a field, and return the reference to write in its place."""
        dotted = ".".join(map(str, (self._instance, *path[1:])))
        name = re.sub(r"[^\w./-]", "-", dotted, flags=re.ASCII)[:128]
        self._values[name] = Secret(value)
        return {"secret": name}

    def used_by(self, *bodies: Body) -> dict[str, Secret]:
        return {name: value for name, value in self._values.items() if name in repr(bodies)}
