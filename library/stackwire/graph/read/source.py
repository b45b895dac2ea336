"""Loads the units that a graph's `modules` and `sources` add, once for all its environments."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from stackwire.catalogue.catalogue import Catalogue
from stackwire.catalogue.definitions import read_schema_file, schema_path
from stackwire.contract.errors import Invalid
from stackwire.contract.model import Model
from stackwire.contract.modules import plain_name
from stackwire.contract.unit import Composite, Unit, program_of
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode
from stackwire.graph.read.reader import Reader, SourceLocation

_KEY = re.compile(r"[a-z][a-z0-9-]{0,62}(\.[a-z][a-z0-9-]{0,62})?")


@dataclass(frozen=True)
class GraphSource:
    """A parsed graph file and its catalogue, which all the file's environments share."""

    root: YamlMap
    path: Path
    catalogue: Catalogue
    has_all_units: bool
    """False if a module, source or composite failed to load. That failure is already reported."""
    text: Callable[[], str] = str
    _units: dict[str, type[Unit]] = field(default_factory=dict)

    def unit(self, node: YamlNode | None) -> type[Unit] | None:
        """Return the unit that a `unit:` value names. None if its module may not have loaded."""
        if not isinstance(node, Scalar):
            raise Invalid(
                "the instance names no unit", "Add `unit:` with a type from `stackwire units`."
            )
        if node.text not in self._units:
            if not self.has_all_units and node.text not in self.catalogue.types():
                return None
            unit = self.catalogue.unit(node.text)
            if _declares_its_program(unit):
                program_of(unit)
            self._units[node.text] = unit
        return self._units[node.text]


def load_modules(reader: Reader, root: YamlMap, folder: Path, catalogue: Catalogue) -> bool:
    """Add the units in the graph's Python `modules` to the catalogue. True if all loaded."""
    given = root.get("modules")
    has_all = True
    for node in given.items if isinstance(given, YamlList) else filter(None, [given]):
        name = node.text if isinstance(node, Scalar) else ""
        try:
            catalogue.add_module((folder / name).resolve())
        except Invalid as error:
            reader.reject(error, (SourceLocation() / "modules").on(node.line))
            has_all = False
    return has_all


class UnitSource(Model):
    """One entry in a graph's `sources`: a provider, CRDs or a chart to generate units from."""

    provider: str | None = None
    plugin: str | None = None
    releases: str | None = None
    go_package: str | None = None
    only: list[str] = []
    crds: list[str] | None = None
    from_cluster: bool = False
    chart: str | None = None
    repository: str | None = None
    version: str | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if [self.provider, self.plugin, self.crds, self.chart].count(None) != 3:
            remedy = (
                "Give one of `provider`, `plugin`, `crds` and `chart`, as `stackwire add` does."
            )
            raise Invalid("the source must name exactly one thing to generate units from", remedy)
        return self

    @property
    def written(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def command(self, key: str) -> str:
        """Return the `stackwire add` command that generates this source's units under `key`."""
        words = ["provider", *filter(None, [self.provider])]
        if self.chart:
            words = ["chart", self.chart]
        elif self.crds is not None:
            words = ["crds", *self.crds, *["--from-cluster"] * self.from_cluster]
        options = {
            "plugin": self.plugin,
            "releases": self.releases,
            "go-package": self.go_package,
            "only": ",".join(self.only),
            "repository": self.repository,
            "version": self.version,
            "prefix": key.partition(".")[0],
        }
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        return shlex.join(["stackwire", "add", *words, *flags])


def check_key(key: str) -> str:
    """Validate and return a key of `sources`, which names a schema file and prefixes unit types."""
    if not _KEY.fullmatch(key):
        remedy = "Use lower-case letters, digits and '-', and begin with a letter."
        raise Invalid(f"{key!r} is not a valid prefix for unit types", remedy)
    return key


def load_sources(reader: Reader, root: YamlMap, folder: Path, catalogue: Catalogue) -> bool:
    """Add the generated units of the graph's `sources` to the catalogue. True if all loaded."""
    before = len(reader.problems)
    sources = reader.mapping(root.get("sources"), SourceLocation() / "sources")
    for key, node in sources.values.items():
        location = (SourceLocation() / "sources" / key).on(sources.keys[key].line)
        if source := reader.model(UnitSource, node, location):
            try:
                file = read_schema_file(schema_path(folder, check_key(key)))
                if file.source != source.written:
                    raise Invalid(f"schemas/{key}.jsonl was generated from a different source")
                catalogue.add_generated(file.definitions)
            except Invalid as error:
                remedy = error.remedy or f"Run `{source.command(key)}`, and commit that file."
                reader.reject(Invalid(error.cause, remedy), location)
    return len(reader.problems) == before


def _declares_its_program(unit: type[Unit]) -> bool:
    """Whether a unit's program is in the module that declares the unit.

    Only such a program is checked on loading, because importing another module would load Pulumi.
    """
    module = unit.program_location.partition(":")[0]
    return module == plain_name(unit.__module__) and not issubclass(unit, Composite)
