"""Who a kubeconfig's user is to the server: headers and a client certificate, perhaps from a
plug-in.
"""

import json
import os
import ssl
import subprocess
import tempfile
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

from stackwire import StackwireError
from stackwire.document.private_files import private_files
from stackwire_units.kit.k8s.access.kubeconfig import Kubeconfig

_PLUGIN_SECONDS = 120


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
        return headers, _tls(config, issued)
    except (ssl.SSLError, ValueError):
        cause = f"a certificate or key of the context '{config.context}' is not valid"
        raise StackwireError(cause, "Get a fresh kubeconfig.") from None


def _tls(config: Kubeconfig, issued: dict[str, Any]) -> ssl.SSLContext:
    def decoded(entry: dict[str, Any], key: str) -> str:
        return b64decode(entry.get(key, "")).decode()

    context = ssl.create_default_context(
        cadata=decoded(config.cluster, "certificate-authority-data") or None
    )
    context.verify_flags &= (
        ~ssl.VERIFY_X509_STRICT
    )  # Go does not ask this of a cluster's certificates.
    context.verify_flags |= (
        ssl.VERIFY_X509_PARTIAL_CHAIN
    )  # Nor that the authority which it is given be a root.
    if config.cluster.get("insecure-skip-tls-verify"):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    certificate = decoded(config.user, "client-certificate-data") or issued.get(
        "clientCertificateData"
    )
    key = decoded(config.user, "client-key-data") or issued.get("clientKeyData")
    if certificate:
        # OpenSSL takes a key only from a path.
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
            each["name"]: each["extension"] for each in config.cluster.get("extensions") or ()
        }
        spec["cluster"] = config.cluster | {
            "config": extensions.get("client.authentication.k8s.io/exec")
        }
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    env = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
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
            f"{name} cannot be run: {error.strerror}", plugin.get("installHint") or "Install it."
        ) from None
    except (subprocess.TimeoutExpired, ValueError, KeyError, TypeError):
        raise StackwireError(
            f"{name} gave no credential", "Log in with kubectl first, then retry."
        ) from None
