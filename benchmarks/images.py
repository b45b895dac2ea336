"""Benchmarks of `image.build` and `dev`. Each yields comparisons with a baseline."""

import json
import os
import shutil
import signal
import subprocess
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from benchmarks.measuring import Cost, measure, median_cost
from benchmarks.real_clusters import Comparison
from harness.commands import STACKWIRE, private_sandbox, run, write_graph
from harness.servers import registry
from stackwire_engine.tools.catalogue import BUILDAH, BUSYBOX, KUBECTL
from stackwire_sandbox.layout import free_port, write_files

_ROUNDS = 5
_DOCKERFILE = """FROM scratch
COPY busybox /
COPY index.html /site/
CMD ["/busybox", "httpd", "-f", "-p", "8080", "-h", "/site"]
"""


def dev_loop() -> Iterator[Comparison]:
    """Time from saving a file to the new page, with `dev` and with a script."""
    port = free_port()
    with private_sandbox("--no-policies") as folder, registry(folder, port):
        # The sandbox pulls the script's images with this login, so it is restarted with the login.
        login = {"auths": {f"127.0.0.1:{port}": {"auth": b64encode(b"me:hunter22").decode()}}}
        write_files(folder, {"docker/config.json": json.dumps(login)})
        os.environ |= {"DOCKER_CONFIG": str(folder / "docker"), "STACKWIRE_BUILDER": "buildah"}
        run(STACKWIRE, "sandbox", "stop")
        http_port = json.loads(run(STACKWIRE, "sandbox", "up", "--json"))["ports"]["http"]
        graph = _write_application(folder / "graph")

        def until_served(page: str, deploy: Callable[[], object] = lambda: None) -> float:
            time.sleep(3)  # The last deploy ends.
            began = time.perf_counter()
            (graph / "app/index.html").write_text(page)
            deploy()
            while _page(http_port) != page:
                time.sleep(0.02)
            return time.perf_counter() - began

        quiet = subprocess.DEVNULL
        with subprocess.Popen([STACKWIRE, "dev", graph], stdout=quiet, stderr=quiet) as dev:
            ours = [until_served(f"dev {number}") for number in range(_ROUNDS + 1)]
            time.sleep(3)
            dev.send_signal(signal.SIGINT)
        script = _script(folder, graph / "app", f"127.0.0.1:{port}/web")
        theirs = [until_served(f"script {number}", script) for number in range(_ROUNDS + 1)]
        subprocess.run(["umount", folder / "layers/overlay"], capture_output=True)
    yield Comparison(
        "`dev`, from a saved file to the new page",
        Cost(median(ours[1:]), 0, 0),
        "buildah and kubectl",
        Cost(median(theirs[1:]), 0, 0),
    )


def large_context() -> Iterator[Comparison]:
    os.environ["STACKWIRE_BUILDER"] = "buildah"
    costs = []
    with private_sandbox("--no-policies") as folder:
        for count in (20_000, 0):
            graph = _write_application(folder / f"of-{count}")
            files = {
                f"{number // 100}/{number}.js": f"{number:9}" * 1000 for number in range(count)
            }
            write_files(graph / "app/modules", files)
            time.sleep(2)
            deploy = STACKWIRE, "run-graph", str(graph), "--sandbox", "--yes"
            run(*deploy)
            costs.append(median_cost(measure(deploy) for _ in range(_ROUNDS)))
            run(STACKWIRE, "destroy", graph, "--sandbox", "--yes")
    yield Comparison("nothing changed, 20,000 files of 9 kB", costs[0], "3 files", costs[1])


def _write_application(folder: Path) -> Path:
    write_files(folder / "app", {"Dockerfile": _DOCKERFILE, "index.html": "first"})
    shutil.copy(BUSYBOX.ensure(print).path, folder / "app/busybox")
    web = {"ports": {"http": 8080}, "route": {"hosts": ["web.localhost"]}, "termination_grace": 0}
    instances = {
        "cluster": {"unit": "k8s.existing-cluster"},
        "code": {"unit": "image.build", "args": {"context": "app"}},
        "web": {
            "unit": "k8s.workload",
            "inputs": {"cluster": "cluster", "image": "code"},
            "args": web,
        },
    }
    write_graph(folder, instances)
    return folder


def _script(folder: Path, context: Path, repository: str) -> Callable[[], None]:
    """Return the steps that a person would script: build, push, set the image, and wait."""
    program = BUILDAH.ensure(print).path
    helpers = json.dumps([str(program.parents[1] / name) for name in ("bin", "lib/podman")])
    settings = {
        "policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
        "containers.conf": f"[engine]\nhelper_binaries_dir = {helpers}\n",
    }
    write_files(folder, settings)
    buildah = [
        *("env", f"CONTAINERS_CONF={folder}/containers.conf", str(program)),
        *(f"--root={folder}/layers", f"--runroot={folder}/run", "--storage-driver=overlay"),
    ]
    policy = f"--signature-policy={folder}/policy.json"
    kubectl = KUBECTL.ensure(print).path

    def deploy() -> None:
        image = f"{repository}:{time.time_ns()}"
        run(*buildah, "build", policy, "--layers", "--isolation=chroot", f"--tag={image}", context)
        run(*buildah, "push", policy, "--tls-verify=false", image)
        run(kubectl, "set", "image", "deployment/web", f"web={image}")
        run(kubectl, "rollout", "status", "deployment/web")

    return deploy


def _page(port: int) -> str:
    connection = HTTPConnection("127.0.0.1", port, timeout=0.25)
    try:
        connection.request("GET", "/", headers={"Host": "web.localhost"})
        return connection.getresponse().read().decode()
    except OSError:
        return ""
    finally:
        connection.close()
