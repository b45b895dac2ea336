"""Decides whether a command was allowed, or obliged, to run the Job."""

from typing import NamedTuple

from tests.campaign.data.commands import Result
from tests.campaign.data.model import Location


class JobInputs(NamedTuple):
    """The inputs whose change must rerun the Job. Each edit of the Job's args changes `version`."""

    version: int
    database: Location | None
    first_row: str
    """The database's first row, which differs from that of an earlier database of this name."""


class JobHistory:
    def __init__(self) -> None:
        self._succeeded: set[JobInputs] = set()
        self._completed: JobInputs | None = None
        """The inputs with which a plain run must not run the Job again."""
        self._has_failed = False

    def check(
        self, result: Result, runs: list[int], contents: dict[Location, set[str]]
    ) -> list[str]:
        """Return the violations. `runs` has the Job's version for each run during the command."""
        command = result.command
        job = next(iter(command.graph.enabled("job").values()), None)
        if not job or command.verb == "destroy":
            if command.graph.role == "team" and result.outcome != "refused":
                self._completed = None
            return [f"the Job ran, with the versions {runs}"] if runs else []

        database = command.graph.location(job.database)
        rows = contents.get(database, set()) if database else set()
        inputs = JobInputs(job.version, database, min(rows, default=""))
        is_asked = job.name in (*command.values("--recreate"), *command.values("--rerun"))
        is_plain = command.verb == "run-graph" and not (
            command.has("--refresh") or command.has("--adopt")
        )
        is_due = is_asked or (is_plain and (self._has_failed or inputs != self._completed))
        must_run = job.name in command.values("--recreate") or (
            is_plain and command.deploys_whole_graph and inputs not in self._succeeded
        )

        violations = []
        if len(runs) > 1:
            violations.append(f"the Job ran {len(runs)} times in one command: versions {runs}")
        elif runs and not (is_due and runs == [job.version]):
            violations.append(f"version {runs[0]} of the Job ran, although no run was due")
        elif not runs and must_run and result.status == 0:
            violations.append("exit 0, and the Job that was due did not run")
        elif runs and job.fails and result.status == 0:
            violations.append("exit 0, although the Job failed")

        if runs:
            self._has_failed = job.fails
            self._completed = None if job.fails else inputs
            self._succeeded |= set() if job.fails else {inputs}
        # After a rollback to other inputs, the state treats the inputs that last ran as new again.
        went_back = "rollback" in result.document and result.document["rollback"]
        is_rolled_back = command.verb == "rollback" and inputs != self._completed
        if went_back or is_rolled_back or (is_asked and result.outcome == "killed" and not runs):
            self._completed = None
        return violations
