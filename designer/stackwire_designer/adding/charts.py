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
from stackwire.kit.documents import parse_manifests, read_values
from stackwire_designer.adding.chart_values import presets_in
from stackwire_designer.adding.definitions import (
    RecordBook,
    field_schema,
    rest_of,
    type_word,
    words_in,
)
from stackwire_designer.adding.json_schemas import JsonSchemaReader, Preset, Schema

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
    with tempfile.TemporaryDirectory(prefix="stackwire-") as scratch:
        path = graph_folder / str(source.chart)
        if not is_local(source):
            path = _pulled(source, Path(scratch), helm)
        with _opened(path) as folder:
            yield folder


@contextmanager
def _opened(path: Path) -> Iterator[Path]:
    """Give a chart's folder, which for an archive lasts as long as the context."""
    if not path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="stackwire-") as scratch:
        try:
            with tarfile.open(path) as archive:
                if sum(member.size for member in archive) > _MOST_UNPACKED:
                    limit = f"the limit of {_MOST_UNPACKED >> 20} MiB"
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
    about = _entries(folder)
    if not (about.get("name") and about.get("version")):
        raise Invalid("the chart's Chart.yaml has no `name`, or no `version`", "Add them.")
    if about.get("type") == "library":
        raise Invalid(f"{about['name']} is a library chart", "Name one that can be installed.")
    return about


def _entries(folder: Path) -> dict[str, str]:
    with _faults_of("Chart.yaml"):
        root = next(iter(parse(read_text(folder / "Chart.yaml").text, [])), None)
    entries = root.values.items() if isinstance(root, YamlMap) else ()
    return {key: each.text for key, each in entries if isinstance(each, Scalar)}


def _args(folder: Path, book: RecordBook) -> str:
    """Return the name of the record that has the chart's one arg, `values`."""
    schema = _schema(folder / "values.schema.json")
    reader = JsonSchemaReader(schema, book, is_open=True)
    whole = reader.flattened(schema)
    with _faults_of("values.yaml"):
        fields = reader.fields_of(whole, (), _presets(folder))
    kind = book.add(("values",), fields, is_open=reader.takes_other_keys(whole))
    is_required = any(each.get("required") for each in fields.values())
    values = field_schema(kind, "What differs from the chart's own.", required=is_required)
    return str(book.add(("chart", "args"), {"values": values})[1])


def _presets(folder: Path) -> Preset:
    """Return the values that a chart has by itself, with those of the charts inside it."""
    own = presets_in(folder / "values.yaml")
    inner: dict[str, Preset] = {}
    for each in sorted((folder / "charts").glob("[!._]*")):
        if each.suffix == ".tgz" or (each / "Chart.yaml").is_file():
            with _opened(each) as subchart:
                name = _entries(subchart).get("name", each.name)
                presets = _presets(subchart)
            inner |= dict.fromkeys(_aliases(folder, name), presets)
    return own.over(Preset({}, children=inner))


def _aliases(folder: Path, subchart: str) -> list[str]:
    """Return the keys under which a chart has the values of a chart inside it."""
    wanted = read_values(folder / "Chart.yaml").get("dependencies") or ()
    entries = [each for each in wanted if isinstance(each, dict) and each.get("name") == subchart]
    return [str(each.get("alias") or subchart) for each in entries] or [subchart]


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
