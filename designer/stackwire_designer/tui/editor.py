"""The actions that change the document."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.text import Text

from stackwire import Invalid, Problem, Unit
from stackwire._catalogue import find_unit, loadable_units
from stackwire._graph.rename import renamed
from stackwire._graph.writing import entry_lines
from stackwire_designer.layout import COLUMN_PITCH, Point, free_spot, layered
from stackwire_designer.tui.canvas.widget import Canvas, PortAt
from stackwire_designer.tui.dialogs import Choice, Picker, Prompt, Question, plain
from stackwire_designer.tui.forms.screen import Body, Form
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.outline import Link, Outline, outline_of
from stackwire_designer.tui.threads import in_thread

if TYPE_CHECKING:
    from stackwire_designer.tui.app import Designer

_USUAL_NAMES = {"k8s.existing-cluster": "cluster", "k8s.workload": "web", "k8s.http-route": "site"}
_CATEGORIES = {
    "Start here": ("k8s.existing-cluster", "k8s.workload", "k8s.service", "k8s.http-route"),
    "Configuration and storage": (
        "k8s.namespace",
        "k8s.config-map",
        "k8s.secret",
        "k8s.volume",
        "k8s.service-account",
    ),
    "Traffic and TLS": (
        "k8s.gateway",
        "k8s.tcp-route",
        "k8s.network-policy",
        "k8s.certificate",
        "k8s.tls-issuer",
        "traefik.middleware",
    ),
}
_NEW_CARD_HEIGHT = 6


class Editor:
    def __init__(self, app: Designer) -> None:
        self._app, self._document, self._canvas = app, app.document, app.canvas
        self._is_asking = False

    async def add(self, at: Point | None = None) -> None:
        await self._add(None, at)

    async def add_next(self) -> None:
        await self._add(PortAt(self._current, None, is_output=True), None)

    async def add_source(self) -> None:
        await self._add(PortAt(self._current, None, is_output=False), None)

    async def edit(self) -> None:
        name = self._current
        node = self._outline.nodes[name]

        def check(body: Body) -> list[Problem]:
            try:
                text = edits.with_body(self._text, name, body)
            except Invalid as error:
                return [Problem("", 0, error.cause, error.remedy)]
            outline = outline_of(text)
            return [
                each
                for each in self._document.check(self._app.environment, text)[1]
                if outline.owner_of(each) == name
            ]

        if edited := await self._app.push_screen_wait(
            Form(name, node.unit or find_unit(node.unit_type), node.body, check)
        ):
            text = edits.with_body(self._text, name, edited.body)
            for key, secret in edited.secrets.items():
                self._app.operator.secrets_file().set(key, secret.reveal())
            self._change(text)

    async def wire(self) -> None:
        name, outline = self._current, self._outline
        links = [
            *edits.possible_links(outline, name, outgoing=True),
            *edits.possible_links(outline, name, outgoing=False),
        ]
        await self._wire_one_of(links, f"Wire {name}", always_ask=True)

    async def drop_wire(self, drop: Canvas.Dropped) -> None:
        if drop.end is None:
            await self._add(drop.start, drop.at)
            return
        end = (
            drop.end
            if drop.end.is_output != drop.start.is_output
            else PortAt(drop.end.name, None, not drop.start.is_output)
        )
        source, target = (drop.start, end) if drop.start.is_output else (end, drop.start)
        units = [self._unit_of(each.name) for each in (source, target)]
        pairs = [
            pair
            for pair in edits.fitting_ports(*units)
            if source.port in (None, pair[0]) and target.port in (None, pair[1])
        ]
        links = [
            Link(source.name, output, target.name, port)
            for output, port in pairs
            if port != "after" or target.port
        ]
        valid = [link for link in links if not edits.refusal(self._outline, link)]
        if not valid:
            outputs, inputs = (
                list(units[0].output_ports),
                self._canvas.scene.cards[target.name].inputs,
            )
            if not (outputs and inputs):
                raise Invalid(
                    f"{target.name} has no inputs" if outputs else f"{source.name} has no outputs"
                )
            tried = (
                links[0]
                if links
                else Link(
                    source.name, source.port or outputs[0], target.name, target.port or inputs[0]
                )
            )
            raise Invalid(f"Not wired: {edits.refusal(self._outline, tried)}")
        await self._wire_one_of(valid, "Which ports?", always_ask=False)

    async def unwire(self) -> None:
        link = self._canvas.emphasis.wire
        if link is None:
            name = self._current
            own = [each for each in self._outline.links() if name in (each.source, each.target)]
            link = await self._app.push_screen_wait(
                Picker("Remove a wire", [self._choice(each) for each in own])
            )
        if link:
            self._change(edits.unwired(self._text, self._outline, link))

    async def rename(self) -> None:
        old = self._current
        # Other environments' state is not in view, so only a name that was never saved is surely not deployed.
        keep_id = old in self._document.saved_names

        def attempt(new: str) -> str:
            return renamed(self._text, old, new, keep_id=keep_id)

        if new := await self._app.push_screen_wait(Prompt(f"Rename {old}", old, attempt)):
            self._change(attempt(new), {new: self._canvas.positions[old]}, select=new)

    async def delete(self) -> None:
        if self._canvas.emphasis.wire:
            await self.unwire()
            return
        names = [name for name in self._canvas.selection if name in self._outline.nodes] or [
            self._current
        ]
        self._change(edits.deleted(self._text, self._outline, names))
        self._app.say(f"Deleted {', '.join(names)} from the file. u undoes it.")

    def copy(self) -> None:
        self._app.copy_to_clipboard(self._selection_text())
        self._app.say(f"Copied {', '.join(self._canvas.selection)}.")

    def duplicate(self) -> None:
        self.paste(self._selection_text())

    def paste(self, clipboard: str | None = None) -> None:
        text, names = edits.pasted(
            self._text, self._outline, edits.bodies_in(clipboard or self._app.clipboard)
        )
        places: dict[str, Point] = {}
        for old, new in names.items():
            if old in self._canvas.scene.cards:
                places[new] = self._free_spot(self._canvas.positions[old], places)
        self._change(text, places, select=next(iter(names.values())))
        self._canvas.emphasis.marked = set(names.values()) if len(names) > 1 else set()

    def undo(self) -> None:
        self._app.edited() if self._document.undo() else self._app.say("There is nothing to undo.")

    def redo(self) -> None:
        self._app.edited() if self._document.redo() else self._app.say("There is nothing to redo.")

    def lay_out(self) -> None:
        scene = self._canvas.scene
        heights = {name: card.full_height for name, card in scene.cards.items()}
        self._change(
            self._text, layered(heights, [(link.source, link.target) for link in scene.links])
        )
        self._canvas.fit(smallest=1)

    def save(self) -> None:
        self._document.save()
        self._app.describe()
        self._app.say(f"Saved {self._document.path.name}.")

    def watch_file(self) -> None:
        if (
            len(self._app.screen_stack) == 1
            and not self._is_asking
            and self._document.changed_on_disk()
        ):
            self._is_asking = True
            self._app.attempt(self._follow_file())

    async def _follow_file(self) -> None:
        try:
            body = plain(
                "The file was changed outside, and you have unsaved edits.\nIf you reload, undo brings them back."
            )
            question = Question(self._document.path.name, body, ["Reload", "Keep mine"])
            if (
                self._document.has_unsaved_text
                and await self._app.push_screen_wait(question) != "Reload"
            ):
                self._document.keep_own_version()
            else:
                self._document.reload()
            self._app.edited()
        finally:
            self._is_asking = False

    @property
    def _text(self) -> str:
        return self._document.now.text

    @property
    def _outline(self) -> Outline:
        return self._document.outline

    @property
    def _current(self) -> str:
        if self._canvas.cursor not in self._outline.nodes:
            raise Invalid(
                "It has left the file." if self._canvas.cursor else "Select a card first."
            )
        return str(self._canvas.cursor)

    def _unit_of(self, name: str) -> type[Unit]:
        if name not in self._outline.nodes:
            raise Invalid(f"{name} has left the file.")
        return find_unit(self._outline.nodes[name].unit_type)

    def _change(
        self, text: str, places: dict[str, Point] | None = None, select: str | None = None
    ) -> None:
        self._document.change(text, self._document.now.positions | (places or {}))
        self._app.edited(select)

    async def _add(self, beside: PortAt | None, at: Point | None) -> None:
        def fitting(unit: type[Unit]) -> list[tuple[str, str]]:
            assert beside
            known = self._unit_of(beside.name)
            pairs = (
                edits.fitting_ports(known, unit)
                if beside.is_output
                else edits.fitting_ports(unit, known)
            )
            return [
                pair
                for pair in pairs
                if beside.port in (None, pair[not beside.is_output])
                and (pair[1] != "after" or beside.port == "after")
            ]

        async with self._app.type_ahead.pause:
            units = await in_thread(_all_units)
        title = (
            "Add a unit"
            if not beside
            else f"Add a unit that reads {beside.name}"
            if beside.is_output
            else f"Add a unit for {beside.name} to read"
        )
        choices = [_unit_choice(unit) for unit in units if not beside or fitting(unit)]
        if not (unit := await self._app.push_screen_wait(Picker(title, choices))):
            return
        usual = _USUAL_NAMES.get(unit.unit_type, unit.unit_type.rpartition(".")[2])
        if beside and beside.is_output and usual == "service":
            usual = f"{beside.name}-service"
        prompt = Prompt(
            "Its name",
            edits.fresh_name(usual, edits.names_in_use(self._outline)),
            self._adding(unit),
        )
        if not (name := await self._app.push_screen_wait(prompt)):
            return
        text = self._adding(unit)(name)
        if beside:
            output, port = fitting(unit)[0]
            link = (
                Link(beside.name, output, name, port)
                if beside.is_output
                else Link(name, output, beside.name, port)
            )
            text = edits.wired(text, outline_of(text), link)
            x, y = self._canvas.positions[beside.name]
            at = at or (x + COLUMN_PITCH * (1 if beside.is_output else -1), y)
        view = self._canvas.view
        self._change(
            text,
            {name: self._free_spot(at or self._canvas.to_world((view.left + 3, view.top + 2)), {})},
            select=name,
        )
        problems = self._document.check(self._app.environment)[1]
        lacks_args = any(
            self._outline.owner_of(each) == name and "is required" in each.cause
            for each in problems
        )
        if lacks_args or "hosts" in unit.Args.model_fields:
            await self.edit()

    def _adding(self, unit: type[Unit]) -> Callable[[str], str]:
        return lambda name: edits.added(self._text, self._outline, name, unit)

    def _free_spot(self, wanted: Point, also: dict[str, Point]) -> Point:
        heights = {name: card.full_height for name, card in self._canvas.scene.cards.items()}
        taken = {name: self._canvas.positions[name] for name in heights} | also
        return free_spot(
            wanted, _NEW_CARD_HEIGHT, taken, heights | dict.fromkeys(also, _NEW_CARD_HEIGHT)
        )

    async def _wire_one_of(self, links: list[Link], title: str, *, always_ask: bool) -> None:
        link: Link | None = links[0] if links else None
        is_clear = link and (
            len(links) == 1 or self._unit_of(link.target).input_ports[link.port].required
        )
        if always_ask or not is_clear:
            ordered = sorted(links, key=lambda each: each.port == "after")
            link = await self._app.push_screen_wait(
                Picker(title, [self._choice(each) for each in ordered])
            )
        if link:
            self._change(edits.wired(self._text, self._outline, link))

    def _choice(self, link: Link) -> Choice[Link]:
        entity = self._outline.entity_of(link)
        label = f"{link.source}.{link.output} → {link.target}.{link.port}"
        note, only_orders = entity.entity_type if entity else "", link.port == "after"
        return Choice(link, label, note, "Only to run after" * only_orders, priority=-only_orders)

    def _selection_text(self) -> str:
        bodies = {
            name: self._outline.nodes[name].body
            for name in self._canvas.selection
            if name in self._outline.nodes
        }
        return "".join(
            f"{line}\n"
            for name, body in bodies.items()
            for line in entry_lines(name, body, 0, as_block=True)
        )


def _all_units() -> list[type[Unit]]:
    listed = [each for types in _CATEGORIES.values() for each in types]
    return sorted(
        loadable_units(),
        key=lambda unit: listed.index(unit.unit_type) if unit.unit_type in listed else len(listed),
    )


def _unit_choice(unit: type[Unit]) -> Choice[type[Unit]]:
    doc = " ".join((unit.__doc__ or "").split())

    def details() -> Text:
        ports = f"in: {', '.join(unit.input_ports) or 'nothing'}\nout: {', '.join(unit.output_ports) or 'nothing'}"
        return Text("\n").join([plain(doc), plain(ports, "dim")])

    category = next(
        (name for name, types in _CATEGORIES.items() if unit.unit_type in types),
        f"More from {unit.unit_type.partition('.')[0]}",
    )
    summary = (unit.__doc__ or "").partition("\n")[0]
    return Choice(
        unit, unit.unit_type, summary, category, details, priority=category == "Start here"
    )
