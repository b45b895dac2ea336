"""What a connection gives a workload, and what `check` says of stores. No cluster is needed."""

from urllib.parse import unquote, urlsplit

import pytest

from stackwire import Secret, StackwireError
from stackwire.k8s import ExistingClusterUnit, NamespaceUnit, WorkloadUnit
from stackwire.stores import ExistingPostgresServerUnit, ExistingS3ServerUnit, PostgresServerUnit
from stackwire_engine.testing import simulate
from tests.support.project import instance
from tests.support.stores import AWKWARD_PASSWORD, FORMAT_2, backup, client, on, served


@pytest.fixture(scope="module")
def space():
    cluster = simulate(ExistingClusterUnit).outputs.cluster
    inputs = NamespaceUnit.Inputs(cluster=cluster)
    return simulate(
        NamespaceUnit, NamespaceUnit.Args(isolated=True), inputs, id="space"
    ).outputs.namespace


VERIFYING = "sslmode=verify-full&sslrootcert=/etc/stackwire/ca/2001_db8__1.crt"


def elsewhere(password=AWKWARD_PASSWORD, **args):
    given = {"host": "pg.example.com", "user": "a@b", "password": Secret(password)} | args
    return simulate(
        ExistingPostgresServerUnit, ExistingPostgresServerUnit.Args(**given)
    ).outputs.connection


def wired(space, connection, **args):
    inputs = WorkloadUnit.Inputs(namespace=space, connections={"main-db": connection})
    return simulate(WorkloadUnit, WorkloadUnit.Args(image="x", **args), inputs, id="api")


def test_a_url_escapes_its_parts_and_other_texts_do_not():
    connection = elsewhere(host="2001:db8::1", database="a/b", tls=True)
    url = urlsplit(connection.text("url").reveal())
    assert (unquote(url.username), unquote(url.password)) == ("a@b", AWKWARD_PASSWORD)
    assert (url.hostname, url.path, url.query) == ("2001:db8::1", "/a%2Fb", VERIFYING)
    assert connection.text("x://{user}@{host}").reveal() == "x://a%40b@[2001:db8::1]"
    assert connection.text("Password={password};").reveal() == f"Password={AWKWARD_PASSWORD};"


@pytest.mark.parametrize(
    ("args", "query"),
    [
        ({"host": "pg.example.com"}, "sslmode=verify-full"),
        ({"host": "192.0.2.7"}, "sslmode=verify-full"),
        ({"host": "localhost", "tls": True}, "sslmode=verify-full"),
        ({"verify_certificate": False}, "sslmode=require"),
        ({"tls": False}, "sslmode=disable"),
        ({"host": "127.0.0.1"}, ""),
        ({"host": "pg.shop.svc"}, ""),
        ({"host": "pgprod01"}, "sslmode=verify-full"),
    ],
)
def test_a_connection_that_leaves_the_cluster_is_verified(args, query):
    connection = elsewhere(**args)
    assert urlsplit(connection.text("url").reveal()).query.partition("&")[0] == query
    inputs = WorkloadUnit.Inputs(
        cluster=simulate(ExistingClusterUnit).outputs.cluster, connections={"db": connection}
    )
    made = simulate(WorkloadUnit, WorkloadUnit.Args(image="x"), inputs, id="api").objects
    assert ("BEGIN CERTIFICATE" in str(made.get("ConfigMap default/api-stackwire-ca"))) == (
        "verify" in query
    )


def test_a_new_authority_rolls_a_deployment_and_runs_no_job():
    cluster = simulate(ExistingClusterUnit).outputs.cluster

    def template(kind, ca):
        connection = elsewhere().model_copy(update={"ca": ca})
        inputs = WorkloadUnit.Inputs(cluster=cluster, connections={"db": connection})
        made = simulate(WorkloadUnit, WorkloadUnit.Args(kind=kind, image="x"), inputs, id="a")
        return made.objects[f"{kind} default/a"]["spec"]["template"]

    assert template("Deployment", "old") != template("Deployment", "new")
    assert template("Job", "old") == template("Job", "new")


def test_s3_with_a_region_and_no_host_is_aws():
    args = ExistingS3ServerUnit.Args(user="key", password=Secret("secret"), region="eu-west-1")
    url = simulate(ExistingS3ServerUnit, args).outputs.connection.url.reveal()
    assert url == "https://s3.eu-west-1.amazonaws.com:443"


def test_unread_it_gives_the_usual_variables_and_none_in_the_pod_spec(space):
    made = wired(space, elsewhere(ranges=["192.0.2.0/24"])).objects
    [container] = made["Deployment space/api"]["spec"]["template"]["spec"]["containers"]
    parts = ["URL", "HOST", "PORT", "USER", "PASSWORD", "DATABASE"]
    assert [each["name"] for each in container["env"]] == [f"MAIN_DB_{each}" for each in parts]
    assert all("secretKeyRef" in each["valueFrom"] for each in container["env"])


@pytest.mark.parametrize(
    ("args", "ranges"),
    [
        ({"ranges": ["0.0.0.0/0", "::/0"]}, ["0.0.0.0/0", "::/0"]),
        ({"ranges": ["192.0.2.0/24"]}, ["192.0.2.0/24"]),
        ({"host": "192.0.2.7"}, ["192.0.2.7/32"]),
    ],
)
def test_a_server_elsewhere_is_opened_as_narrowly_as_is_known(space, args, ranges):
    result = wired(space, elsewhere(**args))
    rules = result.objects["NetworkPolicy space/api"]["spec"]["egress"]
    opened = [
        rule["to"][0]["ipBlock"]["cidr"] for rule in rules if rule["ports"][0]["port"] == 5432
    ]
    assert opened == ranges


def test_a_host_with_no_ranges_is_not_opened(space):
    with pytest.raises(StackwireError, match="Set `ranges`"):
        wired(space, elsewhere())


def test_a_server_in_the_cluster_is_opened_in_both_directions(space):
    inputs = PostgresServerUnit.Inputs(namespace=space)
    server = simulate(PostgresServerUnit, None, inputs, id="db").outputs.connection
    assert {"NetworkPolicy space/api", "NetworkPolicy space/db.from-space.api"} <= set(
        wired(space, server).objects
    )


def test_an_empty_password_is_refused(space):
    args = PostgresServerUnit.Args(password=Secret(""))
    with pytest.raises(StackwireError, match="password is empty"):
        simulate(PostgresServerUnit, args, PostgresServerUnit.Inputs(namespace=space))


def reading(**source):
    return client("x", "orders", env={"URL": source})


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (on("db", "mysql.database"), "mysql.server"),
        (on("orders", "postgres.database"), "postgres.server"),
        (client("x", "cluster"), "k8s.connection"),
        (backup("mysql.backup", "orders"), "mysql.database"),
        (backup("postgres.backup", "orders", schedule="61 * * * *"), "not a valid minute"),
        (reading(connection="order"), "Did you mean 'orders'?"),
        (reading(connection="orders", value="{user}:{pasword}"), "Did you mean 'password'?"),
        (on("db", "postgres.database", name="template1"), "is not a valid name"),
        (on("db", "postgres.database", name="é" * 32), "at most 63 bytes"),
        (on("s3", "s3.bucket", name="Photos"), "lower-case"),
        (served("postgres", version="latest"), "Use an image tag"),
        (served("valkey", settings={"port": 1}), "`port` is managed by valkey.server"),
        (served("valkey", settings={"save": "1\nport 2"}), "on one line"),
        (instance("valkey.existing-server", password={"env": "X"}), "either a `host`"),
    ],
)
def test_check_refuses(project, body, words):
    project.write(
        FORMAT_2,
        cluster=instance("k8s.existing-cluster"),
        db=served("postgres"),
        orders=on("db", "postgres.database"),
        s3=served("s3"),
        backups=on("s3", "s3.bucket"),
        it=body,
    )
    said = project("check", status=2)
    assert words in said.out + said.err
