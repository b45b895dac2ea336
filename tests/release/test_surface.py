from scripts.surface import PINNED, surface


def test_the_public_surface_is_kept_and_grows_only_on_purpose():
    pinned = set(PINNED.read_text().splitlines())
    current = surface()
    assert sorted(pinned - current) == [], (
        "users rely on these. Edit a line only if all that it allowed still works"
    )
    assert sorted(current - pinned) == [], (
        "these are new. Make them private, or keep them for good: `make surface`"
    )
