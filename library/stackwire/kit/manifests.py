"""Reads Kubernetes manifests as kubectl does, and a chart's values as Helm does."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from stackwire import Invalid
from stackwire.document.files import TextError, read_text
from stackwire.document.nodes import YamlNode, as_kubectl_reads, parse
from stackwire.graph.check.review import LIKELY_CAUSE, EmptyFile, NotEmpty
from stackwire.values.tree import without_null_keys

_NAME_KEY = re.compile(r"^[^#\n]*\bname\b", re.MULTILINE)


class SourcedManifest(NamedTuple):
    origin: str
    content: dict[str, Any]


def manifest_fault(document: object) -> str | None:
    """Return why a document is not a Kubernetes object, or None if the document is valid."""
    if not isinstance(document, dict):
        return "it is not a map"
    metadata = document.get("metadata")
    fields = {"apiVersion": document.get("apiVersion"), "kind": document.get("kind")}
    fields["metadata.name"] = metadata.get("name") if isinstance(metadata, dict) else None
    return next(
        (
            f"it has no {name}"
            for name, value in fields.items()
            if not (value and isinstance(value, str))
        ),
        None,
    )


def read_manifests(paths: Iterable[Path], *, is_lenient: bool = False) -> Iterator[SourcedManifest]:
    """Yield each manifest in these files and folders, as `(origin, content)`.

    A folder with no manifest files is an error, and so is a file with no objects, unless it was
    found in a folder. With `is_lenient`, both are skipped, as is a document that is not a
    Kubernetes object.
    """
    for path in paths:
        if not is_lenient:
            _refuse_empty_manifests(path)
        for file in manifest_files(path):
            with errors_located_in(file):
                text = read_text(file).text
                yield from parse_manifests(text, str(file), is_rendered=is_lenient)


def _refuse_empty_manifests(path: Path) -> None:
    remedy = (
        f"{LIKELY_CAUSE} Generate it again. If it is meant to be empty, remove it from the args."
    )
    if path.is_dir():
        if not manifest_files(path):
            raise EmptyFile(f"the folder {path} has no YAML or JSON files", remedy)
        return
    with errors_located_in(path):
        text = read_text(path).text
        # Every object has a name, so the regex saves `check` from parsing large files.
        if not (_NAME_KEY.search(text) or any(parse_manifests(text, str(path)))):
            raise EmptyFile(f"the manifest file {path} has no objects", remedy)


def manifest_files(path: Path) -> list[Path]:
    """Return the YAML and JSON files under a folder, or `[path]` if the path is not a folder."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("*") if file.suffix in (".yaml", ".yml", ".json"))


def read_values(file: Path) -> dict[str, Any]:
    """Return the values in a Helm values file, including nulls.

    An empty file is an error, unless a comment shows that a person wrote the file.
    """
    with errors_located_in(file):
        errors: list[TextError] = []
        text = read_text(file).text
        nodes = parse(text, errors)
        if errors:
            raise errors[0]
        if len(nodes) > 1:
            raise TextError(
                nodes[1].line,
                "a values file must have one YAML document, but a second document starts here",
                "Move the second document to its own file.",
            )
        if not nodes and "#" in text:
            return {}
        if not nodes:
            remedy = (
                f"{LIKELY_CAUSE} Generate it again. To give no values, write `{{}}` in the file."
            )
            raise EmptyFile(f"the values file {file} is empty", remedy)
        values = as_kubectl_reads(nodes[0], keeps_nulls=True)
        if not isinstance(values, dict):
            raise TextError(
                nodes[0].line, "the Helm values are not a map", "Write `name: value` pairs."
            )
        return values


MANIFEST_FILES = NotEmpty(_refuse_empty_manifests)
"""Makes `check` reject an empty manifest file: `files: Annotated[list[Path], MANIFEST_FILES]`."""
VALUES_FILES = NotEmpty(read_values)
"""Makes `check` reject an empty values file: `files: Annotated[list[Path], VALUES_FILES]`."""


@contextmanager
def errors_located_in(file: Path | str) -> Iterator[None]:
    """Re-raise a `TextError` as `Invalid`, with the file name and line before its cause."""
    try:
        yield
    except TextError as error:
        place = f"{file}:{error.line}" if error.line else file
        raise Invalid(f"{place}: {error.cause}", error.remedy) from None


def parse_manifests(
    text: str, origin: str, *, is_rendered: bool = False
) -> Iterator[SourcedManifest]:
    """Yield the manifests in a YAML text, skipping empty documents and unpacking lists.

    Set `is_rendered` for Helm's output, which is read as leniently as Helm reads it: the last of
    two duplicate keys wins, and an object without a name is skipped.
    """
    errors: list[TextError] = []
    nodes = parse(text, errors, last_key_wins=is_rendered)
    if errors and not is_rendered:
        raise errors[0]
    for node in nodes:
        for content in objects_in(node):
            if not (problem := manifest_fault(content)):
                yield SourcedManifest(f"{origin}:{node.line}", content)
            elif not is_rendered:
                raise not_an_object(node.line, problem)


def objects_in(document: YamlNode) -> Iterator[Any]:
    """Yield a YAML document as kubectl reads it, or its items if it is a Kubernetes List.

    Null fields are dropped, except in a custom resource's `spec`, where a null may have a meaning.
    """
    pending = [as_kubectl_reads(document, keeps_nulls=True)]
    while pending:
        whole = pending.pop()
        content = without_null_keys(whole)
        if _is_list(content):
            pending += reversed(whole.get("items") or ())
        elif isinstance(content, dict) and is_custom(str(content.get("apiVersion"))):
            yield content | {key: whole[key] for key in content.keys() & {"spec"}}
        else:
            yield content


def is_custom(api_version: str) -> bool:
    """Whether the kinds of this API version come from CRDs, judging by the group's name.

    The Gateway API is the only common CRD group that ends in `.k8s.io`.
    """
    group = api_version.rpartition("/")[0]
    return group == "gateway.networking.k8s.io" or ("." in group and not group.endswith(".k8s.io"))


def not_an_object(line: int, problem: str) -> TextError:
    return TextError(
        line, f"the document is not a Kubernetes object: {problem}", "Fix or remove the document."
    )


def _is_list(content: object) -> bool:
    """Return whether a document is a Kubernetes List of objects.

    A named object whose kind merely ends in `List`, such as `AllowList`, is not a List.
    """
    if not (isinstance(content, dict) and isinstance(content.get("items", []), list)):
        return False
    kind = str(content.get("kind"))
    return kind == "List" or (
        kind.endswith("List") and "items" in content and manifest_fault(content) is not None
    )
