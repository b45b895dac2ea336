"""The claims on nodes. State from 0.1.0 names them by this module, so they stay importable here."""

from contextlib import suppress

from stackwire import Credential, Ownership, StackwireError
from stackwire.ssh import Server
from stackwire_units.k8s.kubeadm import membership, pod_routes
from stackwire_units.k8s.kubeadm.node import Node
from stackwire_units.kit import (
    Live,
    Remote,
    ServerClaim,
    ServerMark,
    Unreachable,
    api_for,
    owner_of,
)


class NodeClaim(ServerClaim):
    def mark(self, remote: Remote) -> ServerMark | None:
        marker = Node(remote).marker()
        return ServerMark(marker["owner"], marker["server"]) if marker else None

    def _reset(self) -> None:
        node = Node(Remote(self.server))
        node.reset()
        pod_routes.remove(node.remote)
        node.unmark()


class ControlPlaneClaim(NodeClaim, type="k8s.control-plane-node"):
    peers: list[Server] = []
    """The control plane's other servers, which can tell whether this one is dead."""

    def ownership(self, owner: str) -> Ownership:
        try:
            return super().ownership(owner)
        except Unreachable:
            if not self._is_given_up():
                raise
            return Ownership.OURS

    def remove(self) -> None:
        try:
            super().remove()
        except Unreachable:
            if not self._is_given_up():
                raise
            _say_it_was_not_reset(self.server)

    def _is_given_up(self) -> bool:
        """Whether the cluster hears nothing from it either."""
        for peer in self.peers:
            with suppress(Unreachable):
                if kubeconfig := Node(Remote(peer)).kubeconfig():
                    node = api_for(kubeconfig).get(membership.node_path(self.server.name))
                    return node is None or membership.is_silent(node)
        return False

    def take_down(self) -> None:
        kubeconfig = Node(Remote(self.server)).kubeconfig()
        self._reset()
        if kubeconfig:
            with suppress(StackwireError):  # With the last server, the API has gone too.
                api_for(kubeconfig).delete(membership.node_path(self.server.name))


class WorkerClaim(NodeClaim, type="k8s.worker-node"):
    kubeconfig: Credential
    drain_timeout: int

    def ownership(self, owner: str) -> Ownership:
        try:
            if not self.is_server_gone():
                return super().ownership(owner)
        except Unreachable:
            # A dead server must be removable. That it is dead, and not just out of our reach, only
            # the cluster can say.
            if membership.is_ready(self._node()):
                raise
        node = self._node()
        return Ownership.OURS if node and owner_of(node) == owner else Ownership.ABSENT

    def remove(self) -> None:
        if self.is_server_gone():
            self._dismiss()
            return
        try:
            super().remove()
        except Unreachable:
            if membership.is_ready(self._node()):
                raise
            self._dismiss()
            _say_it_was_not_reset(self.server)

    def _node(self) -> Live | None:
        """Return its node. One of the same name at another address is its successor's."""
        node = api_for(self.kubeconfig).get(membership.node_path(self.server.name))
        return node if node and self.server.address in membership.addresses_of(node) else None

    def take_down(self) -> None:
        self._dismiss()
        self._reset()

    def _dismiss(self) -> None:
        api = api_for(self.kubeconfig)
        if self._node():
            membership.drain(api, self.server.name, self.drain_timeout)
            api.delete(membership.node_path(self.server.name))


def _say_it_was_not_reset(server: Server) -> None:
    print(f"{server.name} is down and was not reset: run `kubeadm reset` on it if it comes back")
