"""Environments that differ, defaults, and composites in YAML."""

import pytest

from stackwire import Wire, load
from stackwire_engine.testing import simulate
from tests.support.project import REPOSITORY

SHOP = """
vars: {domain: localhost}
defaults: {inputs: {namespace: shop}, timeout: 1m}
instances:
  cluster: {unit: k8s.existing-cluster}
  shop: {unit: k8s.namespace, inputs: {cluster: cluster}}
  other: {unit: k8s.namespace, inputs: {cluster: cluster}}
  db: {unit: k8s.workload, args: {image: pg, replicas: 2}}
  placed: {unit: k8s.config-map, inputs: {cluster: cluster}}
  web:
    unit: apps.web-app
    inputs: {after: db}
    args: {image: x, ports: [80], env: {A: a, B: b}, route: {hosts: ["${{ vars.domain }}"]}}
environments:
  staging:
    vars: {domain: "${{ environment }}.example.com"}
    instances:
      web: {args: {env: {A: null, C: c}}}
  "pr-*":
    extends: staging
    instances:
      db: {enabled: false}
      web: {inputs: {namespace: other}}
  prod:
    instances:
      db: {unit: net.endpoint, args: {address: "pg.example.com:5432"}}
      web/workload: {protect: true, args: {replicas: 6}}
      backup: {unit: k8s.config-map}
"""


def test_defaults_go_to_what_is_not_placed_otherwise(graph_of):
    instances = graph_of(SHOP).instances
    assert instances["db"].inputs == {"namespace": Wire("shop", "namespace")}
    assert instances["placed"].inputs == {"cluster": Wire("cluster", "cluster")}
    assert {each.timeout for each in instances.values()} == {60}


def test_a_pattern_extends_another_environment(graph_of):
    graph = graph_of(SHOP, "pr-124")
    web = graph.declared["web"]
    assert web.args.env == {"B": "b", "C": "c"}
    assert web.args.route.hosts == ["pr-124.example.com"]
    assert web.inputs == {"namespace": Wire("other", "namespace")}
    assert "db" not in graph.instances


def test_an_environment_swaps_a_unit_adds_an_instance_and_reaches_a_child(graph_of):
    instances = graph_of(SHOP, "prod").instances
    assert instances["db"].unit.unit_type == "net.endpoint"
    assert instances["backup"].inputs == {"namespace": Wire("shop", "namespace")}
    assert (instances["web/workload"].args.replicas, instances["web/workload"].protect) == (6, True)
    assert not instances["web/service"].protect
    assert "backup" not in graph_of(SHOP, "staging").instances


PAIR = """
vars: {word: , suffix: "!"}
inputs: {first: test.note}
instances:
  a: {unit: test.note, inputs: {notes: first}, args: {text: "${{ vars.word }}${{ vars.suffix }}"}}
  b: {unit: test.note, args: {text: "${{ from.a.note.text }} ${{ from.first.text }}"}}
outputs: {last: b.note}
"""
NESTED = """
units: {my.pair: pair.yaml}
instances:
  seed: {unit: test.note, args: {text: seed}}
  pair: {unit: my.pair, inputs: {first: seed.note}, args: {word: "${{ from.seed.note.text }}"}}
outputs: {last: pair.last}
"""


def test_composites_in_yaml_nest_and_pass_values_through(graph_of):
    text = """
    units: {my.nested: nested.yaml}
    instances:
      n: {unit: my.nested}
      end: {unit: test.note, args: {text: "${{ from.n.last.text }}"}}
    """
    graph = graph_of(text, pair=PAIR, nested=NESTED)
    assert [each.id for each in graph.instances.values()] == [
        "n-seed",
        "n-pair-a",
        "n-pair-b",
        "end",
    ]
    assert simulate(graph).outputs["end"].note.text == "(seed! seed) seed"


@pytest.mark.parametrize(("environment", "tenants"), [("staging", 10), ("pr-7", 1), ("prod", 10)])
def test_the_platform_example(environment, tenants):
    graph = load(REPOSITORY / "examples/platform", environment, vars={"tag": "1.10"})
    assert sum(name.startswith("tenant/") for name in graph.declared) == tenants
    assert ("backup" in graph.instances) == (environment == "prod")
    assert ("DEBUG" in graph.instances["api"].args.env) == (environment != "prod")
    assert graph.dag.has_edge("migrate", "api")
    assert graph.instances["migrate"].args.image == "busybox:1.10"
