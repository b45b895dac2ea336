"""A catalogue belongs to a graph, and a type name to one class."""

import subprocess
import sys
from importlib import import_module
from secrets import token_hex

import pytest

from stackwire import Claim, Entity, GraphError, load
from stackwire.catalogue.catalogue import Catalogue
from stackwire_engine import Engine
from stackwire_engine.session.code_digest import CodeDigests
from stackwire_engine.testing import simulate
from tests.support.project import REPOSITORY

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


def graph_of_modules(folder, **modules):
    for path, text in modules.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{path}.py").write_text(f"import stackwire\n{text}\n")
    listed = ", ".join(f"{path}.py" for path in modules)
    (folder / "graph.yaml").write_text(f"{{format: 1, name: g, modules: [{listed}]}}")
    return load(folder)


def test_one_graph_cannot_have_two_modules_of_one_name(tmp_path):
    with pytest.raises(GraphError, match="another module is already named 'twin'"):
        graph_of_modules(tmp_path, **{"a/twin": "", "b/twin": ""})


def test_nor_one_entity_type_in_two_folders(tmp_path):
    entity = "class E(stackwire.Entity, type='own.twice'): ..."
    with pytest.raises(GraphError, match="defined by both first:E and second:E"):
        graph_of_modules(tmp_path, **{"a/first": entity, "b/second": entity})


def test_a_graph_that_takes_a_built_in_type_is_blamed_and_harms_no_other(tmp_path):
    (tmp_path / "taker.py").write_text(
        "import stackwire\nclass E(stackwire.Entity, type='k8s.cluster'): ..."
    )
    (tmp_path / "graph.yaml").write_text("{format: 1, name: g, modules: [taker.py]}")
    script = f"""
import stackwire
try:
    stackwire.load({str(tmp_path)!r})
except stackwire.GraphError as error:
    print(error)
print(stackwire.load({str(REPOSITORY / "examples/hello")!r}).name)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "'k8s.cluster' is defined by both" in said
    assert said.endswith("\nhello\n")


def test_a_module_that_a_test_has_imported_keeps_no_other_graph_out(tmp_path, monkeypatch):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    (tmp_path / "one/graph.yaml").write_text("{format: 1, name: one}")
    (tmp_path / "one/imported_first.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path / "one")
    import_module("imported_first")
    assert graph_of_modules(tmp_path / "two", imported_first="").name == "g"
