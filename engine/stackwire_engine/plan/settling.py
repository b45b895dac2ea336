"""What the user says of resources that only an id can find: which to adopt, and which never came
to be.
"""

from collections import defaultdict
from collections.abc import Collection

from stackwire import Invalid, StackwireError
from stackwire_engine.session.roster import Roster


class Settlements:
    """The answers that one command was given."""

    def __init__(
        self, roster: Roster, adopt: Collection[str] = (), assume_absent: Collection[str] = ()
    ) -> None:
        self._roster = roster
        self._absent = roster.ids(assume_absent)
        self.adopting = roster.ids(each for each in adopt if "=" not in each)
        """The instances that may take over whatever their claims find."""
        self.ids: dict[str, dict[str, str]] = defaultdict(dict)
        """For each instance, by resource. An empty name means its only one."""
        for given in adopt:
            if "=" in given:
                self._add_id(given)

    def doubt(self, instance_id: str) -> StackwireError | None:
        """Return why nothing can be done to the instance until the user has looked, if so."""
        record = self._roster.store.records.get(instance_id)
        if not (record and record.cut_off) or instance_id in self._absent:
            return None
        ids = self.ids.get(instance_id, {})
        is_the_only = len(record.cut_off) == 1
        unsettled = [each for each in record.cut_off if each.partition("::")[2] not in ids]
        if not unsettled or (is_the_only and "" in ids):
            return None
        labels = {claim.resource: claim.label for claim in record.holdings.claims}
        things = " and ".join(labels.get(each, each) for each in unsettled)
        return StackwireError(
            f"a run stopped while creating {things}, which may exist and is not recorded",
            record.how_to_settle(self._roster.name(instance_id), unsettled[0]),
        )

    def _add_id(self, given: str) -> None:
        subject, _, resource_id = given.partition("=")
        name, _, resource = subject.partition(":")
        instances = self._roster.ids([name])
        if len(instances) > 1 or not instances <= self._roster.instances.keys():
            cause = f"'{name}' is not one instance of the file, and so can adopt no id"
            raise Invalid(cause, "Name the one that is to hold it.")
        if not resource_id:
            raise Invalid(f"`--adopt {given}` gives no id", "Write NAME=ID.")
        if self.ids[instances.pop()].setdefault(resource, resource_id) != resource_id:
            raise Invalid(f"'{subject}' is given two ids", "Write NAME:RESOURCE=ID for each.")
