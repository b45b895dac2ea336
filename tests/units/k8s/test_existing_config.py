import pytest

from tests.support.project import instance, placed, web


@pytest.mark.heavy("import")
def test_a_workload_reads_a_secret_from_outside_and_rolls_when_that_changes(spare_app):
    app = spare_app

    def write(**secret):
        place = {"namespace": "place"}
        return app.write(
            place=instance("k8s.existing-namespace", {"cluster": "cluster"}, name=app.namespace),
            login=instance("k8s.existing-secret", place, **secret),
            flags=placed("k8s.existing-config-map", optional=True),
            web=web(
                inputs=place | {"config": ["login", "flags"]}, env={"TOKEN": {"config": "login"}}
            ),
        )

    assert "there is no Secret" in write().run(status=1).steps["login"]["reason"]
    app.kubectl("create", "secret", "generic", "login", "--from-literal=TOKEN=hunter22")
    assert "there is no ConfigMap" in app.run().steps["flags"]["warnings"][0]
    assert app.run().changed == {}
    app.kubectl("patch", "secret", "login", '--patch={"stringData": {"TOKEN": "other"}}')
    assert app.run().changes("web") == {"Deployment web": "update"}
    assert app.holding("hunter22") == []
    app.destroy()
    assert app.names() == ["login"]
