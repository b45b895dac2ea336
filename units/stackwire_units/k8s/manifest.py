from collections import Counter
from pathlib import Path
from typing import NamedTuple

from stackwire import Context, Invalid, StackwireError
from stackwire.k8s import Manifests, ManifestUnit
from stackwire.kit import manifest_files, read_manifests
from stackwire_units.kit import (
    Applied,
    Live,
    Manifest,
    Objects,
    Placement,
    Watch,
    as_declared,
    condition,
)

_CRD = "CustomResourceDefinition"
_FIRST_KINDS = ("Namespace", _CRD)


class _File(NamedTuple):
    arg: Path
    """The entry of the `files` arg that this file came from: the file itself, or its folder."""
    path: Path
    """The file's path, starting with `arg` as written, so that it is the same in every checkout."""
    manifests: list[Manifest]


def program(ctx: Context[ManifestUnit]) -> ManifestUnit.Outputs:
    args = ctx.args
    place = Placement.chosen(ctx)
    objects = Objects(ctx, place.cluster, args)
    files = _read_files(ctx)
    from_files = [manifest for file in files for manifest in file.manifests]
    manifests = list(map(as_declared, [*args.objects, *from_files]))
    files_with_objects = []
    # A rollback reads temporary copies of an earlier revision's files, which may have been empty.
    if ctx.flags.operation != "rollback":
        _refuse_emptied_files(ctx, files, manifests)
        files_with_objects = [str(file.path) for file in files if file.manifests]
    scopes = dict(_kind_and_scope(manifest) for manifest in manifests if manifest["kind"] == _CRD)
    holds_data = None if args.holds_data else False  # With None, the object's kind decides.

    def apply(manifest: Manifest, *after: Applied) -> Applied:
        scope = scopes.get((manifest["apiVersion"].rpartition("/")[0], manifest["kind"]))
        metadata = dict(manifest["metadata"])
        namespace = metadata.pop("namespace", None)
        if scope == "Namespaced" if scope else objects.is_namespaced(manifest):
            metadata["namespace"] = namespace or place.namespace
        return objects.main(
            manifest | {"metadata": metadata},
            *after,
            brings_its_kind=bool(scope),
            holds_data=holds_data,
        )

    first = [apply(manifest) for manifest in manifests if manifest["kind"] in _FIRST_KINDS]
    for applied in first:
        if applied.manifest["kind"] == _CRD:
            applied.live(await_established)
    all_applied = first + [
        apply(manifest, *first) for manifest in manifests if manifest["kind"] not in _FIRST_KINDS
    ]
    ctx.status("objects", len(all_applied))
    names = [_name_of(applied.manifest) for applied in all_applied]
    return ManifestUnit.Outputs(
        manifests=Manifests(cluster=place.cluster, objects=names, files=files_with_objects)
    )


def await_established(watch: Watch) -> Live:
    def is_established(crd: Live, _: float) -> bool:
        if condition(crd, "Established").get("status") == "True":
            return True
        name = f"the CRD {crd['metadata']['name']}"
        naming = condition(crd, "NamesAccepted")
        if naming.get("status") == "False":
            raise StackwireError(
                f"the API server rejected the names of {name}: {naming['message']}",
                "Change the CRD's `spec.names`.",
            )
        watch.progress(f"waiting for {name}")
        return False

    return watch.until(is_established)


def _read_files(ctx: Context[ManifestUnit]) -> list[_File]:
    files = []
    for written in ctx.args.files:
        path = ctx.folder / written.expanduser()
        by_file: dict[Path, list[Manifest]] = {file: [] for file in manifest_files(path)}
        for origin, content in read_manifests([path]):
            by_file[Path(origin.rpartition(":")[0])].append(content)
        files += [
            _File(written, written / file.relative_to(path), manifests)
            for file, manifests in by_file.items()
        ]
    return files


def _refuse_emptied_files(
    ctx: Context[ManifestUnit], files: list[_File], manifests: list[Manifest]
) -> None:
    """Raise for an empty manifest file in a folder, if the file had or may have had objects in the
    last run.
    """
    previous = ctx.previous_outputs.get("manifests") or {}
    had_objects = [Path(name) for name in previous.get("files", ())]
    deleted = Counter(previous.get("objects", ())) - Counter(map(_name_of, manifests))
    remedy = (
        "The command that generates the file may have failed. Generate it again. If it is meant "
        "to be empty, delete the file."
    )
    for file in files:
        if file.manifests:
            continue
        cause = f"the manifest file {file.path} has no objects"
        if file.path in had_objects:
            raise Invalid(f"{cause}, but had some in the last run", remedy)
        # The last run recorded no files for this folder if it used release 0.2.0, was a rollback,
        # or used another path.
        if deleted and not any(path.is_relative_to(file.arg) for path in had_objects):
            lost = ", ".join(deleted)
            raise Invalid(
                f"{cause}, and may have contained objects that this run would delete: {lost}",
                remedy,
            )


def _name_of(manifest: Manifest) -> str:
    return f"{manifest['kind']} {manifest['metadata']['name']}"


def _kind_and_scope(crd: Manifest) -> tuple[tuple[str, str], str]:
    try:
        spec = crd["spec"]
        return (spec["group"], spec["names"]["kind"]), spec["scope"]
    except (KeyError, TypeError):
        cause = f"the CRD {crd['metadata']['name']} is incomplete"
        raise Invalid(cause, "Its spec needs `group`, `names.kind` and `scope`.") from None
