"""How the engine lists, takes and restores backups without knowing their kind."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from stackwire.contract.claim import Claim
from stackwire.contract.model import Model

BackupReason = Literal["regular", "before-loss", "before-restore"]
"""Why a backup is taken. Only a `regular` backup deletes older backups."""


class DataSource(Model):
    """The instance that some data belongs to."""

    graph: str
    environment: str
    instance: str
    """The instance's id."""

    def __str__(self) -> str:
        return f"{self.graph}/{self.environment}/{self.instance}"


@dataclass(frozen=True)
class Backup:
    """One stored copy of some data."""

    name: str
    taken: datetime
    size: int
    """In bytes."""
    is_before_restore: bool = False
    """A restore took this backup, to allow an undo. Such a backup is loaded only by name."""
    source: DataSource | None = None
    """None if release 0.2.0 took the backup."""
    server_version: str = ""
    checksum: str = ""
    """The SHA-256 of the dump."""
    is_own: bool = True
    """The backup is of the data that a restore would replace, and not of another source."""
    is_current: bool = True
    """The data has not been made anew since the backup was taken."""
    incarnation: str = ""
    """Equal for two backups if the data was not made anew between them."""
    is_after_restore: bool = False
    """Since the data was last made anew, a restore had succeeded before this backup was taken."""


class BackupClaim(Claim):
    """A claim on something that takes backups.

    Each method that has a `data` parameter is given the claim whose key is `restores`.
    """

    restores: str
    """The key of the claim whose object is backed up."""

    @abstractmethod
    def backups(self, *, of_all_sets: bool = False) -> list[Backup]:
        """Return the backups in the instance's own set, or in all sets nearby, newest first."""

    @abstractmethod
    def take(self, reason: BackupReason, progress: Callable[[str], None]) -> str:
        """Take a backup now, and return its name. Empty if no backup is needed."""

    @abstractmethod
    def check(self, backup: Backup, data: Claim, progress: Callable[[str], None]) -> None:
        """Raise if the backup is damaged or cannot be opened. This comes before any change."""

    @abstractmethod
    def restore(
        self, backup: Backup, data: Claim, progress: Callable[[str], None], *, can_undo: bool
    ) -> str:
        """Replace the data with the backup's, whole or not at all.

        With `can_undo`, take a backup first, and return its name. The engine has stopped the
        workloads that use the data.
        """

    @abstractmethod
    def verify(self, backup: Backup, data: Claim, progress: Callable[[str], None]) -> str:
        """Load the backup into a scratch copy, and return in words what the copy holds."""

    @abstractmethod
    def clean_up(self, data: Claim, progress: Callable[[str], None]) -> None:
        """Remove what a failed or killed `restore` or `verify` has left.

        If the restore had begun to switch to the backup's data, finish that switch.
        """
