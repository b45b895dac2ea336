"""What the state says is deployed. Reading it needs no cluster, and no key."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from stackwire_engine.session import Session
from stackwire_engine.state import codec


@dataclass(frozen=True)
class InstanceStatus:
    instance: str
    id: str
    unit: str
    state: Literal["not deployed", "deployed", "unfinished"]
    left_the_file: bool
    updated: str | None = None
    status: Mapping[str, Any] = field(default_factory=dict)
    terminals: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def statuses(session: Session) -> Iterator[InstanceStatus]:
    for instance_id in (*session.instances, *session.departed()):
        step = session.step(instance_id, "none", "done", "")
        record = session.store.records.get(instance_id)
        if record is None or record.completion is None:
            yield InstanceStatus(
                step.instance, instance_id, step.unit, "unfinished" if record else "not deployed", step.left_the_file
            )
            continue
        yield InstanceStatus(
            step.instance,
            instance_id,
            step.unit,
            "deployed" if record.is_complete else "unfinished",
            step.left_the_file,
            record.completion.finished.isoformat(timespec="seconds"),
            codec.displayable(codec.decode(record.completion.status)),
            tuple(record.completion.terminals),
            tuple(record.completion.warnings),
        )
