import json
import shutil
from base64 import b64decode

import pytest

from stackwire_engine.sandbox.layout import NODE_IP
from tests.support import host_files
from tests.support.project import REPOSITORY, eventually, instance, placed, stackwire, web

# Certificates that are made with this on the path are 250 days old.
LONG_AGO = """
import datetime, stackwire_units.kit.certificates as certificates
class Earlier(datetime.datetime):
    now = staticmethod(lambda zone: datetime.datetime.now(zone) - datetime.timedelta(250))
certificates.datetime = Earlier
"""


def in_tenant(graph, *command, flags=(), status=0):
    return stackwire(
        "terminal", graph, "tenant", *flags, "--", "kubectl", *command, status=status
    ).out


@pytest.mark.node
@pytest.mark.long
def test_one_run_makes_a_tenant_and_fills_it(cluster, tmp_path):
    graph = shutil.copytree(REPOSITORY / "examples/hosted-cluster", tmp_path / "example")
    plan = stackwire("preview", graph, "--sandbox", "--json")
    assert set(plan.changed.values()) == {"create"}
    assert "hello from the tenant" in json.dumps(plan.steps["settings"]["changes"])

    def greeting():
        asked = ["get", "configmap/settings", "--namespace=team", "-ojsonpath={.data.greeting}"]
        return in_tenant(graph, *asked, flags=["--sandbox"], status=None)

    run = stackwire("run-graph", graph, "--sandbox", "--yes", "--json")
    assert greeting() == "hello from the tenant"
    assert cluster.kubectl("get", "namespace/team", "--ignore-not-found") == ""
    node_port = int(
        cluster.kubectl("get", "service/tenant", "-ojsonpath={.spec.ports[0].nodePort}")
    )
    reported = run.steps["tenant/service"]["status"]
    assert [reported[key] for key in ("name", "namespace", "port", "type")] == [
        "tenant",
        "default",
        node_port,
        "NodePort",
    ]
    assert stackwire("run-graph", graph, "--sandbox", "--yes", "--json").changed == {}

    key = b64decode(
        cluster.kubectl("get", "secret/tenant-keys", "-ojsonpath={.data.server\\.key}")
    ).splitlines()[1]
    written = (
        b"".join(path.read_bytes() for path in graph.rglob("*") if path.is_file())
        + (run.out + run.err).encode()
    )
    assert [each for each in (key, b"PRIVATE KEY", b"client-key-data") if each in written] == []

    for selector in ("stackwire/control-plane=tenant", "stackwire/workload=tenant-etcd"):
        assert "deleted" in cluster.kubectl(
            "delete", "pod", f"--selector={selector}", "--grace-period=1"
        )
    eventually(lambda: greeting() == "hello from the tenant", 180)

    gone = list(stackwire("destroy", graph, "--sandbox", "--yes", "--json").steps)
    assert gone.index("team") < gone.index("tenant/cluster") < gone.index("tenant/etcd")
    assert "tenant" not in cluster.kubectl(
        "get", "deployments,statefulsets,services,secrets,pvc", "-oname"
    )


@pytest.mark.node
@pytest.mark.long
def test_data_outlasts_renewal_and_changes_of_exposure_and_version(app, tmp_path):
    versions = (host_files.EARLIER_VERSION, host_files.VERSION)
    archives = [
        host_files.write_control_plane(tmp_path / f"{each}.tar", each, "localhost/mirror")
        for each in versions
    ]
    app.cluster.sandbox(
        "load", *archives, host_files.write_etcd(tmp_path / "etcd.tar", "localhost/mirror")
    )
    app.cluster.kubectl(
        "label", "namespace", app.namespace, "pod-security.kubernetes.io/enforce=restricted"
    )

    def write(version, **args):
        tenant = placed(
            "k8s.hosted-cluster", version=version, image_repository="localhost/mirror", **args
        )
        app.write(tenant=tenant, web=web(inputs={"cluster": "tenant"}, service={}))

    def seen():
        server = in_tenant(app.folder, "config", "view", "-ojsonpath={.clusters[0].cluster.server}")
        return server, in_tenant(app.folder, "get", "deployment/web", "-ojsonpath={.metadata.uid}")

    write(versions[0])
    (tmp_path / "sitecustomize.py").write_text(LONG_AGO)
    app.run(env={"PYTHONPATH": str(tmp_path)})
    server, uid = seen()
    assert server == f"https://{app.get('service', 'tenant')['spec']['clusterIP']}:6443"

    before = app.get("secret", "tenant-keys")["data"]
    renewal = app.run()
    after = app.get("secret", "tenant-keys")["data"]
    assert renewal.steps["tenant/keys"]["reason"] == "it is due for renewal"
    assert "web" not in renewal.changed
    renewed = {"server.crt", "etcd-client.crt", "controller-manager.conf", "scheduler.conf"}
    assert {name for name in before if before[name] != after[name]} == renewed

    # The port is in the low band, which the cluster never gives to other tests' services.
    marks = {"labels": {"tier": "api"}, "annotations": {"owner": "me"}}
    write(
        versions[1],
        replicas=2,
        service={"type": "NodePort", "port": 30043, "address": NODE_IP, **marks},
    )
    app.run()
    assert seen() == (f"https://{NODE_IP}:30043", uid)
    eventually(lambda: f'"v{versions[1]}' in in_tenant(app.folder, "get", "--raw=/version"))
    assert app.get("deployment", "tenant")["status"]["readyReplicas"] == 2
    service = app.get("service", "tenant")
    assert (service["metadata"]["labels"]["tier"], service["metadata"]["annotations"]["owner"]) == (
        "api",
        "me",
    )
    assert [(port["port"], port["nodePort"]) for port in service["spec"]["ports"]] == [
        (30043, 30043)
    ]

    # No controller gives addresses here, so the test does, once the run waits for one.
    write(versions[1], service={"type": "LoadBalancer", "port": 7443})
    waiting = app.start("run-graph")
    eventually(lambda: app.get("service", "tenant")["spec"]["type"] == "LoadBalancer")
    status = {"status": {"loadBalancer": {"ingress": [{"ip": NODE_IP}]}}}
    app.kubectl("patch", "service/tenant", "--subresource=status", f"--patch={json.dumps(status)}")
    output = waiting.communicate()
    assert waiting.returncode == 0, output
    assert seen() == (f"https://{NODE_IP}:7443", uid)

    fixed = {
        "type": "LoadBalancer",
        "port": 7443,
        "address": NODE_IP,
        "address_as_external_ip": True,
    }
    write(versions[1], service=fixed)
    app.run()
    spec = app.get("service", "tenant")["spec"]
    assert (spec["loadBalancerIP"], spec["externalIPs"]) == (NODE_IP, [NODE_IP])

    for change, cause in (
        ({"version": "1.36.0"}, "cannot go from v1.34.3 to v1.36.0 in one step"),
        ({"service_range": "10.97.0.0/16"}, "cannot change from 10.96.0.0/16"),
        ({"etcd_version": "3.5.21-0"}, "etcd cannot go from 3.6.5-0 to 3.5.21-0"),
    ):
        write(**{"version": versions[1], "service": fixed} | change)
        assert cause in app.run(status=1).steps["tenant/service"]["reason"]
    assert seen() == (f"https://{NODE_IP}:7443", uid)


def test_a_host_without_nodes_is_refused(spare_app):
    spare_app.write(tenant=placed("k8s.hosted-cluster", version="1.34.3"))
    assert "runs no pods" in spare_app.run(status=1).steps["tenant/service"]["reason"]
    assert spare_app.names("services,secrets,pvc") == []


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"version": "1.34"}, "'1.34' is not a Kubernetes version"),
        ({"version": "1.20.0"}, "is too old"),
        ({"service": {"address": "192.0.2.1"}}, "nothing would lead from this address"),
        ({"service": {"address_as_external_ip": True}}, "there is no address"),
        ({"service_range": "10.0.0.0/8"}, "is not an IPv4 range from /12 to /24"),
    ],
)
def test_check_refuses(project, args, cause):
    tenant = placed("k8s.hosted-cluster", **{"version": "1.34.3"} | args)
    assert (
        cause
        in project.write(cluster=instance("k8s.existing-cluster"), tenant=tenant)(
            "check", status=2
        ).err
    )
