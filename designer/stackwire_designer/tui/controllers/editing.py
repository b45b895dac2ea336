"""The designer actions that add, edit and wire instances."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.text import Text

from stackwire import Invalid, Problem, Unit
from stackwire.catalogue.catalogue import Listing
from stackwire.document.writing import entry_lines
from stackwire.graph.expand.expressions import OPENING
from stackwire.graph.extraction import extract_composite
from stackwire.graph.outline import FROM, Link, outline_of
from stackwire.graph.read.settings import check_name
from stackwire.graph.read.wiring import ports_of
from stackwire.graph.rewrite import renamed
from stackwire.values.tree import leaves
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
from stackwire_designer.tui.model.diagram import PortRef
from stackwire_designer.tui.model.environments import WrittenEnvironments
from stackwire_designer.tui.model.folding import PLACEMENT_PORTS, frames_of, is_frame, is_server
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Workspace

_DEFAULT_NAMES = {
    "k8s.existing-cluster": "cluster",
    "k8s.workload": "web",
    "k8s.http-route": "site",
}
_FIRST_CATEGORY = "Start here"


class WireController:
    """The actions that add, reconnect and remove wires."""

    def __init__(self, workspace: Workspace, host: Host) -> None:
        self._workspace = workspace
        self._host = host

    async def wire(self) -> None:
        name = self._workspace.current()
        outline = self._workspace.outline
        services = [
            part for part in self._workspace.cards[name].folded if is_server(outline.nodes[part])
        ]
        links = [
            *(
                link
                for part in services
                for link in edits.possible_links(outline, part, outgoing=True)
            ),
            *edits.possible_links(outline, name, outgoing=True),
            *edits.possible_links(outline, name, outgoing=False),
        ]
        self._add(await self._pick(f"Wire {name}", links))

    async def connect(self, start: PortRef, end: PortRef) -> None:
        """Add the wire that the user dragged between two cards, asking which ports if ambiguous."""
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
            tried = links[0] if links else self._guess_wire(source, target)
            raise Invalid(f"cannot add the wire: {edits.wire_error(outline, tried)}")
        is_clear = len(valid) == 1 or ports_of(unit)[valid[0].port].required
        self._add(valid[0] if is_clear else await self._pick("Which ports?", valid))

    async def move(self) -> None:
        """Ask for a new source for the clicked wire, or for a wire into the selected card."""
        workspace = self._workspace
        old = workspace.selection.wire
        if old is None:
            own = workspace.outline.nodes[workspace.current()].links
            old = await self._host.ask(Picker("Move a wire", list(map(self._choice, own))))
        if old:
            others = self._replacements_for(old, workspace.outline.nodes)
            if new := await self._pick(f"In place of {old.source}", others):
                await self._swap(old, new)

    async def drop(self, old: Link, end: PortRef) -> None:
        """Reconnect a wire whose end was dropped on a card.

        The card becomes the wire's source if it has a matching output and the drop was not on an
        input. Otherwise the card becomes the wire's target.
        """
        workspace = self._workspace
        outline = workspace.outline
        sources = self._replacements_for(
            old, [name for name, _ in self._outlets(replace(end, port=None))]
        )
        if end.is_output and sources:
            sources = [link for link in sources if link.output == end.port] or sources
            await self._swap(old, sources[0])
            return

        pairs = edits.compatible_ports(outline.unit_of(old.source), outline.unit_of(end.name))
        ports = [port for output, port in pairs if output == old.output and port != "after"]
        if not ports:
            raise Invalid(
                f"cannot move the wire: {end.name} has no input or output of the wire's type"
            )
        text = edits.remove_wire(workspace.text, outline, old)
        new = Link(old.source, old.output, end.name, old.port if old.port in ports else ports[0])
        self.rewire(edits.add_wire(text, outline_of(text, workspace.document.path.parent), new))

    async def unwire(self) -> None:
        workspace = self._workspace
        link = workspace.selection.wire
        if link is None:
            names = {workspace.current(), *workspace.selected_with_folded}
            own = [wire for wire in workspace.outline.links() if names & {wire.source, wire.target}]
            link = await self._host.ask(Picker("Remove a wire", list(map(self._choice, own))))
        if link:
            self.rewire(edits.remove_wire(workspace.text, workspace.outline, link))

    def rewire(self, text: str, layout: SavedLayout | None = None, gesture: object = None) -> None:
        """Apply an edit that changes wires in the base graph.

        Refuse the edit if the current environment overrides those inputs, and warn if another does.
        """
        workspace = self._workspace
        after = outline_of(text).nodes
        nodes = workspace.outline.nodes
        changed = {name for name, node in nodes.items() if node.body != after[name].body}
        if own := ", ".join(sorted(changed & workspace.rewired.keys())):
            cause = (
                f"cannot rewire {own}: the environment {workspace.environment} overrides its inputs"
            )
            raise Invalid(cause, "Press enter, then ctrl+y, to edit the override as YAML.")
        environments = WrittenEnvironments(text)
        others = [key for key in environments.bodies if changed & environments.rewired_in(key)]
        workspace.edit(text, layout, gesture)
        if others:
            self._host.show_message(
                f"These inputs are overridden in {', '.join(others)}. Check them there too."
            )

    def _outlets(self, port: PortRef) -> list[tuple[str, str | None]]:
        """Return the (instance, output) pairs that a port may mean, including folded instances."""
        card = self._workspace.cards.get(port.name)
        parts = card.folded if card and port.port is None else []
        names = [name for name in (*parts, port.name) if name in self._workspace.outline.nodes]
        return [(name, port.port) for name in names]

    def _replacements_for(self, old: Link, sources: Collection[str]) -> list[Link]:
        outline = self._workspace.outline
        if old.target not in outline.nodes:
            raise Invalid(
                "cannot move a wire that an environment defines",
                "Edit that environment in the graph file.",
            )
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
        fitting = [link for link in links if link.port == old.port and link.source in sources]
        return sorted(fitting, key=lambda link: list(sources).index(link.source))

    async def _swap(self, old: Link, new: Link) -> None:
        workspace = self._workspace
        named = edits.arg_renames(workspace.outline, old, new.source)
        answer: str | None = "Update"
        if old.port != FROM and (named or (old.port == "connections" and not old.label)):
            fields = "".join(f"  {'.'.join(map(str, path[1:]))}\n" for path in named)
            body = (
                f"{old.target} refers to this wire as {old.source}{' in:' * bool(named)}\n"
                f"{fields}\n"
                f"Update the name to {new.source}, or keep the old name for the new wire?"
            )
            answer = await self._host.ask(
                Question("Update the args?", plain(body), ["Update", "Keep the name"])
            )
        if answer:
            updates = answer == "Update"
            self.rewire(
                edits.replace_wire_source(
                    workspace.text, workspace.outline, old, new, updates_args=updates
                )
            )

    def _guess_wire(self, source: PortRef, target: PortRef) -> Link:
        """Guess the intended wire when no ports are compatible, for use in the error message."""
        outputs = list(self._workspace.outline.unit_of(source.name).output_ports)
        inputs = list(self._workspace.outline.unit_of(target.name).input_ports)
        if not outputs:
            raise Invalid(f"cannot add the wire: {source.name} has no outputs")
        if not inputs:
            raise Invalid(f"cannot add the wire: {target.name} has no inputs")
        return Link(source.name, source.port or outputs[0], target.name, target.port or inputs[0])

    def _add(self, link: Link | None) -> None:
        workspace = self._workspace
        if link:
            self.rewire(edits.add_wire(workspace.text, workspace.outline, link))

    async def _pick(self, title: str, links: list[Link]) -> Link | None:
        ordered = sorted(links, key=lambda link: link.port == "after")
        return await self._host.ask(Picker(title, list(map(self._choice, ordered))))

    def _choice(self, link: Link) -> Choice[Link]:
        entity = self._workspace.outline.entity_of(link)
        label = f"{link.source}.{link.output} → {link.target}.{link.port}"
        note = entity.entity_type if entity else ""
        if link.port == "after":
            return Choice(link, label, note, "Ordering only (after)", priority=-1)
        return Choice(link, label, note)


class EditController:
    """The actions that edit, rename, delete, copy and paste instances."""

    def __init__(self, workspace: Workspace, host: Host, deployment: DeployController) -> None:
        self._workspace = workspace
        self._host = host
        self._deployment = deployment

    async def edit(self) -> None:
        workspace = self._workspace
        cursor = workspace.selection.cursor
        name = cursor if cursor and cursor in workspace.added else workspace.current()
        before = LayeredBody.of(workspace, name)
        var_names = WrittenEnvironments(workspace.text).var_names
        completer = Completer(name, workspace.outline, workspace.graph, var_names)
        if edited := await self._host.ask(Form(before, partial(self._check, before), completer)):
            layers, secrets = edited
            text = layers.applied_to(workspace.text, before)
            for key, secret in secrets.items():
                if await self._may_store(key):
                    self._deployment.secrets_file().set(key, secret.reveal())
            workspace.edit(text)

    async def rename(self) -> None:
        workspace = self._workspace
        old = workspace.current()
        # A saved instance may be deployed in any environment, so it must keep its id.
        keep_id = old in workspace.document.saved_names

        def renamed_text(new: str) -> str:
            return renamed(workspace.text, old, new, workspace.outline.catalogue, keep_id=keep_id)

        if new := await self._host.ask(Prompt(f"Rename {old}", old, renamed_text)):
            text = renamed_text(new)
            outline = outline_of(text, workspace.document.path.parent)
            following = edits.with_wire_names_following(text, outline, new, old)
            if not keep_id or await self._wire_names_follow(old, new):
                text = following
            workspace.edit(text, workspace.document.now.layout.renamed(old, new))
            view_options = workspace.view_options
            if old in view_options.unfolded:
                workspace.set_view_options(
                    replace(view_options, unfolded=view_options.unfolded - {old} | {new})
                )
            workspace.select(new)

    async def extract(self) -> None:
        workspace = self._workspace
        names = self._selected_in_file() or [workspace.current()]
        if name := await self._host.ask(Prompt("The composite's name", "", check_name)):
            text = extract_composite(workspace.text, workspace.document.path, names, name)
            workspace.mark(())
            workspace.edit(text)
            workspace.select(name)
            self._host.show_message(f"Wrote {name}.yaml. No object will be replaced.")

    async def delete(self) -> None:
        workspace = self._workspace
        if workspace.selection.wire:
            await WireController(workspace, self._host).unwire()
            return
        names = self._selected_in_file() or [workspace.current()]
        workspace.edit(edits.delete_instances(workspace.text, workspace.outline, names))
        self._host.show_message(f"Deleted {', '.join(names)} from the file. Press u to undo.")

    def copy(self) -> None:
        self._host.copy_to_clipboard(self._selection_text())
        self._host.show_message(f"Copied {', '.join(self._selected_in_file())}.")

    def duplicate(self) -> None:
        self.paste(self._selection_text())

    def paste(self, clipboard: str | None = None) -> None:
        workspace = self._workspace
        if not (clipboard := clipboard or self._host.clipboard):
            raise Invalid(
                "nothing has been copied in this designer",
                "To paste from another window, use the terminal's own paste, such as ctrl+shift+v.",
            )
        bodies = edits.parse_clipboard(clipboard)
        text, names = edits.paste_instances(workspace.text, workspace.outline, bodies)
        workspace.edit(text)
        workspace.select(next(iter(names.values())))
        workspace.mark(names.values() if len(names) > 1 else ())

    async def _wire_names_follow(self, old: str, new: str) -> bool:
        """Ask whether args should use an instance's new name, which can restart pods."""
        outline = self._workspace.outline
        links = (link for link in outline.links() if link.source == old and link.port != FROM)
        users = {
            link.target
            for link in links
            if old in leaves(outline.nodes[link.target].body.get("args"))
        }
        if not users:
            return False
        body = (
            f"The args of {', '.join(sorted(users))} refer to {old}. If they refer to {new} "
            "instead, the next deploy may restart their pods."
        )
        question = Question("Update the args?", plain(body), ["Update", "Keep the name"])
        return await self._host.ask(question) == "Update"

    async def _may_store(self, secret: str) -> bool:
        """Return True if the secret is new, or if the user agrees to overwrite its value.

        Only the current environment's secrets are checked, even when the base graph is edited.
        """
        file = self._deployment.secrets_file()
        if secret not in file.names():
            return True
        body = plain(f"{file.path.name} already has {secret}. Replacing it cannot be undone.")
        question = Question("Replace the secret?", body, ["Replace", "Keep"], dangerous=True)
        return await self._host.ask(question) == "Replace"

    def _check(self, before: LayeredBody, layers: LayeredBody) -> FormCheck:
        """Validate the graph with a form's edits. Return the instance's problems and arg values."""
        workspace = self._workspace
        name = layers.name
        try:
            text = layers.applied_to(workspace.text, before)
        except Invalid as error:
            return FormCheck([Problem("", 0, error.cause, error.remedy)])
        graph, problems = workspace.document.check(workspace.environment, text)
        outline = outline_of(text)
        own = [
            problem for problem in problems if name in (problem.instance, outline.owner_of(problem))
        ]
        members = graph.declared if graph and outline.has_expressions and OPENING in text else ()
        first = next((member for member in members if member.partition("/")[0] == name), None)
        if not (graph and first):
            return FormCheck(own)
        return FormCheck(own, ResolvedArgs.of(graph, first, workspace.facts.args_of(graph, first)))

    def _selected_in_file(self) -> list[str]:
        workspace = self._workspace
        return [name for name in workspace.selected_with_folded if name in workspace.outline.nodes]

    def _selection_text(self) -> str:
        nodes = self._workspace.outline.nodes
        return "".join(
            f"{line}\n"
            for name in self._selected_in_file()
            for line in entry_lines(name, nodes[name].body, 0, as_block=True)
        )


class AddController:
    """The actions that add an instance to the graph, optionally wired to an existing one."""

    def __init__(
        self, workspace: Workspace, host: Host, canvas: Canvas, editor: EditController
    ) -> None:
        self._workspace = workspace
        self._host = host
        self._canvas = canvas
        self._editor = editor

    async def add(self, at: Point | None = None) -> None:
        await self.add_beside(None, at)

    async def add_next(self) -> None:
        """Add an instance that uses the selected one. A workload is used through its service."""
        name = self._workspace.current()
        outlets = self._workspace.cards[name].outlets
        source = outlets[0].instance if outlets else name
        await self.add_beside(PortRef(source, None, is_output=True), None)

    async def add_source(self) -> None:
        await self.add_beside(PortRef(self._workspace.current(), None, is_output=False), None)

    async def add_beside(self, beside: PortRef | None, at: Point | None) -> None:
        def fits(listing: Listing) -> bool:
            unit = listing.representative
            if beside and unit not in has_link:
                has_link[unit] = bool(self._links(beside, unit, ""))
            return has_link.get(unit, True)

        has_link: dict[type[Unit], bool] = {}
        title = "Add a unit"
        if beside:
            name = beside.name
            title += f" that uses {name}" if beside.is_output else f" for {name} to use"
        if unit := await self._choose_unit(title, fits):
            await self._add(unit, beside, at)

    async def add_of_types(self, title: str, is_offered: Callable[[str], bool]) -> None:
        """Offer some units only. An empty graph also gets a cluster."""
        workspace = self._workspace
        if unit := await self._choose_unit(title, lambda listing: is_offered(listing.type)):
            workspace.edit(edits.with_cluster(workspace.text, workspace.outline))
            await self._add(unit, None, None)

    async def _add(self, unit: type[Unit], beside: PortRef | None, at: Point | None) -> None:
        workspace = self._workspace
        if not (name := await self._choose_name(unit, beside)):
            return
        text = edits.add_instance(workspace.text, workspace.outline, name, unit)
        outline = outline_of(text, workspace.document.path.parent)
        if beside:
            text = edits.add_wire(text, outline, self._links(beside, unit, name)[0])
        # Use the frame under the mouse pointer, or else the frame of the neighbouring card.
        frame = self._canvas.scene.frame_at(at) if at else None
        if beside and not frame and not is_frame(workspace.shown.nodes[beside.name]):
            frame = next(iter(workspace.diagram.enclosing_frames(beside.name)), None)
        frames = [card.name for card in workspace.cards.values() if card.is_frame]
        outermost = [name for name in frames if not workspace.cards[name].frame]
        if frame := frame or (outermost[0] if len(outermost) == 1 else None):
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

    async def _choose_unit(self, title: str, fits: Callable[[Listing], bool]) -> type[Unit] | None:
        catalogue = self._workspace.outline.catalogue
        async with self._host.key_lock:
            listed = await in_thread(lambda: sorted(filter(fits, catalogue.listings()), key=_rank))
        chosen = await self._host.ask(Picker(title, list(map(_unit_choice, listed))))
        return catalogue.unit(chosen) if chosen else None

    async def _choose_name(self, unit: type[Unit], beside: PortRef | None) -> str | None:
        workspace = self._workspace
        default_name = _DEFAULT_NAMES.get(unit.unit_type, unit.unit_type.rpartition(".")[2])
        if default_name == "provider":
            default_name = unit.unit_type.partition(".")[0]
        if beside and beside.is_output and default_name == "service":
            default_name = f"{beside.name}-service"
        fresh = edits.unique_name(default_name, edits.names_in_use(workspace.outline))

        def check(name: str) -> None:
            edits.add_instance(workspace.text, workspace.outline, name, unit)

        return await self._host.ask(Prompt("Instance name", fresh, check))

    def _links(self, beside: PortRef, unit: type[Unit], name: str) -> list[Link]:
        """Return the possible wires between a new instance and the port `beside`, best first."""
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
        return any(
            problem.instance == name and problem.path[:1] == ("args",) for problem in problems
        )


def _placed(text: str, name: str, frame: str, folder: Path) -> str:
    """Wire a new instance to the cluster or namespace `frame`, unless it already has one."""
    outline = outline_of(text, folder)
    is_placed = frames_of(outline)[name] or any(
        link.port in PLACEMENT_PORTS for link in outline.nodes[name].links
    )
    if is_placed or not edits.placement_link(outline, name, frame):
        return text
    return edits.move_into_frame(text, outline, [name], frame)


def _rank(listing: Listing) -> tuple[bool, bool, str, bool, bool]:
    """Return the sort key for the unit picker: by category, then units without inputs first.

    "Start here" is the first category, and the automatic "More from …" categories are last.
    """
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
