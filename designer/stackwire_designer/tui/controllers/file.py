"""The designer actions on the graph file as a whole: save, undo, merge and environments."""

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

_CONFLICT_MESSAGE = (
    "Another program changed lines of the file that you have edited too.\n"
    "If you reload, undo brings your edits back.\n\n"
)
_UNDO_EXTERNAL_EDIT_MESSAGE = (
    "The last change to the file was made by another program.\n"
    "If you undo and then save, that change is removed from the file."
)
_COLOURS = {"+": "green", "-": "red", "@": "dim"}


class FileController:
    """The actions that save the graph file, undo and redo, and merge external edits."""

    def __init__(self, workspace: Workspace, host: Host) -> None:
        self._workspace = workspace
        self._host = host
        self._is_asking = False
        self._can_keep_drafts = not workspace.read_only

    async def undo(self) -> None:
        question = Question(
            "Undo an external edit?", plain(_UNDO_EXTERNAL_EDIT_MESSAGE), ["Yes", "No"]
        )
        if (
            self._workspace.document.would_undo_external_edit
            and await self._host.ask(question) != "Yes"
        ):
            return
        change = self._workspace.undo()
        self._host.show_message(f"Undid {change}." if change else "There is nothing to undo.")

    def redo(self) -> None:
        change = self._workspace.redo()
        self._host.show_message(f"Redid {change}." if change else "There is nothing to redo.")

    def save(self) -> None:
        self._workspace.save()
        self._host.show_message(f"Saved {self._workspace.document.path.name}.")

    def in_editor(self) -> None:
        document = self._workspace.document
        if document.has_unsaved_text or not document.path.exists():
            self._workspace.save()
        self._host.open_in_editor(document.path)

    def write_draft(self) -> None:
        try:
            if self._can_keep_drafts:
                self._workspace.document.write_draft()
        except OSError as error:
            self._can_keep_drafts = False
            self._host.show_message(
                f"Cannot write the recovery draft of your unsaved edits: {error}", is_error=True
            )

    def watch_file(self) -> None:
        """Merge any external change to the graph file, and ask the user if there is a conflict."""
        workspace = self._workspace
        if self._is_asking or not workspace.document.changed_on_disk():
            return
        has_own_edits = workspace.document.has_unsaved_text
        if not workspace.merge_file():
            self._is_asking = True
            self._host.run_task(self._ask_about_conflict())
        elif has_own_edits:
            self._host.show_message(
                "Merged an external change to the file with your unsaved edits."
            )

    async def _ask_about_conflict(self) -> None:
        document = self._workspace.document
        external = document.text_on_disk()
        body = plain(_CONFLICT_MESSAGE) + _diff(external or "", document.now.text)
        try:
            answer = await self._host.ask(
                Question(document.path.name, body, ["Reload", "Keep mine"])
            )
            # If the file changed again during the dialog, the next poll asks about that change.
            if answer == "Reload" or (answer and document.text_on_disk() == external):
                self._workspace.resolve_conflict(keep_own=answer != "Reload")
        finally:
            self._is_asking = False


class EnvironmentController:
    """The action that compares environments in a table, and adds environments and vars."""

    def __init__(self, workspace: Workspace, host: Host) -> None:
        self._workspace = workspace
        self._host = host

    async def compare(self) -> None:
        workspace = self._workspace
        if not workspace.outline.is_readable:
            raise Invalid("the graph file cannot be read", "Fix it in a text editor.")
        edit: EnvironmentEdit | None = None
        while edit := await self._host.ask(
            EnvironmentTable(WrittenEnvironments(workspace.text), edit)
        ):
            if workspace.read_only:
                raise Invalid("cannot edit environments: the designer is read-only")
            if edit.verb == "set":
                await self._set(edit.environment, edit.path)
            elif edit.verb == "environment":
                await self._new_environment()
            else:
                await self._new_var()

    async def _set(self, environment: str | None, path: KeyPath) -> None:
        current = WrittenEnvironments(self._workspace.text).declared_value(environment, path)
        at = ("environments", environment, *path) if environment else path
        # A var whose default is cleared stays declared, with a null value.
        blank = EXPLICIT_NULL if at[0] == "vars" else None

        def edited(line: str) -> str:
            value = parse_value(line.strip(), ANYTHING)
            return set_in_text(self._workspace.text, at, blank if value is None else value)

        title = f"{path_label(path)} in {environment or 'the base'} (empty to unset)"
        line = await self._host.ask(
            Prompt(
                title,
                "" if current in (None, EXPLICIT_NULL) else format_value(current),
                edited,
            )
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
                raise Invalid(
                    f"an environment named '{name}' already exists", "Choose another name."
                )

        if not (name := await self._host.ask(Prompt("The new environment's name", "", check))):
            return
        body: dict[str, str] | None = {}
        if known and has_format_2:
            bodies = {"the base": dict[str, str]()} | {
                parent: {"extends": parent} for parent in known
            }
            choices = [Choice(option, label) for label, option in bodies.items()]
            picker = Picker(f"Which environment should {name} extend?", choices)
            body = await self._host.ask(picker)
        if body is not None:
            workspace.edit(set_in_text(workspace.text, ("environments", name), body))

    async def _new_var(self) -> None:
        workspace = self._workspace
        if not workspace.outline.has_expressions:
            raise Invalid(
                "cannot add a var: the graph file has format 1, which has no vars",
                "Run `stackwire upgrade` first.",
            )

        def check(name: str) -> None:
            if not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
                raise Invalid(
                    f"{name!r} is not a valid var name", "Use letters, digits, '-' and '_'."
                )
            if name in WrittenEnvironments(workspace.text).var_names:
                raise Invalid(f"a var named '{name}' already exists", "Choose another name.")

        if name := await self._host.ask(Prompt("The new var's name", "", check)):
            await self._set(None, ("vars", name))


def _diff(external: str, own: str) -> Text:
    lines = unified_diff(
        external.splitlines(), own.splitlines(), "the file", "yours", lineterm="", n=2
    )
    return Text("\n").join(plain(line, _COLOURS.get(line[:1], "")) for line in lines)
