"""The container runtime, the kubelet, kube-proxy and DNS."""

import json
import subprocess
from pathlib import Path

from stackwire_engine.sandbox import images, isolation
from stackwire_engine.sandbox.admin_api import AdminApi
from stackwire_engine.sandbox.daemons import Daemons
from stackwire_engine.sandbox.layout import FETCHER_PORT, NODE_IP, NODE_NAME, POD_RANGE, Layout

RUNTIME_SOCKET = "/run/containerd/containerd.sock"


def import_command(layout: Layout, socket: str) -> list[str | Path]:
    """Return a command that imports the image archive on its standard input."""
    ctr = layout.programs["containerd"].with_name("ctr")
    return [ctr, "--address", socket, "--namespace", "k8s.io", "images", "import", "-"]


def start_runtime(layout: Layout, daemons: Daemons) -> None:
    folder = layout.folder
    for family in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            (folder / "bin" / f"{family}{suffix}").symlink_to(layout.programs["xtables-nft-multi"])
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True}
    plugins = [
        bridge | {"ipam": {"type": "host-local", "subnet": POD_RANGE}},
        {"type": "portmap", "capabilities": {"portMappings": True}},
    ]
    (folder / "cni").mkdir()
    # The newest version that plug-ins before 1.0, as in Ubuntu 22.04, speak too.
    network = {"cniVersion": "0.4.0", "name": "sandbox", "plugins": plugins}
    (folder / "cni" / "sandbox.conflist").write_text(json.dumps(network))
    settings = {
        'plugins."io.containerd.internal.v1.opt".path': str(folder / "opt"),
        'plugins."io.containerd.grpc.v1.cri".sandbox_image': images.PAUSE_IMAGE,
        # Without this, pods hang wherever the caller may not lower its own OOM score.
        'plugins."io.containerd.grpc.v1.cri".restrict_oom_score_adj': True,
        'plugins."io.containerd.grpc.v1.cri".cni.bin_dir': str(layout.programs["bridge"].parent),
        'plugins."io.containerd.grpc.v1.cri".cni.conf_dir': str(folder / "cni"),
        'plugins."io.containerd.grpc.v1.cri".registry.mirrors."*".endpoint': [
            f"http://127.0.0.1:{FETCHER_PORT}"
        ],
    }
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    (folder / "containerd.toml").write_text("\n".join(["version = 2", *lines, ""]))
    daemons.start("containerd", "--config", folder / "containerd.toml")
    daemons.wait_for("containerd", Path(RUNTIME_SOCKET).exists)
    layer = images.busybox_layer(layout.programs["busybox"])
    archive = folder / "image.tar"
    for name, command in (
        (images.PAUSE_IMAGE, images.PAUSE_COMMAND),
        (images.BUSYBOX_IMAGE, ("sh",)),
    ):
        images.write_image(archive, [name], layer, command)
        subprocess.run(
            import_command(layout, RUNTIME_SOCKET), input=archive.read_bytes(), check=True
        )
    archive.unlink()


def start_node(layout: Layout, daemons: Daemons, api: AdminApi) -> None:
    folder = layout.folder
    kubeconfig = f"--kubeconfig={layout.kubeconfig}"
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": NODE_IP,
        "authentication": {"x509": {"clientCAFile": str(layout.pki / "ca.crt")}},
        "containerRuntimeEndpoint": f"unix://{RUNTIME_SOCKET}",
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
    (folder / "kubelet.json").write_text(json.dumps(kubelet))
    daemons.start("kubelet", "--config=kubelet.json", kubeconfig, f"--node-ip={NODE_IP}")
    layout.zones.mkdir()
    (folder / "Corefile").write_text(
        f".:53 {{\n bind {NODE_IP}\n errors\n"
        " kubernetes cluster.local in-addr.arpa {\n  kubeconfig kubeconfig sandbox\n }\n"
        f" auto {{\n  directory {layout.zones.name}\n  reload 1s\n }}\n}}\n"
    )
    daemons.start("coredns", "-conf", "Corefile")
    daemons.wait_for("the node", lambda: _is_schedulable(api))
    # Without br_netfilter, an answer that crosses the bridge from pod to pod is not translated
    # back.
    masquerade = [] if isolation.filters_bridged_traffic() else ["--masquerade-all"]
    daemons.start(
        "kube-proxy",
        kubeconfig,
        f"--cluster-cidr={POD_RANGE}",
        "--oom-score-adj=0",
        *masquerade,
        # Zero leaves these settings of the host's kernel alone.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    )


def _is_schedulable(api: AdminApi) -> bool:
    node = api.get(f"/api/v1/nodes/{NODE_NAME}")
    return bool(node) and not node["spec"].get("taints")
