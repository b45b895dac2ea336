"""What `keep` holds on to. No pod has to run for that."""

import pytest

from benchmarks.api_faults import no_fault
from tests.support.project import instance, placed
from tests.support.stores import FORMAT_2, on, served


@pytest.mark.heavy("stores")
def test_a_plan_says_that_a_namespace_stays_for_the_volume_that_is_kept_in_it(spare_app):
    app = spare_app
    name = f"{app.namespace}-inner"
    space = placed("k8s.namespace", name=name)
    cache = instance("valkey.server", {"namespace": "space"}, keep=True)

    def volumes():
        return app.cluster.kubectl("get", "pvc", "-n", name, "-ojsonpath={.items[*].metadata.uid}")

    app.write(FORMAT_2, space=space, cache=cache).run()
    kept = volumes()
    pruning = app.write(FORMAT_2).preview("--prune", status=1)
    unconfirmed = app.write(FORMAT_2, space=space, cache=cache)("destroy", "--json", status=1)
    destroyed = app.destroy(status=1)
    for outcome in (pruning, unconfirmed, destroyed):
        assert outcome.results["space"] == "blocked"
        assert f"with Namespace {name}, and is to be kept" in outcome.steps["space"]["reason"]
    assert unconfirmed.results["cluster"] == destroyed.results["cluster"] == "blocked"
    assert destroyed.results["cache"] == "done"
    assert "deleting PersistentVolumeClaim" not in destroyed.err

    app.run()
    assert volumes() == kept
    app.destroy("--allow-data-loss=space")
    assert volumes() == ""


@pytest.mark.heavy("stores")
def test_a_kept_database_goes_with_its_servers_volume_only_by_consent(spare_app, faulty):
    app = spare_app
    app.write(FORMAT_2, db=served("postgres"), orders=on("db", "postgres.database", keep=True))
    app.run()
    refusals = [app.destroy(status=1)]

    faulty.fault = lambda _, path: 403 if "persistentvolumeclaims" in path else None
    refusals.append(app.destroy(status=1))
    faulty.fault = no_fault

    app.write(FORMAT_2, broken=placed("k8s.existing-secret", name="absent"))
    refusals.append(app.run("--prune", status=1))
    for refusal in refusals:
        assert "orders is to be kept, and would go with PersistentVolume" in refusal.json["error"]
    assert app.names("statefulsets,pvc") == ["db", "db"]

    app.write(FORMAT_2).run("--prune", "--allow-data-loss=orders")
    assert app.names("statefulsets,pvc") == []
