"""Runs the real `stackwire` command, and optionally kills it midway."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import psutil

from harness.commands import STACKWIRE
from tests.campaign.data.files import HOST_PASSWORD, HOST_PASSWORD_VARIABLE, Site
from tests.campaign.data.model import Graph

_SECONDS_FOR_ORPHANS = 10


@dataclass(frozen=True)
class Kill:
    """When a command gets SIGKILL: `seconds` after it has printed `lines` lines of progress."""

    lines: int
    seconds: float
    with_children: bool


@dataclass(frozen=True)
class Command:
    verb: Literal["run-graph", "rollback", "destroy", "rotate", "backup", "restore"]
    graph: Graph
    """The graph that the command deploys or destroys. For a rollback, the revision's graph."""
    words: tuple[str, ...] = ()

    def __str__(self) -> str:
        return shlex.join(["stackwire", self.verb, self.graph.role, "--yes", *self.words])

    def plus(self, *words: str) -> "Command":
        return replace(self, words=(*self.words, *words))

    def has(self, flag: str) -> bool:
        return flag in self.words

    def values(self, flag: str) -> list[str]:
        return [self.words[index + 1] for index, word in enumerate(self.words) if word == flag]

    @property
    def deploys_whole_graph(self) -> bool:
        return self.verb in ("run-graph", "rollback") and not self.has("--only")


@dataclass(frozen=True)
class Result:
    command: Command
    status: int
    document: dict[str, Any]
    stderr: str

    @property
    def outcome(self) -> Literal["succeeded", "refused", "failed", "killed"]:
        if self.status < 0:
            return "killed"
        if self.status == 0:
            return "succeeded"
        return "refused" if "error" in self.document else "failed"

    @property
    def refused_losses(self) -> list[dict[str, Any]]:
        losses = self.document.get("data_loss", ()) if self.outcome == "refused" else ()
        return [loss for loss in losses if not loss["is_allowed"]]

    @property
    def suggested_flags(self) -> list[str]:
        """The flags between backticks in the last line of a refusal."""
        last_line = self.document.get("error", "").strip().rpartition("\n")[2]
        found = re.search(r"`(--(?:allow-data-loss|accept-rebuilt)[^`]*)`", last_line)
        return shlex.split(found[1]) if found else []

    @property
    def failures(self) -> dict[str, str]:
        """The failure reason of each failed instance, by instance name."""
        steps = self.document.get("instances", {})
        return {name: step["reason"] for name, step in steps.items() if step["result"] == "failed"}

    def transcript(self) -> str:
        """Return the command, its stderr, and the parts of its JSON that stderr does not repeat."""
        rollback = self.document.get("rollback") or {}
        details = {
            "data_loss": self.document.get("data_loss"),
            "failures": self.failures,
            "rollback's error": rollback.get("error"),
            "rollback's failures": replace(self, document=rollback).failures,
        }
        lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in details.items() if value)
        return f"$ {self.command}\n{self.stderr}{lines}exit {self.status}"


def execute(site: Site, command: Command, kill: Kill | None = None) -> Result:
    file = site.graph_file(command.graph.role)
    with (
        tempfile.TemporaryFile("w+") as stdout,
        subprocess.Popen(
            [STACKWIRE, command.verb, str(file.parent), "--yes", "--json", *command.words],
            env=os.environ | {HOST_PASSWORD_VARIABLE: HOST_PASSWORD},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        assert process.stderr
        stderr = ""
        if kill:
            stderr = "".join(process.stderr.readline() for _ in range(kill.lines))
            time.sleep(kill.seconds)
            has_answered = os.fstat(stdout.fileno()).st_size > 0
            if process.poll() is None and not has_answered:
                _kill(process, with_children=kill.with_children)
        stderr += process.stderr.read()
        status = process.wait()
        stdout.seek(0)
        document = {}
        with suppress(ValueError):
            document = json.load(stdout)
    return Result(command, status, document, stderr)


def _kill(process: "subprocess.Popen[str]", *, with_children: bool) -> None:
    """Kill the command, and end its children too, so that nothing changes during the checks."""
    command = psutil.Process(process.pid)
    command.suspend()  # A running command could start a child that is not in the list.
    children = command.children(recursive=True)
    process.kill()
    deadline = time.monotonic() + (0 if with_children else _SECONDS_FOR_ORPHANS)
    while time.monotonic() < deadline and any(map(_is_alive, children)):
        time.sleep(0.1)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
