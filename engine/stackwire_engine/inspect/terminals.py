"""Builds the commands that open an instance's terminal or print its logs."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from stackwire import Credential, Invalid, Logs, Secret, StackwireError, Terminal, suggest
from stackwire.contract.context import TerminalCommand
from stackwire.document.files import private_files
from stackwire_engine.reporting.events import Launch
from stackwire_engine.secrets.age import KEY_VARIABLE
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.state import codec
from stackwire_engine.state.record import Completion


def find_terminal(session: Session, name: str, which: str | None) -> Terminal:
    lookup = session.graph.instances.get(name)
    if lookup and lookup.unit.is_lookup and not session.completion(lookup.id):
        # A lookup creates nothing, so its terminal works without a deploy.
        terminals = Resolver(session).current_result(lookup).terminals
    else:
        terminals = _completion(session, name, "terminals").terminals
    if not terminals:
        raise Invalid(
            f"'{name}' has no terminal",
            "`stackwire status --json` lists each instance's terminals.",
        )
    if which is not None and which not in terminals:
        raise Invalid(f"'{name}' has no terminal {which!r}", suggest(which, terminals))
    return Terminal.model_validate(
        codec.decode(terminals[which or next(iter(terminals))], lambda: session.key)
    )


def targets_of(session: Session, terminal: Terminal) -> list[str]:
    if not terminal.list_targets:
        return []
    with prepared_launch(session, terminal, terminal.list_targets) as launch:
        done = subprocess.run(
            launch.argv, env=launch.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    if done.returncode:
        raise StackwireError(
            done.stderr.strip() or "the command that lists the terminal's targets failed"
        )
    return done.stdout.split()


def terminal_argv(
    session: Session, terminal: Terminal, target: str | None, command: Sequence[str], tty: bool
) -> list[str]:
    prefix = list(
        map(
            str, terminal.tty_prefix if tty and terminal.tty_prefix is not None else terminal.prefix
        )
    )
    # In an interactive terminal, a target that is not running would hang for a minute.
    if target or (
        "{target}" in prefix and (not terminal.target or (tty and terminal.list_targets))
    ):
        known = targets_of(session, terminal)
        fitting = [
            candidate
            for candidate in known
            if target in (None, candidate, candidate.rpartition("/")[2])
        ]
        if not fitting:
            if not known:
                raise Invalid(
                    "the terminal cannot be opened, because the instance has no running pod or "
                    "other target",
                    "Check the instance with `stackwire status`.",
                )
            raise Invalid(
                f"the terminal has no target {target}", f"Choose from: {', '.join(known)}."
            )
        target = fitting[0] if target or not terminal.target else terminal.target
    words = [str(target or terminal.target) if word == "{target}" else word for word in prefix]
    if terminal.joins_command:
        return [*words, *filter(None, [shlex.join(command or terminal.shell)])]
    return [*words, *(command or terminal.shell or [os.environ.get("SHELL") or "sh"])]


def logs_command(session: Session, name: str, follow: bool) -> tuple[TerminalCommand, list[str]]:
    records = (session.store.records.get(instance_id) for instance_id in session.ids([name]))
    of_failed_run = (record.intent.logs for record in records if record and not record.completion)
    stored = next(filter(None, of_failed_run), None) or _completion(session, name, "logs").logs
    if stored is None:
        raise Invalid(
            f"'{name}' runs no workload that has logs", "For the log of its last deploy, add --run."
        )
    logs = Logs.model_validate(codec.decode(stored, lambda: session.key))
    return logs, [*map(str, logs.command), *(logs.follow if follow else ())]


@contextmanager
def prepared_launch(
    session: Session, command: TerminalCommand, argv: list[str]
) -> Iterator[Launch]:
    """Yield a terminal command's argv and environment variables.

    The command's credentials are written to temporary files, which exist until the context ends.
    """
    given = Resolver(session).with_credentials(dict(command.env))
    env = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
    for tool in command.tools:
        folder = session.find_tool(tool).parent
        env["PATH"] = f"{folder}{os.pathsep}{env.get('PATH', os.defpath)}"
    files = {value.name: value.read() for value in given.values() if isinstance(value, Credential)}
    with (
        tempfile.TemporaryDirectory(prefix="stackwire-") as private,
        private_files(Path(private), files),
    ):
        for name, value in given.items():
            if isinstance(value, Credential):
                env[name] = str(Path(private, value.name))
            else:
                env[name] = value.reveal() if isinstance(value, Secret) else str(value)
        yield Launch(argv, env)


def _completion(session: Session, name: str, wanted: Literal["terminals", "logs"]) -> Completion:
    """Return the record of an instance's last finished run.

    For a composite, return that of its last child that has `wanted`: terminals or logs.
    """
    meant = session.ids([name])
    records = [
        session.store.records.get(instance_id)
        for instance_id in (*session.instances, *session.removed_ids())
        if instance_id in meant
    ]
    record = next(
        (
            record
            for record in reversed(records)
            if record and getattr(record.completion, wanted, None)
        ),
        records[0],
    )
    if not (record and record.completion):
        remedy = (
            "To see why its run failed, use `stackwire logs --run`."
            if record
            else "Run the graph first."
        )
        where = f"in the environment '{session.graph.environment}'"
        raise StackwireError(f"'{name}' has not been deployed {where}", remedy)
    return record.completion
