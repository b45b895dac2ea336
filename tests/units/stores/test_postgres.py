"""PostgreSQL in the sandbox, with `psql` as the judge."""

import json

import pytest

from harness.polling import eventually
from tests.support.stores import (
    AWKWARD_PASSWORD,
    FORMAT_2,
    backup,
    client,
    listed,
    on,
    restart,
    restricted,
    served,
    storage,
)

pytestmark = pytest.mark.node
heavy = pytest.mark.heavy("stores")

IMAGE = "postgres:18.6"
AWKWARD_NAME = """Bob's "db"; --%s $(HOME)=é"""


def psql(app, statement, url="$URL", **options):
    """Run a statement from the wired pod."""
    return app.inside("api", "sh", "-c", f'psql "{url}" -Atc "$1"', "-", statement, **options)


def own(app, name, statement, **options):
    return app.inside(name, "psql", "-Atc", statement, **options).out.strip()


def api(connection="orders"):
    return client(IMAGE, connection, env={"URL": {"connection": connection}})


@heavy
def test_one_wire_leads_to_a_database_of_its_own_through_a_rotation(app):
    app.write(
        FORMAT_2,
        db=served("postgres", settings={"max_connections": 37}),
        orders=on("db", "postgres.database"),
        other=on("db", "postgres.database", name=AWKWARD_NAME),
        api=api(),
    ).run()
    psql(app, "create table t as select 'a row' as c")
    assert psql(app, "show max_connections").out == "37\n"
    assert own(app, "other", "select current_database()") == AWKWARD_NAME

    old = app.connection("orders")
    trespass = app.connection("other")["url"].rpartition("/")[0] + "/orders"
    assert "permission denied" in psql(app, "table t", trespass, status=2).err
    assert old["password"] not in json.dumps(app.get("deployment", "api"))
    assert app.holding(old["password"]) == []

    assert app.rotate("orders").changed == {"orders": "update", "api": "update"}
    assert "password authentication failed" in psql(app, "table t", old["url"], status=2).err
    assert psql(app, "table t").out == "a row\n"

    refusal = app.write(FORMAT_2, db=served("postgres", version="19.0")).run(status=1)
    assert "version 19.0 cannot use" in refusal.steps["db"]["reason"]


def test_a_database_is_guarded_repaired_kept_and_never_taken_silently(app, monkeypatch):
    monkeypatch.setenv("GIVEN", AWKWARD_PASSWORD)

    def write(settings=None, **args):
        orders = on("db", "postgres.database", settings, **args)
        server = served("postgres", password={"env": "GIVEN"})
        return restricted(app).write(FORMAT_2, db=server, orders=orders)

    assert write().preview().changes("orders") == {"Database orders": "create"}
    app.run()
    assert own(app, "db", "select 1") == "1"
    app.inside("db", "psql", app.connection("db")["url"], "-c", "create database taken")
    own(app, "orders", "create table t as select 7 as c")

    assert "--allow-data-loss orders" in write(name="renamed").run(status=1).json["error"]
    refusal = write(name="taken").run("--allow-data-loss", "orders", status=1)
    assert "does not belong to this graph" in refusal.steps["orders"]["reason"]
    recreating = ("--recreate", "db", "--allow-data-loss", "db")
    assert "'orders' is protected" in write({"protect": True}).run(*recreating, status=1).err

    own(app, "db", "alter role orders password 'by hand'")
    assert write()("drift", "--json", status=3).fields("orders")["login"][1] == '"refused"'
    app.run("--refresh")
    app("drift")

    kept = write(keep=True).destroy("--only", "orders")
    assert "is left in place" in kept.steps["orders"]["warnings"][0]
    write().run()
    restart(app, "db")
    assert own(app, "orders", "table t") == "7"

    app.destroy("--only", "orders", "--allow-data-loss=orders")
    assert own(app, "db", "select count(*) from pg_roles where rolname = 'orders'") == "0"
    app.destroy("--allow-data-loss=db")
    assert app.names("persistentvolumeclaims,statefulsets,services,secrets") == []


@heavy
@pytest.mark.parametrize("rotated", ["db", "orders"])
def test_a_rotation_that_is_killed_is_finished_by_the_next_run(app, rotated):
    server = served("postgres")
    app.write(FORMAT_2, db=server, orders=on("db", "postgres.database"), api=api()).run()
    old = app.connection(rotated)["url"]

    def is_refused():
        return "authentication failed" in app.inside("db", "psql", old, "-c", "", status=None).err

    rotation = app.start("rotate", rotated)
    if rotated == "db":
        eventually(lambda: app.get("statefulset", "db")["metadata"]["generation"] > 1)
    else:
        next(line for line in rotation.stderr if line.startswith("orders: updated"))
    rotation.kill()
    rotation.wait()
    eventually(is_refused)

    app.run()
    assert is_refused()
    assert psql(app, "select 1").out == "1\n"
    app.inside("db", "psql", app.connection(rotated)["url"], "-c", "")


@heavy
def test_backups_are_pruned_and_restored_in_a_restricted_namespace(app):
    def write(settings=None):
        return restricted(app).write(
            FORMAT_2,
            db=served("postgres"),
            orders=on(
                "db", "postgres.database", settings, name=AWKWARD_NAME, extensions=["pg_trgm"]
            ),
            nightly=backup("postgres.backup", "orders", retention=2),
            **storage(),
        )

    def names():
        return [each["name"] for each in listed(app, "orders")]

    write().run()
    last_success = app("status", "--json").steps["nightly"]["status"]["last success"]
    assert (names(), last_success) == ([], "none since it was deployed")
    own(app, "orders", "create table t as select 1 as c")
    app("backup", "orders")
    [first] = names()
    for value in (2, 3):
        own(app, "orders", f"update t set c = {value}")
        said = app.run("--recreate", "nightly").err
    newest, older = names()
    assert (first != older, newest in said) == (True, True)

    own(app, "orders", "create table later ()")
    assert "no terminal to confirm" in app("restore", "orders", status=1).err
    assert "has no backup" in app("restore", "orders", "--yes", "--backup", "x", status=2).err
    assert "is protected" in write({"protect": True})("restore", "orders", "--yes", status=1).err
    write()("restore", "nightly", "--yes", "--backup", older)
    assert (
        own(app, "orders", "select c, to_regclass('later'), similarity('a', 'a') from t") == "2||1"
    )

    app.kubectl("delete", "cronjob", "nightly")
    assert "could not take a backup" in app.destroy("--only=nightly", status=1).out
    twins = {name: backup("postgres.backup", "orders", folder="one") for name in ("a", "b")}
    app.write(
        FORMAT_2, db=served("postgres"), orders=on("db", "postgres.database"), **twins, **storage()
    )
    assert "stackwire-backups/one" in app.preview(status=1).out


@heavy
def test_a_server_is_repaired_and_made_anew_with_what_stands_on_it(app):
    def write(**server):
        migration = api()
        migration["args"] |= {
            "kind": "Job",
            "command": ["sh", "-c", 'psql "$URL" -c "create table t ()"'],
        }
        orders = on("db", "postgres.database")
        return app.write(
            FORMAT_2, db=served("postgres", **server), orders=orders, migration=migration
        )

    write(keep=True).run()
    app.kubectl("delete", "statefulset", "db")
    assert "migration" not in app.run("--refresh").changed

    recreating = ("--recreate", "db", "--allow-data-loss", "db")
    assert write(keep=True).run(*recreating, status=1).losses == {
        "Database orders": "--allow-data-loss orders"
    }
    write().run()
    app.run(*recreating)
    assert own(app, "orders", "select count(*) from t") == "0"
