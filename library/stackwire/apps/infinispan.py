"""The `apps.infinispan` composite, and the XML configuration of its servers."""

from collections.abc import Iterator
from typing import Any, Literal, Self
from xml.etree import ElementTree

from pydantic import model_validator

import stackwire
from stackwire import Composite, Invalid, Model, Parts
from stackwire.k8s import (
    ConfigMapUnit,
    ExposableWorkload,
    Gateway,
    HttpRouteUnit,
    KeyValues,
    Resources,
    SecretObject,
    SecretUnit,
    Service,
    ServiceUnit,
    Storage,
    WorkloadUnit,
)
from stackwire.k8s.args.strings import RouteHost
from stackwire.kit import (
    Annotations,
    Count,
    DnsLabel,
    Image,
    Labels,
    PlacedInputs,
    placement_faults,
)
from stackwire.net import EndpointUnit, L4Endpoint, PortNumber
from stackwire.net.endpoints import EndpointText

_CLIENT_PORT = 11222
_ADMIN_PORT = 11223
_JMX_PORT = 9999
_PING_PORT = 8888
_TRANSPORT_PORT = 7800
_SITE_PORT = 7900
_CLIENT_KEYSTORE = "/keystore/server.pem"
_SITE_KEYSTORE = "/site-keys/keystore.p12"
_HEALTH = {"path": "/rest/v2/container/health/status", "port": "admin"}


class Exposure(Model):
    type: Literal["NodePort", "LoadBalancer", "route"]
    """How the port is exposed outside the cluster."""
    node_port: PortNumber | None = None
    """The node port, for `type: NodePort`. By default, the cluster picks a port."""
    port: PortNumber | None = None
    """The external port, for `type: LoadBalancer`. By default, the container's port number."""
    host: RouteHost | None = None
    """The host name, for `type: route`."""
    annotations: Annotations = {}
    """Annotations for the Service or the route."""

    @model_validator(mode="after")
    def _check_fields_match_type(self) -> Self:
        for name, owner in (("node_port", "NodePort"), ("port", "LoadBalancer"), ("host", "route")):
            if getattr(self, name) and self.type != owner:
                raise Invalid(
                    f"`{name}` applies only to `type: {owner}`",
                    f"Remove `{name}`, or change `type`.",
                    (name,),
                )
        if self.type == "route" and not self.host:
            raise Invalid("`type: route` needs a host name", "Set `host`.")
        return self


class Sites(Model):
    local: DnsLabel
    """The name of this Infinispan site."""
    remote: dict[DnsLabel, EndpointText] = {}
    """The other sites: each site's name, and the `host:port` of its gossip router."""
    expose: Exposure | None = None
    """How other sites reach this site's gossip router. A route needs the input `site_keys`."""

    @model_validator(mode="after")
    def _routers_have_ports(self) -> Self:
        for address in self.remote.values():
            L4Endpoint.parse(address)
        return self


class InfinispanUnit(
    Composite,
    type="apps.infinispan",
    role="store",
):
    """An Infinispan 15 cluster, with optional replication between sites.

    The user name is `admin`. The password is generated, and stored in the Secret
    `NAME-credentials`.
    """

    class Args(stackwire.Args):
        replicas: Count = 2
        """The number of Infinispan servers."""
        image: Image = "quay.io/infinispan/server:15.2"
        """The container image of the servers and the gossip router."""
        namespace: DnsLabel | None = None
        """An existing namespace to use if no namespace is wired. By default, the cluster's default
        namespace.
        """
        resources: Resources = Resources()
        """The resource requests and limits of each server."""
        storage: Storage | None = None
        """A persistent volume for each server. Without it, a server's data is lost with its pod."""
        jmx: bool = False
        """Expose JMX on the admin Service."""
        expose: Exposure | None = None
        """How clients outside the cluster reach Infinispan. If a certificate is wired, a route uses
        TLS passthrough.
        """
        sites: Sites | None = None
        """The settings for cross-site replication."""
        labels: Labels = {}
        """Labels for all objects of the instance."""
        server_patch: dict[str, Any] = {}
        """A patch that is merged into the servers' StatefulSet, for fields that have no arg."""
        wait: bool = True
        """Whether to wait until the servers are ready."""

    class Inputs(PlacedInputs):
        certificate: SecretObject | None = None
        """The TLS certificate that encrypts client connections."""
        site_keys: SecretObject | None = None
        """A Secret with the keys `keystore.p12` and `password`, which encrypts traffic between
        servers and between sites. Every site must use the same keystore.
        """
        gateway: Gateway | None = None
        """The gateway that serves the routes of `expose` and `sites.expose`."""

    class Outputs(stackwire.Outputs):
        service: Service
        """The Service that clients connect to."""
        workload: ExposableWorkload
        credentials: SecretObject

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from placement_faults(args, inputs)
        if (
            args.sites
            and args.sites.expose
            and args.sites.expose.type == "route"
            and not inputs.site_keys
        ):
            yield Invalid(
                "exposing a site through a route requires TLS, because the route matches on the "
                "TLS host name",
                "Wire a Secret to the input `site_keys`.",
                ("sites", "expose"),
            )

    @classmethod
    def compose(cls, parts: Parts, args: Args, inputs: Inputs) -> Outputs:
        builder = _Builder(parts, args, inputs)
        credentials = builder.add("credentials", SecretUnit, {"generated": {"password": 32}}).secret
        servers = builder.servers(credentials)
        service = builder.service(
            "client", servers, {"ports": {"infinispan": {}}, "name": parts.id}
        )
        builder.service(
            "admin",
            servers,
            {"headless": True, "ports": {"admin": {}} | ({"jmx": {}} if args.jmx else {})},
        )
        builder.expose(
            "external", args.expose, servers, service, is_encrypted=bool(inputs.certificate)
        )
        return cls.Outputs(service=service, workload=servers, credentials=credentials)


class _Builder:
    def __init__(
        self, parts: Parts, args: InfinispanUnit.Args, inputs: InfinispanUnit.Inputs
    ) -> None:
        self._parts = parts
        self._args = args
        self._inputs = inputs
        self._site_keys: dict[str, KeyValues] = (
            {"site-keys": inputs.site_keys} if inputs.site_keys else {}
        )
        self._site_env = (
            {"SITE_PASSWORD": {"config": "site-keys", "key": "password"}}
            if inputs.site_keys
            else {}
        )

    def add(self, name: str, unit: Any, args: dict[str, Any], **wires: Any) -> Any:
        if issubclass(unit.Inputs, PlacedInputs):
            args = args | {"namespace": self._args.namespace}
            wires |= {port: getattr(self._inputs, port) for port in PlacedInputs.model_fields}
        return self._parts.add(
            name, unit, unit.Args(**args, labels=self._args.labels), unit.Inputs(**wires)
        )

    def service(self, name: str, workload: ExposableWorkload, args: dict[str, Any]) -> Service:
        service: Service = self.add(name, ServiceUnit, args, workload=[workload]).service
        return service

    def servers(self, credentials: SecretObject) -> ExposableWorkload:
        args = self._args
        name = self._parts.id
        certificate = self._inputs.certificate
        sites = [args.sites.local, *args.sites.remote] if args.sites else []
        remote = {
            site: L4Endpoint.parse(address)
            for site, address in (args.sites.remote if args.sites else {}).items()
        }
        routers = [
            f"{name}-site[{_SITE_PORT}]",
            *(f"{router.host}[{router.port}]" for router in remote.values()),
        ]
        text = _server_config(
            name,
            encrypted=bool(certificate),
            sites=sites,
            routers=routers,
            site_tls=bool(self._site_keys),
        )
        wired = {
            "config": self.add("config", ConfigMapUnit, {"data": {"infinispan.xml": text}}).config,
            "credentials": credentials,
        }
        wired |= self._site_keys | ({"tls": certificate} if certificate else {})
        ports = {
            "infinispan": _CLIENT_PORT,
            "admin": _ADMIN_PORT,
            "ping": _PING_PORT,
            "transport": _TRANSPORT_PORT,
        }
        settings: dict[str, Any] = {
            "name": name,
            "kind": "StatefulSet",
            "image": args.image,
            "replicas": args.replicas,
            "args": [
                "-c",
                "/config/infinispan.xml",
                f"-Djgroups.dns.query={name}-ping",
                *(["--jmx", str(_JMX_PORT)] * args.jmx),
            ],
            "env": {
                "USER": "admin",
                "PASS": {"config": "credentials", "key": "password"},
                **self._site_env,
            },
            "ports": ports | ({"jmx": _JMX_PORT} if args.jmx else {}),
            "mounts": {"/config": "config", "/opt/infinispan/server/data": "data"}
            | {f"/{key}": key for key in self._site_keys},
            "claims": {"data": args.storage} if args.storage else {},
            "volumes": {} if args.storage else {"data": {}},
            "pod_security": {"default_fs_group": 0} if args.storage else {},
            "probes": {
                "startup": _HEALTH | {"period": 2, "failure_threshold": 150},
                "readiness": _HEALTH,
                "liveness": _HEALTH,
            },
            "resources": args.resources,
            "headless_service": {"name": f"{name}-ping", "ports": ["ping"]},
            "allow_peers": True,
            "pre_stop": [],  # A server hands its entries to its peers on SIGTERM.
            "patch": args.server_patch,
            "wait": args.wait,
        }
        if certificate:
            # The server takes the key and the certificate in one file.
            join = ["sh", "-c", f"cat /tls/tls.key /tls/tls.crt > {_CLIENT_KEYSTORE}"]
            mounts = {"/tls": "tls", "/keystore": "keystore"}
            settings["init_containers"] = {
                "keystore": {"image": args.image, "command": join, "mounts": mounts}
            }
            settings["volumes"] |= {"keystore": {"memory": True}}
            settings["mounts"] |= {"/keystore": "keystore"}
        services = {"site": self._gossip_router(args.sites)} if args.sites else {}
        endpoints = {
            site: self._parts.add(
                f"remote-{site}", EndpointUnit, EndpointUnit.Args(address=str(remote_router))
            ).endpoint
            for site, remote_router in remote.items()
        }
        workload: ExposableWorkload = self.add(
            "servers", WorkloadUnit, settings, config=wired, services=services, endpoints=endpoints
        ).workload
        return workload

    def expose(
        self,
        name: str,
        exposure: Exposure | None,
        workload: ExposableWorkload,
        inner_service: Service,
        *,
        is_encrypted: bool,
    ) -> None:
        if exposure and exposure.type == "route":
            settings = {
                "hosts": [exposure.host],
                "tls": "passthrough" if is_encrypted else None,
                "annotations": exposure.annotations,
            }
            self.add(
                f"{name}-route",
                HttpRouteUnit,
                settings,
                service=inner_service,
                gateway=self._inputs.gateway,
            )
        elif exposure:
            port = "infinispan" if name == "external" else "tunnel"
            mapping = {port: {"port": exposure.port, "node_port": exposure.node_port}}
            self.service(
                name,
                workload,
                {"type": exposure.type, "ports": mapping, "annotations": exposure.annotations},
            )

    def _gossip_router(self, sites: Sites) -> Service:
        tls = ["-tls_protocol", "TLSv1.3", "-tls_client_auth", "need"]
        for store in ("-tls_keystore", "-tls_truststore"):
            tls += [f"{store}_type", "pkcs12", f"{store}_path", _SITE_KEYSTORE]
            tls += [f"{store}_password", "$(SITE_PASSWORD)"]
        settings = {
            "image": self._args.image,
            "command": ["/opt/gossiprouter/bin/launch.sh"],
            "args": ["-port", str(_SITE_PORT), *(tls if self._site_keys else [])],
            "env": self._site_env,
            "mounts": {f"/{key}": key for key in self._site_keys},
            "ports": {"tunnel": _SITE_PORT},
            "probes": {"readiness": {}},
            "pre_stop": [],
            "wait": self._args.wait,
        }
        router = self.add("router", WorkloadUnit, settings, config=self._site_keys).workload
        service = self.service("site", router, {})
        self.expose("site-external", sites.expose, router, service, is_encrypted=True)
        return service


def _server_config(
    cluster: str, *, encrypted: bool, sites: list[str], routers: list[str], site_tls: bool
) -> str:
    """Return the Infinispan server configuration as XML.

    The first item of `sites` is the local site. `routers` lists the gossip routers, as
    `host[port]`.
    """
    root = ElementTree.Element("infinispan", {"xmlns": "urn:infinispan:config:15.2"})
    root.set("xmlns:server", "urn:infinispan:server:15.2")
    stacks = _add_element(root, "jgroups")
    if sites:
        tunnel = _add_element(stacks, "stack", name="between-sites", extends="udp")
        replacing = {"stack.combine": "REPLACE", "stack.position": "UDP"}
        _add_element(
            tunnel,
            "TUNNEL",
            bind_addr="SITE_LOCAL",
            gossip_router_hosts=",".join(routers),
            **replacing,
        )
        # FD_SOCK2 would need a direct connection from other sites to every pod.
        _add_element(tunnel, "FD_SOCK2", **{"stack.combine": "REMOVE"})
    stack = _add_element(stacks, "stack", name="in-cluster", extends="kubernetes")
    if sites:
        _add_element(
            stack, "relay.RELAY2", xmlns="urn:org:jgroups", site=sites[0], max_site_masters="1000"
        )
        remote = _add_element(stack, "remote-sites", **{"default-stack": "between-sites"})
        for site in sites:
            _add_element(remote, "remote-site", name=site)
    transport = _add_element(
        _add_element(root, "cache-container", name="default"),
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
    server = _add_element(root, "server", xmlns="urn:infinispan:server:15.2")
    _add_element(
        _add_element(_add_element(server, "interfaces"), "interface", name="public"),
        "inet-address",
        value="0.0.0.0",
    )
    bindings = _add_element(
        server, "socket-bindings", **{"default-interface": "public", "port-offset": "0"}
    )
    realms = _add_element(_add_element(server, "security"), "security-realms")
    endpoints = _add_element(server, "endpoints")
    for name, port in (("default", _CLIENT_PORT), ("admin", _ADMIN_PORT)):
        _add_element(bindings, "socket-binding", name=name, port=str(port))
        realm = _add_element(realms, "security-realm", name=name)
        if encrypted and name == "default":
            _add_element(
                _add_element(_add_element(realm, "server-identities"), "ssl"),
                "keystore",
                path=_CLIENT_KEYSTORE,
                password="",
            )
        _add_element(realm, "properties-realm")
        _add_element(endpoints, "endpoint", **{"socket-binding": name, "security-realm": name})
    if site_tls:
        tls = _add_element(
            _add_element(
                _add_element(realms, "security-realm", name="transport"), "server-identities"
            ),
            "ssl",
        )
        for store in ("keystore", "truststore"):
            _add_element(tls, store, path=_SITE_KEYSTORE, password="${env.SITE_PASSWORD}")


def _add_element(
    parent: ElementTree.Element, tag: str, /, **attributes: str
) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, attributes)
