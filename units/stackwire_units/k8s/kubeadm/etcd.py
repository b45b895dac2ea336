"""The members of a control plane's etcd, as one of its nodes sees them."""

import json
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any
from urllib.parse import urlsplit

from stackwire import StackwireError
from stackwire_units.k8s.kubeadm.node import Node

_SECONDS_TO_AGREE = 60
_ASK = """
cd /etc/kubernetes/pki/etcd
answer=$(curl -sS --max-time 10 --noproxy '*' --cacert ca.crt --cert healthcheck-client.crt \\
  --key healthcheck-client.key --data "$2" "https://127.0.0.1:2379/v3/cluster/member/$1")
case $answer in *'"members"'*) echo "$answer" ;; *) echo "etcd: $answer" >&2; exit 1 ;; esac
"""


def members(nodes: Sequence[Node], progress: Callable[[str], None]) -> dict[str, str]:
    """Return each member's id, by its address."""
    answer = _ask(nodes, "list", {"linearizable": True}, progress)
    return {str(urlsplit(each["peerURLs"][0]).hostname): each["ID"] for each in answer["members"]}


def expel(
    nodes: Sequence[Node], addresses: Collection[str], progress: Callable[[str], None]
) -> None:
    """Remove the members with these addresses. etcd itself refuses if that would end its quorum.

    `nodes` are some that stay.
    """
    deadline = time.monotonic() + _SECONDS_TO_AGREE
    while doomed := [each for each in members(nodes, progress).items() if each[0] in addresses]:
        address, member = doomed[0]
        progress(f"removing {address} from etcd")
        try:
            nodes[0].remote.script(_ASK, "remove", json.dumps({"ID": member}))
        except StackwireError:
            # It wants its members to have been connected for some seconds.
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _ask(
    nodes: Sequence[Node], verb: str, request: dict[str, Any], progress: Callable[[str], None]
) -> Any:
    if not nodes:
        raise StackwireError("no node of the control plane is a member of etcd", "Restore etcd.")
    deadline = time.monotonic() + _SECONDS_TO_AGREE
    while True:
        for node in nodes:
            try:
                return json.loads(node.remote.script(_ASK, verb, json.dumps(request)))
            except StackwireError:
                if time.monotonic() > deadline:
                    raise
        progress("waiting for etcd")
        time.sleep(1)
