"""The actions that add, move and remove wires."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.text import Text

from stackwire import Invalid, Problem, Unit
from stackwire.catalogue.catalogue import Listing
from stackwire.document.writing import entry_lines
from stackwire.graph.expand.expressions import OPENING
from stackwire.graph.link.wiring import ports_of
from stackwire.graph.outline import FROM, Link, outline_of
from stackwire.graph.rewrite import renamed
from stackwire_designer.layout_file import Point, SavedLayout
from stackwire_designer.tui.canvas.widget import Canvas
from stackwire_designer.tui.controllers.host import Host
from stackwire_designer.tui.controllers.operations import DeployController
from stackwire_designer.tui.dialogs import Choice, Picker, Prompt, Question, plain
from stackwire_designer.tui.forms.completion import Completer
from stackwire_designer.tui.forms.form import Form
from stackwire_designer.tui.forms.overrides import LayeredBody
from stackwire_designer.tui.forms.rows import FormCheck, ResolvedArgs
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.diagram import PLACEMENT_PORTS, PortRef, is_frame, is_service
from stackwire_designer.tui.model.edits import (
    arg_renames,
    move_into_frame,
    placement_link,
    replace_wire_source,
)
from stackwire_designer.tui.model.environments import WrittenEnvironments
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Workspace

# MERGED stackwire_designer.tui.controllers.wirer: The actions that add, move and remove wires.


class WireController:
    def __init__(self, workspace: Workspace, shell: Host) -> None:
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

    async def connect(self, start: PortRef, end: PortRef) -> None:
        """Add the wire that was dragged between two cards."""
        outline = self._workspace.outline
        if end.is_output == start.is_output:
            end = PortRef(end.name, None, not start.is_output)
        source, target = (start, end) if start.is_output else (end, start)
        unit = outline.unit_of(target.name)
        links = [
            Link(name, output, target.name, port)
            for name, wanted in self._outlets(source)
            for output, port in edits.compatible_ports(outline.unit_of(name), unit)
            if wanted in (None, output) and target.port in (None, port)
            if port != "after" or target.port
        ]
        valid = [link for link in links if not edits.wire_error(outline, link)]
        if not valid:
            tried = links[0] if links else self._likeliest(source, target)
            raise Invalid(f"Not wired: {edits.wire_error(outline, tried)}")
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

    async def drop(self, old: Link, end: PortRef) -> None:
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

        pairs = edits.compatible_ports(outline.unit_of(old.source), outline.unit_of(end.name))
        ports = [port for output, port in pairs if output == old.output and port != "after"]
        if not ports:
            raise Invalid(
                f"Not moved: {end.name} can neither give nor take what that wire carries."
            )
        text = edits.remove_wire(workspace.text, outline, old)
        new = Link(old.source, old.output, end.name, old.port if old.port in ports else ports[0])
        self.rewire(edits.add_wire(text, outline_of(text, workspace.document.path.parent), new))

    async def unwire(self) -> None:
        workspace = self._workspace
        link = workspace.selection.wire
        if link is None:
            names = {workspace.current(), *workspace.selected_with_parts}
            own = [each for each in workspace.outline.links() if names & {each.source, each.target}]
            link = await self._shell.ask(Picker("Remove a wire", list(map(self._choice, own))))
        if link:
            self.rewire(edits.remove_wire(workspace.text, workspace.outline, link))

    def rewire(self, text: str, drawing: SavedLayout | None = None, gesture: object = None) -> None:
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

    def _outlets(self, port: PortRef) -> list[tuple[str, str | None]]:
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
        named = arg_renames(workspace.outline, old, new.source)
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
                replace_wire_source(
                    workspace.text, workspace.outline, old, new, updates_args=updates
                )
            )

    def _likeliest(self, source: PortRef, target: PortRef) -> Link:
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
            self.rewire(edits.add_wire(workspace.text, workspace.outline, link))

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


# MERGED stackwire_designer.tui.controllers.editor: The actions that change and copy instances.


class EditController:
    def __init__(self, workspace: Workspace, shell: Host, operator: DeployController) -> None:
        self._workspace = workspace
        self._shell = shell
        self._operator = operator

    async def edit(self) -> None:
        workspace = self._workspace
        cursor = workspace.selection.cursor
        name = cursor if cursor and cursor in workspace.added else workspace.current()
        before = LayeredBody.of(workspace, name)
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
            await WireController(workspace, self._shell).unwire()
            return
        names = self._selected_in_file() or [workspace.current()]
        workspace.edit(edits.delete_instances(workspace.text, workspace.outline, names))
        self._shell.say(f"Deleted {', '.join(names)} from the file. u undoes it.")

    def copy(self) -> None:
        self._shell.copy_to_clipboard(self._selection_text())
        self._shell.say(f"Copied {', '.join(self._selected_in_file())}.")

    def duplicate(self) -> None:
        self.paste(self._selection_text())

    def paste(self, clipboard: str | None = None) -> None:
        workspace = self._workspace
        bodies = edits.parse_clipboard(clipboard or self._shell.clipboard)
        text, names = edits.paste_instances(workspace.text, workspace.outline, bodies)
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

    def _check(self, before: LayeredBody, layers: LayeredBody) -> FormCheck:
        """Return the problems and the values that the instance would have."""
        workspace = self._workspace
        name = layers.name
        try:
            text = layers.applied_to(workspace.text, before)
        except Invalid as error:
            return FormCheck([Problem("", 0, error.cause, error.remedy)])
        graph, problems = workspace.document.check(workspace.environment, text)
        outline = outline_of(text)
        own = [each for each in problems if name in (each.instance, outline.owner_of(each))]
        members = graph.declared if graph and outline.has_expressions and OPENING in text else ()
        first = next((each for each in members if each.partition("/")[0] == name), None)
        if not (graph and first):
            return FormCheck(own)
        return FormCheck(
            own, ResolvedArgs.of(graph, first, workspace.knowledge.args_of(graph, first))
        )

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


# MERGED stackwire_designer.tui.controllers.adder: The actions that add an instance, wired to a neighbour if there is one.


_DEFAULT_NAMES = {
    "k8s.existing-cluster": "cluster",
    "k8s.workload": "web",
    "k8s.http-route": "site",
}
_FIRST_CATEGORY = "Start here"


class AddController:
    def __init__(
        self, workspace: Workspace, shell: Host, canvas: Canvas, editor: EditController
    ) -> None:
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
        await self.add_beside(PortRef(source, None, is_output=True), None)

    async def add_source(self) -> None:
        await self.add_beside(PortRef(self._workspace.current(), None, is_output=False), None)

    async def add_beside(self, beside: PortRef | None, at: Point | None) -> None:
        workspace = self._workspace
        unit = await self._choose_unit(beside)
        name = await self._choose_name(unit, beside) if unit else None
        if not (unit and name):
            return
        text = edits.add_instance(workspace.text, workspace.outline, name, unit)
        outline = outline_of(text, workspace.document.path.parent)
        if beside:
            text = edits.add_wire(text, outline, self._links(beside, unit, name)[0])
        # Beside a card it is in that card's frame, and under the pointer in the frame there.
        frame = self._canvas.scene.frame_at(at) if at else None
        if beside and not frame and not is_frame(workspace.shown.nodes[beside.name]):
            frame = next(iter(workspace.diagram.frames_round(beside.name)), None)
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

    async def _choose_unit(self, beside: PortRef | None) -> type[Unit] | None:
        catalogue = self._workspace.outline.catalogue
        async with self._shell.keys_held:
            listed = await in_thread(lambda: sorted(catalogue.listings(), key=_rank))
        title = "Add a unit"
        if beside:
            sorts = {each.representative for each in listed}
            fitting = {unit for unit in sorts if self._links(beside, unit, "")}
            listed = [each for each in listed if each.representative in fitting]
            title += (
                f" that reads {beside.name}" if beside.is_output else f" for {beside.name} to read"
            )
        chosen = await self._shell.ask(Picker(title, list(map(_unit_choice, listed))))
        return catalogue.unit(chosen) if chosen else None

    async def _choose_name(self, unit: type[Unit], beside: PortRef | None) -> str | None:
        workspace = self._workspace
        usual = _DEFAULT_NAMES.get(unit.unit_type, unit.unit_type.rpartition(".")[2])
        if usual == "provider":
            usual = unit.unit_type.partition(".")[0]
        if beside and beside.is_output and usual == "service":
            usual = f"{beside.name}-service"
        fresh = edits.unique_name(usual, edits.names_in_use(workspace.outline))

        def check(name: str) -> None:
            edits.add_instance(workspace.text, workspace.outline, name, unit)

        return await self._shell.ask(Prompt("Its name", fresh, check))

    def _links(self, beside: PortRef, unit: type[Unit], name: str) -> list[Link]:
        """Return the wires that could join a new instance to that port, the likeliest first."""
        known = self._workspace.outline.unit_of(beside.name)
        if beside.is_output:
            pairs = edits.compatible_ports(known, unit)
            links = [Link(beside.name, output, name, port) for output, port in pairs]
        else:
            pairs = edits.compatible_ports(unit, known)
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
    is_placed = any(link.port in PLACEMENT_PORTS for link in outline.nodes[name].links)
    if is_placed or not placement_link(outline, name, frame):
        return text
    return move_into_frame(text, outline, [name], frame)


def _rank(listing: Listing) -> tuple[bool, bool, str, bool, bool]:
    """Sort by category, with those that units name first. Within one, what needs least is first."""
    unit = listing.representative
    category = unit.unit_category
    ports = unit.input_ports.values()
    needs_a_wire = any(port.required for port in ports)
    is_unnamed = category.startswith("More from ")
    return category != _FIRST_CATEGORY, is_unnamed, category, bool(ports), needs_a_wire


def _unit_choice(listing: Listing) -> Choice[str]:
    unit = listing.representative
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
