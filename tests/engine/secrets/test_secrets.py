import os
from base64 import b64encode
from pathlib import Path
from secrets import token_hex

import pytest
import yaml

from stackwire_engine.system import run_folder
from tests.support.project import instance, note, stackwire, web
from tests.support.terminal import AtTerminal


def password(source=None, **args):
    return instance("test.password", {"source": source}, **args)


def test_set_get_list_and_rm(project):
    project.write({"environments": {"prod": {}}})
    assert "Made your key" in project("secret set", "token", stdin="hunter2\n").err
    project("secret set", "pem", stdin="one\ntwo\n")
    assert [project("secret get", name).out for name in ("token", "pem")] == [
        "hunter2",
        "one\ntwo\n",
    ]
    assert project("secret list", "--env=prod").out == ""
    project("secret rm", "pem")
    assert project("secret list", "--json").json["secrets"] == ["token"]
    assert "Did you mean 'token'?" in project("secret get", "tokn", status=2).err
    assert "format: 1" in (text := (project.folder / "graph.secrets.yaml").read_text())
    assert "hunter2" not in text
    assert Path(os.environ["STACKWIRE_KEY_FILE"]).stat().st_mode & 0o777 == 0o600


def test_a_value_comes_from_a_prompt_and_never_from_the_arguments(project):
    refused = stackwire("secret", "set", "token", "hunter2", cwd=project.write().folder, status=2)
    assert "hunter2" not in refused.err
    with AtTerminal("secret", "set", project.folder, "token") as prompt:
        prompt.answer("Value: ", "hunter2\n")
        prompt.answer("confirmation: ", "hunter2\n")
        assert (prompt.finish(), "hunter2" in prompt.text) == (0, False)
    assert project("secret get", "token").out == "hunter2"


def test_recipients_come_and_go(project, tmp_path):
    other = {"STACKWIRE_KEY_FILE": str(tmp_path / "other.txt")}
    public = stackwire("secret", "key", env=other).out.strip()
    project.write()("secret set", "token", stdin="hunter2")
    assert "add-recipient" in project("secret get", "token", env=other, status=1).err
    project("secret add-recipient", public)
    from_ci = {
        "STACKWIRE_KEY": (tmp_path / "other.txt").read_text(),
        "STACKWIRE_KEY_FILE": "/nowhere",
    }
    assert project("secret get", "token", env=from_ci).out == "hunter2"
    project("secret rm-recipient", public)
    project("secret get", "token", env=other, status=1)
    [last] = project("secret recipients", "--json").json["recipients"]
    assert "last recipient" in project("secret rm-recipient", last, status=2).err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("format: 2\n", "Upgrade"),
        ("<<<<<<< HEAD\n", "merge conflict"),
        ("", "not a valid secrets file"),
        ("format: 1\nrecipients: []\nsecrets: {t: a, t: b}", "'t' twice"),
    ],
)
def test_a_secrets_file_that_cannot_be_read_is_never_overwritten(project, text, words):
    (project.write().folder / "graph.secrets.yaml").write_text(text)
    assert words in project("secret set", "a", stdin="b", status=None).err
    assert words in project("check", status=None).err
    assert (project.folder / "graph.secrets.yaml").read_text() == text


@pytest.mark.cluster
def test_every_missing_secret_is_named_before_anything_starts(project):
    project.write(
        a=password(given={"secret": "x"}),
        b=password(given={"env": "UNSET"}),
        c=password(given={"file": "gone"}),
        d=note(),
    )
    said = project.run(status=2).err
    assert all(
        words in said for words in ("secret set x", "UNSET is not set", "gone cannot be read")
    )
    assert project.journal() == []


@pytest.mark.cluster
def test_a_generated_secret_is_made_once_and_flows_along_wires(project):
    def values():
        return {
            name: each["password"]["value"]
            for name, each in project.outputs("--show-secrets").items()
        }

    project.write(a=password(), b=password("a"), other=password()).run()
    first = values()
    assert first["a"] == first["b"] != first["other"]
    project.write(a=password(fail=True), b=password("a"), other=password()).run(status=1)
    assert project.write(a=password(note="x"), b=password("a"), other=password()).run().changed == {
        "a": "update"
    }
    assert values() == first
    assert project.outputs()["b"]["password"]["value"] == "[secret]"


@pytest.mark.cluster
def test_a_lost_key_gives_a_clear_message_and_harms_nothing(project, tmp_path):
    project.write(a=password()).run()
    passphrase = project("secret passphrase").out
    before = project.write(a=password(note="changed")).files()
    lost = {"STACKWIRE_KEY_FILE": str(tmp_path / "lost.txt")}
    for command in (project.run, project.destroy, project.preview):
        assert "lost.txt) is missing" in command(env=lost, status=1).err
    assert project("status", "--json", env=lost).steps["a"]["state"] == "deployed"
    assert project.files() == before
    assert not (tmp_path / "lost.txt").exists()

    (project.folder / "graph.secrets.yaml").unlink()
    assert "Restore that file" in project.run(env=lost, status=1).err
    assert project.run().changed == {"a": "update"}
    assert project("secret passphrase").out == passphrase


def test_a_planted_secret_is_found_nowhere(app, cluster, tmp_path, monkeypatch):
    planted = f"planted-{token_hex(8)}"
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    (tmp_path / "plain").write_text(planted + "\n")
    app.write()("secret set", "token", stdin=planted)
    app.write(
        a=password(given={"secret": "token"}),
        b=password("a"),
        careless=password(given={"file": str(tmp_path / "plain")}, fail=True),
        web=web(
            command=["sh", "-c", "echo $TOKEN; exit 1"],
            env={"TOKEN": {"secret": "token"}},
            patience=3,
        ),
    )
    seen = set()
    marks = set()

    def files():
        # Folders come and go while the run lasts: `os.walk` passes over those, and `rglob` raises.
        folders = (*os.walk(app.folder), *os.walk(temporary))
        for path in (Path(folder, name) for folder, _, names in folders for name in names):
            try:
                yield b"" if path.is_symlink() or not path.is_file() else path.read_bytes()
            except OSError:
                continue

    run = app.start("run-graph")
    while run.poll() is None:
        running = app.processes()
        seen |= {repr(each.info["cmdline"]) for each in running}
        seen |= {content.decode(errors="replace") for content in files()}
        marks |= {each.info["environ"].get("STACKWIRE_RUN") for each in running}
    seen |= set(run.communicate())
    for command in (
        ["preview"],
        ["preview", "--force", "--json"],
        ["status"],
        ["outputs"],
        ["drift"],
        ["logs", "a", "--run"],
    ):
        result = app(*command, status=None)
        seen |= {result.out, result.err}
    seen |= {content.decode(errors="replace") for content in files()}

    everything = "\n".join(seen)
    assert all(
        sign in everything
        for sign in ("--client=", "printing [secret]", "cannot use [secret]", "me:[secret]@db")
    )
    assert app.get("secret", "web-env")["data"] == {
        "web.TOKEN": b64encode(planted.encode()).decode()
    }
    client_key = cluster.config()["users"][0]["user"]["client-key-data"]
    for secret in (
        planted,
        b64encode(planted.encode()).decode(),
        client_key[40:100],
        app("secret passphrase").out.strip(),
    ):
        assert secret not in everything
    assert list(temporary.iterdir()) == []
    assert [run_folder(mark).exists() for mark in marks if mark] == [False]


def test_a_recipient_is_added_to_every_environment_and_removed_from_each(project, tmp_path):
    other = {"STACKWIRE_KEY_FILE": str(tmp_path / "other.txt")}
    public = stackwire("secret", "key", env=other).out.strip()
    project.write({"format": 2, "environments": {"prod": {}, "pr-*": {}}})
    project("secret set", "token", "--env=pr-7", stdin="hunter2")
    project("secret add-recipient", public, "--env=*")
    files = list(project.folder.glob("*.secrets.yaml"))
    assert [public in file.read_text() for file in files] == [True] * 4
    assert project("secret get", "token", "--env=pr-7", env=other).out == "hunter2"
    assert "pr-7.secrets.yaml: token" in project("secret rm-recipient", public, "--env=*").out
    assert not any(public in yaml.safe_load(file.read_text())["recipients"] for file in files)
    assert "no environment pattern '*'" in project("secret list", "--env=*", status=2).err
