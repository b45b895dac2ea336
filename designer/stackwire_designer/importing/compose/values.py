"""Compose's values as a graph's."""

import math
import re
import shlex
from typing import Any

from stackwire_designer.importing.compose.interpolation import UNSET
from stackwire_designer.importing.compose.project import as_list, is_true
from stackwire_designer.importing.draft import Args, present

_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_DURATION = r"([0-9]{1,9}(?:\.[0-9]+)?)(h|ms|m|s|us|ns)"
_MOST_PORTS_IN_A_RANGE = 100


class Unfit(ValueError):
    """A value that a cluster cannot take, with the reason."""


def seconds(text: str | None) -> int | None:
    if text is None:
        return None
    if not re.fullmatch(f"({_DURATION})+|0", text):
        raise ValueError(text)
    return math.ceil(sum(float(it) * _SECONDS[unit] for it, unit in re.findall(_DURATION, text)))


def size(text: str | None) -> str | None:
    """Return a size such as `512m`, in which `m` means mebibytes, as Kubernetes spells it."""
    if text is None:
        return None
    if not (found := re.fullmatch(r"([0-9.]+) ?([kmgt]?)i?b?", text.lower())):
        raise ValueError(text)
    return found[1] + (f"{found[2].upper()}i" if found[2] else "")


def words(command: Any) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else as_list(command)


def literal(text: str) -> str:
    """Kubernetes would take `$$` for `$`, which Compose has done."""
    return re.sub(r"\$(?=\$|\([A-Z_][A-Z0-9_]*\))", "$$", text)


def container_ports(entry: Any) -> list[int | str]:
    """Return the container's side of an entry of `ports` or `expose`."""
    if isinstance(entry, dict):
        entry = f"{entry['target']}/{entry.get('protocol', 'tcp')}"
    span, _, protocol = entry.rpartition(":")[2].partition("/")
    if missing := UNSET.search(span):
        raise Unfit(f"a port takes ${{{missing[1]}}}, which `.env` does not set")
    first, _, last = span.partition("-")
    numbers = range(int(first), int(last or first) + 1)
    if not 0 < len(numbers) <= _MOST_PORTS_IN_A_RANGE:
        raise Unfit(f"the range {span} does not have 1 to {_MOST_PORTS_IN_A_RANGE} ports")
    return [f"{number}/udp" if protocol == "udp" else number for number in numbers]


def probe(check: Args) -> Args | None:
    """Return a health check as a readiness probe. Compose restarts no container for one either."""
    test = ["CMD-SHELL", check["test"]] if isinstance(check.get("test"), str) else check.get("test")
    if not test or test[0] == "NONE" or is_true(check.get("disable")):
        return None
    command = ["sh", "-c", " ".join(test[1:])] if test[0] == "CMD-SHELL" else test[1:]
    return present(
        {
            "command": command,
            "period": seconds(check.get("interval")) or None,
            "timeout": seconds(check.get("timeout", "30s")) or None,
            "failure_threshold": int(check.get("retries", 0)) or None,
        }
    )


def resources(service: Args) -> Args:
    given = service.get("deploy", {}).get("resources", {})
    limits = {"cpus": service.get("cpus"), "memory": service.get("mem_limit")}
    requests = {"memory": service.get("mem_reservation")}
    bounds = {
        "requests": requests | given.get("reservations", {}),
        "limits": limits | given.get("limits", {}),
    }
    return present(
        {
            bound: present({"cpu": amounts.get("cpus"), "memory": size(amounts.get("memory"))})
            for bound, amounts in bounds.items()
        }
    )
