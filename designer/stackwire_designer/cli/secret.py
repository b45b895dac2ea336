"""The `secret` commands, which manage the encrypted secrets file next to a graph."""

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
    """Manage a graph's secrets.

    Secrets are stored in a file next to the graph, encrypted with age. The graph refers to a secret
    as {secret: NAME}.
    """


@secret.command("set")
@_graph_and_name
@environment_only_flags
def set_secret(words: tuple[str, ...], env: str | None, sandbox: bool) -> None:
    """Store a secret. The value is read from a prompt or from standard input."""
    if len(words) > 2 or (len(words) == 2 and not Path(words[0]).exists()):
        raise Invalid(
            "`secret set` takes only [GRAPH] NAME, and never the secret's value as an argument",
            "Type the value at the prompt, or pipe it to standard input.",
        )
    graph, name = graph_and_name(words, "NAME")
    file = _file(graph, env, sandbox)
    file.set(name, _read_value())
    click.echo(f"Stored {name} in {file.path}.", err=True)


@secret.command()
@_graph_and_name
@environment_only_flags
def get(words: tuple[str, ...], env: str | None, sandbox: bool) -> None:
    """Print a secret in plain text."""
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
    """Print your public key.

    A teammate can pass it to `add-recipient`. If you have no key yet, one is created.
    """
    public, is_new = own_recipient()
    if is_new:
        click.echo(f"Created your age key in {key_origin()}. Back it up.", err=True)
    click.echo(public)


@secret.command()
@graph_argument
@environment_only_flags
@json_flag
def recipients(graph: str, env: str | None, sandbox: bool, as_json: bool) -> None:
    """List the public keys that can decrypt the secrets.

    The same keys can decrypt the state.
    """
    _print_all("recipients", _file(graph, env, sandbox).recipients(), as_json)


@secret.command("add-recipient")
@_graph_and_key
@environment_only_flags
def add_recipient(words: tuple[str, ...], env: str | None, sandbox: bool) -> None:
    """Allow another key to decrypt the secrets file.

    With --env '*', add the key in every environment.
    """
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
    """Revoke a key's access to the secrets and the state.

    Re-encrypts the secrets file and the state without the key, and lists the secrets that it could
    read, so that you can change them. With --env '*', remove the key in every environment.
    """
    graph, public_key = graph_and_name(words, "PUBLIC_KEY")
    files = {
        name: file
        for name, file in _files(graph, env, sandbox).items()
        # Accept a key that was already removed, so that the command can be retried.
        if public_key in (*file.recipients(), *file._removed())
    }
    if not files:
        raise Invalid(
            "that public key is not a recipient of the secrets file",
            "List the recipients with `stackwire secret recipients`.",
        )
    for file in files.values():
        file._require_access()
    for file in files.values():
        if public_key in file.recipients():
            file.remove_recipient(public_key)
    click.echo("The removed key could read these secrets. Change them:")
    for file in files.values():
        for name in file.names():
            click.echo(escape_controls(f"  {file.path.name}: {name}"))
    if public_key == own_recipient()[0]:
        click.echo(
            "You removed your own key. Another recipient must run this command to re-encrypt "
            "the state.",
            err=True,
        )
        return
    try:
        _reencrypt_states(graph, files)
    except StackwireError as error:
        remedy = (
            f"{error.remedy} Then run this command again. The next deploy also re-encrypts the "
            "state."
        )
        cause = f"the key was removed, but the state could not be re-encrypted: {error.cause}"
        raise StackwireError(cause, remedy.strip()) from None
    click.echo("Commit the secrets file, and revoke that person's access to the backend.", err=True)


def _reencrypt_states(graph: str, declared: Collection[str]) -> None:
    """Re-encrypt the state of each environment. `declared` holds environment names or patterns."""
    names = {name for name in declared if "*" not in name and name != SANDBOX_ENVIRONMENT}
    lines = []
    with progress_display() as listener:
        if patterns := [name for name in declared if "*" in name]:
            deployed = deployed_environments(load(graph), listener)
            names |= {
                environment.name for environment in deployed if environment.declared_as in patterns
            }
        for name in sorted(names):
            engine = Engine(load(graph, name), on_event=listener, lock_timeout=given_lock_timeout())
            lines += [f"  the state of {name}: {line}" for line in engine.reencrypt()]
    for line in lines:
        click.echo(escape_controls(line))


@secret.command()
@graph_argument
@environment_only_flags
def passphrase(graph: str, env: str | None, sandbox: bool) -> None:
    """Print the passphrase of the Pulumi stacks.

    You need it to use the `pulumi` CLI on the stacks directly.
    """
    with progress_display() as listener:
        text = Engine(load_graph(graph, env, sandbox), on_event=listener).passphrase()
    click.echo(text)


def _file(graph: str, env: str | None, sandbox: bool) -> SecretsFile:
    # Load the graph only to validate a custom environment's name, so that a typo does not create a
    # secrets file.
    environment = environment_of(env, sandbox)
    if "*" in environment:
        if environment not in graph_metadata_of(load(graph)).backends:
            raise Invalid(
                f"the graph has no environment pattern {environment!r}",
                "Write the pattern exactly as it appears under `environments`.",
            )
    elif environment not in BUILT_IN_ENVIRONMENTS:
        load(graph, environment)
    return SecretsFile(locate(Path(graph)), environment, on_event=_print_notice)


def _files(graph: str, env: str | None, sandbox: bool) -> dict[str, SecretsFile]:
    """Return the secrets files that `--env` selects, by environment name or pattern."""
    if (environment := environment_of(env, sandbox)) != "*":
        return {environment: _file(graph, env, sandbox)}
    path = locate(Path(graph))
    declared = [
        name for name in graph_metadata_of(load(graph)).backends if name != SANDBOX_ENVIRONMENT
    ]
    # The sandbox, and environments that match a pattern, have their own file only if a secret was
    # set for them.
    optional = [SANDBOX_ENVIRONMENT, *declared]
    files = path.parent.glob(f"{glob.escape(path.stem)}.*.secrets.yaml")
    found = (
        file.name.removeprefix(f"{path.stem}.").removesuffix(".secrets.yaml") for file in files
    )
    others = [
        name for name in found if "_" not in name and any(map(partial(fnmatchcase, name), optional))
    ]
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
            "the secret's value is larger than the limit of 1 MiB",
            "Use a smaller value. Kubernetes Secrets have the same limit.",
        )
    try:
        value = without_final_newline(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Invalid(
            "the secret's value is not UTF-8 text", "Encode it with base64 first."
        ) from None
    if not value:
        raise Invalid(
            "the secret's value is empty",
            "Pipe the value to standard input, or run the command in a terminal.",
        )
    return value


def _print_all(key: str, names: list[str], as_json: bool) -> None:
    if as_json:
        print_json({"ok": True, key: names})
    elif names:
        click.echo("\n".join(names))
