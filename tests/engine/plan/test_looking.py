"""A plain plan looks at the live objects."""

from tests.support.project import placed


def test_a_plain_run_repairs_what_was_deleted_or_edited_and_reads_in_bulk(spare_app, faulty):
    app = spare_app
    maps = {f"map{n}": placed("k8s.config-map", data={"key": "value"}) for n in range(6)}
    app.write(login=placed("k8s.secret", generated={"password": 20}), **maps).run()
    requests = []
    faulty.fault = lambda method, path: requests.append(path)
    assert app.run().changed == {}
    assert sum("/configmaps/map" in path for path in requests) == 2
    assert sum("/secrets" in path for path in requests) == 1

    password = app.get("secret", "login")["data"]
    app.kubectl("delete", "configmap", "map1")
    app.kubectl("patch", "configmap", "map4", '--patch={"data": {"key": "edited"}}')
    app.kubectl("patch", "secret", "login", '--patch={"stringData": {"password": "edited"}}')
    app.kubectl("label", "configmap", "map5", "added=by-someone")
    assert app.preview("--no-refresh").changed == {}
    assert "is gone" in app.preview().steps["map1"]["reason"]
    assert app.run().changed == dict.fromkeys(["login", "map1", "map4"], "update")
    assert app.get("configmap", "map4")["data"] == app.get("configmap", "map1")["data"]
    assert app.get("secret", "login")["data"] == password
    assert app.run().changed == {}

    faulty.fault = lambda method, path: 403 if "/secrets" in path else None
    maps["map0"] = placed("k8s.config-map", {"after": ["login"]}, data={"key": "new"})
    app.write(login=placed("k8s.secret", generated={"password": 20}), **maps)
    results = app.run(status=1).results
    assert (results["login"], results["map0"]) == ("failed", "done")
