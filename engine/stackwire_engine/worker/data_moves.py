"""Finds the data that an update would replace and can copy instead, and copies that data."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from stackwire import Claim
from stackwire_engine.tools.catalogue import TOOLS
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.job import Target
from stackwire_engine.worker.ownership import ObservedState


@dataclass(frozen=True)
class DataMove:
    """An object with data, and the object that replaces it. Both may have the same key."""

    old: Claim
    new: Claim

    def perform(self, channel: Channel) -> None:
        for name in self.new.move_tools:
            folder = TOOLS[name].ensure(channel.progress).path.parent
            os.environ["PATH"] = os.pathsep.join([str(folder), os.environ["PATH"]])
        self.new.move_from(self.old, channel.progress)


def possible_moves(
    claims: Collection[Claim], existing: Iterable[Claim], observed: ObservedState, target: Target
) -> list[DataMove]:
    """Return the moves from the objects in use to the claimed objects.

    A move overwrites the new object. So that object must be absent, or hold only what an earlier
    move has put there. `existing` has the claimed objects that the instance takes over.
    """
    record = target.checkpoint and target.checkpoint.record()
    if not (record and record.completion):
        return []
    deployed = target.deployed_keys()
    in_use = deployed.difference(record.completion.postponed)
    occupied = deployed.difference(record.completion.moved).union(each.key for each in existing)
    claimed = {claim.key for claim in claims}
    return [
        DataMove(old, new)
        for old in observed.claims
        if old.key in in_use and old.holds_data and not observed.status(old.key).has_lost_data
        for new in claims
        if new.key == old.key or not (old.key in claimed or new.key in occupied)
        if new.can_move_from(old)
    ]
