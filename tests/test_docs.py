import re

import pytest

from scripts.reference import pages
from stackwire import load
from tests.support.project import REPOSITORY


def test_the_manuals_unit_test_passes():
    [snippet] = re.findall(
        r"## Testing a unit\n\n```python\n(.*?)```", (REPOSITORY / "docs/python.md").read_text(), re.DOTALL
    )
    exec(snippet)


def test_generated_pages_are_current():
    assert [path.name for path, text in pages().items() if path.read_text() != text] == [], "run `make docs`"


@pytest.mark.parametrize(
    "page", [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_graphs_in_the_manual_are_valid_and_links_lead_somewhere(page, tmp_path):
    text = page.read_text()
    for graph in re.findall(r"```yaml\n(format: 1\n.*?)```", text, re.DOTALL):
        (tmp_path / "graph.yaml").write_text(graph)
        assert load(tmp_path).instances
    assert [link for link in re.findall(r"\]\((?!https?:)([^)#]+)", text) if not (page.parent / link).exists()] == []
