"""The action that shows revisions and past runs, and rolls back."""

from functools import partial

from rich.text import Text

from stackwire import StackwireError
from stackwire_designer.reports import columns, comparison_report
from stackwire_designer.tui.controllers.operator import Operator
from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.dialogs import Choice, Picker, Question, plain
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Workspace
from stackwire_designer.words import revision_facts
from stackwire_engine import PastRun, Revision

_ROLL_BACK = "Roll back to it"
_COMPARE = "Diff with another"


class Historian:
    def __init__(self, workspace: Workspace, shell: Shell, operator: Operator) -> None:
        self._workspace = workspace
        self._shell = shell
        self._operator = operator

    async def history(self) -> None:
        engine = self._operator.engine()
        runs = await in_thread(engine.history)
        revisions: list[Revision] = []
        try:
            revisions = await in_thread(engine.revisions)
        except StackwireError as error:
            self._shell.say(f"The revisions cannot be read: {error}", is_error=True)
        choices: list[Choice[Revision | PastRun]] = [*map(_choice, revisions)]
        for run in runs:
            label = f"{run.started.replace('T', ' ')[:19]} UTC  {run.command}"
            choices.append(Choice(run, label, run.result, "Runs from this folder, with their logs"))
        chosen = await self._shell.ask(Picker("History", choices))
        if isinstance(chosen, Revision):
            await self._show_revision(chosen, revisions)
        elif chosen:
            await self._shell.ask(Question(f"{chosen.command}: {chosen.result}", _logs_of(chosen)))

    async def _show_revision(self, revision: Revision, revisions: list[Revision]) -> None:
        engine = self._operator.engine()
        facts = [[name.lower(), fact] for name, fact in revision_facts(revision).items() if fact]
        others = [_choice(each) for each in revisions if each != revision]
        answers = [_ROLL_BACK] * (not self._workspace.read_only) + [_COMPARE] * bool(others)
        old: int | None = None
        while True:
            changes = await in_thread(partial(engine.compare, old, revision.number))
            body = Text("\n").join(
                [
                    *map(plain, columns(facts[1:])),
                    plain(f"\nFrom revision {old} to this" if old else "\nWhat it changed", "bold"),
                    Text.from_ansi(comparison_report(changes)),
                ]
            )
            question = Question(f"Revision {revision.number}", body, [*answers, "Close"])
            answer = await self._shell.ask(question)
            if answer != _COMPARE:
                break
            other = await self._shell.ask(
                Picker(f"Compare revision {revision.number} with", others)
            )
            old = other.number if isinstance(other, Revision) else old
        if answer == _ROLL_BACK:
            await self._operator.roll_back(revision.number)


def _choice(revision: Revision) -> Choice[Revision | PastRun]:
    facts = revision_facts(revision)
    label = f"{revision.number:>3}  {facts['WHEN (UTC)']}  {facts['COMMAND']}"
    note = "  ".join(filter(None, [revision.result, facts["VARS"], revision.user, facts["COMMIT"]]))
    return Choice(revision, label, note, "Revisions")


def _logs_of(run: PastRun) -> Text:
    parts = [
        Text.assemble(
            plain(name, "bold"),
            plain(f"  {step['action']} {step['result']}: {step['reason']}\n"),
            plain(run.log(name)[-5000:], "dim"),
        )
        for name, step in run.instances.items()
    ]
    return Text("\n").join(parts)
