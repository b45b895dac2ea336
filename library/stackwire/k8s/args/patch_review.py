"""Finds the args of a workload that have no effect, as its `patch` replaces what they make."""

from collections.abc import Iterator, Mapping
from typing import Any

ArgPath = tuple[str, ...]
Fields = Mapping[str, Any]

# By a field's path in the manifest, the path of the arg that sets it.
_OF_THE_WORKLOAD = {
    "replicas": "replicas",
    "volumeClaimTemplates": "claims",
    "podManagementPolicy": "pod_management",
    "strategy.type": "rollout.strategy",
    "updateStrategy.type": "rollout.strategy",
    "schedule": "job.schedule",
}
_OF_THE_POD = {
    "tolerations": "scheduling.tolerations",
    "topologySpreadConstraints": "scheduling.spread",
    "priorityClassName": "scheduling.priority_class",
    "serviceAccountName": "account_name",
    "terminationGracePeriodSeconds": "termination_grace",
    "securityContext.runAsUser": "pod_security.user",
    "securityContext.fsGroup": "pod_security.fs_group",
    "volumes": "volumes",
    "initContainers": "init_containers",
    "containers": "image",
}
_OF_A_CONTAINER = {
    "image": "image",
    "imagePullPolicy": "pull_policy",
    "command": "command",
    "args": "args",
    "workingDir": "working_dir",
    "env": "env",
    "envFrom": "env_from",
    "ports": "ports",
    "volumeMounts": "mounts",
    "securityContext.runAsUser": "security.user",
    **{
        f"resources.{bound}.{amount}": f"resources.{bound}.{amount}"
        for bound in ("requests", "limits")
        for amount in ("cpu", "memory")
    },
}
_MERGED_BY_NAME = ("env", "ports", "volumeMounts", "volumes", "containers", "initContainers")


def hidden_args(args: Fields) -> Iterator[ArgPath]:
    """Yield the path of each arg that is set, and hidden. `args` are plain data."""
    spec = _at(args, "patch.spec")
    pod = _at(spec, "template.spec") or _at(spec, "jobTemplate.spec.template.spec")
    yield from _hidden(spec, args, _OF_THE_WORKLOAD)
    yield from _hidden(pod, args, _OF_THE_POD)
    for field, arg in (("containers", "containers"), ("initContainers", "init_containers")):
        for patch in _named(_at(pod, field)):
            if own := args.get(arg, {}).get(patch["name"]):
                yield from ((arg, patch["name"], *path) for path in _of_a_container(patch, own))
            elif field == "containers" and _may_be_the_main_one(patch, args):
                yield from _of_a_container(patch, args)


def _may_be_the_main_one(patch: Fields, args: Fields) -> bool:
    """Its name may be the instance's id, which is unknown here. An added one has an image."""
    name = args.get("container_name") or args.get("name")
    return bool(patch["name"] == name) if name else "image" not in patch


def _of_a_container(patch: Fields, args: Fields) -> Iterator[ArgPath]:
    yield from _hidden(patch, args, _OF_A_CONTAINER)
    for variable in () if _replaces("env", patch.get("env")) else _named(patch.get("env")):
        if "value" in variable and args.get("env", {}).get(variable["name"]):
            yield "env", variable["name"]


def _hidden(patch: Any, args: Fields, setters: Mapping[str, str]) -> Iterator[ArgPath]:
    for field, arg in setters.items():
        if _replaces(field, _at(patch, field)) and _at(args, arg) is not None:
            yield tuple(arg.split("."))


def _replaces(field: str, value: Any) -> bool:
    if field in _MERGED_BY_NAME and isinstance(value, list):
        return {"$patch": "replace"} in value
    return value is not None


def _named(items: Any) -> list[Fields]:
    listed = items if isinstance(items, list) else []
    return [each for each in listed if isinstance(each, dict) and isinstance(each.get("name"), str)]


def _at(tree: Any, path: str) -> Any:
    for key in path.split("."):
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree
