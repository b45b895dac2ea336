"""Who runs a command, and from which commit."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stackwire_engine.system.processes import ProcessId

_CI_USERS = ("GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN")
_CI_COMMITS = ("GITHUB_SHA", "CI_COMMIT_SHA")


class Commit(NamedTuple):
    id: str
    has_local_edits: bool = False


def present_user() -> str:
    """Return who started the CI job, or else the account and its machine."""
    me = ProcessId.of(os.getpid())
    return _first_set(_CI_USERS) or f"{me.user}@{me.host}"


def commit_of(folder: Path) -> Commit:
    """Return the commit that the folder is a checkout of. Its id is empty if there is none."""
    status = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno", "."]
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output(status, cwd=folder, stderr=subprocess.DEVNULL, timeout=10)
        if found := re.search(rb"^# branch\.oid ([0-9a-f]+)$", said, re.MULTILINE):
            is_edited = any(not line.startswith(b"#") for line in said.splitlines())
            return Commit(found[1].decode(), is_edited)
    return Commit(_first_set(_CI_COMMITS))


def _first_set(variables: tuple[str, ...]) -> str:
    return next(filter(None, map(os.environ.get, variables)), "")
