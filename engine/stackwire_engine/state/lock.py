"""One run at a time on an environment, in any backend.

The lock is an empty stack whose name says who holds it. So it is taken in one step, and needs
nothing of a backend that Pulumi does not offer. Whoever makes one and then sees another steps back.
"""

import os
import random
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from secrets import token_hex

from stackwire_engine.reporting.events import Refused
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.pulumi_cli import RUN_VARIABLE
from stackwire_engine.system.locations import run_folder
from stackwire_engine.system.processes import ProcessId, kill_marked

_NAME = (
    r"\._lock\.(?P<since>\d+)\.(?P<pid>\d+)\.(?P<tenths>\d+)"
    r"\.(?P<scope>\w+)\.(?P<mark>\w+)\.(?P<who>.*)"
)
_CONTENTION_SECONDS = 3


@dataclass(frozen=True)
class Holder:
    stack: str
    process: ProcessId
    since: int
    run_mark: str

    def __str__(self) -> str:
        minutes, seconds = divmod(max(0, int(time.time()) - self.since), 60)
        age = f"{minutes // 60}h {minutes % 60}m" if minutes >= 60 else f"{minutes}m {seconds}s"
        return f"{self.process.user}@{self.process.host} (pid {self.process.pid}) for {age}"


def new_run_mark() -> str:
    return token_hex(4)


def holders(environment: str, stacks: Iterable[str]) -> Iterator[Holder]:
    for stack in stacks:
        if match := re.fullmatch(re.escape(environment) + _NAME, stack):
            user, _, host = match["who"].partition(".")
            started = int(match["tenths"]) / 10
            process = ProcessId(
                pid=int(match["pid"]), started=started, scope=match["scope"], host=host, user=user
            )
            yield Holder(stack, process, int(match["since"]), match["mark"])


@contextmanager
def locked(backend: Backend, environment: str, notify: Callable[[str], None]) -> Iterator[None]:
    own = _stack_name(environment, backend.cli.run_mark)
    for attempts_left in (2, 1, 0):
        backend.create(own)
        try:
            others = [each for each in holders(environment, backend.stacks()) if each.stack != own]
            alive = [each for each in others if not _cleared_if_dead(backend, each, notify)]
            if not alive:
                yield
                return
        finally:
            backend.remove(own, notify)
        # Two that start together both step back. Then each tries again, at a different moment.
        if not attempts_left or time.time() - alive[0].since > _CONTENTION_SECONDS:
            remedy = "Wait for that run. If it is gone for good, run `stackwire unlock`."
            raise Refused(f"this environment is locked by {alive[0]}", remedy)
        time.sleep(random.uniform(0.05, 0.8))


def _cleared_if_dead(backend: Backend, holder: Holder, notify: Callable[[str], None]) -> bool:
    if not holder.process.is_provably_dead():
        return False
    kill_marked(RUN_VARIABLE, holder.run_mark)
    shutil.rmtree(run_folder(holder.run_mark), ignore_errors=True)
    backend.remove(holder.stack, notify)
    notify(f"Cleared the lock of an earlier run: its holder, pid {holder.process.pid}, is dead.")
    return True


def _stack_name(environment: str, run_mark: str) -> str:
    me = ProcessId.of(os.getpid())
    user = re.sub(r"[^A-Za-z0-9_-]", "-", me.user)[:12]
    host = re.sub(r"[^A-Za-z0-9_.-]", "-", me.host)
    parts = (
        environment,
        "_lock",
        int(time.time()),
        me.pid,
        round(me.started * 10),
        me.scope,
        run_mark,
        user,
        host,
    )
    return ".".join(map(str, parts))[:100]
