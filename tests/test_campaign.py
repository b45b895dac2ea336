"""A few steps of the campaigns that `make faults` runs at length."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.campaign.data.episode import DataEpisode
from tests.campaign.objects.episode import ObjectEpisode
from tests.support.project import REPOSITORY

RELEASE_0_2_0 = "2bee1e6"


@pytest.mark.long
def test_random_edits_flags_and_faults_lose_nothing(spare, tmp_path):
    episode = ObjectEpisode(tmp_path / "graph", Path(spare.kubeconfig), seed=1, say=print)
    episode.play(steps=5)
    assert episode.tally["succeeded"] >= 2


@pytest.mark.long
@pytest.mark.node
def test_random_steps_on_two_graphs_lose_only_the_data_that_is_named(cluster, tmp_path):
    episode = DataEpisode(tmp_path / "graphs", Path(cluster.kubeconfig), seed=1, say=print)
    episode.play(steps=6)
    assert episode.tally["checked: suggested commands"] >= 1
    assert episode.tally["checked: losses"] >= 1


@pytest.mark.node
@pytest.mark.heavy("campaign")
@pytest.mark.parametrize(
    ("scenario", "findings"),
    [
        ("protected-on-imported-server", ["Database db/orders has lost", "is protected"]),
        ("protected-on-another-host", ["archive/data was recreated empty"]),
        ("failed-job-under-atomic", ["the Job ran 2 times"]),
    ],
)
def test_the_campaign_finds_the_faults_of_release_0_2_0(scenario, findings):
    lookup = subprocess.run(["git", "cat-file", "-e", RELEASE_0_2_0], cwd=REPOSITORY)
    if lookup.returncode:
        pytest.skip("this checkout has no history, and so no release 0.2.0")
    flags = [f"--release={RELEASE_0_2_0}", f"--scenario={scenario}"]
    done = subprocess.run(
        [sys.executable, "-m", "tests.campaign", "data", *flags],
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert all(finding in done.stdout for finding in findings), done.stdout + done.stderr
