"""The action that compares environments, and makes them and vars."""

import re

from stackwire import Invalid
from stackwire.catalogue.shapes import ANYTHING
from stackwire.document.editing import updated
from stackwire.document.writing import SPELT_NULL
from stackwire.graph.settings import check_name
from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.dialogs import Choice, Picker, Prompt
from stackwire_designer.tui.forms.rows import shown, typed
from stackwire_designer.tui.model.environments import KeyPath, WrittenEnvironments
from stackwire_designer.tui.model.workspace import Workspace
from stackwire_designer.tui.tables.comparison import Comparison, Wish, label_of


class Comparer:
    def __init__(self, workspace: Workspace, shell: Shell) -> None:
        self._workspace = workspace
        self._shell = shell

    async def compare(self) -> None:
        workspace = self._workspace
        if not workspace.outline.is_readable:
            raise Invalid("The file cannot be read. Repair it in an editor.")
        wish: Wish | None = None
        while wish := await self._shell.ask(Comparison(WrittenEnvironments(workspace.text), wish)):
            if workspace.read_only:
                raise Invalid("The designer is read-only.")
            if wish.verb == "set":
                await self._set(wish.environment, wish.path)
            elif wish.verb == "environment":
                await self._new_environment()
            else:
                await self._new_var()

    async def _set(self, environment: str | None, path: KeyPath) -> None:
        said = WrittenEnvironments(self._workspace.text).said(environment, path)
        at = ("environments", environment, *path) if environment else path
        # Without a default a var stays, and is open.
        blank = SPELT_NULL if at[0] == "vars" else None

        def edited(line: str) -> str:
            value = typed(line.strip(), ANYTHING)
            return updated(self._workspace.text, at, blank if value is None else value)

        title = f"{label_of(path)} in {environment or 'the base'}; empty unsets it"
        line = await self._shell.ask(
            Prompt(title, "" if said in (None, SPELT_NULL) else shown(said), edited)
        )
        if line is not None:
            self._workspace.edit(edited(line))

    async def _new_environment(self) -> None:
        workspace = self._workspace
        known = workspace.outline.environments
        has_format_2 = workspace.outline.has_expressions

        def check(name: str) -> None:
            check_name(name.replace("*", "1") if has_format_2 else name)
            if name in known:
                raise Invalid(f"there already is an environment '{name}'", "Choose another name.")

        if not (name := await self._shell.ask(Prompt("The new environment's name", "", check))):
            return
        body: dict[str, str] | None = {}
        if known and has_format_2:
            bodies = {"the base": dict[str, str]()} | {each: {"extends": each} for each in known}
            choices = [Choice(each, label) for label, each in bodies.items()]
            picker = Picker(f"What does {name} start from?", choices)
            body = await self._shell.ask(picker)
        if body is not None:
            workspace.edit(updated(workspace.text, ("environments", name), body))

    async def _new_var(self) -> None:
        workspace = self._workspace
        if not workspace.outline.has_expressions:
            raise Invalid("Format 1 has no vars.", "Run `stackwire upgrade` first.")

        def check(name: str) -> None:
            if not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
                raise Invalid(f"{name!r} is not a name", "Use letters, digits, '-' and '_'.")
            if name in WrittenEnvironments(workspace.text).var_names:
                raise Invalid(f"there already is a var '{name}'", "Choose another name.")

        if name := await self._shell.ask(Prompt("The new var's name", "", check)):
            await self._set(None, ("vars", name))
