"""A small Kubernetes API client, built on urllib3. Units create their objects through Pulumi.

No existing library fits. The official client, kr8s and lightkube all write a kubeconfig's private
key to an unprotected temporary file, and lightkube also refuses v1 credential plug-ins.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address, ip_network
from pathlib import Path
from threading import Lock
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

import urllib3

from stackwire import Busy, Credential, Deferred, Secret, StackwireError
from stackwire.contract.claim import READ_CACHE
from stackwire.contract.errors import Throttled
from stackwire.kit.names import CLUSTER_WIDE_KINDS
from stackwire_units.kit.k8s.kubeconfig import Kubeconfig, authenticate, load_kubeconfig

_LOOPBACK = ("127.0.0.0/8", "::1")
Live = dict[str, Any]
"""A Kubernetes object as the API server returns it."""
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
# A POST that may have reached the server is not sent again.
_CREATE_RETRIES = _RETRIES.new(allowed_methods=("GET",))
_STREAM_IDLE_SECONDS = 24 * 3600
_DRY_RUN = {"dryRun": "All"}
# A collection may be large and mostly unrelated, so the first few objects are read one by one.
_MAX_SINGLE_READS = 2


class Forbidden(StackwireError):
    """The cluster has authenticated the user, but denies the request (HTTP 403)."""


class Conflict(Busy):
    """The object already exists, or has changed since it was read (HTTP 409)."""


class Rejected(StackwireError):
    """The API server has rejected the request as invalid."""

    causes: Sequence[dict[str, Any]] = ()
    """The API server's reasons. Each has the invalid `field` and a `message`."""


class Api:
    """A client for a cluster's REST API. To create objects that a unit owns, use `Objects`."""

    def __init__(self, config: Kubeconfig) -> None:
        self._config = config
        self._kinds: dict[str, dict[str, Live]] = {}
        self._connect()

    def get(self, path: str, **query: str) -> Live | None:
        """Return the object or list at the path, or None if it does not exist."""
        return self._parsed(self._request("GET", path, query))

    def items(self, path: str, **query: str) -> list[Live]:
        """Return the objects of a collection."""
        return (self.get(path, **query) or {}).get("items") or []

    def text(self, path: str, **query: str) -> str:
        """Return a response that is not JSON, such as a pod's log."""
        return (self._request("GET", path, query) or b"").decode(errors="replace")

    def changes(self, path: str, seconds: int, **query: str) -> Iterator[tuple[str, Live]]:
        """Watch a collection for `seconds`, and yield each change as it arrives.

        A change is a pair of `ADDED`, `MODIFIED`, `DELETED` or `ERROR`, and the object.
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
            raise Busy(f"the watch of {path} was disconnected: {error}", "Run again.") from None
        finally:
            response.close()

    def stream(self, path: str, accept: str = "", **query: str) -> urllib3.BaseHTTPResponse | None:
        """Return a streaming response, which another thread may shut down."""
        return self._send("GET", path, query, streams_for=_STREAM_IDLE_SECONDS, accept=accept)

    def ping(self, seconds: float) -> None:
        """Raise unless the API server responds within `seconds`."""
        self._send("GET", "/version", {}, retries=urllib3.Retry(0), seconds=seconds)

    def delete(self, path: str, *, dependents_first: bool = False) -> None:
        """Delete an object if it exists.

        `dependents_first` selects foreground cascading deletion.
        """
        policy = "Foreground" if dependents_first else "Background"
        self._request("DELETE", path, {"propagationPolicy": policy})

    def create(self, path: str, fields: Live) -> None:
        """Create an object in the collection at the path."""
        self._request("POST", path, {}, ("json", fields), retries=_CREATE_RETRIES)

    def apply(self, path: str, fields: Live, manager: str) -> None:
        """Send a server-side apply, which takes conflicting fields from other field managers."""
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
        """Return the object that `apply` would produce, using a server-side dry run."""
        query = _DRY_RUN | {"fieldManager": manager, "force": "true"}
        return self._parsed(self._request("PATCH", path, query, ("apply-patch+yaml", fields)))

    def try_edit(self, path: str, operations: list[Live]) -> Live | None:
        """Return the object that `edit` would produce, using a server-side dry run."""
        return self._parsed(self._request("PATCH", path, _DRY_RUN, ("json-patch+json", operations)))

    def try_replace(self, path: str, fields: Live) -> Live | None:
        """Return the object that a replacement (PUT) would produce, using a server-side dry run."""
        return self._parsed(self._request("PUT", path, _DRY_RUN, ("json", fields)))

    def try_create(self, path: str, fields: Live) -> None:
        """Raise if `create` would fail, using a server-side dry run."""
        self._request("POST", path, _DRY_RUN, ("json", fields))

    def path(self, api_version: str, kind: str, namespace: str | None, name: str = "") -> str:
        """Return an object's API path, or its collection's path if `name` is empty."""
        resource = self.resource(api_version, kind)
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return (
            f"{_version_path(api_version)}{scope}/{resource['name']}/{quote(name, safe='')}".rstrip(
                "/"
            )
        )

    def resource(self, api_version: str, kind: str) -> Live:
        """Return a kind's entry in API discovery. Raises `Deferred` if the kind is not served."""
        if kind not in self._kinds.get(api_version, {}) and kind not in self.kinds(api_version):
            raise Deferred(
                f"the cluster does not serve {kind} in {api_version}",
                "Install the kind's CRD, with this version. If another instance installs the "
                "CRD, wire that instance to this instance's `after` input.",
            )
        return self._kinds[api_version][kind]

    def kinds(self, api_version: str) -> dict[str, Live]:
        """Fetch the API discovery entries of an API version, by kind."""
        listed = (self.get(_version_path(api_version)) or {}).get("resources", [])
        self._kinds[api_version] = {
            resource["kind"]: resource for resource in listed if "/" not in resource["name"]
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
        proxy = self._config.cluster.get("proxy-url") or proxy_from_environment(self._config.server)
        self._pool = _connection_pool(proxy, options)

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
        may_reauthenticate: bool = True,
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
                "If the cluster is permanently gone, remove its instances from the state with "
                "`stackwire forget`."
            )
            raise StackwireError(cause, remedy) from None
        if response.status == 401 and may_reauthenticate and "exec" in self._config.user:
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
                may_reauthenticate=False,
            )
        if response.status == 401:
            cause = (
                f"the cluster at {server} does not accept the credentials of the context "
                f"'{self._config.context}'"
            )
            raise StackwireError(cause, "The credentials may have expired: log in again.")
        if response.status == 403:
            raise Forbidden(
                _error_message(response.data),
                "Ask the cluster's administrator for that permission.",
            )
        if response.status >= 300 and response.status != 404:
            raise _error_for(server, response)
        if response.status == 404 and not _is_from_api_server(response):
            raise StackwireError(
                f"{server} answered 404, and the response is not from a Kubernetes API server",
                "Check the server's address.",
            )
        return None if response.status == 404 else response


def api_for(kubeconfig: Credential | str) -> Api:
    """Return the API client for a cluster's `kubeconfig` credential, or for a kubeconfig's text.

    Offline, or if the cluster does not exist yet, the client finds no objects.
    """
    if isinstance(kubeconfig, str):
        return _shared_api(kubeconfig)
    return _shared_api(kubeconfig.read()) if kubeconfig.is_issued else _EmptyApi()


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def served_version(api: Api, api_version: str, kind: str) -> str | None:
    """Return an API version in which the cluster serves the kind, or None if there is none.

    `api_version` is tried first, and then the other versions of its group.
    """

    def candidates() -> Iterator[str]:
        yield api_version
        if group := group_of(api_version):
            yield from (
                version["groupVersion"]
                for version in (api.get(f"/apis/{group}") or {}).get("versions", ())
            )

    for candidate in candidates():
        with suppress(Deferred):
            api.resource(candidate, kind)
            return candidate
    return None


def served_kinds(api: Api) -> Iterator[tuple[str, Live]]:
    """Yield (API version, discovery entry) for every served kind, preferred versions first."""
    groups = (api.get("/apis") or {}).get("groups", ())
    for api_version in (
        "v1",
        *(version["groupVersion"] for group in groups for version in group["versions"]),
    ):
        try:
            yield from ((api_version, resource) for resource in api.kinds(api_version).values())
        except StackwireError:
            if not _is_aggregated(api, api_version):
                raise


def read_object(api: Api, path: str, name: str) -> Live | None:
    """Return the object at the path. During a read-only command, the result may come from a cache.

    After a few reads from one collection, the cache lists the whole collection in one request.
    """
    if not (cache := READ_CACHE.get()):
        return api.get(path)
    collection_path = path.rpartition("/")[0]
    with cache.lock:
        collection: _CachedCollection = cache.entries.setdefault(
            (api, collection_path), _CachedCollection()
        )
    with collection.lock:
        if name not in collection.objects and len(collection.objects) == _MAX_SINGLE_READS:
            with suppress(Forbidden):  # RBAC may allow `get` but not `list`.
                collection.objects |= _list_by_name(api, collection_path)
                collection.is_complete = True
        if name not in collection.objects and not collection.is_complete:
            collection.objects[name] = api.get(path)
        return collection.objects.get(name)


def proxy_from_environment(server: str) -> str | None:
    """Return the proxy for a server URL from HTTPS_PROXY, HTTP_PROXY and NO_PROXY.

    This follows Go's rules, as kubectl and the Pulumi provider do. Python's rules differ.
    """
    url = urlsplit(server)
    host = url.hostname or ""
    port = url.port or (443 if url.scheme == "https" else 80)
    exemptions = [entry.strip().lower() for entry in _proxy_variable("no_proxy").split(",")]
    if host == "localhost" or any(
        _exempts(entry, host, port) for entry in (*_LOOPBACK, *exemptions) if entry
    ):
        return None
    return _proxy_variable(f"{url.scheme}_proxy") or None


@dataclass
class _CachedCollection:
    objects: dict[str, Live | None] = field(default_factory=dict)
    is_complete: bool = False
    lock: Lock = field(default_factory=Lock)


class _EmptyApi(Api):
    """The API of a cluster that does not exist yet, as in a preview. It finds no objects."""

    def __init__(self) -> None:
        self._kinds = {}

    def get(self, path: str, **query: str) -> None:
        return None

    def resource(self, api_version: str, kind: str) -> Live:
        return {"name": kind, "namespaced": kind not in CLUSTER_WIDE_KINDS}


def _connection_pool(proxy: str | None, options: dict[str, Any]) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(**options)
    try:
        url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        address = url._replace(auth=None).url
        if str(url.scheme).startswith("socks"):
            from urllib3.contrib.socks import SOCKSProxyManager

            user, _, password = (url.auth or "").partition(":")
            by_name = address.replace("socks5:", "socks5h:")
            return SOCKSProxyManager(
                by_name, unquote(user) or None, unquote(password) or None, **options
            )
        auth_headers = urllib3.make_headers(
            proxy_basic_auth=url.auth and unquote(url.auth), proxy_basic_auth_encoding="utf-8"
        )
        return urllib3.ProxyManager(address, proxy_headers=auth_headers, **options)
    except ValueError:
        # The address may contain a password, so the error does not quote it.
        remedy = "Write `proxy-url` or HTTPS_PROXY as http://HOST:PORT, https://… or socks5://…."
        raise StackwireError("the proxy's address is not a valid proxy URL", remedy) from None


def _proxy_variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY matches the host.

    `corp` matches that host and its subdomains. `.corp` and `*.corp` match only the subdomains.
    """
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name, colon, number = entry.rpartition(":")
    if not (colon and number.isdigit()):
        name = entry
    elif int(number) != port:
        return False
    name = name.strip("[]").removeprefix("*")
    return (
        host.endswith(name) if name.startswith(".") else host == name or host.endswith(f".{name}")
    )


def _is_from_api_server(response: urllib3.BaseHTTPResponse) -> bool:
    """Whether the response comes from the Kubernetes API server, and not from a proxy.

    A proxy in front of a cluster that is down may answer 404, which must not be read as "the object
    is deleted".
    """
    return "Audit-Id" in response.headers or b'"kind":"Status"' in response.data.replace(b" ", b"")


def _error_message(body: bytes) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(body)["message"])
    return body[:200].decode(errors="replace")


def _error_for(server: str, response: urllib3.BaseHTTPResponse) -> StackwireError:
    message = _error_message(response.data)
    cause = f"the cluster at {server} answered {response.status}: {message}"
    if response.status == 429:
        return Throttled(
            cause, "Run again when the cluster is less busy, or with a lower --parallel."
        )
    if response.status == 409:
        return Conflict(cause, "Run again.")
    # The server reports an apply that violates the schema as an internal error.
    if response.status in (400, 422) or "failed to create typed patch object" in message:
        rejected = Rejected(f"the cluster refuses the object: {message}")
        with suppress(ValueError, KeyError, TypeError):
            rejected.causes = json.loads(response.data)["details"]["causes"]
        return rejected
    return StackwireError(cause)


@lru_cache(maxsize=8)
def _shared_api(kubeconfig: str) -> Api:
    # All of a program's objects share one client, since a credential plug-in can take a second.
    return Api(load_kubeconfig(Secret(kubeconfig), None, Path()))


def _version_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _is_aggregated(api: Api, api_version: str) -> bool:
    """Whether an aggregated API server, such as metrics-server, serves this API version.

    Such servers are often down, and store no objects in the cluster.
    """
    group, _, version = api_version.rpartition("/")
    registration = api.get(f"/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}") or {}
    return bool(registration.get("spec", {}).get("service"))


def _list_by_name(api: Api, path: str) -> dict[str, Live | None]:
    listing = api.get(path) or {"apiVersion": "", "kind": "", "items": []}
    kind = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
    return {item["metadata"]["name"]: kind | item for item in listing["items"] or ()}
