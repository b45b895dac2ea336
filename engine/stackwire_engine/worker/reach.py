"""Where a program's resources may go: to the cluster that is wired to it, and in the sandbox
nowhere else.
"""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pulumi
import yaml

from stackwire import StackwireError
from stackwire.contract.late import is_output
from stackwire.contract.model import TYPE_KEY
from stackwire.values.tree import Tree
from stackwire_engine.state.checkpoint import Checkpoint, Resource
from stackwire_engine.worker.job import ProgramJob

_PROVIDER = "pulumi:providers:"
_KUBERNETES = "kubernetes"
_HARMLESS = ("random", "tls")


@dataclass(frozen=True)
class Reach:
    """Decides where one job's resources may go."""

    job: ProgramJob

    @cached_property
    def settings(self) -> dict[str, str]:
        """For the default Kubernetes provider, which serves the resources that name none."""
        if len(self._clusters) != 1:
            return {}
        [(cluster_id, kubeconfig)] = self._clusters.items()
        return {"kubeconfig": kubeconfig, "clusterIdentifier": cluster_id}

    @property
    def pulumi_config(self) -> dict[str, str]:
        return {f"{_KUBERNETES}:{name}": value for name, value in self.settings.items()}

    def rehomed(self, checkpoint: Checkpoint) -> Checkpoint:
        """Return the state with a default provider that went by KUBECONFIG, as in 0.1.0, pointed at
        the wired cluster.
        """

        def pointed(resource: Resource) -> Resource:
            is_default = (
                resource["type"] == _PROVIDER + _KUBERNETES and "::default" in resource["urn"]
            )
            if not is_default or "clusterIdentifier" in resource.get("inputs", {}):
                return resource
            return resource | {
                part: resource.get(part, {}) | self.settings for part in ("inputs", "outputs")
            }

        return checkpoint.edited(pointed)

    def admit(self, args: pulumi.ResourceTransformationArgs, warnings: list[str]) -> None:
        """Refuse a resource that would go astray."""
        is_provider = isinstance(args.resource, pulumi.ProviderResource)
        package = args.type_.removeprefix(_PROVIDER).partition(":")[0]
        is_in_the_world = isinstance(args.resource, pulumi.CustomResource) or package == _KUBERNETES
        if (
            self.job.program.is_confined
            and is_in_the_world
            and package not in (_KUBERNETES, *_HARMLESS)
        ):
            raise _beyond_the_sandbox(f"{args.type_} is not in a cluster")
        if package != _KUBERNETES:
            return
        if is_provider and self.job.program.is_confined:
            self._confine(args.props if isinstance(args.props, dict) else vars(args.props))
        elif not is_provider and not _names_a_provider(args):
            self._place(args.type_, warnings)

    @cached_property
    def _clusters(self) -> dict[str, str]:
        """By id, the name of each wired cluster's kubeconfig."""
        found = {}
        pending = [self.job.program.call.inputs]
        while pending:
            tree: Tree = pending.pop()
            if isinstance(tree, dict) and tree.get(TYPE_KEY) == "k8s.cluster":
                found[tree["id"]] = tree["kubeconfig"].name
            elif isinstance(tree, dict | list):
                pending += tree.values() if isinstance(tree, dict) else tree
        return found

    def _place(self, resource_type: str, warnings: list[str]) -> None:
        if len(self._clusters) > 1:
            cause = f"several clusters are wired to it, and its {resource_type} names no provider"
            raise StackwireError(
                cause, "Give the resource a provider, or make it through `Objects`."
            )
        if (
            not self._clusters
            and (warning := f"no cluster is wired to it, so it goes to {_ambient()}")
            not in warnings
        ):
            warnings.append(warning)

    def _confine(self, settings: dict[str, Any]) -> None:
        credentials = self.job.target.credentials

        def checked(kubeconfig: object) -> object:
            if kubeconfig not in (
                None,
                os.environ["KUBECONFIG"],
                *credentials,
                *credentials.values(),
            ):
                raise _beyond_the_sandbox("its Kubernetes provider has a kubeconfig of its own")
            return kubeconfig

        given: Any = settings.get("kubeconfig")
        if is_output(given):
            settings["kubeconfig"] = given.apply(checked)
        else:
            checked(given)


def _names_a_provider(args: pulumi.ResourceTransformationArgs) -> bool:
    options = args.opts
    return bool(
        options.provider
        or options.providers
        or (options.parent and options.parent.get_provider(args.type_))
    )


def _beyond_the_sandbox(why: str) -> StackwireError:
    remedy = (
        "Give the instance args under `environments: {sandbox: …}` that say where it may go, "
        "or leave it out."
    )
    return StackwireError(f"the sandbox touches nothing real, and {why}", remedy)


def _ambient() -> str:
    """Return the cluster that the provider finds by itself."""
    files = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    for file in files or [Path.home() / ".kube" / "config"]:
        try:
            config = yaml.safe_load(file.read_bytes())
            context = next(
                each for each in config["contexts"] if each["name"] == config["current-context"]
            )
            cluster = next(
                each for each in config["clusters"] if each["name"] == context["context"]["cluster"]
            )
            return f"{cluster['cluster']['server']}, the context '{context['name']}' of {file}"
        except (OSError, yaml.YAMLError, LookupError, TypeError, StopIteration):
            continue
    return "whichever cluster kubectl would use"
