"""Generates a unit from a Helm chart's `values.yaml`, its comments and `values.schema.json`."""

import json
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stackwire import Invalid, StackwireError
from stackwire.catalogue.definitions import Definition
from stackwire.document.editing import source_lines
from stackwire.document.files import TextError, read_text
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, as_kubectl_reads, parse
from stackwire.generated.charts import role_of
from stackwire.graph.read.source import UnitSource
from stackwire.kit.manifests import parse_manifests, read_values
from stackwire_importers.schemas.records import (
    ChartDefault,
    JsonSchemaReader,
    RecordCollector,
    Schema,
    after_first_sentence,
    field_schema,
    type_segment,
    words_in,
)

_PARAMETER = re.compile(r"^\s*#+ @param (\S+) (?:\[[^]]*\] )?(.*)", re.MULTILINE)
_COMMENTED_KEY = re.compile(r"^[ \t]*#[-# \t]*([-.\w]+):", re.MULTILINE)

_MAX_UNPACKED_BYTES = 100 * 1024 * 1024
_HELM_TIMEOUT_SECONDS = 300
_SAMPLE_RELEASE = "sample0"


def chart_unit(
    source: UnitSource, graph_folder: Path, prefix: str, helm: Path
) -> tuple[UnitSource, Definition]:
    """Return the chart's source, pinned to the version found, and its unit definition."""
    with _chart_folder(source, graph_folder, helm) as folder:
        metadata = _chart_metadata(folder)
        name = metadata["name"]
        if not is_local(source):
            source = source.model_copy(update={"version": metadata["version"]})
        location = {"chart": source.chart, "repository": source.repository}
        details = after_first_sentence(metadata.get("description"))
        collector = RecordCollector()
        definition = collector.definition(
            f"{prefix}.{type_segment(words_in(name.lower()))}",
            "chart",
            metadata.get("description") or f"The chart {name}.",
            doc=f"{details}\n\nA Helm release of {name}.".strip(),
            name=name,
            version=metadata["version"],
            services=_roles_of_services(folder, name, helm),
            args=_args(folder, collector),
            commented_keys=sorted(set(_commented_keys(folder))),
            **({"path": source.chart} if is_local(source) else location),
        )
    return source, definition


def is_local(source: UnitSource) -> bool:
    return not (source.repository or str(source.chart).startswith("oci://"))


@contextmanager
def _chart_folder(source: UnitSource, graph_folder: Path, helm: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="stackwire-") as scratch:
        path = graph_folder / str(source.chart)
        if not is_local(source):
            path = _pull(source, Path(scratch), helm)
        with _as_folder(path) as folder:
            yield folder


@contextmanager
def _as_folder(path: Path) -> Iterator[Path]:
    """Yield a chart's folder. An archive is unpacked to a temporary folder."""
    if not path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="stackwire-") as scratch:
        try:
            with tarfile.open(path) as archive:
                if sum(member.size for member in archive) > _MAX_UNPACKED_BYTES:
                    limit = f"the limit of {_MAX_UNPACKED_BYTES >> 20} MiB"
                    raise Invalid(
                        f"the chart unpacks to more than {limit}",
                        "Check that the archive is a Helm chart.",
                    )
                _unpack(archive, Path(scratch))
        except (tarfile.TarError, EOFError, FileExistsError, NotADirectoryError, IsADirectoryError):
            remedy = "Pass a chart folder, or an archive from `helm package`."
            raise Invalid(f"{path.name} is not a valid Helm chart archive", remedy) from None
        yield next((file.parent for file in Path(scratch).glob("*/Chart.yaml")), Path(scratch))


def _unpack(archive: tarfile.TarFile, folder: Path) -> None:
    """Extract only regular files. Helm packs nothing else, and links could escape `folder`."""
    for member in archive:
        name = Path(member.name)
        if name.is_absolute() or ".." in name.parts:
            raise tarfile.TarError(member.name)
        if member.isfile() and (content := archive.extractfile(member)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.read())


def _pull(source: UnitSource, folder: Path, helm: Path) -> Path:
    settings = {"repo": source.repository, "version": source.version, "destination": folder}
    flags = [f"--{flag}={value}" for flag, value in settings.items() if value]
    done = _run(helm, "pull", *flags, "--", str(source.chart))
    if done.returncode:
        stderr = done.stderr.rpartition("Error: ")[2].strip()
        raise StackwireError(
            f"Helm cannot fetch the chart {source.chart}: {stderr}",
            "Check the chart's name and version.",
        )
    return next(folder.iterdir())


def _run(*command: str | Path) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_HELM_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise StackwireError(
            f"Helm did not finish within {_HELM_TIMEOUT_SECONDS} seconds",
            "Check that the chart repository is reachable.",
        ) from None


def _chart_metadata(folder: Path) -> dict[str, str]:
    """Return the scalar fields of Chart.yaml. Raises `Invalid` unless the chart is installable."""
    if not (folder / "Chart.yaml").is_file():
        remedy = "Pass a chart folder or archive, an oci:// address, or a name with --repository."
        raise Invalid(f"there is no Chart.yaml in {folder}", remedy)
    metadata = _chart_yaml_fields(folder)
    if not (metadata.get("name") and metadata.get("version")):
        raise Invalid(
            "the chart's Chart.yaml has no `name`, or no `version`",
            "Add both fields to Chart.yaml.",
        )
    if metadata.get("type") == "library":
        raise Invalid(
            f"{metadata['name']} is a library chart, which Helm cannot install",
            "Choose an application chart.",
        )
    return metadata


def _chart_yaml_fields(folder: Path) -> dict[str, str]:
    with _reporting_errors_in("Chart.yaml"):
        root = next(iter(parse(read_text(folder / "Chart.yaml").text, [])), None)
    entries = root.values.items() if isinstance(root, YamlMap) else ()
    return {key: node.text for key, node in entries if isinstance(node, Scalar)}


def _args(folder: Path, collector: RecordCollector) -> str:
    """Add the record type of the unit's args, which holds only `values`. Return its name."""
    schema = _schema(folder / "values.schema.json")
    reader = JsonSchemaReader(schema, collector, is_open=True)
    flattened = reader.flattened(schema)
    with _reporting_errors_in("values.yaml"):
        fields = reader.fields_of(flattened, (), _default_values(folder))
    kind = collector.add(("values",), fields, is_open=reader.takes_other_keys(flattened))
    is_required = any(field.get("required") for field in fields.values())
    values = field_schema(kind, "What differs from the chart's own.", required=is_required)
    return str(collector.add(("chart", "args"), {"values": values})[1])


def _default_values(folder: Path) -> ChartDefault:
    """Return a chart's default values, including those of its subcharts."""
    own = _read_values_file(folder / "values.yaml")
    inner: dict[str, ChartDefault] = {}
    for subchart in _subcharts(folder):
        name = _chart_yaml_fields(subchart).get("name", subchart.name)
        inner |= dict.fromkeys(_aliases(folder, name), _default_values(subchart))
    return own.merged_over(ChartDefault({}, children=inner))


def _commented_keys(folder: Path) -> Iterator[str]:
    """Yield the keys that the values.yaml of a chart or a subchart shows in comments."""
    if (file := folder / "values.yaml").exists():
        yield from _COMMENTED_KEY.findall(read_text(file).text)
    for subchart in _subcharts(folder):
        yield from _commented_keys(subchart)


def _subcharts(folder: Path) -> Iterator[Path]:
    for path in sorted((folder / "charts").glob("[!._]*")):
        if path.suffix == ".tgz" or (path / "Chart.yaml").is_file():
            with _as_folder(path) as subchart:
                yield subchart


def _read_values_file(file: Path) -> ChartDefault:
    if not file.exists():
        return ChartDefault({})
    text = read_text(file).text
    nodes = parse(text, [], last_key_wins=True)
    if nodes and not isinstance(nodes[0], YamlMap):
        raise TextError(
            nodes[0].line, "the chart's values are not a map", "Write `name: value` pairs."
        )
    return _ValuesComments(text).chart_default(nodes[0], "", "") if nodes else ChartDefault({})


class _ValuesComments:
    def __init__(self, text: str) -> None:
        self._lines = source_lines(text)
        self._by_path: dict[str, str] = dict(_PARAMETER.findall(text))
        """The `@param` comments by value path, as Bitnami's charts write them."""

    def chart_default(self, node: YamlNode, path: str, doc: str) -> ChartDefault:
        if not isinstance(node, YamlMap):
            value = as_kubectl_reads(node, keeps_nulls=True)
            return ChartDefault(value, doc, is_null=value is None)
        children = {}
        for name, child in node.values.items():
            inner = f"{path}.{name}".removeprefix(".")
            comment = self._by_path.get(inner) or self._above(node.keys[name]) or self._after(child)
            children[name] = self.chart_default(child, inner, comment)
        return ChartDefault({}, doc, children)

    def _above(self, key: Scalar) -> str:
        """Return the comment above a key, ignoring deeper comments, which belong to another key."""
        comment = []
        for line in reversed(self._lines[: key.line - 1]):
            if not line.startswith(" " * key.start.column + "#"):
                break
            text = line.strip().lstrip("#").strip()
            if not text.startswith("@"):
                comment.append(text.removeprefix("-- "))
            if text.startswith("-- "):
                break  # In helm-docs syntax, `-- ` starts a value's comment.
        return " ".join(reversed(comment))

    def _after(self, value: YamlNode) -> str:
        if value.line != value.end.line or value.is_blank:
            return ""
        rest = self._lines[value.end.line - 1][value.end.column :].strip()
        return rest.lstrip("#").strip() if rest.startswith("#") else ""


def _aliases(folder: Path, subchart: str) -> list[str]:
    """Return the keys that configure a subchart in a chart's values: its aliases or its name."""
    wanted = read_values(folder / "Chart.yaml").get("dependencies") or ()
    entries = [
        dependency
        for dependency in wanted
        if isinstance(dependency, dict) and dependency.get("name") == subchart
    ]
    return [str(entry.get("alias") or subchart) for entry in entries] or [subchart]


def _schema(file: Path) -> Schema:
    if not file.exists():
        return {}
    with _reporting_errors_in(file.name):
        try:
            schema: Any = json.loads(read_text(file).text)
        except json.JSONDecodeError as error:
            raise TextError(
                error.lineno, f"the file is not valid JSON: {error.msg}", "Correct the JSON syntax."
            ) from None
    return schema if isinstance(schema, dict) else {}


@contextmanager
def _reporting_errors_in(name: str) -> Iterator[None]:
    try:
        yield
    except TextError as error:
        raise Invalid(f"the chart's {name}:{error.line}: {error.cause}", error.remedy) from None


def _roles_of_services(folder: Path, chart: str, helm: Path) -> list[str]:
    """Return a short name for each Service of a chart, if it renders several by default.

    The name is the part that distinguishes the Service from the chart's other Services.
    """
    done = _run(helm, "template", "--", _SAMPLE_RELEASE, folder)
    rendered = parse_manifests(done.stdout, "the chart", is_rendered=True)
    names = [
        manifest["metadata"]["name"] for _, manifest in rendered if manifest["kind"] == "Service"
    ]
    roles = {role_of(name, _SAMPLE_RELEASE, chart) for name in names} if names[1:] else set()
    return sorted(role for role in roles if re.fullmatch(r"[a-z][a-z0-9_]*", role))
