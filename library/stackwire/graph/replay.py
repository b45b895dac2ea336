"""Reads a graph again as it once was, from a copy of its texts."""

import os

from stackwire.catalogue.references import Definition
from stackwire.contract.model import Model
from stackwire.document.nodes import YamlMap, parse
from stackwire.graph.check import GraphFile
from stackwire.graph.load import ExporterGraphs
from stackwire.graph.model import Graph, catalogue_of, particulars_of
from stackwire.graph.reader import Reader


class GraphTexts(Model):
    """What a graph is read from, apart from its units' code and definitions."""

    document: str
    composites: dict[str, str]
    """By their paths from the graph's folder."""
    outside_vars: dict[str, str]


def texts_of(graph: Graph) -> GraphTexts:
    folder = graph.path.parent.resolve()
    composites = catalogue_of(graph).composite_texts
    return GraphTexts(
        document=particulars_of(graph).text(),
        composites={os.path.relpath(path, folder): text for path, text in composites.items()},
        outside_vars=dict(particulars_of(graph).outside_vars),
    )


def replayed(texts: GraphTexts, generated: dict[str, Definition], present: Graph) -> Graph:
    """Return the graph that these texts gave. Its Python units are those of the present one."""
    folder = present.path.parent
    composites = {(folder / name).resolve(): text for name, text in texts.composites.items()}
    catalogue = catalogue_of(present).as_it_was(generated, composites)
    [root] = parse(texts.document, [])
    assert isinstance(root, YamlMap)
    for in_the_catalogue in ("modules", "sources"):
        root.values.pop(in_the_catalogue, None)
        root.keys.pop(in_the_catalogue, None)
    reader = Reader(f"<{present.path.name}, as it was>")
    exporters = ExporterGraphs((present.path,))
    file = GraphFile(reader, root, present.path, catalogue, exporters, lambda: texts.document)
    return file.replayed(present.environment, texts.outside_vars)
