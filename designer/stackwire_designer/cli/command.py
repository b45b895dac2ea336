"""What all commands share: flags, and how errors become words and exit statuses."""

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
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StackwireError as error:
            text = str(error)
            click.echo(
                escape_controls(text) if isinstance(error, GraphError) else _with_error_label(text),
                err=True,
            )
            if ctx.params.get("as_json"):
                print_json(_error_json(error))
            elif ctx.params.get("output_format") == "markdown":
                click.echo(error_in_markdown(error))
            ctx.exit(BAD_INPUT if isinstance(error, Invalid) else FAILED)


class Group(click.Group):
    command_class = Command


def flags(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def instances_option(flag: str, help_text: str) -> Callable[[F], F]:
    def split(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
        # An id, as in `--adopt NAME=ID`, may have commas of its own.
        lists = ([value] if "=" in value else value.split(",") for value in values)
        return tuple(name.strip() for names in lists for name in names)

    def complete(ctx: click.Context, _: click.Parameter, begun: str) -> list[str]:
        with suppress(StackwireError):
            return [
                name
                for name in load(ctx.params.get("graph") or next(iter(ctx.args), ".")).declared
                if name.startswith(begun)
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
        "--env", metavar="NAME", help="An environment of the graph. Each has its own state."
    ),
    click.option(
        "--sandbox",
        is_flag=True,
        help="The built-in environment: the embedded cluster, never a real one.",
    ),
)


def _store_vars(ctx: click.Context, _: click.Parameter, given: tuple[str, ...]) -> None:
    """Keep them for `load_graph`, so that no command has to pass them on."""
    pairs = [each.partition("=") for each in given]
    for name, equals, value in pairs:
        if not (equals and value):
            raise click.BadParameter(f"{name!r} is given no value. Write NAME=VALUE.")
    ctx.meta[_VARS] = {name: value for name, _, value in pairs}


var_flag = click.option(
    "--var",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_store_vars,
    expose_value=False,
    help="A value for one of the graph's vars. May be repeated.",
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
    help="Wait this long, such as 10m, while another run holds the environment.",
)
environment_flags = flags(environment_only_flags, var_flag)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
yes_flag = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
parallel_flag = click.option(
    "--parallel",
    type=click.IntRange(min=1),
    metavar="N",
    help="Instances at work at a time; above 1, those that only wait do not count. "
    "By default one per core, from 4 to 16.",
)


def environment_of(env: str | None, sandbox: bool) -> str:
    if sandbox and env not in (None, SANDBOX_ENVIRONMENT):
        raise Invalid("--sandbox is an environment of its own", "Give either it or --env.")
    if sandbox:
        return SANDBOX_ENVIRONMENT
    # An empty name, as from an unset shell variable, must not mean the default.
    return DEFAULT_ENVIRONMENT if env is None else env


def given_vars() -> dict[str, str]:
    """Return what `--var` has given."""
    return dict(click.get_current_context().meta.get(_VARS, {}))


def given_lock_timeout() -> int:
    """Return the seconds that `--lock-timeout` has given."""
    return int(click.get_current_context().meta.get(_LOCK_TIMEOUT) or 0)


def load_graph(graph: str, env: str | None, sandbox: bool) -> Graph:
    return load(graph, environment_of(env, sandbox), vars=given_vars())


def graph_and_name(words: tuple[str, ...], what: str) -> tuple[str, str]:
    if len(words) not in (1, 2):
        raise click.UsageError(f"Give [GRAPH] {what}, and nothing more.")
    return (".", words[0]) if len(words) == 1 else (words[0], words[1])


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def problem_json(problem: Problem) -> dict[str, Any]:
    return {key: value for key, value in asdict(problem).items() if key != "detail"}


def ask(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise Refused(
            "there is no terminal to confirm on; nothing was changed", "Pass --yes to go ahead."
        )
    return click.confirm(question, err=True)


def _with_error_label(text: str) -> str:
    return click.style("error: ", fg="red", bold=True) + escape_controls(text).replace("\n", "\n  ")


def _error_json(error: StackwireError) -> dict[str, Any]:
    document = (
        error.plan.to_json() if isinstance(error, Refused) and error.plan else {"instances": {}}
    )
    if isinstance(error, GraphError):
        document["problems"] = list(map(problem_json, error.problems))
    return document | {"ok": False, "error": str(error)}
