"""What the declarations of databases and buckets share."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

import stackwire
from stackwire import Invalid, Secret, Unit


class TenantArgs(stackwire.Args):
    """The args of a database or a bucket."""

    name: str | None = None
    """Its name, and its user's. By default, the instance's id. To keep the data under a new name,
    run with `--move-data`.
    """
    keep: bool = False
    """Leave it on its server when it is destroyed. The graph's next run takes it back."""


class DatabaseArgs(TenantArgs):
    """The args of a database."""

    password: Secret | None = None
    """Its user's. By default, one is generated."""


class TenantUnit(Unit, type="stores.tenant", tools=["kubectl"], shows=["name"]):
    """The base of units that make a database or a bucket, with a user of its own."""

    name_rule: ClassVar[tuple[str, int, str]]
    """A pattern for its name, the most bytes that it may have, and the same in words."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        pattern, limit, remedy = cls.name_rule
        name = instance_id if args.name is None else args.name
        if len(name.encode()) > limit or not re.fullmatch(pattern, name):
            advice = remedy if args.name else f"Set `name` in its args. {remedy}"
            at = () if args.name is None else ("name",)
            yield Invalid(f"the server would not take the name {name!r}", advice, at)
