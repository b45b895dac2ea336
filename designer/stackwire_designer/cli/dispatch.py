"""Imports and runs only the requested command, and returns its exit status."""

import os
import signal
import sys
from importlib import import_module
from keyword import iskeyword

import click
from click.shell_completion import get_completion_class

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


def dispatch(name: str | None) -> int:
    """Run the command `name`, or else the one in `sys.argv`, and return its exit status."""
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


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the shell completion script.

    To enable completion in bash, add this line to ~/.bashrc:

    eval "$(stackwire completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(ctx.find_root().command, {}, "stackwire", "_STACKWIRE_COMPLETE").source())


def _load(name: str) -> click.Command:
    module = import_module(f"{__package__}.{MODULES[name]}")
    command: click.Command = getattr(module, name.replace("-", "_") + "_" * iskeyword(name))
    return command
