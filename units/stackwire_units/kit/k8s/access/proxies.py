"""Chooses and uses a proxy by Go's rules, which kubectl and the provider follow.

Python's own differ.
"""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3

from stackwire import StackwireError

_LOOPBACK = ("127.0.0.0/8", "::1")


def ambient_proxy(server: str) -> str | None:
    """Return the proxy that the environment names for that URL."""
    url = urlsplit(server)
    host = url.hostname or ""
    port = url.port or (443 if url.scheme == "https" else 80)
    exemptions = [each.strip().lower() for each in _variable("no_proxy").split(",")]
    if host == "localhost" or any(
        _exempts(each, host, port) for each in (*_LOOPBACK, *exemptions) if each
    ):
        return None
    return _variable(f"{url.scheme}_proxy") or None


def pool_through(proxy: str | None, options: dict[str, Any]) -> urllib3.PoolManager:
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
        login = urllib3.make_headers(
            proxy_basic_auth=url.auth and unquote(url.auth), proxy_basic_auth_encoding="utf-8"
        )
        return urllib3.ProxyManager(address, proxy_headers=login, **options)
    except ValueError:
        # The address may hold a password, and so is not quoted.
        remedy = "Write `proxy-url` or HTTPS_PROXY as http://HOST:PORT, https://… or socks5://…."
        raise StackwireError("the proxy's address is not a URL that can be used", remedy) from None


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY covers the host.

    `corp` stands for that host and all below it; `.corp` and `*.corp` only for those below.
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
