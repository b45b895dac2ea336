"""The files from which programs learn a machine's size. The kernel's own would tell the host's."""

import re
from pathlib import Path

from stackwire_engine.sandbox.machines.system import write_files

_SHOWN = (
    "proc/cpuinfo",
    "proc/meminfo",
    "proc/swaps",
    "sys/devices/system/cpu",
    "sys/devices/system/node",
)


def describe_hardware(folder: Path, cpus: int, memory: int) -> dict[str, Path]:
    """Write the files, and return each by the path that it is to be shown at."""
    first_cpu = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    amounts = dict.fromkeys(("MemTotal", "MemFree", "MemAvailable"), memory // 1024)
    amounts |= dict.fromkeys(("Buffers", "Cached", "SwapTotal", "SwapFree"), 0)
    files = {
        "proc/cpuinfo": "".join(_as_cpu(first_cpu, number) for number in range(cpus)),
        "proc/meminfo": "".join(f"{name}: {amount:>15} kB\n" for name, amount in amounts.items()),
        "proc/swaps": "Filename\tType\tSize\tUsed\tPriority\n",
    }
    for name in ("online", "possible", "present"):
        files[f"sys/devices/system/cpu/{name}"] = f"0-{cpus - 1}\n"
    # With no topology: the kubelet would pin pods to the CPUs in one, which the host may lack.
    for number in range(cpus):
        (folder / f"sys/devices/system/cpu/cpu{number}").mkdir(parents=True)
    (folder / "sys/devices/system/node").mkdir()
    write_files(folder, files)
    return {f"/{name}": folder / name for name in _SHOWN if Path("/", name).exists()}


def _as_cpu(description: str, number: int) -> str:
    return (
        re.sub(r"(?m)^(processor|core id)(\s*): [0-9]+", rf"\1\2: {number}", description) + "\n\n"
    )
