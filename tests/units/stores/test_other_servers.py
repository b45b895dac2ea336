"""Valkey, RabbitMQ and S3 in the sandbox, each with a real client."""

import re
import subprocess
from contextlib import contextmanager

import pika
import pytest

from stackwire_engine.tools.catalogue import KUBECTL
from tests.support.project import REPOSITORY, placed
from tests.support.stores import AWKWARD_PASSWORD, FORMAT_2, client, on, restricted, served

pytestmark = [
    pytest.mark.node,
    pytest.mark.heavy("stores"),
    pytest.mark.filterwarnings("ignore:BlockingConnection"),
]


@contextmanager
def forwarded(app, service, port):
    command = [KUBECTL.ensure(print).path, f"--kubeconfig={app.kubeconfig}", "-n", app.namespace]
    command += [
        f"--cache-dir={app.folder}/kubectl",
        "port-forward",
        f"service/{service}",
        f":{port}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forwarder:
        try:
            yield re.search(r"127\S+", forwarder.stdout.readline())[0]
        finally:
            forwarder.kill()


def test_valkey_keeps_its_keys_when_its_password_changes(app, monkeypatch):
    monkeypatch.setenv("GIVEN", AWKWARD_PASSWORD)

    def deploy(**args):
        server = served("valkey", settings={"maxmemory": "32mb", "save": ""}, **args)
        restricted(app).write(FORMAT_2, cache=server).run()
        return app.connection("cache")["url"]

    def ask(url, *words):
        without_login = ["env", "-u", "REDISCLI_AUTH", "valkey-cli", "-u", url, *words]
        return app.inside("cache", *without_login).out.split()

    old = deploy(password={"env": "GIVEN"})
    assert ask(old, "set", "key", "value") == ["OK"]
    assert ask(old, "config", "get", "maxmemory") == ["maxmemory", str(32 << 20)]
    new = deploy()
    assert ask(old, "get", "key")[0] == "NOAUTH"
    assert ask(new, "get", "key") == ["value"]
    assert app("terminal", "cache", stdin="get key").out == "value\n"


def test_the_manuals_own_server_takes_the_url_that_its_wire_gives(app):
    page = (REPOSITORY / "docs/concepts/databases.md").read_text()
    app.put("cache.py", re.search(r"```python\n(# cache.py.*?)```", page, re.DOTALL)[1])
    app.write(
        FORMAT_2 | {"modules": ["cache.py"]},
        cache=placed("acme.cache"),
        tool=client("valkey/valkey:9.1.0", "cache"),
    ).run()
    assert "NOAUTH" in app.inside("tool", "valkey-cli", "-h", "cache", "ping").out
    assert app.inside("tool", "sh", "-c", 'valkey-cli -u "$CACHE_URL" set a b').out == "OK\n"
    assert app("terminal", "cache", stdin="get a").out == "b\n"


def test_rabbitmq_keeps_its_messages_through_a_rotation(app):
    @contextmanager
    def channel(login):
        with forwarded(app, "queue", 5672) as address:
            url = login["url"].replace(f"{login['host']}:5672", address)
            with pika.BlockingConnection(pika.URLParameters(url)) as connection:
                yield connection.channel()

    server = served("rabbitmq", settings={"heartbeat": 37})
    restricted(app).write(FORMAT_2, queue=server).run()
    old = app.connection("queue")
    with channel(old) as jobs:
        jobs.confirm_delivery()
        jobs.queue_declare("jobs", durable=True)
        jobs.basic_publish("", "jobs", b"a job", pika.BasicProperties(delivery_mode=2))

    app.rotate("queue")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError), channel(old):
        pass
    assert "jobs\t1" in app("terminal", "queue").out
    assert "{heartbeat,37}" in app.inside("queue", "rabbitmqctl", "environment").out
    with channel(app.connection("queue")) as jobs:
        assert jobs.basic_get("jobs")[2] == b"a job"


def test_each_bucket_has_a_key_that_opens_no_other(app):
    def rclone(login, *words, **options):
        flags = [f"--s3-endpoint={login['url']}", "--s3-provider=Other", "--s3-no-check-bucket"]
        flags += [f"--s3-access-key-id={login['user']}", "--retries=1", "--low-level-retries=2"]
        flags += [f"--s3-secret-access-key={login['password']}"]
        return app.inside("tool", "rclone", *flags, *words, **options)

    def is_refused(login, *words):
        return "403" in rclone(login, *words, status=None).err

    app.write(
        FORMAT_2,
        storage=served("s3", keep=True),
        photos=on("storage", "s3.bucket", keep=True),
        notes=on("storage", "s3.bucket"),
        tool=client("rclone/rclone:1.73.3", "photos"),
    ).run()
    admin, photos, notes = map(app.connection, ("storage", "photos", "notes"))
    assert app.inside("tool", "sh", "-c", "echo $PHOTOS_USER").out == photos["user"] + "\n"
    rclone(photos, "rcat", ":s3:photos/cat.txt", stdin="miaow")
    rclone(notes, "rcat", ":s3:notes/a/b.txt", stdin="a note")
    assert is_refused(notes, "cat", ":s3:photos/cat.txt")
    assert is_refused(notes, "touch", ":s3:photos/dog.txt")
    app.run("--force", "--only", "photos")
    assert app.connection("photos") == photos

    app.rotate("photos")
    app.rotate("storage")
    assert is_refused(photos, "ls", ":s3:photos")
    assert is_refused(admin, "ls", ":s3:photos")
    assert rclone(app.connection("photos"), "cat", ":s3:photos/cat.txt").out == "miaow"
    assert is_refused(notes, "ls", ":s3:photos")
    assert app.holding(notes["password"]) == []
    app("drift")

    assert app.destroy("--allow-data-loss=notes").changes("notes") == {"Bucket notes": "delete"}
    app.run()
    assert rclone(app.connection("photos"), "cat", ":s3:photos/cat.txt").out == "miaow"
    assert rclone(app.connection("notes"), "ls", ":s3:notes").out == ""
    assert "photos" in app("terminal", "storage", stdin="s3.bucket.list\n").out
