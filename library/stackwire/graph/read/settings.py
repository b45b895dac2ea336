"""The keys of a graph file that belong to no unit, and the rules for their values."""

import re
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from stackwire.contract.errors import Invalid
from stackwire.contract.model import Duration, Model
from stackwire.document.files import MAX_BYTES, TextError
from stackwire.document.nodes import MAX_NODES, MAX_REPEATED_TEXT, YamlMap, YamlNode
from stackwire.graph.read.reader import Reader, SourceLocation

# MERGED stackwire.graph.settings: The keys of a graph file that belong to no unit, and the rules for their values.


class Keys(NamedTuple):
    """The keys that a map of the file may have."""

    since_1: tuple[str, ...]
    since_2: tuple[str, ...]

    def of_format(self, number: int) -> tuple[str, ...]:
        return self.since_1 if number == 1 else self.since_1 + self.since_2


_SECTIONS = ("vars", "defaults", "imports", "exports", "export_to")
COMPOSITE_KEYS = ("format", "doc", "units", "vars", "inputs", "defaults", "instances", "outputs")
DEFAULTS_KEYS = ("inputs", "protect", "timeout")
GRAPH_KEYS = Keys(
    ("format", "name", "backend", "modules", "instances", "environments"),
    ("sources", "units", *_SECTIONS),
)
INSTANCE_KEYS = Keys(
    ("unit", "id", "args", "inputs", "protect", "timeout"), ("enabled", "for_each")
)
ENVIRONMENT_KEYS = Keys(("backend", "instances"), ("extends", "disposable", *_SECTIONS))
OVERRIDE_KEYS = Keys(("args", "protect", "timeout"), ("unit", "inputs", "enabled", "for_each"))


def check_name(name: str, limit: int = 63) -> str:
    """Return a name, or raise if it is not valid.

    Names become those of stacks, files and objects, so they keep to what all of these allow.
    """
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", name):
        tidy = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:limit] or "my-name"
        cause = (
            f"{name!r} is not a valid name: use at most {limit} lower-case letters, "
            "digits and inner '-'"
        )
        raise Invalid(cause, f"Try '{tidy}'.")
    if len(name) > limit:
        raise Invalid(
            f"the name {name!r} has {len(name)} characters; the limit is {limit}", "Shorten it."
        )
    return name


def _check_backend(url: str) -> str:
    if re.search(r"^[^/]*//[^/@]*:[^/@]*@|[?&]password=", url):
        remedy = "Leave it out, and set it in the environment (PGPASSWORD for PostgreSQL)."
        raise Invalid("the URL holds a password, and secrets are never in this file", remedy)
    if not re.match(r"[a-z0-9]+://", url):
        raise Invalid(
            f"{url!r} is not a backend URL",
            "Write file://FOLDER, s3://BUCKET, postgres://… or the like.",
        )
    return url


def _check_public_key(key: str) -> str:
    if not re.fullmatch(r"age1[a-z0-9]{58}", key):
        # Not quoted: a private key is easily pasted by mistake.
        raise Invalid("this is not an age public key", "`stackwire secret key` prints one: age1…")
    return key


_Name = Annotated[str, AfterValidator(check_name)]
_BackendUrl = Annotated[str, AfterValidator(_check_backend)]


class GraphSettings(Model):
    name: _Name
    backend: _BackendUrl | None = None
    export_to: list[Annotated[str, AfterValidator(_check_public_key)]] = []


class EnvironmentSettings(Model):
    disposable: bool


class InstanceSettings(Model):
    id: _Name | None = None
    protect: bool = False
    timeout: Annotated[Duration, Field(gt=0)] = 15 * 60


class EnabledSetting(Model):
    enabled: bool = True


class ImportSettings(Model):
    graph: str | None = None
    backend: _BackendUrl | None = None
    name: _Name | None = None
    environment: _Name | None = None

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        given = [bool(self.graph), bool(self.backend), bool(self.name)]
        if given not in ([True, False, False], [False, True, True]):
            remedy = "Give `graph`, or else both `backend` and `name`."
            raise Invalid("this does not say which graph it is", remedy)
        return self


def settings_in(node: YamlMap, model: type[Model]) -> YamlMap:
    """Return the entries of a map that are fields of the model."""
    names = [name for name in node.values if name in model.model_fields]
    values = {name: node.values[name] for name in names}
    return YamlMap(values, {name: node.keys[name] for name in names}, start=node.start)


def checked_keys(
    reader: Reader, node: YamlNode | None, spot: SourceLocation, keys: Keys, number: int
) -> YamlMap:
    """Return a node as a map. Keys of a later format than `number` are reported as that."""
    mapping = reader.mapping(node, spot)
    # Keys that start with x- are a place for anchors, as in Compose files.
    anchors = [key for key in mapping.keys if keys is GRAPH_KEYS and key.startswith("x-")]
    later = [key for key in mapping.keys if number == 1 and key in keys.since_2]
    for key in later:
        detail = f"has no key {key!r} in format 1"
        at = (spot / key).on(mapping.keys[key].line)
        reader.report(at, f"{spot.label} {detail}", "First run `stackwire upgrade`.", detail)
    return reader.mapping(mapping, spot, [*keys.of_format(number), *anchors, *later])


# MERGED stackwire.graph.limits: How far loops, vars and includes may make a graph grow.


MAX_LOOP_ITEMS = 1_000
MAX_MADE_INSTANCES = 5_000
MAX_NESTING = 10
"""Of composites within composites, and of files that include files."""
MAX_INCLUDED_FILES = 100


class TooLarge(TextError):
    """A limit is passed. Reading stops at once."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause, "Make it smaller, or split the graph.")


@dataclass
class Budget:
    """What one environment has grown by so far."""

    values: int = 0
    characters: int = 0
    repeated: int = 0
    """The characters of the values that are used again."""
    instances: int = 0

    def spend(
        self,
        line: int,
        *,
        values: int = 0,
        characters: int = 0,
        repeated: int = 0,
        instances: int = 0,
    ) -> None:
        self.repeated += repeated
        self.values += values
        self.characters += characters
        self.instances += instances
        if self.instances > MAX_MADE_INSTANCES:
            cause = f"loops and composites make more than {MAX_MADE_INSTANCES:,} instances"
            raise TooLarge(line, cause)
        if self.values > MAX_NODES:
            raise TooLarge(line, f"vars and loops make more than {MAX_NODES:,} values")
        if self.characters > MAX_BYTES:
            raise TooLarge(line, f"expressions make more than {MAX_BYTES >> 20} MiB of text")
        if self.repeated > MAX_REPEATED_TEXT:
            cause = f"vars and loops repeat more than {MAX_REPEATED_TEXT >> 20} MiB of text"
            raise TooLarge(line, cause)
