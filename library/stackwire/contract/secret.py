"""Secrets and credentials: values that must never be printed or stored in plain text."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from pydantic_core import PydanticCustomError, core_schema

from stackwire.contract.errors import Invalid, StackwireError

MASK = "[secret]"
SECRET_PLACEHOLDER = "c3RhY2t3aXJlLWxlZnQtb3V0"
"""The placeholder for a secret that is deliberately not loaded. The text is valid base64."""
CHECKSUM_KEY = "checksum-key"
"""The name of the generated secret that only salts checksums, so losing it loses no data."""


class SecretSource(NamedTuple):
    kind: Literal["secret", "env", "file"]
    name: str


@dataclass(frozen=True, repr=False)
class Secret:
    """A secret string, which prints as `[secret]`.

    A graph file refers to a secret as `{secret: NAME}`, `{env: NAME}` or `{file: PATH}`.

    Pass a secret to Pulumi as `pulumi.Output.secret(secret.reveal())`.
    """

    _text: str | None
    source: SecretSource | None = field(default=None, kw_only=True)

    @classmethod
    def stored(cls, name: str) -> Self:
        """Refer to a secret that was stored with `stackwire secret set`."""
        return cls(None, source=SecretSource("secret", name))

    @classmethod
    def from_env(cls, name: str) -> Self:
        """Refer to a secret in an environment variable."""
        return cls(None, source=SecretSource("env", name))

    @classmethod
    def from_file(cls, path: str) -> Self:
        """Refer to a secret in a file. The path is relative to the graph's folder."""
        return cls(None, source=SecretSource("file", path))

    def reveal(self) -> str:
        """Return the secret's plain text. Raises outside a program, where it is not loaded."""
        if self._text is None:
            raise StackwireError(
                "the secret's value is not loaded, since secrets are read only during a run",
                "Call `reveal()` only in a unit's program.",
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
            # A type error lets a union report the more relevant error of its model member instead.
            raise PydanticCustomError(
                "secret_type", "Write a map with one of the keys secret, env and file"
            )
        raise Invalid(
            "a secret must be given by reference, not as a literal value",
            "Write {env: NAME}, {file: PATH}, or {secret: NAME} for a secret that was stored with "
            "`stackwire secret set`.",
        )


@dataclass(frozen=True)
class Credential:
    """A secret file that gives access to a system, such as a kubeconfig.

    Create a credential with `Context.credential`.

    Wires and the state hold only the credential's name, so a change of content reruns and replaces
    nothing. While a program, a destroy or a terminal runs, the current content is in a file of that
    name in the working folder.
    """

    name: str
    _content: str | None = field(default=None, compare=False, repr=False)

    @property
    def issuer(self) -> str:
        """The id of the instance that provides the credential's content."""
        return self.name.partition(".")[0]

    @property
    def is_issued(self) -> bool:
        """Whether the credential has content, and so can be used to connect.

        False offline, and in a preview if the system that it gives access to does not exist yet.
        """
        return self._content is not None

    def read(self) -> str:
        if self._content is None:
            raise StackwireError(
                f"the content of the credential {self.name} is not loaded",
                "Call `read()` only in a unit's program.",
            )
        return self._content

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.is_instance_schema(cls)


def secret_text_of(value: object) -> str | None:
    """Return the plain text of a loaded `Secret` or `Credential`. None for any other value."""
    if isinstance(value, Secret):
        return value._text
    return value._content if isinstance(value, Credential) else None


class MayBeSensitive:
    """Marks an arg whose plain values may turn out to be secret when the program runs.

    Plans, `status` and `history` then show which of the arg's paths change, but not the values. For
    example:

        settings: Annotated[dict[str, Any], MayBeSensitive]
    """
