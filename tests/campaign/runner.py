"""Plays episodes, and reports their tally and their violations."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol


class Violation(Exception):
    """The product has broken one of the campaign's rules."""


class Episode(Protocol):
    tally: Counter[str]
    """By keys like `rename: refused`. The report has one line for each text before a colon."""
    steps: int
    """How many steps have begun."""

    def play(self, steps: int) -> None: ...


@dataclass(frozen=True)
class Campaign:
    new_episode: Callable[[int, Callable[[str], None]], Episode]
    """Takes a seed, and a function that prints a line."""
    steps_per_episode: int
    episodes_at_once: int
    command: str
    """What replays an episode, given `--seed` and `--steps`."""

    def play(self, steps: int, first_seed: int) -> bool:
        """Play the steps and print the report. Return whether no rule was broken."""
        began = time.monotonic()
        lengths = [
            min(self.steps_per_episode, steps - done)
            for done in range(0, steps, self.steps_per_episode)
        ]
        seeds = range(first_seed, first_seed + len(lengths))
        with ThreadPoolExecutor(self.episodes_at_once) as pool:
            # Ctrl-C stops only the main thread, so a long episode is better played there.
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
