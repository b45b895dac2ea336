"""A catalogue belongs to a graph, and a type name to one class."""

from secrets import token_hex

import pytest

from stackwire import Claim, Entity, GraphError, load
from stackwire.catalogue.catalogue import Catalogue
from stackwire_engine import Engine
from stackwire_engine.session.code_digest import CodeDigests
from stackwire_engine.testing import simulate

UNITS = """
import stackwire
from wording import WORD

class Word(stackwire.Entity, type="own.word"):
    text: str
    FIELD: int = 1

class WordUnit(stackwire.Unit, type="own.word", lookup=LOOKUP):
    class Outputs(stackwire.Outputs):
        word: Word

def program(ctx):
    import wording
    return WordUnit.Outputs(word=Word(text=f"{WORD} {wording.WORD}"))
"""


def graph_with(folder, word, units=UNITS, lookup=False):
    folder.mkdir()
    (folder / "units.py").write_text(units.replace("FIELD", word).replace("LOOKUP", str(lookup)))
    (folder / "wording.py").write_text(f"WORD = {word!r}")
    instances = "instances: {it: {unit: own.word}}"
    (folder / "graph.yaml").write_text(f"format: 1\nname: g\nmodules: [units.py]\n{instances}")
    return load(folder)


def test_two_graphs_each_have_their_own_units_py(tmp_path):
    graphs = {word: graph_with(tmp_path / word, word) for word in ("one", "two", "three")}
    for word, graph in graphs.items():
        assert dict(simulate(graph).outputs["it"].word) == {"text": f"{word} {word}", word: 1}
        assert simulate(graph.instances["it"].unit).outputs.word.text == f"{word} {word}"
    assert "own.word" not in Catalogue().types()


def test_a_units_digest_does_not_depend_on_which_graph_came_first(tmp_path):
    first, second = (graph_with(tmp_path / token_hex(4), "same") for _ in range(2))
    digests = {CodeDigests().of(graph.instances["it"].unit) for graph in (first, second)}
    assert len(digests) == 1


@pytest.mark.cluster
@pytest.mark.parametrize("lookup", [False, True])
def test_and_both_run_in_one_process(tmp_path, lookup):
    words = ("four", "five")
    engines = [Engine(graph_with(tmp_path / word, word, lookup=lookup)) for word in words]
    for word, engine in zip(words, engines, strict=True):
        assert engine.run().ok
        assert dict(engine.outputs()["it"].word) == {"text": f"{word} {word}", word: 1}


def test_a_second_entity_of_one_type_is_a_problem_of_the_graph(tmp_path):
    twice = f'{UNITS}\nclass Other(stackwire.Entity, type="own.word"): ...\n'
    with pytest.raises(GraphError, match="is defined by both units:Word and units:Other"):
        graph_with(tmp_path / "graph", "word", twice)


@pytest.mark.parametrize("base", [Entity, Claim])
def test_a_type_name_is_taken_once(base):
    name = f"test.once-{base.__name__.lower()}"
    type("First", (base,), {}, type=name)
    with pytest.raises(TypeError, match=f"'{name}' is defined by both"):
        type("Second", (base,), {}, type=name)
