import json
import re
import subprocess

import jsonschema
import pytest
import yaml

from tests.support.project import COMMAND, REPOSITORY, instance, placed, stackwire, web

CLUSTER = instance("k8s.existing-cluster", context="nowhere")


def rendered(project, *args, **options):
    return list(yaml.safe_load_all(project("render", *args, **options).out))


def test_needs_no_tool_and_gives_the_same_appliable_order_every_time(tmp_path):
    bare = {"PATH": "", "STACKWIRE_TOOLS": str(tmp_path / "tools")}
    first, second = (
        stackwire("render", REPOSITORY / "examples/three-tier", env=bare).out for _ in range(2)
    )
    kinds = [each["kind"] for each in yaml.safe_load_all(first)]
    assert first == second
    assert kinds[0] == "Namespace"
    assert kinds.index("ConfigMap") < kinds.index("StatefulSet") < kinds.index("Ingress")
    assert "pulumi.com" not in first
    assert not (tmp_path / "tools").exists()


def test_kubectl_reads_every_text_as_text(app):
    texts = [
        "no",
        "1.10",
        "0644",
        "2222:22",
        "8080",
        "=",
        "y",
        "1e3",
        "0o7",
        "~",
        "2026-01-01",
        "a: b\n",
        "Grüße\n世界\n",
        "one\x85two\u2028three\n",
    ]
    app.write(web=web(replicas=0, env={f"V{index}": text for index, text in enumerate(texts)}))
    rendered = app("render").out
    assert "Grüße" in rendered
    app.kubectl("apply", "-f-", stdin=rendered)
    [container] = app.get("deployment", "web")["spec"]["template"]["spec"]["containers"]
    assert [each["value"] for each in container["env"]] == texts


def test_secrets_are_left_out_unless_asked_for(project):
    project.write(cluster=CLUSTER, keys=placed("k8s.secret", data={"a": {"env": "TOKEN"}}))
    assert "data" not in rendered(project)[0]
    assert rendered(project, "--show-secrets", env={"TOKEN": "hunter2"})[0]["data"] == {
        "a": "aHVudGVyMg=="
    }
    project.write(cluster=CLUSTER, keys=placed("k8s.secret", generated={"a": 8}))
    assert "only a deploy can make" in project("render", "--show-secrets", status=1).err


def test_what_only_a_deploy_can_know_is_an_error_and_never_made_up(project):
    project.write(
        cluster=instance("k8s.existing-cluster", external_ips=["192.0.2.1"]),
        db=web(),
        port=instance("k8s.service", {"workload": "db"}, type="NodePort"),
        pick=instance("net.endpoint-filter", {"endpoints": "port.endpoints"}),
        old=placed("k8s.existing-service"),
    )
    refused = project("render", status=1)
    assert refused.out == ""
    assert re.search("pick: .*inputs.*after a deploy", refused.err)
    assert re.search("old: .*cluster", refused.err)
    assert [each["kind"] for each in rendered(project, "--only=port")] == ["Service"]


def test_a_file_for_each_instance_and_none_left_over(project, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "kustomization.yaml").write_text("# theirs\n")
    project.write(cluster=CLUSTER, a=web(), b=web())("render", "-o", out)
    project.write(cluster=CLUSTER, a=web())("render", "-o", out)
    assert sorted(file.name for file in out.iterdir()) == ["a.yaml", "kustomization.yaml"]
    assert (
        "was not written by"
        in project.write(cluster=CLUSTER, kustomization=web())("render", "-o", out, status=2).err
    )


@pytest.mark.parametrize(
    ("form", "line"),
    [
        ("mermaid", '  n1 -->|"workload"| n2'),
        ("dot", '  "web" -> "web-service" [label="workload"];'),
    ],
)
def test_diagrams(form, line):
    assert (
        line
        in stackwire("render", REPOSITORY / "examples/hello", "--format", form).out.splitlines()
    )


def test_init_links_a_schema_that_takes_the_examples_and_catches_a_misspelling(tmp_path):
    stackwire("init", tmp_path)
    assert (
        (tmp_path / "graph.yaml")
        .read_text()
        .startswith("# yaml-language-server: $schema=graph.schema.json\n")
    )
    schema = json.loads((tmp_path / "graph.schema.json").read_text())
    assert schema == stackwire("schema").json
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    for example in ("hello", "three-tier"):
        text = (REPOSITORY / "examples" / example / "graph.yaml").read_text()
        validator.validate(yaml.safe_load(text))
        assert not validator.is_valid(yaml.safe_load(text.replace("replicas", "replica")))


@pytest.mark.parametrize(
    ("words", "offered"),
    [("stackwire pre", "preview"), ("stackwire preview --only web-", "web-service")],
)
def test_bash_completes_commands_and_instances(words, offered):
    script = (
        'eval "$(stackwire completion bash)"; COMP_WORDS=($1); '
        "COMP_CWORD=$((${#COMP_WORDS[@]} - 1))\n"
    )
    script += '_stackwire_completion stackwire; echo "${COMPREPLY[@]}"'
    env = {"PATH": f"{COMMAND.parent}:/usr/bin:/bin"}
    done = subprocess.run(
        ["bash", "-c", script, "-", words],
        cwd=REPOSITORY / "examples/hello",
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == [offered], done.stderr
