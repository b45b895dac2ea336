"""examples/own-zone, on a real PowerDNS."""

import os
import shutil
import sqlite3
from contextlib import closing

import dns.message
import dns.query
import pytest
import urllib3

from harness.servers import running
from stackwire_engine.tools.sources import Debian
from stackwire_engine.tools.tool import Tool
from stackwire_sandbox.layout import free_port
from tests.support.project import REPOSITORY

_LIBRARIES = ("libboost-program-options1.74.0", "libluajit-5.1-2", "libsodium23")
POWERDNS = Tool(
    "pdns_server", (), None, (Debian(("pdns-server", "pdns-backend-sqlite3", *_LIBRARIES)),)
)


@pytest.mark.cluster
@pytest.mark.heavy("names")
def test_a_pack_provides_a_zone(project, tmp_path, monkeypatch):
    program = POWERDNS.ensure(print)
    files = program.path.parents[1]
    with closing(sqlite3.connect(tmp_path / "zones.db")) as database:
        database.executescript(
            next(files.glob("share/pdns-b*/schema/schema.sqlite3.sql")).read_text()
        )
    dns_port = free_port()
    api_port = free_port()
    settings = {
        "module-dir": next(files.glob("lib/*/pdns")),
        "launch": "gsqlite3",
        "gsqlite3-database": tmp_path / "zones.db",
        "socket-dir": ".",
        "local-address": f"127.0.0.1:{dns_port}",
        "security-poll-suffix": "",
        "api": "yes",
        "api-key": "a-test-key",
        "webserver-port": api_port,
    }
    command = [
        program.path,
        "--no-config",
        *(f"--{name}={each}" for name, each in settings.items()),
    ]
    shutil.copytree(REPOSITORY / "examples/own-zone", project.folder, dirs_exist_ok=True)
    project.put(
        "graph.yaml", (project.folder / "graph.yaml").read_text().replace("8081", str(api_port))
    )
    monkeypatch.setenv("POWERDNS_KEY", "a-test-key")

    def answers():
        question = dns.message.make_query("www.example.com", "A")
        answer = dns.query.tcp(question, "127.0.0.1", port=dns_port).answer
        return [str(value) for each in answer for value in each]

    with running(command, api_port, env=os.environ | program.env, cwd=tmp_path):
        urllib3.request(
            "POST",
            f"http://127.0.0.1:{api_port}/api/v1/servers/localhost/zones",
            headers={"X-API-Key": "a-test-key"},
            json={"name": "example.com.", "kind": "Native", "nameservers": ["ns.example.com."]},
        )
        project.run()
        assert answers() == ["192.0.2.1"]
        project.destroy()
        assert answers() == []
