"""The sandbox on machines that differ from this one, and while it starts."""

import pytest

import stackwire
from stackwire_engine import Engine, Interrupted, Preparing
from stackwire_engine.sandbox import control
from tests.support.project import note


@pytest.mark.cluster
def test_a_cancellation_while_it_starts_stops_the_run_and_leaves_nothing(
    project, tmp_path, monkeypatch
):
    monkeypatch.setenv("STACKWIRE_SANDBOX", str(tmp_path / "sandbox"))

    def cancel_once_it_is_on_its_way(event):
        if isinstance(event, Preparing) and control.Sandbox.find():
            engine.cancel()

    graph = stackwire.load(project.write(a=note()).folder, "sandbox")
    engine = Engine(graph, on_event=cancel_once_it_is_on_its_way)
    with pytest.raises(Interrupted):
        engine.run()
    assert (project.journal(), (tmp_path / "sandbox").exists()) == ([], False)
