"""The commands for the encrypted file beside a graph."""

import sys
from pathlib import Path

import click

from stackwire import Invalid
from stackwire.graph.environments import sample_of
from stackwire.graph.load import locate
from stackwire.graph.model import DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT, particulars_of
from stackwire_designer.cli.command import (
    Group,
    environment_of,
    environment_only_flags,
    graph_and_name,
    graph_argument,
    json_flag,
    load_graph,
    print_json,
)
from stackwire_designer.cli.progress import shown_progress
from stackwire_engine import Engine, Event, Notice, SecretsFile
from stackwire_engine.secrets.age import key_origin, own_recipient
from stackwire_engine.secrets.keyring import without_final_newline

_MAX_BYTES = 1 << 20
_graph_and_name = click.argument("words", metavar="[GRAPH] NAME", nargs=-1)
_graph_and_key = click.argument("words", metavar="[GRAPH] PUBLIC_KEY", nargs=-1)


@click.group(cls=Group)
def secret() -> None:
    """Keep secrets beside a graph, encrypted with age. The graph refers to one as
    {secret: NAME}.
    """


@secret.command("set")
@_graph_and_name
@environment_only_flags
def set_secret(words: tuple[str, ...], env: str | None, sandbox: bool) -> None:
    """Store a secret, from a prompt or from standard input."""
    if len(words) > 2 or (len(words) == 2 and not Path(words[0]).exists()):
        raise Invalid(
            "this takes [GRAPH] NAME, and never the value",
            "Type that at the prompt, or pipe it in.",
        )
    graph, name = graph_and_name(words, "NAME")
    file = _file(graph, env, sandbox)
    file.set(name, _read_value())
    click.echo(f"Stored {name} in {file.path}.", err=True)


@secret.command()
@_graph_and_name
@environment_only_flags
def get(words: tuple[str, ...], env: str | None, sandbox: bool) -> None:
    """Print a secret in the clear."""
    graph, name = graph_and_name(words, "NAME")
    sys.stdout.write(_file(graph, env, sandbox).get(name) + "\n" * sys.stdout.isatty())


@secret.command("list")
@graph_argument
@environment_only_flags
@json_flag
def list_secrets(graph: str, env: str | None, sandbox: bool, as_json: bool) -> None:
    """List the secrets' names."""
    _print_all("secrets", _file(graph, env, sandbox).names(), as_json)


@secret.command()
@_graph_and_name
@environment_only_flags
def rm(words: tuple[str, ...], env: str | None, sandbox: bool) -> None:
    """Remove a secret."""
    graph, name = graph_and_name(words, "NAME")
    _file(graph, env, sandbox).remove(name)


@secret.command()
def key() -> None:
    """Print your public key, for a teammate to add. Makes your key if you have none."""
    public, is_new = own_recipient()
    if is_new:
        click.echo(f"Made your key, {key_origin()}. Back it up.", err=True)
    click.echo(public)


@secret.command()
@graph_argument
@environment_only_flags
@json_flag
def recipients(graph: str, env: str | None, sandbox: bool, as_json: bool) -> None:
    """List the public keys that open the file, and with it the state."""
    _print_all("recipients", _file(graph, env, sandbox).recipients(), as_json)


@secret.command("add-recipient")
@_graph_and_key
@environment_only_flags
def add_recipient(words: tuple[str, ...], env: str | None, sandbox: bool) -> None:
    """Let another key open the file."""
    graph, public_key = graph_and_name(words, "PUBLIC_KEY")
    _file(graph, env, sandbox).add_recipient(public_key)


@secret.command("rm-recipient")
@_graph_and_key
@environment_only_flags
def rm_recipient(words: tuple[str, ...], env: str | None, sandbox: bool) -> None:
    """Encrypt the file anew without this key."""
    graph, public_key = graph_and_name(words, "PUBLIC_KEY")
    _file(graph, env, sandbox).remove_recipient(public_key)
    click.echo(
        "That key still opens earlier versions: change the secrets, "
        "and revoke its access to the backend.",
        err=True,
    )


@secret.command()
@graph_argument
@environment_only_flags
def passphrase(graph: str, env: str | None, sandbox: bool) -> None:
    """Print the stacks' passphrase, for stock `pulumi`."""
    with shown_progress() as listener:
        text = Engine(load_graph(graph, env, sandbox), on_event=listener).passphrase()
    click.echo(text)


def _file(graph: str, env: str | None, sandbox: bool) -> SecretsFile:
    def tell(event: Event) -> None:
        if isinstance(event, Notice):
            click.echo(event.message, err=True)

    # Only a named environment needs the graph to be valid: a misspelt one must not get a file.
    if (environment := environment_of(env, sandbox)) not in (
        DEFAULT_ENVIRONMENT,
        SANDBOX_ENVIRONMENT,
    ):
        loaded = load_graph(graph, sample_of(environment), sandbox)
        if "*" in environment and environment != particulars_of(loaded).pattern:
            raise Invalid(f"there is no pattern {environment!r}", "Write it as the graph does.")
    return SecretsFile(locate(Path(graph)), environment, on_event=tell)


def _read_value() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Value", hide_input=True, confirmation_prompt=True, err=True))
    data = sys.stdin.buffer.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise Invalid(
            "the value is larger than the limit of 1 MiB", "Kubernetes would not take it either."
        )
    try:
        value = without_final_newline(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Invalid("the value is not UTF-8 text", "Encode it with base64 first.") from None
    if not value:
        raise Invalid("the value is empty", "Pipe it in, or run this at a terminal.")
    return value


def _print_all(key: str, names: list[str], as_json: bool) -> None:
    if as_json:
        print_json({"ok": True, key: names})
    elif names:
        click.echo("\n".join(names))
