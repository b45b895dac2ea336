"""Builds the provider settings that a lookup unit outputs. This module does not import Pulumi."""

import json
from collections.abc import Mapping
from typing import Any

from stackwire import Context, Provider, ProviderSettings, Secret
from stackwire.contract.provider import LOGIN, login_content
from stackwire.values.tree import leaves


def provider_settings(
    ctx: Context[Any], provider: Provider, place: Mapping[str, Any], login: Mapping[str, Any]
) -> ProviderSettings:
    """Return a provider's settings, for a lookup unit to output.

    `place` has the settings that say where the provider works, such as a region. `login` has the
    credentials, and only `login` may contain secrets. Every command reads the credentials again,
    and changing them reruns no instance.
    """
    secrets = [leaf for leaf in leaves(dict(login)) if isinstance(leaf, Secret)]
    credential = ctx.credential(LOGIN, login_content(_as_strings(login, Secret.reveal), secrets))
    return ProviderSettings(provider=provider.name, place=_as_strings(place), login=credential)


def _as_strings(settings: Mapping[str, Any], reveal: Any = None) -> dict[str, str]:
    """Return settings in Pulumi's format: strings unchanged, and other values as JSON."""

    def as_text(value: Any) -> str:
        if isinstance(value, Secret) and reveal:
            return value.reveal()
        return value if isinstance(value, str) else json.dumps(value, default=reveal)

    return {name: as_text(value) for name, value in settings.items() if value is not None}
