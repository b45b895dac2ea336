"""The designer actions that back up and restore the data of the selected card."""

from rich.filesize import decimal

from stackwire import StackwireError
from stackwire_designer.tui.controllers.host import Host
from stackwire_designer.tui.controllers.operations import DeployController
from stackwire_designer.tui.dialogs import Choice, Picker
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Workspace


class BackupController:
    def __init__(self, workspace: Workspace, host: Host, deployment: DeployController) -> None:
        self._workspace = workspace
        self._host = host
        self._deployment = deployment

    async def back_up(self) -> None:
        if name := await self._chosen():
            await self._deployment.back_up(name)

    async def restore(self) -> None:
        if not (name := await self._chosen()):
            return
        engine = self._deployment.engine()
        choices = [
            Choice(backup.name, f"{backup.taken:%Y-%m-%d %H:%M:%S %Z}", decimal(backup.size))
            for backup in await in_thread(lambda: engine.backups(name))
        ]
        if not choices:
            raise StackwireError(f"{name} has no backups yet.")
        if backup := await self._host.ask(Picker(f"Restore {name} from", choices)):
            await self._deployment.restore(name, backup)

    async def _chosen(self) -> str | None:
        names = self._workspace.backups_of_selection
        if not names:
            raise StackwireError(
                f"{self._workspace.selection.cursor} has no backup instance.",
                "Press n, and add a backup unit.",
            )
        picker = Picker("Which backup?", [Choice(name, name) for name in names])
        return names[0] if len(names) == 1 else await self._host.ask(picker)
