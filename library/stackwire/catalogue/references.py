"""How one process tells another which unit it means."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from stackwire.contract.modules import import_location, location_of
from stackwire.contract.unit import Unit

_BUILDER = "stackwire.generated.building:build_unit"


@dataclass(frozen=True)
class Definition:
    """All that a generated unit is made from."""

    type: str
    kind: str
    """`provider`, `resource`, `data`, `crd` or `chart`."""
    summary: str
    body: bytes
    """JSON, which is parsed only if the unit is used."""

    def parsed(self) -> dict[str, Any]:
        return dict(json.loads(self.body))


UnitReference = str | Definition
"""Where a unit is declared, as `MODULE:NAME`, or else what it is generated from."""


def reference_to(unit: type[Unit]) -> UnitReference:
    return vars(unit).get("generated_from") or location_of(unit)


def unit_at(reference: UnitReference) -> type[Unit]:
    return _built(reference) if isinstance(reference, Definition) else import_location(reference)


@cache
def _built(definition: Definition) -> type[Unit]:
    unit: type[Unit] = import_location(_BUILDER)(definition)
    return unit
