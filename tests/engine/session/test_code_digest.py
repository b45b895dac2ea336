"""A unit reruns for its own code and data, and for nothing else."""

from importlib import import_module
from secrets import token_hex

import pytest

from stackwire import load
from stackwire.k8s import NamespaceUnit
from stackwire_engine.session.code_digest import CodeDigests

PACK = {
    "__init__.py": "from PACK.declared import A\nfrom PACK.unrelated import B\n",
    "declared.py": (
        "import stackwire\nclass A(stackwire.Unit, type='acme.a', program='PACK.program:run'): "
        "...\n"
    ),
    "program.py": (
        "from PACK import A\ndef run(ctx):\n    from . import (\n        helper,\n    )\n"
    ),
    "helper.py": (
        "import PACK.deep as deep\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
        "PAGE = HERE / 'page.html'\ndef chart(name): return HERE / 'charts' / name\n"
    ),
    "deep.py": "",
    "unrelated.py": "B = __file__ + 'others.txt' if False else 'others.txt', 'theirs/a.txt'\n",
    "page.html": "",
    "charts/web/values.yaml": "",
    "named-by-nobody.txt": "",
    "others.txt": "",
    "theirs/b.txt": "",
}
NOT_ITS_OWN = ("__init__.py", "unrelated.py", "others.txt", "theirs/b.txt")

LOCAL = {
    "graph.yaml": "{format: 1, name: g, modules: [PACK.py], instances: {a: {unit: local.a}}}\n",
    "PACK.py": (
        "import stackwire, PACK_words\nfrom pathlib import Path\n"
        "class A(stackwire.Unit, type='local.a'): ...\n"
        "def program(ctx): return Path(__file__).with_name('page.html'), '*.sql'\n"
    ),
    "PACK_words.py": "def more(here, n): return here / 'motd.txt', f'{n}.cfg', 'tpl/job.py'\n",
    "motd.txt": "",
    "any.cfg": "",
    "tpl/job.py": "",
    "page.html": "",
    "schema.sql": "",
    "notes.txt": "",
}


def write(folder, files, name):
    for path, text in files.items():
        file = folder / path.replace("PACK", name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text.replace("PACK", name))


def reruns(unit, file):
    before = CodeDigests().of(unit)
    file.write_text(f"{file.read_text()}# edited\n")
    return CodeDigests().of(unit) != before


@pytest.mark.parametrize("edited", PACK)
def test_in_a_package(tmp_path, monkeypatch, edited):
    name = f"acme_{token_hex(4)}"
    write(tmp_path / name, PACK, name)
    monkeypatch.syspath_prepend(tmp_path)
    assert reruns(import_module(name).A, tmp_path / name / edited) == (edited not in NOT_ITS_OWN)


@pytest.mark.parametrize("edited", LOCAL)
def test_beside_a_graph(tmp_path, edited):
    name = f"units_{token_hex(4)}"
    write(tmp_path, LOCAL, name)
    unit = load(tmp_path).instances["a"].unit
    is_its_own = edited not in ("graph.yaml", "notes.txt")
    assert reruns(unit, tmp_path / edited.replace("PACK", name)) == is_its_own


@pytest.mark.parametrize("taken", ["from PACK import LIMIT", "from PACK.limits import LIMIT"])
def test_a_package_that_computes_is_code_too(tmp_path, monkeypatch, taken):
    name = f"acme_{token_hex(4)}"
    files = {
        "__init__.py": "from PACK.limits import LIMIT\nLIMIT *= 2\n",
        "limits.py": "LIMIT = 1\n",
        "unit.py": f"import stackwire\n{taken}\nclass A(stackwire.Unit, type='acme.a'): ...\n",
    }
    write(tmp_path / name, files, name)
    monkeypatch.syspath_prepend(tmp_path)
    assert reruns(import_module(f"{name}.unit").A, tmp_path / name / "__init__.py")


def test_a_built_in_unit_depends_on_no_other_and_not_on_the_kit():
    modules = set(CodeDigests().files_of(NamespaceUnit))
    assert {"stackwire.k8s.namespace", "stackwire_units.k8s.namespace"} <= modules
    assert [each for each in modules if ".kit" in each or each.count(".") < 2] == []
    assert modules.isdisjoint({"stackwire.k8s.workload", "stackwire_units.k8s.storage"})
