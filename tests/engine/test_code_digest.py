import sys
from importlib import import_module

import pytest

from stackwire_engine.session.code_digest import CodeDigests

FILES = {
    "__init__.py": "",
    "declared.py": (
        "import stackwire\nclass A(stackwire.Unit, type='acme.a', program='acme.program:run'): "
        "...\n"
    ),
    "program.py": "def run(ctx):\n    from . import (\n        helper,\n    )\n",
    "helper.py": "import acme.deep as deep\n",
    "deep.py": "",
    "unrelated.py": "",
}


@pytest.mark.parametrize(
    "edited", ["declared.py", "program.py", "helper.py", "deep.py", "unrelated.py"]
)
def test_covers_what_a_unit_imports_and_nothing_else(tmp_path, monkeypatch, edited):
    (tmp_path / "acme").mkdir()
    for name, text in FILES.items():
        (tmp_path / "acme" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("acme", "acme.declared"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    unit = import_module("acme.declared").A
    before = CodeDigests().of(unit)
    (tmp_path / "acme" / edited).write_text(FILES[edited] + "# edited\n")
    assert (CodeDigests().of(unit) == before) == (edited == "unrelated.py")
