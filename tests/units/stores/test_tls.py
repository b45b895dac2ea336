"""Verified TLS to real PostgreSQL and MySQL servers, with certificates of a private authority."""

import pytest

from tests.support.project import instance, placed
from tests.support.stores import FORMAT_2, backup, client, on, restore, storage

pytestmark = [pytest.mark.node, pytest.mark.heavy("stores")]

SERVERS = {
    "postgres": (
        "postgres:18.6",
        5432,
        """echo "$ADMIN" > /tmp/password; cp /tls/tls.* /tmp; chmod 600 /tmp/tls.key
        initdb -D /tmp/data -U postgres --pwfile=/tmp/password --auth=scram-sha-256
        [ -n "$PLAIN" ] && kind=host tls=off || kind=hostssl tls=on
        echo "$kind all all all scram-sha-256" > /tmp/data/pg_hba.conf
        exec postgres -D /tmp/data -h '*' -k /tmp -c ssl=$tls \\
          -c ssl_cert_file=/tmp/tls.crt -c ssl_key_file=/tmp/tls.key""",
        'psql "$ORDERS_URL" -Atc "$1"',
    ),
    "mysql": (
        "mysql:8.4.10",
        3306,
        """echo "CREATE USER root IDENTIFIED BY '$ADMIN';
          GRANT ALL ON *.* TO root WITH GRANT OPTION;" \\
          > /tmp/start.sql
        mysqld --initialize-insecure --datadir=/tmp/data
        [ -n "$PLAIN" ] && tls=--tls-version= || tls=--require-secure-transport
        exec mysqld --datadir=/tmp/data --socket=/tmp/sock --init-file=/tmp/start.sql $tls \\
          --mysqlx=OFF --skip-log-bin --ssl-cert=/tls/tls.crt --ssl-key=/tls/tls.key""",
        """options=$(echo "--${ORDERS_URL#*\\?}" | sed 's/&/ --/')
        MYSQL_PWD=$ORDERS_PASSWORD mysql $options -h "$ORDERS_HOST" -u orders orders -NBe "$1" """,
    ),
}


@pytest.mark.parametrize("kind", SERVERS)
def test_stackwire_workloads_and_backups_verify_the_server(app, monkeypatch, kind):
    monkeypatch.setenv("ADMIN", "the-administrators")
    password = {"env": "ADMIN"}
    image, port, start, query = SERVERS[kind]
    host = f"secure.{app.namespace}.svc"

    def server(**env):
        settings = {"ports": {"db": port}, "service": {}, "probes": {"readiness": {"period": 1}}}
        body = client(
            image, command=["sh", "-ec", start], env={"ADMIN": password, **env}, **settings
        )
        body["args"] |= {"mounts": {"/tls": "certificate"}, "pod_security": {"user": 999}}
        body["inputs"]["config"] = ["certificate"]
        return body

    servers = {
        "certificate": placed("k8s.certificate", hosts=[host]),
        "secure": server(),
        "plain": server(PLAIN="yes"),
    }

    def write(more=None, **args):
        db = instance(f"{kind}.existing-server", {"cluster": "cluster"}, password=password, **args)
        return app.write(
            FORMAT_2, **servers, db=db, orders=on("db", f"{kind}.database"), **more or {}
        )

    def refusal(**args):
        return write(**args).run(status=1).steps["orders"]["reason"]

    def sql(statement):
        return app.inside("api", "sh", "-ec", query, "-", statement).out.strip()

    app.write(FORMAT_2, **servers).run()
    app.put("ca.pem", app.outputs()["certificate"]["certificate"]["pem"])
    assert "certificate verify failed" in refusal(host=host, tls=True)
    assert "match" in refusal(host=f"{host}.cluster.local", ca="ca.pem")
    assert "set `tls: false`" in refusal(host=host.replace("secure", "plain"), ca="ca.pem")

    more = {
        "api": client(image, "orders"),
        "nightly": backup(f"{kind}.backup", "orders"),
        **storage(),
    }
    write(more, host=host, ca="ca.pem").run()
    assert "verify" in app.connection("orders")["url"].lower()
    sql("CREATE TABLE t AS SELECT 7 AS n")
    app("backup", "orders")
    sql("DELETE FROM t")
    restore(app, "orders")
    assert sql("TABLE t") == "7"
