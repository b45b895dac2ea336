"""Which instances a command is about."""

from collections.abc import Collection

from stackwire_engine.dag import Dag
from stackwire_engine.session import Session


def to_run(session: Session, only: Collection[str], dependents: bool) -> Dag:
    """The named instances and all that they need, or else the whole graph."""
    if not only:
        return session.dag
    wanted = session.ids(only) & session.instances.keys()
    if dependents:
        wanted = session.dag.with_descendants(wanted)
    return session.dag.restricted(session.dag.reversed().with_descendants(wanted))


def as_deployed(session: Session) -> Dag:
    """The edges that the state records, which hold whatever has become of the file."""
    deployed = (
        each for each in (*session.instances, *session.departed()) if each in session.store.stamps
    )
    # A wire that was turned round in a run that did not finish leaves edges both ways. The newer wins.
    newest_first = sorted(session.store.records.items(), key=lambda item: -item[1].intent.serial)
    edges = (
        (source, each) for each, record in newest_first for source in record.holdings.depends_on
    )
    # Of a damaged stack, only the file can tell.
    guessed = (
        (source, each)
        for each in session.store.damaged
        for source in session.dag.before.get(each, ())
    )
    return Dag(dict.fromkeys(deployed, ())).with_edges([*edges, *guessed])
