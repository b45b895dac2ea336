import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from harness.polling import eventually
from harness.servers import running
from stackwire.k8s.args.control_plane import SANDBOX_KUBEADM, SANDBOX_PREFLIGHT_ERRORS
from stackwire_engine.tools.catalogue import CRD_CHECKSUMS, KUBE_ROUTER, TRAEFIK_CRDS, ReleasedCrds
from stackwire_sandbox.layout import free_port
from tests.support import host_files
from tests.support.clusters import TestCluster, without_its_release
from tests.support.names import ZONE, authority
from tests.support.project import REPOSITORY, Project, instance, placed, web

# glibc asks port 53 alone, and over TCP only when told.
CURL = """
printf 'nameserver 127.0.0.1\\noptions use-vc\\n' >"$0.resolv"
mount --bind "$0.resolv" /etc/resolv.conf
exec curl -sS --noproxy '*' --max-time 10 --cacert "$0" "$@"
"""


@pytest.fixture
def crds(public_data, tmp_path):
    """Serve the upstream CRDs from loopback, so that no command downloads them from GitHub."""
    for path in map(Path, CRD_CHECKSUMS):
        (tmp_path / "served" / path.parent).mkdir(parents=True, exist_ok=True)
        shutil.copy(next(public_data.glob(f"crds/*/{path.name}")), tmp_path / "served" / path)
    port = free_port()
    serve = [sys.executable, "-m", "http.server", "--bind=127.0.0.1", str(port)]
    with running(serve, port, cwd=tmp_path / "served"):
        replace(TRAEFIK_CRDS, sources=(ReleasedCrds(f"http://127.0.0.1:{port}"),)).ensure(print)


@pytest.mark.heavy("names")
@pytest.mark.xdist_group("own-machines")  # Beside another such cluster, its API server starves.
def test_one_run_goes_from_no_cluster_to_an_https_name(site, lab, top, bind, tmp_path, crds):
    roots = tmp_path / "roots"

    def curl(host, *flags):
        command = [*lab.inside, "unshare", "--mount", "sh", "-c", CURL, roots, f"https://{host}/"]
        done = subprocess.run([*command, *flags], capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()

    def served_certificate():
        return curl(f"shop.{ZONE}", "-o/dev/null", "-w%{certs}").partition("BEGIN")[2][:300]

    def write(pebble, workers=1):
        containers = {
            "kubeadm": SANDBOX_KUBEADM,
            "ignore_preflight_errors": SANDBOX_PREFLIGHT_ERRORS,
        }
        cluster = {"version": host_files.VERSION, "pools": {"web": {"count": workers}}}
        hosts = [f"shop.{ZONE}", f"*.shop.{ZONE}"]
        edge = {"gateway": "edge", "zones": ["zone"], "certificate": "tls"}
        return site.write(
            top | {"modules": ["racks.py"]},
            rack=lab.as_a_compute(site),
            cluster=instance(
                "k8s.provisioned-cluster", {"compute": "rack"}, **cluster | containers
            ),
            edge=placed("traefik.controller", expose="nodes"),
            zone=bind.instance(),
            tls=placed("acme.certificate", {"zones": ["zone"]}, hosts=hosts, **pebble.args),
            web=web(inputs=edge, route={"hosts": hosts}),
        )

    def records_for_the_workers():
        workers = (each for name, each in lab.machines(top["name"]).items() if "-web-" in name)
        return sorted(f"{name} A {each.address}" for each in workers for name in ("shop", "*.shop"))

    with ExitStack() as stack:
        lasting = stack.enter_context(authority(tmp_path / "lasting", bind))
        brief = stack.enter_context(authority(tmp_path / "brief", bind, seconds=180))
        roots.write_text(lasting.root() + brief.root())
        for port in (bind.port, lasting.port, brief.port):
            stack.enter_context(lab.door_to(port))
        stack.enter_context(lab.door_to(bind.port, inside=53))

        write(lasting).run()
        assert [curl(f"shop.{ZONE}"), curl(f"any.shop.{ZONE}")] == ["hello", "hello"]
        assert bind.records() == records_for_the_workers()

        write(lasting, workers=2).run()
        assert bind.records() == records_for_the_workers()
        assert len(bind.records()) == 4

        write(brief, workers=2).run()
        eventually(lambda: "due for renewal" in site("status").out, 180)
        before = served_certificate()
        answers = set()
        with ThreadPoolExecutor() as threads:
            renewal = threads.submit(site.run)
            while not renewal.done():
                answers.add(curl(f"shop.{ZONE}"))
                time.sleep(0.1)
            renewal.result()
        eventually(lambda: served_certificate() not in (before, ""))
        assert answers == {"hello"}

        site.destroy("--allow-data-loss=*")
        assert bind.records(marks=True) == []


@pytest.mark.node
@pytest.mark.heavy("names")
def test_the_shops_prod_environment_runs_in_the_sandbox(tmp_path, monkeypatch, crds):
    """The example's namespace is isolated, its key is unset, and its cluster has no CRDs."""
    without_its_release(KUBE_ROUTER)
    own = TestCluster.started(Path(os.environ["STACKWIRE_SANDBOX"]).with_name("edge"), crds=[])
    monkeypatch.setenv("STACKWIRE_SANDBOX", str(own.folder))
    shop = Project(tmp_path / "shop")
    shutil.copytree(REPOSITORY / "examples/shop", shop.folder, dirs_exist_ok=True)
    graph = (shop.folder / "graph.yaml").read_text()
    shop.put("graph.yaml", f"{graph}  sandbox: {{extends: prod}}\n")

    def curl(*args):
        return own.sandbox("exec", "--", "curl", "-sSm10", "--noproxy", "*", *args, status=None).out

    shop.run("--sandbox", "--only=web")
    eventually(lambda: "Orders" in curl("https://shop.example.com/"))
    assert "location: https://shop.example.com/" in curl("-I", "http://shop.example.com/").lower()
    [rule] = own.kubectl(
        "get", "netpol/web.route-web", "-nshop", "-ojsonpath={.spec.ingress[*].from[*].podSelector}"
    ).split()
    assert "edge" in rule
    shop.destroy("--sandbox")
    assert "shop" not in (own.folder / "zones/db.example.com").read_text()
    own.sandbox("down")


@pytest.mark.node
@pytest.mark.heavy("names")
def test_it_serves_ingresses_middlewares_and_tcp_beside_another_controller(app, public_data):
    wired = {"controller": "edge"}
    route = {"hosts": ["edge.example"], "via": "ingress"}
    app.write(
        {"format": 2},
        edge=placed("traefik.controller", crds="existing", replicas=1, entry_points={"raw": 7000}),
        marked=placed("traefik.middleware", wired, response_headers={"X-Seen": "yes"}),
        web=web(inputs={"gateway": "edge", "middlewares": ["marked"]}, route=route),
        raw=instance("k8s.tcp-route", wired | {"service": "web"}, entry_point="raw"),
    ).run()
    [address] = (each["host"] for each in app.outputs()["edge"]["addresses"])

    def curl(*args):
        command = ["exec", "--", "curl", "-sim5", "--noproxy", "*", *args]
        return app.cluster.sandbox(*command, status=None).out

    eventually(lambda: "X-Seen: yes" in curl("-HHost: edge.example", f"http://{address}/"))
    eventually(lambda: "hello" in curl(f"http://{address}:7000/"))
    assert app.cluster.page("edge.example") == "404 page not found"
    app.destroy()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"expose": "nodes", "replicas": 3}, "every worker runs one pod"),
        ({"entry_points": {"db": 443}}, "already has an entry point"),
        ({"crds": []}, "`crds` is an empty list"),
    ],
)
def test_check_refuses(project, args, cause):
    cluster = instance("k8s.existing-cluster")
    project.write({"format": 2}, cluster=cluster, edge=placed("traefik.controller", **args))
    assert cause in project("check", status=2).err
