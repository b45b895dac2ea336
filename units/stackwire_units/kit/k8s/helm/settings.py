"""What a Helm release is installed from, and with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stackwire import Secret
from stackwire_units.kit.k8s.manifests import merged


@dataclass(frozen=True, kw_only=True)
class HelmRelease:
    """A chart and its values, for `install_release`."""

    name: str
    chart: Path | str
    """A local chart's folder or archive; or a name in `repository`, or an `oci://` address."""
    repository: str | None = None
    version: str | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    secret_values: Mapping[str, Secret] = field(default_factory=dict)
    """By dotted path, like `auth.password`."""
    wait: bool = True
    patience: int = 300
    """How many seconds Helm waits for the objects, and for each hook."""


def values_of(release: HelmRelease, as_value: Callable[[Secret], Any]) -> dict[str, Any]:
    """Return the release's values, with each secret at its path in the form that is asked for."""
    values = dict(release.values)
    for path, secret in release.secret_values.items():
        nested = as_value(secret)
        for key in reversed(path.split(".")):
            nested = {key: nested}
        values = merged(values, nested)
    return values
