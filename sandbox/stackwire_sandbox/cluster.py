"""Starts the Kubernetes components of the sandbox, and calls its API server.

The control plane is etcd, the API server, the controller manager and the scheduler. The node is
containerd, the kubelet, kube-proxy and CoreDNS.
"""

import json
import os
import shlex
import shutil
import ssl
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from threading import Thread
from typing import Any

from stackwire_engine.tools.catalogue import CONTAINERD
from stackwire_engine.tools.tool import Executable
from stackwire_sandbox import images, isolation
from stackwire_sandbox.layout import (
    FETCHER_PORT,
    NODE_IP,
    NODE_NAME,
    POD_RANGE,
    SERVICE_RANGE,
    Layout,
    free_port,
    write_files,
)

_START_SECONDS = 120
_RUNTIME_SOCKET = "/run/containerd/containerd.sock"
_COREFILE = """.:53 {{
  bind {address}
  errors
  kubernetes cluster.local in-addr.arpa {{
    kubeconfig "{kubeconfig}" sandbox
  }}
  auto {{
    directory "{zones}"
    reload 1s
  }}
}}
"""
_REMOVE_CGROUPS = """import json, sys
file = sys.argv[sys.argv.index("--bundle") + 1] + "/config.json"
spec = json.load(open(file))
spec["linux"].update(cgroupsPath="", resources=None)
print(json.dumps(spec), file=open(file, "w"), flush=True)
"""


class AdminApi:
    """A minimal client for the sandbox's Kubernetes API, with the admin's credentials."""

    def __init__(self, layout: Layout) -> None:
        self._port = layout.ports["api"]
        self._tls = ssl.create_default_context(cafile=layout.pki / "ca.crt")
        self._tls.load_cert_chain(layout.pki / "admin.crt", layout.pki / "admin.key")

    def get(self, path: str) -> Any:
        """Return the API server's response, or None if the request fails."""
        try:
            return self.call("GET", path)
        except (OSError, HTTPException):
            return None

    def follow(self, collection: str, handle: Callable[[Any], None]) -> None:
        """Watch a collection in a thread, calling `handle` for each existing or changed object."""

        def watch() -> None:
            with closing(HTTPSConnection("127.0.0.1", self._port, context=self._tls)) as connection:
                # Without a resourceVersion, the server waits until its cache is proven fresh. With
                # an old etcd, that happens only when an object of this kind changes.
                connection.request("GET", f"{collection}?watch=true&resourceVersion=0")
                for change in map(json.loads, connection.getresponse()):
                    if change.get("type") in ("ADDED", "MODIFIED"):
                        handle(change["object"])

        def watch_forever() -> None:
            while True:
                # A new watch lists every object again, which retries any that failed.
                with suppress(OSError, HTTPException, ValueError):
                    watch()
                time.sleep(0.2)

        Thread(target=watch_forever, daemon=True).start()

    def ensure(self, collection: str, body: dict[str, Any]) -> None:
        """Create an object, unless the cluster has the object from an earlier start."""
        if not self.get(f"{collection}/{body['metadata']['name']}"):
            self.call("POST", collection, body)

    def call(self, method: str, path: str, body: object = None) -> Any:
        connection = HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=10)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            connection.request(
                method, path, json.dumps(body) if body else None, {"Content-Type": kind}
            )
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status >= 300:
            raise HTTPException(f"{method} {path}: {text}")
        return json.loads(text) if text.startswith("{") else text


class Daemons:
    """Starts the sandbox's background programs, each with its own log file."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *args: str | Path, env: dict[str, str] | None = None) -> None:
        """Start a program, after killing any that is already running under this name."""
        self.kill(name)
        with (self._layout.data / f"{name}.log").open("ab") as log:
            command = [self._layout.programs[name], *args]
            self._running[name] = subprocess.Popen(
                command, env=os.environ | (env or {}), stdout=log, stderr=log
            )

    def kill(self, name: str) -> None:
        if process := self._running.pop(name, None):
            process.kill()
            process.wait()

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not condition():
            for name, process in self._running.items():
                if process.poll() is not None:
                    last_lines = (self._layout.data / f"{name}.log").read_text().splitlines()[-5:]
                    raise SystemExit(
                        "\n".join([f"{name} exited unexpectedly. The end of its log:", *last_lines])
                    )
            if time.monotonic() > deadline:
                raise SystemExit(f"{what} was not ready after {_START_SECONDS} seconds")
            time.sleep(0.1)


def start_control_plane(layout: Layout, daemons: Daemons, api: AdminApi) -> None:
    pki = layout.pki
    clients, peers = (f"https://127.0.0.1:{free_port()}" for _ in range(2))
    # Require TLS even on loopback, because other users of the machine can connect to it.
    etcd_tls = [
        f"cert-file={pki}/server.crt",
        f"key-file={pki}/server.key",
        f"trusted-ca-file={pki}/ca.crt",
    ]
    daemons.start(
        "etcd",
        "--data-dir=etcd",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
        *(f"--{side}{flag}" for side in ("", "peer-") for flag in [*etcd_tls, "client-cert-auth"]),
    )
    with_node = [
        "--bind-address=0.0.0.0",
        f"--advertise-address={NODE_IP}",
        "--kubelet-preferred-address-types=InternalIP",
        f"--kubelet-client-certificate={pki}/admin.crt",
        f"--kubelet-client-key={pki}/admin.key",
    ]
    alone = [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
    ]
    daemons.start(
        "kube-apiserver",
        *(with_node if layout.has_node else alone),
        f"--secure-port={layout.ports['api']}",
        f"--etcd-servers={clients}",
        f"--etcd-cafile={pki}/ca.crt",
        f"--etcd-certfile={pki}/admin.crt",
        f"--etcd-keyfile={pki}/admin.key",
        f"--tls-cert-file={pki}/server.crt",
        f"--tls-private-key-file={pki}/server.key",
        f"--client-ca-file={pki}/ca.crt",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={pki}/service-account.key",
        f"--service-account-signing-key-file={pki}/service-account.key",
    )
    daemons.wait_for("the API server", lambda: api.get("/readyz"))
    shared = [f"--kubeconfig={layout.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
    daemons.start(
        "kube-controller-manager",
        *shared,
        f"--root-ca-file={pki}/ca.crt",
        f"--service-account-private-key-file={pki}/service-account.key",
        f"--flex-volume-plugin-dir={layout.data}/flex",
    )
    daemons.start("kube-scheduler", *shared)


def start_runtime(layout: Layout, daemons: Daemons) -> None:
    folder = layout.data
    shutil.rmtree(folder / "bin", ignore_errors=True)
    shutil.rmtree("/var/lib/cni", ignore_errors=True)  # The pod addresses of an earlier start.
    (folder / "bin").mkdir()
    for family in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            (folder / "bin" / f"{family}{suffix}").symlink_to(layout.programs["xtables-nft-multi"])
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True}
    plugins = [
        bridge | {"ipam": {"type": "host-local", "subnet": POD_RANGE}},
        {"type": "portmap", "capabilities": {"portMappings": True}},
    ]
    (folder / "cni").mkdir(exist_ok=True)
    # The newest CNI version that plugins older than 1.0, as in Ubuntu 22.04, support.
    network = {"cniVersion": "0.4.0", "name": "sandbox", "plugins": plugins}
    (folder / "cni" / "sandbox.conflist").write_text(json.dumps(network))
    cri = {
        "sandbox_image": images.PAUSE_IMAGE,
        # Without this, pods hang wherever the caller may not lower its own OOM score.
        "restrict_oom_score_adj": True,
        "cni.bin_dir": str(layout.programs["bridge"].parent),
        "cni.conf_dir": str(folder / "cni"),
        **_mirror_settings(layout),
    }
    if layout.is_rootless:
        cri |= {"disable_apparmor": True, "disable_hugetlb_controller": True}
        _wrap_runc(layout)
    settings = {'plugins."io.containerd.internal.v1.opt".path': str(folder / "opt")} | {
        f'plugins."io.containerd.grpc.v1.cri".{key}': value for key, value in cri.items()
    }
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    (folder / "containerd.toml").write_text("\n".join(["version = 2", *lines, ""]))
    daemons.start("containerd", "--config", folder / "containerd.toml")
    daemons.wait_for("containerd", Path(_RUNTIME_SOCKET).exists)
    layer = images.busybox_layer(layout.programs["busybox"])
    archive = folder / "image.tar"
    for names, command in (
        ([images.PAUSE_IMAGE], images.PAUSE_COMMAND),
        (images.BUSYBOX_IMAGES, ("sh",)),
    ):
        images.write_image(archive, names, layer, command)
        subprocess.run([*ctr_command(layout), "images", "import", archive], check=True)
    archive.unlink()


def start_node(layout: Layout, daemons: Daemons, api: AdminApi) -> None:
    folder = layout.data
    kubeconfig = f"--kubeconfig={layout.kubeconfig}"
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": NODE_IP,
        "authentication": {"x509": {"clientCAFile": str(layout.pki / "ca.crt")}},
        "containerRuntimeEndpoint": f"unix://{_RUNTIME_SOCKET}",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "clusterDNS": [NODE_IP],
        "clusterDomain": "cluster.local",
        "volumePluginDir": str(folder / "flex"),
        "imageGCHighThresholdPercent": 100,  # An image that was loaded cannot be pulled again.
        "serializeImagePulls": False,
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "200Mi"},
    }
    if layout.is_rootless:
        kubelet |= {
            "featureGates": {"KubeletInUserNamespace": True},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "protectKernelDefaults": False,
        }
    (folder / "kubelet.json").write_text(json.dumps(kubelet))
    daemons.start("kubelet", "--config=kubelet.json", kubeconfig, f"--node-ip={NODE_IP}")
    (folder / "Corefile").write_text(
        _COREFILE.format(address=NODE_IP, kubeconfig=layout.kubeconfig, zones=layout.zones)
    )
    daemons.start("coredns", "-conf", "Corefile")
    daemons.wait_for("the node", lambda: _is_schedulable(api))
    # Without br_netfilter, NAT is not reversed for replies that cross the bridge between pods.
    masquerade = [] if isolation.filters_bridged_traffic() else ["--masquerade-all"]
    daemons.start(
        "kube-proxy",
        kubeconfig,
        f"--cluster-cidr={POD_RANGE}",
        "--oom-score-adj=0",
        *masquerade,
        # Zero stops kube-proxy from changing these settings of the host's kernel.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    )


def ctr_command(layout: Layout, root: str = "") -> list[str | Path]:
    """Return the start of a `ctr` command. `root` is the path of the node's root folder."""
    ctr = layout.programs["containerd"].with_name("ctr")
    return [ctr, "--address", root + _RUNTIME_SOCKET, "--namespace", "k8s.io"]


def _mirror_settings(layout: Layout) -> dict[str, object]:
    """Return the containerd settings that send every pull to the fetcher."""
    fetcher = f"http://127.0.0.1:{FETCHER_PORT}"
    version = CONTAINERD.version_of(Executable(layout.programs["containerd"], ""))
    if version.startswith("1.6."):  # Debian 12's containerd has no `_default` host yet.
        return {'registry.mirrors."*".endpoint': [fetcher]}
    write_files(layout.data / "registries", images.registry_hosts(fetcher))
    return {"registry.config_path": str(layout.data / "registries")}


def _wrap_runc(layout: Layout) -> None:
    """Put a `runc` on PATH that creates containers without cgroups.

    A user may not create cgroups, and containerd 2 no longer has the setting `disable_cgroup`.
    """
    edit = shlex.join([sys.executable, "-IS", "-c", _REMOVE_CGROUPS])
    runc = shlex.quote(str(layout.programs["runc"]))
    wrapper = layout.data / "bin" / "runc"
    wrapper.write_text(
        f'#!/bin/sh\ncase " $* " in *" create "*) {edit} "$@" || exit;; esac\nexec {runc} "$@"\n'
    )
    wrapper.chmod(0o755)


def _is_schedulable(api: AdminApi) -> bool:
    node = api.get(f"/api/v1/nodes/{NODE_NAME}")
    return bool(node) and not node["spec"].get("taints")
