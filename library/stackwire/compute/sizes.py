"""How large a machine is."""

import math
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from stackwire import Invalid, Model
from stackwire.kit import Bytes, amount_of

GIBIBYTE = 2**30
_STANDARD_CPUS = (2, 4, 8, 16, 32, 48, 64)
_STANDARD_GIBIBYTES_PER_CPU = 4
_LEAST_STORAGE = 10
_MOST_STORAGE = 16 * 1024


def _check_memory(quantity: str) -> str:
    if amount_of(quantity) < GIBIBYTE // 2:
        raise Invalid(f"no machine runs in {quantity}", "Give it 512Mi or more.")
    return quantity


class Capacity(Model):
    """A machine's CPUs and memory."""

    cpus: Annotated[int, Field(gt=0, le=1024)]
    """The fewest CPUs."""
    memory: Annotated[Bytes, AfterValidator(_check_memory)]
    """The least memory."""

    @property
    def memory_bytes(self) -> int:
        return int(amount_of(self.memory))

    def __str__(self) -> str:
        cpus = "1 CPU" if self.cpus == 1 else f"{self.cpus} CPUs"
        return f"{cpus}, {self.memory_bytes / GIBIBYTE:g}Gi"


STANDARD_SIZES = {
    f"standard-{cpus}": Capacity(cpus=cpus, memory=f"{cpus * _STANDARD_GIBIBYTES_PER_CPU}Gi")
    for cpus in _STANDARD_CPUS
}


def _check_name(name: str) -> str:
    looks_standard = re.fullmatch(r"standard[-_ ]?[0-9]*|[0-9.]+", name, re.IGNORECASE)
    if name not in STANDARD_SIZES and (looks_standard or not re.fullmatch(r"\w[-\w.]{0,63}", name)):
        remedy = (
            f"Write one of {', '.join(STANDARD_SIZES)}; or {{cpus: 2, memory: 4Gi}}; "
            "or the provider's own type."
        )
        raise Invalid(f"{name!r} is not a size", remedy)
    return name


def _check_storage(quantity: str) -> str:
    if not _LEAST_STORAGE <= in_gibibytes(quantity) <= _MOST_STORAGE:
        cause = f"a machine's disk cannot have {quantity}"
        raise Invalid(cause, f"Use {_LEAST_STORAGE}Gi to {_MOST_STORAGE // 1024}Ti.")
    return quantity


def in_gibibytes(quantity: str) -> int:
    """Return a disk's size in the whole gibibytes that it is sold in."""
    return math.ceil(amount_of(quantity) / GIBIBYTE)


MachineSize = Annotated[str, AfterValidator(_check_name)] | Capacity
"""`standard-2` and so on, CPUs and memory, or the provider's own type."""
DiskSize = Annotated[Bytes, AfterValidator(_check_storage)]


def meaning_of(size: str | Capacity) -> str | Capacity:
    """Return what a size asks for: a capacity, or else a type that only the provider knows."""
    return STANDARD_SIZES.get(size, size) if isinstance(size, str) else size
