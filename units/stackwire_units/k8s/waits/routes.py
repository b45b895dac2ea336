"""Waits for a controller's verdict on a route."""

from stackwire import StackwireError
from stackwire_units.kit import Live, Watch, condition

# A controller may judge a route before it has seen the listener or the service that came with it.
_SECONDS_TO_RECONSIDER = 5


def accepted(watch: Watch, patience: int) -> Live:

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
        if faults and elapsed >= min(patience, _SECONDS_TO_RECONSIDER):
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


def admitted_by_router(watch: Watch, patience: int) -> Live:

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
        if elapsed >= (min(patience, _SECONDS_TO_RECONSIDER) if verdicts else patience):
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


def issued(watch: Watch, patience: int) -> Live:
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
