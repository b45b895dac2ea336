"""Runs a campaign's episodes, and reports their counts and their failed checks."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol


class Violation(Exception):
    """One of the campaign's checks of Stackwire has failed."""


class Episode(Protocol):
    tally: Counter[str]
    """Counts, by keys like `rename: refused`. The report groups by the text before the colon."""
    steps: int
    """How many steps have begun."""

    def play(self, steps: int) -> None: ...


@dataclass(frozen=True)
class Campaign:
    new_episode: Callable[[int, Callable[[str], None]], Episode]
    """Creates an episode, given a seed and a function that prints a line."""
    steps_per_episode: int
    episodes_at_once: int
    command: str
    """The command line that replays an episode when `--seed` and `--steps` are added."""

    def play(self, steps: int, first_seed: int) -> bool:
        """Run the steps and print the report. Return whether all checks passed."""
        began = time.monotonic()
        lengths = [
            min(self.steps_per_episode, steps - done)
            for done in range(0, steps, self.steps_per_episode)
        ]
        seeds = range(first_seed, first_seed + len(lengths))
        with ThreadPoolExecutor(self.episodes_at_once) as pool:
            # Ctrl-C interrupts only the main thread, so sequential episodes run in that thread.
            play_all = map if self.episodes_at_once == 1 else pool.map
            played = list(play_all(self._play_episode, seeds, lengths))
        violations = [violation for _, violation in played if violation]
        for violation in violations:
            print(f"\n{violation}")
        print(f"\n{_table(sum((episode.tally for episode, _ in played), Counter()))}")
        total = sum(episode.steps for episode, _ in played)
        seconds = (time.monotonic() - began) / max(total, 1)
        print(f"{len(violations)} violations in {total} steps, at {seconds:.1f} s per step")
        return not violations

    def _play_episode(self, seed: int, steps: int) -> tuple[Episode, str | None]:
        episode = self.new_episode(seed, lambda line: print(f"{seed:3}  {line}", flush=True))
        try:
            episode.play(steps)
        except Violation as violation:
            report = f"Violation with seed {seed}, in step {episode.steps}: {violation}"
            print(report.partition("\n")[0], flush=True)
            replay = f"{self.command} --seed {seed} --steps {max(episode.steps, 1)}"
            return episode, f"{report}\nTo replay: {replay}"
        return episode, None


def _table(tally: Counter[str]) -> str:
    rows = defaultdict(list)
    for key, count in sorted(tally.items()):
        heading, _, outcome = key.rpartition(": ")
        rows[heading or "steps"].append(f"{count} {outcome}")
    return "\n".join(f"{heading:18}{', '.join(counts)}" for heading, counts in rows.items())
