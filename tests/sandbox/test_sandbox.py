"""The sandbox on machines that differ from this one, and while it starts."""

from queue import Queue

import pytest

import stackwire
from harness.polling import eventually
from stackwire_engine import Engine, Interrupted, Preparing
from stackwire_sandbox import control
from stackwire_sandbox.cluster import AdminApi
from stackwire_sandbox.layout import Layout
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


def test_its_controllers_see_an_object_whose_kind_has_not_changed_since(spare_app):
    app = spare_app
    app.kubectl("create", "poddisruptionbudget", "quiet", "--selector=a=b", "--min-available=1")
    eventually(lambda: app.get("pdb", "quiet")["status"].get("observedGeneration"))
    app.kubectl("create", "configmap", "later")

    api = AdminApi(Layout.model_validate_json((app.cluster.folder / "layout.json").read_bytes()))
    seen = Queue()
    api.follow(f"/apis/policy/v1/namespaces/{app.namespace}/poddisruptionbudgets", seen.put)
    assert seen.get(timeout=20)["metadata"]["name"] == "quiet"
