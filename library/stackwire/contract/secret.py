"""Values that must not be shown."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from pydantic_core import PydanticCustomError, core_schema

from stackwire.contract.errors import Invalid, StackwireError

MASK = "[secret]"
SECRET_PLACEHOLDER = "c3RhY2t3aXJlLWxlZnQtb3V0"
"""Stands in for a secret that is not read. It is valid base64."""
CHECKSUM_KEY = "checksum-key"
"""The name of a generated secret that only salts checksums. Nothing is lost with it."""


class SecretSource(NamedTuple):
    kind: Literal["secret", "env", "file"]
    name: str


@dataclass(frozen=True, repr=False)
class Secret:
    """Text that prints as a mask.

    A graph file refers to it: `{secret: NAME}`, `{env: NAME}`, `{file: PATH}`.

    Hand it to Pulumi as `pulumi.Output.secret(secret.reveal())`.
    """

    _text: str | None
    source: SecretSource | None = field(default=None, kw_only=True)

    @classmethod
    def stored(cls, name: str) -> Self:
        """Refer to an entry made by `stackwire secret set`."""
        return cls(None, source=SecretSource("secret", name))

    @classmethod
    def from_env(cls, name: str) -> Self:
        """Refer to an environment variable."""
        return cls(None, source=SecretSource("env", name))

    @classmethod
    def from_file(cls, path: str) -> Self:
        """Refer to a file, by its path from the graph's folder."""
        return cls(None, source=SecretSource("file", path))

    def reveal(self) -> str:
        """Return the text. Only a program can."""
        if self._text is None:
            raise StackwireError(
                "this secret has not been read", "Secrets are read when the graph runs."
            )
        return self._text

    def __repr__(self) -> str:
        return MASK

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(cls._validate)

    @classmethod
    def _validate(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        if isinstance(value, dict) and len(value) == 1:
            [(kind, name)] = value.items()
            if kind in ("secret", "env", "file") and isinstance(name, str) and name:
                return cls(None, source=SecretSource(kind, name))
        if isinstance(value, dict) and not value.keys() & {"secret", "env", "file"}:
            # Where a field also takes a record, this lets the record's complaint be the one that is
            # heard.
            raise PydanticCustomError(
                "secret_type", "Write a map with one of the keys secret, env and file"
            )
        raise Invalid(
            "a secret is given by reference, never by value",
            "Write {secret: NAME} for an entry made by `stackwire secret set`, {env: "
            "NAME} or {file: PATH}.",
        )


@dataclass(frozen=True)
class Credential:
    """A secret file that gives access to something, such as a kubeconfig.

    Made by `Context.credential`.

    Only its name travels on wires and enters state, so new content reruns and replaces nothing.
    While a program, a destroy or a terminal runs, the current content lies in its working folder
    under that name.
    """

    name: str
    _content: str | None = field(default=None, compare=False, repr=False)

    @property
    def issuer(self) -> str:
        """The id of the instance that provides the content."""
        return self.name.partition(".")[0]

    @property
    def is_issued(self) -> bool:
        """False offline, and in a preview of a thing that is yet to be made.

        Nothing can then be reached with it.
        """
        return self._content is not None

    def read(self) -> str:
        if self._content is None:
            raise StackwireError(
                f"the credential {self.name} has not been read", "Only programs can read it."
            )
        return self._content

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.is_instance_schema(cls)


def secret_text_of(value: object) -> str | None:
    """Return what a secret or a credential holds, if it has been read. None for any other value."""
    if isinstance(value, Secret):
        return value._text
    return value._content if isinstance(value, Credential) else None


class MayBeSensitive:
    """Annotates an arg whose plain values may prove secret once the program runs.

    Plans, `status` and `history` then say which of its paths change, but not to what. For example:

        settings: Annotated[dict[str, Any], MayBeSensitive]
    """
