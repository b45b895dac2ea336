from datetime import UTC, datetime

import pytest

from stackwire_engine.revisions.store import KEPT_BYTES, apply_retention, default_rollback_target
from stackwire_engine.state.metadata import StoredRevision


def history(*words):
    """A word is what a revision asks for, with `!` if it failed, and `<N` if it went back to N."""
    return [
        StoredRevision(
            number=number,
            command="",
            started=datetime.now(UTC),
            result="failed" if "!" in word else "ok",
            back_to=int(word.partition("<")[2] or 0) or None,
            essence=word[0],
            archives=[word[0]],
            graph="",
        )
        for number, word in enumerate(words, start=1)
    ]


@pytest.mark.parametrize(
    ("words", "number"),
    [
        ("a", None),
        ("a! b", None),
        ("a b", 1),
        ("a b c! d!", 2),
        ("a b b b", 1),
        ("a a!", 1),
        ("a b c b<2", 1),
        ("a b c b<2 d", 4),
        ("a b a<1", None),
        ("a b a!<1 c!", 1),
        ("a b c a<1 c<3", 2),
    ],
)
def test_a_rollback_goes_to_the_last_good_revision_that_is_a_change(words, number):
    found = default_rollback_target(history(*words.split()))
    assert (found and found.number) == number


def test_the_oldest_go_but_never_the_last_good_one():
    kept = apply_retention(history("a", "b", *["c!"] * 30), {})
    assert [each.number for each in kept] == [2, *range(14, 33)]
    sizes = dict.fromkeys("abcd", KEPT_BYTES // 2)
    assert [each.number for each in apply_retention(history(*"abcd"), sizes)] == [3, 4]
