"""Reads kubeconfigs as kubectl does, down to one self-contained context."""

import json
import os
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from stackwire import Invalid, Secret, suggest
from stackwire.document.files import BadText, read_text
from stackwire.document.slips import find_slip

Entry = dict[str, Any]
_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
_IN_BASE64 = "YXBpVmVyc2lvb"  # "apiVersion"


@dataclass(frozen=True, repr=False)
class Kubeconfig:
    """One context of a kubeconfig, with all that it names."""

    context: str
    namespace: str
    cluster: Entry
    user: Entry

    @property
    def server(self) -> str:
        """The API server's URL."""
        server = str(self.cluster["server"]).rstrip("/")
        return server if "://" in server else f"https://{server}"

    def text(self) -> str:
        """Return a kubeconfig file that holds this context alone."""
        context = {"cluster": "cluster", "user": "user", "namespace": self.namespace}
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": self.context,
                "contexts": [{"name": self.context, "context": context}],
                "clusters": [{"name": "cluster", "cluster": self.cluster}],
                "users": [{"name": "user", "user": self.user}],
            }
        )


def load_kubeconfig(source: Path | Secret | None, context: str | None, folder: Path) -> Kubeconfig:
    """Read one context of a kubeconfig: a file, a secret, or by default kubectl's.

    Of several files, the first to name a thing wins. Paths are relative to the file that holds
    them.
    """
    if isinstance(source, Secret):
        documents = [(_parse(source.reveal(), "the kubeconfig secret"), folder)]
    else:
        files = [folder / source.expanduser()] if source else _default_files()
        documents = [(_parse(_read(file), str(file)), file.absolute().parent) for file in files]
    entries: dict[str, dict[str, tuple[Entry, Path]]] = {kind: {} for kind in _SECTIONS.values()}
    for document, base in documents:
        context = context or document.get("current-context")
        for section, kind in _SECTIONS.items():
            for item in document.get(section) or ():
                entries[kind].setdefault(str(item["name"]), (item.get(kind) or {}, base))

    def entry(kind: str, name: object) -> tuple[Entry, Path]:
        if str(name) not in entries[kind]:
            remedy = (
                suggest(str(name), entries[kind])
                if entries[kind]
                else "Check that it is the right file."
            )
            raise Invalid(f"the kubeconfig has no {kind} {name!r}", remedy)
        return entries[kind][str(name)]

    if not (context or entries["context"]):
        raise Invalid("the kubeconfig has no contexts", "Check that it is the right file.")
    if not context:
        raise Invalid(
            "the kubeconfig has no current context", "Set `context` in the instance's args."
        )
    chosen, _ = entry("context", context)
    cluster = _flattened(*entry("cluster", chosen.get("cluster", "")))
    if not cluster.get("server"):
        raise Invalid(
            f"the cluster of the context {context!r} has no server", "Repair the kubeconfig."
        )
    user = _flattened(*entry("user", chosen["user"])) if chosen.get("user") else {}
    return Kubeconfig(str(context), str(chosen.get("namespace") or "default"), cluster, user)


def _default_files() -> list[Path]:
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    wanted = listed or [Path.home() / ".kube" / "config"]
    if files := [file for file in wanted if file.exists()]:
        return files
    raise Invalid(
        f"there is no kubeconfig at {' or '.join(map(str, wanted))}",
        "Set `kubeconfig` in the instance's args, or try the graph with --sandbox.",
    )


def _read(file: Path) -> str:
    try:
        return read_text(file).text
    except BadText as error:
        raise Invalid(f"the kubeconfig {file} {error.cause}", error.remedy) from None


def _parse(text: str, origin: str) -> Entry:
    # The parser's own messages quote the text, which is secret.
    broken_line = 0
    try:
        document = yaml.safe_load(text) or {}
        items = [
            (item, kind)
            for section, kind in _SECTIONS.items()
            for item in document.get(section) or ()
        ]
        is_whole = all(
            "name" in item and isinstance(item.get(kind) or {}, dict) for item, kind in items
        )
        if is_whole and not any(key != key.strip() for key in document):
            return dict(json.loads(json.dumps(document, default=str)))
    except yaml.MarkedYAMLError as error:
        broken_line = error.problem_mark.line + 1 if error.problem_mark else 0
    except (yaml.YAMLError, AttributeError, TypeError, ValueError, RecursionError):
        pass
    if slip := find_slip(text):
        raise Invalid(f"{origin}, line {slip.line}: {slip.cause}", slip.remedy)
    if text.startswith(_IN_BASE64):
        raise Invalid(f"{origin} is in base64", "Decode it first, with `base64 -d`.")
    cause = (
        f"{origin}, line {broken_line}: this is not valid YAML"
        if broken_line
        else f"{origin} is not a kubeconfig"
    )
    raise Invalid(cause, "`kubectl config view` says what is wrong with it.")


def _flattened(entry: Entry, base: Path) -> Entry:
    flat = {key: value for key, value in entry.items() if value not in (None, "")}
    try:
        for key in ("certificate-authority", "client-certificate", "client-key"):
            if (name := flat.pop(key, None)) and f"{key}-data" not in flat:
                flat[f"{key}-data"] = b64encode((base / name).read_bytes()).decode()
        if name := flat.pop("tokenFile", None):
            flat["token"] = (base / name).read_text().strip()
    except OSError as error:
        cause = f"{error.filename}, which the kubeconfig names, cannot be read: {error.strerror}"
        raise Invalid(cause, "Repair the kubeconfig.") from None
    if os.sep in (command := flat.get("exec", {}).get("command", "")):
        flat["exec"] = flat["exec"] | {"command": str(base / command)}
    return flat
