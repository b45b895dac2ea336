"""The values that Helm is given for a release."""

import subprocess
from collections.abc import Iterator
from functools import cache, partial, reduce
from typing import Any

from stackwire import StackwireError
from stackwire.document.kubectl_yaml import as_kubectl_reads
from stackwire.document.nodes import parse
from stackwire.kit.charts import has_value_at, parse_path, resolved_path, with_value_at
from stackwire.kit.documents import read_values
from stackwire_units.kit.k8s.helm.settings import HelmRelease
from stackwire_units.kit.k8s.manifests import merged


def values_of(release: HelmRelease) -> dict[str, Any]:
    """Return the release's values, with each secret at its path."""
    values = reduce(merged, [*map(read_values, release.values_files), dict(release.values)])
    defaults = cache(partial(_defaults_of, release))
    if release.values_files and (nulls := set(_nulls_in(values))):
        # A null that the chart has too, as in a copy of its own values, removes nothing.
        _refuse_nulls(nulls.difference(_nulls_in(defaults())))
    for text, secret in release.secret_values.items():
        path = parse_path(text)
        is_given = len(path) == 1 or has_value_at(values, path)
        known = values if is_given else merged(defaults(), values)
        values = with_value_at(values, resolved_path(known, path), secret, known)
    return values


def _refuse_nulls(paths: set[str]) -> None:
    if paths:
        raise StackwireError(
            f"`values_files` set {', '.join(sorted(paths))} to null, "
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
    nodes = parse(done.stdout, [], last_key_wins=True)
    defaults = as_kubectl_reads(nodes[0], keeps_nulls=True) if nodes else None
    return defaults if isinstance(defaults, dict) else {}
