from pathlib import Path

import pytest

from tests.support.project import crd, stackwire, volume

HERE = Path(__file__).parent


def keys(tree, path=""):
    """As paths, with `*` for the user's names.

    A unit's status and entities are pinned with the unit.
    """
    if isinstance(tree, list):
        for item in tree:
            yield from keys(item, f"{path}[]")
    elif isinstance(tree, dict) and not path.endswith((".status", ".default", ".cluster")):
        for name, item in tree.items():
            place = f"{path}.{'*' if path.endswith(('.instances', '.records')) else name}"
            yield from (place, *keys(item, place))


def test_the_keys_of_every_json_document_are_kept(spare_app):
    app = spare_app
    found = set()

    def look(command, result):
        found.update(f"{command} {key}" for key in keys(result.json))

    settings = {
        "unit": "k8s.config-map",
        "inputs": {"cluster": "cluster"},
        "args": {"data": {"key": "value"}},
    }
    app.write(a=settings, b=settings, c={"unit": "nothing"})
    look("check", app("check", "--json", status=2))
    app.write(a=settings, b=settings)
    look("preview", app.preview())
    look("run-graph", app("run-graph", "--json", status=1))
    look("run-graph", app.run())
    app.kubectl("patch", "configmap", "a", '--patch={"data": {"key": "other"}}')
    look("drift", app("drift", "--json", status=3))
    for command in ("status", "history", "environments", "secret list", "secret recipients"):
        look(command, app(command, "--json"))
    look("status", app("status", "--live", "--json"))
    look("outputs", app("outputs", "--json", "--only=a"))
    look("history", app("history", "--diff=1", "--json"))
    app.write(a=settings | {"args": {"data": {"key": "next"}}}, b=settings).run()
    look("rollback", app("rollback", "--yes", "--json"))
    look("forget", app("forget", "b", "--yes", "--json"))
    app.write(data=volume()).run()
    look("destroy", app.destroy("--allow-data-loss=data"))
    app.put("crd.json", crd("example.com", "Widget"))
    app.write({"format": 2})
    look("add", stackwire("add", "crds", "crd.json", "--json", cwd=app.folder))
    look("units", stackwire("units", "k8s.service", "--json"))
    look("doctor", stackwire("doctor", "--json"))
    look("sandbox up", app.cluster.sandbox("up", "--no-node", "--json"))
    pinned = set((HERE / "json.txt").read_text().splitlines())
    assert sorted(pinned - found) == [], "scripts rely on these"
    if new := sorted(found - pinned):
        pytest.fail("\n".join(["To keep these for good, add them to json.txt:", *new]))
