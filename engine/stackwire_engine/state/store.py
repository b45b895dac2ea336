"""Loads the records of one environment from its backend."""

from collections.abc import Collection
from contextlib import suppress
from secrets import token_hex

from stackwire import StackwireError
from stackwire.migrations import leaks
from stackwire_engine.state.backend import SPARE_SUFFIX, Backend
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.metadata import MetadataStore
from stackwire_engine.state.pulumi_cli import PulumiFailed
from stackwire_engine.state.record import Record, StoredClaim
from stackwire_engine.state.storage import BackendUnavailable


class Store:
    """The records of one environment's instances.

    Threads may read the store while others reload it. `records` is updated item by item, so iterate
    over a copy.
    """

    def __init__(
        self, backend: Backend, environment: str, listing: Collection[str] | None = None
    ) -> None:
        """Load the records. Pass `listing` if the backend's stacks have just been listed."""
        self.backend = backend
        self._prefix = f"{environment}."
        self.records: dict[str, Record] = {}
        stacks = [name for name in listing or backend.stacks() if name.startswith(self._prefix)]
        self.metadata = MetadataStore(backend, environment, stacks)
        self.half_replaced = [
            name.removesuffix(SPARE_SUFFIX) for name in stacks if name.endswith(SPARE_SUFFIX)
        ]
        """The stacks whose replacement by a spare stack was interrupted."""
        self.ids = {name.removeprefix(self._prefix) for name in stacks if name.count(".") == 1}
        """The ids of the instances that have a stack."""
        self._unchanged: dict[str, Checkpoint] = {}
        """The checkpoints as first read, kept only if reading a stack starts the Pulumi CLI."""
        self.damaged: dict[str, StackwireError] = {}
        """The error for each instance whose stack cannot be read, and which so has no record."""
        self.possibly_leaked: set[str] = set()
        """The instances whose stack or stack history may contain an unencrypted secret."""
        ids = sorted(self.ids)
        for instance_id, checkpoint in zip(ids, backend.map(self._first_read, ids), strict=True):
            if checkpoint:
                self._load_record(instance_id, checkpoint)
        if (
            self.damaged
            and not self.records
            and isinstance(error := next(iter(self.damaged.values())), PulumiFailed)
        ):
            raise error  # The whole backend is failing, not just one stack.
        intents = [record.intent for record in self.records.values()]
        self.state_id = intents[0].state_id if intents else token_hex(4)
        self.serial = 1 + max((intent.serial for intent in intents), default=0)

    def stack_of(self, instance_id: str) -> str:
        return self._prefix + instance_id

    def checkpoint(self, instance_id: str) -> Checkpoint | None:
        """Return an instance's checkpoint, or None if it has no stack."""
        if instance_id in self.damaged:
            raise self.damaged[instance_id]
        if instance_id not in self.ids:
            return None
        checkpoint = self._unchanged.get(instance_id) or self.backend.read(
            self.stack_of(instance_id)
        )
        return checkpoint.edited(leaks.without_secret_copies)

    def reload(self, instance_id: str) -> Checkpoint:
        checkpoint = self.backend.read(self.stack_of(instance_id))
        self.update_record(instance_id, checkpoint)
        return checkpoint

    def update_record(self, instance_id: str, checkpoint: Checkpoint) -> None:
        """Update the in-memory record from a checkpoint that the backend now holds."""
        self._load_record(instance_id, checkpoint)
        self.ids.add(instance_id)
        self._unchanged.pop(instance_id, None)

    def reload_if_possible(self, instance_id: str) -> None:
        """Reload an instance's record after a failure, and ignore errors.

        The original failure may have come from the backend too, and is the one to report.
        """
        with suppress(StackwireError, OSError):
            self.reload(instance_id)

    def drop(self, instance_id: str) -> None:
        self.ids.discard(instance_id)
        self.records.pop(instance_id, None)
        self.damaged.pop(instance_id, None)
        self._unchanged.pop(instance_id, None)

    def claims(self) -> dict[str, tuple[str, StoredClaim]]:
        """Return the latest claim on each object, as `{key: (instance id, claim)}`."""
        claimed = [
            (instance_id, claim)
            for instance_id, record in list(self.records.items())
            for claim in record.holdings.claims
        ]
        return {
            claim.key: (instance_id, claim)
            for instance_id, claim in sorted(claimed, key=lambda pair: pair[1].serial)
        }

    def claims_of(self, instance_id: str) -> list[StoredClaim]:
        record = self.records.get(instance_id)
        return record.holdings.claims if record else []

    def held_by_others(self, instance_id: str) -> frozenset[str]:
        return frozenset(key for key, (holder, _) in self.claims().items() if holder != instance_id)

    def _first_read(self, instance_id: str) -> Checkpoint | None:
        try:
            checkpoint = self.backend.read(self.stack_of(instance_id))
        except BackendUnavailable:
            raise
        except StackwireError as error:
            self.damaged[instance_id] = error
            return None
        if not self.backend.is_direct:
            self._unchanged[instance_id] = checkpoint
        return checkpoint

    def _load_record(self, instance_id: str, checkpoint: Checkpoint) -> None:
        try:
            record = checkpoint.record()
            if leaks.may_have_leaked(checkpoint.objects()):
                self.possibly_leaked.add(instance_id)
        except (ValueError, KeyError, TypeError, AttributeError):
            cause = f"the record in the stack {self.stack_of(instance_id)} is damaged"
            remedy = (
                "Restore an earlier version of the stack with `pulumi stack import`, or remove "
                "the instance from the state with `stackwire forget`."
            )
            self.damaged[instance_id] = StackwireError(cause, remedy)
            return
        if record is None and any(checkpoint.objects()):
            cause = (
                f"the stack {self.stack_of(instance_id)} already holds resources, and was not "
                "created by Stackwire"
            )
            raise StackwireError(cause, "Give the graph another `name` or another `backend`.")
        if record:
            self.records[instance_id] = record
