"""A small Kubernetes client. The official one takes two seconds to import."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from stackwire import Credential, Deferred, Secret, StackwireError
from stackwire._errors import Busy, Throttled
from stackwire.k8s.kinds import CLUSTER_WIDE_KINDS
from stackwire_units.k8s.access.identity import authenticate
from stackwire_units.k8s.access.kubeconfig import Kubeconfig, load_kubeconfig
from stackwire_units.k8s.access.proxies import ambient_proxy, pool_through

Live = dict[str, Any]
"""An object as the server has it."""

_TIMEOUT = urllib3.Timeout(connect=5, read=20)
_RETRIES = urllib3.Retry(
    total=None,
    connect=2,
    read=2,
    other=2,
    status=8,
    redirect=0,
    backoff_factor=0.1,
    backoff_max=2,
    backoff_jitter=0.1,
    status_forcelist=(429, 502, 503, 504),
    allowed_methods=None,
    raise_on_status=False,
)
# A create that may have got through is not sent twice.
_NO_SECOND_CREATE = _RETRIES.new(allowed_methods=("GET",))
_DRY_RUN = {"dryRun": "All"}


class Forbidden(StackwireError):
    """The user is known to the cluster, and may not do this."""


class Conflict(Busy):
    """The object exists already, or has changed since it was read."""


class Rejected(StackwireError):
    """The cluster holds the request to be invalid."""

    faults: Sequence[Live] = ()
    """Each with the `field` at fault, and a `message`."""


class Api:
    def __init__(self, config: Kubeconfig) -> None:
        self._config = config
        self._kinds: dict[str, dict[str, Live]] = {}
        self._connect()

    def get(self, path: str, **query: str) -> Live | None:
        """None if there is no such thing."""
        return self._parsed(self._request("GET", path, query))

    def items(self, path: str, **query: str) -> list[Live]:
        return (self.get(path, **query) or {}).get("items") or []

    def text(self, path: str, **query: str) -> str:
        return (self._request("GET", path, query) or b"").decode(errors="replace")

    def delete(self, path: str) -> None:
        self._request("DELETE", path, {"propagationPolicy": "Background"})

    def create(self, path: str, fields: Live) -> None:
        self._request("POST", path, {}, ("json", fields), retries=_NO_SECOND_CREATE)

    def apply(self, path: str, fields: Live, manager: str) -> None:
        self._request(
            "PATCH", path, {"fieldManager": manager, "force": "true"}, ("apply-patch+yaml", fields)
        )

    def edit(self, path: str, operations: list[Live]) -> None:
        self._request("PATCH", path, {}, ("json-patch+json", operations))

    def merge(self, path: str, fields: Live, manager: str) -> Live | None:
        return self._parsed(
            self._request("PATCH", path, {"fieldManager": manager}, ("merge-patch+json", fields))
        )

    def try_apply(self, path: str, fields: Live, manager: str) -> Live | None:
        """What `apply` would make of the object. Like the next two, it is a dry run."""
        query = _DRY_RUN | {"fieldManager": manager, "force": "true"}
        return self._parsed(self._request("PATCH", path, query, ("apply-patch+yaml", fields)))

    def try_replace(self, path: str, fields: Live) -> Live | None:
        return self._parsed(self._request("PUT", path, _DRY_RUN, ("json", fields)))

    def try_create(self, path: str, fields: Live) -> None:
        self._request("POST", path, _DRY_RUN, ("json", fields))

    def path(self, api_version: str, kind: str, namespace: str | None, name: str = "") -> str:
        resource = self.resource(api_version, kind)
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{_root(api_version)}{scope}/{resource['name']}/{quote(name, safe='')}".rstrip("/")

    def resource(self, api_version: str, kind: str) -> Live:
        if kind not in self._kinds.get(api_version, {}) and kind not in self.kinds(api_version):
            raise Deferred(
                f"the cluster does not serve {kind} in {api_version}",
                "Install its CRD, with this version. If an instance does that, wire this one to run after it.",
            )
        return self._kinds[api_version][kind]

    def kinds(self, api_version: str) -> dict[str, Live]:
        """The resources that the cluster serves now in that version, by kind."""
        listed = (self.get(_root(api_version)) or {}).get("resources", [])
        self._kinds[api_version] = {
            each["kind"]: each for each in listed if "/" not in each["name"]
        }
        return self._kinds[api_version]

    def _parsed(self, body: bytes | None) -> Live | None:
        try:
            return None if body is None else dict(json.loads(body))
        except (ValueError, TypeError):
            raise StackwireError(
                f"{self._config.server} is not a Kubernetes API", "Check the kubeconfig."
            ) from None

    def _connect(self) -> None:
        headers, tls = authenticate(self._config)
        self._headers = urllib3.HTTPHeaderDict(headers)
        options: dict[str, Any] = {"timeout": _TIMEOUT, "maxsize": 4}
        if self._config.server.startswith("https"):
            options |= {"ssl_context": tls, "cert_reqs": tls.verify_mode}
            options["server_hostname"] = self._config.cluster.get("tls-server-name")
            if not tls.check_hostname:
                urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        proxy = self._config.cluster.get("proxy-url") or ambient_proxy(self._config.server)
        self._pool = pool_through(proxy, options)

    def _request(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        content: tuple[str, Any] | None = None,
        *,
        retries: urllib3.Retry = _RETRIES,
        may_log_in_again: bool = True,
    ) -> bytes | None:
        server = self._config.server
        headers = self._headers | ({"Content-Type": f"application/{content[0]}"} if content else {})
        body = json.dumps(content[1]) if content else None
        try:
            url = f"{server}{path}?{urlencode(query)}"
            response = self._pool.request(method, url, body=body, headers=headers, retries=retries)
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", None) or error
            cause = f"the cluster at {server} cannot be reached: {reason.__cause__ or reason}"
            raise StackwireError(
                cause, "Check the network and the kubeconfig, then run again."
            ) from None
        if response.status == 401 and may_log_in_again and "exec" in self._config.user:
            self._connect()
            return self._request(
                method, path, query, content, retries=retries, may_log_in_again=False
            )
        if response.status == 401:
            cause = f"the cluster at {server} does not accept the credentials of the context '{self._config.context}'"
            raise StackwireError(cause, "They may have expired: log in again.")
        if response.status == 403:
            raise Forbidden(
                _message(response.data), "Ask the cluster's administrator for that permission."
            )
        if response.status >= 300 and response.status != 404:
            raise _refusal(server, response)
        if response.status == 404 and not _is_from_api_server(response):
            raise StackwireError(
                f"{server} answered 404, and not as Kubernetes does", "Check the server's address."
            )
        return None if response.status == 404 else response.data


class _Unmade(Api):
    """In a preview, a cluster that the run is going to make. It holds nothing so far."""

    def __init__(self) -> None:
        self._kinds = {}

    def get(self, path: str, **query: str) -> None:
        return None

    def resource(self, api_version: str, kind: str) -> Live:
        return {"name": kind, "namespaced": kind not in CLUSTER_WIDE_KINDS}


def api_for(kubeconfig: Credential) -> Api:
    return api_with(kubeconfig.read()) if kubeconfig.is_issued else _Unmade()


@lru_cache(maxsize=8)
def api_with(kubeconfig: str) -> Api:
    # One client for all of a program's objects: a credential plug-in can take a second.
    return Api(load_kubeconfig(Secret(kubeconfig), None, Path()))


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _is_from_api_server(response: urllib3.BaseHTTPResponse) -> bool:
    """A 404 from a proxy in front of a cluster that is down must not be taken for 'the object is gone'."""
    return "Audit-Id" in response.headers or b'"kind":"Status"' in response.data.replace(b" ", b"")


def _message(body: bytes) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(body)["message"])
    return body[:200].decode(errors="replace")


def _refusal(server: str, response: urllib3.BaseHTTPResponse) -> StackwireError:
    message = _message(response.data)
    cause = f"the cluster at {server} answered {response.status}: {message}"
    if response.status == 429:
        return Throttled(cause, "Run again when it is less busy, or with a lower --parallel.")
    if response.status == 409:
        return Conflict(cause, "Run again.")
    # An apply that does not fit the schema is reported as the server's own fault.
    if response.status in (400, 422) or "failed to create typed patch object" in message:
        rejected = Rejected(f"the cluster refuses it: {message}")
        with suppress(ValueError, KeyError, TypeError):
            rejected.faults = json.loads(response.data)["details"]["causes"]
        return rejected
    return StackwireError(cause)
