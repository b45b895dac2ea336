"""The actions that add, move and remove wires."""

from collections.abc import Collection
from dataclasses import replace

from stackwire import Invalid
from stackwire.graph.wiring import ports_of
from stackwire_designer.layout_file import Drawing
from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.dialogs import Choice, Picker, Question, plain
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.cards import PortAt
from stackwire_designer.tui.model.environments import WrittenEnvironments
from stackwire_designer.tui.model.links import FROM, Link
from stackwire_designer.tui.model.outline import outline_of
from stackwire_designer.tui.model.rewiring import mentions, with_new_source
from stackwire_designer.tui.model.roles import is_service
from stackwire_designer.tui.model.workspace import Workspace


class Wirer:
    def __init__(self, workspace: Workspace, shell: Shell) -> None:
        self._workspace = workspace
        self._shell = shell

    async def wire(self) -> None:
        name = self._workspace.current()
        outline = self._workspace.outline
        services = [
            each for each in self._workspace.cards[name].folded if is_service(outline.nodes[each])
        ]
        links = [
            *(
                each
                for part in services
                for each in edits.possible_links(outline, part, outgoing=True)
            ),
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
            Link(name, output, target.name, port)
            for name, wanted in self._outlets(source)
            for output, port in edits.fitting_ports(outline.unit_of(name), unit)
            if wanted in (None, output) and target.port in (None, port)
            if port != "after" or target.port
        ]
        valid = [link for link in links if not edits.refusal(outline, link)]
        if not valid:
            tried = links[0] if links else self._likeliest(source, target)
            raise Invalid(f"Not wired: {edits.refusal(outline, tried)}")
        is_clear = len(valid) == 1 or ports_of(unit)[valid[0].port].required
        self._add(valid[0] if is_clear else await self._pick("Which ports?", valid))

    async def move(self) -> None:
        """Give one of the card's wires, or the one that was clicked, another source."""
        workspace = self._workspace
        old = workspace.selection.wire
        if old is None:
            own = workspace.outline.nodes[workspace.current()].links
            old = await self._shell.ask(Picker("Move a wire", list(map(self._choice, own))))
        if old:
            others = self._in_place_of(old, workspace.outline.nodes)
            if new := await self._pick(f"In place of {old.source}", others):
                await self._swap(old, new)

    async def drop(self, old: Link, end: PortAt) -> None:
        """Move a wire whose end was dropped on a card: on an input to end there, else to start."""
        workspace = self._workspace
        outline = workspace.outline
        sources = self._in_place_of(
            old, [name for name, _ in self._outlets(replace(end, port=None))]
        )
        if end.is_output and sources:
            sources = [each for each in sources if each.output == end.port] or sources
            await self._swap(old, sources[0])
            return

        pairs = edits.fitting_ports(outline.unit_of(old.source), outline.unit_of(end.name))
        ports = [port for output, port in pairs if output == old.output and port != "after"]
        if not ports:
            raise Invalid(
                f"Not moved: {end.name} can neither give nor take what that wire carries."
            )
        text = edits.unwired(workspace.text, outline, old)
        new = Link(old.source, old.output, end.name, old.port if old.port in ports else ports[0])
        self.rewire(edits.wired(text, outline_of(text, workspace.document.path.parent), new))

    async def unwire(self) -> None:
        workspace = self._workspace
        link = workspace.selection.wire
        if link is None:
            names = {workspace.current(), *workspace.selected_with_parts}
            own = [each for each in workspace.outline.links() if names & {each.source, each.target}]
            link = await self._shell.ask(Picker("Remove a wire", list(map(self._choice, own))))
        if link:
            self.rewire(edits.unwired(workspace.text, workspace.outline, link))

    def rewire(self, text: str, drawing: Drawing | None = None, gesture: object = None) -> None:
        """Take a text with other wires. Those are the base's, which an environment may override."""
        workspace = self._workspace
        after = outline_of(text).nodes
        nodes = workspace.outline.nodes
        changed = {name for name, node in nodes.items() if node.body != after[name].body}
        if own := ", ".join(sorted(changed & workspace.rewired.keys())):
            cause = f"{workspace.environment} has its own inputs for {own}."
            raise Invalid(cause, "Edit those in the form, with ctrl+y.")
        environments = WrittenEnvironments(text)
        others = [each for each in environments.bodies if changed & environments.rewired_in(each)]
        workspace.edit(text, drawing, gesture)
        if others:
            self._shell.say(f"{', '.join(others)} overrides its inputs: check it there too.")

    def _outlets(self, port: PortAt) -> list[tuple[str, str | None]]:
        """Return the instances and outputs that a port may mean. A card has folded ones too."""
        card = self._workspace.cards.get(port.name)
        parts = card.folded if card and port.port is None else []
        names = [name for name in (*parts, port.name) if name in self._workspace.outline.nodes]
        return [(name, port.port) for name in names]

    def _in_place_of(self, old: Link, sources: Collection[str]) -> list[Link]:
        outline = self._workspace.outline
        if old.target not in outline.nodes:
            raise Invalid("An environment makes this wire.", "Edit it in the file.")
        if old.port == FROM:
            later = outline.downstream(old.target)
            units = {
                name: outline.nodes[name].unit
                for name in sources
                if name not in {old.source, *later}
            }
            return [
                replace(old, source=name)
                for name, unit in units.items()
                if unit and old.output in unit.output_ports
            ]
        links = edits.possible_links(outline, old.target, outgoing=False)
        fitting = [each for each in links if each.port == old.port and each.source in sources]
        return sorted(fitting, key=lambda each: list(sources).index(each.source))

    async def _swap(self, old: Link, new: Link) -> None:
        workspace = self._workspace
        named = mentions(workspace.outline, old, new.source)
        answer: str | None = "Update"
        if old.port != FROM and (named or (old.port == "connections" and not old.label)):
            fields = "".join(f"  {'.'.join(map(str, path[1:]))}\n" for path in named)
            body = (
                f"{old.target} knows this wire as {old.source}{' in:' * bool(named)}\n{fields}\n"
                f"Update that to {new.source}, or keep the old name for the new wire?"
            )
            answer = await self._shell.ask(
                Question("Its args", plain(body), ["Update", "Keep the name"])
            )
        if answer:
            updates = answer == "Update"
            self.rewire(
                with_new_source(workspace.text, workspace.outline, old, new, updates_args=updates)
            )

    def _likeliest(self, source: PortAt, target: PortAt) -> Link:
        """Return the wire that was probably meant, where no ports fit."""
        outputs = list(self._workspace.outline.unit_of(source.name).output_ports)
        inputs = list(self._workspace.outline.unit_of(target.name).input_ports)
        if not outputs:
            raise Invalid(f"{source.name} has no outputs")
        if not inputs:
            raise Invalid(f"{target.name} has no inputs")
        return Link(source.name, source.port or outputs[0], target.name, target.port or inputs[0])

    def _add(self, link: Link | None) -> None:
        workspace = self._workspace
        if link:
            self.rewire(edits.wired(workspace.text, workspace.outline, link))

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
