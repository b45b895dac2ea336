"""The unit of a Helm chart."""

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
    DefaultValue,
    JsonSchemaReader,
    RecordCollector,
    Schema,
    after_first_sentence,
    field_schema,
    type_segment,
    words_in,
)

# MERGED stackwire_designer.adding.chart_values: Reads a chart's `values.yaml` for its values and for the comments that explain them.


_PARAMETER = re.compile(r"^\s*#+ @param (\S+) (?:\[[^]]*\] )?(.*)", re.MULTILINE)


def _read_values_file(file: Path) -> DefaultValue:
    if not file.exists():
        return DefaultValue({})
    text = read_text(file).text
    nodes = parse(text, [], last_key_wins=True)
    if nodes and not isinstance(nodes[0], YamlMap):
        raise TextError(nodes[0].line, "the values are not a map", "Write `name: value` pairs.")
    return _ValuesComments(text).chart_default(nodes[0], "", "") if nodes else DefaultValue({})


class _ValuesComments:
    def __init__(self, text: str) -> None:
        self._lines = source_lines(text)
        self._by_path: dict[str, str] = dict(_PARAMETER.findall(text))
        """Bitnami's charts say which value each comment is about."""

    def chart_default(self, node: YamlNode, path: str, doc: str) -> DefaultValue:
        if not isinstance(node, YamlMap):
            value = as_kubectl_reads(node, keeps_nulls=True)
            return DefaultValue(value, doc, is_null=value is None)
        children = {}
        for name, child in node.values.items():
            inner = f"{path}.{name}".removeprefix(".")
            said = self._by_path.get(inner) or self._above(node.keys[name]) or self._after(child)
            children[name] = self.chart_default(child, inner, said)
        return DefaultValue({}, doc, children)

    def _above(self, key: Scalar) -> str:
        """Return the comment above a key. One that is indented further is the last key's."""
        comment = []
        for line in reversed(self._lines[: key.line - 1]):
            if not line.startswith(" " * key.start.column + "#"):
                break
            text = line.strip().lstrip("#").strip()
            if not text.startswith("@"):
                comment.append(text.removeprefix("-- "))
            if text.startswith("-- "):
                break  # With this, helm-docs marks where a value's own comment begins.
        return " ".join(reversed(comment))

    def _after(self, value: YamlNode) -> str:
        if value.line != value.end.line or value.is_blank:
            return ""
        rest = self._lines[value.end.line - 1][value.end.column :].strip()
        return rest.lstrip("#").strip() if rest.startswith("#") else ""


# MERGED stackwire_designer.adding.charts: The unit of a Helm chart.


_MAX_UNPACKED_BYTES = 100 * 1024 * 1024
_HELM_TIMEOUT_SECONDS = 300
_SAMPLE_RELEASE = "sample0"


def is_local(source: UnitSource) -> bool:
    return not (source.repository or str(source.chart).startswith("oci://"))


def chart_unit(
    source: UnitSource, graph_folder: Path, prefix: str, helm: Path
) -> tuple[UnitSource, Definition]:
    """Return a chart's unit, after its source with the version that was found."""
    with _chart_folder(source, graph_folder, helm) as folder:
        about = _chart_metadata(folder)
        name = about["name"]
        if not is_local(source):
            source = source.model_copy(update={"version": about["version"]})
        where = {"chart": source.chart, "repository": source.repository}
        collector = RecordCollector()
        definition = collector.definition(
            f"{prefix}.{type_segment(words_in(name.lower()))}",
            "chart",
            about.get("description") or f"The chart {name}.",
            doc=f"{after_first_sentence(about.get('description'))}\n\nA Helm release of {name}.".strip(),
            name=name,
            version=about["version"],
            services=_roles_of_services(folder, name, helm),
            args=_args(folder, collector),
            **({"path": source.chart} if is_local(source) else where),
        )
    return source, definition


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
    """Give a chart's folder, which for an archive lasts as long as the context."""
    if not path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="stackwire-") as scratch:
        try:
            with tarfile.open(path) as archive:
                if sum(member.size for member in archive) > _MAX_UNPACKED_BYTES:
                    limit = f"the limit of {_MAX_UNPACKED_BYTES >> 20} MiB"
                    raise Invalid(
                        f"the chart unpacks to more than {limit}", "Check that it is one."
                    )
                _unpack(archive, Path(scratch))
        except (tarfile.TarError, EOFError, FileExistsError, NotADirectoryError, IsADirectoryError):
            remedy = "Name a chart's folder, or what `helm package` makes of it."
            raise Invalid(f"{path.name} is not a chart's archive", remedy) from None
        yield next((each.parent for each in Path(scratch).glob("*/Chart.yaml")), Path(scratch))


def _unpack(archive: tarfile.TarFile, folder: Path) -> None:
    """Write an archive's regular files. Helm packs nothing else, and a link could lead outside."""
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
        said = done.stderr.rpartition("Error: ")[2].strip()
        raise StackwireError(f"Helm cannot fetch the chart: {said}", "Check its name and version.")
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
        raise StackwireError("Helm gave no answer", "Check that the repository is up.") from None


def _chart_metadata(folder: Path) -> dict[str, str]:
    """Return the texts in Chart.yaml."""
    if not (folder / "Chart.yaml").is_file():
        remedy = "Name a chart's folder or archive, an oci:// address, or a name with --repository."
        raise Invalid(f"there is no Chart.yaml in {folder}", remedy)
    about = _chart_yaml_fields(folder)
    if not (about.get("name") and about.get("version")):
        raise Invalid("the chart's Chart.yaml has no `name`, or no `version`", "Add them.")
    if about.get("type") == "library":
        raise Invalid(f"{about['name']} is a library chart", "Name one that can be installed.")
    return about


def _chart_yaml_fields(folder: Path) -> dict[str, str]:
    with _reporting_errors_in("Chart.yaml"):
        root = next(iter(parse(read_text(folder / "Chart.yaml").text, [])), None)
    entries = root.values.items() if isinstance(root, YamlMap) else ()
    return {key: each.text for key, each in entries if isinstance(each, Scalar)}


def _args(folder: Path, collector: RecordCollector) -> str:
    """Return the name of the record that has the chart's one arg, `values`."""
    schema = _schema(folder / "values.schema.json")
    reader = JsonSchemaReader(schema, collector, is_open=True)
    whole = reader.flattened(schema)
    with _reporting_errors_in("values.yaml"):
        fields = reader.fields_of(whole, (), _default_values(folder))
    kind = collector.add(("values",), fields, is_open=reader.takes_other_keys(whole))
    is_required = any(each.get("required") for each in fields.values())
    values = field_schema(kind, "What differs from the chart's own.", required=is_required)
    return str(collector.add(("chart", "args"), {"values": values})[1])


def _default_values(folder: Path) -> DefaultValue:
    """Return the values that a chart has by itself, with those of the charts inside it."""
    own = _read_values_file(folder / "values.yaml")
    inner: dict[str, DefaultValue] = {}
    for each in sorted((folder / "charts").glob("[!._]*")):
        if each.suffix == ".tgz" or (each / "Chart.yaml").is_file():
            with _as_folder(each) as subchart:
                name = _chart_yaml_fields(subchart).get("name", each.name)
                chart_defaults = _default_values(subchart)
            inner |= dict.fromkeys(_aliases(folder, name), chart_defaults)
    return own.merged_over(DefaultValue({}, children=inner))


def _aliases(folder: Path, subchart: str) -> list[str]:
    """Return the keys under which a chart has the values of a chart inside it."""
    wanted = read_values(folder / "Chart.yaml").get("dependencies") or ()
    entries = [each for each in wanted if isinstance(each, dict) and each.get("name") == subchart]
    return [str(each.get("alias") or subchart) for each in entries] or [subchart]


def _schema(file: Path) -> Schema:
    if not file.exists():
        return {}
    with _reporting_errors_in(file.name):
        try:
            schema: Any = json.loads(read_text(file).text)
        except json.JSONDecodeError as error:
            raise TextError(error.lineno, f"this is not JSON: {error.msg}", "Repair it.") from None
    return schema if isinstance(schema, dict) else {}


@contextmanager
def _reporting_errors_in(name: str) -> Iterator[None]:
    try:
        yield
    except TextError as error:
        raise Invalid(f"the chart's {name}:{error.line}: {error.cause}", error.remedy) from None


def _roles_of_services(folder: Path, chart: str, helm: Path) -> list[str]:
    """Return what tells the services apart, if the chart has several with its own values."""
    done = _run(helm, "template", "--", _SAMPLE_RELEASE, folder)
    rendered = parse_manifests(done.stdout, "the chart", is_rendered=True)
    names = [each["metadata"]["name"] for _, each in rendered if each["kind"] == "Service"]
    roles = {role_of(name, _SAMPLE_RELEASE, chart) for name in names} if names[1:] else set()
    return sorted(each for each in roles if re.fullmatch(r"[a-z][a-z0-9_]*", each))
