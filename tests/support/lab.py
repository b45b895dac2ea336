"""Servers for tests: containers with systemd and sshd, on a bridge in a network namespace that has
no route out.
"""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

from stackwire_engine.sandbox.isolation import KUBELET_SYSCTLS
from tests.support import host_files
from tests.support.project import eventually, instance

CAPABILITIES = [
    f"CAP_{name}"
    for name in [
        "CHOWN",
        "DAC_OVERRIDE",
        "DAC_READ_SEARCH",
        "FOWNER",
        "FSETID",
        "KILL",
        "SETGID",
        "SETUID",
        "SETPCAP",
        "NET_BIND_SERVICE",
        "NET_ADMIN",
        "NET_RAW",
        "IPC_LOCK",
        "IPC_OWNER",
        "SYS_CHROOT",
        "SYS_PTRACE",
        "SYS_ADMIN",
        "SYS_NICE",
        "MKNOD",
        "AUDIT_WRITE",
        "SETFCAP",
        "SYSLOG",
        "BPF",
    ]
]
# What differs from a real server: the kernel and the disk are shared, and no image can be pulled
# again.
KUBEADM = {
    "KubeletConfiguration": {
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "200Mi"},
    },
    "KubeProxyConfiguration": {
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    },
}
NODE_ARGS = {"storage_size": "5Gi", "ignore_preflight_errors": ["SystemVerification", "Swap"]}


def run(*command, check=True, stdin=""):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
    assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def new_key(path):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path)
    return Path(f"{path}.pub").read_text().strip()


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.servers = {}
        self.id = f"stackwire-lab-{token_hex(4)}"
        self.files = host_files.root_file_system()
        self.runc = [self.files / "usr/sbin/runc", f"--root={folder / 'runc'}"]
        self.key = folder / "key"

    def __enter__(self):
        self.folder.mkdir()
        self.public_key = new_key(self.key)
        # The network and the servers last as long as this pipe is open, however the tests end.
        hold = 'cat; for each in $("$@" list --quiet); do "$@" delete --force "$each"; done'
        command = ["unshare", "--net", "sh", "-c", hold, "hold", *self.runc]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        namespace = Path(f"/proc/{self._holder.pid}/ns/net")
        eventually(lambda: namespace.readlink() != Path("/proc/self/ns/net").readlink())
        self.inside = ["nsenter", f"--net={namespace}"]
        self.ip(
            self.inside,
            "link set lo up",
            "link add lab type bridge",
            "addr add 10.210.0.1/24 dev lab",
        )
        self.ip(self.inside, "link set lab up")
        return self

    def __exit__(self, *_):
        for server in self.servers.values():
            server.stop()
        self._holder.communicate()
        shutil.rmtree(self.folder)

    def ip(self, where, *steps):
        for step in steps:
            run(*where, self.files / "usr/bin/busybox", "ip", *step.split())

    def server(self, name, *images):
        """`images` names the archives that it holds, as if it had pulled them."""
        self.servers[name] = server = Server(self, name, len(self.servers) + 11)
        server.install()
        server.start()
        for image in images:
            server.run("ctr", "--namespace=k8s.io", "images", "import", f"/usr/images/{image}.tar")
        return server

    def page(self, address, host):
        fetch = [
            self.files / "usr/bin/busybox",
            "wget",
            "-qO-",
            "-Yoff",
            f"--header=Host: {host}",
            f"http://{address}/",
        ]
        return run(*self.inside, "timeout", "3", *fetch, check=False).strip()


@dataclass
class Server:
    lab: Lab
    name: str
    number: int
    host_key: str = ""

    @property
    def address(self):
        return f"10.210.0.{self.number}"

    @property
    def root(self):
        return self.lab.folder / self.name / "rootfs"

    @property
    def container(self):
        return f"{self.lab.id}-{self.name}"

    def instance(self, **args):
        basics = {"endpoint": self.address, "key": str(self.lab.key), "host_key": self.host_key}
        return instance("ssh.existing-server", **basics | args)

    def run(self, *command, **options):
        return run(*self.lab.runc, "exec", self.container, *command, **options)

    def install(self):
        root = self.root
        shutil.copytree(self.lab.files / "etc", root / "etc", symlinks=True)
        for name in ("usr", "root", "tmp", "var/lib", "var/log", "opt", "sysctl"):
            (root / name).mkdir(parents=True)
        root.chmod(0o755)
        (root / "tmp").chmod(0o1777)
        (root / "var/run").symlink_to("/run")
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        (root / "etc/machine-id").write_text(f"{token_hex(16)}\n")
        (root / "etc/hosts").write_text(f"127.0.0.1 localhost\n{self.address} {self.name}\n")
        (root / "etc/ssh/keys").write_text(self.lab.public_key)
        with (root / "etc/ssh/sshd_config").open("a") as settings:
            settings.write(
                "KexAlgorithms curve25519-sha256\n"
            )  # The default takes 0.1 s of CPU for each command.
        self.host_key = new_key(root / "etc/ssh/host")
        for name, value in KUBELET_SYSCTLS.items():
            (root / "sysctl" / Path(name).name).write_text(f"{value}\n")
        (root.parent / "config.json").write_text(json.dumps(self._spec()))

    def start(self):
        lab = self.lab
        link = f"to{self.number}"
        with (self.root.parent / "log").open("a") as log:
            create = [*lab.runc, "create", f"--bundle={self.root.parent}", self.container]
            done = subprocess.run(create, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        assert done.returncode == 0, Path(log.name).read_text()
        pid = json.loads(run(*lab.runc, "state", self.container))["pid"]
        ip = ["ip", "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", pid]
        run(*lab.inside, *ip)
        lab.ip(lab.inside, f"link set {link} master lab", f"link set {link} up")
        # The default route ends at the bridge, from where nothing leads on.
        own = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        lab.ip(
            own,
            f"addr add {self.address}/24 dev eth0",
            "link set eth0 up",
            "route add default via 10.210.0.1",
        )
        run(*lab.runc, "start", self.container)
        is_up = "test -S /run/containerd/containerd.sock && ss -Hltn sport = :22"
        eventually(lambda: self.run("sh", "-c", is_up, check=False))

    def stop(self):
        """As a power cut would."""
        run(*self.lab.runc, "delete", "--force", self.container, check=False)
        run(*self.lab.inside, "ip", "link", "delete", f"to{self.number}", check=False)

    def _spec(self):
        def mount(target, kind, *options, source=None):
            return {
                "destination": target,
                "type": kind,
                "source": str(source or kind),
                "options": options,
            }

        return {
            "ociVersion": "1.0.2",
            "hostname": self.name,
            "root": {"path": "rootfs"},
            "process": {
                "args": ["/usr/bin/sh", "-euc", _BOOT, "boot", *KUBELET_SYSCTLS],
                "cwd": "/",
                "env": ["PATH=/usr/sbin:/usr/bin", "container=runc"],
                "user": {"uid": 0, "gid": 0},
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), CAPABILITIES),
            },
            "mounts": [
                mount("/proc", "proc"),
                mount("/dev", "tmpfs", "mode=755"),
                mount("/dev/pts", "devpts", "newinstance", "ptmxmode=0666"),
                mount("/sys", "sysfs", "ro"),
                mount("/sys/fs/cgroup", "cgroup", "rw"),
                mount("/run", "tmpfs", "mode=755"),
                mount("/usr", "bind", "bind", "ro", source=self.lab.files / "usr"),
            ],
            "linux": {
                "cgroupsPath": self.container,
                "namespaces": [
                    {"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount", "cgroup")
                ],
                "devices": [
                    {"path": "/dev/kmsg", "type": "c", "major": 1, "minor": 11, "fileMode": 0o400}
                ],
                "resources": {"devices": [{"allow": True, "access": "rwm"}]},
                "sysctl": {"net.ipv4.ip_forward": "1"},
            },
        }


# The kernel's settings are made read-only, but for those of the server's own network.
_BOOT = """
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for name; do mount --bind "/sysctl/${name##*/}" "/proc/sys/$name"; done
mount --make-rshared /
exec /usr/lib/systemd/systemd
"""
