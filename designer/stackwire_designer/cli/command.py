"""The flags that commands share, and the conversion of errors to messages and exit statuses."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypeVar

import click
from pydantic import TypeAdapter, ValidationError

from stackwire import Duration, Graph, GraphError, Invalid, Problem, StackwireError, load
from stackwire.graph.model import DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT
from stackwire_designer.formatting import escape_controls
from stackwire_designer.markdown import error_in_markdown
from stackwire_engine import Refused

F = TypeVar("F", bound=Callable[..., Any])

FAILED = 1
BAD_INPUT = 2
CHANGES_PENDING = 3
INTERRUPTED = 130

_VARS = "stackwire.vars"
_LOCK_TIMEOUT = "stackwire.lock-timeout"


class Command(click.Command):
    """A command that reports a `StackwireError` as a message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StackwireError as error:
            click.echo(error_text(error), err=True)
            if ctx.params.get("as_json"):
                print_json(_error_json(error))
            elif ctx.params.get("output_format") == "markdown":
                click.echo(error_in_markdown(error))
            ctx.exit(BAD_INPUT if isinstance(error, Invalid) else FAILED)


class Group(click.Group):
    command_class = Command


def flags(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Combine several click options and arguments into one decorator."""

    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def instances_option(flag: str, help_text: str) -> Callable[[F], F]:
    """Return a repeatable option that takes comma-separated instance names."""

    def split(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
        # Do not split `--adopt NAME=ID`, because the id may contain commas.
        lists = ([value] if "=" in value else value.split(",") for value in values)
        return tuple(name.strip() for names in lists for name in names)

    def complete(ctx: click.Context, _: click.Parameter, prefix: str) -> list[str]:
        with suppress(StackwireError):
            return [
                name
                for name in load(ctx.params.get("graph") or next(iter(ctx.args), ".")).declared
                if name.startswith(prefix)
            ]
        return []

    return click.option(
        flag,
        multiple=True,
        metavar="INSTANCE",
        callback=split,
        shell_complete=complete,
        help=help_text,
    )


graph_argument = click.argument("graph", default=".", type=click.Path())
environment_only_flags = flags(
    click.option(
        "--env", metavar="NAME", help="The graph's environment to use. Each has its own state."
    ),
    click.option(
        "--sandbox",
        is_flag=True,
        help="Use the local sandbox cluster instead of any real cluster.",
    ),
)


def _store_vars(ctx: click.Context, _: click.Parameter, given: tuple[str, ...]) -> None:
    """Store the `--var` values in the click context, where `load_graph` reads them."""
    pairs = [assignment.partition("=") for assignment in given]
    for name, equals, value in pairs:
        if not (equals and value):
            raise click.BadParameter(f"{name!r} has no value. Write NAME=VALUE.")
    ctx.meta[_VARS] = {name: value for name, _, value in pairs}


var_flag = click.option(
    "--var",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_store_vars,
    expose_value=False,
    help="Set one of the graph's vars. May be repeated.",
)


def _store_lock_timeout(ctx: click.Context, _: click.Parameter, given: str | None) -> None:
    try:
        ctx.meta[_LOCK_TIMEOUT] = given and TypeAdapter(Duration).validate_python(given)
    except (Invalid, ValidationError):
        raise click.BadParameter("Write whole seconds, or a time like 90s or 10m.") from None


lock_timeout_flag = click.option(
    "--lock-timeout",
    metavar="DURATION",
    callback=_store_lock_timeout,
    expose_value=False,
    help="If another run has locked the environment, wait this long, such as 10m.",
)
environment_flags = flags(environment_only_flags, var_flag)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
yes_flag = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
parallel_flag = click.option(
    "--parallel",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many instances to run at once. If N is above 1, instances that are only "
    "waiting do not count. Default: one per CPU core, between 4 and 16.",
)


def environment_of(env: str | None, sandbox: bool) -> str:
    if sandbox and env not in (None, SANDBOX_ENVIRONMENT):
        raise Invalid(
            "--sandbox selects the environment 'sandbox', so it conflicts with --env",
            "Pass either --sandbox or --env.",
        )
    if sandbox:
        return SANDBOX_ENVIRONMENT
    # An empty name, as from an unset shell variable, must not mean the default.
    return DEFAULT_ENVIRONMENT if env is None else env


def given_vars() -> dict[str, str]:
    """Return the values of the `--var` flags, by var name."""
    return dict(click.get_current_context().meta.get(_VARS, {}))


def given_lock_timeout() -> int:
    """Return the value of `--lock-timeout` in seconds, or 0 if the flag is absent."""
    return int(click.get_current_context().meta.get(_LOCK_TIMEOUT) or 0)


def load_graph(graph: str, env: str | None, sandbox: bool) -> Graph:
    return load(graph, environment_of(env, sandbox), vars=given_vars())


def graph_and_name(words: tuple[str, ...], what: str) -> tuple[str, str]:
    """Split the arguments `[GRAPH] NAME`. `what` is the name's label in the usage error."""
    if len(words) not in (1, 2):
        raise click.UsageError(f"Wrong number of arguments. Expected [GRAPH] {what}.")
    return (".", words[0]) if len(words) == 1 else (words[0], words[1])


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def problem_json(problem: Problem) -> dict[str, Any]:
    return {key: value for key, value in asdict(problem).items() if key != "detail"}


def ask(question: str) -> bool:
    """Ask the user a yes-or-no question. Raises `Refused` if there is no terminal."""
    if not (sys.stdin and sys.stdin.isatty()):
        raise Refused(
            "there is no terminal to confirm on, so nothing was changed",
            "Pass --yes to skip the confirmation.",
        )
    return click.confirm(question, err=True)


def error_text(error: StackwireError) -> str:
    text = escape_controls(str(error))
    if isinstance(error, GraphError):
        return text
    return click.style("error: ", fg="red", bold=True) + text.replace("\n", "\n  ")


def _error_json(error: StackwireError) -> dict[str, Any]:
    document = (
        error.plan.to_json() if isinstance(error, Refused) and error.plan else {"instances": {}}
    )
    if isinstance(error, GraphError):
        document["problems"] = list(map(problem_json, error.problems))
    return document | {"ok": False, "error": str(error)}
