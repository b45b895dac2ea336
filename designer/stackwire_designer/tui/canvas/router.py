"""Finds orthogonal paths for wires, round the cards, and only for those that may be in view.

Wires from one output share their lanes, and so read as one that branches. Others keep off those
lanes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from stackwire_designer.layout import Point
from stackwire_designer.tui.canvas.scene import Scene
from stackwire_designer.tui.model.cards import Rect
from stackwire_designer.tui.model.links import Link

Path = tuple[Point, ...]
Net = tuple[str, str]

_DETOUR_ROWS = 40
_LANES_TRIED = 12
_APPROACH = 9


def net_of(link: Link) -> Net:
    return link.source, link.output


class Router:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._paths: dict[Link, tuple[Path, Rect]] = {}
        # By direction and by row or column: for each net, the stretches that its wires take.
        self._lanes: dict[tuple[bool, int], dict[Net, dict[Link, tuple[int, int]]]] = defaultdict(
            dict
        )

    def visible(self, view: Rect) -> Iterator[tuple[Link, Path]]:
        wide = view.grown(4, _DETOUR_ROWS)
        for link in self._scene.links:
            if link not in self._paths and Rect.spanning(*self._scene.ends(link)).meets(wide):
                self._keep(link, self._route(link))
            if link in self._paths and self._paths[link][1].meets(view):
                yield link, self._paths[link][0]

    def moved(self, names: Iterable[str]) -> None:
        """Forget the wires of these cards, and those that now run through them."""
        moved = set(names)
        rects = [self._scene.cards[name].rect for name in moved]
        for link, (path, bounds) in list(self._paths.items()):
            is_crossed = any(
                rect.meets(bounds)
                and any(rect.meets(Rect.spanning(*leg)) for leg in pairwise(path))
                for rect in rects
            )
            if is_crossed or link.source in moved or link.target in moved:
                del self._paths[link]
                for lane, _ in _stretches(path):
                    self._lanes[lane].get(net_of(link), {}).pop(link, None)

    def _keep(self, link: Link, path: Path) -> None:
        self._paths[link] = path, Rect.spanning(*path)
        for lane, stretch in _stretches(path):
            self._lanes[lane].setdefault(net_of(link), {})[link] = stretch

    def _route(self, link: Link) -> Path:
        start, end = self._scene.ends(link)
        fallback = None
        for path in self._candidates(start, end):
            if all(self._scene.is_clear(Rect.spanning(*leg)) for leg in pairwise(path)):
                if self._is_alone(link, path) and not self._points_at_a_card(path):
                    return path
                fallback = fallback or path
        return fallback or (start, (start[0] + 1, start[1]), (start[0] + 1, end[1]), end)

    def _candidates(self, start: Point, end: Point) -> Iterator[Path]:
        (x0, y0) = start
        (x1, y1) = end
        if x0 <= x1 and y0 == y1:
            yield start, end
        gap = range(x0 + 1, x1)
        for x in dict.fromkeys([*gap[:_LANES_TRIED], *gap[::-1][:_LANES_TRIED]]):
            yield start, (x, y0), (x, y1), end
        # Out to a row that is free all the way, along it, and back in.
        rows = (
            y1 + sign * step
            for step in range(1, _DETOUR_ROWS)
            for sign in ((-1, 1) if y0 <= y1 else (1, -1))
        )
        free = (y for y in rows if self._scene.is_clear(Rect.spanning((x0 + 1, y), (x1 - 1, y))))
        room = max(2, round(8 * self._scene.zoom.x_scale))
        for _, y in zip(range(4), free, strict=False):
            for out in range(1, room, 2):
                for back in range(1, room, 2):
                    yield start, (x0 + out, y0), (x0 + out, y), (x1 - back, y), (x1 - back, y1), end

    def _points_at_a_card(self, path: Path) -> bool:
        """Whether a level stretch ends just short of a card, and so is in the way of that card's
        own wires.
        """
        reach = round(_APPROACH * self._scene.zoom.x_scale)
        turns = (
            end
            for start, end in pairwise(path[:-1])
            if start[1] == end[1] and end[0] - start[0] > reach
        )
        return not all(self._scene.is_clear(Rect(x, y, x + reach, y)) for x, y in turns)

    def _is_alone(self, link: Link, path: Path) -> bool:
        """Whether a path keeps clear of other nets. Only wires into the same port may join one."""
        return not any(
            low <= other_high
            and other_low <= high
            and (other.target, other.port) != (link.target, link.port)
            for lane, (low, high) in _stretches(path)
            for net, stretches in self._lanes.get(lane, {}).items()
            if net != net_of(link)
            for other, (other_low, other_high) in stretches.items()
        )


def _stretches(path: Path) -> Iterator[tuple[tuple[bool, int], tuple[int, int]]]:
    for (x0, y0), (x1, y1) in pairwise(path):
        if y0 != y1:
            yield (True, x0), (min(y0, y1), max(y0, y1))
        elif x0 != x1:
            yield (False, y0), (min(x0, x1), max(x0, x1))
