"""What a claim can tell the engine beyond whose its object is.

Not public: only the built-in units answer this.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from stackwire.contract.claim import Claim
from stackwire.contract.health import Lookout


@dataclass(frozen=True)
class Casualty:
    """An object that is deleted along with another, such as a volume in a namespace."""

    key: str
    """Of the claim that would hold it."""
    label: str
    mark: str
    """Of the graph that owns it. Empty if none does."""
    holds_data: bool
    is_precious: bool
    """Whether it is a workload, or has content that its owner would miss."""


@dataclass(frozen=True)
class Standing:
    """The condition of an object that exists."""

    held_by: str | None = None
    """Of an object that is being deleted: what keeps it from going."""
    has_failed: bool = False
    """Its work has failed, and only a fresh start tries that again."""
    is_outdated: bool = False
    """Its resource names it in a way that no longer reaches it."""
    is_kept: bool = False
    """It stays when its instance, or its whole, drops it."""


class DetailedClaim(Claim):
    """A claim that knows its object's condition, its parts, and what would die with it."""

    part_of: str = ""
    """The key of the claim whose resource makes this object too, as a Helm release makes its
    chart's.
    """
    lies_in: str = ""
    """The key of another instance's claim whose object holds this one, as a volume a database."""
    applied: dict[str, Any] | None = None
    """The fields with which the object was last applied. They are looked up for each job, and never
    stored.
    """

    def standing(self) -> Standing | None:
        """Return the object's condition, or None if it is gone."""
        raise NotImplementedError

    def live_owner(self) -> str:
        """Return the mark of the graph that owns the live object. Empty if that is not known."""
        return ""

    def is_made_by(self, resource: str) -> bool:
        """Whether that resource stands for this object, under whatever name."""
        return resource == self.resource

    def is_plain(self) -> bool:
        """Whether `delete_wholly` does all that its provider would, and no data is at stake."""
        return False

    def delete_wholly(self) -> None:
        """Begin to delete the object, so that it stands until all that it has made is gone."""
        raise NotImplementedError

    def is_as_applied(self, recorded: Any) -> bool:
        """Whether the object is sure to have all of `applied`. If not, its provider is asked.

        `recorded` is the object as its provider last saw it.
        """
        return False

    def may_expire(self) -> bool:
        """Whether the object is meant to vanish once its work is done."""
        return False

    def is_notional(self) -> bool:
        """Whether there is no object to look for. It still keeps others from claiming the same."""
        return False

    def casualties(self) -> Iterable[Casualty]:
        return ()

    def remakes(self) -> Iterable[str]:
        """Return the labels of other objects with data, which each change of this one replaces."""
        return ()

    def hasten(self, owner: str) -> None:
        """Stop whatever of that owner's holds the object.

        Called again and again while it is being deleted.
        """

    def is_left_for(self, owner: str) -> bool:
        """Whether a destroy of that owner's graph has kept the object, for it to take back."""
        return False

    def wind_up(self, progress: Callable[[str], None], *, is_recreated: bool) -> str:
        """Do what must be done before any of its instance's objects is destroyed.

        It is called even if its own object has vanished. Returns what the user is to be told.
        """
        return ""

    def watch(self, lookout: Lookout[Any]) -> None:
        """Begin to report the object's health, about its key, and return."""

    def take_over(self) -> None:
        """Prepare an object that someone else has made, before it is first applied."""

    def parts(self) -> Iterable["DetailedClaim"]:
        """Return the claims on its parts, as they were last applied."""
        return ()

    def spare(self, keys: Collection[str]) -> None:
        """Let go of these parts, so that they outlast the whole's next change or deletion."""

    def drift(self) -> tuple[Any, Any]:
        """Return a part's object as it should be, and as it is."""
        return None, None


def deployment_of(owner: str) -> str:
    """Return the part of an owner's mark that outlasts its state: the graph and the environment."""
    return owner.rpartition("/")[0]
