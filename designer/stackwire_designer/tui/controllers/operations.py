"""The designer actions that run the engine: deploy, destroy, drift, history and rollback."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from rich.style import Style
from rich.text import Text

from stackwire import Graph, Invalid, StackwireError
from stackwire.graph.model import DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT, UnsetVars
from stackwire_designer.formatting import (
    comparison_report,
    drift_report,
    format_columns,
    outcome_report,
    plan_report,
    revision_columns,
    urls_of,
)
from stackwire_designer.tui.actions import BY_METHOD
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

if TYPE_CHECKING:
    from stackwire_engine import Engine, SecretsFile

_PHASES = {
    "plan": "planning",
    "apply": "applying",
    "destroy": "destroying",
    "drift": "checking for drift",
}
_SECONDS_BETWEEN_PAINTS = 0.05

_VERBS = {"create": "creating", "update": "updating", "delete": "deleting"}
_SHOW_FIELDS = "Show new fields"
_ROLL_BACK = "Roll back to it"
_COMPARE = "Diff with another"


class _Declined(Refused):
    """The user cancelled the dialog that asks to approve a plan."""


class DeployController:
    """The actions that preview, apply, destroy, roll back and check for drift.

    The engine runs in a background thread, and its events update the cards.
    """

    def __init__(self, workspace: Workspace, host: Host) -> None:
        self._workspace = workspace
        self._host = host
        self._activity = ""
        self.running: Engine | None = None
        self._phase = ""
        self._is_paint_due = False
        self._has_begun_changing = False
        self._started = 0.0
        self._total = 0
        self._unfinished: list[str] = []
        """The instances that the current phase has not finished."""
        self._stopped_with: list[str] = []
        """The instances that were unfinished when the last run was interrupted."""

    async def deploy(self) -> None:
        await self._deploy(Options())

    async def deploy_selection(self) -> None:
        await self._deploy(
            Options(
                only=self._workspace.selected_with_folded,
                prune=self._selection_has_removed_instance(),
            )
        )

    async def prune(self) -> None:
        await self._deploy(Options(prune=True))

    async def repair(self) -> None:
        await self._deploy(Options(refresh=True))

    async def adopt(self) -> None:
        await self._deploy(Options(adopt=self._workspace.selected_with_folded))

    async def accept_loss(self) -> None:
        await self._deploy(Options(allow_data_loss=self._workspace.selected))

    async def destroy(self) -> None:
        only = self._workspace.selected
        confirm = self._confirmation("Destroy", dangerous=True)
        await self._change(lambda engine: engine.destroy(only, dependents=True, confirm=confirm))

    async def roll_back(self, revision: int | None = None) -> None:
        options = RollbackOptions(to=revision)
        confirm = self._confirmation("Roll back", dangerous=True)
        await self._change(lambda engine: engine.rollback(options, confirm=confirm))

    async def back_up(self, instance: str) -> None:
        outcome = await self._run_engine(lambda engine: engine.backup(instance))
        for step in outcome.instances.values() if outcome else ():
            self._host.show_message(f"{step.instance}: {step.reason}", is_error=not step.ok)

    async def restore(self, instance: str, backup: str) -> None:
        confirm = self._confirmation("Restore", dangerous=True)
        await self._change(lambda engine: engine.restore(instance, backup, confirm=confirm))

    async def drift(self) -> None:
        if outcome := await self._run_engine(lambda engine: engine.drift()):
            self._workspace.facts.drift = {
                name: step.reason for name, step in outcome.instances.items() if step.changes
            }
            self._paint()
            answers = (
                ["Repair", "Close"]
                if outcome.has_changes and not self._workspace.read_only
                else ["Close"]
            )
            if (
                await self._host.ask(
                    Question("Drift", Text.from_ansi(drift_report(outcome)), answers)
                )
                == "Repair"
            ):
                await self.repair()

    def cancel(self) -> None:
        if self.running:
            self.running.cancel()
        self._host.show_message(
            "Stopping the run. Press ctrl+c again to kill it."
            if self.running
            else "Nothing is running. Press q to quit."
        )

    def show_elapsed_time(self) -> None:
        if self.running:
            self._paint()

    def unfinished_report(self) -> str:
        """Say what a run left unfinished when it was stopped, or return '' if nothing."""
        is_changing = self.running and self._has_begun_changing
        if names := self._unfinished if is_changing else self._stopped_with:
            return f"The run was stopped before it finished {', '.join(names)}. Deploy again."
        return ""

    def sandbox(self) -> None:
        self._require_idle()
        self._workspace.toggle_sandbox()

    async def environment(self) -> None:
        names = dict.fromkeys(
            [DEFAULT_ENVIRONMENT, *self._workspace.outline.environments, SANDBOX_ENVIRONMENT]
        )
        name = await self._host.ask(Picker("Environment", [Choice(key, key) for key in names]))
        if name and "*" in name:
            name = await self._host.ask(Prompt(f"Which {name}?", name.partition("*")[0]))
        if name:
            self._require_idle()
            self._workspace.switch(name)

    def engine(self, graph: Graph | None = None) -> Engine:
        """Return an engine for `graph`, by default the last valid version of the edited graph.

        This is safe to call from any thread.
        """
        from stackwire_engine import Engine  # Lazy, because it is slow to import.

        if not (graph := graph or self._workspace.graph):
            raise Invalid("the graph has validation errors", "Press ! to list them.")
        return Engine(graph, on_event=self.post, is_interactive=True)

    def secrets_file(self) -> SecretsFile:
        from stackwire_engine import SecretsFile

        path = self._workspace.document.path
        path.parent.mkdir(parents=True, exist_ok=True)
        return SecretsFile(path, self._workspace.environment, on_event=self.post)

    def _require_idle(self) -> None:
        if self.running:
            raise StackwireError(
                "another run is in progress", "Wait for it to finish, or press ctrl+c to stop it."
            )

    def _selection_has_removed_instance(self) -> bool:
        return any(
            self._workspace.own_badges[name].state == "left"
            for name in self._workspace.selected_with_folded
        )

    async def _deploy(self, options: Options) -> None:
        if not self._workspace.read_only:
            confirm = self._confirmation("Apply")
            await self._change(lambda engine: engine.run(options, confirm=confirm))
        elif plan := await self._run_engine(lambda engine: engine.preview(options)):
            await self._ask_about_plan("Preview", plan, ["Close"])

    async def _ask_about_plan(
        self, title: str, plan: Outcome, answers: list[str], *, dangerous: bool = False
    ) -> str | None:
        changes = (change for step in plan.instances.values() for change in step.changes)
        has_new_fields = any(change.action == "create" and change.fields for change in changes)
        for verbose in (False, True):
            body = Text.from_ansi(plan_report(plan, verbose=verbose))
            if "--prune" in body.plain:
                body.append("\n\nTo prune, press : and search for prune.", "bold")
            offered = [*answers, *[_SHOW_FIELDS] * (has_new_fields and not verbose)]
            answer = await self._host.ask(Question(title, body, offered, dangerous=dangerous))
            if answer != _SHOW_FIELDS:
                break
        return answer

    def _confirmation(self, verb: str, *, dangerous: bool = False) -> Callable[[Outcome], bool]:
        """Return a callback that shows a plan in a dialog and waits for the user's approval.

        The engine calls it while holding the state lock, so the approved plan is the one applied.
        """
        workspace = self._workspace
        planned_text = workspace.text

        async def ask(plan: Outcome, answer: Future[bool]) -> None:
            title = f"{verb} in {plan.environment}?"
            accept = f"{verb} and lose the data" if plan.data_loss else verb
            is_dangerous = dangerous or bool(plan.data_loss)
            answers = [accept, "Cancel"]
            self._activity = "waiting for your answer"
            self._total = 0
            self._paint()
            try:
                if (
                    await self._ask_about_plan(title, plan, answers, dangerous=is_dangerous)
                    != accept
                ):
                    return
                if plan.back_to is None and workspace.text != planned_text:
                    cause = "The graph was edited after this plan was made."
                    raise StackwireError(cause, "Press p to make a new plan.")
                if plan.back_to is None:  # A rollback does not change the graph file.
                    workspace.save()
                answer.set_result(True)
            finally:
                if not answer.done():
                    answer.set_result(False)

        def confirm(plan: Outcome) -> bool:
            answer: Future[bool] = Future()
            is_asked = self._host.call_later(lambda: self._host.run_task(ask(plan, answer)))
            if not (is_asked and answer.result()):
                raise _Declined("")
            return True

        return confirm

    async def _run_engine(self, call: Callable[[Engine], Outcome]) -> Outcome | None:
        """Run an engine command in a thread. Return None if it fails or the user declines it."""
        workspace = self._workspace
        self._require_idle()
        graph, _ = workspace.document.check(workspace.environment)
        if graph is None:
            raise Invalid("the graph has validation errors", "Press ! to list them.")
        self.running = engine = self.engine(graph)
        self._activity = "starting"
        self._has_begun_changing = False
        self._total = 0
        self._stopped_with = []
        workspace.facts.failures.clear()
        self._paint()

        def until_stopped() -> Outcome:
            try:
                return call(engine)
            except Interrupted as interrupt:
                steps = interrupt.outcome.instances
                left = [*self._unfinished, *(name for name in steps if not steps[name].ok)]
                self._stopped_with = list(dict.fromkeys(left)) if self._has_begun_changing else []
                return interrupt.outcome

        try:
            return await in_thread(until_stopped)
        except _Declined:
            return None
        except UnsetVars as error:
            unset = error.names
        except StackwireError as error:
            title = "The run failed partway" if self._has_begun_changing else "Nothing was changed"
            self._host.run_task(
                self._host.ask(Question(title, _error_report(error), dangerous=True))
            )
            return None
        finally:
            self.running = None
            self._activity = workspace.activity = ""
            workspace.facts.running.clear()
            self._host.reread_state()
        return await self._run_engine(call) if await self._ask_for_vars(unset) else None

    async def _ask_for_vars(self, names: list[str]) -> bool:
        """Ask for values, as `--var` gives them. Return False if the user cancels."""
        for name in names:
            accept = partial(self._workspace.answer_var, name)
            if await self._host.ask(Prompt(f"A value for the var {name}", "", accept)) is None:
                return False
        return True

    async def _change(self, call: Callable[[Engine], Outcome]) -> None:
        """Run a command that changes the deployment, and show how the command ended."""
        if not (outcome := await self._run_engine(call)):
            return
        report = Text.from_ansi(outcome_report(outcome))
        if outcome.ok:
            await self._show_success(outcome, report.plain.rpartition("\n\n")[2])
            return
        can_roll_back = bool(outcome.revision) and await in_thread(self._has_good_revision)
        answers = ["Logs", "Retry", *["Roll back"] * can_roll_back, "Close"]
        failed = [name for name, step in outcome.instances.items() if step.result == "failed"]
        answers = answers if failed else ["Retry", "Close"]
        match await self._host.ask(Question("Result", report, answers, dangerous=True)):
            case "Logs":
                self._workspace.select(failed[0].partition("/")[0])
                health = self._workspace.badges[str(self._workspace.selection.cursor)].health
                has_logs = health and any(member.run for member in health.members)
                self._host.perform(BY_METHOD["logs" if has_logs else "run_log"])
            case "Retry":
                await self._change(call)
            case "Roll back":
                await self.roll_back()

    def _has_good_revision(self) -> bool:
        with suppress(StackwireError):
            return any(revision.result == "ok" for revision in self.engine().revisions())
        return False

    async def _show_success(self, outcome: Outcome, summary: str) -> None:
        if outcome.back_to is not None:
            summary += "\nThe graph file was not rolled back. Fix it before you apply again."
        elif self._workspace.document.is_modified:
            summary += "\nYour edits are not saved yet. Press ctrl+s to save."
        found = (url for urls in urls_of(outcome).values() for url in urls)
        urls = [url for url in found if url.startswith(("http://", "https://"))]
        if not (urls and outcome.has_changes):
            self._host.show_message(summary)
            return
        body = plain(summary)
        for url in urls:
            body.highlight_words([url], Style(link=url, underline=True))
        if await self._host.ask(Question("Deployed", body, ["Open", "Close"])) == "Open":
            picker = Picker("Open", [Choice(url, url) for url in urls])
            if chosen := urls[0] if len(urls) == 1 else await self._host.ask(picker):
                self._host.open_url(chosen)

    def post(self, event: Event) -> None:
        """Pass an engine event to the UI thread. This is safe to call from any thread."""
        if isinstance(event, PhaseBegan) and event.phase in ("apply", "destroy"):
            self._has_begun_changing = True
        self._host.call_later(self._handle_event, event)

    def _handle_event(self, event: Event) -> None:
        facts = self._workspace.facts
        match event:
            case Notice(message):
                self._host.show_message(message)
            case Preparing(message) if self.running:
                self._activity = message
            case PhaseBegan(phase, instances) if self.running:
                self._phase = phase
                self._activity = _PHASES[phase]
                self._started = time.monotonic()
                self._total = len(instances)
                self._unfinished = list(instances)
            case Started(instance, action) if self.running:
                verb = _VERBS.get(action) if self._phase == "apply" else None
                facts.running[instance] = verb or _PHASES[self._phase]
            case Progress(instance, message) if self.running:
                facts.running[instance] = message
            case Finished(step):
                facts.running.pop(step.instance, None)
                self._unfinished = [name for name in self._unfinished if name != step.instance]
                if step.result == "failed":
                    facts.failures[step.instance] = step.reason
                elif step.result == "done" and self._phase != "drift":
                    facts.record_step(step)
                elif self._phase == "plan" and step.ok and step.action != "none":
                    facts.planned[step.instance] = step.reason
        if not self._is_paint_due:
            self._is_paint_due = True
            asyncio.get_running_loop().call_later(
                _SECONDS_BETWEEN_PAINTS, self._host.call_later, self._paint
            )

    def _paint(self) -> None:
        self._is_paint_due = False
        activity = self._activity
        if activity and self._total:
            minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
            done = self._total - len(self._unfinished)
            activity += f" · {done} of {self._total} · {minutes}:{seconds:02} · ctrl+c stops"
        self._workspace.set_activity(activity)


class HistoryController:
    """The action that lists revisions and past runs, and offers to roll back."""

    def __init__(self, workspace: Workspace, host: Host, deployment: DeployController) -> None:
        self._workspace = workspace
        self._host = host
        self._deployment = deployment

    async def history(self) -> None:
        engine = self._deployment.engine()
        runs = await in_thread(engine.history)
        revisions: list[Revision] = []
        try:
            revisions = await in_thread(engine.revisions)
        except StackwireError as error:
            self._host.show_message(f"The revisions cannot be read: {error}", is_error=True)
        choices: list[Choice[Revision | PastRun]] = [*map(_revision_choice, revisions)]
        for run in runs:
            label = f"{run.started.replace('T', ' ')[:19]} UTC  {run.command}"
            choices.append(Choice(run, label, run.result, "Runs from this folder, with their logs"))
        chosen = await self._host.ask(Picker("History", choices))
        if isinstance(chosen, Revision):
            await self._show_revision(chosen, revisions)
        elif chosen:
            await self._host.ask(Question(f"{chosen.command}: {chosen.result}", _logs_of(chosen)))

    async def _show_revision(self, revision: Revision, revisions: list[Revision]) -> None:
        engine = self._deployment.engine()
        facts = [[name.lower(), fact] for name, fact in revision_columns(revision).items() if fact]
        others = [_revision_choice(candidate) for candidate in revisions if candidate != revision]
        answers = [_ROLL_BACK] * (not self._workspace.read_only) + [_COMPARE] * bool(others)
        old: int | None = None
        while True:
            changes = await in_thread(partial(engine.compare, old, revision.number))
            body = Text("\n").join(
                [
                    *map(plain, format_columns(facts[1:])),
                    plain(
                        f"\nChanges since revision {old}" if old else "\nChanges in this revision",
                        "bold",
                    ),
                    Text.from_ansi(comparison_report(changes)),
                ]
            )
            question = Question(f"Revision {revision.number}", body, [*answers, "Close"])
            answer = await self._host.ask(question)
            if answer != _COMPARE:
                break
            other = await self._host.ask(Picker(f"Compare revision {revision.number} with", others))
            old = other.number if isinstance(other, Revision) else old
        if answer == _ROLL_BACK:
            await self._deployment.roll_back(revision.number)


def _error_report(error: StackwireError) -> Text:
    if not (isinstance(error, Refused) and error.plan):
        return plain(str(error), "bold")
    plan = Text.from_ansi(f"{plan_report(error.plan)}\n\n")
    return plan + plain(
        f"\n{error}\n\nPress : for commands that allow data loss or adoption.", "bold"
    )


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
