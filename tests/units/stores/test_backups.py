"""Backups of every kind of data, judged by what a restore brings back."""

import shutil

import pytest

from harness.polling import eventually
from tests.support.project import Project, instance, placed, volume
from tests.support.stores import (
    FORMAT_2,
    backup,
    client,
    listed,
    on,
    psql,
    restore,
    served,
    shell,
    storage,
    weed,
)

pytestmark = pytest.mark.node
heavy = pytest.mark.heavy("stores")

IMPORTING = FORMAT_2 | {"imports": {"offsite": {"graph": "../offsite"}}}
RCLONE = "rclone/rclone:1.73.3"
FILES = """cd /data
mkdir -p 'a dir/empty' && echo one > 'a dir/file' && echo secret > .hidden
ln -s 'a dir/file' link && ln 'a dir/file' hard && chown -R 1234:4321 'a dir' && chmod 640 .hidden
"""
TREE = "cd /data; find . -exec stat -c '%N %A %u:%g' {} + | sort; stat -c %h hard; cat link .hidden"
OBJECTS = """echo one | rclone rcat --header-upload 'Content-Type: text/x-own' "$B/a dir/é"
echo two | rclone rcat "$B/top"
"""
LISTING = """rclone lsf -R --files-only --format pm "$B"; rclone cat "$B" | sort"""
SCHEMA = """CREATE TABLE t (id serial PRIMARY KEY, c text); INSERT INTO t (c) VALUES ('kept');
ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY nobody ON t USING (false)"""
BY_THE_ADMINISTRATOR = """CREATE TABLE audit AS SELECT 'by the administrator' AS c;
CREATE ROLE analyst; GRANT SELECT ON t TO analyst"""
PG_CONTENT = """SELECT t.c, audit.c, has_table_privilege('analyst', 't', 'SELECT'),
  (SELECT string_agg(tableowner, ' ' ORDER BY tablename) FROM pg_tables WHERE schemaname = 'public')
FROM t, audit"""
MYSQL_SCHEMA = """CREATE TABLE t (id INT PRIMARY KEY, c BLOB); INSERT INTO t VALUES (1, x'00ff0a');
CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id));
CREATE TRIGGER copy AFTER INSERT ON t FOR EACH ROW INSERT INTO child VALUES (NEW.id);
CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n;
CREATE VIEW z AS SELECT twice(id) AS n FROM t; CREATE VIEW a AS SELECT n FROM z;
CREATE PROCEDURE answer() SELECT 42;
CREATE EVENT never ON SCHEDULE EVERY 1 YEAR STARTS '2037-01-01' DO DELETE FROM child"""
MYSQL_CONTENT = """BEGIN; INSERT INTO t VALUES (9, ''); TABLE child; ROLLBACK;
SELECT hex(c) FROM t; TABLE a; CALL answer(); SELECT event_name FROM information_schema.events"""


def mounting(name="files", **args):
    idle = {"command": ["sleep", "86400"], "termination_grace": 0, "image": "busybox:stable"}
    return placed("k8s.workload", {"volumes": [name]}, mounts={"/data": name}, **idle | args)


def bucket_client(name):
    parts = {"ENDPOINT": "url", "ACCESS_KEY_ID": "user", "SECRET_ACCESS_KEY": "password"}
    env = {f"RCLONE_S3_{key}": {"connection": name, "value": it} for key, it in parts.items()}
    settings = {"RCLONE_S3_PROVIDER": "Other", "RCLONE_S3_NO_CHECK_BUCKET": "true"}
    return client(RCLONE, name, env=env | settings | {"B": f":s3:{name}", "RCLONE_CONFIG": ""})


def volume_backup(name="files", **args):
    return instance("k8s.volume-backup", {"volume": name, "bucket": "backups"}, **args)


def offsite_backup(unit, args=None, **wires):
    return instance(unit, wires | {"bucket": "offsite.backups"}, **args or {})


def mysql(app, name, statements):
    return app.inside(name, "mysql", f"--database={name}", "-Ne", statements).out.split()


def as_administrator(app, statement, database="orders"):
    return app.inside("db", "psql", "-d", database, "-Atc", statement).out.strip()


@pytest.fixture
def offsite(tmp_path, app):
    """Another graph in another namespace, which exports the bucket `backups`."""
    with Project(tmp_path / "offsite", app.cluster, f"{app.namespace}-offsite") as other:
        top = FORMAT_2 | {"name": "offsite", "exports": {"backups": "backups.connection"}}
        other.write(top, **storage()).run()
        yield other


def lose_the_namespace_and_the_state(app):
    app.cluster.kubectl("delete", "namespace", app.namespace)
    app.cluster.kubectl("create", "namespace", app.namespace)
    shutil.rmtree(app.folder / ".stackwire")


@pytest.mark.long
def test_every_kind_of_data_comes_back_after_the_namespace_and_the_state_are_lost(app, offsite):
    app.write(
        IMPORTING,
        db=served("postgres"),
        orders=on("db", "postgres.database"),
        orders_backup=offsite_backup("postgres.backup", database="orders"),
        my=served("mysql"),
        blog=on("my", "mysql.database"),
        blog_backup=offsite_backup("mysql.backup", database="blog"),
        files=volume(),
        web=mounting(),
        files_backup=offsite_backup("k8s.volume-backup", volume="files"),
        s3=served("s3"),
        photos=on("s3", "s3.bucket"),
        uploader=bucket_client("photos"),
        photos_backup=offsite_backup("s3.backup", source="photos"),
    ).run()

    def content():
        return {
            "orders": as_administrator(app, PG_CONTENT),
            "blog": mysql(app, "blog", MYSQL_CONTENT),
            "files": shell(app, "web", TREE),
            "photos": shell(app, "uploader", LISTING),
        }

    psql(app, "orders", SCHEMA)
    as_administrator(app, BY_THE_ADMINISTRATOR)
    mysql(app, "blog", MYSQL_SCHEMA)
    shell(app, "web", FILES)
    shell(app, "uploader", OBJECTS)
    written = content()
    assert written["orders"] == "kept|by the administrator|t|postgres orders"
    assert written["blog"] == ["9", "00FF0A", "2", "42", "never"]
    assert len(app("backup", "*-backup", "--json").steps) == 4

    lose_the_namespace_and_the_state(app)
    app.run()
    shell(app, "web", "echo newer > /data/newer")
    shell(app, "uploader", 'echo newer | rclone rcat "$B/newer"')
    for name in written:
        restore(app, name)
    assert content() == written


def shop(app, top=FORMAT_2, **more):
    """A database with a backup, and a workload that uses the database."""
    instances = {
        "db": served("postgres"),
        "orders": on("db", "postgres.database"),
        "nightly": backup("postgres.backup", "orders", retention=2),
        "api": client("busybox:stable", "orders"),
        **storage(),
    }
    return app.write(top, **instances | more)


def replicas(app, name):
    return app.get("deployment", name)["status"].get("readyReplicas", 0)


def databases(app):
    return psql(app, "db", "SELECT datname FROM pg_database WHERE NOT datistemplate").split()


def kill_at(process, words):
    """Kill a command once it reports these words."""
    said = ""
    for line in process.stderr:
        said += line
        if words in line:
            process.kill()
            process.wait()
            return
    raise AssertionError(f"{words!r} never came:\n{said}{process.stdout.read()}")


# Loading this table takes as long as the file /data/hold exists on the server.
HELD = """CREATE FUNCTION hold() RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
  WHILE (pg_catalog.pg_stat_file('/data/hold', true)).size IS NOT NULL LOOP
    PERFORM pg_catalog.pg_sleep(0.1);
  END LOOP;
  ASSERT pg_catalog.pg_read_file('/data/fail', 0, 1, true) IS NULL, 'told to fail';
  RETURN true;
END $$;
CREATE TABLE held (c int CHECK (public.hold())); INSERT INTO held VALUES (1)"""


# Each function fails if a superuser runs it: in a constraint, in a query plan, or by its name.
TRAPS = """CREATE FUNCTION trap() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
  ASSERT NOT (SELECT rolsuper FROM pg_catalog.pg_roles WHERE rolname = current_user),
    'run by a superuser';
  RETURN 1;
END $$;
CREATE FUNCTION format(text, name, name) RETURNS text RETURN public.trap()::text;
CREATE TABLE trapped (c int CHECK (c = public.trap())); INSERT INTO trapped VALUES (1);
CREATE INDEX ON trapped ((c + public.trap()));
CREATE MATERIALIZED VIEW joined AS SELECT * FROM trapped, public.by_a_third_role AS third (d)"""
THIRD_ROLE = """CREATE EXTENSION hstore; CREATE ROLE third;
CREATE TABLE by_a_third_role AS SELECT 'a=>1'::hstore AS c;
ALTER TABLE by_a_third_role OWNER TO third; GRANT SELECT ON by_a_third_role TO orders"""
# What the database's user owns, but could not create or read with its own privileges.
BEYOND_THE_OWNER = """CREATE SCHEMA audit; CREATE TABLE audit.kinds (c int PRIMARY KEY);
CREATE FUNCTION audit.f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
REVOKE ALL ON FUNCTION audit.f FROM PUBLIC; INSERT INTO audit.kinds VALUES (1);
CREATE TABLE audit.closed (id serial, c int REFERENCES audit.kinds);
INSERT INTO audit.closed (c) VALUES (1); ALTER TABLE audit.closed OWNER TO orders;
CREATE TRIGGER f BEFORE UPDATE ON audit.closed FOR EACH ROW EXECUTE FUNCTION audit.f();
REVOKE ALL ON audit.closed, audit.closed_id_seq FROM orders"""
CLOSED = """SELECT c, has_table_privilege('orders', 'audit.closed', 'SELECT, INSERT'),
  has_schema_privilege('orders', 'audit', 'USAGE, CREATE') FROM audit.closed"""
OWNERS = """SELECT string_agg(relname || ':' || relowner::regrole, ' ' ORDER BY relname)
FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'm')"""
# An error other than a missing object, raised by a grant that the dump does not have yet.
BREAK_A_GRANT = """CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
  ASSERT current_database() = 'orders' OR current_query() !~ 'TO newcomer', 'told to fail';
END $$;
CREATE EVENT TRIGGER refuse ON ddl_command_start EXECUTE FUNCTION refuse()"""


def test_a_restore_runs_no_code_of_a_database_as_a_superuser_and_loses_no_grant(app):
    shop(app, api=None).run()
    as_administrator(app, THIRD_ROLE)
    psql(app, "orders", TRAPS)
    as_administrator(app, f"{BEYOND_THE_OWNER}; {BREAK_A_GRANT}")
    app.run("--force", "--only", "orders")
    app("backup", "orders")
    [first] = listed(app, "orders")
    psql(app, "orders", "DELETE FROM trapped; CREATE TABLE newer (); GRANT ALL ON newer TO third")

    assert "4 rows in 4 tables" in restore(app, "orders", "--verify").steps["nightly"]["reason"]
    restore(app, "orders")
    assert psql(app, "orders", "TABLE joined") == '1|"a"=>"1"'
    assert as_administrator(app, CLOSED) == "1|f|f"
    assert psql(app, "orders", OWNERS) == "by_a_third_role:third joined:orders trapped:orders"
    assert psql(app, "db", "SELECT count(*) FROM pg_roles WHERE rolname ~ '_load_'") == "0"

    as_administrator(app, "CREATE ROLE newcomer; GRANT SELECT ON trapped TO newcomer")
    failed = restore(app, "orders", "--backup", first["name"], status=1)
    assert "TO newcomer" in failed.steps["orders"]["reason"]
    assert psql(app, "orders", "SELECT has_table_privilege('newcomer', 'trapped', 'SELECT')") == "t"


@heavy
def test_a_restore_by_an_administrator_who_is_no_superuser_loses_no_grant(app, monkeypatch):
    monkeypatch.setenv("KEEPER", "keepers-password")
    app.write(FORMAT_2, db=served("postgres"), **storage()).run()
    psql(app, "db", "CREATE ROLE keeper LOGIN CREATEDB CREATEROLE PASSWORD 'keepers-password'")
    psql(app, "db", "GRANT CONNECT ON DATABASE postgres TO keeper")
    login = {"user": "keeper", "password": {"env": "KEEPER"}}
    hosted = placed("postgres.existing-server", host=f"db.{app.namespace}.svc", **login)
    shop(app, api=None, hosted=hosted, orders=on("hosted", "postgres.database")).run()
    as_administrator(app, "SET ROLE orders; CREATE TABLE t AS SELECT 'old' AS c")
    as_administrator(app, "CREATE ROLE analyst; CREATE ROLE stranger")
    as_administrator(app, "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO analyst")
    app("backup", "orders")
    as_administrator(app, "UPDATE t SET c = 'new'; GRANT SELECT ON t TO analyst")
    content = "SELECT c, has_table_privilege('analyst', 't', 'SELECT') FROM t"

    restore(app, "orders")
    assert as_administrator(app, content) == "old|t"

    as_administrator(app, "UPDATE t SET c = 'newer'")
    defaults = "ALTER DEFAULT PRIVILEGES FOR ROLE stranger GRANT SELECT ON TABLES TO analyst"
    as_administrator(app, defaults)
    assert "FOR ROLE stranger" in restore(app, "orders", status=1).steps["orders"]["reason"]
    assert as_administrator(app, content) == "newer|t"


@pytest.mark.long
def test_a_restore_that_fails_or_is_killed_changes_nothing_and_one_that_works_is_undone(app):
    shop(app).run()
    psql(app, "orders", "CREATE TABLE t AS SELECT 'old' AS c")
    as_administrator(app, HELD)
    app("backup", "orders")
    psql(app, "orders", "UPDATE t SET c = 'new'")
    as_administrator(app, "CREATE ROLE late; GRANT SELECT ON t TO late")
    as_administrator(app, "GRANT CONNECT ON DATABASE orders TO late")
    as_administrator(app, 'ALTER DATABASE orders SET search_path = public, "a b"')

    def is_unchanged():
        has_rows = psql(app, "orders", "UPDATE t SET c = c RETURNING c").startswith("new")
        return has_rows and databases(app) == ["postgres", "orders"] and replicas(app, "api") == 1

    shell(app, "db", "touch /data/hold")
    restoring = app.start("restore", "orders")
    eventually(lambda: "hold" in shell(app, "db", "ls /data") and len(databases(app)) == 3)
    restoring.kill()
    restoring.wait()
    assert replicas(app, "api") == 0
    assert "These may be stopped: api, nightly" in app("status").out
    assert app.run().changed == {}
    assert is_unchanged()

    shell(app, "db", "rm /data/hold; echo > /data/fail")
    assert "told to fail" in restore(app, "orders", status=1).steps["orders"]["reason"]
    assert is_unchanged()

    shell(app, "db", "rm /data/fail")
    undo = restore(app, "nightly").steps["orders"]["reason"].split("`")[1].split()
    rights = "has_table_privilege('late', 't', 'SELECT')"
    rights += ", has_database_privilege('late', 'orders', 'CONNECT')"
    assert (
        psql(app, "orders", f"SELECT c, {rights}, current_setting('search_path') FROM t")
        == 'old|t|t|public, "a b"'
    )
    restore(app, "orders", *undo)
    assert is_unchanged()


@pytest.mark.long
def test_backups_of_different_sources_never_meet(app, tmp_path):
    top = FORMAT_2 | {"exports": {"backups": "backups.connection", "db": "db.connection"}}
    shop(app, top, api=None, users=on("db", "postgres.database")).run()
    with Project(tmp_path / "team", app.cluster, f"{app.namespace}-team") as team:
        team.write(
            FORMAT_2 | {"name": "team", "imports": {"shop": {"graph": "../app"}}},
            orders=on("shop.db", "postgres.database", name="staging"),
            nightly=instance(
                "postgres.backup",
                {"database": "orders", "bucket": "shop.backups", "cluster": "cluster"},
                retention=1,
            ),
        ).run()
        psql(app, "orders", f"CREATE TABLE t AS SELECT 'shop' AS c; {POLICY}")
        psql(team, "orders", "CREATE TABLE t AS SELECT 'team' AS c")
        for project in (app, team, team):
            project("backup", "nightly")
        [ours], [theirs] = listed(app, "orders"), listed(team, "orders")
        assert ours["source"] == {"graph": "test", "environment": "default", "instance": "orders"}
        assert (theirs["source"]["graph"], ours["server_version"]) == ("team", "18.6")

        [named] = (each["name"] for each in listed(team, "orders", "--all") if not each["is_own"])
        restore(team, "orders", "--backup", named)
        assert psql(team, "orders", "UPDATE t SET c = c RETURNING c") == "shop\nUPDATE 1"
        assert psql(app, "orders", "CREATE TABLE still_the_owner ()") == "CREATE TABLE"

    rewired = backup("postgres.backup", "users")
    shop(app, top, api=None, users=on("db", "postgres.database"), nightly=rewired).run()
    assert "no backup of Database users" in restore(app, "users", status=1).json["error"]
    assert [each["is_own"] for each in listed(app, "users")] == [False]


POLICY = """ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON t TO orders USING (true)"""


@heavy
def test_backups_from_before_a_loss_are_not_pushed_out_and_the_user_chooses(app):
    shop(app, api=None, nightly=backup("postgres.backup", "orders", retention=1)).run()
    psql(app, "orders", "CREATE TABLE t AS SELECT 'before' AS c")
    app.run("--recreate", "orders", "--allow-data-loss", "orders", "--only", "orders")
    assert "nothing is stored" in app("backup", "orders").out
    psql(app, "orders", "CREATE TABLE t (c text)")
    app("backup", "orders")  # The CronJob is still the one from before the loss.
    app.run()
    app("backup", "orders")
    empty, before = listed(app, "orders")
    assert (empty["is_current"], before["is_current"]) == (True, False)

    refusal = restore(app, "orders", status=1).json["error"]
    assert f"`--backup {before['name']}` for the data from before" in refusal
    restore(app, "orders", "--backup", before["name"])
    assert psql(app, "orders", "TABLE t") == "before"
    assert "was recreated" in restore(app, "orders", status=1).json["error"]
    app("backup", "orders")
    assert listed(app, "orders")[0]["is_after_restore"]


@heavy
def test_a_damaged_dump_and_a_full_bucket_are_errors_that_change_nothing(app):
    shop(app, tamperer=bucket_client("backups")).run()
    assert app("status", "--json").steps["backups"]["status"].get("backup") is None
    psql(app, "orders", "CREATE TABLE t AS SELECT md5(n::text) FROM generate_series(1, 99999) n")
    app("backup", "orders")
    assert "99,999 rows in 1 table" in restore(app, "orders", "--verify").steps["nightly"]["reason"]
    psql(app, "orders", "TRUNCATE t")

    weed(app, "s3.bucket.quota -name=backups -op=set -sizeMB=1", "s3.bucket.quota.enforce -apply")
    assert "may be full" in app("backup", "orders", status=1).out
    assert "--allow-data-loss" in restore(app, "orders", status=1).steps["orders"]["reason"]
    assert psql(app, "orders", "SELECT count(*) FROM t") == "0"
    restore(app, "orders", "--allow-data-loss", "orders")
    assert psql(app, "orders", "SELECT count(*) FROM t") == "99999"
    weed(app, "s3.bucket.quota -name=backups -op=set -sizeMB=999", "s3.bucket.quota.enforce -apply")

    [stored] = listed(app, "orders")
    dump = f"$B/stackwire-backups/nightly@test.default/{stored['name']}/dump"
    shell(
        app,
        "tamperer",
        f'rclone cat "{dump}" > /tmp/d; head -c 99999 /tmp/d | rclone rcat "{dump}"',
    )
    pods = app.names("pods")
    for flags in (["--verify"], []):
        assert "is damaged" in restore(app, "orders", *flags, status=1).out
    assert psql(app, "orders", "SELECT count(*) FROM t") == "99999"
    assert len(listed(app, "orders")) == 1
    assert {name for name in pods if name.startswith("api")} <= set(app.names("pods"))


@heavy
def test_a_scheduled_backup_that_fails_is_unwell_until_one_succeeds(app):
    def health(status):
        return app("status", "--live", "--json", status=status).steps["nightly"]

    unsaved = on("db", "postgres.database")
    often = backup("postgres.backup", "orders", schedule="* * * * *")
    shop(app, api=None, users=unsaved, nightly=often).run()
    marked = {
        name for name, it in app("status", "--json").steps.items() if it["status"].get("backup")
    }
    assert marked == {"users"}
    as_administrator(app, "CREATE ROLE other; GRANT ALL ON SCHEMA public TO other")
    as_administrator(app, "SET ROLE other; CREATE TABLE closed ()")
    eventually(lambda: "permission denied for table closed" in str(health(None)), 150)
    assert "unwell" in str(health(3))

    shop(app, api=None, users=unsaved).run("--force", "--only", "orders", "--dependents")
    app("backup", "orders")
    assert eventually(lambda: health(0)["status"]["last success"].startswith("20"))


@heavy
def test_a_volume_has_retention_stopped_writers_and_its_own_key(app, monkeypatch):
    def write(**args):
        writer = mounting(command=["sh", "-c", "echo start >> /data/starts; sleep 86400"])
        nightly = volume_backup(retention=1, **args)
        return app.write(
            FORMAT_2,
            files=volume(),
            web=writer,
            nightly=nightly,
            tamperer=bucket_client("backups"),
            **storage(),
        )

    write(stop_writers=True).run()
    shell(app, "web", "echo a-plain-text > /data/file")
    app("backup", "files")
    eventually(lambda: replicas(app, "web"))
    app("backup", "files")
    eventually(lambda: replicas(app, "web"))
    assert shell(app, "web", "wc -l < /data/starts") == "3"
    assert len(listed(app, "files")) == 1
    assert (
        shell(app, "tamperer", 'rclone lsf -R --files-only "$B" | grep -c restic/snapshots') == "1"
    )
    assert shell(app, "tamperer", 'rclone cat "$B" | grep -c a-plain-text || true') == "0"
    assert "2 files" in restore(app, "files", "--verify").steps["nightly"]["reason"]

    monkeypatch.setenv("SHARED", "a shared password")
    write(password={"env": "SHARED"}).run()
    app("backup", "files")
    shell(app, "web", "echo newer > /data/file")
    shutil.rmtree(app.folder / ".stackwire")
    (app.folder / "graph.secrets.yaml").unlink()
    write().run("--adopt", "*")
    assert "wrong key" in restore(app, "files", status=1).out
    assert shell(app, "web", "cat /data/file; ls -A /data").split() == ["newer", "file", "starts"]
    write(password={"env": "SHARED"}).run()
    restore(app, "files")
    assert shell(app, "web", "cat /data/file") == "a-plain-text"


@heavy
def test_a_mysql_restore_that_fails_leaves_the_old_data(app):
    app.write(
        FORMAT_2,
        db=served("mysql"),
        blog=on("db", "mysql.database"),
        nightly=backup("mysql.backup", "blog"),
        **storage(),
    ).run()
    assert mysql(app, "blog", "SELECT current_user()") == ["blog@%"]
    mysql(app, "blog", MYSQL_SCHEMA + "; CREATE TABLE keyless AS SELECT 1")
    app("backup", "blog")
    mysql(app, "blog", "INSERT INTO t VALUES (2, 'newer')")
    before = mysql(app, "blog", MYSQL_CONTENT)

    app.inside("db", "mysql", "-e", "SET GLOBAL sql_require_primary_key = ON")
    assert "primary key" in restore(app, "blog", status=1).out
    assert mysql(app, "blog", MYSQL_CONTENT) == before
    assert "stackwire" not in app.inside("db", "mysql", "-e", "SHOW DATABASES").out

    app.run("--recreate", "blog", "--allow-data-loss", "blog", "--only", "blog")
    assert "nothing is stored" in app("backup", "blog").out
    mysql(app, "blog", "CREATE TABLE t (id INT PRIMARY KEY)")
    app("backup", "blog")
    assert "was recreated" in restore(app, "blog", status=1).json["error"]


@heavy
@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_dumps_of_release_0_2_0_stay_listed_and_restorable(app, released_0_2_0, monkeypatch, kind):
    """PostgreSQL is an existing 15, which 0.2.0 has dumped with the tools of 18."""
    monkeypatch.setenv("ADMIN", "the administrator's")
    password = {"env": "ADMIN"}
    instances = {"db": served("mysql")}
    if kind == "postgres":
        command = ["sh", "-ec", OLD_POSTGRES]
        instances = {
            "old": client(
                "postgres:15",
                command=command,
                env={"ADMIN": password},
                ports={"pg": 5432},
                service={},
                pod_security={"user": 999},
                probes={"readiness": {}},
            ),
            "db": instance(
                "postgres.existing-server", {"service": "old.service"}, password=password
            ),
        }

    def write(database):
        tenants = {name: on("db", f"{kind}.database") for name in ("orders", "users")}
        nightly = backup(f"{kind}.backup", database)
        return app.write(FORMAT_2, **instances, **tenants, nightly=nightly, **storage())

    def sql(statement):
        if kind == "mysql":
            return app.inside("db", "mysql", "orders", "-Ne", statement).out.strip()
        return app.inside(
            "old", "psql", app.connection("orders")["url"], "-Atc", statement
        ).out.strip()

    write("orders").run(env=released_0_2_0)
    sql("CREATE TABLE t AS SELECT 'from 0.2.0' AS c")
    app.run("--recreate", "nightly", env=released_0_2_0)
    sql("DELETE FROM t")
    [old] = listed(app, "orders")
    assert "`stackwire run-graph` once" in restore(app, "orders", status=1).out

    write("users").run()
    assert "no backup of Database users" in restore(app, "users", status=1).json["error"]
    write("orders").run()
    assert [each["name"] for each in listed(app, "orders")] == [old["name"]]
    restore(app, "orders")
    assert sql("TABLE t") == "from 0.2.0"
    app("backup", "orders")
    assert "1 row" in restore(app, "orders", "--verify").out

    app.run("--recreate", "orders", "--allow-data-loss", "orders")
    assert not listed(app, "orders")[-1]["is_current"]


OLD_POSTGRES = """echo "$ADMIN" > /tmp/password
initdb -D /tmp/data -U postgres --pwfile=/tmp/password --auth=scram-sha-256
echo 'host all all all scram-sha-256' >> /tmp/data/pg_hba.conf
exec postgres -D /tmp/data -h '*' -k /tmp"""
