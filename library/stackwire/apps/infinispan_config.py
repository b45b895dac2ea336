"""The configuration file of an Infinispan server."""

from xml.etree import ElementTree

CLIENT_PORT = 11222
ADMIN_PORT = 11223
JMX_PORT = 9999
PING_PORT = 8888
TRANSPORT_PORT = 7800
SITE_PORT = 7900
CLIENT_KEYSTORE = "/keystore/server.pem"
SITE_KEYSTORE = "/site-keys/keystore.p12"


def server_config(
    cluster: str, *, encrypted: bool, sites: list[str], routers: list[str], site_tls: bool
) -> str:
    """Return the server's configuration as XML.

    `sites` begins with the local one. `routers` are gossip routers, as `host[port]`.
    """
    root = ElementTree.Element("infinispan", {"xmlns": "urn:infinispan:config:15.2"})
    root.set("xmlns:server", "urn:infinispan:server:15.2")
    stacks = _add(root, "jgroups")
    if sites:
        tunnel = _add(stacks, "stack", name="between-sites", extends="udp")
        replacing = {"stack.combine": "REPLACE", "stack.position": "UDP"}
        _add(
            tunnel,
            "TUNNEL",
            bind_addr="SITE_LOCAL",
            gossip_router_hosts=",".join(routers),
            **replacing,
        )
        # It would need a way from outside to every single pod.
        _add(tunnel, "FD_SOCK2", **{"stack.combine": "REMOVE"})
    stack = _add(stacks, "stack", name="in-cluster", extends="kubernetes")
    if sites:
        _add(stack, "relay.RELAY2", xmlns="urn:org:jgroups", site=sites[0], max_site_masters="1000")
        remote = _add(stack, "remote-sites", **{"default-stack": "between-sites"})
        for site in sites:
            _add(remote, "remote-site", name=site)
    transport = _add(
        _add(root, "cache-container", name="default"),
        "transport",
        cluster=cluster,
        stack="in-cluster",
    )
    if site_tls:
        transport.set("server:security-realm", "transport")
    _add_server(root, encrypted, site_tls)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _add_server(root: ElementTree.Element, encrypted: bool, site_tls: bool) -> None:
    server = _add(root, "server", xmlns="urn:infinispan:server:15.2")
    _add(
        _add(_add(server, "interfaces"), "interface", name="public"),
        "inet-address",
        value="0.0.0.0",
    )
    bindings = _add(
        server, "socket-bindings", **{"default-interface": "public", "port-offset": "0"}
    )
    realms = _add(_add(server, "security"), "security-realms")
    endpoints = _add(server, "endpoints")
    for name, port in (("default", CLIENT_PORT), ("admin", ADMIN_PORT)):
        _add(bindings, "socket-binding", name=name, port=str(port))
        realm = _add(realms, "security-realm", name=name)
        if encrypted and name == "default":
            _add(
                _add(_add(realm, "server-identities"), "ssl"),
                "keystore",
                path=CLIENT_KEYSTORE,
                password="",
            )
        _add(realm, "properties-realm")
        _add(endpoints, "endpoint", **{"socket-binding": name, "security-realm": name})
    if site_tls:
        tls = _add(
            _add(_add(realms, "security-realm", name="transport"), "server-identities"), "ssl"
        )
        for store in ("keystore", "truststore"):
            _add(tls, store, path=SITE_KEYSTORE, password="${env.SITE_PASSWORD}")


def _add(parent: ElementTree.Element, tag: str, /, **attributes: str) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, attributes)
