"""Runs commands on the two graphs as a user would, and checks the live data after each command."""

import time
from collections import Counter
from collections.abc import Callable
from itertools import count

from tests.campaign.data.checks import check_command
from tests.campaign.data.commands import Command, Kill, Result, execute
from tests.campaign.data.files import Site, write_graph
from tests.campaign.data.jobs import JobHistory
from tests.campaign.data.losses import Ledger
from tests.campaign.data.model import HOSTS, Graph, Location, Role, first_graphs
from tests.campaign.data.world import Snapshot, World
from tests.campaign.runner import Violation

_MOST_ROWS = 3
"""The most rows to write to one location. More rows would only slow down the checks."""


class Operator:
    def __init__(self, site: Site, tally: Counter[str], say: Callable[[str], None]) -> None:
        self.site = site
        self.say = say
        self.files = first_graphs()
        """The current contents of each graph file."""
        self.last_good = dict(self.files)
        """The contents of each graph file when it was last deployed completely."""
        self.revisions: dict[Role, dict[int, Graph]] = {"platform": {}, "team": {}}
        self.converged: set[Role] = set()
        """The graphs whose last change was a successful run of the whole file, with `--prune`."""
        self.results: list[Result] = []
        """The results of the current step's commands."""
        self.ledger = Ledger()
        self.world = World(
            site,
            (
                backup.object_name
                for graph in self.files.values()
                for backup in graph.enabled("backup").values()
            ),
        )
        self.snapshot = Snapshot({})
        self.numbers = count(2)
        """A source of unused numbers, for new names and versions."""
        self._rows = count(1)
        self._jobs = JobHistory()
        self._tally = tally

    def edit(self, graph: Graph) -> None:
        if graph != self.files[graph.role]:
            self.converged.discard(graph.role)
        self.files[graph.role] = graph
        write_graph(self.site, graph)

    def run_graph(self, role: Role, *words: str) -> Command:
        return Command("run-graph", self.files[role], words)

    def run(self, command: Command, kill: Kill | None = None) -> Result:
        """Run one command, and raise `Violation` if the command breaks a rule."""
        began = time.monotonic()
        result = execute(self.site, command, kill)
        self.results.append(result)
        self.say(f"    {command}: {result.outcome} ({time.monotonic() - began:.1f}s)")
        self._tally[f"commands: {result.outcome}"] += 1
        before, after = self.snapshot, self.world.read()
        role = command.graph.role

        if result.outcome != "refused":
            self.converged.discard(role)
            self.ledger.note_attempt(command.graph)
        if result.document.get("rollback") or (
            command.has("--atomic") and result.outcome == "killed"
        ):
            for graph in self.revisions[role].values():
                self.ledger.note_attempt(graph)
        self._tally["checked: losses"] += sum(
            after.lacks(location) or not rows <= after.data.get(location, rows)
            for location, rows in self.ledger.contents.items()
        )
        violations = [
            *self.ledger.check(result, before, after),
            *check_command(result, before, after),
            *self._unexplained(result),
        ]
        self.snapshot = after
        self._write_rows()
        runs = after.job_runs[len(before.job_runs) :]
        self._tally["checked: runs of the Job"] += len(runs)
        violations += self._jobs.check(result, runs, self.ledger.contents)
        if violations:
            raise self.violation(*violations)
        self._note(result)
        return result

    def run_with_consent(
        self, command: Command, kill: Kill | None = None, *, accepts_rebuilt: bool = False
    ) -> Result:
        """Run a command, and again with the flags that its refusal suggests, or after a kill."""
        result = self.run(command, kill)
        if result.outcome == "killed":
            return self.run_with_consent(command)
        if not (flags := result.suggested_flags):
            return result
        if (
            accepts_rebuilt
            and command.verb != "rollback"
            and {loss["action"] for loss in result.refused_losses} == {"missing"}
        ):
            flags = ["--accept-rebuilt"]
        result = self.run(command.plus(*flags), kill)
        if result.outcome == "killed":
            return self.run_with_consent(command.plus(*flags))
        if result.outcome == "refused":
            raise self.violation("the command that the refusal suggested was refused too")
        self._tally["checked: suggested commands"] += 1
        return result

    def converge(self, role: Role) -> None:
        """Deploy the graph file with a working Job. If that fails, deploy the last good file."""
        if role in self.converged:
            return
        for graph in (self.files[role], self.last_good[role]):
            for job_id, job in graph.enabled("job").items():
                if job.fails:
                    graph = graph.changed(job_id, fails=False, version=next(self.numbers))
            self.edit(graph)
            if self.run_with_consent(self.run_graph(role, "--prune")).status == 0:
                return
        raise self.violation(f"neither the {role}'s file nor its last good file can be deployed")

    def drop_by_hand(self, location: Location) -> None:
        self.world.drop_database(location)
        del self.ledger.contents[location], self.snapshot.data[location]

    def take_backups(self, *roles: Role) -> None:
        backups = (
            backup for role in roles for backup in self.files[role].enabled("backup").values()
        )
        self.world.take_backups(backup.object_name for backup in backups)
        self.snapshot = self.world.read()
        for location, dumps in self.snapshot.data.items():
            if location.kind == "Backups":
                self.ledger.contents.setdefault(location, set()).update(dumps)

    def violation(self, *causes: str) -> Violation:
        files = (f"{role}: {self.site.graph_file(role).read_text()}" for role in self.files)
        return Violation("\n".join([*causes, *map(Result.transcript, self.results), *files]))

    def _unexplained(self, result: Result) -> list[str]:
        """Return a violation unless a failing Job or a data safety rule explains a stopped run."""
        graph = result.command.graph
        if result.outcome == "failed":
            failing = {job.name for job in graph.enabled("job").values() if job.fails}
            if not result.failures or result.failures.keys() - failing:
                return ["the command failed, and no failing Job explains that"]
        elif result.outcome == "refused" and not result.suggested_flags:
            is_stateless = result.command.verb == "destroy" and not self.revisions[graph.role]
            may_be_protected = graph.protected() or self.ledger.has_protected_data()
            if not (is_stateless or (may_be_protected and "protect" in result.document["error"])):
                return ["the refusal suggests no flags, although nothing protected is in the way"]
        return []

    def _note(self, result: Result) -> None:
        command = result.command
        graph = command.graph
        if command.verb == "destroy" and result.outcome != "refused":
            self.ledger.forget_state(graph.role)
            self.revisions[graph.role].clear()
        if result.status != 0 or command.verb != "run-graph" or command.has("--only"):
            return
        self.ledger.note_success(graph)
        self.last_good[graph.role] = graph
        if revision := result.document.get("revision"):
            self.revisions[graph.role][revision] = graph
        if command.has("--prune"):
            self.converged.add(graph.role)
            if graph.role == "team":
                self._clear_other_host(graph.host)

    def _clear_other_host(self, host: str) -> None:
        """Drop what stayed on the former host, so that the next move finds an empty server."""
        for location in list(self.snapshot.data):
            if location.parent in HOSTS and location.parent != host:
                self.drop_by_hand(location)

    def _write_rows(self) -> None:
        data = self.snapshot.data
        locations = [location for location, rows in data.items() if len(rows) < _MOST_ROWS]
        for location, row in self.world.write(locations, f"row{next(self._rows):05}").items():
            self.ledger.contents[location].add(row)
