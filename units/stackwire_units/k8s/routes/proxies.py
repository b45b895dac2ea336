"""Finds the proxies that serve a route, which an isolated namespace must let in."""

from contextlib import suppress

from stackwire import StackwireError
from stackwire.k8s import Gateway, IngressController
from stackwire_units.k8s.manifests import policies
from stackwire_units.k8s.routes.grants import GROUP
from stackwire_units.kit import Api, Forbidden, Live, Manifest, Objects

_DEFAULT_CLASS = "ingressclass.kubernetes.io/is-default-class"
_APPLICATION_LABELS = ("app.kubernetes.io/name", "app.kubernetes.io/instance")
_REMEDY = (
    "Set the cluster's quirk `ingress_namespace`, or `ingress_ranges` for a proxy that is outside "
    "the cluster or in its nodes' network. `ingress_ranges: [0.0.0.0/0]` lets everyone in."
)


def proxies_of(
    objects: Objects, via: str, gateway: Gateway | None, ingress_class: str | None = None
) -> list[Manifest] | None:
    """Return a policy's peers for a route's proxies. An empty list is everyone.

    Returns None where there is no cluster to ask yet.
    """
    if via == "openshift":
        return [policies.pods("openshift-ingress"), *policies.OPENSHIFT_ROUTERS]
    if isinstance(gateway, IngressController):
        return [policies.pods(gateway.namespace, gateway.selector)]
    if via == "gateway" and gateway and gateway.proxy_namespace:
        return [policies.pods(gateway.proxy_namespace)]
    quirks = objects.cluster.quirks
    if any(cidr.endswith("/0") for cidr in quirks.ingress_ranges):
        return []
    named = [policies.pods(quirks.ingress_namespace)] if quirks.ingress_namespace else []
    if peers := [*named, *policies.ranges(quirks.ingress_ranges)]:
        return peers
    if not objects.cluster.kubeconfig.is_issued:
        objects.ctx.warn(f"no proxy is let in until the cluster can be asked for it. {_REMEDY}")
        return None
    with suppress(Forbidden):
        if peers := _detected(objects.api, via, gateway, ingress_class):
            return peers
    cause = "the namespace is isolated, and the pods of the route's controller cannot be found"
    raise StackwireError(cause, _REMEDY)


def _detected(
    api: Api, via: str, gateway: Gateway | None, ingress_class: str | None
) -> list[Manifest]:
    if via == "gateway" and gateway:
        own = {f"{GROUP}/gateway-name": gateway.name}
        if peers := _pods_with(api, own, f"/api/v1/namespaces/{gateway.namespace}/pods"):
            return peers
        live = api.get(api.path(f"{GROUP}/v1", "Gateway", gateway.namespace, gateway.name))
        path = live and f"/apis/{GROUP}/v1/gatewayclasses/{live['spec']['gatewayClassName']}"
        return _installed_with(api, (api.get(path) if path else None) or {})
    classes = api.items("/apis/networking.k8s.io/v1/ingressclasses")
    serving = [found for found in classes if _serves(found, via, ingress_class)]
    return [peer for found in serving for peer in _installed_with(api, found)]


def _serves(ingress_class: Live, via: str, wanted: str | None) -> bool:
    metadata = ingress_class["metadata"]
    if via == "traefik":
        return bool(ingress_class["spec"]["controller"].startswith("traefik.io/"))
    if wanted:
        return bool(metadata["name"] == wanted)
    return bool(metadata.get("annotations", {}).get(_DEFAULT_CLASS) == "true")


def _installed_with(api: Api, controller_class: Live) -> list[Manifest]:
    """Return the pods that have the class's application labels, as a chart gives them to both."""
    metadata = controller_class.get("metadata", {})
    labels = metadata.get("labels", {})
    if not all(name in labels for name in _APPLICATION_LABELS):
        return []
    namespace = metadata.get("annotations", {}).get("meta.helm.sh/release-namespace")
    path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
    return _pods_with(api, {name: labels[name] for name in _APPLICATION_LABELS}, path)


def _pods_with(api: Api, labels: dict[str, str], path: str) -> list[Manifest]:
    selector = ",".join(f"{name}={value}" for name, value in labels.items())
    pods = api.items(path, labelSelector=selector)
    namespaces = {pod["metadata"]["namespace"] for pod in pods}
    # Anyone can copy labels into another namespace, and no selector matches a node's network.
    if len(namespaces) != 1 or any(pod["spec"].get("hostNetwork") for pod in pods):
        return []
    return [policies.pods(namespaces.pop(), labels)]
