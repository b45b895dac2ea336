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
from stackwire.catalogue.references import Definition
from stackwire.document.files import BadText, read_text
from stackwire.document.nodes import Scalar, YamlMap, parse
from stackwire.generated.charts import role_of
from stackwire.graph.unit_sources import UnitSource
from stackwire.kit.documents import parse_manifests
from stackwire_designer.adding.chart_values import presets_in
from stackwire_designer.adding.definitions import (
    RecordBook,
    field_schema,
    rest_of,
    type_word,
    words_in,
)
from stackwire_designer.adding.json_schemas import JsonSchemaReader, Schema

_MOST_UNPACKED = 100 * 1024 * 1024
_LONGEST_WAIT = 300
_SAMPLE_RELEASE = "sample0"


def is_local(source: UnitSource) -> bool:
    return not (source.repository or str(source.chart).startswith("oci://"))


def chart_unit(
    source: UnitSource, graph_folder: Path, prefix: str, helm: Path
) -> tuple[UnitSource, Definition]:
    """Return a chart's unit, after its source with the version that was found."""
    with _unpacked(source, graph_folder, helm) as folder:
        about = _about(folder)
        name = about["name"]
        if not is_local(source):
            source = source.model_copy(update={"version": about["version"]})
        where = {"chart": source.chart, "repository": source.repository}
        book = RecordBook()
        definition = book.definition(
            f"{prefix}.{type_word(words_in(name.lower()))}",
            "chart",
            about.get("description") or f"The chart {name}.",
            doc=f"{rest_of(about.get('description'))}\n\nA Helm release of {name}.".strip(),
            name=name,
            version=about["version"],
            services=_roles_of_services(folder, name, helm),
            args=_args(folder, book),
            **({"path": source.chart} if is_local(source) else where),
        )
    return source, definition


@contextmanager
def _unpacked(source: UnitSource, graph_folder: Path, helm: Path) -> Iterator[Path]:
    path = graph_folder / str(source.chart)
    if is_local(source) and not path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="stackwire-") as scratch:
        if not is_local(source):
            path = _pulled(source, Path(scratch), helm)
        try:
            with tarfile.open(path) as archive:
                if sum(member.size for member in archive) > _MOST_UNPACKED:
                    cause = (
                        f"the chart unpacks to more than the limit of {_MOST_UNPACKED >> 20} MiB"
                    )
                    raise Invalid(cause, "Check that this is a chart.")
                archive.extractall(scratch, filter="data")
        except (tarfile.TarError, EOFError):
            remedy = "Name a chart's folder, or what `helm package` makes of it."
            raise Invalid(f"{source.chart} is not a chart's archive", remedy) from None
        yield next((each.parent for each in Path(scratch).glob("*/Chart.yaml")), Path(scratch))


def _pulled(source: UnitSource, folder: Path, helm: Path) -> Path:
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
            timeout=_LONGEST_WAIT,
        )
    except subprocess.TimeoutExpired:
        raise StackwireError("Helm gave no answer", "Check that the repository is up.") from None


def _about(folder: Path) -> dict[str, str]:
    """Return the texts in Chart.yaml."""
    if not (folder / "Chart.yaml").is_file():
        remedy = "Name a chart's folder or archive, an oci:// address, or a name with --repository."
        raise Invalid(f"there is no Chart.yaml in {folder}", remedy)
    with _faults_of("Chart.yaml"):
        root = next(iter(parse(read_text(folder / "Chart.yaml").text, [])), None)
    entries = root.values.items() if isinstance(root, YamlMap) else ()
    about = {key: each.text for key, each in entries if isinstance(each, Scalar)}
    if not (about.get("name") and about.get("version")):
        raise Invalid("the chart's Chart.yaml has no `name`, or no `version`", "Add them.")
    if about.get("type") == "library":
        raise Invalid(f"{about['name']} is a library chart", "Name one that can be installed.")
    return about


def _args(folder: Path, book: RecordBook) -> str:
    """Return the name of the record that has the chart's one arg, `values`."""
    schema = _schema(folder / "values.schema.json")
    reader = JsonSchemaReader(schema, book, is_open=True)
    whole = reader.flattened(schema)
    with _faults_of("values.yaml"):
        fields = reader.fields_of(whole, (), presets_in(folder / "values.yaml"))
    kind = book.add(("values",), fields, is_open=reader.takes_other_keys(whole))
    is_required = any(each.get("required") for each in fields.values())
    values = field_schema(kind, "What differs from the chart's own.", required=is_required)
    return str(book.add(("chart", "args"), {"values": values})[1])


def _schema(file: Path) -> Schema:
    if not file.exists():
        return {}
    with _faults_of(file.name):
        try:
            schema: Any = json.loads(read_text(file).text)
        except json.JSONDecodeError as error:
            raise BadText(error.lineno, f"this is not JSON: {error.msg}", "Repair it.") from None
    return schema if isinstance(schema, dict) else {}


@contextmanager
def _faults_of(name: str) -> Iterator[None]:
    try:
        yield
    except BadText as error:
        raise Invalid(f"the chart's {name}:{error.line}: {error.cause}", error.remedy) from None


def _roles_of_services(folder: Path, chart: str, helm: Path) -> list[str]:
    """Return what tells the services apart, if the chart has several with its own values."""
    done = _run(helm, "template", "--", _SAMPLE_RELEASE, folder)
    rendered = parse_manifests(done.stdout, "the chart", is_rendered=True)
    names = [each["metadata"]["name"] for _, each in rendered if each["kind"] == "Service"]
    roles = {role_of(name, _SAMPLE_RELEASE, chart) for name in names} if names[1:] else set()
    return sorted(each for each in roles if re.fullmatch(r"[a-z][a-z0-9_]*", each))
