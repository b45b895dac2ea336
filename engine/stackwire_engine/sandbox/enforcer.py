"""kube-router, which enforces network policies. It is fetched and started with the first one."""

import json
import os
from http.client import HTTPConnection
from pathlib import Path
from threading import Event, Thread
from typing import Any

from stackwire_engine.sandbox.admin_api import AdminApi
from stackwire_engine.sandbox.daemons import Daemons
from stackwire_engine.sandbox.layout import FETCHER_PORT, NODE_NAME, SERVICE_RANGE, Layout
from stackwire_engine.sandbox.news import tell
from stackwire_engine.tools.sandbox_extras import IPSET, KUBE_ROUTER
from stackwire_engine.tools.source import Progress

ENFORCER_PATH = "/enforcer"
"""Where the fetcher answers with what `fetch_enforcer` returns."""


def fetch_enforcer(progress: Progress) -> dict[str, str]:
    """Install its programs, outside the sandbox, and return where they are."""
    ipset = IPSET.ensure(progress)
    return {
        "router": str(KUBE_ROUTER.ensure(progress).path),
        "ipset": str(ipset.path.parent),
        "libraries": ipset.env.get("LD_LIBRARY_PATH", ""),
    }


def enforce_on_first_policy(layout: Layout, api: AdminApi) -> None:
    is_wanted = Event()

    def start() -> None:
        try:
            _start(layout)
        except (OSError, SystemExit) as failure:
            tell(layout, f"The sandbox does not enforce network policies: {failure}")
            is_wanted.clear()  # The next policy tries again.
        finally:
            layout.enforcer_marker.unlink(missing_ok=True)

    def on_policy(_: Any) -> None:
        if not is_wanted.is_set():
            is_wanted.set()
            layout.enforcer_marker.touch()
            Thread(target=start, daemon=True).start()

    api.follow("/apis/networking.k8s.io/v1/networkpolicies", on_policy)


def _start(layout: Layout) -> None:
    connection = HTTPConnection("127.0.0.1", FETCHER_PORT)
    connection.request("GET", ENFORCER_PATH)
    answer = connection.getresponse()
    if answer.status != 200:
        raise OSError(answer.reason)
    found = json.load(answer)

    libraries = [os.environ.get("LD_LIBRARY_PATH"), found["libraries"]]
    env = {
        "PATH": os.pathsep.join([os.environ["PATH"], found["ipset"]]),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
    }
    daemons = Daemons(
        layout.model_copy(update={"programs": {"kube-router": Path(found["router"])}})
    )
    daemons.start(
        "kube-router",
        f"--kubeconfig={layout.kubeconfig}",
        "--run-router=false",
        "--run-service-proxy=false",
        "--enable-cni=false",
        "--health-port=0",
        f"--hostname-override={NODE_NAME}",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--v=1",
        env=env,
    )
    log = layout.folder / "kube-router.log"
    daemons.wait_for("kube-router", lambda: "sync iptables took" in log.read_text())
