"""Helm's and Argo CD's hooks. A graph has no moments, but it has an order."""

import re
from typing import Literal

from stackwire_designer.importing.cleaning import Manifest

Stage = Literal["before", "after"]
_RUNNING_KINDS = ("Job", "Pod")
_WAVE = "argocd.argoproj.io/sync-wave"
_AS_IN_HELM = {
    "PreSync": "pre-install,pre-upgrade",
    "Sync": "",
    "PostSync": "post-install,post-upgrade",
}


def moments_of(manifest: Manifest) -> list[str]:
    """Return when a hook is made, in Helm's words. An ordinary object has none."""
    annotations = manifest["metadata"].get("annotations") or {}
    argo = str(annotations.get("argocd.argoproj.io/hook", "")).replace(" ", "").split(",")
    written = annotations.get("helm.sh/hook") or ",".join(_AS_IN_HELM.get(it, it) for it in argo)
    return [each for each in str(written).replace(" ", "").split(",") if each]


def why_unfit(manifest: Manifest, *, is_installed: bool) -> str | None:
    """Return why a hook cannot be kept: a deploy would make it at the wrong moment."""
    moments = moments_of(manifest)
    listed = ", ".join(moments)
    if moments and all("test" in each for each in moments):
        return "it is a Helm test"
    if moments and not any(each.endswith("-install") for each in moments):
        return f"it is a hook for {listed}, and would run at the first deploy"
    runs_once = manifest["kind"] in _RUNNING_KINDS and "upgrade" not in listed
    if moments and is_installed and runs_once:
        return f"it is a hook for {listed}, which has run"
    return None


def stage_of(manifest: Manifest) -> Stage | None:
    """Return whether a hook's work comes before the workloads or after them."""
    moments = moments_of(manifest)
    if "pre-install" in moments and manifest["kind"] in _RUNNING_KINDS:
        return "before"
    return "after" if "post-install" in moments and "pre-install" not in moments else None


def is_in_a_wave(manifest: Manifest) -> bool:
    """Whether it is no hook, and Argo CD still makes it earlier or later than others."""
    annotations = manifest["metadata"].get("annotations") or {}
    return _WAVE in annotations and not moments_of(manifest)


def weight_of(manifest: Manifest) -> int:
    annotations = manifest["metadata"]["annotations"]
    written = annotations.get("helm.sh/hook-weight", annotations.get(_WAVE))
    return int(written) if re.fullmatch(r"-?[0-9]{1,9}", str(written)) else 0
