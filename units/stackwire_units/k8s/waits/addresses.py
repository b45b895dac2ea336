"""Waits for controllers to give a service or an ingress its address."""

from stackwire import StackwireError
from stackwire_units.kit import Live, Watch, event_lines

# A controller that exists gives some sign of life well within these.
_SECONDS_FOR_A_SIGN = 15
_SECONDS_FOR_AN_INGRESS = 10


def addresses_of(live: Live) -> list[str]:
    entries = live.get("status", {}).get("loadBalancer", {}).get("ingress") or ()
    return [address for entry in entries if (address := entry.get("ip") or entry.get("hostname"))]


def load_balanced(watch: Watch, patience: int) -> Live:

    def is_done(live: Live, elapsed: float) -> bool:
        if addresses_of(live):
            return True
        events = watch.events(live)
        is_tended = bool(events or live["metadata"].get("finalizers"))
        if elapsed >= (patience if is_tended else min(patience, _SECONDS_FOR_A_SIGN)):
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


def admitted(watch: Watch, patience: int) -> Live:
    """Wait a little for an Ingress's address.

    Many working controllers never write an address, so going without one is no failure.
    """

    def is_done(live: Live, elapsed: float) -> bool:
        if addresses_of(live) or elapsed >= min(patience, _SECONDS_FOR_AN_INGRESS):
            return True
        watch.progress("waiting for the ingress controller")
        return False

    return watch.until(is_done)
