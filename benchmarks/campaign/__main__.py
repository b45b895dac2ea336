"""Runs the campaign on a control plane of its own.

With --without, it must find the fault that is put back.
"""

import argparse
import os
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from benchmarks.campaign.episode import Episode, Violation
from benchmarks.harness import private_sandbox

_STEPS_IN_AN_EPISODE = 25
_EPISODES_AT_ONCE = 3
_ENGINE = Path(__file__).parents[2] / "engine" / "stackwire_engine"
# For each fix, the file of the engine that has it, and what takes it out.
_FIXES = {
    "identity": ("worker/pulumi_program.py", "raise superseded", "pass"),
    "doubt": ("plan/guard.py", "for each in self.wants.unplanned if", "for each in () if"),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.campaign", description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument(
        "--seed", type=int, default=1, help="of the first episode; each further one takes the next"
    )
    parser.add_argument(
        "--without", choices=_FIXES, help="run on a copy of the engine that lacks this fix"
    )
    args = parser.parse_args()
    with private_sandbox("--no-node") as folder:
        if args.without:
            _take_out(args.without, folder / "engine")
        tally, violations = _play(folder, args.steps, args.seed, stops_early=bool(args.without))
    for violation in violations:
        print(violation)
    print(
        f"{len(violations)} violations; "
        + ", ".join(f"{count} {what}" for what, count in sorted(tally.items()))
    )
    return int(bool(violations) != bool(args.without))


def _play(
    folder: Path, steps: int, first_seed: int, *, stops_early: bool
) -> tuple[Counter[str], list[str]]:
    tally = Counter[str]()
    violations = []
    is_over = Event()

    def play(seed: int, steps: int) -> Counter[str]:
        episode = Episode(
            folder / str(seed), Path(os.environ["KUBECONFIG"]), seed, lambda line: say(seed, line)
        )
        try:
            if not is_over.is_set():
                episode.play(steps)
        except Violation as violation:
            violations.append(f"episode {seed}, step {episode.steps}: {violation}")
            print(violations[-1].partition("\n")[0], flush=True)
            if stops_early:
                is_over.set()
        except _Over:
            pass
        return episode.tally

    def say(seed: int, line: str) -> None:
        if is_over.is_set():
            raise _Over
        print(f"{seed:3}  {line}", flush=True)

    lengths = [
        min(_STEPS_IN_AN_EPISODE, steps - done) for done in range(0, steps, _STEPS_IN_AN_EPISODE)
    ]
    with ThreadPoolExecutor(_EPISODES_AT_ONCE) as pool:
        for counted in pool.map(play, range(first_seed, first_seed + len(lengths)), lengths):
            tally += counted
    return tally, violations


class _Over(Exception):
    """Another episode has found what was looked for."""


def _take_out(fix: str, copy: Path) -> None:
    name, present, absent = _FIXES[fix]
    file = Path(shutil.copytree(_ENGINE, copy / _ENGINE.name), name)
    if file.read_text().count(present) != 1:
        raise RuntimeError(f"the fix is no longer `{present}` in {name}")
    file.write_text(file.read_text().replace(present, absent))
    os.environ["PYTHONPATH"] = str(copy)


if __name__ == "__main__":
    sys.exit(main())
