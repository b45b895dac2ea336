"""The objects that somebody wrote, each once, and without what the server has filled in."""

from stackwire import Invalid
from stackwire.values.copies import telling_annotations
from stackwire_designer.importing import hooks
from stackwire_designer.importing.cleaning import (
    Manifest,
    why_skipped,
    without_defaults,
    without_server_fields,
)
from stackwire_designer.importing.draft import WORKLOAD_KINDS, Key, containers_of, pod_of
from stackwire_designer.importing.sources import Sources


def gathered(sources: Sources, notes: list[str]) -> dict[Key, Manifest]:
    objects: dict[Key, Manifest] = {}
    scaled = set()
    for origin, content in sources.manifests:
        try:
            key = Key.of(content)
            why = why_skipped(content) or hooks.why_unfit(
                content, is_installed=sources.is_installed
            )
            cleaned = content if why else _cleaned(key, content, notes)
            if key.kind == "HorizontalPodAutoscaler" and "uid" in content["metadata"]:
                target = content["spec"]["scaleTargetRef"]
                scaled.add(key.beside(target["kind"], target["name"]))
        except (AttributeError, TypeError, KeyError, IndexError):
            cause = f"{origin}: a part of this object has the wrong shape"
            raise Invalid(cause, "See what kubectl says of it.") from None
        if why:
            notes.append(f"{key}: skipped, as {why}")
        elif objects.setdefault(key, cleaned) != cleaned:
            cause = f"{origin}: {key} is given twice, and differently"
            raise Invalid(cause, "Remove one of the two.")
    for key in scaled & objects.keys():
        objects[key].get("spec", {}).pop("replicas", None)  # It is the autoscaler's doing.
    if not objects:
        remedy = "Give files or folders of manifests, or - for standard input."
        raise Invalid("\n".join(["there are no objects to import", *notes[:10]]), remedy)
    return objects


def _cleaned(key: Key, content: Manifest, notes: list[str]) -> Manifest:
    cleaned = without_server_fields(content)
    without_defaults(cleaned)  # It raises for a wrong shape, while the origin is still known.
    for name in telling_annotations(cleaned) if key.kind == "Secret" else ():
        del cleaned["metadata"]["annotations"][name]
        notes.append(f"{key}: the annotation {name} is left out, as it holds a secret value")
    for container in containers_of(pod_of(cleaned)) if key.kind in WORKLOAD_KINDS else ():
        last: dict[str, Manifest] = {}
        for variable in container.get("env", ()):
            if last.pop(variable["name"], None):
                notes.append(
                    f"{key}: the variable {variable['name']} is given twice; the last counts"
                )
            last[variable["name"]] = variable
        if last:
            container["env"] = list(last.values())
    return cleaned
