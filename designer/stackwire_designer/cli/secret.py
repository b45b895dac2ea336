"""The commands for the encrypted file beside a graph."""

import glob
import sys
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import click

from stackwire import Invalid, StackwireError, load
from stackwire.graph.load import locate
from stackwire.graph.model import SANDBOX_ENVIRONMENT, graph_metadata_of
from stackwire.graph.read.environments import BUILT_IN_ENVIRONMENTS
from stackwire_designer.cli.command import (
    Group,
    environment_of,
    environment_only_flags,
    given_lock_timeout,
    graph_and_name,
    graph_argument,
    json_flag,
    load_graph,
    lock_timeout_flag,
    print_json,
)
from stackwire_designer.cli.progress import progress_display
from stackwire_designer.formatting import escape_controls
from stackwire_engine import Engine, Event, Notice, SecretsFile
from stackwire_engine.inspect.status import deployed_environments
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
    """Let another key open the file. With --env '*', the file of every environment."""
    graph, public_key = graph_and_name(words, "PUBLIC_KEY")
    files = _files(graph, env, sandbox).values()
    for file in files:
        file._require_access()
    for file in files:
        file.add_recipient(public_key)
        click.echo(f"Added the key to {file.path}.", err=True)


@secret.command("rm-recipient")
@_graph_and_key
@environment_only_flags
@lock_timeout_flag
def rm_recipient(words: tuple[str, ...], env: str | None, sandbox: bool) -> None:
    """Encrypt the file and the state anew without this key, and list the secrets that it could
    read. With --env '*', in every environment.
    """
    graph, public_key = graph_and_name(words, "PUBLIC_KEY")
    files = {
        name: file
        for name, file in _files(graph, env, sandbox).items()
        # A key that is removed already counts, so that the command can be given again.
        if public_key in (*file.recipients(), *file._removed())
    }
    if not files:
        raise Invalid("that key is not a recipient", "`stackwire secret recipients` lists them.")
    for file in files.values():
        file._require_access()
    for file in files.values():
        if public_key in file.recipients():
            file.remove_recipient(public_key)
    click.echo("That key could read these secrets. Change them:")
    for file in files.values():
        for name in file.names():
            click.echo(escape_controls(f"  {file.path.name}: {name}"))
    if public_key == own_recipient()[0]:
        click.echo("To encrypt the state anew, another recipient gives this command too.", err=True)
        return
    try:
        _reencrypt_states(graph, files)
    except StackwireError as error:
        remedy = f"{error.remedy} Then give this command again. The next run also encrypts it."
        cause = f"the key is removed, but the state is not yet encrypted anew: {error.cause}"
        raise StackwireError(cause, remedy.strip()) from None
    click.echo("Commit the secrets file, and revoke that person's access to the backend.", err=True)


def _reencrypt_states(graph: str, declared: Collection[str]) -> None:
    """`declared` are the environments, by their names or their patterns."""
    names = {each for each in declared if "*" not in each and each != SANDBOX_ENVIRONMENT}
    lines = []
    with progress_display() as listener:
        if patterns := [each for each in declared if "*" in each]:
            deployed = deployed_environments(load(graph), listener)
            names |= {each.name for each in deployed if each.declared_as in patterns}
        for name in sorted(names):
            engine = Engine(load(graph, name), on_event=listener, lock_timeout=given_lock_timeout())
            lines += [f"  the state of {name}: {line}" for line in engine.reencrypt()]
    for line in lines:
        click.echo(escape_controls(line))


@secret.command()
@graph_argument
@environment_only_flags
def passphrase(graph: str, env: str | None, sandbox: bool) -> None:
    """Print the stacks' passphrase, for stock `pulumi`."""
    with progress_display() as listener:
        text = Engine(load_graph(graph, env, sandbox), on_event=listener).passphrase()
    click.echo(text)


def _file(graph: str, env: str | None, sandbox: bool) -> SecretsFile:
    # Only a named environment needs the graph to be valid: a misspelt one must not get a file.
    environment = environment_of(env, sandbox)
    if "*" in environment:
        if environment not in graph_metadata_of(load(graph)).backends:
            raise Invalid(f"there is no pattern {environment!r}", "Write it as the graph does.")
    elif environment not in BUILT_IN_ENVIRONMENTS:
        load(graph, environment)
    return SecretsFile(locate(Path(graph)), environment, on_event=_print_notice)


def _files(graph: str, env: str | None, sandbox: bool) -> dict[str, SecretsFile]:
    """Return the files that `--env` means, by their environments' names or patterns."""
    if (environment := environment_of(env, sandbox)) != "*":
        return {environment: _file(graph, env, sandbox)}
    path = locate(Path(graph))
    declared = [
        each for each in graph_metadata_of(load(graph)).backends if each != SANDBOX_ENVIRONMENT
    ]
    # The sandbox and a pattern's environments have a file only if a secret was set for them.
    optional = [SANDBOX_ENVIRONMENT, *declared]
    files = path.parent.glob(f"{glob.escape(path.stem)}.*.secrets.yaml")
    found = (
        each.name.removeprefix(f"{path.stem}.").removesuffix(".secrets.yaml") for each in files
    )
    others = [it for it in found if "_" not in it and any(map(partial(fnmatchcase, it), optional))]
    return {
        name: SecretsFile(path, name, on_event=_print_notice)
        for name in (*declared, *sorted(others))
    }


def _print_notice(event: Event) -> None:
    if isinstance(event, Notice):
        click.echo(event.message, err=True)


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
