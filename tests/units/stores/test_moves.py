"""`--move-data`, judged by the rows and the files that arrive."""

import pytest

from harness.polling import eventually
from harness.servers import postgres_server
from tests.support.project import instance, manifest, placed, volume
from tests.support.providers import sql
from tests.support.stores import (
    FORMAT_2,
    backup,
    client,
    listed,
    on,
    psql,
    restricted,
    served,
    shell,
    storage,
)
from tests.units.stores.test_backups import (
    FILES,
    MYSQL_CONTENT,
    MYSQL_SCHEMA,
    TREE,
    kill_at,
    mounting,
    mysql,
    replicas,
)

pytestmark = pytest.mark.node
heavy = pytest.mark.heavy("stores")

IMAGE = "postgres:18.6"
# Notes each number that the server has acknowledged.
WRITE = """while :; do
  n=$((n + 1))
  ! psql "$URL" -qc "INSERT INTO t VALUES ($n)" 2> /dev/null || echo $n >> /tmp/acknowledged
  sleep 0.1
done"""


def outside_writer(app, url):
    """Start a client that no graph knows, and that keeps writing."""
    flags = [f"--image={IMAGE}", f"--env=URL={url}", "--command", "--", "sh", "-c", WRITE]
    app.kubectl("run", "writer", *flags)

    def acknowledged():
        return app.kubectl("exec", "writer", "--", "cat", "/tmp/acknowledged", check=False).split()

    eventually(acknowledged)
    return acknowledged


def job(script):
    return client(IMAGE, "orders", kind="Job", command=["sh", "-ec", script])


@pytest.mark.long
def test_postgres_goes_from_17_to_18_and_loses_no_acknowledged_write(app):
    def write(version):
        orders = on("db", "postgres.database", {"protect": True}, extensions=["pg_trgm"])
        api = client("busybox:stable", "orders", replicas=2 if version == "17" else 3)
        return app.write(FORMAT_2, db=served("postgres", version=version), orders=orders, api=api)

    write("17").run()
    psql(app, "orders", "CREATE TABLE t (n int)")
    psql(app, "db", 'CREATE DATABASE "by = hand"')
    acknowledged = outside_writer(app, app.connection("orders")["url"])
    assert "add `--move-data db`" in write("18.6").run(status=1).steps["db"]["reason"]

    kill_at(app.start("run-graph", "--move-data", "db"), "copying the data")
    write("17").run()
    assert (psql(app, "db", "SHOW server_version")[:2], replicas(app, "api")) == ("17", 2)

    write("18.6").run("--move-data", "db")
    so_far = len(acknowledged())
    numbers = eventually(lambda: len(now := acknowledged()) > so_far and now)
    assert set(numbers) <= set(psql(app, "orders", "TABLE t").split())
    assert (psql(app, "db", "SHOW server_version"), replicas(app, "api")) == ("18.6", 3)
    assert "by = hand" in psql(app, "db", "SELECT datname FROM pg_database")
    assert shell(app, "db", "ls /data") == "postgres"
    assert app.run().changed == {}


@pytest.mark.long
def test_a_database_moves_to_another_server_and_a_failed_atomic_run_keeps_its_rows(app):
    def write(server, script='psql "$ORDERS_URL" -c "CREATE TABLE t (n int)"'):
        return app.write(
            FORMAT_2,
            db=served("postgres"),
            other=served("postgres"),
            orders=on(server, "postgres.database"),
            nightly=backup("postgres.backup", "orders"),
            migrate=job(script),
            api=client(IMAGE, "orders"),
            **storage(),
        )

    def numbers():
        return shell(app, "api", 'psql "$ORDERS_URL" -Atc "TABLE t"').split()

    write("db").run()
    acknowledged = outside_writer(app, app.connection("orders")["url"])
    early = acknowledged()
    failed = write("other", "exit 1").run("--atomic", "--allow-data-loss", "orders", status=1)
    assert failed.json["rollback"]["ok"]
    assert set(early) <= set(numbers())
    assert listed(app, "orders")

    refusal = write("other").run(status=1).json
    assert refusal["error"].index("--move-data orders") < refusal["error"].index(
        "--allow-data-loss"
    )
    assert [each["move_flag"] for each in refusal["data_loss"]] == ["--move-data orders"]
    assert app.run("--move-data", "orders").json["data_loss"] == []
    assert set(acknowledged()) <= set(numbers())
    assert psql(app, "db", "SELECT rolname FROM pg_roles WHERE rolname !~ '^pg_'") == "postgres"
    assert app.run().changed == {}


def test_a_volume_moves_to_a_smaller_size_another_class_and_another_namespace(app):
    def write(namespace="first", job=None, **args):
        place = {"namespace": "home"}
        web = mounting()
        web["inputs"] = place | {"volumes": ["files"]}
        home = placed("k8s.namespace", name=f"{app.namespace}-{namespace}")
        return app.write(FORMAT_2, home=home, files=volume(place, **args), web=web, job=job)

    local = {"provisioner": "stackwire/sandbox", "volumeBindingMode": "WaitForFirstConsumer"}
    app.cluster.create(manifest("storage.k8s.io/v1", "StorageClass", app.namespace, **local))
    write(size="10Mi").run()
    shell(app, "web", FILES + "head -c 2000000 /dev/urandom > big")
    files = shell(app, "web", TREE + "; sha256sum big")

    assert "--move-data files" in write(size="1Mi").run(status=1).steps["files"]["reason"]
    assert "do not fit" in app.run("--move-data", "files", status=1).steps["files"]["reason"]
    write(size="5Mi", storage_class=app.namespace).run("--move-data", "files")
    assert shell(app, "web", TREE + "; sha256sum big") == files
    assert "--move-data files" in write(size="5Mi").run(status=1).json["error"]

    failing = placed(
        "k8s.workload", {"after": ["web"]}, kind="Job", image="busybox:stable", command=["false"]
    )
    write("second", failing, size="5Mi").run("--move-data", "files", status=1)
    old_pods = app.cluster.kubectl("get", "pods", "-oname", f"--namespace={app.namespace}-first")
    assert "web" not in old_pods
    write("second", size="5Mi").run("--prune")
    assert shell(app, "web", TREE + "; sha256sum big") == files
    claims = app.cluster.kubectl("get", "pvc", "-A", "--no-headers").splitlines()
    assert [line.split()[:2] for line in claims if app.namespace in line] == [
        [f"{app.namespace}-second", "files"]
    ]
    assert app.run().changed == {}


@heavy
@pytest.mark.parametrize("moment", ["copying Persistent", "deleting Persistent", "-moving"])
def test_a_killed_move_of_a_volume_loses_no_file(app, moment):
    app.write(FORMAT_2, files=volume(size="10Mi"), web=mounting()).run()
    shell(app, "web", FILES)
    files = shell(app, "web", TREE)
    app.write(FORMAT_2, files=volume(size="5Mi"), web=mounting())
    kill_at(app.start("run-graph", "--move-data", "files"), moment)
    app.run("--move-data", "files")
    assert shell(app, "web", TREE) == files
    assert app.names("pvc") == ["files"]
    assert app.get("pvc", "files")["spec"]["resources"]["requests"]["storage"] == "5Mi"


@heavy
def test_a_move_that_is_cut_off_after_the_copy_never_copies_again(app):
    def write(name, script="true"):
        api = client(IMAGE, "orders")
        api["inputs"]["after"] = ["migrate"]
        orders = on("db", "postgres.database", name=name)
        return app.write(
            FORMAT_2, db=served("postgres"), orders=orders, migrate=job(script), api=api
        )

    write("first").run()
    psql(app, "orders", "CREATE TABLE t AS SELECT 1 AS n")
    failed = write("second", "exit 1").run("--move-data", "orders", status=1)
    assert "stay stopped" in failed.err
    assert replicas(app, "api") == 0
    psql(app, "orders", "INSERT INTO t VALUES (2)")

    write("second").run("--move-data", "orders")
    assert shell(app, "api", 'psql "$ORDERS_URL" -Atc "TABLE t"').split() == ["1", "2"]
    assert "first" not in psql(app, "db", "SELECT datname FROM pg_database")
    app("rollback", "--yes", "--to", "1", "--move-data", "orders")
    assert (
        shell(app, "api", 'psql "$ORDERS_URL" -Atc "SELECT current_user, sum(n) FROM t"')
        == "first|3"
    )


@heavy
def test_a_mysql_database_moves_with_its_views_routines_and_triggers(app):
    def write(server):
        servers = {"db": served("mysql"), "other": served("mysql")}
        return app.write(FORMAT_2, **servers, blog=on(server, "mysql.database"))

    write("db").run()
    mysql(app, "blog", MYSQL_SCHEMA)
    before = mysql(app, "blog", MYSQL_CONTENT)
    write("other").run("--move-data", "blog")
    assert mysql(app, "blog", MYSQL_CONTENT) == before
    assert "blog" not in app.inside("db", "mysql", "-e", "SHOW DATABASES").out


@heavy
def test_a_servers_volume_moves_to_a_smaller_size(app):
    def write(size):
        server = served("postgres", size=size)
        return restricted(app).write(FORMAT_2, db=server, orders=on("db", "postgres.database"))

    write("2Gi").run()
    psql(app, "orders", "CREATE TABLE t AS SELECT 1 AS n")
    write("1Gi").run("--move-data", "db")
    assert psql(app, "orders", "TABLE t") == "1"
    assert app.get("pvc", "db")["spec"]["resources"]["requests"]["storage"] == "1Gi"


@heavy
def test_a_database_moves_between_hosted_servers_with_its_settings(project, monkeypatch):
    monkeypatch.setenv("KEEPER", "keeper")
    with postgres_server("admin", "admin") as old, postgres_server("admin", "admin") as new:

        def write(server, name):
            login = {"host": "127.0.0.1", "user": "keeper", "password": {"env": "KEEPER"}}
            return project.write(
                FORMAT_2,
                old=instance("postgres.existing-server", port=old, **login),
                new=instance("postgres.existing-server", port=new, **login),
                orders=on(server, "postgres.database", name=name, extensions=["pg_trgm"]),
            )

        def as_user(port, name, statement):
            return sql(port, statement, name, project.connection("orders")["password"], name)

        for port in (old, new):
            sql(
                port,
                "create role keeper login createdb createrole password 'keeper'",
                "admin",
                "admin",
            )
        write("old", "first").run()
        as_user(old, "first", "create schema s; create table s.t as select 7 as n")
        as_user(old, "first", "alter database first set search_path = s")
        as_user(old, "first", "alter role first set timezone = 'Asia/Tokyo'")
        write("new", "second").run("--move-data", "orders")
        assert (
            as_user(new, "second", "select n, current_setting('timezone') from t") == "7|Asia/Tokyo"
        )
        roles = "select rolname from pg_roles where rolname ~ 'first'"
        assert sql(old, roles, "admin", "admin") == sql(new, roles, "admin", "admin") == ""


def test_valkey_keeps_its_keys_when_appendonly_changes(app):
    def deploy(**settings):
        app.write(FORMAT_2, cache=served("valkey", settings=settings)).run()

    def valkey(*command):
        return app.inside("cache", "valkey-cli", *command).out.split()

    deploy()
    valkey("SET", "first", "1")
    deploy(appendonly="no")
    valkey("SET", "second", "2")
    deploy()
    assert valkey("MGET", "first", "second") == ["1", "2"]
