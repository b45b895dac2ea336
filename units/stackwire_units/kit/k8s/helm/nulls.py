"""To Helm, a null removes a chart's default. The provider drops it, and so the default stays."""

import subprocess
from collections.abc import Iterator
from typing import Any

import yaml

from stackwire import StackwireError
from stackwire_units.kit.k8s.helm.settings import HelmRelease


def refuse_nulls_that_matter(release: HelmRelease, values: dict[str, Any]) -> None:
    """Raise for a null, unless the chart has it too, as in a copy of its own values."""
    nulls = set(_nulls_in(values))
    if nulls and (lost := nulls.difference(_nulls_in(_defaults_of(release)))):
        raise StackwireError(
            f"`values_files` set {', '.join(sorted(lost))} to null, "
            "which the provider would drop on the way to Helm",
            "Leave it out to get the chart's default, or give what the chart takes for none.",
        )


def _nulls_in(values: dict[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if value is None:
            yield key
        elif isinstance(value, dict):
            yield from (f"{key}.{path}" for path in _nulls_in(value))


def _defaults_of(release: HelmRelease) -> dict[str, Any]:
    settings = {"repo": release.repository, "version": release.version}
    flags = [f"--{flag}={value}" for flag, value in settings.items() if value]
    command = ["helm", "show", "values", *flags, "--", str(release.chart)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        said = done.stderr.rpartition("Error: ")[2].strip()
        raise StackwireError(f"Helm cannot read the chart: {said}", "Check the chart.")
    return next(yaml.safe_load_all(done.stdout), None) or {}
