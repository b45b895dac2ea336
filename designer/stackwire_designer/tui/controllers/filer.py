"""The actions on the file as a whole: saving, undoing, and edits that come from outside."""

from difflib import unified_diff

from rich.text import Text

from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.dialogs import Question, plain
from stackwire_designer.tui.model.workspace import Workspace

_CLASH = (
    "The file was changed outside, in lines that you have edited too.\n"
    "If you reload, undo brings your edits back.\n\n"
)
_OUTSIDE_EDIT = (
    "The last change was made to the file from outside.\n"
    "If you undo it and save, it is gone from the file."
)
_COLOURS = {"+": "green", "-": "red", "@": "dim"}


class Filer:
    def __init__(self, workspace: Workspace, shell: Shell) -> None:
        self._workspace = workspace
        self._shell = shell
        self._is_asking = False
        self._can_keep_drafts = not workspace.read_only

    async def undo(self) -> None:
        question = Question("Undo an outside edit?", plain(_OUTSIDE_EDIT), ["Yes", "No"])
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
        body = plain(_CLASH) + _difference(outside or "", document.now.text)
        try:
            answer = await self._shell.ask(
                Question(document.path.name, body, ["Reload", "Keep mine"])
            )
            # If it has changed again meanwhile, the next look asks about that.
            if answer == "Reload" or (answer and document.text_on_disk() == outside):
                self._workspace.follow_file(keep_own=answer != "Reload")
        finally:
            self._is_asking = False


def _difference(outside: str, own: str) -> Text:
    lines = unified_diff(
        outside.splitlines(), own.splitlines(), "the file", "yours", lineterm="", n=2
    )
    return Text("\n").join(plain(line, _COLOURS.get(line[:1], "")) for line in lines)
