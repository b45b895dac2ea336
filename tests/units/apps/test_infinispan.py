"""The real server, started by the pods and from the configuration that `apps.infinispan` makes."""

import json
import subprocess
from base64 import b64decode, b64encode

import pytest

from harness.polling import eventually
from tests.support import infinispan_image
from tests.support.project import placed

pytestmark = [pytest.mark.node, pytest.mark.heavy("infinispan")]


@pytest.fixture
def image(cluster, tmp_path):
    cluster.load_once("infinispan", lambda: [infinispan_image.assembled(tmp_path)])
    return infinispan_image.NAME


def inside(app, *command, **options):
    return app.cluster.sandbox("exec", "--", *command, **options)


def rest(app, pod, path, *flags):
    password = b64decode(app.get("secret", "cache-credentials")["data"]["password"]).decode()
    url = f"http://{app.get('pod', pod)['status']['podIP']}:11222/rest/v2/{path}"
    curl = ["curl", "-sS", "--fail-with-body", "--noproxy", "*", "--digest", "--config", "-"]
    return inside(app, *curl, *flags, url, stdin=f'user = "admin:{password}"').out


def test_two_members_form_a_cluster_and_share_an_entry(app, image):
    app.write(cache=placed("apps.infinispan", image=image)).run()
    eventually(lambda: json.loads(rest(app, "cache-0", "container"))["cluster_size"] == 2)
    definition = json.dumps({"distributed-cache": {"encoding": {"media-type": "text/plain"}}})
    rest(app, "cache-0", "caches/shared", "-H", "Content-Type: application/json", "-d", definition)
    rest(
        app,
        "cache-0",
        "caches/shared/key",
        "-H",
        "Content-Type: text/plain",
        "-d",
        "written to one",
    )
    assert rest(app, "cache-1", "caches/shared/key") == "written to one"


def test_the_gossip_router_admits_its_own_servers_and_no_stranger(app, image, tmp_path):
    keystore = tmp_path / "keystore.p12"
    keytool = [
        "keytool",
        "-genkeypair",
        "-keyalg",
        "RSA",
        "-dname",
        "CN=sites",
        "-storepass",
        "for-tests",
    ]
    subprocess.run([*keytool, "-keystore", keystore], check=True, capture_output=True)
    app.put("keystore", b64encode(keystore.read_bytes()).decode())
    app.put("password", "for-tests")
    keys = placed(
        "k8s.secret",
        base64={"keystore.p12": {"file": "keystore"}},
        data={"password": {"file": "password"}},
    )
    cache = placed(
        "apps.infinispan", {"site_keys": "keys"}, image=image, replicas=1, sites={"local": "lon"}
    )
    app.write(keys=keys, cache=cache).run()
    assert json.loads(rest(app, "cache-0", "container"))["sites_view"] == ["lon"]
    router = f"https://{app.get('service', 'cache-site')['spec']['clusterIP']}:7900"
    stranger = inside(
        app, "curl", "-sSk", "--noproxy", "*", "--max-time", "20", router, status=None
    )
    assert "bad certificate" in stranger.err or "certificate required" in stranger.err
