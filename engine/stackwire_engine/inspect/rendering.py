"""A graph as Kubernetes manifests, from the same programs that would deploy it."""

from base64 import b64encode
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from stackwire import UNKNOWN, Graph, Secret, StackwireError
from stackwire.contract.secret import LEFT_OUT
from stackwire.graph.model import matching
from stackwire.values.tree import Tree, leaves, revealed
from stackwire_engine.inspect.offline_graph import left_out, run_offline_graph
from stackwire_engine.reporting.differences import differences
from stackwire_engine.secrets.keyring import Keyring
from stackwire_engine.worker.replies import Declared

Manifest = dict[str, Any]

_FIRST_KINDS = (
    "Namespace",
    "CustomResourceDefinition",
    "ServiceAccount",
    "Role",
    "ClusterRole",
    "Secret",
    "ConfigMap",
)


@dataclass
class Rendering:
    manifests: dict[str, list[Manifest]] = field(default_factory=dict)
    """By instance, in an order in which they can be applied."""
    failures: dict[str, str] = field(default_factory=dict)
    """Instances that cannot be rendered, with the cause. Those that read them are in neither map.
    """
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """By instance: how its manifests differ from what a deploy would make."""


def render(graph: Graph, only: Collection[str] = (), *, show_secrets: bool = False) -> Rendering:
    """Return a graph's Kubernetes manifests.

    Needs no cluster, kubeconfig or Pulumi CLI. Without `show_secrets` it needs no key, and Secrets
    have no data.
    """
    wanted = matching(only, graph.instances) if only else list(graph.instances)
    keyring = Keyring(graph, lambda _: None, None)
    results = run_offline_graph(graph, wanted, keyring.resolve if show_secrets else left_out)
    rendering = Rendering()
    for name, declared in results.items():
        try:
            if isinstance(declared, str):
                raise StackwireError(declared)
            if name in wanted:
                rendering.warnings[name] = declared.result.warnings
                rendering.manifests[name] = sorted(
                    manifests_of(declared, secrets=show_secrets), key=_rank
                )
        except StackwireError as error:
            rendering.failures[name] = str(error)
    return rendering


def manifests_of(declared: Declared, *, secrets: bool) -> Iterator[Manifest]:
    if secrets and declared.generates_secrets:
        raise StackwireError(
            "only a deploy can make and keep its generated secrets", "Render it without secrets."
        )
    for (resource_type, name), fields in declared.resources.items():
        if not {"apiVersion", "kind"} <= fields.keys():
            raise StackwireError(
                f"{resource_type} {name} is not a Kubernetes object", "Leave it out, with --only."
            )
        label = f"{fields['kind']} {name}"
        if not secrets and fields["kind"] == "Secret":
            fields = {
                key: value for key, value in fields.items() if key not in ("data", "stringData")
            }
        for change in differences(None, fields):
            if str(UNKNOWN) in str(change.after) and any(
                leaf is UNKNOWN for leaf in leaves(fields)
            ):
                raise StackwireError(
                    f"only a deploy can tell {change.path} of {label}",
                    "Give that value in the file.",
                )
        stand_ins = (LEFT_OUT, b64encode(LEFT_OUT.encode()).decode())
        if not secrets and any(
            isinstance(leaf, Secret) or any(each in str(leaf) for each in stand_ins)
            for leaf in leaves(fields)
        ):
            raise StackwireError(f"{label} holds a secret", "Ask for secrets, with --show-secrets.")
        yield _tidied(revealed(fields))


def _rank(manifest: Manifest) -> int:
    return (
        _FIRST_KINDS.index(manifest["kind"])
        if manifest["kind"] in _FIRST_KINDS
        else len(_FIRST_KINDS)
    )


def _tidied(manifest: Manifest) -> Manifest:
    metadata = _in_order(manifest.get("metadata", {}))
    if kept := {
        key: value
        for key, value in metadata.pop("annotations", {}).items()
        if not key.startswith("pulumi.com/")
    }:
        metadata["annotations"] = kept
    head = {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": metadata}
    return head | {key: value for key, value in _in_order(manifest).items() if key not in head}


def _in_order(value: Tree) -> Tree:
    """Sort keys, which Pulumi does not keep in order: names first, and the rest by the alphabet."""
    if isinstance(value, dict):
        return {
            key: _in_order(value[key])
            for key in sorted(value, key=lambda key: (key not in ("name", "namespace"), key))
        }
    return list(map(_in_order, value)) if isinstance(value, list) else value
