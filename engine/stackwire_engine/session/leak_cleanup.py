"""Takes the secrets out of state in which release 0.1.0 stored them in the clear."""

from stackwire_engine.session.session import Session


def clean_state(session: Session) -> bool:
    """Clean every stack that needs it. Returns whether any has changed."""
    store = session.store
    backend = session.backend
    for stack in store.half_cleaned:
        backend.restore(stack, session.notify)
    exposed: set[str] = set()
    for instance_id in store.suspects:
        if names := backend.clean(store.stack_of(instance_id), session.notify):
            store.drop_cached(instance_id)
            exposed |= names
    for name in sorted(exposed):
        session.notify(
            f"The state held the values of the Secret {name} in the clear, in an annotation. "
            "It is clean now, but "
            "its backups and other checkouts' caches are not: rotate those values."
        )
    return bool(exposed or store.half_cleaned)
