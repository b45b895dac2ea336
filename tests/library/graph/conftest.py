from textwrap import dedent

import pytest

from stackwire import load


@pytest.fixture
def graph_of(tmp_path):
    """Loads a text of format 2, whose own first line is line 3. Other files go by their stems."""

    def graph_of(text, environment="default", vars=None, **files):
        for stem, content in files.items():
            (tmp_path / f"{stem}.yaml").write_text(dedent(content).lstrip("\n"))
        (tmp_path / "graph.yaml").write_text("format: 2\nname: g\n" + dedent(text).lstrip("\n"))
        return load(tmp_path, environment, vars=vars)

    return graph_of
