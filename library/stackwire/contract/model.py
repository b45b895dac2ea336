"""The pydantic bases of args and entities."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from stackwire.contract.errors import Invalid
from stackwire.contract.registry import Registry

TYPE_KEY = "$type"
ENTITIES: "Registry[Entity]" = Registry("entity")


class Model(BaseModel):
    """A frozen record that refuses unknown fields. A string below a field documents it."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
        validate_by_name=True,
    )


class Entity(Model):
    """A value that travels on a wire. It fits every input that takes its class or a base of it.

    For example:

        class Database(Entity, type="acme.database"):
            name: str
            address: Late[str]
    """

    entity_type: ClassVar[str] = "entity"

    def __init_subclass__(cls, *, type: str) -> None:
        super().__init_subclass__()
        cls.entity_type = type
        # Two versions of one schema may be loaded at once. Each is found through its unit's ports.
        if not vars(cls).get("__is_generated__"):
            ENTITIES.register(type, cls)

    @model_validator(mode="before")
    @classmethod
    def _read_as_base(cls, data: Any) -> Any:
        # A type tag is left only where its class is not loaded. Keep what this base knows.
        if isinstance(data, dict) and TYPE_KEY in data:
            return {name: value for name, value in data.items() if name in cls.model_fields}
        return data

    def _is_same_as(self, other: Self) -> bool:
        """Whether both stand for one thing, so that the credentials of either open it."""
        return bool(getattr(self, "id", None) == getattr(other, "id", object()))


def _to_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(?:(\d{1,6})h)?(?:(\d{1,8})m)?(?:(\d{1,9})s?)?", value)
    if not value or not match:
        raise Invalid(
            f"{value!r} is not a duration", "Write whole seconds, or a time like 90s, 5m or 1h30m."
        )
    hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return hours * 3600 + minutes * 60 + seconds


Duration = Annotated[int, Field(ge=0), BeforeValidator(_to_seconds)]
"""Whole seconds, written as `90`, `90s`, `5m` or `1h30m`."""
