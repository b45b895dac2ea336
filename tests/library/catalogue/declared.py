"""Args of the kinds that generated units have."""

from enum import Enum
from typing import Annotated, Literal, Union

from pydantic import AliasChoices, ConfigDict, Field
from typing_extensions import TypeAliasType

import stackwire
from stackwire import Context, Model, Unit

Nested = TypeAliasType("Nested", Union[str, "list[Nested]"])


class Tier(Enum):
    HOT = "hot"
    COLD = "cold"


class Bucket(Model):
    kind: Literal["bucket"] = "bucket"
    bucket: str
    size: str = ""


class Disk(Model):
    kind: Literal["disk"] = "disk"
    path: str
    size: int = 0


class Pinned(Model):
    version: str


class Ranged(Model):
    oldest: int
    newest: int


class Matcher(Model):
    name: str
    any_of: list["Matcher"] = Field([], alias="anyOf")
    """Alternatives."""


class Open(Model):
    model_config = ConfigDict(extra="allow")

    known: str = ""


class GeneratedUnit(Unit, type="test.generated", category="Generated"):
    class Args(stackwire.Args):
        store: Annotated[Bucket | Disk, Field(discriminator="kind")] | None = None
        release: Pinned | Ranged | None = None
        api_version: str = Field("v1", alias="apiVersion")
        match: Matcher | None = None
        extras: Open = Open()
        nested: Nested = ""
        tier: Tier = Tier.HOT
        loose: Pinned | dict[str, str] | None = None
        releases: list[Pinned] | list[Ranged] = []
        zone: str = Field("", validation_alias=AliasChoices("zoneName", "az"))
        pair: tuple[str, int] | None = None


def program(ctx: Context[GeneratedUnit]):
    ctx.status("args", ctx.args.model_dump(mode="json", by_alias=True, exclude_defaults=True))
