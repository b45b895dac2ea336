"""Which cluster the resources of a third-party unit are sent to."""

import pytest

from stackwire_sandbox.layout import free_port
from tests.support.project import instance, note

UNITS = """
import stackwire
from stackwire import Context, Unit
from stackwire.k8s import Cluster


class Plain(Unit, type="co.plain"):
    class Args(stackwire.Args):
        namespace: str = ""
        type: str = "kubernetes:core/v1:ConfigMap"
        kubeconfig: str = ""
        asks: bool = False

    class Inputs(stackwire.Inputs):
        clusters: list[Cluster] = []


def program(ctx: Context[Plain]):
    import pulumi

    args, provider, text = ctx.args, None, "made"
    if args.kubeconfig:
        provider = pulumi.ProviderResource("kubernetes", "own", {"kubeconfig": args.kubeconfig})
    if args.asks:
        question = {"text": "{apiVersion: v1, kind: Answered}"}
        answer = pulumi.runtime.invoke("kubernetes:yaml:decode", question)
        text = answer.value["result"][0]["kind"]
    fields = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"text": text}}
    fields["metadata"] = {"name": "plain", "namespace": args.namespace}
    pulumi.CustomResource(args.type, "plain", fields, pulumi.ResourceOptions(provider=provider))
"""


def write(project, wired=("cluster",), top=None, more=None, **args):
    project.put("own_units.py", UNITS)
    plain = instance(
        "co.plain",
        {"clusters": list(wired)},
        **{"namespace": project.namespace or "default"} | args,
    )
    return project.write({"modules": ["own_units.py"]} | (top or {}), **more or {}, plain=plain)


def test_a_resource_with_no_provider_goes_to_the_wired_cluster_and_may_wait_for_a_function(
    spare_app, cluster
):
    app = spare_app
    elsewhere = {"KUBECONFIG": cluster.kubeconfig}
    write(app, asks=True).run(env=elsewhere)
    assert app.get("configmap", "plain")["data"] == {"text": "Answered"}
    app.destroy(env=elsewhere)
    assert app.names() == []


@pytest.mark.heavy("clusters")
def test_with_no_cluster_wired_or_with_two_it_fails(spare_app, cluster):
    app = spare_app
    ambient = {"KUBECONFIG": spare_app.cluster.kubeconfig}
    unwired = write(app, wired=()).run(env=ambient, status=1)
    assert "no cluster is wired to plain" in unwired.steps["plain"]["reason"]
    assert app.names() == []
    other = instance("k8s.existing-cluster", kubeconfig=cluster.kubeconfig)
    failed = write(app, wired=("cluster", "other"), more={"other": other}).run(
        env=ambient, status=1
    )
    assert "several clusters are wired to plain" in failed.steps["plain"]["reason"]


@pytest.mark.heavy("release")
@pytest.mark.parametrize("went", ["to the wired cluster", "astray"])
def test_what_release_0_1_0_deployed_by_kubeconfig_ends_up_in_the_wired_cluster(
    spare_app, cluster, released, went
):
    app = spare_app
    cluster.kubectl("create", "namespace", app.namespace)
    ambient = {"KUBECONFIG": cluster.kubeconfig if went == "astray" else app.cluster.kubeconfig}
    write(app).run(env=released | ambient)
    before = app.get("configmap", "plain")
    assert (before is None) == (went == "astray")
    app.run("--force", env=ambient)
    assert (
        app.uid("configmap", "plain")
        == (before or app.get("configmap", "plain"))["metadata"]["uid"]
    )


def test_the_sandbox_refuses_what_would_reach_beyond_it(project, cluster):
    def refusal(**args):
        return write(project, wired=(), **args).run("--sandbox", status=1).steps["plain"]["reason"]

    assert "aws:s3:Bucket is not in a cluster" in refusal(type="aws:s3:Bucket")
    assert "has a kubeconfig of its own" in refusal(kubeconfig=str(project.folder / "production"))
    told = {
        "environments": {
            "sandbox": {"instances": {"plain": {"args": {"namespace": "kube-public"}}}}
        }
    }
    project.put("copied", cluster.config())
    write(project, wired=(), top=told, kubeconfig=str(project.folder / "copied")).preview(
        "--sandbox"
    )


@pytest.mark.cluster
def test_a_proxy_in_the_environment_does_not_come_between_a_program_and_pulumi(project):
    dead = f"http://127.0.0.1:{free_port()}"
    project.write(a=note()).run(
        env={"https_proxy": dead, "http_proxy": dead, "no_proxy": "", "NO_PROXY": ""}
    )
    assert project.outputs()["a"]["note"]["text"] == ""
