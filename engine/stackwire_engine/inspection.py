"""What the state says is deployed. Reading it needs no cluster, and no key."""

from collections.abc import Iterator

from stackwire_engine.results import InstanceStatus
from stackwire_engine.session import Session
from stackwire_engine.spec import edits
from stackwire_engine.state import codec


def statuses(session: Session) -> Iterator[InstanceStatus]:
    for instance_id in (*session.instances, *session.departed()):
        step = session.step(instance_id, "none", "done", "")
        record = session.store.records.get(instance_id)
        if damage := session.store.damaged.get(instance_id):
            yield InstanceStatus(
                step.instance,
                instance_id,
                step.unit,
                "unfinished",
                step.left_the_file,
                warnings=(str(damage),),
            )
            continue
        if record is None or record.completion is None:
            yield InstanceStatus(
                step.instance,
                instance_id,
                step.unit,
                "unfinished" if record else "not deployed",
                step.left_the_file,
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
            "; ".join(edits(record.completion.spec, instance))
            if (instance := session.instances.get(instance_id))
            else "",
        )
