"""Databases and buckets on servers that the graph does not run."""

import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import urlsplit

import pytest

from harness.servers import postgres_server
from tests.support.project import Project, instance, placed
from tests.support.providers import RANDOM, add, installed, moto, sql, write
from tests.support.relay import Relay
from tests.support.stores import FORMAT_2, client, on, served

heavy = pytest.mark.heavy("stores")


@pytest.mark.cluster
@heavy
def test_an_administrator_who_is_no_superuser_and_whose_password_changes(project, monkeypatch):
    with postgres_server("admin", "first-password") as port:
        sql(port, "create role keeper login createdb createrole password 'one-password'")
        login = {"user": "keeper", "password": {"env": "KEEPER"}}
        server = instance("postgres.existing-server", host="127.0.0.1", port=port, **login)
        project.write(FORMAT_2, db=server, orders=on("db", "postgres.database"))
        monkeypatch.setenv("KEEPER", "not-the-password")
        assert "authentication failed" in project.run(status=1).steps["orders"]["reason"]

        monkeypatch.setenv("KEEPER", "one-password")
        project.run()
        password = project.connection("orders")["password"]
        assert sql(port, "create table t ()", "orders", password, "orders") == "CREATE TABLE"
        assert "one-password" not in str(project.outputs("--show-secrets")["orders"])

        sql(port, "alter role keeper password 'another-password'")
        monkeypatch.setenv("KEEPER", "another-password")
        project.destroy("--allow-data-loss=orders")
        assert sql(port, "select count(*) from pg_database where datname = 'orders'") == "0"


@pytest.mark.cluster
@heavy
@pytest.mark.parametrize("is_member", [True, False])
def test_tables_can_be_made_where_public_belongs_to_the_provider(project, monkeypatch, is_member):
    monkeypatch.setenv("KEEPER", "keeper")
    with postgres_server("admin", "first-password") as port:
        sql(port, "create role provider; alter database template0 allow_connections true")
        taking = "alter schema public owner to provider; revoke create on schema public from public"
        sql(port, taking, database="template0")
        sql(
            port,
            "create role keeper login createdb createrole password 'keeper'"
            + " in role provider" * is_member,
        )
        login = {"host": "127.0.0.1", "port": port, "user": "keeper", "password": {"env": "KEEPER"}}
        server = instance("postgres.existing-server", **login)
        project.write(FORMAT_2, db=server, orders=on("db", "postgres.database")).run()
        password = project.connection("orders")["password"]
        assert sql(port, "create table t ()", "orders", password, "orders") == "CREATE TABLE"


@pytest.mark.cluster
@heavy
def test_a_server_that_takes_only_plain_passwords(project, monkeypatch):
    def as_neon(data):
        """Replace a statement that has a hash with a statement of the same length that fails."""
        if not (statement := re.search(rb"ALTER ROLE [^\0]*SCRAM-SHA-256[^\0]*", data)):
            return data
        refusal = b"DO $$BEGIN RAISE 'Neon only supports being given plaintext passwords'; END$$"
        return data.replace(statement[0], refusal.ljust(len(statement[0])))

    monkeypatch.setenv("ADMIN", "first-password")
    with postgres_server("admin", "first-password") as port, Relay(port, as_neon) as neon:
        login = {"host": "127.0.0.1", "user": "admin", "password": {"env": "ADMIN"}}
        server = instance("postgres.existing-server", port=urlsplit(neon.server).port, **login)
        project.write(FORMAT_2, db=server, orders=on("db", "postgres.database")).run()
        assert (
            sql(port, "select 1", "orders", project.connection("orders")["password"], "orders")
            == "1"
        )


@pytest.mark.cluster
@heavy
def test_s3_without_iam_and_a_bucket_that_a_stranger_has(project, monkeypatch):
    def as_minio(data):
        return data.replace(b"Action=GetUser&", b"Action=Nothing&")

    def write(name="photos", **args):
        login = {"host": "127.0.0.1", "user": "moto", "password": {"env": "KEY"}}
        server = instance("s3.existing-server", port=urlsplit(minio.server).port, **login, **args)
        return project.write(FORMAT_2, s3=server, photos=on("s3", "s3.bucket", name=name))

    monkeypatch.setenv("KEY", "a-key-for-moto")
    with moto() as aws, Relay(urlsplit(aws.url).port, as_minio) as minio:
        assert "`iam: false`" in write().run(status=1).steps["photos"]["reason"]
        assert aws.buckets() == []
        write(iam=False).run()
        assert (aws.buckets(), project.connection("photos")["user"]) == (["photos"], "moto")
        assert project.run().changed == {}
        project.destroy("--allow-data-loss=photos")
        assert aws.buckets() == []

    with closed_s3() as port:
        login = {"host": "127.0.0.1", "user": "key", "password": {"env": "KEY"}}
        server = instance("s3.existing-server", port=port, **login)
        project.write(FORMAT_2, s3=server, photos=on("s3", "s3.bucket"))
        assert "set another `name`" in project.run(status=1).steps["photos"]["reason"]


@contextmanager
def closed_s3():
    """Yield the port of a server that answers as AWS does about another account's bucket."""

    class Denying(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(403)
            self.end_headers()
            self.wfile.write(b"<Error><Code>AccessDenied</Code></Error>")

    with HTTPServer(("127.0.0.1", 0), Denying) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.cluster
@heavy
def test_a_generated_unit_feeds_an_existing_server(project):
    add(project, "provider", installed(RANDOM), "--only", "random_password")
    password = instance("random.password", length=20)
    write(project, password=password).run()
    chosen = project.outputs("--show-secrets")["password"]["resource"]["result"]
    with postgres_server("admin", chosen) as port:
        login = {"user": "admin", "password": "${{ from.password.resource.result }}"}
        server = instance("postgres.existing-server", host="127.0.0.1", port=port, **login)
        write(project, password=password, db=server, orders=on("db", "postgres.database")).run()
        assert sql(port, "select current_database()", "admin", chosen, "orders") == "orders"
        project.destroy("--allow-data-loss=orders")


@pytest.mark.cluster
@heavy
def test_a_bucket_on_the_api_of_aws(project, monkeypatch):
    monkeypatch.setenv("KEY", "a-key-for-moto")
    with moto() as aws:
        port = int(aws.url.rpartition(":")[2])
        login = {"user": "moto", "password": {"env": "KEY"}, "region": "eu-west-1"}
        server = instance("s3.existing-server", host="127.0.0.1", port=port, **login)
        project.write(FORMAT_2, s3=server, photos=on("s3", "s3.bucket"))
        project.run(env={"AWS_PROFILE": "never-read"})
        user = project.connection("photos")["user"]
        s3 = aws.client("s3")
        [made] = aws.client("iam").list_users()["Users"]
        [key] = aws.client("iam").list_access_keys(UserName=made["UserName"])["AccessKeyMetadata"]
        assert key["AccessKeyId"] == user

        s3.put_bucket_versioning(Bucket="photos", VersioningConfiguration={"Status": "Enabled"})
        s3.put_object(Bucket="photos", Key="cat", Body=b"miaow")
        project.destroy("--allow-data-loss=photos")
        assert (aws.buckets(), aws.client("iam").list_users()["Users"]) == ([], [])


@heavy
def test_an_environment_swaps_in_a_server_that_only_the_cluster_reaches(
    policed_app, tmp_path, monkeypatch
):
    monkeypatch.setenv("ADMIN", "the-admins-password")
    password = {"env": "ADMIN"}
    app = policed_app
    with Project(tmp_path / "platform", app.cluster, f"{app.namespace}-platform") as platform:
        platform.write(FORMAT_2, pg=served("postgres", password=password)).run()
        host = platform.connection("pg")["host"]
        existing = {"unit": "postgres.existing-server"}
        by_name = {"host": host, "password": password, "ranges": ["0.0.0.0/0"]}
        environments = {
            "by-name": {"instances": {"db": existing | {"args": by_name}}},
            "by-service": {
                "instances": {
                    "pg": placed("k8s.existing-service", name="pg", namespace=platform.namespace),
                    "db": existing | {"inputs": {"service": "pg"}, "args": {"password": password}},
                }
            },
        }
        here = {"namespace": "space"}
        app.write(
            FORMAT_2 | {"environments": environments},
            space=placed("k8s.namespace", name=f"{app.namespace}-isolated", isolated=True),
            db=instance("postgres.server", here),
            orders=on("db", "postgres.database"),
            api=client("postgres:18.6") | {"inputs": here | {"connections": ["orders"]}},
        )
        for name in environments:
            app.run("--env", name)
            script = 'until psql "$ORDERS_URL" -Atc "select current_user"; do sleep 1; done'
            command = ["--env", name, "api", "--", "timeout", "30", "sh", "-c", script]
            assert app("terminal", *command).out == "orders\n"
            app.destroy("--env", name, "--allow-data-loss=orders")


@pytest.mark.node
@heavy
def test_the_sandbox_refuses_a_server_outside_it(project, cluster, monkeypatch):
    monkeypatch.setenv("ADMIN", "the-admins-password")
    login = {"host": "127.0.0.1", "port": 1, "password": {"env": "ADMIN"}}
    server = instance("postgres.existing-server", **login)
    project.write(FORMAT_2, db=server, orders=on("db", "postgres.database"))
    assert (
        "must not touch real infrastructure"
        in project.run("--sandbox", status=1).steps["db"]["reason"]
    )


@pytest.mark.cluster
def test_a_wire_that_was_never_run_does_not_turn_a_destroy_to_another_server(
    project, tmp_path, monkeypatch
):
    def write(team):
        imports = {each: {"graph": f"../{each}"} for each in "ab"}
        orders = on(f"{team}.db", "postgres.database")
        other = on("b.db", "postgres.database")
        return project.write(FORMAT_2 | {"imports": imports}, orders=orders, other=other)

    password = "first-password"
    monkeypatch.setenv("ADMIN", password)
    login = {"host": "127.0.0.1", "user": "admin", "password": {"env": "ADMIN"}}
    with postgres_server("admin", password) as a, postgres_server("admin", password) as b:
        for team, port in (("a", a), ("b", b)):
            top = FORMAT_2 | {"name": team, "exports": {"db": "db.connection"}}
            server = instance("postgres.existing-server", port=port, **login)
            Project(tmp_path / team).write(top, db=server).run()
        write("a").run()
        write("b").destroy("--only", "orders", "--allow-data-loss=orders")
        assert sql(a, "select count(*) from pg_database where datname = 'orders'") == "0"
