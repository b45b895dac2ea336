"""Readiness waits for load balancers, Ingresses, routes and cert-manager certificates."""

from stackwire import StackwireError
from stackwire_units.kit import Live, Watch, condition, event_lines

# A running controller reacts well within these times.
_NO_CONTROLLER_SECONDS = 15
_INGRESS_ADDRESS_SECONDS = 10
# A controller may reject a route before it has seen the listener or Service that was created with
# it.
_REJECTION_GRACE_SECONDS = 5


def load_balancer_addresses(live: Live) -> list[str]:
    entries = live.get("status", {}).get("loadBalancer", {}).get("ingress") or ()
    return [address for entry in entries if (address := entry.get("ip") or entry.get("hostname"))]


def await_load_balancer(watch: Watch, patience: int) -> Live:

    def is_done(live: Live, elapsed: float) -> bool:
        if load_balancer_addresses(live):
            return True
        events = watch.events(live)
        has_controller = bool(events or live["metadata"].get("finalizers"))
        if elapsed >= (patience if has_controller else min(patience, _NO_CONTROLLER_SECONDS)):
            reason = "" if has_controller else ": no load-balancer controller has responded"
            name = live["metadata"]["name"]
            cause = f"the LoadBalancer {name} got no address in {elapsed:.0f}s{reason}"
            remedy = (
                "Raise `patience` if the load balancer is only slow."
                if has_controller
                else "Use `type: NodePort`, or install a load-balancer controller."
            )
            raise StackwireError("\n".join([cause, *event_lines(events)]), remedy)
        watch.progress("waiting for the load balancer's address")
        return False

    return watch.until(is_done)


def await_ingress_address(watch: Watch, patience: int) -> Live:
    """Wait briefly for an Ingress to get an address.

    Many working controllers never report an address, so a timeout is not an error.
    """

    def is_done(live: Live, elapsed: float) -> bool:
        if load_balancer_addresses(live) or elapsed >= min(patience, _INGRESS_ADDRESS_SECONDS):
            return True
        watch.progress("waiting for the ingress controller")
        return False

    return watch.until(is_done)


def await_route_accepted(watch: Watch, patience: int) -> Live:

    def is_done(route: Live, elapsed: float) -> bool:
        verdicts = [
            verdict
            for parent in route.get("status", {}).get("parents", ())
            for verdict in parent["conditions"]
            if verdict["type"] in ("Accepted", "ResolvedRefs")
            and verdict.get("observedGeneration") == route["metadata"]["generation"]
        ]
        failures = [verdict for verdict in verdicts if verdict["status"] != "True"]
        if verdicts and not failures:
            return True
        name = f"the {route['kind']} {route['metadata']['name']}"
        if failures and elapsed >= min(patience, _REJECTION_GRACE_SECONDS):
            outcome = (
                "is not accepted"
                if any(failure["type"] == "Accepted" for failure in failures)
                else "is accepted, but a backend does not resolve"
            )
            details = "; ".join(
                f"{failure['reason']}: {failure.get('message', '')}".rstrip(": ")
                for failure in failures
            )
            raise StackwireError(
                f"{name} {outcome} ({details})",
                "Check the route's backends and the gateway's listeners.",
            )
        if elapsed >= patience:
            raise StackwireError(
                f"no gateway controller has reported a status for {name}",
                "Check the gateway's class, or raise `patience`.",
            )
        watch.progress("waiting for the gateway")
        return False

    return watch.until(is_done)


def await_router_admission(watch: Watch, patience: int) -> Live:

    def is_done(route: Live, elapsed: float) -> bool:
        routers = route.get("status", {}).get("ingress") or ()
        verdicts = [
            verdict
            for router in routers
            for verdict in router.get("conditions", ())
            if verdict["type"] == "Admitted"
        ]
        if any(verdict["status"] == "True" for verdict in verdicts):
            return True
        if elapsed >= (min(patience, _REJECTION_GRACE_SECONDS) if verdicts else patience):
            reason = (
                "; ".join(
                    f"{verdict.get('reason')}: {verdict.get('message')}" for verdict in verdicts
                )
                or "no router has responded"
            )
            raise StackwireError(
                f"no OpenShift router admitted the Route {route['metadata']['name']} ({reason})",
                "Check the route's host.",
            )
        watch.progress("waiting for a router")
        return False

    return watch.until(is_done)


def await_certificate(watch: Watch, patience: int) -> Live:
    """Wait until cert-manager has issued a certificate.

    A certificate authority may take minutes, so once cert-manager has started, only the instance's
    timeout limits the wait.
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
                "Check the route's issuer and hosts.",
            )
        if not (ready or issuing) and elapsed >= patience:
            raise StackwireError(
                f"cert-manager has not started to issue {name}",
                "Check that cert-manager is running, or raise `patience`.",
            )
        watch.progress(f"waiting for {name}: {ready.get('message', 'not yet issued')}")
        return False

    return watch.until(is_done)
