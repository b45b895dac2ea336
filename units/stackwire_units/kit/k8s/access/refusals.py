"""What a cluster's refusals mean."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import urllib3

from stackwire import Busy, StackwireError
from stackwire.contract.errors import Throttled


class Forbidden(StackwireError):
    """The user is known to the cluster, and may not do this."""


class Conflict(Busy):
    """The object exists already, or has changed since it was read."""


class Rejected(StackwireError):
    """The cluster holds the request to be invalid."""

    faults: Sequence[dict[str, Any]] = ()
    """Each with the `field` at fault, and a `message`."""


def is_from_api_server(response: urllib3.BaseHTTPResponse) -> bool:
    """Whether Kubernetes itself has answered.

    A 404 from a proxy in front of a cluster that is down must not be taken for 'the object is
    gone'.
    """
    return "Audit-Id" in response.headers or b'"kind":"Status"' in response.data.replace(b" ", b"")


def message_in(body: bytes) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(body)["message"])
    return body[:200].decode(errors="replace")


def refusal_in(server: str, response: urllib3.BaseHTTPResponse) -> StackwireError:
    message = message_in(response.data)
    cause = f"the cluster at {server} answered {response.status}: {message}"
    if response.status == 429:
        return Throttled(cause, "Run again when it is less busy, or with a lower --parallel.")
    if response.status == 409:
        return Conflict(cause, "Run again.")
    # An apply that does not fit the schema is reported as the server's own fault.
    if response.status in (400, 422) or "failed to create typed patch object" in message:
        rejected = Rejected(f"the cluster refuses it: {message}")
        with suppress(ValueError, KeyError, TypeError):
            rejected.faults = json.loads(response.data)["details"]["causes"]
        return rejected
    return StackwireError(cause)
