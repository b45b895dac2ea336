"""Has Helm render a chart as an install or an upgrade would, without changing anything."""

import json
import subprocess
from typing import Any

from stackwire import Context, Deferred, StackwireError
from stackwire.values.tree import Tree, revealed
from stackwire_units.kit.k8s.access.api import api_for
from stackwire_units.kit.k8s.access.discovery import served_kinds
from stackwire_units.kit.k8s.helm.records import revisions_of
from stackwire_units.kit.k8s.helm.settings import HelmRelease
from stackwire_units.kit.k8s.placement import Placement


def rendered(ctx: Context[Any], place: Placement, release: HelmRelease, values: Tree) -> str:
    """Return the chart's manifests, with its hooks.

    Offline they include its CRDs, which Helm itself only installs.
    """
    can_ask = place.cluster.kubeconfig.is_issued and not ctx.is_offline
    settings = {
        "namespace": place.namespace,
        "repo": release.repository,
        "version": release.version,
        "kube-version": place.cluster.version,
        "values": "-",
    }
    flags = [f"--{flag}={value}" for flag, value in settings.items() if value]
    flags += _from_the_cluster(place, release.name) if can_ask else []
    flags += ["--include-crds"] if ctx.is_offline else []
    command = ["helm", "template", *flags, "--", release.name, str(release.chart)]
    done = subprocess.run(
        command,
        input=json.dumps(revealed(values)),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        said = done.stderr.rpartition("Error: ")[2].partition("\nUse --debug")[0].strip()
        # A chart may look up what an earlier instance is yet to make.
        error = Deferred if getattr(ctx.inputs, "after", None) or not can_ask else StackwireError
        raise error(f"Helm cannot render the chart: {said}", "Check the chart and its values.")
    return done.stdout


def _from_the_cluster(place: Placement, name: str) -> list[str]:
    """Return what templates may ask: which kinds there are, what exists, and whether this is an
    upgrade.
    """
    api = api_for(place.cluster.kubeconfig)
    served = {
        form
        for version, resource in served_kinds(api)
        for form in (version, f"{version}/{resource['kind']}")
    }
    flags = ["--dry-run=server", f"--kubeconfig={place.cluster.kubeconfig.name}"]
    flags += [f"--api-versions={each}" for each in sorted(served)]
    if any(each.has_succeeded for each in revisions_of(api, place.namespace, name)):
        flags.append("--is-upgrade")
    return flags
