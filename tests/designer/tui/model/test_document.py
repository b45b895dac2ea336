"""Seeded properties of editing and of routing."""

import json
import os
import random
from contextlib import suppress
from itertools import pairwise

import pytest
import yaml

from stackwire import Invalid
from stackwire.catalogue.catalogue import Catalogue
from stackwire.document.editing import set_in_text, with_value
from stackwire.graph.rewrite import renamed
from stackwire_designer.tui.canvas.geometry import ZOOMS, Rect
from stackwire_designer.tui.canvas.layout import Scene
from stackwire_designer.tui.canvas.router import Router
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.diagram import Diagram, ViewOptions
from stackwire_designer.tui.model.document import Document
from stackwire_engine.system import ProcessId
from tests.support.project import REPOSITORY

EXAMPLES = [
    (REPOSITORY / f"examples/{name}/graph.yaml").read_text() for name in ("hello", "three-tier")
]


def random_edit(rng, document):
    text = document.now.text
    outline = document.outline
    fresh = edits.unique_name("node", edits.names_in_use(outline))
    if not outline.nodes:
        return edits.add_instance(text, outline, fresh, Catalogue().unit("k8s.workload"))
    node = rng.choice(list(outline.nodes.values()))
    possible = list(edits.possible_links(outline, node.name, outgoing=True))
    value = rng.choice([None, "no", "a: b\nc", ["x" * 70] * 2, {"k": {"deep": "1.10"}}])
    choices = [
        lambda: edits.add_instance(
            text, outline, fresh, Catalogue().unit(rng.choice(Catalogue().types()))
        ),
        lambda: edits.delete_instances(text, outline, [node.name]),
        lambda: edits.paste_instances(text, outline, {node.name: node.body})[0],
        lambda: renamed(text, node.name, fresh, outline.catalogue, keep_id=True),
        lambda: edits.with_body(
            text,
            node.name,
            with_value(node.body, ("args", rng.choice(["env", "image", "x"])), value),
        ),
        *[lambda: edits.add_wire(text, outline, rng.choice(possible))] * 2 * bool(possible),
        *[lambda: edits.remove_wire(text, outline, rng.choice(node.links))] * bool(node.links),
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
def test_laid_out_cards_never_overlap_and_wires_are_orthogonal_and_go_round_them(tmp_path, seed):
    rng = random.Random(seed)
    (tmp_path / "graph.yaml").write_text(EXAMPLES[1])
    document = Document(tmp_path / "graph.yaml")
    for _ in range(12):
        with suppress(Invalid):
            document.change(random_edit(rng, document))
    diagram = Diagram(document.outline, {}, ViewOptions())
    stubs = []
    for zoom in ZOOMS:
        scene = Scene(diagram, zoom, {}, (160, 46))
        cards = scene.cards.keys() - scene.frames
        assert all(scene.within(scene.rects[name]) == [name] for name in cards)
        routed = {
            line: path
            for line, path in Router(scene, diagram.lines).visible(scene.bounds())
            if path
        }
        stubs.append(len(diagram.lines) - len(routed))
        for line, path in routed.items():
            assert (path[0], path[-1]) == (scene.start_of(line), scene.end_of(line))
            for a, b in pairwise(path):
                assert a[0] == b[0] or a[1] == b[1]
                assert not scene.within(Rect.spanning(a, b))
    assert 0 in stubs[1:], "the canvas opens at a zoom that has room for every wire"


@pytest.mark.parametrize("name", ["migration", "worker"])
@pytest.mark.parametrize("key", ["image", "replicas"])
def test_an_edit_beside_an_anchor_is_that_instances_alone_and_keeps_the_merge(name, key):
    text = (REPOSITORY / "examples/shop/graph.yaml").read_text()
    edited = set_in_text(text, ("instances", name, "args", key), 7)
    expected = yaml.safe_load(text)
    expected["instances"][name]["args"][key] = 7
    assert yaml.safe_load(edited) == expected
    assert edited.count("<<") == text.count("<<")


def test_an_edit_that_an_alias_would_spread_is_refused():
    with pytest.raises(Invalid, match="YAML anchor"):
        set_in_text("a: &shared\n  x: 1\nb: *shared\n", ("a", "x"), 2)


def test_a_draft_outlasts_another_designer_and_a_file_that_cannot_be_read(tmp_path):
    file = tmp_path / "graph.yaml"
    file.write_text(EXAMPLES[0])
    first = Document(file)
    first.change(f"# mine\n{EXAMPLES[0]}")
    first.write_draft()
    [draft] = tmp_path.glob(".stackwire/drafts/*/*")
    own = draft.read_text()
    another = {"designer": ProcessId.of(os.getppid()).model_dump()}
    draft.write_text(json.dumps(json.loads(own) | another))
    assert not Document(file).restore_draft()
    draft.write_text(own)
    file.write_bytes(b"# caf\xe9\n")
    second = Document(file)
    second.restore_draft()
    second.write_draft()
    assert draft.exists()
