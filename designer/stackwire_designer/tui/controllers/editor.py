"""The actions that change and copy instances."""

from dataclasses import replace
from functools import partial

from stackwire import Invalid, Problem
from stackwire.document.writing import entry_lines
from stackwire.graph.expressions.syntax import OPENING
from stackwire.graph.rename import renamed
from stackwire_designer.tui.controllers.operator import Operator
from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.controllers.wirer import Wirer
from stackwire_designer.tui.dialogs import Prompt, Question, plain
from stackwire_designer.tui.forms.body_check import BodyCheck, Values
from stackwire_designer.tui.forms.completion import Completer
from stackwire_designer.tui.forms.layers import Layers
from stackwire_designer.tui.forms.screen import Form
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.environments import WrittenEnvironments
from stackwire_designer.tui.model.outline import outline_of
from stackwire_designer.tui.model.workspace import Workspace


class Editor:
    def __init__(self, workspace: Workspace, shell: Shell, operator: Operator) -> None:
        self._workspace = workspace
        self._shell = shell
        self._operator = operator

    async def edit(self) -> None:
        workspace = self._workspace
        cursor = workspace.selection.cursor
        name = cursor if cursor and cursor in workspace.added else workspace.current()
        before = Layers.of(workspace, name)
        var_names = WrittenEnvironments(workspace.text).var_names
        completer = Completer(name, workspace.outline, workspace.graph, var_names)
        if edited := await self._shell.ask(Form(before, partial(self._check, before), completer)):
            layers, secrets = edited
            text = layers.applied_to(workspace.text, before)
            for key, secret in secrets.items():
                if await self._may_store(key):
                    self._operator.secrets_file().set(key, secret.reveal())
            workspace.edit(text)

    async def rename(self) -> None:
        workspace = self._workspace
        old = workspace.current()
        # Other environments are not in view, so only an unsaved name is surely not deployed.
        keep_id = old in workspace.document.saved_names

        def attempt(new: str) -> str:
            return renamed(workspace.text, old, new, workspace.outline.catalogue, keep_id=keep_id)

        if new := await self._shell.ask(Prompt(f"Rename {old}", old, attempt)):
            workspace.edit(attempt(new), workspace.document.now.drawing.renamed(old, new))
            viewpoint = workspace.viewpoint
            if old in viewpoint.unfolded:
                workspace.look(replace(viewpoint, unfolded=viewpoint.unfolded - {old} | {new}))
            workspace.select(new)

    async def delete(self) -> None:
        workspace = self._workspace
        if workspace.selection.wire:
            await Wirer(workspace, self._shell).unwire()
            return
        names = self._selected_in_file() or [workspace.current()]
        workspace.edit(edits.deleted(workspace.text, workspace.outline, names))
        self._shell.say(f"Deleted {', '.join(names)} from the file. u undoes it.")

    def copy(self) -> None:
        self._shell.copy_to_clipboard(self._selection_text())
        self._shell.say(f"Copied {', '.join(self._selected_in_file())}.")

    def duplicate(self) -> None:
        self.paste(self._selection_text())

    def paste(self, clipboard: str | None = None) -> None:
        workspace = self._workspace
        bodies = edits.bodies_in(clipboard or self._shell.clipboard)
        text, names = edits.pasted(workspace.text, workspace.outline, bodies)
        workspace.edit(text)
        workspace.select(next(iter(names.values())))
        workspace.mark(names.values() if len(names) > 1 else ())

    async def _may_store(self, secret: str) -> bool:
        """Ask before a stored value is lost. Each environment has its own, whatever is edited."""
        file = self._operator.secrets_file()
        if secret not in file.names():
            return True
        body = plain(f"{file.path.name} has a value for {secret}. Undo cannot bring that back.")
        question = Question("Replace the secret?", body, ["Replace", "Keep"], dangerous=True)
        return await self._shell.ask(question) == "Replace"

    def _check(self, before: Layers, layers: Layers) -> BodyCheck:
        """Return the problems and the values that the instance would have."""
        workspace = self._workspace
        name = layers.name
        try:
            text = layers.applied_to(workspace.text, before)
        except Invalid as error:
            return BodyCheck([Problem("", 0, error.cause, error.remedy)])
        graph, problems = workspace.document.check(workspace.environment, text)
        outline = outline_of(text)
        own = [each for each in problems if name in (each.instance, outline.owner_of(each))]
        members = graph.declared if graph and outline.has_expressions and OPENING in text else ()
        first = next((each for each in members if each.partition("/")[0] == name), None)
        if not (graph and first):
            return BodyCheck(own)
        return BodyCheck(own, Values.of(graph, first, workspace.knowledge.args_of(graph, first)))

    def _selected_in_file(self) -> list[str]:
        workspace = self._workspace
        return [name for name in workspace.selected_with_parts if name in workspace.outline.nodes]

    def _selection_text(self) -> str:
        nodes = self._workspace.outline.nodes
        return "".join(
            f"{line}\n"
            for name in self._selected_in_file()
            for line in entry_lines(name, nodes[name].body, 0, as_block=True)
        )
