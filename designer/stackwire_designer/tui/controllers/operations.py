"""The actions that plan and change the world."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

from rich.text import Text

from stackwire import Graph, Invalid, StackwireError
from stackwire.graph.model import DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT
from stackwire_designer.formatting import (
    comparison_report,
    drift_report,
    format_columns,
    outcome_report,
    revision_columns,
)
from stackwire_designer.tui.controllers.host import Host
from stackwire_designer.tui.dialogs import Choice, Picker, Prompt, Question, plain
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Workspace
from stackwire_engine import (
    Event,
    Finished,
    Interrupted,
    Notice,
    Options,
    Outcome,
    PastRun,
    PhaseBegan,
    Preparing,
    Progress,
    Refused,
    Revision,
    RollbackOptions,
    Started,
)

# MERGED stackwire_designer.tui.controllers.operator: The actions that plan and change the world.
# MERGED
# MERGED The engine runs in a thread, and its events paint the cards.


if TYPE_CHECKING:
    from stackwire_engine import Engine, SecretsFile

_PHASES = {
    "plan": "planning",
    "apply": "applying",
    "destroy": "destroying",
    "drift": "looking for drift",
}
_SECONDS_BETWEEN_PAINTS = 0.05


class _Declined(Refused):
    pass


class DeployController:
    def __init__(self, workspace: Workspace, shell: Host) -> None:
        self._workspace = workspace
        self._shell = shell
        self._activity = ""
        self.running: Engine | None = None
        self._phase = ""
        self._is_paint_due = False
        self._has_begun_changing = False

    async def deploy(self) -> None:
        await self._deploy(Options())

    async def deploy_selection(self) -> None:
        await self._deploy(
            Options(only=self._workspace.selected_with_parts, prune=self._has_departed_selected())
        )

    async def prune(self) -> None:
        await self._deploy(Options(prune=True))

    async def repair(self) -> None:
        await self._deploy(Options(refresh=True))

    async def adopt(self) -> None:
        await self._deploy(Options(adopt=self._workspace.selected_with_parts))

    async def accept_loss(self) -> None:
        await self._deploy(Options(allow_data_loss=self._workspace.selected))

    async def destroy(self) -> None:
        only = self._workspace.selected
        confirm = self._confirmation("Destroy", dangerous=True)
        await self._conclude(
            await self._operate(
                lambda engine: engine.destroy(only, dependents=True, confirm=confirm)
            )
        )

    async def roll_back(self, revision: int | None = None) -> None:
        options = RollbackOptions(to=revision)
        confirm = self._confirmation("Roll back", dangerous=True)
        await self._conclude(
            await self._operate(lambda engine: engine.rollback(options, confirm=confirm))
        )

    async def drift(self) -> None:
        if outcome := await self._operate(lambda engine: engine.drift()):
            self._workspace.knowledge.drift = {
                name: step.reason for name, step in outcome.instances.items() if step.changes
            }
            self._paint()
            answers = (
                ["Repair", "Close"]
                if outcome.has_changes and not self._workspace.read_only
                else ["Close"]
            )
            if (
                await self._shell.ask(
                    Question("Drift", Text.from_ansi(drift_report(outcome)), answers)
                )
                == "Repair"
            ):
                await self.repair()

    def cancel(self) -> None:
        if self.running:
            self.running.cancel()
        self._shell.say(
            "Stopping cleanly. Again to kill." if self.running else "Nothing is running. q quits."
        )

    def sandbox(self) -> None:
        self._require_idle()
        self._workspace.toggle_sandbox()

    async def environment(self) -> None:
        names = dict.fromkeys(
            [DEFAULT_ENVIRONMENT, *self._workspace.outline.environments, SANDBOX_ENVIRONMENT]
        )
        name = await self._shell.ask(Picker("Environment", [Choice(each, each) for each in names]))
        if name and "*" in name:
            name = await self._shell.ask(Prompt(f"Which {name}?", name.partition("*")[0]))
        if name:
            self._require_idle()
            self._workspace.switch(name)

    def engine(self, graph: Graph | None = None) -> Engine:
        """Return an engine for the graph given, or else for the last that was valid.

        Any thread may call this.
        """
        from stackwire_engine import Engine  # Slow to import, and the first paint does without it.

        if not (graph := graph or self._workspace.graph):
            raise Invalid("The graph has problems.", "Press ! to go to them.")
        return Engine(graph, on_event=self.post, is_interactive=True)

    def secrets_file(self) -> SecretsFile:
        from stackwire_engine import SecretsFile

        path = self._workspace.document.path
        path.parent.mkdir(parents=True, exist_ok=True)
        return SecretsFile(path, self._workspace.environment, on_event=self.post)

    def _require_idle(self) -> None:
        if self.running:
            raise StackwireError("A run is going on.", "Wait for it, or stop it with ctrl+c.")

    def _has_departed_selected(self) -> bool:
        return any(
            self._workspace.own_badges[name].state == "left"
            for name in self._workspace.selected_with_parts
        )

    async def _deploy(self, options: Options) -> None:
        if not self._workspace.read_only:
            confirm = self._confirmation("Apply")
            await self._conclude(
                await self._operate(lambda engine: engine.run(options, confirm=confirm))
            )
        elif plan := await self._operate(lambda engine: engine.preview(options)):
            await self._shell.ask(
                Question("Preview", Text.from_ansi(outcome_report(plan, diffs=True)))
            )

    def _confirmation(self, verb: str, *, dangerous: bool = False) -> Callable[[Outcome], bool]:
        """Return what the engine's thread calls with the plan.

        The lock is held meanwhile, so that plan is what gets applied.
        """
        workspace = self._workspace
        planned_text = workspace.text

        async def ask(plan: Outcome, answer: Future[bool]) -> None:
            title = f"{verb} in {plan.environment}?"
            body = Text.from_ansi(outcome_report(plan, diffs=True))
            if "--prune" in body.plain:
                body.append("\n\nThe command palette, under :, offers to prune.", "bold")
            accept = f"{verb} and lose the data" if plan.data_loss else verb
            is_dangerous = dangerous or bool(plan.data_loss)
            question = Question(title, body, [accept, "Cancel"], dangerous=is_dangerous)
            self._activity = "waiting for your answer"
            self._paint()
            try:
                if await self._shell.ask(question) != accept:
                    return
                if plan.back_to is None and workspace.text != planned_text:
                    cause = "The graph was edited after this plan was made."
                    raise StackwireError(cause, "Preview it again.")
                if plan.back_to is None:  # A rollback leaves the file alone.
                    workspace.save()
                answer.set_result(True)
            finally:
                if not answer.done():
                    answer.set_result(False)

        def confirm(plan: Outcome) -> bool:
            answer: Future[bool] = Future()
            is_asked = self._shell.call_later(lambda: self._shell.attempt(ask(plan, answer)))
            if not (is_asked and answer.result()):
                raise _Declined("")
            return True

        return confirm

    async def _operate(self, call: Callable[[Engine], Outcome]) -> Outcome | None:
        """Run a command in a thread. Returns None if it was declined, or raised an error."""
        workspace = self._workspace
        self._require_idle()
        graph, _ = workspace.document.check(workspace.environment)
        if graph is None:
            raise Invalid("The graph has problems.", "Press ! to go to them.")
        self.running = engine = self.engine(graph)
        self._activity = "starting"
        self._has_begun_changing = False
        workspace.knowledge.failures.clear()
        self._paint()

        def until_stopped() -> Outcome:
            try:
                return call(engine)
            except Interrupted as interrupt:
                return interrupt.outcome

        try:
            return await in_thread(until_stopped)
        except _Declined:
            return None
        except StackwireError as error:
            title = "It stopped halfway" if self._has_begun_changing else "Nothing was changed"
            self._shell.attempt(
                self._shell.ask(Question(title, _error_report(error), dangerous=True))
            )
            return None
        finally:
            self.running = None
            self._activity = workspace.activity = ""
            workspace.knowledge.running.clear()
            self._shell.reread_state()

    async def _conclude(self, outcome: Outcome | None) -> None:
        if outcome and outcome.ok:
            report = Text.from_ansi(outcome_report(outcome, diffs=False)).plain
            summary = report.rpartition("\n\n")[2]
            if outcome.back_to is not None:
                summary += "\nThe file was left alone. Mend it before you apply it again."
            elif self._workspace.document.is_modified:
                summary += "\nYour edits are not saved yet: ctrl+s saves them."
            self._shell.say(summary)
        elif outcome:
            await self._shell.ask(
                Question(
                    "Result", Text.from_ansi(outcome_report(outcome, diffs=False)), dangerous=True
                )
            )

    def post(self, event: Event) -> None:
        """Take an event of the engine's, from any thread."""
        if isinstance(event, PhaseBegan) and event.phase in ("apply", "destroy"):
            self._has_begun_changing = True
        self._shell.call_later(self._hear, event)

    def _hear(self, event: Event) -> None:
        knowledge = self._workspace.knowledge
        match event:
            case Notice(message):
                self._shell.say(message)
            case Preparing(message) if self.running:
                self._activity = message
            case PhaseBegan(phase) if self.running:
                self._phase = phase
                self._activity = f"{_PHASES[phase]} · ctrl+c stops"
            case Started(instance) if self.running:
                knowledge.running[instance] = _PHASES[self._phase]
            case Progress(instance, message) if self.running:
                knowledge.running[instance] = message
            case Finished(step):
                knowledge.running.pop(step.instance, None)
                if step.result == "failed":
                    knowledge.failures[step.instance] = step.reason
                elif step.result == "done" and self._phase != "drift":
                    knowledge.note_done(step)
                elif self._phase == "plan" and step.ok and step.action != "none":
                    knowledge.planned[step.instance] = step.reason
        if not self._is_paint_due:
            self._is_paint_due = True
            asyncio.get_running_loop().call_later(
                _SECONDS_BETWEEN_PAINTS, self._shell.call_later, self._paint
            )

    def _paint(self) -> None:
        self._is_paint_due = False
        self._workspace.note_progress(self._activity)


def _error_report(error: StackwireError) -> Text:
    if not (isinstance(error, Refused) and error.plan):
        return plain(str(error), "bold")
    plan = Text.from_ansi(f"{outcome_report(error.plan, diffs=True)}\n\n")
    return plan + plain(f"\n{error}\n\nThe command palette, under :, offers such consents.", "bold")


# MERGED stackwire_designer.tui.controllers.historian: The action that shows revisions and past runs, and rolls back.


_ROLL_BACK = "Roll back to it"
_COMPARE = "Diff with another"


class HistoryController:
    def __init__(self, workspace: Workspace, shell: Host, operator: DeployController) -> None:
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
        choices: list[Choice[Revision | PastRun]] = [*map(_revision_choice, revisions)]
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
        facts = [[name.lower(), fact] for name, fact in revision_columns(revision).items() if fact]
        others = [_revision_choice(each) for each in revisions if each != revision]
        answers = [_ROLL_BACK] * (not self._workspace.read_only) + [_COMPARE] * bool(others)
        old: int | None = None
        while True:
            changes = await in_thread(partial(engine.compare, old, revision.number))
            body = Text("\n").join(
                [
                    *map(plain, format_columns(facts[1:])),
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


def _revision_choice(revision: Revision) -> Choice[Revision | PastRun]:
    facts = revision_columns(revision)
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
