"""Jobs that last for one piece of a command's work, and that no instance owns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from secrets import token_hex

from stackwire_units.kit import Api, Live, Manifest, Watch, manifest

# If the command is killed, the cluster deletes the Job this long after its end.
_SECONDS_TO_LINGER = 60


@contextmanager
def passing_job(
    api: Api, namespace: str, purpose: str, spec: Manifest, progress: Callable[[str], None]
) -> Iterator[Watch]:
    """Start a Job that is tried once, and delete it when the context ends."""
    name = f"{purpose[:54].rstrip('-')}-{token_hex(3)}"
    once = {"backoffLimit": 0, "ttlSecondsAfterFinished": _SECONDS_TO_LINGER}
    path = api.path("batch/v1", "Job", namespace, name)
    api.create(
        path.rpartition("/")[0], manifest("batch/v1", "Job", namespace, name, spec=spec | once)
    )
    try:
        yield Watch(api, path, progress)
    finally:
        api.delete(path)


def reference_to(job: Live) -> Manifest:
    """Return an owner reference, with which an object goes when the Job does."""
    metadata = job["metadata"]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": metadata["name"],
        "uid": metadata["uid"],
    }
