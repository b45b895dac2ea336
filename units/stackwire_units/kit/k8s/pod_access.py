"""Terminals and logs for a workload's pods."""

from collections.abc import Mapping, Sequence
from typing import Any

from stackwire import Context, Credential, Logs, Secret, Terminal
from stackwire.k8s import ExposableWorkload

_BEST_SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"]
# Its arguments are the namespace, the container, the pod, the file, and then the real command.
_SEND_FILE = """printf %s "$SECRET_FILE" | kubectl "$1" exec -i "$2" "$3" -- \\
  sh -ec 'umask 077; mkdir -p "${0%/*}"; cat > "$0.$$"; mv "$0.$$" "$0"' "$4"
shift 4
exec "$@"
"""


def offer_access(
    ctx: Context[Any],
    workload: ExposableWorkload,
    shells: Mapping[str, str | None] | None = None,
    *,
    client: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
    secret_file: tuple[str, Secret] | None = None,
) -> None:
    """Offer a workload's logs, and a terminal for each of its `containers`.

    `shells` names a container's shell. By default it is `client`, else bash, else sh. What runs in
    a terminal gets the `variables`, which must not be secret. A `secret_file` is a path in the
    pod, best in memory, and the text that is put there first.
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
        first: list[str] = []
        secrets: dict[str, Credential | Secret] = {}
        if secret_file:
            first = ["sh", "-ec", _SEND_FILE, "sh", kubectl[1], *target[:2], secret_file[0]]
            secrets["SECRET_FILE"] = secret_file[1]
        terminal = Terminal(
            env={**env, **secrets},
            tools=["kubectl"],
            prefix=[*first, *kubectl, "exec", "-i", *target],
            tty_prefix=[*first, *kubectl, "exec", "-it", *target],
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
