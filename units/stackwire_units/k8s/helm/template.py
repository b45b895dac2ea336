"""Has Helm render a chart as an install or an upgrade would, without changing anything."""

import json
import subprocess
from typing import Any

from stackwire import Context, Deferred, StackwireError
from stackwire.k8s import HelmReleaseUnit
from stackwire_units.k8s.access.api import api_for
from stackwire_units.k8s.access.discovery import served_kinds
from stackwire_units.k8s.helm.records import revisions_of
from stackwire_units.k8s.place import Place


def chart_of(ctx: Context[HelmReleaseUnit]) -> str:
    return str(ctx.folder / ctx.args.path.expanduser() if ctx.args.path else ctx.args.chart)


def rendered(ctx: Context[HelmReleaseUnit], place: Place, name: str, values: dict[str, Any]) -> str:
    """The chart's manifests, without its hooks. Offline they include its CRDs, which Helm itself only installs."""
    args, can_ask = ctx.args, place.cluster.kubeconfig.is_issued and not ctx.is_offline
    settings = {
        "namespace": place.namespace,
        "repo": args.repository,
        "version": args.version,
        "kube-version": place.cluster.version,
        "values": "-",
    }
    flags = [f"--{flag}={value}" for flag, value in settings.items() if value]
    flags += _from_the_cluster(place, name) if can_ask else []
    flags += ["--include-crds"] if ctx.is_offline else []
    command = ["helm", "template", "--no-hooks", *flags, "--", name, chart_of(ctx)]
    done = subprocess.run(
        command, input=json.dumps(values), capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        said = done.stderr.rpartition("Error: ")[2].partition("\nUse --debug")[0].strip()
        # A chart may look up what an earlier instance is yet to make.
        error = Deferred if ctx.inputs.after or not can_ask else StackwireError
        raise error(f"Helm cannot render the chart: {said}", "Check the chart and its values.")
    return done.stdout


def _from_the_cluster(place: Place, name: str) -> list[str]:
    """What templates may ask: which kinds there are, what exists, and whether this is an upgrade."""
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
