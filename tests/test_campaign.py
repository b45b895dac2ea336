"""A few steps of the campaign that `make faults` runs at length."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.campaign.episode import Episode
from tests.support.project import REPOSITORY


@pytest.mark.long
def test_random_edits_flags_and_faults_lose_nothing(spare, tmp_path):
    episode = Episode(tmp_path / "graph", Path(spare.kubeconfig), seed=1, say=print)
    episode.play(steps=5)
    assert episode.tally["succeeded"] >= 2


@pytest.mark.cluster
@pytest.mark.heavy("campaign")
@pytest.mark.parametrize(
    ("fix", "lost"), [("identity", "HorizontalPodAutoscaler"), ("doubt", "is lost")]
)
def test_it_finds_the_loss_when_a_fix_is_taken_out(fix, lost):
    command = [sys.executable, "-m", "benchmarks.campaign", f"--without={fix}"]
    assert (
        lost
        in subprocess.run(
            command, cwd=REPOSITORY, check=True, capture_output=True, text=True
        ).stdout
    )
