"""`copy_from` fills an empty volume once, and never overwrites the volume's data."""

import pytest

from tests.support.project import volume, web
from tests.support.stores import shell

pytestmark = pytest.mark.node


def test_an_unfinished_copy_is_completed_and_later_changes_stay(app):
    def restart():
        app.kubectl("delete", "pods", "--all")
        app.kubectl("rollout", "status", "deployment/web")

    mounts = {"/etc": {"source": "files", "copy_from": "image"}}
    app.write(files=volume(), web=web(inputs={"volumes": ["files"]}, mounts=mounts)).run()
    users = shell(app, "web", "cat /etc/passwd")
    assert "root" in users

    shell(app, "web", "echo mine: >> /etc/group; mkdir /etc/.stackwire-copy-cut; rm /etc/passwd")
    restart()
    assert shell(app, "web", "cat /etc/passwd") == users
    assert "mine:" in shell(app, "web", "cat /etc/group")

    shell(app, "web", "rm /etc/group")
    restart()
    assert {"group", ".stackwire-copy-cut"}.isdisjoint(shell(app, "web", "ls -A /etc").split())
