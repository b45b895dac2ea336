"""Which objects `keep: true` protects from deletion."""

import pytest

from harness.api_faults import no_fault
from tests.support.project import instance, placed
from tests.support.stores import FORMAT_2, on, served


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
        assert f"with Namespace {name}, and is kept" in outcome.steps["space"]["reason"]
    assert unconfirmed.results["cluster"] == destroyed.results["cluster"] == "blocked"
    assert destroyed.results["cache"] == "done"
    assert "deleting PersistentVolumeClaim" not in destroyed.err

    app.run()
    assert volumes() == kept
    app.destroy("--allow-data-loss=space", status=1)
    app.destroy("--allow-data-loss=cache")
    assert volumes() == ""


def test_a_kept_database_goes_with_its_servers_volume_only_by_consent(spare_app, faulty):
    app = spare_app
    app.write(FORMAT_2, db=served("postgres"), orders=on("db", "postgres.database", keep=True))
    app.run()
    refusals = [app.destroy(status=1)]

    faulty.fault = lambda _, path: 403 if "persistentvolumeclaims" in path else None
    refusals.append(app.destroy(status=1))
    faulty.fault = no_fault

    refusals.append(app.write(FORMAT_2).run("--prune", status=1))
    for refusal in refusals:
        assert "Database orders would be deleted with PersistentVolume" in refusal.json["error"]
    assert app.names("statefulsets,pvc") == ["db", "db"]

    app.write(FORMAT_2).run("--prune", "--allow-data-loss=db", status=1)
    app.run("--prune", "--allow-data-loss=db,orders")
    assert app.names("statefulsets,pvc") == []


def test_keep_does_not_outlast_a_handover_to_an_instance_without_it(spare_app):
    def write(**database):
        return spare_app.write(FORMAT_2, db=served("postgres"), **database)

    write(old=on("db", "postgres.database", name="orders", keep=True)).run()
    write(new=on("db", "postgres.database", name="orders")).run()
    spare_app.destroy("--allow-data-loss=db")
    assert spare_app.names("pvc") == []


@pytest.mark.node
def test_a_volume_is_guarded_for_the_databases_that_earlier_commands_have_left_in_it(app):
    def write(**args):
        orders = on("db", "postgres.database", **args)
        return app.write(FORMAT_2, db=served("postgres"), orders=orders)

    write(name="first", keep=True).run()
    write(name="second", keep=True).run("--accept-rebuilt")
    app("forget", "orders", "--yes")
    for refusal in (app.destroy(status=1), app.write(FORMAT_2).run("--prune", status=1)):
        assert "Database first would be deleted with PersistentVolumeClaim" in refusal.json["error"]
        assert (
            "Database second would be deleted with PersistentVolumeClaim" in refusal.json["error"]
        )

    write(name="first").run()
    assert "Database first" not in app.destroy("--allow-data-loss=*", status=1).err
    app.destroy("--only", "orders", "--allow-data-loss=orders")
    write(name="second").run("--adopt=orders")
    app("drift")
    app.destroy("--allow-data-loss=db")
    assert app.names("statefulsets,pvc") == []


@pytest.mark.node
@pytest.mark.heavy("stores")
@pytest.mark.parametrize("unit", ["postgres.database", "mysql.database", "s3.bucket"])
def test_what_is_kept_holds_its_volume_back_until_consent_is_given(app, unit):
    kind, _ = unit.split(".")
    app.write(FORMAT_2, db=served(kind), orders=on("db", unit, keep=True)).run()
    app("drift")
    assert "--allow-data-loss db" in app.destroy(status=1).json["error"]

    app("forget", "orders", "--yes")
    app.write(FORMAT_2, db=served(kind)).run("--force")
    assert (
        "orders would be deleted with PersistentVolumeClaim" in app.destroy(status=1).json["error"]
    )
    app.destroy("--allow-data-loss=db,orders")
    assert app.names("statefulsets,pvc") == []


@pytest.mark.node
def test_a_retained_database_holds_the_volume_of_a_server_that_is_down(app):
    app.write(
        FORMAT_2, db=served("postgres"), orders=on("db", "postgres.database", keep=True)
    ).run()
    app.write(FORMAT_2, db=served("postgres")).run("--prune")
    app.kubectl("delete", "statefulset", "db", "--cascade=foreground")
    refusal = app.destroy("--allow-data-loss=*", status=1)
    assert refusal.losses == {"Database orders": "--allow-data-loss Database/orders"}


@pytest.mark.node
def test_a_namespace_names_the_databases_that_would_go_with_it(app):
    space = placed("k8s.namespace", name=f"{app.namespace}-inner")
    db = instance("postgres.server", {"namespace": "space"})
    app.write(FORMAT_2, space=space, db=db, orders=on("db", "postgres.database", keep=True)).run()
    app.write(FORMAT_2, space=space, db=db).run("--prune")

    refusal = app.run("--recreate=space", "--allow-data-loss=space", status=1)
    assert refusal.losses == {"Database orders": "--allow-data-loss Database/orders"}
    app.destroy("--allow-data-loss=db,orders")


@pytest.mark.node
def test_a_database_follows_its_server_to_another_instance(app):
    app.write(FORMAT_2, db=served("postgres"), orders=on("db", "postgres.database")).run()
    app.inside("orders", "psql", "-c", "create table t as select 7")

    app.write(FORMAT_2, pg=served("postgres", name="db"), orders=on("pg", "postgres.database"))
    app.run()
    assert app.inside("orders", "psql", "-Atc", "table t").out == "7\n"

    app.write(FORMAT_2, db=served("postgres"), orders=on("db", "postgres.database"))
    app("drift")
    app.run("--prune")
    app.destroy("--allow-data-loss=db")


@pytest.mark.node
@pytest.mark.heavy("stores")
def test_a_kept_database_that_was_never_made_guards_nothing(app):
    app.write(FORMAT_2, db=served("postgres")).run()
    read_only = "alter system set default_transaction_read_only = on"
    app.inside("db", "psql", "-c", read_only, "-c", "select pg_reload_conf()")
    app.write(FORMAT_2, db=served("postgres"), orders=on("db", "postgres.database", keep=True))
    assert "read-only" in app.run(status=1).steps["orders"]["reason"]

    app.write(FORMAT_2, db=served("postgres")).run("--prune")
    app.destroy("--allow-data-loss=db")
    assert app.names("pvc") == []


@pytest.mark.node
def test_a_server_is_guarded_for_the_kept_database_of_another_graph(app, project):
    app.write(FORMAT_2 | {"exports": {"db": "db.connection"}}, db=served("postgres")).run()
    reader = FORMAT_2 | {"name": "reader", "imports": {"team": {"graph": "../app"}}}
    project.write(reader, theirs=on("team.db", "postgres.database", keep=True)).run()

    refusal = app.destroy(status=1).json["error"]
    assert "Database theirs would be deleted with PersistentVolumeClaim" in refusal
    assert "--allow-data-loss Database/theirs" in refusal

    project.write(reader, theirs=on("team.db", "postgres.database")).run()
    project.destroy("--allow-data-loss=theirs")
    app.destroy("--allow-data-loss=db")
