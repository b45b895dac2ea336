"""Waits for controllers to give a service or an ingress its address."""

from stackwire import StackwireError
from stackwire_units.kit import Live, Watch, condition, event_lines

# MERGED stackwire_units.k8s.waits: What the built-in services and routes wait for.


# MERGED stackwire_units.k8s.waits.addresses: Waits for controllers to give a service or an ingress its address.


# A controller that exists gives some sign of life well within these.
_NO_CONTROLLER_SECONDS = 15
_INGRESS_ADDRESS_SECONDS = 10


def load_balancer_addresses(live: Live) -> list[str]:
    entries = live.get("status", {}).get("loadBalancer", {}).get("ingress") or ()
    return [address for entry in entries if (address := entry.get("ip") or entry.get("hostname"))]


def await_load_balancer(watch: Watch, patience: int) -> Live:

    def is_done(live: Live, elapsed: float) -> bool:
        if load_balancer_addresses(live):
            return True
        events = watch.events(live)
        is_tended = bool(events or live["metadata"].get("finalizers"))
        if elapsed >= (patience if is_tended else min(patience, _NO_CONTROLLER_SECONDS)):
            why = "" if is_tended else ": no load-balancer controller has taken it up"
            cause = (
                f"the LoadBalancer {live['metadata']['name']} got no address in {elapsed:.0f}s{why}"
            )
            remedy = (
                "Raise `patience` if it is only slow."
                if is_tended
                else "Use `type: NodePort`, or install one."
            )
            raise StackwireError("\n".join([cause, *event_lines(events)]), remedy)
        watch.progress("waiting for the load balancer's address")
        return False

    return watch.until(is_done)


def await_ingress_address(watch: Watch, patience: int) -> Live:
    """Wait a little for an Ingress's address.

    Many working controllers never write an address, so going without one is no failure.
    """

    def is_done(live: Live, elapsed: float) -> bool:
        if load_balancer_addresses(live) or elapsed >= min(patience, _INGRESS_ADDRESS_SECONDS):
            return True
        watch.progress("waiting for the ingress controller")
        return False

    return watch.until(is_done)


# MERGED stackwire_units.k8s.waits.routes: Waits for a controller's verdict on a route.


# A controller may judge a route before it has seen the listener or the service that came with it.
_REJECTION_GRACE_SECONDS = 5


def await_route_accepted(watch: Watch, patience: int) -> Live:

    def is_done(route: Live, elapsed: float) -> bool:
        verdicts = [
            each
            for parent in route.get("status", {}).get("parents", ())
            for each in parent["conditions"]
            if each["type"] in ("Accepted", "ResolvedRefs")
            and each.get("observedGeneration") == route["metadata"]["generation"]
        ]
        faults = [each for each in verdicts if each["status"] != "True"]
        if verdicts and not faults:
            return True
        name = f"the {route['kind']} {route['metadata']['name']}"
        if faults and elapsed >= min(patience, _REJECTION_GRACE_SECONDS):
            what = (
                "is not accepted"
                if any(each["type"] == "Accepted" for each in faults)
                else "is accepted, but a backend does not resolve"
            )
            details = "; ".join(
                f"{each['reason']}: {each.get('message', '')}".rstrip(": ") for each in faults
            )
            raise StackwireError(
                f"{name} {what} ({details})", "Check its backends, and the gateway's listeners."
            )
        if elapsed >= patience:
            raise StackwireError(
                f"no controller has taken up {name}",
                "Check the gateway's class, or raise `patience`.",
            )
        watch.progress("waiting for the gateway")
        return False

    return watch.until(is_done)


def await_router_admission(watch: Watch, patience: int) -> Live:

    def is_done(route: Live, elapsed: float) -> bool:
        routers = route.get("status", {}).get("ingress") or ()
        verdicts = [
            each
            for router in routers
            for each in router.get("conditions", ())
            if each["type"] == "Admitted"
        ]
        if any(each["status"] == "True" for each in verdicts):
            return True
        if elapsed >= (min(patience, _REJECTION_GRACE_SECONDS) if verdicts else patience):
            why = (
                "; ".join(f"{each.get('reason')}: {each.get('message')}" for each in verdicts)
                or "none has answered"
            )
            raise StackwireError(
                f"no router admits the Route {route['metadata']['name']} ({why})", "Check its host."
            )
        watch.progress("waiting for a router")
        return False

    return watch.until(is_done)


def await_certificate(watch: Watch, patience: int) -> Live:
    """Wait until cert-manager has issued a certificate.

    An authority may take minutes. So once cert-manager is at work, only the instance's timeout ends
    the wait.
    """

    def is_done(certificate: Live, elapsed: float) -> bool:
        name = f"the Certificate {certificate['metadata']['name']}"
        ready = condition(certificate, "Ready")
        issuing = condition(certificate, "Issuing")
        if ready.get("status") == "True":
            return True
        if issuing.get("reason") == "Failed":
            raise StackwireError(
                f"{name} was not issued: {issuing.get('message')}",
                "Check its issuer and its hosts.",
            )
        if not (ready or issuing) and elapsed >= patience:
            raise StackwireError(
                f"cert-manager has not taken up {name}", "Check that it runs, or raise `patience`."
            )
        watch.progress(f"waiting for {name}: {ready.get('message', 'not yet issued')}")
        return False

    return watch.until(is_done)
