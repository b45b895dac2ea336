"""What `check` accepts, and the exact place and words of what it refuses."""

import json
from textwrap import dedent

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from stackwire import GraphError, Secret, Wire, load
from tests.support.project import REPOSITORY

HELLO = (REPOSITORY / "examples/hello/graph.yaml").read_text()
HEAD = "format: 1\nname: g\ninstances:\n  cluster: {unit: k8s.existing-cluster}\n"


@pytest.fixture
def read(tmp_path):
    def read(content, environment="default"):
        (tmp_path / "graph.yaml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return load(tmp_path, environment)

    return read


@pytest.fixture
def problems(read):
    def problems(content):
        with pytest.raises(GraphError) as caught:
            read(content)
        assert all(
            each.cause and each.remedy and each.file.endswith("graph.yaml")
            for each in caught.value.problems
        )
        return [(each.line, f"{each.cause} {each.remedy}") for each in caught.value.problems]

    return problems


def workload(args, name="web"):
    """Its args are on line 8."""
    return (
        f"{HEAD}  {name}:\n    unit: k8s.workload\n    inputs: {{cluster: cluster}}\n    args: "
        f"{{image: x, {args}}}\n"
    )


def test_hello_becomes_a_dag(read):
    graph = read(HELLO)
    assert list(graph.dag.edges) == [
        ("cluster", "web"),
        ("web", "web-service"),
        ("web-service", "site"),
    ]
    assert list(graph.instances["site"].wires()) == [Wire("web-service", "service")]


def test_scalars_are_read_by_the_type_of_their_field(read):
    args = (
        read(
            workload(
                'replicas: 0, env: {A: no, B: 1.10, C: 0644, D: 2222:22, E: "", F: 8080, G: =}'
            )
        )
        .instances["web"]
        .args
    )
    assert args.env == {
        "A": "no",
        "B": "1.10",
        "C": "0644",
        "D": "2222:22",
        "E": "",
        "F": "8080",
        "G": "=",
    }
    assert args.replicas == 0


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + HELLO.encode(),
        HELLO.replace("\n", "\r\n").encode(),
        HELLO.encode("utf-16"),
        HELLO.encode("utf-16-be"),
        f"---\n{HELLO}...\n",
        json.dumps(yaml.safe_load(HELLO)),
        json.dumps(yaml.safe_load(HELLO), indent="\t"),
        HELLO.replace(
            "      replicas: 2\n", "      replicas: 2\n      namespace:\n      resources:\n"
        ),
        HELLO.replace(
            "instances:", "x-base: &base {image: 'busybox:stable', replicas: 9}\ninstances:"
        ).replace("image: busybox:stable", "<<: *base"),
    ],
    ids=["bom", "crlf", "utf-16", "utf-16-be", "markers", "json", "json-tabs", "blanks", "merge"],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, saved):
    assert read(saved).instances == read(HELLO).instances


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        (workload("resources: {limits: {memory: 512m}}"), 8, "Did you mean 512Mi?"),
        (workload("resources: {limits: {cpu: 2Gi}}"), 8, "cores"),
        (workload("resources: {requests: {cpu: 2}, limits: {cpu: 1}}"), 8, "above the limit of 1"),
        (workload("kind: StatefulSet", "s" * 57), 5, "has 57 characters; the limit is 52"),
        (workload("ports: {%s: 80}" % ("p" * 16)), 8, "has 16 characters; the limit is 15"),
        (workload("replicas: 1", "Web"), 5, "Try 'web'."),
        (workload("replicas: -1"), 8, "web.args.replicas"),
        (workload("replica: 2"), 8, "Did you mean 'replicas'?"),
        (workload("replicas: 1, replicas: 2"), 8, "replicas"),
        (workload("probes: {readiness: /}"), 8, "probe has no port"),
        (HELLO.replace("k8s.service", "k8s.servise"), 18, "Did you mean 'k8s.service'?"),
        (HELLO.replace("{workload: web}", "{workload: webb}"), 19, "Did you mean 'web'?"),
        (
            HELLO.replace("{workload: web}", "{workload: web.worklod}"),
            19,
            "Did you mean 'workload'?",
        ),
        (
            HELLO.replace("{workload: web}", "{workload: web, worklod: web}"),
            19,
            "Did you mean 'workload",
        ),
        (HELLO.replace("{service: web-service}", "{service: cluster}"), 22, "but 'cluster' gives"),
        (
            HELLO.replace("{cluster: cluster}", "{cluster: [cluster, cluster]}"),
            10,
            "takes one wire, not 2",
        ),
        (HELLO.replace("    inputs: {workload: web}\n", ""), 17, "workload: web"),
        (HELLO.replace("  site:", "  site:\n    id: web"), 20, "both have the id 'web'"),
        (HELLO.replace("format: 1", "format: 3"), 1, "Upgrade Stackwire."),
        (HELLO.replace("format: 1\n", ""), 1, "format: 2"),
        (HELLO.replace("      replicas", "\treplicas"), 14, "tab"),
        (HELLO + "backend: postgres://me:hunter2@db/state\n", 24, "holds a password"),
        (
            HELLO + "environments: {prod: {instances: {web: {args: {replicas: many}}}}}\n",
            24,
            "replicas",
        ),
        (HELLO + "---\n" + HELLO, 25, "a second document"),
        (HELLO.replace("hello}", "h\xe9llo}").encode("latin-1"), 16, "Save the file as UTF-8."),
        ("", 1, "the file is empty"),
        (f"```yaml\n{HELLO}```\n", 1, "Markdown fence"),
        (HELLO.replace("name: hello", "name:\xa0hello"), 2, "non-breaking space"),
        ("apiVersion: v1\nkind: Pod\n", 1, "Kubernetes manifest"),
        (
            HEAD
            + (
                "  a: {unit: test.note, inputs: {notes: b.note}}\n  b: {unit: test.note, inputs: "
                "{notes: a.note}}"
            ),
            5,
            "a → b → a",
        ),
        (
            HEAD + "  a: {unit: test.note}\n  b: {unit: test.note, inputs: {notes: a}}",
            6,
            "Name one: a.note, a.twin.",
        ),
        (HEAD + "  a: {unit: test.password, args: {given: hunter2}}", 5, "by reference"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_names_the_line_the_cause_and_the_remedy(problems, content, line, words):
    [(found_line, text)] = problems(content)
    assert (found_line, words in text, "hunter2" in text) == (line, True, False), text


def test_reports_every_error_at_once(problems):
    broken = (
        HELLO.replace("replicas: 2", "replicas: two")
        .replace("workload: web", "workload: x")
        .replace("hosts", "host")
    )
    assert {line for line, _ in problems(broken)} == {14, 19, 23}


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("a: " + "[" * 100_000, "100 levels"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)),
            "1,000,000 values",
        ),
        ("#" * (17 << 20), "16 MiB"),
    ],
    ids=["depth", "aliases", "size"],
)
def test_states_its_limits(problems, content, limit):
    assert limit in problems(content)[0][1]


def test_an_environment_overrides_args_and_leaves_the_rest(read):
    content = HELLO + dedent("""\
        environments:
          prod:
            backend: s3://state
            instances:
              web: {protect: true, args: {replicas: 5, env: {TOKEN: {secret: token}}}}
        """)
    prod = read(content, "prod")
    default = read(content)
    web = prod.instances["web"]
    assert (web.args.replicas, web.protect, prod.backend) == (5, True, "s3://state")
    assert web.args.env == {"GREETING": "hello", "TOKEN": Secret.stored("token")}
    assert (default.instances["web"].args.replicas, default.backend) == (2, None)
    with pytest.raises(GraphError, match="Did you mean 'prod'"):
        read(content, "prd")


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(HELLO)),
            st.integers(0, 12),
            st.text("{}[]:,&*!|>'\"#-? \n\ta1<", max_size=4),
        ),
        max_size=3,
    )
)
def test_any_damage_gives_a_graph_or_problems(tmp_path_factory, edits):
    text = HELLO
    for at, length, inserted in edits:
        text = text[:at] + inserted + text[at + length :]
    file = tmp_path_factory.getbasetemp() / "damaged.yaml"
    file.write_text(text)
    try:
        found = load(file).name
    except GraphError as error:
        found = error.problems
    assert found
