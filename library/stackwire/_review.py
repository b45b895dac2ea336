"""Mistakes that `check` reports, and that do not keep a graph from being read.

Release 0.1.0 took such graphs, and may have deployed a part of them. `status` and `destroy` must still open those.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stackwire._errors import Invalid
from stackwire._wire import Wire

Foresight = Mapping[str, Any] | None
"""The fields of an output that the file alone tells. None for an output that will be missing."""

Foresee = Callable[[Wire], Foresight]


@dataclass(frozen=True)
class Remark:
    fault: Invalid
    is_warning: bool = False
