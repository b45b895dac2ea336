"""The program of a provider's settings. It is a lookup, so every command reads them afresh."""

import re
from typing import Any

from stackwire import Context, Secret
from stackwire.generated.providers import SettingsUnit
from stackwire.generated.values import sent
from stackwire.values.tree import leaves
from stackwire_units.kit import provider_settings

_SAYS_WHO = re.compile(r"(^user|username|password|secret|token|key|credentials)$", re.IGNORECASE)


def program(unit: type[SettingsUnit], ctx: Context[Any]) -> object:
    def hidden(leaf: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        ctx.mark_sensitive(leaf)
        return Secret(leaf)

    given = sent(ctx.args, hidden)
    login = {
        name: value
        for name, value in given.items()
        if _SAYS_WHO.search(name) or any(isinstance(leaf, Secret) for leaf in leaves(value))
    }
    place = {name: value for name, value in given.items() if name not in login}
    settings = provider_settings(ctx, unit.provider, place, login)
    ctx.status("provider", str(unit.provider))
    return unit.Outputs.model_validate({"provider": dict(settings)})
