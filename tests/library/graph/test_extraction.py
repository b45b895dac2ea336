"""Moving instances into a composite changes nothing that is deployed."""

import pytest

from stackwire import Invalid, load
from stackwire.graph.extraction import extract_composite

GRAPH = """\
format: 2
name: g
vars: {tag: stable}
defaults: {inputs: {cluster: cluster}}
instances:
  cluster: {unit: k8s.existing-cluster}
  # Has the orders.
  db: {unit: postgres.server}  # Keep it small.
  orders: {unit: postgres.database, inputs: {server: db}}
  api:
    unit: k8s.workload
    inputs: {connections: [orders]}
    args: {image: "busybox:${{ vars.tag }}", ports: {http: 80}, service: {}}
  front:
    unit: k8s.workload
    inputs: {services: [api.service]}
    args: {image: busybox, env: {API: {service: api}, DB: "${{ from.orders.connection.host }}"}}
exports: {api: api.service}
environments:
  prod:
    vars: {tag: "2"}
    instances: {api: {args: {replicas: 3}}}
"""


def deployed(project, environment):
    instances = load(project.folder, environment).instances.values()
    return {each.id: (each.unit, getattr(each.args, "replicas", None)) for each in instances}


@pytest.mark.parametrize("names", [["db", "orders"], ["api"], ["db", "orders", "api", "front"]])
def test_the_instances_keep_their_ids_in_every_environment(project, names):
    project.put("graph.yaml", GRAPH)
    before = [deployed(project, environment) for environment in ("default", "prod")]
    project.put(
        "graph.yaml", extract_composite(GRAPH, project.folder / "graph.yaml", names, "part")
    )
    assert [deployed(project, environment) for environment in ("default", "prod")] == before
    both = b"".join(project.files().values()).decode()
    assert [both.count(words) for words in ("# Has the orders.", "# Keep it small.")] == [1, 1]
    assert {f"part/{name}" for name in names} <= load(project.folder).instances.keys()


@pytest.mark.parametrize(
    ("names", "name", "words"),
    [
        (["db", "api"], "part", "between"),
        (["db"], "front", "another name"),
        (["db"], "../x", "name"),
    ],
)
def test_a_refused_extraction_leaves_no_file(project, names, name, words):
    project.put("graph.yaml", GRAPH)
    with pytest.raises(Invalid, match=words):
        extract_composite(GRAPH, project.folder / "graph.yaml", names, name)
    assert [file.name for file in project.files()] == ["graph.yaml"]


def test_after_an_undo_only_the_same_composite_may_use_the_file(project):
    project.put("graph.yaml", GRAPH)
    path = project.folder / "graph.yaml"
    first = extract_composite(GRAPH, path, ["api"], "part")
    assert extract_composite(GRAPH, path, ["api"], "part") == first
    with pytest.raises(Invalid, match="exists already"):
        extract_composite(GRAPH, path, ["db"], "part")
