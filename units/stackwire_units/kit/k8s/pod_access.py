"""Terminals and logs for a workload's pods."""

from collections.abc import Mapping, Sequence
from typing import Any

from stackwire import Context, Logs, Terminal
from stackwire.k8s import ExposableWorkload

_BEST_SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"]


def offer_access(
    ctx: Context[Any],
    workload: ExposableWorkload,
    shells: Mapping[str, str | None] | None = None,
    *,
    client: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
) -> None:
    """Offer a workload's logs, and a terminal for each of its `containers`.

    `shells` names a container's shell. By default it is `client`, else bash, else sh. What runs in
    a terminal gets the `variables`, which must not be secret.
    """
    shells = shells or {}
    env = {"KUBECONFIG": workload.cluster.kubeconfig}
    kubectl = ["kubectl", f"--namespace={workload.namespace}"]
    selector = "--selector=" + ",".join(
        f"{key}={value}" for key, value in workload.selector.items()
    )
    listing = [
        *kubectl,
        "get",
        "pods",
        selector,
        "--field-selector=status.phase=Running",
        "--output=name",
    ]
    for container in workload.containers:
        target = [f"--container={container}", "{target}", "--"]
        if variables:
            target += ["env", *(f"{name}={value}" for name, value in variables.items())]
        terminal = Terminal(
            env=env,
            tools=["kubectl"],
            prefix=[*kubectl, "exec", "-i", *target],
            tty_prefix=[*kubectl, "exec", "-it", *target],
            shell=[shell] if (shell := shells.get(container)) else list(client or _BEST_SHELL),
            # kubectl picks a ready pod of a workload, but knows no pods of a CronJob.
            target=None
            if workload.kind == "CronJob"
            else f"{workload.kind.lower()}/{workload.name}",
            list_targets=listing,
        )
        ctx.terminal(container, terminal)
    command = [
        *kubectl,
        "logs",
        selector,
        "--all-containers",
        "--prefix",
        "--tail=200",
        "--ignore-errors",
    ]
    ctx.logs(
        Logs(
            env=env,
            tools=["kubectl"],
            command=command,
            follow=["--follow", "--max-log-requests=50"],
        )
    )
