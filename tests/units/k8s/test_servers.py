import shutil
from itertools import pairwise

import pytest

from harness.polling import eventually
from tests.support import host_files
from tests.support.lab import new_key
from tests.support.project import web
from tests.support.servers import (
    SOME_SERVER,
    balancer,
    control_plane,
    kubectl,
    nodes,
    pool,
    traces,
)


def test_a_server_is_measured_pinned_and_entered(site, lab, tmp_path):
    box = lab.server("box")
    key = {"SSH_KEY": lab.key.read_text().strip().replace("\n", "\r\n")}
    site.write(box=box.instance(user="stackwire", key={"env": "SSH_KEY"}))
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
    assert site("terminal", "box", stdin="id -un; exit 7", env=key, status=7).out.endswith(
        "stackwire\n"
    )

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


@pytest.mark.heavy("servers")
def test_a_load_balancer_passes_to_healthy_backends(site, lab):
    front = lab.server("front")
    backends = [lab.server("a"), lab.server("b")]
    for server in backends:
        (server.root / "tmp/index.html").write_text(server.name)
        shutil.copy(lab.layout.programs["busybox"], server.root / "usr/bin")
        server.run("sh", "-c", "busybox httpd -p 8080 -h /tmp </dev/null >/dev/null 2>&1")
    servers = {each.name: each.instance(user="stackwire") for each in (front, *backends)}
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

    (front.root / "etc/sudoers.d/stackwire").unlink()
    site.write(
        **servers | {"front": front.instance(user="root")},
        api=balancer("front", "a", "b", **settings),
    )
    site.destroy()
    assert traces(front) == []


@pytest.mark.heavy("servers")
def test_a_server_that_cannot_be_prepared_is_left_as_it_is(site, lab):
    box = lab.server("box")
    others = {"api": balancer("box", "box"), "control_plane": control_plane("box")}
    refused = site.write(box=box.instance(prepare=False), **others).preview(status=1)
    assert "box lacks haproxy" in refused.steps["api"]["reason"]

    (box.root / "usr/lib/os-release").write_text('ID=rocky\nPRETTY_NAME="Rocky Linux 9.4"\n')
    refused = site.write(box=box.instance(), **others).run(status=1)
    cause = "box runs Rocky Linux 9.4, and only a recent Debian or Ubuntu can be prepared"
    assert cause in refused.steps["api"]["reason"]
    assert traces(box) == []


@pytest.mark.heavy("servers")
def test_a_download_that_is_missing_or_altered_is_not_installed(site, lab):
    box = lab.server("box")
    shutil.copy(lab.layout.programs["busybox"], box.root / "usr/bin")
    box.run("sh", "-c", "busybox httpd -p 127.0.0.1:8000 -h /srv </dev/null >/dev/null 2>&1")
    site.write(
        box=box.instance(mirror="http://127.0.0.1:8000/"),
        api=balancer("box", "box"),
        control_plane=control_plane("box"),
    )
    folder = f"dl.k8s.io/release/v{host_files.VERSION}/bin/linux/amd64"
    missing = f"http://127.0.0.1:8000/{folder}/kubeadm.sha256 could not be downloaded"
    assert missing in site.run(status=1).steps["control-plane"]["reason"]

    (box.root / "srv" / folder).mkdir(parents=True)
    (box.root / "srv" / folder / "kubeadm").write_text("altered on the way")
    (box.root / "srv" / folder / "kubeadm.sha256").write_text("0" * 64)
    altered = "kubeadm does not match its published checksum"
    assert altered in site.run(status=1).steps["control-plane"]["reason"]
    assert list((box.root / "usr/local/bin").iterdir()) == []


@pytest.mark.heavy("ha")
@pytest.mark.xdist_group("own-machines")
def test_three_control_plane_nodes_outlast_the_loss_of_one(site, lab):
    names = ["control-1", "control-2", "control-3"]
    heads = [lab.server(name) for name in names]
    front = lab.server("front")
    worker = lab.server("worker-1")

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
    assert worker.run("kubelet", "--version").split()[-1] == f"v{host_files.VERSION}"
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
    site.destroy("--allow-data-loss=*")
    assert [trace for server in (*heads, front) for trace in traces(server)] == []


@pytest.mark.heavy("ha")
@pytest.mark.xdist_group("own-machines")
def test_a_dead_server_of_the_control_plane_is_replaced(site, lab):
    def write(*names):
        servers = {name: lab.servers[name].instance() for name in ("front", *names)}
        return site.write(
            **servers, api=balancer("front", *names), control_plane=control_plane(*names)
        )

    for name in ("front", "a", "b", "c", "d"):
        lab.server(name)
    write("a", "b", "c").run()
    lab.servers["a"].stop()
    eventually(lambda: "NotReady" in kubectl(site, "get", "node/a", status=None), 180)
    assert "holds data" in write("b", "c", "d").run(status=1).err
    site.run("--allow-data-loss=control-plane", "--prune")
    assert nodes(site) == ["b", "c", "d"]


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (
            {"control_plane": control_plane("a", "b")},
            "1 or 3 servers, but 2 are wired",
        ),
        (
            {"control_plane": control_plane("a", version="latest")},
            "'latest' is not a Kubernetes version",
        ),
        ({"c" * 41: control_plane("a")}, "is not valid as the name of a cluster"),
        (
            {"control_plane": control_plane("a", pod_range="10.96.0.0/12")},
            "overlaps the service range",
        ),
        (
            {"api": balancer("a", "a", health_path="/x\n  bind :22")},
            "not a valid health check path",
        ),
        (
            {"a": SOME_SERVER | {"args": SOME_SERVER["args"] | {"user": "-oProxyCommand=x"}}},
            "is not a user name",
        ),
        (
            {"a": SOME_SERVER | {"args": SOME_SERVER["args"] | {"host_key": "SHA256:abc"}}},
            "not a public SSH host key",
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
    assert (
        "outputs a real ssh.server" in project.write(a=SOME_SERVER).run("--sandbox", status=2).err
    )
