import json
from itertools import pairwise

import pytest
import yaml

from tests.support import host_files
from tests.support.lab import KUBEADM, NODE_ARGS, new_key
from tests.support.project import REPOSITORY, eventually, instance, web

CONTROL_PLANE = ("pause", "proxy", "dns", "etcd", "control-plane")
WORKER = ("pause", "proxy", "dns", "busybox", "traefik")
SOME_SERVER = instance(
    "ssh.existing-server", endpoint="192.0.2.1", key="key", host_key="ssh-ed25519 AAAAC3"
)


def balancer(server, *backends, **args):
    return instance("net.load-balancer", {"server": server, "backends": list(backends)}, **args)


def control_plane(*servers, settings=None, **args):
    basics = NODE_ARGS | {"version": host_files.VERSION, "kubeadm": KUBEADM}
    return instance(
        "k8s.cluster", {"load_balancer": "api", "servers": list(servers)}, settings, **basics | args
    )


def pool(*servers, **args):
    return instance(
        "k8s.node-pool", {"cluster": "control-plane", "servers": list(servers)}, **NODE_ARGS | args
    )


def kubectl(site, *command, status=0):
    return site(
        "terminal",
        "control-plane",
        "--",
        "kubectl",
        "--request-timeout=10s",
        *command,
        status=status,
    ).out


def nodes(site):
    return kubectl(
        site, "get", "nodes", "-ojsonpath={.items[*].metadata.name}", status=None
    ).split()


def traces(server):
    """What a cluster or a load balancer would have left on it."""
    look = """
    find /etc/kubernetes /etc/stackwire /etc/cni /etc/systemd/system \\
      /var/lib/stackwire /var/lib/etcd ! -type d
    pgrep -l 'kube|haproxy|etcd'; iptables-save | grep -e KUBE -e 10.244.0.0/16
    ip route | grep 10.244
    """
    return server.run("sh", "-c", look, check=False).splitlines()


def test_a_server_is_measured_pinned_and_entered(site, lab, tmp_path):
    box = lab.server("box")
    key = {"SSH_KEY": lab.key.read_text().strip().replace("\n", "\r\n")}
    site.write(box=box.instance(user="ops", key={"env": "SSH_KEY"}))
    run = site.run(env=key)
    server = site.outputs()["box"]["server"]
    assert (server["cpus"], server["address"]) == (int(box.run("nproc")), box.address)
    assert server["memory"] == pytest.approx(
        int(box.run("cat", "/proc/meminfo").split()[1]) * 1024, rel=0.02
    )
    assert server["disk"] == pytest.approx(
        int(box.run("df", "-B1", "--output=size", "/var/lib").split()[1]), rel=0.02
    )
    secret_line = lab.key.read_bytes().splitlines()[3]
    assert not any(
        secret_line in text for text in (*site.files().values(), (run.out + run.err).encode())
    )

    awkward = "$(id) 'a  b' \"c\"; *"
    assert site("terminal", "box", "--", "printf", "%s", awkward, env=key).out == awkward
    assert site("terminal", "box", stdin="id -un; exit 7", env=key, status=7).out.endswith("ops\n")

    stranger = new_key(tmp_path / "stranger")
    for args, cause in (
        ({"host_key": stranger}, "does not have the pinned host key"),
        ({"key": str(tmp_path / "stranger")}, "does not accept the key"),
        ({"key": str(tmp_path / "stranger.pub")}, "is not a private key"),
        ({"endpoint": f"{box.address}:23"}, "cannot be reached"),
    ):
        assert (
            cause in site.write(other=box.instance(**args)).run(status=1).steps["other"]["reason"]
        )


def test_a_load_balancer_passes_to_healthy_backends(site, lab):
    front = lab.server("front")
    backends = [lab.server("a"), lab.server("b")]
    for server in backends:
        (server.root / "tmp/index.html").write_text(server.name)
        server.run("sh", "-c", "busybox httpd -p 8080 -h /tmp </dev/null >/dev/null 2>&1")
    servers = {each.name: each.instance(user="ops") for each in (front, *backends)}
    settings = {
        "port": 80,
        "backend_port": 8080,
        "health_check": "http",
        "health_path": "/index.html",
    }

    def answers():
        return {lab.page(front.address, "any") for _ in range(6)}

    site.write(**servers, api=balancer("front", "a", "b", algorithm="roundrobin", **settings)).run()
    assert answers() == {"a", "b"}
    site.write(**servers, api=balancer("front", "a", "b", **settings)).run()
    [chosen] = eventually(lambda: len(found := answers()) == 1 and found)
    (lab.servers[chosen].root / "tmp/index.html").unlink()
    eventually(lambda: answers() == {"a", "b"} - {chosen})

    site("forget", "api", "--yes")
    assert "HAProxy front:80 already exists" in site.run(status=1).steps["api"]["reason"]
    site.run("--adopt=api")
    front.run("rm", "/etc/stackwire/balancer-80.cfg")
    assert site("drift", "--json", status=3).steps["api"]["reason"] == "HAProxy front:80 is gone"
    site.run("--refresh")

    (front.root / "etc/machine-id").write_text(f"{'1' * 32}\n")
    assert "is no longer what this graph was deployed to" in site.run(status=1).err
    site.run("--accept-rebuilt", "--adopt=api")
    eventually(lambda: answers() == {"a", "b"} - {chosen})

    (front.root / "etc/sudoers").write_text("")
    site.write(
        **servers | {"front": front.instance(user="root")},
        api=balancer("front", "a", "b", **settings),
    )
    site.destroy()
    assert traces(front) == []


@pytest.mark.long
@pytest.mark.heavy("servers")
def test_servers_become_a_cluster_that_serves_hello_and_are_left_reusable(site, lab):
    head, first, second = (
        lab.server("control-1", *CONTROL_PLANE),
        *(lab.server(f"worker-{n}", *WORKER) for n in "12"),
    )
    example = yaml.safe_load((REPOSITORY / "examples/servers/graph.yaml").read_text())["instances"]
    example |= {
        head.name: head.instance(),
        first.name: first.instance(user="ops"),
        second.name: second.instance(),
    }
    example["web"]["args"]["termination_grace"] = 0

    def write(**changed):
        usual = {
            "control-plane": control_plane("control-1"),
            "cluster": pool("worker-1", labels={"pool": "web"}, drain_timeout=10),
        }
        return site.write(
            **example | usual | {name.replace("_", "-"): body for name, body in changed.items()}
        )

    too_small = write(control_plane=control_plane("control-1", node_size={"cpus": 999})).preview(
        status=1
    )
    assert "CPUs, and needs 999" in too_small.steps["control-plane"]["reason"]
    plan = write().preview()
    assert set(plan.changed.values()) == {"create"}
    assert [change["object"] for change in plan.steps["site"]["changes"]] == [
        "Ingress default/site"
    ]
    assert traces(head) == []

    # On a busy machine, a first try may not get as far as the server.
    write(control_plane=control_plane("control-1", settings={"timeout": 8}))
    eventually(lambda: "control-1" in site.run(status=1).steps["control-plane"]["reason"], 120)
    write().run()
    eventually(lambda: lab.page(first.address, "hello.localhost") == "hello")
    assert kubectl(site, "get", "nodes", "--selector=pool=web", "-oname") == "node/worker-1\n"
    assert "bootstrap-token" not in kubectl(site, "get", "secrets", "--all-namespaces")
    assert site.run().changed == {}
    assert not any(b"client-key-data" in text for text in site.files().values())

    # conda-forge's CoreDNS is too old for one block of kubeadm's settings. A lookup then crosses
    # from node to node.
    corefile = {"data": {"Corefile": ".:53 {\n health\n ready\n kubernetes cluster.local\n}\n"}}
    kubectl(
        site,
        "patch",
        "configmap/coredns",
        "--namespace=kube-system",
        f"--patch={json.dumps(corefile)}",
    )
    on_head = {"spec": {"template": {"spec": {"nodeName": "control-1"}}}}
    kubectl(
        site,
        "patch",
        "deployment/coredns",
        "--namespace=kube-system",
        f"--patch={json.dumps(on_head)}",
    )
    by_name = ["timeout", "3", "wget", "-qO-", "http://web-service.default.svc.cluster.local:8080"]
    eventually(lambda: site("terminal", "web", "--", *by_name, status=None).out == "hello\n")

    refused = write(cluster=pool("worker-1", "worker-2", storage_size="999Ti")).run(status=1)
    assert "worker-2 has" in refused.steps["cluster"]["reason"]
    assert traces(second) == []
    moved = write(api=balancer("control-1", "control-1", port=8443)).run(status=1)
    assert (
        f"endpoint: {head.address}:443 → {head.address}:8443"
        in moved.steps["control-plane"]["reason"]
    )
    assert moved.results["api"] == "blocked"

    kubectl(site, "create", "pdb", "hold", "--selector=stackwire/workload=web", "--min-available=2")
    spare = pool("worker-2", labels={"pool": "spare"})
    held = write(cluster=spare).run(status=1)
    assert "disruption budget" in held.steps["cluster"]["reason"]
    assert nodes(site) == ["control-1", "worker-1", "worker-2"]
    kubectl(site, "delete", "pdb", "hold")
    site.run()
    assert nodes(site) == ["control-1", "worker-2"]
    assert traces(first) == []
    eventually(lambda: lab.page(second.address, "hello.localhost") == "hello")

    # As on a slow server, where kubeadm is done before the kubelet has registered.
    old_range = kubectl(site, "get", "node/worker-2", "-ojsonpath={.spec.podCIDR}")
    second.run("systemctl", "stop", "kubelet")
    kubectl(site, "delete", "node/worker-2")
    waiting = site.start("run-graph", "--force", "--only=cluster")
    assert any("waiting for worker-2 to register" in line for line in waiting.stderr)
    second.run("systemctl", "start", "kubelet")
    output = waiting.communicate()
    assert waiting.returncode == 0, output
    assert kubectl(site, "get", "nodes", "--selector=pool=spare", "-oname") == "node/worker-2\n"
    assert kubectl(site, "get", "node/worker-2", "-ojsonpath={.spec.podCIDR}") != old_range
    example["web"]["args"]["env"]["GREETING"] = "again"
    write(cluster=spare).run()
    eventually(lambda: site("terminal", "web", "--", *by_name, status=None).out == "again\n")

    gone = site.destroy().err
    order = [gone.index(f"{name}: deleted") for name in ("web", "cluster", "control-plane", "api")]
    assert order == sorted(order)
    assert traces(head) + traces(second) == []
    write().run("--only=cluster")
    assert nodes(site) == ["control-1", "worker-1"]


@pytest.mark.heavy("ha")
def test_three_control_plane_nodes_outlast_the_loss_of_one(site, lab):
    names = ["control-1", "control-2", "control-3"]
    heads = [lab.server(name, *CONTROL_PLANE) for name in names]
    front = lab.server("front")
    worker = lab.server("worker-1", *WORKER)
    for head in heads:
        host_files.write_control_plane(head.root / "tmp/earlier.tar", host_files.EARLIER_VERSION)
        head.run("ctr", "--namespace=k8s.io", "images", "import", "/tmp/earlier.tar")

    def write(version, greeting="hello", workers=("worker-1",)):
        return site.write(
            **{each.name: each.instance() for each in (*heads, front, worker)},
            api=balancer("front", *names),
            control_plane=control_plane(*names, version=version),
            cluster=pool(*workers),
            web=web(greeting) if workers else None,
        )

    def has_begun(server):
        return (server.root / "etc/kubernetes/manifests/etcd.yaml").exists()

    # Killed while the second joins, which is when etcd is at its most fragile.
    killed = write(host_files.EARLIER_VERSION).start("run-graph")
    eventually(lambda: has_begun(heads[1]) or killed.poll() is not None, 300)
    killed.kill()
    heads[1].run("pkill", "-9", "kubeadm")
    assert not has_begun(heads[2])
    site.run()
    assert nodes(site) == [*names, "worker-1"]
    for earlier, later in pairwise(each.root / "var/lib/stackwire/node" for each in heads):
        assert (earlier / "joined").stat().st_mtime <= (later / "checked").stat().st_mtime

    heads[0].stop()
    eventually(lambda: len(nodes(site)) == 4)
    without_one = write(host_files.EARLIER_VERSION, "still here").run()
    assert without_one.changed == {"web": "update"}
    assert "cannot be reached" in without_one.steps["control-1"]["warnings"][0]

    heads[0].start()
    eventually(lambda: "NotReady" not in kubectl(site, "get", "nodes"), 180)
    write(host_files.VERSION, "still here").run()
    images = kubectl(
        site,
        "get",
        "pods",
        "-nkube-system",
        "-lcomponent=kube-apiserver",
        "-ojsonpath={..spec..image}",
    )
    assert images.split() == [f"registry.k8s.io/kube-apiserver:v{host_files.VERSION}"] * 3

    assert (
        worker.root / "var/lib/stackwire/node/joined"
    ).read_text().strip() == f"v{host_files.VERSION}"
    alone = {"api": balancer("front", names[0]), "control_plane": control_plane(names[0])}
    shrunk = site.write(
        **{each.name: each.instance() for each in (*heads, front, worker)}, **alone
    ).run(status=1)
    assert "cannot shrink" in shrunk.steps["control-plane"]["reason"]

    write(host_files.VERSION).destroy("--only=web")
    worker.stop()
    eventually(lambda: "NotReady" in kubectl(site, "get", "node/worker-1"), 180)
    write(host_files.VERSION, workers=()).run()
    assert nodes(site) == names
    site.destroy()
    assert [trace for server in (*heads, front) for trace in traces(server)] == []


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (
            {"control_plane": control_plane("a", "b")},
            "a control plane has 1 or 3 servers, and 2 are wired",
        ),
        (
            {"control_plane": control_plane("a", version="latest")},
            "'latest' is not a Kubernetes version",
        ),
        ({"c" * 41: control_plane("a")}, "is not valid as the name of a cluster"),
        (
            {"control_plane": control_plane("a", pod_range="10.96.0.0/12")},
            "overlaps the services' range",
        ),
        (
            {"api": balancer("a", "a", health_path="/x\n  bind :22")},
            "is not a path for a health check",
        ),
        (
            {"a": SOME_SERVER | {"args": SOME_SERVER["args"] | {"user": "-oProxyCommand=x"}}},
            "is not a user name",
        ),
        (
            {"a": SOME_SERVER | {"args": SOME_SERVER["args"] | {"host_key": "SHA256:abc"}}},
            "is not a host key",
        ),
        (
            {
                "a": SOME_SERVER
                | {"args": SOME_SERVER["args"] | {"key": "-----BEGIN PRIVATE KEY-----"}}
            },
            "is a secret",
        ),
    ],
)
def test_check_refuses(project, changed, cause):
    project.write(**{"a": SOME_SERVER, "b": SOME_SERVER, "api": balancer("a", "a")} | changed)
    assert cause in project("check", status=2).err


def test_the_sandbox_refuses_real_servers(project):
    assert "works on real servers" in project.write(a=SOME_SERVER).run("--sandbox", status=2).err
