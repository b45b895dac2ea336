"""Claims let the engine reason about objects in the world without knowing their kind."""

from abc import abstractmethod
from enum import Enum, auto
from typing import Any

from stackwire.contract.model import Model
from stackwire.contract.registry import Registry

CLAIMS: "Registry[Claim]" = Registry("claim")


class Ownership(Enum):
    """Whose an object is, as `Claim.ownership` finds it."""

    ABSENT = auto()
    OURS = auto()
    FOREIGN = auto()


class Claim(Model):
    """A program's statement that it makes a certain object.

    Claims are stored before anything is created. With them the engine refuses to take over someone
    else's object, sees two instances collide, hands an object from one instance to another, and
    finds what a killed run left behind. Subclass it once for each kind of system, with a type name:
    `class BucketClaim(Claim, type="acme.bucket")`. The state finds the class by that name, so it
    may move. One without a type name must stay in its module, under its name.

    Where a claim has no `resource`, a field that holds a wired entity with an `id` follows that
    entity's changes.
    """

    key: str
    """Equal for two claims exactly when they mean the same object."""
    label: str
    """What users call the object."""
    resource: str = ""
    """`TYPE::NAME` of the Pulumi resource that makes it. Without one, `remove` is what deletes it.
    """
    declared: dict[str, Any] | None = None
    """Of an object that the program makes itself, with no resource: the fields that previews show.
    """
    holds_data: bool = False
    """Whether replacing it loses data, and so needs the user's consent."""

    def __init_subclass__(cls, *, type: str | None = None) -> None:
        super().__init_subclass__()
        if type:
            CLAIMS.register(type, cls)

    @abstractmethod
    def ownership(self, owner: str) -> Ownership:
        """Look at the live object. It is ours if it bears the mark `owner`."""

    @abstractmethod
    def remove(self) -> None:
        """Delete the live object.

        Called only for one that is ours, and that Pulumi has no record of.
        """

    def look(self) -> dict[str, Any] | None:
        """Return the live object, in the shape of its resource's inputs.

        With it, a plan shows what adopting it changes.
        """
        return None

    def prepare(self, *, is_recorded: bool) -> None:
        """Clear whatever is in the way of an object that is ours, before it is applied again."""
