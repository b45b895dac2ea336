"""Loads the one command that is asked for, and turns its end into an exit status."""

import os
import signal
import sys
from importlib import import_module
from keyword import iskeyword

import click

from stackwire_designer.cli.overview import MODULES, help_text


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in MODULES else None

    def get_help(self, ctx: click.Context) -> str:
        return help_text()


@click.group("stackwire", cls=_LazyGroup)
@click.version_option(package_name="stackwire", message="%(prog)s %(version)s")
def stackwire() -> None:
    pass


def _load(name: str) -> click.Command:
    module = import_module(f"{__package__}.{MODULES[name]}")
    command: click.Command = getattr(module, name.replace("-", "_") + "_" * iskeyword(name))
    return command


def dispatch(name: str | None) -> int:
    """Run that command, or else the one that the arguments name."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        command = _load(name) if name else stackwire
        status = command.main(standalone_mode=False, help_option_names=["-h", "--help"])
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except OSError as error:
        click.echo(f"error: {error.filename or 'output'}: {error.strerror}", err=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    return status or 0
