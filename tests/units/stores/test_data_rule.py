"""The rule for data, through the real command, with real rows."""

import shutil

import pytest

from harness.polling import eventually
from harness.servers import postgres_server
from tests.support.project import Project, instance, manifest, note, placed, volume, web
from tests.support.providers import sql
from tests.support.stores import FORMAT_2, backup, client, on, served, storage

IMAGE = "postgres:18.6"
PROTECTED = {"protect": True}
EXPORTING = FORMAT_2 | {"exports": {"db": "db.connection"}}
TEAM = FORMAT_2 | {"name": "team", "imports": {"platform": {"graph": "../app"}}}
heavy = pytest.mark.heavy("stores")


def database(server="db", settings=None, **args):
    return on(server, "postgres.database", settings, **args)


def psql(app, name, statement):
    command = ["psql", "-U", name, "-d", name, "-Atc", statement]
    return app.kubectl("exec", "db-0", "--", *command).strip()


def fill(app, *names):
    for name in names:
        psql(app, name, f"create table t as select '{name}' as c")


def are_intact(app, *names):
    return all(psql(app, name, "table t") == name for name in names)


@pytest.mark.node
@pytest.mark.long
def test_ordinary_edits_drop_no_database(app):
    def write(tenants, **more):
        loop = database(name="${{ each.key }}") | {"for_each": tenants}
        top = FORMAT_2 | {"units": {"my.shop": "shop.yaml"}}
        return app.write(top, db=served("postgres"), tenants=loop, **more)

    def wrap(args):
        body = f"{{unit: postgres.database, inputs: {{server: server}}, args: {args}}}"
        app.put("shop.yaml", f"inputs: {{server: postgres.server}}\ninstances: {{data: {body}}}")

    wrap("{}")
    write(["a"], orders=database()).run()
    fill(app, "a", "orders")

    emptied = write([], orders=database()).run("--prune", status=1)
    assert emptied.losses == {"Database a": "--allow-data-loss tenants-a"}
    assert next(iter(emptied.json)) == "data_loss"
    assert app("preview", "--prune").out.splitlines()[2] == "Data would be lost (1):"
    assert set(app.destroy(status=1).losses) == {
        "Database a",
        "Database orders",
        "PersistentVolumeClaim db",
    }

    shop = instance("my.shop", {"server": "db"})
    assert "`name: orders`" in write(["a"], shop=shop).run("--prune", status=1).err
    wrap("{name: orders}")
    assert app.run("--prune").losses == {}
    assert are_intact(app, "a", "orders")

    app.kubectl("exec", "db-0", "--", "psql", "-c", "drop database a")
    missing = app.run(status=1)
    assert "Database a of 'tenants/a' is not where the graph points" in missing.err
    app.run(*missing.suggested_flags)
    write([], shop=shop).run("--prune", "--allow-data-loss=tenants/*")
    assert are_intact(app, "orders")
    app.destroy("--allow-data-loss=db")
    assert app.names("pvc") == []


@pytest.mark.node
@pytest.mark.long
def test_another_graphs_protected_database_holds_its_server(app, project):
    app.write(EXPORTING, db=served("postgres")).run()
    project.write(TEAM, orders=database("platform.db", PROTECTED)).run()
    fill(app, "orders")

    everything = ("--allow-data-loss=*", "--allow-data-loss=orders")
    refusals = [app.destroy(*everything, status=1), app.run("--recreate=db", *everything, status=1)]
    app.kubectl("scale", "statefulset", "db", "--replicas=0")
    eventually(lambda: not app.get("pod", "db-0"))
    refusals.append(app.destroy(*everything, status=1))
    for refusal in refusals:
        assert "Database orders would be deleted with" in refusal.err
        assert "graph 'team' (default) protects it" in refusal.err
    app.run("--refresh")
    assert are_intact(app, "orders")

    project.write(TEAM, orders=database("platform.db")).run()
    app.run("--recreate=db", "--allow-data-loss=db")
    assert project.run(status=1).losses == {"Database orders": "--allow-data-loss orders"}
    project.run("--accept-rebuilt")


@pytest.mark.node
def test_a_kept_server_keeps_its_databases(app):
    app.write(FORMAT_2, db=served("postgres"), orders=database()).run()
    fill(app, "orders")
    app.write(FORMAT_2, db=served("postgres", keep=True), orders=database())
    assert app.destroy("--allow-data-loss=*").losses == {}
    assert app.names("pvc,statefulsets") == ["db"]

    app.write(FORMAT_2, db=served("postgres")).run()
    refusal = app.destroy("--allow-data-loss=*", status=1)
    assert refusal.suggested_flags == ["--allow-data-loss", "Database/orders"]
    app.write(FORMAT_2, db=served("postgres"), orders=database(keep=True)).run()
    assert are_intact(app, "orders")
    app.destroy("--allow-data-loss=db", "--allow-data-loss=orders")
    assert app.names("pvc") == []


@pytest.mark.node
@pytest.mark.long
def test_a_backup_comes_before_a_loss_and_outlives_it(app):
    nightly = backup("postgres.backup", "orders")
    app.write(FORMAT_2, db=served("postgres"), orders=database(), nightly=nightly, **storage())
    app.run()
    fill(app, "orders")
    graph = {"db": served("postgres"), "orders": database(), **storage()}
    app.write(FORMAT_2, **graph).run("--prune", "--recreate=orders", "--allow-data-loss=orders")
    app.write(FORMAT_2, **graph, nightly=nightly).run()
    fill(app, "orders")
    app("backup", "orders")
    choice = app("restore", "orders", "--yes", status=1).err.split("Choose `")[1].split("`")[0]
    psql(app, "orders", "drop table t")
    app("restore", "orders", "--yes", *choice.split())
    assert are_intact(app, "orders")

    refusal = app.destroy("--allow-data-loss=*", status=1)
    assert refusal.suggested_flags == ["--allow-data-loss", "nightly"]
    app.write(FORMAT_2, **storage()).run("--prune", "--allow-data-loss=db")
    refusal = app.destroy("--allow-data-loss=storage", status=1)
    assert "Backups backups/stackwire-backups/nightly@test.default would be deleted" in refusal.err
    app.destroy("--allow-data-loss=storage", *refusal.suggested_flags)
    assert app.names("pvc") == []


def test_a_kept_volume_is_not_left_behind_taken_over_or_replaced_unasked(spare_app):
    app = spare_app
    app.write(data=volume(keep=True, storage_class="slow")).run()
    uid = app.uid("pvc", "data")
    moved = app.write(data=volume(keep=True, name="other")).run(status=1)
    assert moved.suggested_flags == ["--accept-rebuilt"]

    app.write(data=volume(keep=True, storage_class="slow"))
    (app.folder / ".stackwire").rename(app.folder / "elsewhere")
    assert "--adopt data" in app.run(status=1).out
    shutil.rmtree(app.folder / ".stackwire")
    (app.folder / "elsewhere").rename(app.folder / ".stackwire")
    app.destroy()
    app.run()
    assert app.uid("pvc", "data") == uid

    app.run(*app.write(data=volume(keep=True, storage_class="fast")).run(status=1).suggested_flags)
    assert app.get("pvc", "data")["spec"]["storageClassName"] == "fast"


def test_a_job_that_passes_to_another_instance_runs_only_if_it_is_new(spare_app):
    def write(name, word, level="info"):
        args = {"kind": "Job", "name": "job", "image": "busybox:stable", "env_from": ["conf"]}
        job = placed("k8s.workload", {"config": ["conf"]}, args=[word], **args)
        conf = placed("k8s.config-map", data={"LEVEL": level})
        spare_app.write(conf=conf, **{name: job}).run("--prune")
        return spare_app.uid("job", "job")

    assert write("a", "first") == write("b", "first") != write("c", "second")
    assert write("d", "second") != write("e", "second", level="debug")


def test_a_volume_that_was_made_by_hand_holds_its_namespace(spare_app):
    app = spare_app
    inner = f"{app.namespace}-inner"
    disposable = FORMAT_2 | {"environments": {"pr-*": {"disposable": True}}}
    space = placed("k8s.namespace", name=inner)
    app.write(disposable, space=space, data=volume({"namespace": "space"})).run("--env=pr-1")
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    stray = manifest("v1", "PersistentVolumeClaim", "stray", spec=spec)
    app.cluster.create(stray | {"metadata": {"name": "stray", "namespace": inner}})

    refusal = app.destroy("--env=pr-1", status=1)
    assert refusal.losses == {"PersistentVolumeClaim stray": "--allow-data-loss space"}
    assert "no state of the environment 'pr-2'" in app.destroy("--env=pr-2").err
    (app.folder / ".stackwire").rename(app.folder / "elsewhere")
    assert f"ownership marker: Namespace {inner}" in app.destroy("--env=pr-1", status=1).err
    shutil.rmtree(app.folder / ".stackwire")
    (app.folder / "elsewhere").rename(app.folder / ".stackwire")

    app.cluster.kubectl("delete", "pvc", "stray", "-n", inner)
    app.destroy("--env=pr-1")
    assert app.get("namespace", inner) is None


@pytest.mark.cluster
def test_a_database_is_not_made_anew_on_another_server(project, tmp_path, monkeypatch):
    password = "first-password"
    monkeypatch.setenv("ADMIN", password)

    def server(port, host="127.0.0.1"):
        login = {"user": "admin", "password": {"env": "ADMIN"}}
        return instance("postgres.existing-server", host=host, port=port, **login)

    def has_orders(port):
        return sql(port, "select count(*) from pg_database where datname = 'orders'") == "1"

    with postgres_server("admin", password) as a, postgres_server("admin", password) as b:
        project.write(FORMAT_2, db=server(a), orders=database(settings=PROTECTED)).run()
        project.write(FORMAT_2, db=server(b), orders=database(settings=PROTECTED))
        assert "is not where the graph points" in project.run(status=1).err
        project("drift", status=3)
        project.write(FORMAT_2, db=server(a, "localhost"), orders=database()).run()

        for name, port in (("a", a), ("b", b)):
            Project(tmp_path / name).write(EXPORTING | {"name": name}, db=server(port)).run()
        importing = FORMAT_2 | {"imports": {each: {"graph": f"../{each}"} for each in "ab"}}
        assert project.write(importing, orders=database("a.db")).run("--prune").losses == {}
        moved = project.write(importing, orders=database("b.db")).run(status=1)
        assert moved.losses == {"Database orders": "--allow-data-loss orders"}
        assert (has_orders(a), has_orders(b)) == (True, False)
        project.write(importing, orders=database("a.db"), twin=database("b.db", name="orders"))
        project.run()
        assert (has_orders(a), has_orders(b)) == (True, True)


def migration(statement, *, then="true", **args):
    job = client(IMAGE, "orders", env={"URL": {"connection": "orders"}}, **args)
    script = f'psql "$URL" -c "{statement}" && {then}'
    job["args"] |= {"kind": "Job", "command": ["sh", "-c", script]}
    return job


@pytest.mark.node
@pytest.mark.long
def test_a_failed_migration_runs_once_and_the_rollback_succeeds(app):
    def write(job):
        return app.write(FORMAT_2, db=served("postgres"), orders=database(), migrate=job)

    def balance():
        return int(psql(app, "orders", "select balance from accounts"))

    first = migration("create table accounts as select 100 as balance")
    failing = migration("update accounts set balance = balance - 10", then="false")
    write(first).run()
    assert write(failing).run("--atomic", status=1).json["rollback"]["ok"]
    assert balance() == 90
    write(first).run("--force", "--only=migrate")
    assert app.get("job", "migrate")["spec"]["suspend"]

    write(failing).run(status=1)
    app.run("--refresh", status=1)
    assert balance() == 80
    app.run(status=1)
    assert balance() == 70
    app("rollback", "--yes")
    assert balance() == 70


@pytest.mark.node
@pytest.mark.long
def test_an_adoption_after_lost_state_changes_nothing_that_works(app):
    count = "create table if not exists runs (); insert into runs default values"
    job = migration(count)
    job["inputs"]["config"] = ["keys"]
    job["args"]["env_from"] = ["keys"]
    api = client(IMAGE, "orders", env={"URL": {"connection": "orders"}}, env_from=["keys"])
    api["inputs"] |= {"config": ["keys"], "after": ["migrate"]}
    keys = placed("k8s.secret", generated={"KEY": 16})
    app.write(FORMAT_2, db=served("postgres"), orders=database(), keys=keys, migrate=job, api=api)
    app.run()

    def pods():
        return app.kubectl("get", "pods,jobs", "-ojsonpath={.items[*].metadata.uid}")

    before = pods(), app.connection("db"), app.connection("orders")
    shutil.rmtree(app.folder / ".stackwire")
    app.run("--adopt=*")
    assert (pods(), app.connection("db"), app.connection("orders")) == before
    assert app.run().changed == {}

    app.kubectl("delete", "job", "migrate")
    app.run("--refresh", "--force", "--only=migrate")
    app.rotate("keys")
    assert psql(app, "orders", "select count(*) from runs") == "1"


def test_a_renamed_object_goes_only_after_its_last_user_has_moved(spare_app):
    def write(name):
        reader = web(inputs={"config": ["conf"]}, env_from=["conf"])
        return spare_app.write(
            conf=placed("k8s.config-map", name=name, data={"A": "b"}), web=reader
        )

    write("first").run()
    partial = write("second").run("--only=conf")
    assert "web" in partial.steps["conf"]["warnings"][0]
    assert spare_app.names("configmaps") == ["first", "second"]
    said = write("third").run().err
    assert said.index("web: updated") < said.index("deleting ConfigMap")
    assert spare_app.names("configmaps") == ["third"]
    assert spare_app.run().changed == {}


@pytest.mark.node
def test_what_release_0_2_0_has_kept_is_still_found(app, released_0_2_0):
    keys = placed("k8s.secret", generated={"KEY": 16})
    graph = {"db": served("postgres"), "keys": keys, "users": database()}
    app.write(FORMAT_2, **graph, orders=database(keep=True)).run(env=released_0_2_0)
    fill(app, "orders", "users")
    app.write(FORMAT_2, **graph).run("--prune", env=released_0_2_0)
    pod = app.uid("pod", "db-0")

    assert app.destroy(status=1).losses == {
        "Database users": "--allow-data-loss users",
        "Secret keys": "--allow-data-loss keys",
        "PersistentVolumeClaim db": "--allow-data-loss db",
        "Database orders": "--allow-data-loss Database/orders",
    }
    app.write(FORMAT_2, **graph, orders=database()).run()
    assert are_intact(app, "orders", "users")
    assert app.uid("pod", "db-0") == pod


@heavy
@pytest.mark.node
@pytest.mark.parametrize("unit", ["postgres.database", "mysql.database", "s3.bucket"])
def test_a_namespace_stays_for_what_is_protected_on_another_graphs_server(app, tmp_path, unit):
    inner = f"{app.namespace}-inner"
    app.write(FORMAT_2, space=placed("k8s.namespace", name=inner)).run()
    with Project(tmp_path / "team") as team:
        server = served(unit.partition(".")[0], namespace=inner)
        orders = on("db", unit, PROTECTED)
        api = web(inputs={"connections": ["orders"]}, namespace=inner)
        graph = {"cluster": app.cluster_instance(), "db": server, "orders": orders, "api": api}
        team.write(FORMAT_2 | {"name": "team"}, **graph).run()
        refusal = app.destroy("--allow-data-loss=*", status=1).err
        assert "orders would be deleted with PersistentVolumeClaim" in refusal
        assert "graph 'team' (default) protects it" in refusal

        before = team.connection("db"), team.connection("orders")
        shutil.rmtree(team.folder / ".stackwire")
        team.run("--adopt=*")
        assert (team.connection("db"), team.connection("orders")) == before
        team.write(FORMAT_2 | {"name": "team"}, **graph | {"orders": on("db", unit)}).run()
    app.destroy("--allow-data-loss=space")


def test_a_renamed_container_stays_until_the_last_indirect_reader_has_moved(spare_app):
    def write(suffix):
        inside = {"namespace": "space"}
        return spare_app.write(
            space=placed("k8s.namespace", name=f"{spare_app.namespace}-{suffix}"),
            conf=instance("k8s.config-map", inside, data={"A": "b"}),
            reader=note() | {"inputs": {"after": ["conf"]}},
        )

    def places():
        listed = spare_app.cluster.kubectl("get", "cm", "-A", "--field-selector=metadata.name=conf")
        return [each for each in ("old", "new") if f"{spare_app.namespace}-{each}" in listed]

    write("old").run()
    write("new").run("--only=space,conf")
    assert places() == ["old", "new"]
    spare_app.run()
    assert places() == ["new"]


def test_a_source_is_pruned_in_the_run_that_moves_its_reader_away(spare_app):
    def write(space):
        inside = {"namespace": space}
        return spare_app.write(
            **{space: placed("k8s.namespace", name=f"{spare_app.namespace}-{space}")},
            conf=instance("k8s.config-map", inside, data={"A": "b"}),
            reader=note() | {"inputs": {"after": ["conf"]}},
        )

    write("old").run()
    assert write("new").run("--prune").changed["old"] == "delete"
    assert spare_app.run("--prune").changed == {}
