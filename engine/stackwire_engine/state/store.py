"""The records of one environment, as they stand in its backend."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from stackwire import StackwireError
from stackwire.document.files import write_atomically
from stackwire_engine.state import sensitive_args as leaks
from stackwire_engine.state.backend import SPARE_SUFFIX, Backend
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.lock import lock_holders
from stackwire_engine.state.metadata import MetadataStore, RecordSummary, SummarisedRecord
from stackwire_engine.state.pulumi_cli import PulumiFailed
from stackwire_engine.state.record import FORMAT, Record, StoredClaim

_MIN_RECORDS_FOR_SUMMARY = 5


class Store:
    """Threads may read it while others reload: `records` is replaced item by item, so iterate over
    a copy.

    Checkpoints are large, and so are read again when a job needs one.
    """

    def __init__(
        self,
        backend: Backend,
        environment: str,
        cache: Path,
        listing: Mapping[str, str] | None = None,
    ) -> None:
        """`listing` is the backend's stacks, if they have just been asked for."""
        self.backend = backend
        self._prefix = f"{environment}."
        self._cache = cache
        self.records: dict[str, Record] = {}
        stacks = {
            name: stamp
            for name, stamp in (listing or backend.stacks()).items()
            if name.startswith(self._prefix)
        }
        self.notebook = MetadataStore(backend, environment, stacks)
        self.half_cleaned = [
            name.removesuffix(SPARE_SUFFIX) for name in stacks if name.endswith(SPARE_SUFFIX)
        ]
        """The stacks that a killed run was cleaning."""
        self.stamps = {
            name.removeprefix(self._prefix): stamp
            for name, stamp in stacks.items()
            if name.count(".") == 1
        }
        """By id, the stamp under which each stack was read. It is empty once that has changed."""
        self.damaged: dict[str, StackwireError] = {}
        """The instances whose stack cannot be read, each with the cause. They have no record."""
        self.suspects: set[str] = set()
        """The instances whose stack, or its history, may hold a secret in the clear."""
        self._unsummarised: set[str] = set()
        """The instances whose stacks this command has had to read one by one, or has changed."""
        self._load()
        if (
            self.damaged
            and not self.records
            and isinstance(error := next(iter(self.damaged.values())), PulumiFailed)
        ):
            raise error  # It is the backend that fails, and not one stack.
        intents = [record.intent for record in self.records.values()]
        self.state_id = intents[0].state_id if intents else token_hex(4)
        self.serial = 1 + max((intent.serial for intent in intents), default=0)

    def stack_of(self, instance_id: str) -> str:
        return self._prefix + instance_id

    def checkpoint(self, instance_id: str) -> Checkpoint | None:
        """Return an instance's checkpoint, or None if it has no stack."""
        if instance_id in self.damaged:
            raise self.damaged[instance_id]
        return leaks.without_leaks(self._read(instance_id)) if instance_id in self.stamps else None

    def reload(self, instance_id: str) -> Checkpoint:
        checkpoint = self.backend.read(self.stack_of(instance_id))
        self.note(instance_id, checkpoint)
        return checkpoint

    def note(self, instance_id: str, checkpoint: Checkpoint) -> None:
        """Take this for what the backend has now."""
        self._keep(instance_id, checkpoint)
        self.stamps[instance_id] = ""
        self._unsummarised.add(instance_id)

    def summarise(self, notify: Callable[[str], None]) -> None:
        """Store the finished records in one stack, once enough of them are missing from that.

        Call it only if nothing has failed: a failure may leave a stack newer than its record here.
        """
        if len(self._unsummarised) < _MIN_RECORDS_FOR_SUMMARY or not self.backend.has_stamps:
            return
        listing = self.backend.stacks()
        marks = [each.run_id for each in lock_holders(self._prefix.removesuffix("."), listing)]
        if self.backend.cli.run_id not in marks:
            return  # The lock is lost, so the new stamps may be another run's.
        records = {
            each: SummarisedRecord(stamp=stamp, intent=record.intent, completion=record.completion)
            for each, record in self.records.items()
            if record.completion and record.is_complete and each not in self.suspects
            if (stamp := self.stamps[each] or listing.get(self.stack_of(each)))
        }
        if records:
            self.notebook.keep_summary(RecordSummary(records=records), notify)
        self._unsummarised.clear()

    def reload_if_possible(self, instance_id: str) -> None:
        """Reload after a failure, and ignore a second one.

        The first may have been the backend's own, and is the one to report.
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
        """Return the latest claim on each object by its key, after the id of the instance that made
        it.
        """
        made = [
            (each, claim)
            for each, record in list(self.records.items())
            for claim in record.holdings.claims
        ]
        return {
            claim.key: (each, claim)
            for each, claim in sorted(made, key=lambda pair: pair[1].serial)
        }

    def claims_of(self, instance_id: str) -> list[StoredClaim]:
        record = self.records.get(instance_id)
        return record.holdings.claims if record else []

    def held_by_others(self, instance_id: str) -> frozenset[str]:
        return frozenset(key for key, (holder, _) in self.claims().items() if holder != instance_id)

    def _load(self) -> None:
        """Read each record from this checkout's copy, or the summary, or else its stack."""
        checkpoints = {each: self._cached(each) for each in self.stamps}
        missing = [each for each, checkpoint in checkpoints.items() if checkpoint is None]
        summarised = self._summarised() if len(missing) > 1 and self.backend.has_stamps else {}
        self._unsummarised = set(missing) - summarised.keys()
        unread = [each for each in missing if each not in summarised]
        checkpoints |= zip(unread, self.backend.map(self._readable, unread), strict=True)
        for instance_id, checkpoint in checkpoints.items():
            if checkpoint:
                self._keep(instance_id, checkpoint)
            elif instance_id in summarised:
                self.records[instance_id] = summarised[instance_id]

    def _summarised(self) -> dict[str, Record]:
        """Return the summary's records whose stacks have not changed since."""
        try:
            records = self.notebook.summary.records
        except StackwireError:
            return {}  # The stacks themselves can tell.
        return {
            each: Record(it.intent, it.completion, is_complete=True)
            for each, it in records.items()
            if it.stamp == self.stamps.get(each) and it.intent.format == FORMAT
        }

    def _readable(self, instance_id: str) -> Checkpoint | None:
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
        # A stack that is still being written may change twice under one stamp.
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (
                (record := checkpoint.record())
                and record.is_complete
                and not leaks.leaked_secret_names(checkpoint)
            ):
                write_atomically(
                    file, json.dumps({"stamp": stamp, "deployment": checkpoint.deployment}).encode()
                )
        return checkpoint

    def _keep(self, instance_id: str, checkpoint: Checkpoint) -> None:
        try:
            record = checkpoint.record()
            if leaks.may_have_leaked(checkpoint):
                self.suspects.add(instance_id)
        except (ValueError, KeyError, TypeError, AttributeError):
            cause = f"the record in the stack {self.stack_of(instance_id)} is damaged"
            remedy = (
                "Restore an earlier version with `pulumi stack import`, "
                "or drop it with `stackwire forget`."
            )
            self.damaged[instance_id] = StackwireError(cause, remedy)
            return
        if record is None and any(checkpoint.objects()):
            cause = (
                f"the stack {self.stack_of(instance_id)} holds resources, "
                "and was not made by Stackwire"
            )
            raise StackwireError(cause, "Give the graph another name, or another backend.")
        if record:
            self.records[instance_id] = record
