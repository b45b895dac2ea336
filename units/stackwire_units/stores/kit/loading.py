"""How a dump takes the place of live data, whole or not at all. Restores and moves share this."""

from abc import ABC, abstractmethod
from typing import Self


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


class Loader(ABC):
    """Loads a dump into a copy beside the live data, and then switches to the copy.

    A `dump` is a shell command that prints the dump, and that may be run several times.
    """

    def check(self, dump: str) -> None:  # noqa: B027
        """Raise if the dump, which matches its checksum, cannot be loaded even so."""

    @abstractmethod
    def stop_writes(self) -> None:
        """Keep out the clients that the graph does not know, until `clean_up`."""

    @abstractmethod
    def load(self, dump: str) -> None:
        """Make the copy. Raise unless the copy is whole."""

    @abstractmethod
    def verify(self, dump: str) -> str:
        """Load the dump without disturbing the live data. Return in words what the dump holds."""

    @abstractmethod
    def switch(self) -> None:
        """Put the copy in the live data's place. `clean_up` must finish a switch that has begun."""

    @abstractmethod
    def clean_up(self) -> None:
        """Finish a switch, delete the copy that is not live, and allow writes. Safe to repeat."""


class DatabaseLoader(Loader):
    """A loader with which a database can also move to another server."""

    @abstractmethod
    def load_from(self, source: Self) -> None:
        """Like `load`, with the rows and the settings of another live database."""

    @abstractmethod
    def size(self) -> int:
        """Return the bytes that the live database takes."""

    @abstractmethod
    def row_counts(self, *, of_copy: bool) -> dict[str, int]:
        """Return the number of rows in each table of the live database, or of the copy."""

    def verify(self, dump: str) -> str:
        self.clean_up()
        self.load(dump)
        counts = self.row_counts(of_copy=True)
        self.clean_up()
        return f"{counted(sum(counts.values()), 'row')} in {counted(len(counts), 'table')}"
