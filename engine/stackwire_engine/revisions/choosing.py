"""Which revision a rollback goes to, and which ones are worth their room."""

from collections.abc import Iterator, Mapping, Sequence

from stackwire import Invalid
from stackwire_engine.state.revisions import StoredRevision

KEPT_REVISIONS = 20
KEPT_BYTES = 32 << 20


def numbered(revisions: Sequence[StoredRevision], number: int) -> StoredRevision:
    if found := next((each for each in revisions if each.number == number), None):
        return found
    kept = ", ".join(str(each.number) for each in revisions)
    remedy = f"These are kept: {kept}." if kept else "No run has stored one yet."
    raise Invalid(f"there is no revision {number}", remedy)


def good_ones(revisions: Sequence[StoredRevision]) -> Iterator[StoredRevision]:
    """Yield the revisions that succeeded, and that no rollback has taken back, newest first."""
    taken_back: set[int] = set()
    for each in reversed(revisions):
        if each.number not in taken_back:
            if each.result == "ok":
                yield each
            taken_back.update(range((each.back_to or each.number) + 1, each.number))


def before_the_present(revisions: Sequence[StoredRevision]) -> StoredRevision | None:
    """Return the last good revision to which a rollback would be a change."""
    if not revisions:
        return None
    present = revisions[-1]

    def is_a_change(other: StoredRevision) -> bool:
        is_the_same = other.essence == present.essence or other.number == present.back_to
        return present.result != "ok" or not is_the_same

    return next(filter(is_a_change, good_ones(revisions)), None)


def within_bounds(
    revisions: Sequence[StoredRevision], sizes: Mapping[str, int]
) -> list[StoredRevision]:
    """Return the revisions without the oldest. The newest and the last good one always stay."""
    kept = list(revisions)
    needed = (kept[-1], next(good_ones(kept), None))

    def is_too_much() -> bool:
        archives = {digest for each in kept for digest in each.archives}
        return len(kept) > KEPT_REVISIONS or sum(sizes.get(it, 0) for it in archives) > KEPT_BYTES

    for oldest in revisions:
        if oldest not in needed and is_too_much():
            kept.remove(oldest)
    return kept
