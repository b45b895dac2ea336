"""Which instances a command is about."""

from collections.abc import Collection

from stackwire.graph.dag import (
    Dag,
    dag_of,
    restricted,
    with_ancestors,
    with_descendants,
    with_edges,
)
from stackwire_engine.session.roster import Roster


def to_run(roster: Roster, only: Collection[str], dependents: bool) -> Dag:
    """Return the named instances and all that they need, or else the whole graph."""
    if not only:
        return roster.dag
    wanted = roster.ids(only) & roster.instances.keys()
    if dependents:
        wanted = with_descendants(roster.dag, wanted)
    return restricted(roster.dag, with_ancestors(roster.dag, wanted))


def as_deployed(roster: Roster) -> Dag:
    """Return the DAG that the state records, which holds whatever has become of the file."""
    store = roster.store
    deployed = [each for each in (*roster.instances, *roster.departed()) if each in store.stamps]
    # A wire that was turned round in an unfinished run leaves edges both ways. The newer wins.
    newest_first = sorted(store.records.items(), key=lambda item: -item[1].intent.serial)
    recorded = [
        (source, each) for each, record in newest_first for source in record.holdings.depends_on
    ]
    # Of a damaged stack, only the file can tell.
    guessed = [edge for edge in roster.dag.edges if edge[1] in store.damaged]
    return with_edges(dag_of(deployed), [*recorded, *guessed])
