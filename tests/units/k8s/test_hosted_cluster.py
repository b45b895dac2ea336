import json
import shutil
from base64 import b64decode

import pytest

from harness.polling import eventually
from stackwire_sandbox.layout import NODE_IP
from tests.support import host_files
from tests.support.project import REPOSITORY, instance, placed, stackwire, web

MIRROR = "localhost/mirror"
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
@pytest.mark.heavy("hosted")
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


class Tenant:
    """A hosted cluster with a workload in it, from images in a mirror."""

    def __init__(self, app):
        self.app = app

    def write(self, version=host_files.VERSION, **args):
        tenant = placed("k8s.hosted-cluster", version=version, image_repository=MIRROR, **args)
        return self.app.write(tenant=tenant, web=web(inputs={"cluster": "tenant"}, service={}))

    def kubectl(self, *command):
        return in_tenant(self.app.folder, *command)

    @property
    def server(self):
        return self.kubectl("config", "view", "-ojsonpath={.clusters[0].cluster.server}")

    @property
    def data(self):
        return self.kubectl("get", "deployment/web", "-ojsonpath={.metadata.uid}")


@pytest.fixture
def tenant(app, tmp_path):
    def archives():
        for version in (host_files.EARLIER_VERSION, host_files.VERSION):
            yield host_files.write_control_plane(tmp_path / f"{version}.tar", version, MIRROR)
        yield host_files.write_etcd(tmp_path / "etcd.tar", MIRROR)

    app.cluster.load_once("mirror", archives)
    restricted = "pod-security.kubernetes.io/enforce=restricted"
    app.cluster.kubectl("label", "namespace", app.namespace, restricted)
    return Tenant(app)


@pytest.mark.node
@pytest.mark.heavy("hosted")
def test_certificates_are_renewed_when_due_and_nothing_else_changes(app, tenant, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LONG_AGO)
    tenant.write().run(env={"PYTHONPATH": str(tmp_path)})
    assert tenant.server == f"https://{app.get('service', 'tenant')['spec']['clusterIP']}:6443"
    data = tenant.data
    before = app.get("secret", "tenant-keys")["data"]
    renewal = app.run()
    after = app.get("secret", "tenant-keys")["data"]
    assert renewal.steps["tenant/keys"]["reason"] == "it is due for renewal"
    assert "web" not in renewal.changed
    renewed = {"server.crt", "etcd-client.crt", "controller-manager.conf", "scheduler.conf"}
    assert {name for name in before if before[name] != after[name]} == renewed
    assert tenant.data == data


@pytest.mark.node
@pytest.mark.heavy("hosted")
def test_data_outlasts_an_upgrade_and_a_change_that_it_would_not_is_refused(app, tenant):
    tenant.write(host_files.EARLIER_VERSION).run()
    data = tenant.data
    tenant.write(replicas=2).run()
    eventually(lambda: f'"v{host_files.VERSION}' in tenant.kubectl("get", "--raw=/version"))
    assert app.get("deployment", "tenant")["status"]["readyReplicas"] == 2
    for change, cause in (
        ({"version": "1.36.0"}, "cannot go from v1.34.3 to v1.36.0 in one step"),
        ({"service_range": "10.97.0.0/16"}, "cannot change from 10.96.0.0/16"),
        ({"etcd_version": "3.5.21-0"}, "etcd cannot go from 3.6.5-0 to 3.5.21-0"),
    ):
        assert cause in tenant.write(**change).run(status=1).steps["tenant/service"]["reason"]
    assert tenant.data == data


@pytest.mark.node
@pytest.mark.heavy("hosted")
def test_data_outlasts_every_change_of_exposure(app, tenant):
    tenant.write().run()
    data = tenant.data
    # The port is in the low band, which the cluster never gives to other tests' services.
    marks = {"labels": {"tier": "api"}, "annotations": {"owner": "me"}}
    tenant.write(service={"type": "NodePort", "port": 30043, "address": NODE_IP, **marks}).run()
    assert (tenant.server, tenant.data) == (f"https://{NODE_IP}:30043", data)
    service = app.get("service", "tenant")
    assert all(marks[part].items() <= service["metadata"][part].items() for part in marks)
    [port] = service["spec"]["ports"]
    assert (port["port"], port["nodePort"]) == (30043, 30043)

    balanced = {"type": "LoadBalancer", "port": 7443}
    tenant.write(service=balanced).run()
    [given] = app.get("service", "tenant")["status"]["loadBalancer"]["ingress"]
    assert (tenant.server, tenant.data) == (f"https://{given['ip']}:7443", data)

    tenant.write(service=balanced | {"address": NODE_IP, "address_as_external_ip": True}).run()
    spec = app.get("service", "tenant")["spec"]
    assert (spec["loadBalancerIP"], spec["externalIPs"]) == (NODE_IP, [NODE_IP])
    assert (tenant.server, tenant.data) == (f"https://{NODE_IP}:7443", data)


def test_a_host_without_nodes_is_refused(spare_app):
    spare_app.write(tenant=placed("k8s.hosted-cluster", version="1.34.3"))
    assert "runs no pods" in spare_app.run(status=1).steps["tenant/service"]["reason"]
    assert spare_app.names("services,secrets,pvc") == []


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"version": "1.34"}, "'1.34' is not a Kubernetes version"),
        ({"version": "1.20.0"}, "is too old"),
        ({"service": {"address": "192.0.2.1"}}, "not reachable at `address`"),
        ({"service": {"address_as_external_ip": True}}, "needs an `address`"),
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
