"""How the engine lists and restores backups without knowing their kind."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from stackwire.contract.claim import Claim


@dataclass(frozen=True)
class Backup:
    """One stored copy of some data."""

    name: str
    taken: datetime
    size: int
    """In bytes."""
    is_before_restore: bool = False
    """A restore took this backup, to allow an undo. Such a backup is loaded only by name."""


class BackupClaim(Claim):
    """A claim on something that takes backups."""

    restores: str
    """The key of the claim whose object it backs up."""

    @abstractmethod
    def backups(self) -> list[Backup]:
        """Return those that are stored, newest first."""

    @abstractmethod
    def take(self, progress: Callable[[str], None]) -> None:
        """Take a backup now, because the object is about to be deleted or replaced."""

    @abstractmethod
    def restore(self, name: str, progress: Callable[[str], None]) -> None:
        """Take a backup, and then replace the object's data with the named backup's."""
