"""What a Helm release is installed from, and with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stackwire import Secret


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
    """By path, as for `helm --set`: `auth.password`, or `env[0].value`."""
    wait: bool = True
    patience: int = 300
    """How many seconds Helm waits for the objects, and for each hook."""
