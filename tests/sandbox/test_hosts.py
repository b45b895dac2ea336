"""The sandbox runs pods with containerd 2, under cgroup v2, and in a Podman container."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.polling import eventually
from stackwire_engine.system import tools_folder
from stackwire_engine.tools.catalogue import CONTROL_PLANE_TOOLS, KUBECTL, NODE_TOOLS, find_go
from stackwire_engine.tools.sources import Debian, GoBuild
from stackwire_engine.tools.tool import Tool
from stackwire_sandbox.isolation import is_real_root
from stackwire_sandbox.layout import Layout, write_files
from tests.support.clusters import TestCluster
from tests.support.images import private_podman
from tests.support.project import COMMAND, REPOSITORY, Project, instance, stackwire, web

pytestmark = [pytest.mark.node, pytest.mark.heavy("sandbox")]
needs_root = pytest.mark.skipif(not is_real_root(), reason="a Debian system is built as root")

_CONTAINERD = "github.com/containerd/containerd/v2"
_MMDEBSTRAP = Tool("mmdebstrap", ("--version",), ("0.8", "2"), (Debian(("mmdebstrap",)),))
_CA_FILE = Path("/etc/ssl/certs/ca-certificates.crt")

_OBJECTS = """
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web},
 spec: {selector: {app: web}, ports: [{port: 8080}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  securityContext: {runAsUser: 999, fsGroup: 999}
  terminationGracePeriodSeconds: 0
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
  containers:
  - name: web
    image: busybox:stable
    imagePullPolicy: Always
    command: [sh, -c, "id -u > /data/index.html; exec httpd -f -p 8080 -h /data"]
    volumeMounts: [{name: data, mountPath: /data}]
"""
_SERVE_A_PAGE = """set -ex
stackwire sandbox up 2>&1 | cat
stackwire sandbox load "$1"
stackwire sandbox exec -- sh -c \\
  'kubectl wait pod/web --for=condition=Ready --timeout=150s || ! kubectl describe pod/web'
page=$(stackwire sandbox exec -- curl -sS --retry 20 --retry-all-errors --noproxy '*' web:8080)
stackwire sandbox down
test ! -e "$STACKWIRE_SANDBOX"
echo "$(id -un) got the page $page"
"""
_BOOT_SCRIPT = """export PYTHONPATH=/opt/stackwire STACKWIRE_TOOLS=/opt/tools
export STACKWIRE_REGISTRIES=127.0.0.1
stat -f -c "cgroups: %T" /sys/fs/cgroup
for user in root user; do
  chown -R $user /opt/tools
  STACKWIRE_SANDBOX=/home/user/of-$user runuser -u $user -- sh /opt/serve.sh /opt/objects.yaml
done
"""
_BOOT_UNIT = """[Unit]
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
Type=oneshot
ExecStart=/bin/sh /opt/boot.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
"""


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    monkeypatch.setenv("STACKWIRE_SANDBOX", str(tmp_path / "sandbox"))
    yield tmp_path / "sandbox"
    stackwire("sandbox", "down")


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_debian(root, *packages):
    options = "--variant=apt", f"--include={','.join(packages)}", "--dpkgopt=force-unsafe-io"
    output_of("unshare", "--mount", _MMDEBSTRAP.ensure(print).path, *options, "bookworm", root)


def test_containerd_2_pulls_and_runs_pods(sandbox, tmp_path, monkeypatch):
    write_files(tmp_path, {"objects.yaml": _OBJECTS, "bin/.keep": ""})
    for name in ("containerd", "containerd-shim-runc-v2", "ctr"):
        modules, version = (f"{_CONTAINERD}@v2.3.7",), f"{_CONTAINERD}/version.Version"
        build = GoBuild(name, "2.3.7", modules, version, find_go, f"{_CONTAINERD}/cmd/{name}")
        (tmp_path / "bin" / name).symlink_to(Tool(name, (), None, (build,)).ensure(print).path)
    folders = tmp_path / "bin", COMMAND.parent, os.environ["PATH"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    stackwire("sandbox", "up")
    assert (
        "containerd://2.3.7"
        in stackwire("sandbox", "exec", "--", "kubectl", "get", "nodes", "-owide").out
    )
    assert "got the page 999" in output_of("sh", "-c", _SERVE_A_PAGE, "", tmp_path / "objects.yaml")


@needs_root
def test_root_and_a_user_run_pods_under_cgroup_v2(tmp_path):
    """Boots Debian with systemd in an emulated machine that has no network."""
    if not (qemu := shutil.which("qemu-system-x86_64")):
        pytest.skip("install qemu-system-x86")
    root, disk = tmp_path / "root", tmp_path / "disk"
    system = "systemd-sysv", "udev", "linux-image-cloud-amd64"
    install_debian(root, *system, "python3", "uidmap", "curl")
    output_of("chroot", root, "useradd", "--create-home", "user")
    output_of(
        *(COMMAND.with_name("uv"), "pip", "install", "--python", COMMAND.with_name("python")),
        *(f"--target={root}/opt/stackwire", "--python-version=3.11", "--compile-bytecode"),
        *("--no-build-isolation", f"--constraint={REPOSITORY}/requirements.lock", REPOSITORY),
        env=os.environ | {"UV_SYSTEM_CERTS": "1"},
    )
    for tool in (*CONTROL_PLANE_TOOLS, *NODE_TOOLS, KUBECTL):
        folder = tool.sources[0].folder_name
        tool.ensure(print)
        if not (copy := root / "opt/tools" / folder).exists():
            shutil.copytree(tools_folder() / folder, copy, symlinks=True)
    files = {
        "usr/bin/stackwire": '#!/bin/sh\nexec python3 /opt/stackwire/bin/stackwire "$@"\n',
        "etc/hosts": "127.0.0.1 localhost\n",
        "opt/objects.yaml": _OBJECTS,
        "opt/serve.sh": _SERVE_A_PAGE,
        "opt/boot.sh": _BOOT_SCRIPT,
        "etc/systemd/system/test.service": _BOOT_UNIT,
    }
    write_files(root, files)
    (root / "usr/bin/stackwire").chmod(0o755)
    output_of("mkfs.ext4", "-q", "-d", root, disk, "8G")
    console = output_of(
        *(qemu, "-accel", "tcg,thread=multi", "-cpu", "max", "-smp", "2", "-m", "4G"),
        *(
            "-nic",
            "none",
            "-nographic",
            "-no-reboot",
            "-drive",
            f"file={disk},format=raw,if=virtio",
        ),
        *("-kernel", root / "vmlinuz", "-initrd", root / "initrd.img"),
        *("-append", "root=/dev/vda rw console=ttyS0 quiet panic=1 systemd.unit=test.service"),
        stdin=subprocess.DEVNULL,
        timeout=1800,
    )
    shutil.rmtree(root)
    disk.unlink()
    for line in ("cgroups: cgroup2fs", "root got the page 999", "user got the page 999"):
        assert line in console, console


@needs_root
def test_the_sandbox_runs_in_podman_where_namespaces_are_refused(tmp_path, monkeypatch):
    """Debian with its own Python and this machine's CAs replaces the official Python image."""
    install_debian(root := tmp_path / "root", "python3-pip", "ca-certificates")
    shutil.copy(_CA_FILE, root / "usr/local/share/ca-certificates/host.crt")
    output_of("chroot", root, "update-ca-certificates")
    write_files(root, {"etc/pip.conf": "[global]\nbreak-system-packages = true\n"})
    output_of("tar", "-cf", archive := tmp_path / "root.tar", "-C", root, ".")
    monkeypatch.setenv("STACKWIRE_SANDBOX", str(folder := tmp_path / "sandbox"))
    app = Project(tmp_path / "app").write(
        cluster=instance("k8s.existing-cluster"), web=web("boxed", route={"hosts": ["a.localhost"]})
    )
    with private_podman(tmp_path / "podman", monkeypatch):
        output_of("podman", "import", archive, "docker.io/library/python:3.13-slim-bookworm")
        write_files(tmp_path / "podman/bin", {"unshare": "#!/bin/sh\nexit 1\n"})
        (tmp_path / "podman/bin/unshare").chmod(0o755)
        try:
            app.run("--sandbox")
            assert Layout.read(folder / "layout.json").container_engine == "podman"
            stackwire("sandbox", "stop")
            cluster = TestCluster.started(folder, crds=[])
            eventually(lambda: cluster.page("a.localhost") == "boxed")
            assert "web-" in cluster.sandbox("exec", "--", "kubectl", "get", "pods").out
        finally:
            stackwire("sandbox", "down")
        assert output_of("podman", "volume", "ls", "--quiet").split() == ["stackwire-tools"]
        assert output_of("podman", "ps", "--all", "--quiet") == ""
