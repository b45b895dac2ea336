"""The actions that add and remove wires."""

from stackwire import Invalid
from stackwire.graph.wiring import ports_of
from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.dialogs import Choice, Picker
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.cards import PortAt
from stackwire_designer.tui.model.links import Link
from stackwire_designer.tui.model.workspace import Workspace


class Wirer:
    def __init__(self, workspace: Workspace, shell: Shell) -> None:
        self._workspace = workspace
        self._shell = shell

    async def wire(self) -> None:
        name = self._workspace.current()
        outline = self._workspace.outline
        links = [
            *edits.possible_links(outline, name, outgoing=True),
            *edits.possible_links(outline, name, outgoing=False),
        ]
        self._add(await self._pick(f"Wire {name}", links))

    async def connect(self, start: PortAt, end: PortAt) -> None:
        """Add the wire that was dragged between two cards."""
        outline = self._workspace.outline
        if end.is_output == start.is_output:
            end = PortAt(end.name, None, not start.is_output)
        source, target = (start, end) if start.is_output else (end, start)
        unit = outline.unit_of(target.name)
        links = [
            Link(source.name, output, target.name, port)
            for output, port in edits.fitting_ports(outline.unit_of(source.name), unit)
            if source.port in (None, output) and target.port in (None, port)
            if port != "after" or target.port
        ]
        valid = [link for link in links if not edits.refusal(outline, link)]
        if not valid:
            tried = links[0] if links else self._likeliest(source, target)
            raise Invalid(f"Not wired: {edits.refusal(outline, tried)}")
        is_clear = len(valid) == 1 or ports_of(unit)[valid[0].port].required
        self._add(valid[0] if is_clear else await self._pick("Which ports?", valid))

    async def unwire(self) -> None:
        workspace = self._workspace
        link = workspace.selection.wire
        if link is None:
            name = workspace.current()
            own = [each for each in workspace.outline.links() if name in (each.source, each.target)]
            link = await self._shell.ask(Picker("Remove a wire", list(map(self._choice, own))))
        if link:
            workspace.edit(edits.unwired(workspace.text, workspace.outline, link))

    def _likeliest(self, source: PortAt, target: PortAt) -> Link:
        """Return the wire that was probably meant, where no ports fit."""
        outputs = list(self._workspace.outline.unit_of(source.name).output_ports)
        inputs = self._workspace.cards[target.name].inputs
        if not outputs:
            raise Invalid(f"{source.name} has no outputs")
        if not inputs:
            raise Invalid(f"{target.name} has no inputs")
        return Link(source.name, source.port or outputs[0], target.name, target.port or inputs[0])

    def _add(self, link: Link | None) -> None:
        workspace = self._workspace
        if link:
            workspace.edit(edits.wired(workspace.text, workspace.outline, link))

    async def _pick(self, title: str, links: list[Link]) -> Link | None:
        ordered = sorted(links, key=lambda each: each.port == "after")
        return await self._shell.ask(Picker(title, list(map(self._choice, ordered))))

    def _choice(self, link: Link) -> Choice[Link]:
        entity = self._workspace.outline.entity_of(link)
        label = f"{link.source}.{link.output} → {link.target}.{link.port}"
        note = entity.entity_type if entity else ""
        if link.port == "after":
            return Choice(link, label, note, "Only to run after", priority=-1)
        return Choice(link, label, note)
