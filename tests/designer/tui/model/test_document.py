"""Seeded properties of editing and of routing."""

import random
from contextlib import suppress
from itertools import pairwise

import pytest

from stackwire import Invalid
from stackwire.catalogue.catalogue import Catalogue
from stackwire.document.editing import with_value
from stackwire.graph.rename import renamed
from stackwire_designer.layout import layered
from stackwire_designer.tui.canvas.router import Router
from stackwire_designer.tui.canvas.scene import ZOOMS, Scene
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.cards import Rect, cards_of
from stackwire_designer.tui.model.document import Document
from tests.support.project import REPOSITORY

EXAMPLES = [
    (REPOSITORY / f"examples/{name}/graph.yaml").read_text() for name in ("hello", "three-tier")
]


def random_edit(rng, document):
    text = document.now.text
    outline = document.outline
    fresh = edits.fresh_name("node", edits.names_in_use(outline))
    if not outline.nodes:
        return edits.added(text, outline, fresh, Catalogue().unit("k8s.workload"))
    node = rng.choice(list(outline.nodes.values()))
    possible = list(edits.possible_links(outline, node.name, outgoing=True))
    value = rng.choice([None, "no", "a: b\nc", ["x" * 70] * 2, {"k": {"deep": "1.10"}}])
    choices = [
        lambda: edits.added(
            text, outline, fresh, Catalogue().unit(rng.choice(Catalogue().types()))
        ),
        lambda: edits.deleted(text, outline, [node.name]),
        lambda: edits.pasted(text, outline, {node.name: node.body})[0],
        lambda: renamed(text, node.name, fresh, outline.catalogue, keep_id=True),
        lambda: edits.with_body(
            text,
            node.name,
            with_value(node.body, ("args", rng.choice(["env", "image", "x"])), value),
        ),
        *[lambda: edits.wired(text, outline, rng.choice(possible))] * 2 * bool(possible),
        *[lambda: edits.unwired(text, outline, rng.choice(node.links))] * bool(node.links),
    ]
    return rng.choice(choices)()


@pytest.mark.parametrize("seed", range(12))
def test_any_edits_once_undone_restore_the_file_byte_for_byte(tmp_path, seed):
    rng = random.Random(seed)
    file = tmp_path / "graph.yaml"
    original = (
        rng.choice(EXAMPLES)
        .replace("\n", rng.choice(["\n", "\r\n"]))
        .encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    )
    file.write_bytes(original)
    document = Document(file)
    for _ in range(15):
        document.change(random_edit(rng, document))
        assert document.outline.is_readable
    document.save()
    edited = file.read_bytes()
    assert edited != original
    for step, expected in ((document.undo, original), (document.redo, edited)):
        while step():
            pass
        document.save()
        assert file.read_bytes() == expected


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("zoom", ZOOMS, ids=lambda zoom: zoom.name)
def test_laid_out_cards_never_overlap_and_wires_are_orthogonal_and_go_round_them(
    tmp_path, seed, zoom
):
    rng = random.Random(seed)
    (tmp_path / "graph.yaml").write_text(EXAMPLES[1])
    document = Document(tmp_path / "graph.yaml")
    for _ in range(12):
        with suppress(Invalid):
            document.change(random_edit(rng, document))
    outline = document.outline
    cards = cards_of(document.outline)
    positions = layered(
        {name: card.full_height for name, card in cards.items()},
        [(each.source, each.target) for each in outline.links()],
    )
    scene = Scene(outline, cards, positions, zoom)
    assert all(scene.within(card.rect) == [name] for name, card in cards.items())
    routed = dict(Router(scene).visible(scene.bounds().grown(50, 50)))
    assert routed.keys() == set(scene.links)
    for link, path in routed.items():
        assert (path[0], path[-1]) == scene.ends(link)
        assert all(
            (a[0] == b[0] or a[1] == b[1]) and scene.is_clear(Rect.spanning(a, b))
            for a, b in pairwise(path)
        )
