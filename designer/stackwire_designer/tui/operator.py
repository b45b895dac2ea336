"""The actions that plan and change the world. The engine runs in a thread, and its events paint the cards."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from rich.text import Text

from stackwire import Graph, Invalid, StackwireError
from stackwire._graph.model import DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT
from stackwire_designer.reports import drift_report, outcome_report
from stackwire_designer.tui.dialogs import Choice, Picker, Question, plain
from stackwire_designer.tui.model.states import Knowledge
from stackwire_designer.tui.threads import in_thread
from stackwire_engine import (
    Event,
    Finished,
    Interrupted,
    Notice,
    Options,
    Outcome,
    PhaseBegan,
    Preparing,
    Progress,
    Refused,
    Started,
)

if TYPE_CHECKING:
    from stackwire_designer.tui.app import Designer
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


class Operator:
    def __init__(self, app: Designer) -> None:
        self._app = app
        self.activity = ""
        self.running: Engine | None = None
        self._phase = ""
        self._before_sandbox = DEFAULT_ENVIRONMENT
        self._is_paint_due = False
        self._has_begun_changing = False

    async def deploy(self) -> None:
        await self._deploy(Options())

    async def deploy_selection(self) -> None:
        await self._deploy(
            Options(only=self._app.canvas.selection, prune=self._has_departed_selected())
        )

    async def prune(self) -> None:
        await self._deploy(Options(prune=True))

    async def repair(self) -> None:
        await self._deploy(Options(refresh=True))

    async def adopt(self) -> None:
        await self._deploy(Options(adopt=self._app.canvas.selection))

    async def accept_loss(self) -> None:
        await self._deploy(Options(allow_data_loss=self._app.canvas.selection))

    async def destroy(self) -> None:
        only, confirm = self._app.canvas.selection, self._confirmation("Destroy", dangerous=True)
        await self._conclude(
            await self._operate(
                lambda engine: engine.destroy(only, dependents=True, confirm=confirm)
            )
        )

    async def drift(self) -> None:
        if outcome := await self._operate(lambda engine: engine.drift()):
            self._app.knowledge.drift = {
                name: step.reason for name, step in outcome.instances.items() if step.changes
            }
            self._app.restate()
            answers = (
                ["Repair", "Close"]
                if outcome.has_changes and not self._app.read_only
                else ["Close"]
            )
            if (
                await self._app.push_screen_wait(
                    Question("Drift", Text.from_ansi(drift_report(outcome)), answers)
                )
                == "Repair"
            ):
                await self.repair()

    def cancel(self) -> None:
        if self.running:
            self.running.cancel()
        self._app.say(
            "Stopping cleanly. Again to kill." if self.running else "Nothing is running. q quits."
        )

    def sandbox(self) -> None:
        self._switch(
            self._before_sandbox
            if self._app.environment == SANDBOX_ENVIRONMENT
            else SANDBOX_ENVIRONMENT
        )

    async def environment(self) -> None:
        names = dict.fromkeys(
            [DEFAULT_ENVIRONMENT, *self._app.document.outline.environments, SANDBOX_ENVIRONMENT]
        )
        if name := await self._app.push_screen_wait(
            Picker("Environment", [Choice(each, each) for each in names])
        ):
            self._switch(name)

    def engine(self, graph: Graph | None = None) -> Engine:
        """For the graph given, or else for the last that was valid. Call it from any thread."""
        from stackwire_engine import Engine  # Slow to import, and the first paint does without it.

        if not (graph := graph or self._app.graph):
            raise Invalid("The graph has problems.", "Press ! to go to them.")
        return Engine(graph, on_event=self._post)

    def secrets_file(self) -> SecretsFile:
        from stackwire_engine import SecretsFile

        environment = self._app.environment
        self._app.document.path.parent.mkdir(parents=True, exist_ok=True)
        return SecretsFile(
            self._app.document.path,
            DEFAULT_ENVIRONMENT if environment == SANDBOX_ENVIRONMENT else environment,
            on_event=self._post,
        )

    def _switch(self, environment: str) -> None:
        if self.running:
            raise StackwireError("A run is going on.", "Wait for it, or stop it with ctrl+c.")
        if environment == SANDBOX_ENVIRONMENT != self._app.environment:
            self._before_sandbox = self._app.environment
        self._app.environment, self._app.knowledge, self._app.graph = environment, Knowledge(), None
        self._app.edited()

    def _has_departed_selected(self) -> bool:
        return any(
            self._app.canvas.badges[name].state == "left" for name in self._app.canvas.selection
        )

    async def _deploy(self, options: Options) -> None:
        if not self._app.read_only:
            confirm = self._confirmation("Apply")
            await self._conclude(
                await self._operate(lambda engine: engine.run(options, confirm=confirm))
            )
        elif plan := await self._operate(lambda engine: engine.preview(options)):
            await self._app.push_screen_wait(
                Question("Preview", Text.from_ansi(outcome_report(plan, diffs=True)))
            )

    def _confirmation(self, verb: str, *, dangerous: bool = False) -> Callable[[Outcome], bool]:
        """What the engine's thread calls with the plan. The lock is held meanwhile, so it is what gets applied."""
        app = self._app

        async def ask(plan: Outcome, text: str, answer: Future[bool]) -> None:
            try:
                question = Question(
                    f"{verb} in {plan.environment}?",
                    Text.from_ansi(outcome_report(plan, diffs=True)),
                    [verb, "Cancel"],
                    dangerous=dangerous,
                )
                is_approved = await app.push_screen_wait(question) == verb
                if is_approved and text != app.document.now.text:
                    raise StackwireError(
                        "The graph was edited after this plan was made.", "Preview it again."
                    )
                if is_approved:
                    app.document.save()
                    answer.set_result(True)
            finally:
                if not answer.done():
                    answer.set_result(False)

        def confirm(plan: Outcome, text: str = app.document.now.text) -> bool:
            answer: Future[bool] = Future()
            app.call_from_thread(app.attempt, ask(plan, text, answer))
            if not answer.result():
                raise _Declined("")
            return True

        return confirm

    async def _operate(self, call: Callable[[Engine], Outcome]) -> Outcome | None:
        app = self._app
        if self.running:
            raise StackwireError("A run is going on.", "Wait for it, or stop it with ctrl+c.")
        graph, _ = app.document.check(app.environment)
        if graph is None:
            raise Invalid("The graph has problems.", "Press ! to go to them.")
        self.running = engine = self.engine(graph)
        self.activity = "starting"
        self._has_begun_changing = False
        app.knowledge.failures.clear()
        app.restate()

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
            plan = (
                f"{outcome_report(error.plan, diffs=True)}\n\n"
                if isinstance(error, Refused) and error.plan
                else ""
            )
            body = Text.from_ansi(plan) + plain(
                f"\n{error}\n\nThe command palette, under :, offers such consents."
                if plan
                else str(error),
                "bold",
            )
            has_begun = self._has_begun_changing
            app.push_screen(
                Question(
                    "It stopped halfway" if has_begun else "Nothing was changed",
                    body,
                    dangerous=True,
                )
            )
            return None
        finally:
            self.running, self.activity = None, ""
            app.knowledge.running.clear()
            app.recheck()

    async def _conclude(self, outcome: Outcome | None) -> None:
        if outcome and outcome.ok:
            self._app.say(
                Text.from_ansi(outcome_report(outcome, diffs=False)).plain.rpartition("\n\n")[2]
            )
        elif outcome:
            await self._app.push_screen_wait(
                Question(
                    "Result", Text.from_ansi(outcome_report(outcome, diffs=False)), dangerous=True
                )
            )

    def _post(self, event: Event) -> None:
        if isinstance(event, PhaseBegan) and event.phase in ("apply", "destroy"):
            self._has_begun_changing = True
        self._app.call_later(self._hear, event)

    def _hear(self, event: Event) -> None:
        knowledge = self._app.knowledge
        match event:
            case Notice(message):
                self._app.say(message)
            case Preparing(message) if self.running:
                self.activity = message
            case PhaseBegan(phase) if self.running:
                self._phase, self.activity = phase, f"{_PHASES[phase]} · ctrl+c stops"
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
                _SECONDS_BETWEEN_PAINTS, self._app.call_later, self._paint
            )

    def _paint(self) -> None:
        self._is_paint_due = False
        self._app.restate()
