"""A small Kubernetes client, over urllib3.

No library takes its place. The official client, kr8s and lightkube all write a kubeconfig's private
key to a plain temporary file, and lightkube also refuses v1 credential plug-ins.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from stackwire import Busy, Credential, Deferred, Secret, StackwireError
from stackwire.kit.kinds import CLUSTER_WIDE_KINDS
from stackwire_units.kit.k8s.access.authentication import authenticate
from stackwire_units.kit.k8s.access.kubeconfig import Kubeconfig, load_kubeconfig
from stackwire_units.kit.k8s.access.proxies import ambient_proxy, pool_through
from stackwire_units.kit.k8s.access.refusals import (
    Forbidden,
    is_from_api_server,
    message_in,
    refusal_in,
)

Live = dict[str, Any]
"""An object as the server has it."""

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
_SECONDS_OF_SILENCE = 24 * 3600
_DRY_RUN = {"dryRun": "All"}


class Api:
    """A cluster's REST API, by path. Objects that a unit owns are made through `Objects`."""

    def __init__(self, config: Kubeconfig) -> None:
        self._config = config
        self._kinds: dict[str, dict[str, Live]] = {}
        self._connect()

    def get(self, path: str, **query: str) -> Live | None:
        """Return an object or a listing, or None if there is no such thing."""
        return self._parsed(self._request("GET", path, query))

    def items(self, path: str, **query: str) -> list[Live]:
        """Return the objects of a collection."""
        return (self.get(path, **query) or {}).get("items") or []

    def text(self, path: str, **query: str) -> str:
        """Return an answer that is not JSON, such as a pod's log."""
        return (self._request("GET", path, query) or b"").decode(errors="replace")

    def changes(self, path: str, seconds: int, **query: str) -> Iterator[tuple[str, Live]]:
        """Watch a collection for that long, and yield each change as it comes.

        A change is `ADDED`, `MODIFIED`, `DELETED` or `ERROR`, with its object.
        """
        query |= {"watch": "true", "timeoutSeconds": str(seconds)}
        response = self._send("GET", path, query, streams_for=seconds)
        if response is None:
            return
        try:
            for line in response:
                event = json.loads(line)
                yield event["type"], event["object"]
        except urllib3.exceptions.HTTPError as error:
            raise Busy(f"the watch of {path} broke off: {error}", "Run again.") from None
        finally:
            response.close()

    def stream(self, path: str, accept: str = "", **query: str) -> urllib3.BaseHTTPResponse | None:
        """Return an answer that is read as it comes, and that another thread may shut down."""
        return self._send("GET", path, query, streams_for=_SECONDS_OF_SILENCE, accept=accept)

    def ping(self, seconds: float) -> None:
        """Raise unless the server answers within that time."""
        self._send("GET", "/version", {}, retries=urllib3.Retry(0), seconds=seconds)

    def delete(self, path: str, *, dependents_first: bool = False) -> None:
        """Delete an object, if it is there. Its dependents follow, unless they are to go first."""
        policy = "Foreground" if dependents_first else "Background"
        self._request("DELETE", path, {"propagationPolicy": policy})

    def create(self, path: str, fields: Live) -> None:
        """Add an object to a collection."""
        self._request("POST", path, {}, ("json", fields), retries=_NO_SECOND_CREATE)

    def apply(self, path: str, fields: Live, manager: str) -> None:
        """Apply fields on the server's side, and take them from any other manager."""
        self._request(
            "PATCH", path, {"fieldManager": manager, "force": "true"}, ("apply-patch+yaml", fields)
        )

    def edit(self, path: str, operations: list[Live]) -> None:
        """Send a JSON patch."""
        self._request("PATCH", path, {}, ("json-patch+json", operations))

    def merge(self, path: str, fields: Live, manager: str) -> Live | None:
        """Send a merge patch, and return the result."""
        return self._parsed(
            self._request("PATCH", path, {"fieldManager": manager}, ("merge-patch+json", fields))
        )

    def try_apply(self, path: str, fields: Live, manager: str) -> Live | None:
        """Return what `apply` would make of the object, in a dry run."""
        query = _DRY_RUN | {"fieldManager": manager, "force": "true"}
        return self._parsed(self._request("PATCH", path, query, ("apply-patch+yaml", fields)))

    def try_replace(self, path: str, fields: Live) -> Live | None:
        """Return what replacing the object would make of it, in a dry run."""
        return self._parsed(self._request("PUT", path, _DRY_RUN, ("json", fields)))

    def try_create(self, path: str, fields: Live) -> None:
        """Raise if `create` would, in a dry run."""
        self._request("POST", path, _DRY_RUN, ("json", fields))

    def path(self, api_version: str, kind: str, namespace: str | None, name: str = "") -> str:
        """Return an object's path, or without a name its collection's."""
        resource = self.resource(api_version, kind)
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{_root(api_version)}{scope}/{resource['name']}/{quote(name, safe='')}".rstrip("/")

    def resource(self, api_version: str, kind: str) -> Live:
        """Return how the cluster serves a kind. Raises `Deferred` if it does not."""
        if kind not in self._kinds.get(api_version, {}) and kind not in self.kinds(api_version):
            raise Deferred(
                f"the cluster does not serve {kind} in {api_version}",
                "Install its CRD, with this version. If an instance does that, "
                "wire this one to run after it.",
            )
        return self._kinds[api_version][kind]

    def kinds(self, api_version: str) -> dict[str, Live]:
        """Return the resources that the cluster serves now in that version, by kind."""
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
        options: dict[str, Any] = {"maxsize": 32}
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
    ) -> bytes | None:
        response = self._send(method, path, query, content, retries=retries)
        return None if response is None else response.data

    def _send(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        content: tuple[str, Any] | None = None,
        *,
        retries: urllib3.Retry = _RETRIES,
        streams_for: int = 0,
        accept: str = "",
        seconds: float = 20,
        may_log_in_again: bool = True,
    ) -> urllib3.BaseHTTPResponse | None:
        server = self._config.server
        headers = self._headers | ({"Content-Type": f"application/{content[0]}"} if content else {})
        headers |= {"Accept": accept} if accept else {}
        body = json.dumps(content[1]) if content else None
        try:
            url = f"{server}{path}?{urlencode(query)}"
            response = self._pool.request(
                method,
                url,
                body=body,
                headers=headers,
                retries=retries,
                timeout=urllib3.Timeout(connect=min(5, seconds), read=seconds + streams_for),
                preload_content=not streams_for,
            )
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", None) or error
            cause = f"the cluster at {server} cannot be reached: {reason.__cause__ or reason}"
            remedy = (
                "Check the network and the kubeconfig, then run again. "
                "If it is gone for good, `stackwire forget` drops what ran on it."
            )
            raise StackwireError(cause, remedy) from None
        if response.status == 401 and may_log_in_again and "exec" in self._config.user:
            self._connect()
            return self._send(
                method,
                path,
                query,
                content,
                retries=retries,
                streams_for=streams_for,
                accept=accept,
                seconds=seconds,
                may_log_in_again=False,
            )
        if response.status == 401:
            cause = (
                f"the cluster at {server} does not accept the credentials of the context "
                f"'{self._config.context}'"
            )
            raise StackwireError(cause, "They may have expired: log in again.")
        if response.status == 403:
            raise Forbidden(
                message_in(response.data), "Ask the cluster's administrator for that permission."
            )
        if response.status >= 300 and response.status != 404:
            raise refusal_in(server, response)
        if response.status == 404 and not is_from_api_server(response):
            raise StackwireError(
                f"{server} answered 404, and not as Kubernetes does", "Check the server's address."
            )
        return None if response.status == 404 else response


class _Unmade(Api):
    """In a preview, a cluster that the run is going to make. It holds nothing so far."""

    def __init__(self) -> None:
        self._kinds = {}

    def get(self, path: str, **query: str) -> None:
        return None

    def resource(self, api_version: str, kind: str) -> Live:
        return {"name": kind, "namespaced": kind not in CLUSTER_WIDE_KINDS}


def api_for(kubeconfig: Credential | str) -> Api:
    """Return the API that a cluster's `kubeconfig` credential, or a kubeconfig's text, leads to.

    Offline, and for a cluster that is yet to be made, it finds nothing.
    """
    if isinstance(kubeconfig, str):
        return _shared_api(kubeconfig)
    return _shared_api(kubeconfig.read()) if kubeconfig.is_issued else _Unmade()


@lru_cache(maxsize=8)
def _shared_api(kubeconfig: str) -> Api:
    # One client for all of a program's objects: a credential plug-in can take a second.
    return Api(load_kubeconfig(Secret(kubeconfig), None, Path()))


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
