"""MySQL in the sandbox, with `mysql` as the judge."""

import pytest

from tests.support.stores import AWKWARD_PASSWORD, FORMAT_2, backup, on, restricted, served, storage

pytestmark = [pytest.mark.node, pytest.mark.heavy("stores")]

AWKWARD_NAME = "-a_%`; $(HOME) é"


def sql(app, login, statement, database=None, **options):
    """Run a statement over the network, as that connection's user."""
    flags = [f"--{part}={login[part]}" for part in ("host", "user", "password")]
    flags += [f"--database={database or login['database'] or 'mysql'}"]
    flags += ["--default-character-set=utf8mb4", "-Ne", statement]
    return app.inside("db", "mysql", *flags, **options)


def test_databases_stay_apart_through_rotations_and_a_restore(app, monkeypatch):
    monkeypatch.setenv("GIVEN", AWKWARD_PASSWORD)

    def write(backed_up="orders", **server):
        return restricted(app).write(
            FORMAT_2,
            db=served("mysql", settings={"max_connections": 37}, **server),
            orders=on("db", "mysql.database", name=AWKWARD_NAME),
            alike=on("db", "mysql.database", name=AWKWARD_NAME.replace("_%", "bc")),
            quoted=on("db", "mysql.database", name="Bob's"),
            nightly=backup("mysql.backup", backed_up),
            **storage(),
        )

    assert "a quote or a backslash" in write("quoted").preview(status=1).steps["nightly"]["reason"]
    write(password={"env": "GIVEN"}).run()
    root, orders, alike = map(app.connection, ("db", "orders", "alike"))
    assert sql(app, root, "select @@max_connections").out == "37\n"
    sql(app, orders, "create table t as select 7 as c")
    assert "Access denied" in sql(app, orders, "do 1", alike["database"], status=1).err
    assert "Access denied" in sql(app, alike, "table t", orders["database"], status=1).err
    assert app("terminal", "alike", stdin="select 'a shell'").out.endswith("a shell\n")

    write().run()
    app.rotate("orders")
    for old in (root, orders):
        assert "Access denied" in sql(app, old, "do 1", status=1).err
    app("drift")

    app.destroy("--only", "orders", "--dependents", "--allow-data-loss=orders")
    app.run()
    app("restore", "orders", "--yes")
    assert sql(app, app.connection("orders"), "table t").out == "7\n"
    assert "version 8.0 cannot use" in write(version="8.0").run(status=1).steps["db"]["reason"]
