import json
import re

from tests.support.project import placed


def test_the_key_lasts_and_the_certificate_follows_its_hosts_and_comes_due(app):
    def deploy(*hosts):
        result = app.write(cert=placed("k8s.certificate", hosts=list(hosts))).run()
        return result, app.get("secret", "cert")["data"]

    _, first = deploy("a.example.com")
    _, second = deploy("a.example.com", "192.0.2.1")
    assert (first["tls.key"] == second["tls.key"], first["tls.crt"] == second["tls.crt"]) == (
        True,
        False,
    )
    assert app.run().changed == {}

    state = app.folder / ".stackwire/state/.pulumi/stacks/test/default.cert.json"
    due = re.escape(json.dumps('"due":"')[1:-1])
    state.write_text(re.sub(rf"({due})\d{{4}}", r"\g<1>2001", state.read_text()))
    assert "cert: it is due for renewal" in app("drift", status=3).out
    assert app("status", "--live", "--json", status=3).steps["cert"]["is_due"]
    assert app.run().steps["cert"]["reason"] == "it is due for renewal"
    assert not app("status", "--json").steps["cert"]["is_due"]
