"""Commands that an instance offers to its users.

They run from an argument list, never through a shell.
"""

from collections.abc import Mapping, Sequence

from stackwire.contract.late import Late
from stackwire.contract.model import Model
from stackwire.contract.secret import Credential, Secret


class TerminalCommand(Model):
    env: Mapping[str, Credential | Secret | Late[str]] = {}
    """Extra variables. A credential becomes the path of a private file."""
    tools: list[str] = []
    """Programs from Stackwire's tool list to put on PATH, such as `kubectl`."""


class Terminal(TerminalCommand):
    """A place to run commands. What runs is `prefix`, then the user's command or else `shell`."""

    prefix: Sequence[Late[str]] = []
    tty_prefix: Sequence[Late[str]] | None = None
    """Stands in for `prefix` when the user is at a terminal."""
    shell: list[str] = []
    """By default, the user's own shell."""
    joins_command: bool = False
    """The prefix hands the command to a shell, as `ssh` does. It is then quoted, and by default
    there is none.
    """
    target: str | None = None
    """Takes the place of the word `{target}` in the prefix, unless the user picks another."""
    list_targets: list[str] = []
    """A command that prints the targets to pick from, such as pods, one to a line."""


class Logs(TerminalCommand):
    """A command that prints the logs of what an instance deployed."""

    command: Sequence[Late[str]]
    follow: list[str] = []
    """Arguments that make it keep printing."""


class LiveField(TerminalCommand):
    """A command that prints a field of an instance's status."""

    command: Sequence[str]
    otherwise: str
    """What to show if it prints nothing."""
