"""Environments that differ, defaults, and composites in YAML."""

import pytest

from stackwire import GraphBuilder, GraphError, Wire, load
from stackwire.graph.model import graph_metadata_of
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


@pytest.mark.parametrize(
    ("environments", "name", "is_disposable"),
    [
        ("{}", "default", False),
        ("{}", "sandbox", True),
        ("{prod: {}}", "prod", False),
        ("{'pr-*': {disposable: true}}", "pr-7", True),
        ("{'pr-*': {disposable: true}}", "default", False),
        ("{a: {disposable: true}, b: {extends: a}}", "b", True),
        ("{a: {disposable: true}, b: {extends: a, disposable: false}}", "b", False),
        ("{a: {disposable: true}, b: {extends: a, disposable: null}}", "b", False),
        ("{sandbox: {disposable: false}}", "sandbox", False),
        ("{prod: {}, sandbox: {extends: prod}}", "sandbox", True),
        ("{prod: {disposable: false}, sandbox: {extends: prod}}", "sandbox", False),
        ("{sandbox: {}, prod: {extends: sandbox}}", "prod", False),
    ],
)
def test_which_environments_are_disposable(graph_of, environments, name, is_disposable):
    graph = graph_of(f"environments: {environments}", name)
    assert graph_metadata_of(graph).is_disposable is is_disposable


def test_a_builder_makes_an_environment_disposable_in_format_2_only(tmp_path):
    def build(number):
        builder = GraphBuilder("shop", folder=tmp_path, format=number)
        builder.extend(environments={"pr-*": {"disposable": True}})
        return builder.build("pr-7")

    assert graph_metadata_of(build(2)).is_disposable
    with pytest.raises(GraphError, match="stackwire upgrade"):
        build(1)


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


LOOP = """
vars: {base: {a: , b: , demo: }, items: "${{ vars.base }}"}
defaults: {protect: true}
instances:
  t:
    unit: test.note
    for_each: ${{ vars.items }}
    protect:
    args: {text: usual}
environments:
  staging: {vars: {items: {demo: null}}}
  prod:
    extends: staging
"""


@pytest.mark.parametrize(
    ("said", "texts"),
    [
        ("vars: {items: {demo: null, a: , c: }}", {"a": "usual", "b": "usual", "c": "usual"}),
        (
            "vars:\n    defaults:\n    instances: {t: {args: , for_each: }}",
            dict.fromkeys("ab", "usual"),
        ),
        ("instances: {t/a: {args: {text: own}}, t: {args: {text: all}}}", {"a": "own", "b": "all"}),
        ("instances: {t/a: {enabled: false}, 't/*': {enabled: true}}", {"b": "usual"}),
        ("instances: {t: {for_each: []}, 't/*': {args: {text: all}}}", {}),
    ],
)
def test_nulls_blanks_and_the_order_of_overrides(graph_of, said, texts):
    instances = graph_of(f"{LOOP}    {said}", "prod").instances.values()
    assert {each.id[2:]: each.args.text for each in instances} == texts
    assert all(each.protect for each in instances)


def test_an_environment_takes_a_default_away_or_imports_another_way(graph_of):
    text = """
    vars: {tag: dev}
    imports: {team: {backend: "s3://x", name: team, environment: prod}}
    instances: {a: {unit: test.note, inputs: {notes: team.note}, args: {text: "${{ vars.tag }}"}}}
    environments: {ci: {vars: {tag: null}, imports: {team: {graph: other.yaml}}}}
    """
    other = "format: 2\nname: o\ninstances: {a: {unit: test.note}}\nexports: {note: a.note}"
    graph = graph_of(text, "ci", {"tag": "7"}, other=f"{other}\nenvironments: {{prod: }}")
    assert list(graph_metadata_of(graph).vars) == ["tag"]
    source = graph.instances["team/note"].args
    assert (source.graph, source.backend, source.environment) == ("other.yaml", None, "prod")
