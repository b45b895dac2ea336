"""The graph file's own keys, the validation of their values, and the limits on a graph's size."""

import re
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from stackwire.contract.errors import Invalid
from stackwire.contract.model import Duration, Model
from stackwire.document.files import MAX_BYTES, TextError
from stackwire.document.nodes import MAX_NODES, MAX_REPEATED_TEXT, YamlMap

_SECTIONS = ("vars", "defaults", "imports", "exports", "export_to")
COMPOSITE_KEYS = ("format", "doc", "units", "vars", "inputs", "defaults", "instances", "outputs")
DEFAULTS_KEYS = ("inputs", "protect", "timeout")
GRAPH_KEYS = (
    "format",
    "name",
    "backend",
    "modules",
    "sources",
    "units",
    "instances",
    "environments",
    *_SECTIONS,
)
ENVIRONMENT_KEYS = ("backend", "instances", "extends", "disposable", *_SECTIONS)
OVERRIDE_KEYS = ("unit", "args", "inputs", "protect", "timeout", "enabled", "for_each")
INSTANCE_KEYS = ("id", *OVERRIDE_KEYS)

MAX_LOOP_ITEMS = 1_000
MAX_MADE_INSTANCES = 5_000
MAX_NESTING = 10
"""The deepest allowed nesting of composites, of included files, and of imported graphs."""
MAX_INCLUDED_FILES = 100


def check_name(name: str, limit: int = 63) -> str:
    """Return the name unchanged, or raise if it is not a valid DNS label.

    Names are used for stacks, files and Kubernetes objects, so they must be valid for all three.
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
            f"the name {name!r} has {len(name)} characters; the limit is {limit}",
            "Shorten the name.",
        )
    return name


def check_id(instance_id: str, what: str) -> str:
    """Return the id unchanged, or raise if it is too long. `what` names the id in the error."""
    if len(instance_id) > 63:
        cause = f"{what} {instance_id!r} has {len(instance_id)} characters; the limit is 63"
        raise Invalid(cause, "Shorten the name.")
    return instance_id


_Name = Annotated[str, AfterValidator(check_name)]


def _check_backend(url: str) -> str:
    if re.search(r"^[^/]*//[^/@]*:[^/@]*@|[?&]password=", url):
        raise Invalid(
            "the backend URL holds a password, but a graph file must not contain secrets",
            "Set the password in an environment variable instead (PGPASSWORD for PostgreSQL).",
        )
    if not re.match(r"[a-z0-9]+://", url):
        raise Invalid(
            f"{url!r} is not a backend URL",
            "Write a URL like file://FOLDER, s3://BUCKET or postgres://HOST/DATABASE.",
        )
    return url


_BackendUrl = Annotated[str, AfterValidator(_check_backend)]


def _check_public_key(key: str) -> str:
    if not re.fullmatch(r"age1[a-z0-9]{58}", key):
        # The error omits the value, which may be a private key that was pasted by mistake.
        raise Invalid(
            "this is not an age public key", "Use the age1… key that `stackwire secret key` prints."
        )
    return key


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
    def _names_one_graph(self) -> Self:
        given = [bool(self.graph), bool(self.backend), bool(self.name)]
        if given not in ([True, False, False], [False, True, True]):
            remedy = "Give `graph`, or else both `backend` and `name`."
            raise Invalid("the import must name its graph in exactly one way", remedy)
        return self


def settings_in(node: YamlMap, model: type[Model]) -> YamlMap:
    """Return only those entries of a YAML map that are fields of the model."""
    names = [name for name in node.values if name in model.model_fields]
    values = {name: node.values[name] for name in names}
    return YamlMap(values, {name: node.keys[name] for name in names}, start=node.start)


class TooLarge(TextError):
    """The error for a graph that exceeds a size limit. It stops loading at once."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause, "Stay within the limit, or split the graph.")


@dataclass
class Budget:
    """Counts how much loops, vars and composites have expanded a graph, to enforce limits."""

    values: int = 0
    characters: int = 0
    repeated: int = 0
    """The number of characters in values that vars and loops have repeated."""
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
            cause = f"loops and composites expand to more than {MAX_MADE_INSTANCES:,} instances"
            raise TooLarge(line, cause)
        if self.values > MAX_NODES:
            raise TooLarge(line, f"vars and loops expand to more than {MAX_NODES:,} values")
        if self.characters > MAX_BYTES:
            raise TooLarge(line, f"expressions expand to more than {MAX_BYTES >> 20} MiB of text")
        if self.repeated > MAX_REPEATED_TEXT:
            cause = f"vars and loops repeat more than {MAX_REPEATED_TEXT >> 20} MiB of text"
            raise TooLarge(line, cause)
