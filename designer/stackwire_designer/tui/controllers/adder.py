"""The actions that add an instance, wired to a neighbour if there is one."""

from pathlib import Path

from rich.text import Text

from stackwire import Unit
from stackwire.catalogue.catalogue import Listing
from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.widget import Canvas
from stackwire_designer.tui.controllers.editor import Editor
from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.dialogs import Choice, Picker, Prompt, plain
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.cards import PortAt
from stackwire_designer.tui.model.links import Link
from stackwire_designer.tui.model.outline import outline_of
from stackwire_designer.tui.model.rewiring import moved_into, placing_link
from stackwire_designer.tui.model.roles import PLACING_PORTS, is_frame
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Workspace

_USUAL_NAMES = {"k8s.existing-cluster": "cluster", "k8s.workload": "web", "k8s.http-route": "site"}
_FIRST_CATEGORY = "Start here"


class Adder:
    def __init__(self, workspace: Workspace, shell: Shell, canvas: Canvas, editor: Editor) -> None:
        self._workspace = workspace
        self._shell = shell
        self._canvas = canvas
        self._editor = editor

    async def add(self, at: Point | None = None) -> None:
        await self.add_beside(None, at)

    async def add_next(self) -> None:
        """Add a reader. What comes after a workload with a service reads that service."""
        name = self._workspace.current()
        outlets = self._workspace.cards[name].outlets
        source = outlets[0].instance if outlets else name
        await self.add_beside(PortAt(source, None, is_output=True), None)

    async def add_source(self) -> None:
        await self.add_beside(PortAt(self._workspace.current(), None, is_output=False), None)

    async def add_beside(self, beside: PortAt | None, at: Point | None) -> None:
        workspace = self._workspace
        unit = await self._choose_unit(beside)
        name = await self._choose_name(unit, beside) if unit else None
        if not (unit and name):
            return
        text = edits.added(workspace.text, workspace.outline, name, unit)
        outline = outline_of(text, workspace.document.path.parent)
        if beside:
            text = edits.wired(text, outline, self._links(beside, unit, name)[0])
        # Beside a card it is in that card's frame, and under the pointer in the frame there.
        frame = self._canvas.scene.frame_at(at) if at else None
        if beside and not frame and not is_frame(workspace.shown.nodes[beside.name]):
            frame = next(iter(workspace.picture.frames_round(beside.name)), None)
        if frame:
            text = _placed(text, name, frame, workspace.document.path.parent)
        workspace.edit(
            text,
            workspace.placed(self._canvas.positions_with(name, at))
            if at and workspace.can_move
            else None,
        )
        workspace.select(name)
        if self._lacks_args(name) or "hosts" in unit.Args.model_fields:
            await self._editor.edit()

    async def _choose_unit(self, beside: PortAt | None) -> type[Unit] | None:
        catalogue = self._workspace.outline.catalogue
        async with self._shell.keys_held:
            listed = await in_thread(lambda: sorted(catalogue.listings(), key=_rank))
        title = "Add a unit"
        if beside:
            sorts = {each.like for each in listed}
            fitting = {unit for unit in sorts if self._links(beside, unit, "")}
            listed = [each for each in listed if each.like in fitting]
            title += (
                f" that reads {beside.name}" if beside.is_output else f" for {beside.name} to read"
            )
        chosen = await self._shell.ask(Picker(title, list(map(_unit_choice, listed))))
        return catalogue.unit(chosen) if chosen else None

    async def _choose_name(self, unit: type[Unit], beside: PortAt | None) -> str | None:
        workspace = self._workspace
        usual = _USUAL_NAMES.get(unit.unit_type, unit.unit_type.rpartition(".")[2])
        if usual == "provider":
            usual = unit.unit_type.partition(".")[0]
        if beside and beside.is_output and usual == "service":
            usual = f"{beside.name}-service"
        fresh = edits.fresh_name(usual, edits.names_in_use(workspace.outline))

        def check(name: str) -> None:
            edits.added(workspace.text, workspace.outline, name, unit)

        return await self._shell.ask(Prompt("Its name", fresh, check))

    def _links(self, beside: PortAt, unit: type[Unit], name: str) -> list[Link]:
        """Return the wires that could join a new instance to that port, the likeliest first."""
        known = self._workspace.outline.unit_of(beside.name)
        if beside.is_output:
            pairs = edits.fitting_ports(known, unit)
            links = [Link(beside.name, output, name, port) for output, port in pairs]
        else:
            pairs = edits.fitting_ports(unit, known)
            links = [Link(name, output, beside.name, port) for output, port in pairs]
        return [
            link
            for link in links
            if beside.port in (None, link.output if beside.is_output else link.port)
            if link.port != "after" or beside.port == "after"
        ]

    def _lacks_args(self, name: str) -> bool:
        _, problems = self._workspace.document.check(self._workspace.environment)
        return any(each.instance == name and each.path[:1] == ("args",) for each in problems)


def _placed(text: str, name: str, frame: str, folder: Path) -> str:
    """Put a new instance into the frame, unless a wire or a default has placed it already."""
    outline = outline_of(text, folder)
    is_placed = any(link.port in PLACING_PORTS for link in outline.nodes[name].links)
    if is_placed or not placing_link(outline, name, frame):
        return text
    return moved_into(text, outline, [name], frame)


def _rank(listing: Listing) -> tuple[bool, bool, str, bool, bool]:
    """Sort by category, with those that units name first. Within one, what needs least is first."""
    unit = listing.like
    category = unit.unit_category
    ports = unit.input_ports.values()
    needs_a_wire = any(port.required for port in ports)
    is_unnamed = category.startswith("More from ")
    return category != _FIRST_CATEGORY, is_unnamed, category, bool(ports), needs_a_wire


def _unit_choice(listing: Listing) -> Choice[str]:
    unit = listing.like
    doc = (unit.__doc__ or "") if unit.unit_type == listing.type else listing.summary

    def details() -> Text:
        inputs = ", ".join(unit.input_ports) or "nothing"
        outputs = ", ".join(unit.output_ports) or "nothing"
        ports = plain(f"in: {inputs}\nout: {outputs}", "dim")
        return Text("\n").join([plain(" ".join(doc.split())), ports])

    is_first = unit.unit_category == _FIRST_CATEGORY
    return Choice(
        listing.type, listing.type, listing.summary, unit.unit_category, details, priority=is_first
    )
