"""Offline helpers for Helm charts: paths into a chart's values, and a check of its dependencies."""

import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any

from stackwire import Invalid
from stackwire.document.files import MAX_BYTES, read_bytes
from stackwire.document.nodes import as_kubectl_reads, parse
from stackwire.graph.check.review import EmptyFile, NotEmpty
from stackwire.values.tree import Tree

ValuePath = tuple[str | int, ...]
_KEY = r"(?:[^.\[\]\\]|\\.)+"
_STEP = r"""\[(?P<index>[0-9]{1,9})\]|\.?\[?(?P<quote>["'])(?P<quoted>.*?)(?P=quote)\]?"""
_STEPS = re.compile(rf"{_STEP}|\.(?P<key>{_KEY})")
_QUOTED = re.compile(r"""(["']).*?\1""")
_SPLIT_PREFIX = re.compile(r"\..*[^\\]\.[a-z]+/")
"""Matches a path with a key like `example.com/token` whose dot is not escaped."""
_CHART_FILES = re.compile(r"(Chart|requirements)\.yaml|charts/[^/._][^/]*(/Chart\.yaml|\.tgz)")


def parse_path(text: str) -> ValuePath:
    r"""Parse a path as `helm --set` takes it, like `env[0].value` or `grafana\.ini.token`.

    A key may also be quoted, as plans show it: `annotations["example.com/token"]`.
    """
    steps: list[str | int] = []
    dotted = f".{text}"
    position = 0
    while step := _STEPS.match(dotted, position):
        position = step.end()
        if step["index"]:
            steps.append(int(step["index"]))
        else:
            steps.append(re.sub(r"\\(.)", r"\1", step["key"]) if step["key"] else step["quoted"])
    if position < len(dotted):
        remedy = r"Use `helm --set` syntax: `auth.password`, `env[0].value` or `a\.b.token`."
        raise Invalid(f"'{text}' is not a path into a chart's values", remedy)
    return tuple(steps)


def path_text(path: ValuePath) -> str:
    """Format a path into a chart's values as text. This is the inverse of `parse_path`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{_escaped(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def resolved_path(values: Tree, path: ValuePath) -> ValuePath:
    """Adjust a parsed path to the structure of `values`.

    `0` becomes an index where the values have a list, and `grafana.ini` a single key where they
    have that key.
    """
    if not path:
        return ()
    step = path[0]
    rest = path[1:]
    entries = _entries(values)
    if isinstance(values, list) and str(step).isdecimal():
        step = int(step)
    elif isinstance(values, list) and values:
        cause = f"a path in `secret_values` has the key '{step}' where the values have a list"
        raise Invalid(cause, "Name an item by its index, as in `env[0].value`.")
    elif step not in entries:
        joined = ((".".join(map(str, path[:end])), path[end:]) for end in range(2, len(path) + 1))
        step, rest = next(
            (candidate for candidate in joined if candidate[0] in entries), (step, rest)
        )
    return step, *resolved_path(entries.get(step), rest)


def has_value_at(values: Tree, path: ValuePath) -> bool:
    entries = _entries(values)
    return not path or (path[0] in entries and has_value_at(entries[path[0]], path[1:]))


def with_value_at(given: Tree, path: ValuePath, value: Tree, known: Tree) -> Tree:
    """Return a copy of the Helm values `given`, with `value` set at `path`.

    `known` is `given` merged over the chart's defaults. It supplies the other items of a list.
    """
    if not path:
        return value
    step = path[0]
    rest = path[1:]
    inner = _entries(known).get(step)
    if isinstance(step, str):
        entries = given if isinstance(given, dict) else {}
        return entries | {step: with_value_at(entries.get(step), rest, value, inner)}
    # Helm replaces lists instead of merging them, so the chart's default items must be included.
    items = known if isinstance(known, list) else []
    if step > len(items):
        cause = (
            f"a path in `secret_values` refers to index {step}, but the list has {len(items)} items"
        )
        raise Invalid(cause, "Give the earlier items in `values`. Indexes start at 0.")
    return [*items[:step], with_value_at(inner, rest, value, inner), *items[step + 1 :]]


def secret_path_errors(paths: Iterable[str], values: Mapping[str, Any]) -> Iterator[Invalid]:
    """Yield an error for each key of `secret_values` that is not a valid path into the chart's
    `values`.
    """
    for text in paths:
        try:
            path = resolved_path(values, parse_path(text))
            if not has_value_at(values, path) and _SPLIT_PREFIX.search(_QUOTED.sub("", text)):
                remedy = r"Escape the dots in that key, as in `annotations.example\.com/token`."
                raise Invalid(
                    f"the path '{text}' splits a key such as example.com/token at a dot", remedy
                )
            lists = (path[:at] for at, step in enumerate(path) if isinstance(step, int))
            # A list that is missing here may come from a values file or the chart's defaults.
            if all(has_value_at(values, list_path) for list_path in lists):
                values = with_value_at(values, path, "", values)
        except Invalid as error:
            yield Invalid(error.cause, error.remedy, ("secret_values", text))


def _refuse_missing_dependencies(chart: Path) -> None:
    files = _files_in_folder(chart) if chart.is_dir() else _files_in_archive(read_bytes(chart))
    subcharts = (
        _files_in_archive(content).get("Chart.yaml") if name.endswith(".tgz") else content
        for name, content in files.items()
        if name.startswith("charts/")
    )
    present = {str(_parse_yaml_map(content).get("name")) for content in subcharts}
    metadata = _parse_yaml_map(files.get("Chart.yaml")) | _parse_yaml_map(
        files.get("requirements.yaml")
    )
    listed = metadata.get("dependencies")
    entries = listed if isinstance(listed, list) else ()
    wanted = {str(dependency.get("name")) for dependency in entries if isinstance(dependency, dict)}
    if missing := ", ".join(sorted(wanted - present)):
        cause = f"the `charts` folder of the chart {chart} lacks the dependency {missing}"
        raise EmptyFile(cause, "Run `helm dependency build` in the chart's folder.")


CHART_PATH = NotEmpty(_refuse_missing_dependencies)
"""An annotation for a path arg that makes `check` reject a local chart with missing dependencies.
"""


def _escaped(key: str) -> str:
    return re.sub(r"""[.\[\]\\"']""", r"\\\g<0>", key) or '""'


def _entries(tree: Tree) -> dict[Any, Tree]:
    if isinstance(tree, list):
        return dict(enumerate(tree))
    return tree if isinstance(tree, dict) else {}


def _files_in_folder(chart: Path) -> dict[str, bytes]:
    patterns = ("*.yaml", "charts/*/Chart.yaml", "charts/*.tgz")
    found = {
        file.relative_to(chart).as_posix(): file
        for pattern in patterns
        for file in chart.glob(pattern)
    }
    return {name: read_bytes(file) for name, file in found.items() if _CHART_FILES.fullmatch(name)}


def _files_in_archive(content: bytes) -> dict[str, bytes]:
    files = {}
    with suppress(tarfile.TarError, EOFError), tarfile.open(fileobj=BytesIO(content)) as archive:
        for member in archive:
            name = "/".join(PurePosixPath(member.name).parts[1:])
            is_wanted = member.isfile() and _CHART_FILES.fullmatch(name)
            if is_wanted and (file := archive.extractfile(member)):
                files[name] = file.read(MAX_BYTES)
    return files


def _parse_yaml_map(content: bytes | None) -> dict[str, Any]:
    nodes = parse((content or b"").decode(errors="replace"), [], last_key_wins=True)
    fields = as_kubectl_reads(nodes[0]) if nodes else None
    return fields if isinstance(fields, dict) else {}
