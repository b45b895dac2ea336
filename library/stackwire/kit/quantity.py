"""Parses Kubernetes quantities, such as `250m` and `512Mi`, and rejects common mistakes."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from stackwire import Invalid

_QUANTITY = re.compile(
    r"\+?([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})( *[A-Za-z]*|[eE][-+]?[0-9]{1,2})"
)
_FACTORS = {
    "": Decimal(1),
    **{suffix: Decimal(1000) ** -power for power, suffix in enumerate("mun", start=1)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", start=1)},
    **{f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", start=1)},
}
_AS_TEXT = BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)


def amount_of(quantity: str) -> Decimal:
    """Return the quantity as a plain number of cores or bytes."""
    match = _QUANTITY.fullmatch(quantity)
    if not match:
        raise Invalid(
            f"{quantity!r} is not a quantity",
            "Write a number and a suffix, like 250m, 512Mi or 2Gi.",
        )
    number, suffix = match.groups()
    is_exponent = suffix[-1:].isdigit()
    if not is_exponent and suffix not in _FACTORS:
        meant = f"{suffix.strip()[:1].upper()}i"
        remedy = (
            f"Did you mean {number}{meant}?"
            if meant in _FACTORS
            else "Use m, k, M, G, Ki, Mi, Gi or Ti."
        )
        raise Invalid(
            f"the quantity {quantity!r} has a suffix that Kubernetes does not know", remedy
        )
    size = Decimal(number + suffix) if is_exponent else Decimal(number) * _FACTORS[suffix]
    if size >= 2**63:
        raise Invalid(f"the quantity {quantity!r} is too large for Kubernetes", "Check its suffix.")
    return size


def canonical_quantity(quantity: str) -> str:
    """Return a quantity in the form that the API server normalizes it to: `0.5` becomes `500m`."""
    size = amount_of(quantity)
    binary = ("Ei", "Pi", "Ti", "Gi", "Mi", "Ki", "") if quantity.endswith("i") else ()
    for suffix in (*binary, *"EPTGMk", "", "m"):
        if size and size % _FACTORS[suffix] == 0:
            return f"{int(size / _FACTORS[suffix])}{suffix}"
    return quantity if size else "0"


def _check_bytes(quantity: str) -> str:
    size = amount_of(quantity)
    if quantity.endswith("m"):
        cause = (
            f"{quantity} means {size.normalize():f} bytes, because the suffix 'm' is a thousandth"
        )
        raise Invalid(cause, f"Did you mean {quantity[:-1]}Mi?")
    if 0 < size < 10_000 and quantity[-1].isdigit():
        raise Invalid(
            f"{quantity} means {quantity} bytes", f"Add a unit: {quantity}Mi or {quantity}Gi."
        )
    return quantity


def _check_cores(quantity: str) -> str:
    cores = amount_of(quantity)
    if not quantity.endswith("m") and quantity[-1].isalpha():
        number = quantity.rstrip("kKMGTPEinu")
        raise Invalid(f"{quantity} means {cores.normalize():f} cores", f"Did you mean {number}m?")
    if cores * 1000 != int(cores * 1000):
        raise Invalid(
            f"{quantity} is more precise than the smallest CPU unit, 1m",
            "Round it to a multiple of 1m.",
        )
    return quantity


Bytes = Annotated[str, _AS_TEXT, AfterValidator(_check_bytes)]
"""An amount of memory or storage, such as `512Mi`. Likely mistakes such as `512m` are rejected."""
Cores = Annotated[str, _AS_TEXT, AfterValidator(_check_cores)]
"""An amount of CPU, like `250m` or `2`."""
