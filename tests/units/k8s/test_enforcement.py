"""Network policies under a real enforcer, kube-router, in a sandbox of their own."""

import os
import subprocess

import pytest

from stackwire_engine.sandbox.layout import NODE_NAME, SERVICE_RANGE
from stackwire_engine.tools.catalogue import GO, IPTABLES
from stackwire_engine.tools.debian import Debian
from stackwire_engine.tools.go_build import GoBuild
from stackwire_engine.tools.tool import Tool
from tests.support.clusters import TestCluster
from tests.support.project import COMMAND, Project, eventually, placed, web

pytestmark = [pytest.mark.node, pytest.mark.heavy("policies")]

MODULE = "github.com/cloudnativelabs/kube-router/v2"
BUILD = GoBuild(
    "kube-router",
    "2.1.0",
    (f"{MODULE}@v2.1.0",),
    f"{MODULE}/pkg/version.Version",
    lambda progress: GO.ensure(progress).path,
    package=f"{MODULE}/cmd/kube-router",
)
KUBE_ROUTER = Tool("kube-router", (), None, (BUILD,))
IPSET = Tool("ipset", (), None, (Debian(("ipset", "libipset13")),))


@pytest.fixture
def enforced(tmp_path_factory):
    router, ipset, iptables = (tool.ensure(print) for tool in (KUBE_ROUTER, IPSET, IPTABLES))
    cluster = TestCluster.started(tmp_path_factory.mktemp("enforced"), crds=[])
    [libraries] = ipset.path.parents[1].glob("**/libipset.so.13")
    env = os.environ | iptables.env | {"STACKWIRE_SANDBOX": str(cluster.folder)}
    settings = [
        f"PATH={cluster.folder / 'bin'}:{ipset.path.parent}:{os.defpath}",
        f"LD_LIBRARY_PATH={libraries.parent}:{iptables.env.get('LD_LIBRARY_PATH', '')}",
    ]
    flags = [
        "--run-router=false",
        "--run-service-proxy=false",
        "--enable-cni=false",
        "--health-port=0",
    ]
    flags += [f"--hostname-override={NODE_NAME}", f"--service-cluster-ip-range={SERVICE_RANGE}"]
    command = [
        COMMAND,
        "sandbox",
        "exec",
        "--",
        "env",
        *settings,
        router.path,
        f"--kubeconfig={cluster.kubeconfig}",
    ]
    with subprocess.Popen([*command, *flags], env=env) as enforcer:
        yield cluster
        enforcer.kill()
    cluster.sandbox("down")


def test_in_an_isolated_namespace_names_resolve_and_only_wires_connect(enforced, tmp_path):
    here = {"namespace": "space"}
    with Project(tmp_path / "app", enforced, "outside") as app:
        app.write(
            space=placed("k8s.namespace", name="isolated", isolated=True),
            store=web("stored", here, service={}),
            wired=web(inputs=here | {"services": ["store"]}),
            stranger=web(inputs=here),
        ).run()

        def fetched_by(caller):
            return app(
                "terminal",
                caller,
                "--",
                "timeout",
                "5",
                "wget",
                "-qO-",
                "http://store:8080",
                status=None,
            )

        eventually(lambda: fetched_by("stranger").status != 0)
        app("terminal", "stranger", "--", "nslookup", "store.isolated.svc.cluster.local")
        assert fetched_by("wired").out == "stored\n"
