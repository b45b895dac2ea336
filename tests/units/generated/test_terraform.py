"""OpenTofu and Terraform providers, through the bridge, on real servers."""

import pytest

from harness.servers import postgres_server
from tests.support.project import instance, web
from tests.support.providers import AWS, POSTGRESQL, RANDOM, add, installed, moto, sql, write

pytestmark = [pytest.mark.cluster, pytest.mark.long]


@pytest.mark.node
@pytest.mark.heavy("providers")
def test_a_pod_gets_a_role_and_a_database_whose_drift_is_repaired(app, monkeypatch):
    add(app, "provider", installed(RANDOM))
    add(app, "provider", installed(POSTGRESQL))
    monkeypatch.setenv("ADMIN", "first-password")
    wired = {"provider": "server"}
    env = {
        "URL": "postgres://${{ from.role.resource.name }}:${{ from.password.resource.result }}@db",
        "DATABASE": "${{ from.orders.resource.name }}",
    }

    def graph(port, roles):
        login = {"username": "admin", "password": {"env": "ADMIN"}}
        server = {"host": "127.0.0.1", "port": port, "sslmode": "disable", **login}
        role = {"login": True, "password": "${{ from.password.resource.result }}", "roles": roles}
        return write(
            app,
            server=instance("postgresql.provider", **server),
            password=instance("random.password", length=20, special=False),
            role=instance("postgresql.role", wired, name="shop", connection_limit=5, **role),
            orders=instance(
                "postgresql.database", wired, name="orders", owner="${{ from.role.resource.name }}"
            ),
            api=web(env=env),
        )

    with postgres_server("admin", "first-password") as port:
        plan = graph(port, ["pg_monitor", "pg_checkpoint"]).preview()
        assert plan.fields("role")["connection_limit"] == (None, "5")
        assert plan.fields("role")["password"] == (None, "[secret]")
        app.run()
        seen = app("terminal", "api", "--", "sh", "-c", "echo $URL $DATABASE").out.split()
        password = seen[0].removeprefix("postgres://shop:").removesuffix("@db")
        assert sql(port, "select current_user", "shop", password, seen[1]) == "shop"
        assert app.holding(password) == app.holding("first-password") == []
        assert graph(port, ["pg_checkpoint", "pg_monitor"]).preview().changed == {}

        sql(port, "alter role shop connection limit 1 createdb")
        sql(port, "alter role admin password 'second-password'")
        monkeypatch.setenv("ADMIN", "second-password")
        drift = app("drift", "--json", status=3)
        assert drift.changed == {"role": "update"}
        expected = {"connection_limit": ("5", "1"), "create_database": ("false", "true")}
        assert drift.fields("role") == expected
        assert app.run("--refresh").changed == {"role": "update"}
        limits = "select rolconnlimit, rolcreatedb from pg_roles where rolname = 'shop'"
        assert sql(port, limits, password="second-password") == "5|f"
        app.destroy("--allow-data-loss=*")
        assert sql(port, limits, password="second-password") == ""


@pytest.mark.heavy("providers")
def test_aws_makes_a_bucket_and_a_zone_and_replaces_the_bucket_with_consent(project, monkeypatch):
    only = "aws_s3_bucket,aws_route53_zone"
    wired = {"provider": "aws"}

    def graph(bucket):
        return write(
            project,
            aws=instance("aws.provider", **server.settings),
            assets=instance("aws.s3-bucket", wired, bucket=bucket, tags={"costCentre": "shop"}),
            zone=instance(
                "aws.route53-zone",
                wired,
                name="shop.test",
                comment="${{ from.assets.resource.arn }}",
            ),
        )

    with moto() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        add(project, "provider", installed(AWS), "--only", only)
        graph("assets").run()
        [zone] = server.client("route53").list_hosted_zones()["HostedZones"]
        assert (zone["Name"], zone["Config"]["Comment"]) == ("shop.test.", "arn:aws:s3:::assets")
        refusal = graph("images").run(status=1).json["error"]
        assert "would replace aws_s3_bucket assets: it holds data" in refusal
        assert server.buckets() == ["assets"]
        project.run("--allow-data-loss", "assets", "--only", "assets")
        assert server.buckets() == ["images"]
        assert project.holding("a-key-for-moto") == []


@pytest.mark.heavy("providers")
def test_aws_adopts_answers_a_lookup_names_by_prefix_and_destroys(project, monkeypatch):
    wired = {"provider": "aws"}
    with moto() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        where = {"LocationConstraint": "eu-west-1"}
        server.client("s3").create_bucket(Bucket="old", CreateBucketConfiguration=where)
        add(project, "provider", installed(AWS), "--only", "aws_s3_bucket,aws_security_group")
        add(project, "provider", AWS, "--only", "aws_caller_identity")
        tags = {"account": "${{ from.me.resource.account_id }}"}
        rule = {"from_port": 80, "to_port": 80, "protocol": "tcp", "cidr_blocks": ["192.0.2.0/24"]}
        write(
            project,
            aws=instance("aws.provider", **server.settings),
            me=instance("aws.data.caller-identity", wired),
            old=instance("aws.s3-bucket", wired, bucket="old", tags=tags),
            web=instance("aws.security-group", wired, name_prefix="web-", ingress=[rule]),
        )
        error, remedy = project.run(status=1).steps["old"]["reason"].splitlines()
        assert error.startswith("creating S3 Bucket (old): ")
        assert "`--adopt old=ID`" in remedy
        project.run("--adopt", "old=old")
        outputs = project.outputs()
        assert outputs["old"]["resource"]["tags"] == {"account": "123456789012"}
        assert outputs["web"]["resource"]["name"].startswith("web-")
        project("drift")
        project.destroy("--allow-data-loss=old,web")
        assert server.buckets() == []
