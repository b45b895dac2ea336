"""Vars, loops and `from`: what they come to."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stackwire import GraphBuilder, Secret, load
from stackwire.graph.model import graph_metadata_of
from stackwire.k8s import ConfigMapUnit, ExistingClusterUnit, NamespaceUnit
from stackwire_engine.testing import simulate

PLACED = """
defaults: {inputs: {cluster: cluster}}
instances:
  cluster: {unit: k8s.existing-cluster}
"""
TAGGED = """
vars: {tag: one, size: 1}
instances:
  a: {unit: test.note, args: {text: "${{ vars.tag }}", seconds: "${{ vars.size }}"}}
environments:
  prod: {vars: {tag: two}}
"""


def test_a_var_comes_from_the_flag_the_process_the_environment_or_the_file(graph_of, monkeypatch):
    def tag(*args):
        return graph_of(TAGGED, *args).instances["a"].args.text

    assert [tag(), tag("prod")] == ["one", "two"]
    monkeypatch.setenv("STACKWIRE_VAR_TAG", "three")
    assert [tag("prod"), tag("prod", {"tag": "four"})] == ["three", "four"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(
    st.sampled_from(["1.10", "no", "null", "007", "${{ vars.size }}", "{a: b}", "$${{", " ", "1e3"])
    | st.text(min_size=1)
)
def test_a_vars_value_stays_text(graph_of, value):
    text = PLACED + (
        "  a: {unit: k8s.config-map, args: {data: {A: '${{ vars.v }}', B: 'x${{ vars.v }}'},\n"
        "      patch: {free: '${{ vars.v }}'}}}\nvars: {v: , size: 1}"
    )
    args = graph_of(text, vars={"v": value}).instances["a"].args
    assert args.data == {"A": value, "B": f"x{value}"}
    assert args.patch == {"free": value}


def test_alone_an_expression_keeps_its_type_and_in_a_text_it_is_text(graph_of):
    text = """
    vars: {sizes: {web: [3, 1.10]}, data: {A: "$${{ a }}"}, which: web}
    instances:
      cluster: {unit: k8s.existing-cluster}
      a:
        unit: k8s.config-map
        inputs: {cluster: cluster}
        args:
          data: ${{ vars.data }}
          patch:
            n: ${{ vars.sizes[vars.which][0] }}
            text: v${{ vars.sizes["web"][1] }} in ${{ environment }}
    """
    args = graph_of(text).instances["a"].args
    assert args.data == {"A": "${{ a }}"}
    assert args.patch == {"n": 3, "text": "v1.10 in default"}


def test_a_version_keeps_its_digits_and_a_switch_its_type(graph_of):
    text = PLACED + (
        "  a: {unit: k8s.config-map, args: {patch: {a: '${{ vars.tag }}', b: '${{ vars.on }}'}}}\n"
        "vars: {tag: 1.10, on: true}"
    )
    assert graph_of(text, vars={"on": "False"}).instances["a"].args.patch == {
        "a": "1.10",
        "b": False,
    }


def test_a_var_with_no_value_is_open(graph_of):
    graph = graph_of(TAGGED.replace("tag: one", "tag: "))
    assert graph_metadata_of(graph).unset_vars == {"tag"}
    deployed = graph_metadata_of(graph).with_deployed_vars({"tag": '"1.10"'})
    assert deployed.instances["a"].args.text == "1.10"


def test_in_format_1_an_expression_is_text(tmp_path):
    text = "format: 1\nname: g\ninstances: {a: {unit: test.note, args: {text: '${{ a }} $${{'}}}"
    (tmp_path / "graph.yaml").write_text(text)
    assert load(tmp_path).instances["a"].args.text == "${{ a }} $${{"


@pytest.mark.parametrize(
    ("items", "value"),
    [
        ("{a: A, b: B, c: C}", "each.value"),
        ("[a, b, c]", "each.value"),
        ("[{name: a, v: 1}, {name: b, v: 2}, {name: c, v: 3}]", "each.value.v"),
    ],
)
def test_a_member_of_a_loop_is_the_same_whoever_else_is_in_it(graph_of, items, value):
    def members(items):
        text = "instances: {t: {unit: test.note, for_each: ITEMS, args: {text: '${{ VALUE }}'}}}"
        return graph_of(text.replace("ITEMS", items).replace("VALUE", value)).instances

    whole = members(items)
    fewer = members(items[0] + items[items.index("b") - 7 * ("name" in items) :])
    assert [each.id for each in whole.values()] == ["t-a", "t-b", "t-c"]
    assert fewer == {name: whole[name] for name in ("t/b", "t/c")}


def test_wires_reach_a_whole_loop_or_one_member(graph_of):
    text = """
    instances:
      t: {unit: test.note, for_each: [a, b], args: {text: "${{ each.key }}"}}
      all: {unit: test.note, inputs: {notes: t.note}}
      twin:
        unit: test.note
        for_each: [a, b]
        inputs: {notes: "t/${{ each.key }}.note"}
        args: {text: "${{ from.t[each.key].twin.text }}!"}
    """
    outputs = simulate(graph_of(text)).outputs
    assert outputs["all"].note.text == "( a b)"
    assert outputs["twin/b"].note.text == "(b! b)"


def test_from_is_a_wire_into_any_arg(graph_of):
    text = PLACED + (
        "  db: {unit: k8s.workload, args: {image: pg, ports: {sql: 5432}, service: {}}}\n"
        "  map: {unit: k8s.config-map, args: {data: {DB: '${{ from.db.service.name }}:1'}}}\n"
        "  raw:\n"
        "    unit: k8s.manifest\n"
        "    args:\n"
        "      objects:\n"
        "      - {apiVersion: a.b/v1, kind: X, metadata: {name: '${{ from.map.config.name }}'},\n"
        "         spec: {port: '${{ from.db.workload.ports.sql.port }}',\n"
        "                keys: '${{ from.map.config.keys }}'}}\n"
    )
    graph = graph_of(text)
    assert {("db", "map"), ("db", "raw"), ("map", "raw")} < set(graph.dag.edges)
    objects = simulate(graph).objects
    assert objects["ConfigMap default/map"]["data"] == {"DB": "db:1"}
    assert objects["X default/map"]["spec"] == {"port": 5432, "keys": ["DB"]}


def test_a_secret_in_a_text_makes_all_of_it_secret(graph_of):
    text = PLACED + (
        "  p: {unit: test.password, args: {given: {env: NOT_READ}}}\n"
        "  web: {unit: k8s.workload, args: {image: x,\n"
        "    env: {URL: 'u:${{ from.p.password.value }}'}}}"
    )
    objects = simulate(graph_of(text)).objects
    [container] = objects["Deployment default/web"]["spec"]["template"]["spec"]["containers"]
    assert [list(each["valueFrom"]) for each in container["env"]] == [["secretKeyRef"]]


def test_every_unit_takes_after(graph_of):
    text = """
    instances:
      first: {unit: test.note, for_each: [a, b]}
      cluster: {unit: k8s.existing-cluster, inputs: {after: first}}
    """
    assert list(graph_of(text).dag.predecessors("cluster")) == ["first/a", "first/b"]


def test_the_builder_writes_format_2(tmp_path):
    builder = GraphBuilder("g", folder=tmp_path, format=2)
    cluster = builder.add("cluster", ExistingClusterUnit).cluster
    space = builder.add("space", NamespaceUnit, inputs=NamespaceUnit.Inputs(cluster=cluster))
    data = {"WHERE": f"in {space.namespace.name}", "TAG": "${{ vars.tag }}"}
    builder.add("map", ConfigMapUnit, ConfigMapUnit.Args(data=data))
    builder.extend(vars={"tag": None}, defaults={"inputs": {"namespace": space.namespace}})
    builder.extend(exports={"space": space.namespace})
    for graph in (builder.build(vars={"tag": "7"}), load(builder.save(), vars={"tag": "7"})):
        made = simulate(graph).objects["ConfigMap space/map"]
        assert made["data"] == {"WHERE": "in space", "TAG": "7"}


def test_a_variable_switches_from_a_config_map_to_a_secret(graph_of):
    text = PLACED + (
        "  map: {unit: k8s.config-map, args: {data: {A: a}}}\n"
        "  web: {unit: k8s.workload, inputs: {config: map},\n"
        "    args: {image: x, env: {A: {config: map}}}}\n"
        "environments: {prod: {instances: {web: {args: {env: {A: {secret: a}}}}}}}"
    )
    assert graph_of(text, "prod").instances["web"].args.env == {"A": Secret.stored("a")}
