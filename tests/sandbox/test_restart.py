"""The sandbox keeps its data until `down`."""

import pytest

from harness.polling import eventually
from stackwire_sandbox.control import Sandbox
from tests.support.clusters import TestCluster
from tests.support.project import Project, instance, placed, stackwire, web


@pytest.mark.node
@pytest.mark.long
def test_rows_survive_a_stop_and_a_reboot(tmp_path, monkeypatch):
    folder = tmp_path / "sandbox"
    monkeypatch.setenv("STACKWIRE_SANDBOX", str(folder))
    app = Project(tmp_path / "app").write(
        cluster=instance("k8s.existing-cluster"),
        db=placed("postgres.server"),
        web=web("back", route={"hosts": ["back.localhost"]}),
    )

    def sql(statement):
        return app("terminal", "--sandbox", "db", "--", "psql", "-Atc", statement).out

    def comes_back_with(rows):
        cluster = TestCluster.started(folder, crds=[])
        assert sql("select count(*) from orders") == f"{rows}\n"
        eventually(lambda: cluster.page("back.localhost") == "back")

    try:
        app.run("--sandbox")
        sql("create table orders as select 1")
        stackwire("sandbox", "stop")
        assert "is stopped" in app.destroy("--sandbox", status=1).err
        comes_back_with(1)

        sql("insert into orders values (2)")
        Sandbox.require().supervisor.kill()  # Like a power cut, this ends every process at once.
        eventually(lambda: not Sandbox.find())
        comes_back_with(2)
        assert "web" not in app.run("--sandbox").changed
    finally:
        stackwire("sandbox", "down")
    assert not folder.exists()
