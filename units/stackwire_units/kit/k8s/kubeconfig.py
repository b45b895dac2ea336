"""Reads one context of a kubeconfig as kubectl does, and authenticates as its user."""

import json
import os
import ssl
import subprocess
import tempfile
from base64 import b64decode, b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from stackwire import Invalid, Secret, StackwireError, suggest
from stackwire.document.files import TextError, private_files, read_text
from stackwire.document.nodes import find_common_mistake

Entry = dict[str, Any]
_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
_BASE64_PREFIX = "YXBpVmVyc2lvb"  # "apiVersion"
_PLUGIN_SECONDS = 120


@dataclass(frozen=True, repr=False)
class Kubeconfig:
    """One context of a kubeconfig, with its cluster and user entries."""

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
        """Return the text of a kubeconfig file that has only this context."""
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
    """Read one context from a kubeconfig file, a secret, or by default kubectl's own files.

    If several files define the same name, the first file wins. Paths in a file are relative to that
    file.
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
                else "Check that the kubeconfig is the right file."
            )
            raise Invalid(f"the kubeconfig has no {kind} {name!r}", remedy)
        return entries[kind][str(name)]

    if not (context or entries["context"]):
        raise Invalid(
            "the kubeconfig has no contexts", "Check that the kubeconfig is the right file."
        )
    if not context:
        raise Invalid(
            "the kubeconfig has no current context", "Set `context` in the instance's args."
        )
    chosen, _ = entry("context", context)
    cluster = _with_files_inlined(*entry("cluster", chosen.get("cluster", "")))
    if not cluster.get("server"):
        raise Invalid(
            f"the cluster of the context {context!r} has no server", "Repair the kubeconfig."
        )
    user = _with_files_inlined(*entry("user", chosen["user"])) if chosen.get("user") else {}
    return Kubeconfig(str(context), str(chosen.get("namespace") or "default"), cluster, user)


def authenticate(config: Kubeconfig) -> tuple[list[tuple[str, str]], ssl.SSLContext]:
    user = config.user
    issued = _run_plugin(config) if "exec" in user else {}
    headers = [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    if "as" in user:
        headers.append(("Impersonate-User", user["as"]))
    oidc = user.get("auth-provider", {}).get("config") or {}
    if token := user.get("token") or issued.get("token") or oidc.get("id-token"):
        headers.append(("Authorization", f"Bearer {str(token).strip()}"))
    elif "username" in user:
        pair = f"{user['username']}:{user.get('password', '')}"
        headers.append(("Authorization", f"Basic {b64encode(pair.encode()).decode()}"))
    try:
        return headers, _tls_context(config, issued)
    except (ssl.SSLError, ValueError):
        cause = f"a certificate or key of the context '{config.context}' is not valid"
        raise StackwireError(cause, "Get a fresh kubeconfig.") from None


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
    except TextError as error:
        raise Invalid(f"the kubeconfig {file} {error.cause}", error.remedy) from None


def _parse(text: str, origin: str) -> Entry:
    # The YAML parser's messages are not passed on, since they quote the text, which is secret.
    broken_line = 0
    try:
        document = _json_or_yaml(text) or {}
        items = [
            (item, kind)
            for section, kind in _SECTIONS.items()
            for item in document.get(section) or ()
        ]
        is_well_formed = all(
            "name" in item and isinstance(item.get(kind) or {}, dict) for item, kind in items
        )
        if is_well_formed and not any(key != key.strip() for key in document):
            return dict(json.loads(json.dumps(document, default=str)))
    except yaml.MarkedYAMLError as error:
        broken_line = error.problem_mark.line + 1 if error.problem_mark else 0
    except (yaml.YAMLError, AttributeError, TypeError, ValueError, RecursionError):
        pass
    if mistake := find_common_mistake(text):
        raise Invalid(f"{origin}, line {mistake.line}: {mistake.cause}", mistake.remedy)
    if text.startswith(_BASE64_PREFIX):
        raise Invalid(f"{origin} is in base64", "Decode it first, with `base64 -d`.")
    cause = (
        f"{origin}, line {broken_line}: this is not valid YAML"
        if broken_line
        else f"{origin} is not a kubeconfig"
    )
    raise Invalid(cause, "Run `kubectl config view` on the file for details.")


def _json_or_yaml(text: str) -> Any:
    # Each worker parses the JSON of `Kubeconfig.text`, for which PyYAML is a hundred times slower.
    try:
        return json.loads(text)
    except ValueError:
        return yaml.safe_load(text)


def _with_files_inlined(entry: Entry, base: Path) -> Entry:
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


def _tls_context(config: Kubeconfig, issued: dict[str, Any]) -> ssl.SSLContext:
    def decoded(entry: dict[str, Any], key: str) -> str:
        return b64decode(entry.get(key, "")).decode()

    context = ssl.create_default_context(
        cadata=decoded(config.cluster, "certificate-authority-data") or None
    )
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if config.cluster.get("insecure-skip-tls-verify"):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    certificate = decoded(config.user, "client-certificate-data") or issued.get(
        "clientCertificateData"
    )
    key = decoded(config.user, "client-key-data") or issued.get("clientKeyData")
    if certificate:
        # OpenSSL loads a private key only from a file.
        with (
            tempfile.TemporaryDirectory() as folder,
            private_files(Path(folder), {"pem": f"{certificate}\n{key}"}),
        ):
            context.load_cert_chain(Path(folder, "pem"), password="")
    return context


def _run_plugin(config: Kubeconfig) -> dict[str, Any]:
    plugin = config.user["exec"]
    spec: dict[str, Any] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        extensions = {
            extension["name"]: extension["extension"]
            for extension in config.cluster.get("extensions") or ()
        }
        spec["cluster"] = config.cluster | {
            "config": extensions.get("client.authentication.k8s.io/exec")
        }
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    env = {variable["name"]: str(variable["value"]) for variable in plugin.get("env") or ()}
    inherited = {name: value for name, value in os.environ.items() if name != "STACKWIRE_KEY"}
    name = f"the credential plug-in {plugin.get('command')}"
    try:
        done = subprocess.run(
            [plugin.get("command", ""), *map(str, plugin.get("args") or ())],
            env=inherited | env | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_PLUGIN_SECONDS,
        )
        if done.returncode:
            raise StackwireError(
                f"{name} failed: {done.stderr.strip()[-500:]}", "Log in again, then retry."
            )
        return dict(json.loads(done.stdout)["status"])
    except OSError as error:
        raise StackwireError(
            f"{name} cannot be run: {error.strerror}",
            plugin.get("installHint") or "Install the plug-in.",
        ) from None
    except (subprocess.TimeoutExpired, ValueError, KeyError, TypeError):
        raise StackwireError(
            f"{name} gave no credential", "Log in with kubectl first, then retry."
        ) from None
