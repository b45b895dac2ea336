"""One episode of the data campaign: deploy both graphs, take random steps, and redeploy."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.servers import postgres_server
from tests.campaign.data.commands import Result
from tests.campaign.data.files import HOST_PASSWORD, Site
from tests.campaign.data.model import HOSTS, Role
from tests.campaign.data.operator import Operator
from tests.campaign.data.scenarios import SCENARIOS
from tests.campaign.data.steps import KINDS, Step

_SHARE_OF_PLATFORM = 0.2
_MOST_DRAWS = 200


class DataEpisode:
    def __init__(
        self,
        folder: Path,
        kubeconfig: Path,
        seed: int,
        say: Callable[[str], None],
        kinds: Collection[str] = (),
        scenario: str | None = None,
    ) -> None:
        """`kinds` restricts the random steps. A `scenario` replaces them with fixed steps."""
        self.tally = Counter[str]()
        self.steps = 0
        self._folder = folder
        self._kubeconfig = kubeconfig
        self._seed = seed
        self._say = say
        self._weights = {kind: KINDS[kind][0] for kind in kinds or KINDS}
        self._scenario = scenario

    def play(self, steps: int) -> None:
        with self._deployed() as operator:
            if self._scenario:
                self.steps += 1
                operator.results.clear()
                self._count(self._scenario, SCENARIOS[self._scenario](operator))
                return
            operator.take_backups("platform", "team")
            for _ in range(steps):
                self.steps += 1
                self._step(operator)
            operator.converge("team")

    @contextmanager
    def _deployed(self) -> Iterator[Operator]:
        with ExitStack() as stack:
            ports = {
                host: stack.enter_context(postgres_server("postgres", HOST_PASSWORD))
                for host in HOSTS
            }
            site = Site(self._folder, self._kubeconfig, f"data{self._seed}", ports)
            operator = Operator(site, self.tally, self._say)
            operator.world.set_up()
            stack.callback(operator.world.tear_down)
            for graph in operator.files.values():
                operator.edit(graph)
            for role in operator.files:
                operator.converge(role)
            yield operator

    def _step(self, operator: Operator) -> None:
        # With a generator of its own, a step does not depend on how many draws came before.
        rng = random.Random(f"{self._seed}/{self.steps}")
        operator.results.clear()
        self._say(f"step {self.steps}")
        for _ in range(_MOST_DRAWS):
            [kind] = rng.choices(list(self._weights), list(self._weights.values()))
            is_platform = kind == "recreate-server" or rng.random() < _SHARE_OF_PLATFORM
            role: Role = "platform" if is_platform else "team"
            if result := KINDS[kind][1](Step(operator, role, rng)):
                break
        else:
            raise RuntimeError(f"none of the kinds {', '.join(self._weights)} applies any more")
        self._count(kind, result)
        if role == "platform":
            # The team's steps need exports that are deployed, and that the team has read.
            operator.converge("platform")
            if any(result.outcome != "refused" for result in operator.results):
                operator.converged.discard("team")
                operator.converge("team")

    def _count(self, kind: str, result: Result) -> None:
        has_consent = result.command.has("--allow-data-loss") and result.status == 0
        self.tally[f"{kind}: {result.outcome}{' with consent' * has_consent}"] += 1
