"""Gathers what a worker must know of an instance's stack."""

from collections.abc import Iterable
from dataclasses import replace

from stackwire.values.tree import Tree
from stackwire_engine.session.bare_target import bare_target
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.worker.job import Target


def target_of(
    session: Session,
    resolver: Resolver,
    instance_id: str,
    *,
    inputs: Tree = None,
    released: Iterable[str] = (),
) -> Target:
    """Return the target of a job. It has the credentials in `inputs`, and the recorded ones."""
    return replace(
        bare_target(session, instance_id, resolver.credentials(instance_id, inputs)),
        sources=resolver.sources(instance_id),
        checkpoint=session.store.checkpoint(instance_id),
        released=frozenset(released),
    )
