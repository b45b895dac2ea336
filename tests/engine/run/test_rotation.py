"""`rotate`, and what else is said of generated secrets."""

from base64 import b64decode

import pytest

from tests.support.project import placed, web


@pytest.mark.heavy("values")
def test_a_secret_is_kept_with_a_word_until_it_is_rotated(spare_app):
    app = spare_app

    def write(length):
        return app.write(
            keys=placed("k8s.secret", generated={"password": length}),
            tls=placed("k8s.certificate", hosts=["a.test"]),
            web=web(inputs={"config": ["keys"]}, env_from=["keys"]),
        )

    def value(name="keys", key="password"):
        return b64decode(app.get("secret", name)["data"][key])

    assert "has no generated secret" in write(16).rotate("keys", status=1).err
    app.run()
    first = value()
    generation = app.get("deployment", "web")["metadata"]["generation"]

    assert "with 16 characters and not 24" in write(24).run().steps["keys"]["warnings"][0]
    assert "secrets are kept" in app.run("--recreate", "keys").steps["keys"]["warnings"][-1]
    assert value() == first

    rotation = app.rotate("keys")
    assert rotation.changed == {"keys": "update", "web": "update"}
    assert (len(value()), rotation.steps["keys"]["warnings"]) == (24, [])
    assert app.get("deployment", "web")["metadata"]["generation"] > generation

    key = value("tls", "tls.key")
    app.rotate("tls")
    assert value("tls", "tls.key") != key
    assert "has no generated secret" in app.rotate("web", status=1).err
    assert app.run().changed == {}
    pruned = app.write().preview("--prune").steps
    assert "generated secrets go with it" in pruned["keys"]["warnings"][0]
    assert pruned["web"]["warnings"] == []
