"""A picture at one zoom: its cards' rectangles and ports, and what lies where."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from stackwire_designer.layout_file import Point
from stackwire_designer.tui.canvas.arranging import Arranger, Size
from stackwire_designer.tui.canvas.shapes import Zoom, shape_of
from stackwire_designer.tui.model.cards import Inlet, Line, Outlet
from stackwire_designer.tui.model.geometry import Rect
from stackwire_designer.tui.model.picture import Picture

_BUCKET_WIDTH = 32
_BUCKET_HEIGHT = 16


class Scene:
    """With `positions` the cards lie there. Without, they are laid out for the room."""

    def __init__(
        self, picture: Picture, zoom: Zoom, positions: Mapping[str, Point], room: Size
    ) -> None:
        self.picture = picture
        self.cards = picture.cards
        self.zoom = zoom
        self.shapes = {name: shape_of(card, zoom) for name, card in self.cards.items()}
        self._arranger = arranger = Arranger(picture, self.shapes)
        if positions:
            self.rects = arranger.as_put(
                {name: self.from_world(at) for name, at in positions.items()}
            )
        else:
            self.rects = arranger.filling(room) or arranger.automatic(room)

        frames = (name for name, card in self.cards.items() if card.is_frame)
        self.frames = sorted(frames, key=lambda name: len(picture.frames_round(name)))
        """From the outside in."""
        self._buckets: dict[Point, set[str]] = defaultdict(set)
        for name in self.cards.keys() - self.frames:
            self.place(name, self.rects[name])
        self._inlets: dict[str, list[Inlet]] = {}

    @property
    def positions(self) -> dict[str, Point]:
        """Where the cards are, in the terms of the full zoom."""
        return {name: self.to_world(rect.corner) for name, rect in self.rects.items()}

    def to_world(self, cell: Point) -> Point:
        return round(cell[0] / self.zoom.x_scale), round(cell[1] / self.zoom.y_scale)

    def from_world(self, point: Point) -> Point:
        return round(point[0] * self.zoom.x_scale), round(point[1] * self.zoom.y_scale)

    def place(self, name: str, rect: Rect) -> None:
        """Move a card or a frame, and nothing else."""
        if not self.cards[name].is_frame:
            for bucket in _buckets_of(self.rects[name]):
                self._buckets[bucket].discard(name)
            for bucket in _buckets_of(rect):
                self._buckets[bucket].add(name)
        self.rects[name] = rect

    def is_settled(self, moved: list[str]) -> bool:
        """Whether these cards meet no other, and their frames are still right."""
        frames = {frame for name in moved for frame in self.picture.frames_round(name)}
        if any(self._arranger.frame_round(each, self.rects) != self.rects[each] for each in frames):
            return False
        met = {each for name in moved for each in self.within(self.rects[name].grown(4, 0))}
        met |= {
            each
            for each in self.frames
            for name in moved
            if self.rects[each].meets(self.rects[name])
        }
        return met <= {*moved, *frames}

    def within(self, area: Rect) -> list[str]:
        """Return the cards in an area, without the frames."""
        near = {name for bucket in _buckets_of(area) for name in self._buckets.get(bucket, ())}
        return sorted(name for name in near if self.rects[name].meets(area))

    def frame_at(self, cell: Point) -> str | None:
        return next((each for each in self.frames[::-1] if self.rects[each].holds(cell)), None)

    def inlets(self, name: str) -> list[Inlet]:
        """Return a card's inlets from the top, in the order of their sources."""

        def height(inlet: Inlet) -> tuple[bool, int, int]:
            x, y = self.start_of(inlet.line) if inlet.line else (0, 0)
            return inlet.line is None, y, -x

        if name not in self._inlets:
            self._inlets[name] = sorted(self.cards[name].inlets, key=height)
        return self._inlets[name]

    def inlet_row(self, name: str, index: int) -> int:
        return self.rects[name].top + self.shapes[name].first_inlet + index

    def outlet_row(self, name: str, outlet: Outlet) -> int:
        index = self.cards[name].outlets.index(outlet)
        return self.rects[name].top + self.shapes[name].first_outlet + index

    def start_of(self, line: Line) -> Point:
        """Return the cell just outside its outlet."""
        return self.rects[line.source].right + 1, self.outlet_row(line.source, line.outlet)

    def end_of(self, line: Line) -> Point:
        """Return the cell just outside its inlet."""
        index = next(at for at, each in enumerate(self.inlets(line.target)) if each.line is line)
        return self.rects[line.target].left - 1, self.inlet_row(line.target, index)

    def colours(self, count: int) -> dict[Outlet, int]:
        """Number the outlets that have lines, so that those which meet at a card differ."""
        targets = defaultdict(list)
        for line in sorted(self.picture.lines, key=self.start_of):
            targets[line.outlet].append(line.target)
        colours: dict[Outlet, int] = {}
        arriving: dict[str, Counter[int]] = defaultdict(Counter)
        for at, (outlet, cards) in enumerate(targets.items()):
            in_turn = ((at + step) % count for step in range(count))
            colours[outlet] = min(
                in_turn, key=lambda each: sum(arriving[card][each] for card in cards)
            )
            for card in cards:
                arriving[card][colours[outlet]] += 1
        return colours

    def bounds(self) -> Rect:
        return Rect.around(self.rects.values())


def _buckets_of(area: Rect) -> Iterator[Point]:
    for x in range(area.left // _BUCKET_WIDTH, area.right // _BUCKET_WIDTH + 1):
        for y in range(area.top // _BUCKET_HEIGHT, area.bottom // _BUCKET_HEIGHT + 1):
            yield x, y
