"""The records of one environment, as they stand in its backend."""

import json
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from stackwire import StackwireError
from stackwire._files import write_atomically
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.record import Record, StoredClaim


class Store:
    """Threads may read it while others reload: `records` is replaced item by item, so iterate over a copy.

    Checkpoints are large, and so are read again when a job needs one.
    """

    def __init__(self, backend: Backend, environment: str, cache: Path) -> None:
        self.backend = backend
        self._prefix = f"{environment}."
        self._cache = cache
        self.records: dict[str, Record] = {}
        self.stamps = {
            stack.removeprefix(self._prefix): stamp
            for stack, stamp in backend.stacks().items()
            if stack.startswith(self._prefix) and stack.count(".") == 1
        }
        """By id, for every instance that has a stack."""
        for instance_id, checkpoint in zip(self.stamps, backend.map(self.checkpoint, self.stamps), strict=True):
            assert checkpoint
            self._keep(instance_id, checkpoint)
        intents = [record.intent for record in self.records.values()]
        self.state_id = intents[0].state_id if intents else token_hex(4)
        self.serial = 1 + max((intent.serial for intent in intents), default=0)

    def stack_of(self, instance_id: str) -> str:
        return self._prefix + instance_id

    def checkpoint(self, instance_id: str) -> Checkpoint | None:
        """None if the instance has no stack."""
        if instance_id not in self.stamps:
            return None
        if not self.stamps[instance_id]:
            return self.backend.read(self.stack_of(instance_id))
        file, stamp = self._cache / f"{instance_id}.json", f"{self.backend.cli.url} {self.stamps[instance_id]}"
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (cached := json.loads(file.read_bytes()))["stamp"] == stamp:
                return Checkpoint(cached["deployment"])
        checkpoint = self.backend.read(self.stack_of(instance_id))
        # A stack that is still being written may change twice under one stamp.
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (record := checkpoint.record()) and record.is_complete:
                write_atomically(file, json.dumps({"stamp": stamp, "deployment": checkpoint.deployment}).encode())
        return checkpoint

    def reload(self, instance_id: str) -> None:
        self._keep(instance_id, self.backend.read(self.stack_of(instance_id)))
        self.stamps[instance_id] = ""

    def reload_if_possible(self, instance_id: str) -> None:
        """After a failure, which may have been the backend's own, and is the one to report."""
        with suppress(StackwireError, OSError):
            self.reload(instance_id)

    def drop(self, instance_id: str) -> None:
        self.stamps.pop(instance_id, None)
        self.records.pop(instance_id, None)
        (self._cache / f"{instance_id}.json").unlink(missing_ok=True)

    def claims(self) -> dict[str, tuple[str, StoredClaim]]:
        """By key, the latest claim on each object, after the id of the instance that made it."""
        made = [(each, claim) for each, record in list(self.records.items()) for claim in record.holdings.claims]
        return {claim.key: (each, claim) for each, claim in sorted(made, key=lambda pair: pair[1].serial)}

    def held_by_others(self, instance_id: str) -> frozenset[str]:
        return frozenset(key for key, (holder, _) in self.claims().items() if holder != instance_id)

    def _keep(self, instance_id: str, checkpoint: Checkpoint) -> None:
        try:
            record = checkpoint.record()
        except (ValueError, KeyError, TypeError):
            cause = f"the record in the stack {self.stack_of(instance_id)} is damaged"
            raise StackwireError(cause, "Restore an earlier version with `pulumi stack import`.") from None
        if record is None and any(checkpoint.objects()):
            cause = f"the stack {self.stack_of(instance_id)} holds resources, and was not made by Stackwire"
            raise StackwireError(cause, "Give the graph another name, or another backend.")
        if record:
            self.records[instance_id] = record
