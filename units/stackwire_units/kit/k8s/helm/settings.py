"""What a Helm release is installed from, and with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from stackwire import Secret
from stackwire.kit.documents import read_values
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
    values_files: Sequence[Path] = ()
    """Each is laid over the one before, and `values` over all."""
    secret_values: Mapping[str, Secret] = field(default_factory=dict)
    """By dotted path, like `auth.password`."""
    wait: bool = True
    patience: int = 300
    """How many seconds Helm waits for the objects, and for each hook."""


def values_of(release: HelmRelease, as_value: Callable[[Secret], Any]) -> dict[str, Any]:
    """Return the release's values, with each secret at its path in the form that is asked for."""
    values = reduce(merged, [*map(read_values, release.values_files), dict(release.values)])
    for path, secret in release.secret_values.items():
        nested = as_value(secret)
        for key in reversed(path.split(".")):
            nested = {key: nested}
        values = merged(values, nested)
    return values
