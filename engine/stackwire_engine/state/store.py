"""Loads and caches the records of one environment from its backend."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from stackwire import StackwireError
from stackwire.document.files import write_atomically
from stackwire.migrations import leaks
from stackwire_engine.state.backend import SPARE_SUFFIX, Backend
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.lock import lock_holders
from stackwire_engine.state.metadata import MetadataStore, RecordSummary, SummarisedRecord
from stackwire_engine.state.pulumi_cli import PulumiFailed
from stackwire_engine.state.record import FORMAT, Record, StoredClaim

_MIN_RECORDS_FOR_SUMMARY = 5


class Store:
    """The records of one environment's instances.

    Threads may read the store while others reload it. `records` is updated item by item, so iterate
    over a copy. Checkpoints are large, so they are not kept in memory.
    """

    def __init__(
        self,
        backend: Backend,
        environment: str,
        cache: Path,
        listing: Mapping[str, str] | None = None,
    ) -> None:
        """Load the records. Pass `listing` if the backend's stacks have just been listed."""
        self.backend = backend
        self._prefix = f"{environment}."
        self._cache = cache
        self.records: dict[str, Record] = {}
        stacks = {
            name: stamp
            for name, stamp in (listing or backend.stacks()).items()
            if name.startswith(self._prefix)
        }
        self.metadata = MetadataStore(backend, environment, stacks)
        self.half_replaced = [
            name.removesuffix(SPARE_SUFFIX) for name in stacks if name.endswith(SPARE_SUFFIX)
        ]
        """The stacks whose replacement by a spare stack was interrupted."""
        self.stamps = {
            name.removeprefix(self._prefix): stamp
            for name, stamp in stacks.items()
            if name.count(".") == 1
        }
        """Each stack's version stamp when read, by instance id. Empty once the stack changes."""
        self.damaged: dict[str, StackwireError] = {}
        """The error for each instance whose stack cannot be read, and which so has no record."""
        self.possibly_leaked: set[str] = set()
        """The instances whose stack or stack history may contain an unencrypted secret."""
        self._unsummarised: set[str] = set()
        """The instances whose stacks this command has read individually, or has changed."""
        self._load()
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
        if instance_id not in self.stamps:
            return None
        return self._read(instance_id).edited(leaks.without_secret_copies)

    def reload(self, instance_id: str) -> Checkpoint:
        checkpoint = self.backend.read(self.stack_of(instance_id))
        self.update_record(instance_id, checkpoint)
        return checkpoint

    def update_record(self, instance_id: str, checkpoint: Checkpoint) -> None:
        """Update the in-memory record from a checkpoint that the backend now holds."""
        self._load_record(instance_id, checkpoint)
        self.stamps[instance_id] = ""
        self._unsummarised.add(instance_id)

    def summarise(self, notify: Callable[[str], None]) -> None:
        """Copy all finished records into the summary stack, if enough are missing from it.

        Call this only if nothing has failed: after a failure, a stack may be newer than its record
        here.
        """
        if len(self._unsummarised) < _MIN_RECORDS_FOR_SUMMARY or not self.backend.has_stamps:
            return
        listing = self.backend.stacks()
        run_ids = [
            holder.run_id for holder in lock_holders(self._prefix.removesuffix("."), listing)
        ]
        if self.backend.cli.run_id not in run_ids:
            return  # The lock was lost, so the new stamps may be from another run.
        records = {
            instance_id: SummarisedRecord(
                stamp=stamp, intent=record.intent, completion=record.completion
            )
            for instance_id, record in self.records.items()
            if record.completion and record.is_complete and instance_id not in self.possibly_leaked
            if (stamp := self.stamps[instance_id] or listing.get(self.stack_of(instance_id)))
        }
        if records:
            self.metadata.save_summary(RecordSummary(records=records), notify)
        self._unsummarised.clear()

    def reload_if_possible(self, instance_id: str) -> None:
        """Reload an instance's record after a failure, and ignore errors.

        The original failure may have come from the backend too, and is the one to report.
        """
        with suppress(StackwireError, OSError):
            self.reload(instance_id)

    def drop(self, instance_id: str) -> None:
        self.stamps.pop(instance_id, None)
        self.records.pop(instance_id, None)
        self.damaged.pop(instance_id, None)
        self.drop_cached(instance_id)

    def drop_cached(self, instance_id: str) -> None:
        (self._cache / f"{instance_id}.json").unlink(missing_ok=True)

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

    def _load(self) -> None:
        """Load each record from the local cache, or else the summary, or else its own stack."""
        checkpoints = {instance_id: self._cached(instance_id) for instance_id in self.stamps}
        missing = [
            instance_id for instance_id, checkpoint in checkpoints.items() if checkpoint is None
        ]
        summarised = self._summarised() if len(missing) > 1 and self.backend.has_stamps else {}
        self._unsummarised = set(missing) - summarised.keys()
        unread = [instance_id for instance_id in missing if instance_id not in summarised]
        checkpoints |= zip(
            unread, self.backend.map(self._read_or_mark_damaged, unread), strict=True
        )
        for instance_id, checkpoint in checkpoints.items():
            if checkpoint:
                self._load_record(instance_id, checkpoint)
            elif instance_id in summarised:
                self.records[instance_id] = summarised[instance_id]

    def _summarised(self) -> dict[str, Record]:
        """Return the summary's records whose stacks have not changed since."""
        try:
            records = self.metadata.summary.records
        except StackwireError:
            return {}  # The records can still be read from their own stacks.
        return {
            instance_id: Record(summary.intent, summary.completion, is_complete=True)
            for instance_id, summary in records.items()
            if summary.stamp == self.stamps.get(instance_id) and summary.intent.format == FORMAT
        }

    def _read_or_mark_damaged(self, instance_id: str) -> Checkpoint | None:
        try:
            return self._read(instance_id)
        except StackwireError as error:
            self.damaged[instance_id] = error
            return None

    def _cached(self, instance_id: str) -> Checkpoint | None:
        if self.stamps[instance_id]:
            with suppress(OSError, ValueError, KeyError, TypeError):
                cached = json.loads((self._cache / f"{instance_id}.json").read_bytes())
                if cached["stamp"] == self._full_stamp(instance_id):
                    return Checkpoint(cached["deployment"])
        return None

    def _full_stamp(self, instance_id: str) -> str:
        return f"{self.backend.cli.url} {self.stamps[instance_id]}"

    def _read(self, instance_id: str) -> Checkpoint:
        if cached := self._cached(instance_id):
            return cached
        checkpoint = self.backend.read(self.stack_of(instance_id))
        if not self.stamps[instance_id]:
            return checkpoint
        file = self._cache / f"{instance_id}.json"
        stamp = self._full_stamp(instance_id)
        # Cache only finished stacks: one that is being written may change twice under one stamp.
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (
                (record := checkpoint.record())
                and record.is_complete
                and not leaks.leaked_secret_names(checkpoint.objects())
            ):
                write_atomically(
                    file, json.dumps({"stamp": stamp, "deployment": checkpoint.deployment}).encode()
                )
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
