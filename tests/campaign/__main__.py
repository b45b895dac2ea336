"""Runs a randomized test campaign in a private sandbox, and exits with 1 if a check fails.

`objects` edits one graph of Kubernetes objects while API errors are injected. `data` edits two
graphs with real databases, volumes and backups, and needs a sandbox that runs pods.
"""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from harness.commands import private_sandbox, use_release
from tests.campaign.data.episode import DataEpisode
from tests.campaign.data.scenarios import SCENARIOS
from tests.campaign.data.steps import KINDS
from tests.campaign.objects.episode import ObjectEpisode
from tests.campaign.runner import Campaign, Episode
from tests.campaign.state import BACKENDS, using_backend

_PROGRAM = "python -m tests.campaign"


def main() -> int:
    args = _arguments()
    is_data = args.campaign == "data"
    options = {name: [getattr(args, name)] for name in ("backend", "release", "scenario")}
    options["kind"] = args.kind
    flags = [f"--{name} {value}" for name, values in options.items() for value in values if value]
    os.environ["STACKWIRE_REGISTRIES"] = "127.0.0.1"  # Keeps the sandbox from real registries.
    with private_sandbox("--no-policies" if is_data else "--no-node") as folder:
        kubeconfig = Path(os.environ["KUBECONFIG"])

        def new_episode(seed: int, say: Callable[[str], None]) -> Episode:
            if is_data:
                return DataEpisode(
                    folder / str(seed), kubeconfig, seed, say, args.kind, args.scenario
                )
            return ObjectEpisode(folder / str(seed), kubeconfig, seed, say)

        campaign = Campaign(
            new_episode,
            steps_per_episode=75 if is_data else 25,
            episodes_at_once=1 if is_data else 3,
            command=" ".join([_PROGRAM, args.campaign, *flags]),
        )
        steps = 1 if args.scenario else args.steps or (300 if is_data else 500)
        with use_release(args.release, folder / "release"), using_backend(args.backend):
            return 0 if campaign.play(steps, args.seed) else 1


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=_PROGRAM, description=__doc__)
    parser.add_argument("campaign", nargs="?", choices=["objects", "data"], default="objects")
    parser.add_argument(
        "--steps", type=int, help="number of steps (default: 500 for objects, 300 for data)"
    )
    parser.add_argument(
        "--seed", type=int, default=1, help="seed of the first episode; later episodes count up"
    )
    parser.add_argument(
        "--release", metavar="COMMIT", help="test this commit, and not the working tree"
    )
    parser.add_argument(
        "--kind",
        action="append",
        default=[],
        choices=KINDS,
        help="data: take only steps of this kind; may be repeated",
    )
    parser.add_argument("--backend", choices=BACKENDS, default="folder", help="where state is kept")
    parser.add_argument("--scenario", choices=SCENARIOS, help="data: play these fixed steps")
    args = parser.parse_args()
    if args.campaign != "data" and (args.kind or args.scenario):
        parser.error("--kind and --scenario are for the campaign `data`")
    return args


if __name__ == "__main__":
    sys.exit(main())
