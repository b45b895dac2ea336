"""Fixed scenarios, in each of which release 0.2.0 breaks a data safety rule."""

from collections.abc import Callable
from dataclasses import replace

from tests.campaign.data.commands import Result
from tests.campaign.data.model import HOSTS, SERVER, Graph
from tests.campaign.data.operator import Operator


def _recreate_server(operator: Operator) -> Result:
    """Recreate the platform graph's server while the team graph has a protected database on it."""
    _deploy(operator, operator.files["team"].changed("orders", protect=True))
    words = ("--recreate", SERVER, "--allow-data-loss", SERVER)
    return operator.run_with_consent(operator.run_graph("platform", *words))


def _change_host(operator: Operator) -> Result:
    """Change the address of an existing server that has a protected database."""
    _deploy(operator, operator.files["team"].changed("archive", protect=True))
    operator.edit(replace(operator.files["team"], host=HOSTS[1]))
    return operator.run(operator.run_graph("team"))


def _fail_atomically(operator: Operator) -> Result:
    """Change a Job that succeeded into a Job that fails, and deploy with `--atomic`."""
    # Release 0.2.0 would retry the Job six times, which takes ten minutes.
    team = operator.files["team"].changed("migrate", version=next(operator.numbers), retries=0)
    _deploy(operator, team)
    return _deploy(
        operator, team.changed("migrate", version=next(operator.numbers), fails=True), "--atomic"
    )


def _deploy(operator: Operator, graph: Graph, *words: str) -> Result:
    operator.edit(graph)
    return operator.run(operator.run_graph(graph.role, "--prune", *words))


SCENARIOS: dict[str, Callable[[Operator], Result]] = {
    "protected-on-imported-server": _recreate_server,
    "protected-on-another-host": _change_host,
    "failed-job-under-atomic": _fail_atomically,
}
