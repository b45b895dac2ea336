"""The kinds of random step. A step changes a graph file or live data, and then runs commands."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from tests.campaign.data.checks import changed_objects
from tests.campaign.data.commands import Command, Kill, Result
from tests.campaign.data.edits import Edited, Editor
from tests.campaign.data.model import Graph, Kind, Role
from tests.campaign.data.operator import Operator
from tests.campaign.state import delete_state

Edit = Callable[[Editor], Edited]

_EDITS_TO_INTERRUPT: list[Edit] = [
    Editor.add,
    Editor.remove,
    Editor.change_id,
    Editor.rename_object,
    Editor.wrap,
    Editor.change_loop,
    Editor.rewire_database,
    Editor.release,
]


@dataclass
class Step:
    """One method per kind of step. Each returns its main command's result, or None if skipped."""

    operator: Operator
    role: Role
    rng: random.Random

    @property
    def graph(self) -> Graph:
        return self.operator.files[self.role]

    def edit_and_run(self, edit: Edit) -> Result | None:
        earlier = self.graph
        if not self._edit(edit):
            return None
        # A protected instance that left the file unpruned would block every later `--prune`.
        touches_protected = not earlier.protected() <= self.graph.protected()
        words = []
        if touches_protected or self.rng.random() < 0.8:
            words.append("--prune")
        if not touches_protected and self.rng.random() < 0.12:
            edited = [
                data.instance
                for data in self.graph.declarations()
                if data not in earlier.declarations()
            ]
            words += ["--only", self.rng.choice(edited or self._names("config", "server"))]
        elif self.rng.random() < 0.1:
            words.append("--atomic")
        return self._run(self.operator.run_graph(self.role, *words))

    def edit_setting(self, edit: Edit) -> Result | None:
        """Change `protect` or `keep`, and nothing else."""
        self.operator.converge(self.role)
        if not self._edit(edit):
            return None
        return self.operator.run_with_consent(self.operator.run_graph(self.role, "--prune"))

    def atomic(self) -> Result | None:
        """Make an edit together with a Job that fails."""
        if not self.graph.enabled("job"):
            return None
        self.operator.converge(self.role)
        self._edit(self.rng.choice(_EDITS_TO_INTERRUPT))
        self._edit(Editor.break_job)
        result = self._run(self.operator.run_graph(self.role, "--atomic", "--prune"))
        if self.rng.random() < 0.7:
            self.operator.edit(self.operator.last_good[self.role])
        return result

    def kill(self) -> Result | None:
        if not self._edit(self.rng.choice(_EDITS_TO_INTERRUPT)):
            return None
        command = self.operator.run_graph(self.role, "--prune")
        return self._reverting(self.operator.run_with_consent(command, self._kill()))

    def rollback(self) -> Result | None:
        revisions = {
            number: graph
            for number, graph in list(self.operator.revisions[self.role].items())[-4:]
            if graph != self.graph and graph.protected() <= self.graph.protected()
        }
        if not revisions:
            return None
        number = self.rng.choice(list(revisions))
        command = Command("rollback", revisions[number], ("--to", str(number)))
        if self.rng.random() < 0.5:
            command = command.plus("--prune")
        for job in command.graph.enabled("job").values():
            if self.rng.random() < 0.2:
                command = command.plus("--rerun", job.name)
        return self._run(command)

    def recreate(self, *kinds: Kind) -> Result | None:
        self.operator.converge(self.role)
        if not (names := self._names(*kinds)):
            return None
        return self._run(self.operator.run_graph(self.role, "--recreate", self.rng.choice(names)))

    def refresh(self) -> Result:
        self.operator.converge(self.role)
        return self.operator.run(self.operator.run_graph(self.role, "--refresh", "--prune"))

    def rotate(self) -> Result | None:
        self.operator.converge(self.role)
        if not (names := self._names("database")):
            return None
        return self.operator.run(Command("rotate", self.graph, (self.rng.choice(names),)))

    def restore(self) -> Result | None:
        """Take a backup, write a row, and restore. Half of the restores are killed."""
        operator = self.operator
        operator.converge(self.role)
        backed_up = [data for data in self.graph.declarations() if data.backup and not data.protect]
        if not backed_up:
            return None
        data = self.rng.choice(backed_up)
        taken = operator.run(Command("backup", self.graph, (data.instance,)))
        [step] = taken.document["instances"].values()
        saved = set(operator.snapshot.data[data.location])
        # The ledger does not track this row, so the restore is allowed to remove it.
        newer = operator.world.write([data.location], f"row9{next(operator.numbers)}")[
            data.location
        ]
        operator.ledger.contents[data.location] = saved

        words = data.instance, "--backup", step["reason"].split()[-1]
        kill = Kill(self.rng.randint(1, 8), self.rng.uniform(0, 0.3), with_children=True)
        result = operator.run(Command("restore", self.graph, words), self.rng.choice([kill, None]))
        has_newer_row = newer in operator.snapshot.data[data.location]
        if result.status == 0 and has_newer_row:
            raise operator.violation("exit 0, and the database has a row that the backup lacks")
        if result.status != 0 and not has_newer_row and "copying the grants" not in result.stderr:
            raise operator.violation("the restore was killed before its switch, and a row is gone")
        operator.converge(self.role)  # This checks that the app runs again.
        return result

    def move_data(self) -> Result | None:
        """Give a database or a volume another name or server, and keep its data."""
        operator = self.operator
        operator.converge(self.role)
        old = {data.id: data for data in self.graph.declarations()}
        edit = self.rng.choice([Editor.rename_object, Editor.rewire_database])
        edited = edit(Editor(self.graph, self.rng, operator.numbers))
        moves = [
            (old[new.id], new)
            for new in (edited[0].declarations() if edited else ())
            if new != old[new.id]
        ]
        jobs = self.graph.enabled("job").values()
        if not (edited and moves) or any(
            source.location.kind not in ("Database", "PersistentVolumeClaim")
            or target.location in operator.snapshot.data
            or source.id in {job.database for job in jobs}  # Job runs are tracked by location.
            for source, target in moves
        ):
            return None
        operator.say(f"  {edited[1]}")
        operator.edit(edited[0])
        rows = {
            target.location: operator.ledger.contents.pop(source.location)
            for source, target in moves
        }
        command = operator.run_graph(self.role, "--prune", "--move-data", moves[0][1].group)
        result = operator.run(command, self.rng.choice([self._kill(), None, None]))
        if result.outcome == "killed":
            for source, _ in moves:
                operator.ledger.contents.pop(source.location, None)
            for location in rows:  # The next run recreates an unfinished copy.
                operator.ledger.contents.pop(location, None)
            result = operator.run(command)
        if result.status != 0 or any(
            not moved <= operator.snapshot.data[location] for location, moved in rows.items()
        ):
            raise operator.violation("the move did not copy all of the data")
        return result

    def drop_by_hand(self) -> Result | None:
        self.operator.converge(self.role)
        databases = [
            data.location
            for data in self.graph.declarations()
            if data.location.kind == "Database" and not data.protect
        ]
        if not databases:
            return None
        location = self.rng.choice(databases)
        self.operator.say(f"  drop {location} by hand")
        self.operator.drop_by_hand(location)
        self.operator.converged.discard(self.role)
        return self._run(self.operator.run_graph(self.role, "--prune"))

    def lose_state(self) -> Result:
        operator = self.operator
        operator.converge(self.role)
        before = operator.snapshot
        operator.say(f"  delete the {self.role}'s state")
        delete_state(operator.site.graph_file(self.role).parent)
        operator.revisions[self.role].clear()
        operator.ledger.forget_state(self.role)
        if operator.run(Command("destroy", self.graph)).status == 0:
            raise operator.violation("`destroy` without state exits 0 while the objects exist")
        result = operator.run(operator.run_graph(self.role, "--adopt", "*", "--prune"))
        if result.status != 0:
            raise operator.violation("`--adopt '*'` does not recover from lost state")
        if changed := changed_objects(before, operator.snapshot, "Secret", "Pod"):
            raise operator.violation(f"the adoption has changed {', '.join(changed)}")
        return result

    def destroy(self) -> Result:
        self.operator.converge(self.role)
        kill = self._kill() if self.rng.random() < 0.25 else None
        result = self._run(Command("destroy", self.graph), kill)
        self.operator.converge(self.role)
        return result

    def _edit(self, edit: Edit) -> bool:
        edited = edit(Editor(self.graph, self.rng, self.operator.numbers))
        if not edited or edited[0] == self.graph:
            return False
        self.operator.say(f"  {edited[1]}")
        self.operator.edit(edited[0])
        return True

    def _run(self, command: Command, kill: Kill | None = None) -> Result:
        """Run a command, sometimes with an `--allow-data-loss` that is too broad or unrelated."""
        if self.rng.random() < 0.25:
            names = [instance.name for instance in self.graph.enabled("server", "app").values()]
            command = command.plus("--allow-data-loss", self.rng.choice(["*", "*", *names]))
        if not kill and self.rng.random() < 0.15:
            return self._reverting(self.operator.run(command))
        accepts_rebuilt = self.rng.random() < 0.3
        return self._reverting(
            self.operator.run_with_consent(command, kill, accepts_rebuilt=accepts_rebuilt)
        )

    def _reverting(self, result: Result) -> Result:
        """Revert the graph file to its last good version if the command was refused."""
        if result.outcome == "refused":
            self.operator.edit(self.operator.last_good[self.role])
        return result

    def _kill(self) -> Kill:
        rng = self.rng
        return Kill(rng.randint(1, 4), rng.uniform(0, 0.6), with_children=rng.random() < 0.6)

    def _names(self, *kinds: Kind) -> list[str]:
        """Return the names of the instances of these kinds, without loops and composites."""
        return [
            instance.name
            for instance in self.graph.enabled(*kinds).values()
            if instance.loop_keys is None and not instance.is_composite
        ]


def _editing(edit: Edit) -> Callable[[Step], Result | None]:
    return lambda step: step.edit_and_run(edit)


# Each kind's weight, and its step. The slow kinds are rare.
KINDS: dict[str, tuple[int, Callable[[Step], Result | None]]] = {
    "add": (6, _editing(Editor.add)),
    "remove": (5, _editing(Editor.remove)),
    "disable": (7, _editing(Editor.disable)),
    "rename": (5, _editing(Editor.rename)),
    "change-id": (5, _editing(Editor.change_id)),
    "rename-object": (6, _editing(Editor.rename_object)),
    "wrap": (4, _editing(Editor.wrap)),
    "move": (2, _editing(Editor.move)),
    "loop": (5, _editing(Editor.change_loop)),
    "rewire-database": (5, _editing(Editor.rewire_database)),
    "rewire-reader": (4, _editing(Editor.rewire_reader)),
    "another-host": (5, _editing(Editor.change_host)),
    "release": (4, _editing(Editor.release)),
    "failing-job": (2, _editing(Editor.break_job)),
    "protect": (6, lambda step: step.edit_setting(Editor.toggle_protect)),
    "keep": (6, lambda step: step.edit_setting(Editor.toggle_keep)),
    "atomic": (4, Step.atomic),
    "kill": (6, Step.kill),
    "rollback": (7, Step.rollback),
    "recreate": (3, lambda step: step.recreate("database", "volume", "job")),
    "recreate-server": (3, lambda step: step.recreate("server")),
    "refresh": (1, Step.refresh),
    "rotate": (2, Step.rotate),
    "restore": (6, Step.restore),
    "move-data": (6, Step.move_data),
    "drop-by-hand": (3, Step.drop_by_hand),
    "lost-state": (2, Step.lose_state),
    "destroy": (2, Step.destroy),
}
