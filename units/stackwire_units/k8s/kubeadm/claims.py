"""The claims on nodes. State from 0.1.0 names them by this module, so they stay importable here."""

from contextlib import suppress

from stackwire import Credential, Ownership, StackwireError
from stackwire_units.k8s.kubeadm import membership, pod_routes
from stackwire_units.k8s.kubeadm.node import Node
from stackwire_units.kit import Remote, ServerClaim, ServerMark, Unreachable, api_for, owner_of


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
            return super().ownership(owner)
        except Unreachable:
            # A dead server must be removable. That it is dead, and not just out of our reach, only
            # the cluster can say.
            node = api_for(self.kubeconfig).get(membership.node_path(self.server.name))
            if membership.is_ready(node):
                raise
            is_ours = node and owner_of(node) == owner
            return Ownership.OURS if is_ours else Ownership.ABSENT

    def remove(self) -> None:
        try:
            super().remove()
        except Unreachable:
            if membership.is_ready(
                api_for(self.kubeconfig).get(membership.node_path(self.server.name))
            ):
                raise
            self._dismiss()
            print(
                f"{self.server.name} is down and was not reset: "
                "run `kubeadm reset` on it if it comes back"
            )

    def take_down(self) -> None:
        self._dismiss()
        self._reset()

    def _dismiss(self) -> None:
        api = api_for(self.kubeconfig)
        path = membership.node_path(self.server.name)
        if api.get(path):
            membership.drain(api, self.server.name, self.drain_timeout)
        api.delete(path)
