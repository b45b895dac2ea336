"""The actions on the file as a whole: saving, undoing, and edits that come from outside."""

import re
from difflib import unified_diff

from rich.text import Text

from stackwire import Invalid
from stackwire.catalogue.shapes import ANYTHING
from stackwire.document.editing import set_in_text
from stackwire.document.writing import EXPLICIT_NULL
from stackwire.graph.read.settings import check_name
from stackwire_designer.tui.controllers.host import Host
from stackwire_designer.tui.dialogs import Choice, Picker, Prompt, Question, plain
from stackwire_designer.tui.forms.rows import format_value, parse_value
from stackwire_designer.tui.model.environments import KeyPath, WrittenEnvironments
from stackwire_designer.tui.model.workspace import Workspace
from stackwire_designer.tui.tables import EnvironmentEdit, EnvironmentTable, path_label

# MERGED stackwire_designer.tui.controllers.filer: The actions on the file as a whole: saving, undoing, and edits that come from outside.


_CONFLICT_MESSAGE = (
    "The file was changed outside, in lines that you have edited too.\n"
    "If you reload, undo brings your edits back.\n\n"
)
_UNDO_EXTERNAL_EDIT_MESSAGE = (
    "The last change was made to the file from outside.\n"
    "If you undo it and save, it is gone from the file."
)
_COLOURS = {"+": "green", "-": "red", "@": "dim"}


class FileController:
    def __init__(self, workspace: Workspace, shell: Host) -> None:
        self._workspace = workspace
        self._shell = shell
        self._is_asking = False
        self._can_keep_drafts = not workspace.read_only

    async def undo(self) -> None:
        question = Question(
            "Undo an outside edit?", plain(_UNDO_EXTERNAL_EDIT_MESSAGE), ["Yes", "No"]
        )
        if (
            self._workspace.document.would_undo_outside_edit
            and await self._shell.ask(question) != "Yes"
        ):
            return
        change = self._workspace.undo()
        self._shell.say(f"Undid {change}." if change else "There is nothing to undo.")

    def redo(self) -> None:
        change = self._workspace.redo()
        self._shell.say(f"Redid {change}." if change else "There is nothing to redo.")

    def save(self) -> None:
        self._workspace.save()
        self._shell.say(f"Saved {self._workspace.document.path.name}.")

    def in_editor(self) -> None:
        document = self._workspace.document
        if document.has_unsaved_text or not document.path.exists():
            self._workspace.save()
        self._shell.open_in_editor(document.path)

    def keep_draft(self) -> None:
        try:
            if self._can_keep_drafts:
                self._workspace.document.keep_draft()
        except OSError as error:
            self._can_keep_drafts = False
            self._shell.say(f"Unsaved edits cannot be kept safe: {error}", is_error=True)

    def watch_file(self) -> None:
        """Follow a change that was made outside, if there is one."""
        workspace = self._workspace
        if self._is_asking or not workspace.document.changed_on_disk():
            return
        has_own_edits = workspace.document.has_unsaved_text
        if not workspace.merge_file():
            self._is_asking = True
            self._shell.attempt(self._settle_clash())
        elif has_own_edits:
            self._shell.say("Merged an edit from outside with yours.")

    async def _settle_clash(self) -> None:
        document = self._workspace.document
        outside = document.text_on_disk()
        body = plain(_CONFLICT_MESSAGE) + _diff(outside or "", document.now.text)
        try:
            answer = await self._shell.ask(
                Question(document.path.name, body, ["Reload", "Keep mine"])
            )
            # If it has changed again meanwhile, the next look asks about that.
            if answer == "Reload" or (answer and document.text_on_disk() == outside):
                self._workspace.follow_file(keep_own=answer != "Reload")
        finally:
            self._is_asking = False


def _diff(outside: str, own: str) -> Text:
    lines = unified_diff(
        outside.splitlines(), own.splitlines(), "the file", "yours", lineterm="", n=2
    )
    return Text("\n").join(plain(line, _COLOURS.get(line[:1], "")) for line in lines)


# MERGED stackwire_designer.tui.controllers.comparer: The action that compares environments, and makes them and vars.


class EnvironmentController:
    def __init__(self, workspace: Workspace, shell: Host) -> None:
        self._workspace = workspace
        self._shell = shell

    async def compare(self) -> None:
        workspace = self._workspace
        if not workspace.outline.is_readable:
            raise Invalid("The file cannot be read. Repair it in an editor.")
        wish: EnvironmentEdit | None = None
        while wish := await self._shell.ask(
            EnvironmentTable(WrittenEnvironments(workspace.text), wish)
        ):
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
        blank = EXPLICIT_NULL if at[0] == "vars" else None

        def edited(line: str) -> str:
            value = parse_value(line.strip(), ANYTHING)
            return set_in_text(self._workspace.text, at, blank if value is None else value)

        title = f"{path_label(path)} in {environment or 'the base'}; empty unsets it"
        line = await self._shell.ask(
            Prompt(title, "" if said in (None, EXPLICIT_NULL) else format_value(said), edited)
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
            workspace.edit(set_in_text(workspace.text, ("environments", name), body))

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
