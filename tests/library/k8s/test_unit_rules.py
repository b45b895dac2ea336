"""What the units refuse offline."""

import pytest

from stackwire import GraphError, load
from tests.support.project import instance, placed, web


def route(wires=None, **args):
    return instance("k8s.http-route", {"service": "base", **(wires or {})}, **args)


def service(**args):
    return instance("k8s.service", {"workload": "base"}, **args)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (instance("k8s.workload", image="x"), "the input 'cluster' (k8s.cluster) is not wired"),
        (placed("k8s.workload"), "'image' is required"),
        (
            placed("k8s.helm-release", path=".", values={"secret": "<connection:db>"}),
            "`connections` has no wire named 'db'",
        ),
        (placed("traefik.middleware", name="strip.v2", compress=True), "no dots"),
        (web(mounts={"/data": "dta"}, volumes={"data": {}}), "Did you mean 'data'?"),
        (web(env={"A": {"service": "base"}}), "Wire it to the input `services`."),
        (web(env={"A": {"config": "a", "field": "b"}}), "exactly one source"),
        (web(claims={"data": {"size": "1Gi"}}), "`claims` is for a StatefulSet, not a Deployment"),
        (web(kind="CronJob"), "needs a schedule"),
        (web(kind="CronJob", job={"schedule": "daily"}), "is not a cron schedule"),
        (web(kind="Job", replicas=2), "not a Job"),
        (web(replicas=2, autoscale={"max": 3}), "autoscale.min"),
        (web(containers={"it": {"image": "x"}}), "there already is a container it"),
        (web(labels={"a b": "c"}), "not valid as the key"),
        (web(allowed_endpoints=["10.0.0.1/8"]), "is not an address range"),
        (
            instance("k8s.workload", {"existing": "base"}, kind="StatefulSet"),
            "cannot be changed on an existing",
        ),
        (service(headless=True, type="NodePort"), "headless"),
        (service(ports={"http": {"node_port": 30001}}), "has no node ports"),
        (service(ports={"http": "80:"} | {"b": "x y"}), "is not a port mapping"),
        (route(via="gateway"), "no gateway is wired"),
        (route(paths={"/": "other"}), "no backend named 'other'"),
        (route(tls="passthrough"), "host name alone"),
        (placed("k8s.manifest", objects=[{"kind": "Pod"}]), "it has no apiVersion"),
        (
            placed(
                "k8s.manifest",
                objects=[
                    {
                        "apiVersion": "v1",
                        "kind": "Secret",
                        "metadata": {"name": "a"},
                        "data": {"a": "b"},
                    }
                ],
            ),
            "k8s.secret",
        ),
        (placed("k8s.helm-release", chart="x"), "no version"),
        (placed("traefik.middleware"), "does nothing"),
        (placed("traefik.middleware", allow_from=["example.com"]), "is not an address range"),
        (route({"gateway": "door"}, hosts=[f"h{n}.test" for n in range(17)]), "at most 16 hosts"),
        (placed("apps.web-app", route={}), "in it/workload: 'image' is required"),
        (placed("apps.infinispan", expose={"type": "route"}), "needs a host"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses(project, body, words):
    door = placed("k8s.gateway", existing=True)
    project.write(
        cluster=instance("k8s.existing-cluster"), base=web(service={}), door=door, it=body
    )
    with pytest.raises(GraphError) as caught:
        load(project.folder)
    [problem] = caught.value.problems
    assert words in str(problem)


def test_a_rename_keeps_the_name_that_a_wire_lent_to_args(project):
    client = web(inputs={"services": ["db"]}, env={"DB": {"service": "db"}})
    project.write(cluster=instance("k8s.existing-cluster"), db=web(service={}), client=client)(
        "rename", "db", "store"
    )
    assert str(load(project.folder).instances["client"].inputs["services"]["db"]) == "store.service"
