"""Locks of runs on other machines, which only their renewals tell from dead ones."""

import time
from pathlib import Path
from threading import Event

import pytest

from harness.polling import eventually
from stackwire import load
from stackwire_engine import Notice, Refused
from stackwire_engine.session.location import StateLocation, open_backend
from stackwire_engine.state import lock
from stackwire_engine.state.backend import FolderBackend
from stackwire_engine.state.lock import EnvironmentLock, Renewal, new_run_id
from stackwire_engine.state.metadata import read_document, write_document
from stackwire_engine.state.pulumi_cli import PulumiCli
from tests.support.project import note

LONG_AGO = 1_700_000_000


class Machine:
    def __init__(self, folder):
        self.backend = FolderBackend(PulumiCli("test", folder.as_uri(), Path(), new_run_id()))
        self.events = []
        self.loss = Event()
        self.lock = EnvironmentLock(self.backend, "prod", self.events.append, self.loss.set)

    def foreign_lock(self, since, mark="r1"):
        stack = f"prod._lock.{since:.0f}.99.5.elsewhere.{mark}.ci.runner"
        self.backend.create(stack)
        return stack


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "SECONDS_BETWEEN_RENEWALS", 0.2)
    return Machine(tmp_path)


def test_a_lapsed_lock_is_cleared_with_pulumis_own(machine, tmp_path):
    machine.foreign_lock(LONG_AGO)
    machine.backend.create("prod.web")
    (pulumis := tmp_path / ".pulumi/locks/organization/test/prod.web").mkdir(parents=True)
    with machine.lock.held():
        assert not pulumis.exists()
    assert list(machine.backend.stacks()) == ["prod.web"]
    assert isinstance(machine.events[-1], Notice)


def test_a_lock_that_was_renewed_lately_or_never_is_stands(machine):
    write_document(
        machine.backend, stack := machine.foreign_lock(LONG_AGO), Renewal(at=time.time()), print
    )
    with pytest.raises(Refused, match=r"expires .* after its last renewal"), machine.lock.held():
        pass
    machine.backend.remove(stack, print)
    machine.foreign_lock(LONG_AGO, mark="0a1b2c3d")
    with pytest.raises(Refused, match="stackwire unlock"), machine.lock.held():
        pass


def test_a_holder_whose_clock_is_behind_keeps_its_lock(machine):
    stack = machine.foreign_lock(LONG_AGO)

    def renew(_):
        write_document(machine.backend, stack, Renewal(at=LONG_AGO + time.monotonic()), print)

    with pytest.raises(Refused), EnvironmentLock(machine.backend, "prod", renew, print).held():
        pass
    assert list(machine.backend.stacks()) == [stack]


def test_a_holder_renews_its_lock_and_stops_when_that_is_broken(machine):
    with machine.lock.held():
        [stack] = machine.backend.stacks()
        eventually(lambda: read_document(machine.backend, stack, Renewal).at)
        eventually(lambda: machine.backend.remove(stack, print) or machine.loss.is_set())
    assert machine.backend.stacks() == []


def test_a_holder_that_cannot_renew_stops_when_its_lock_expires(machine, monkeypatch):
    def unreachable(*_):
        raise OSError("no route")

    monkeypatch.setattr(lock, "SECONDS_TO_EXPIRE", 1)
    with machine.lock.held():
        assert not machine.loss.wait(1.5)
        monkeypatch.setattr(lock, "write_document", unreachable)
        assert machine.loss.wait(30)


@pytest.mark.cluster
@pytest.mark.heavy("rollback")
def test_a_run_waits_for_a_live_holder_and_clears_a_lapsed_one(project, backend):
    (project.folder / "hold-a").touch()
    first = project.write({"backend": backend}, a=note()).start("run-graph")
    eventually(lambda: project.has_started("a"))
    second = project.start("run-graph", "--lock-timeout=5m")
    assert "Waiting for the lock" in second.stderr.readline()
    (project.folder / "hold-a").unlink()
    assert (first.wait(), second.wait()) == (0, 0)

    with open_backend(StateLocation(load(project.folder)), print, runs_programs=False) as opened:
        opened.create(stack := f"default._lock.{LONG_AGO}.99.5.elsewhere.r1.ci.runner")
        write_document(opened, stack, Renewal(at=LONG_AGO + 10), print)
    assert "it is no longer renewed" in project.run("--force").err
