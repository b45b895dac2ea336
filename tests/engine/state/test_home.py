"""A moved folder of state is told from a copied folder."""

import json
import shutil
from dataclasses import replace

import pytest

from stackwire_engine.reporting.events import Refused
from stackwire_engine.session.location import LocationMarker

STATE = "0a1b2c3d"


@pytest.fixture
def home(tmp_path):
    stacks = tmp_path / "original/.pulumi/stacks/shop"
    stacks.mkdir(parents=True)
    (stacks / "prod.web.json").write_text("{}")
    made = LocationMarker(tmp_path / "original", "shop", "prod")
    made.mark_current(STATE)
    return made


def copied(home, name):
    return replace(home, folder=shutil.copytree(home.folder, home.folder.with_name(name)))


def moved(home, name):
    return replace(home, folder=home.folder.rename(home.folder.with_name(name)))


@pytest.mark.parametrize("take_away", ["move", "delete"])
def test_a_copy_whose_original_has_gone_is_refused_until_it_is_relocated(home, take_away):
    copy = copied(home, "copy")
    if take_away == "move":
        moved(home, "moved").refuse_if_copy(STATE)
    else:
        shutil.rmtree(home.folder)
    with pytest.raises(Refused) as caught:
        copy.refuse_if_copy(STATE)
    assert str(home.folder) in caught.value.cause
    assert "stackwire relocate --env prod" in caught.value.remedy
    assert copy.relocate(STATE) == home.folder
    copy.refuse_if_copy(STATE)


def test_the_original_stays_refused_after_the_relocated_copy_moves(home):
    copy = copied(home, "copy")
    copy.relocate(STATE)
    moved(copy, "moved").refuse_if_copy(STATE)
    with pytest.raises(Refused, match="is a copy"):
        home.refuse_if_copy(STATE)


def test_a_cache_that_is_restored_at_the_same_path_goes_on_and_may_then_move(home):
    restored = copied(moved(home, "cache"), "original")
    restored.refuse_if_copy(STATE)
    restored.mark_current(STATE)
    moved(restored, "moved").refuse_if_copy(STATE)


def test_a_link_to_the_folder_is_no_copy(home, tmp_path):
    (tmp_path / "link").symlink_to(home.folder)
    assert replace(home, folder=tmp_path / "link").relocate(STATE) is None


def test_a_note_about_a_destroyed_state_refuses_nothing(home):
    copied(home, "copy").refuse_if_copy("another")


def test_a_note_of_release_0_2_0_refuses_a_copy_only_while_the_original_is_there(home):
    note = {"folder": str(home.folder), "state": STATE}
    (home.folder / "homes/shop.prod.json").write_text(json.dumps(note))
    copy = copied(home, "copy")
    with pytest.raises(Refused, match="still there"):
        copy.refuse_if_copy(STATE)
    moved(home, "moved").refuse_if_copy(STATE)
    copy.refuse_if_copy(STATE)
