"""Kubeconfigs are read as the real kubectl reads them."""

import json
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest
import yaml

from stackwire import Invalid, Secret
from stackwire_engine.tools.catalogue import KUBECTL
from stackwire_units.kit.k8s.kubeconfig import load_kubeconfig


def document(*names, current=None, server="https://{}.test", **cluster):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": current or "",
        "clusters": [
            {"name": name, "cluster": {"server": server.format(name), **cluster}} for name in names
        ],
        "users": [{"name": name, "user": {"token": f"token-{name}"}} for name in names],
        "contexts": [
            {"name": name, "context": {"cluster": name, "user": name, "namespace": name}}
            for name in names
        ],
    }


SAVED = yaml.safe_dump(document("hunter2"))


@pytest.fixture
def listed(tmp_path, monkeypatch):
    def listed(*documents):
        files = [tmp_path / str(index) / "config" for index in range(len(documents))]
        for file, content in zip(files, documents, strict=True):
            file.parent.mkdir()
            (file.parent / "ca.pem").write_text(f"authority {file.parent.name}")
            file.write_text(yaml.safe_dump(content))
        monkeypatch.setenv("KUBECONFIG", ":".join([str(tmp_path / "absent"), *map(str, files), ""]))

    return listed


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("documents", "context", "server"),
    [
        ([document("a", "b", current="b")], None, "https://b.test"),
        ([document("a", "b", current="b")], "a", "https://a.test"),
        (
            [document("a"), document("a", "b", current="a", server="https://late.test")],
            None,
            "https://a.test",
        ),
        ([document("a", current="b"), document("b", "c", current="c")], None, "https://b.test"),
        (
            [document("a"), document("b", current="b", **{"certificate-authority": "ca.pem"})],
            None,
            "https://b.test",
        ),
        (
            [document("a", current="a", server="https://[::1]/k8s/c-1")],
            None,
            "https://[::1]/k8s/c-1",
        ),
    ],
    ids=["current", "named", "first-wins", "across-files", "relative-path", "path-kept"],
)
def test_agrees_with_kubectl(listed, documents, context, server):
    listed(*documents)
    view = [
        KUBECTL.ensure(print).path,
        "config",
        "view",
        "--flatten",
        "--minify",
        "-ojson",
        f"--context={context or ''}",
    ]
    theirs = json.loads(subprocess.run(view, capture_output=True, check=True).stdout)
    ours = load_kubeconfig(None, context, Path("/"))
    assert ours.server == server
    assert (ours.cluster, ours.user) == (
        theirs["clusters"][0]["cluster"],
        theirs["users"][0]["user"],
    )
    assert ours.namespace == theirs["contexts"][0]["context"]["namespace"]


@pytest.mark.parametrize(
    ("text", "context", "words"),
    [
        (json.dumps(document("a", "b")), None, "has no current context"),
        ("", None, "has no contexts"),
        (json.dumps(document("production")), "prodution", "Did you mean 'production'?"),
        ("token: hunter2: [", None, "line 1: this is not valid YAML"),
        ("kind: Config\ntoken: *hunter2", None, "line 2: this is not valid YAML"),
        ("hunter2", None, "is not a kubeconfig"),
        ("[" * 5000, None, "is not a kubeconfig"),
        (SAVED.replace("    ", "\t"), "hunter2", "line 4: the line is indented with a tab"),
        (
            SAVED.replace("    ", "\xa0" * 4),
            "hunter2",
            "line 4: the line is indented with a non-breaking space",
        ),
        (SAVED.replace(": ", ":\xa0"), "hunter2", "line 1: a non-breaking space follows the colon"),
        (f"```yaml\n{SAVED}```", "hunter2", "line 1: this line is a Markdown fence"),
        (b64encode(SAVED.encode()).decode(), "hunter2", "is in base64"),
        (json.dumps(document("a", **{"certificate-authority": "gone.pem"})), "a", "gone.pem"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_says_what_is_wrong_and_quotes_nothing(text, context, words):
    with pytest.raises(Invalid) as caught:
        load_kubeconfig(Secret(text), context, Path())
    assert words in str(caught.value)
    assert "hunter2" not in str(caught.value)
