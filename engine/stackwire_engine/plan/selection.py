"""Which instances a command is about."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from stackwire.graph.dag import (
    Dag,
    dag_of,
    restricted,
    with_ancestors,
    with_descendants,
    with_edges,
)
from stackwire.graph.model import refuse_open_vars
from stackwire_engine.reporting.options import Options
from stackwire_engine.session.roster import Roster
from stackwire_engine.session.session import Session


@dataclass(frozen=True)
class SelectedInstances:
    """The instances of one command, by id. The maps give the reason for each instance's step."""

    running: Dag
    wanted: Collection[str]
    """The instances of the graph that the command leads to, whether or not they run."""
    going: Mapping[str, str]
    staying: Mapping[str, str]
    is_destroy: bool = False
    spares: bool = False
    """An instance stays, and is not refused, if its destruction would need consent."""


def for_run(roster: Roster, options: Options) -> SelectedInstances:
    """Select the named instances and all that they need, or else the whole graph."""
    refuse_open_vars(roster.graph)
    dag = roster.dag
    if options.only:
        named = roster.ids([*options.only, *options.recreate, *options.rotate]) & set(dag)
        named = with_descendants(dag, named) if options.dependents else named
        dag = restricted(dag, with_ancestors(dag, named))
    departed = roster.departed()
    prunable = (roster.ids(options.only) or departed) if options.prune else ()
    going = {each: "left the file" for each in departed if each in prunable}
    staying = {each: "left the file; --prune destroys it" for each in departed if each not in going}
    return SelectedInstances(dag, roster.instances, going, staying)


def rotated_ids(session: Session, options: Options) -> set[str]:
    """Return the instances whose secrets are made anew.

    Only a run of the whole graph finishes an earlier rotation, since all readers must roll.
    """
    unfinished = () if options.only or session.way_back else session.store.notebook.notes.rotating
    return session.ids(options.rotate) | (session.instances.keys() & set(unfinished))


def for_rollback(
    roster: Roster, newer: Collection[str], adopters: Collection[str], *, prune: bool
) -> SelectedInstances:
    """Select an earlier graph, which lacks the `newer` instances.

    Without `prune`, a newer instance goes only if a later run could make all of it again.
    """
    refuse_open_vars(roster.graph)
    reason = "not in that revision"
    staying = {}
    for each in () if prune else newer:
        record = roster.store.records.get(each)
        if each in roster.store.damaged or (record and record.cut_off):
            staying[each] = f"{reason}, but its objects are not known"
        elif each in adopters or (record and record.holds_generated_secrets):
            worth = "adopted objects" if each in adopters else "generated secrets"
            staying[each] = f"{reason}, but it has {worth}; --prune destroys it"
    going = {each: reason for each in newer if each not in staying}
    return SelectedInstances(roster.dag, roster.instances, going, staying, spares=not prune)


def for_destroy(roster: Roster, options: Options) -> SelectedInstances:
    """Select an empty graph, or the graph without the instances in `only`."""
    deployed = as_deployed(roster)
    named = roster.ids(options.only) or {*roster.instances, *deployed}
    going = {each: "asked for" for each in deployed if each in named}
    for each in with_descendants(deployed, going) if options.dependents else ():
        going.setdefault(each, "depends on what is destroyed")
    staying = {each: "not deployed" for each in roster.instances if each in named - going.keys()}
    wanted = roster.instances.keys() - {*going, *named}
    return SelectedInstances(dag_of(()), wanted, going, staying, is_destroy=True)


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
