"""Keeps a copy of one kind of object in one namespace, by a watch."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from threading import Lock, Thread
from typing import Any

import urllib3

from stackwire import Deferred, Lookout, StackwireError
from stackwire.contract.health import shared, watchtower_of
from stackwire_units.kit.k8s.access.api import Api, Live
from stackwire_units.kit.k8s.access.discovery import served_version

Listener = Callable[[], None]

_SECONDS_BETWEEN_PINGS = 2
_SECONDS_FOR_A_PING = 3
_SECONDS_BEFORE_ANOTHER_TRY = 2
# Their content is large or secret, and only that they exist matters.
_BY_METADATA_ALONE = ("Secret", "ConfigMap", "CustomResourceDefinition")
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class Pulse:
    """Whether a cluster answers. A watch alone cannot tell a quiet cluster from a lost one."""

    def __init__(self, lookout: Lookout[Any], api: Api) -> None:
        self.fault: str | None = ""
        """None while it answers, and empty before the first try."""
        self.listeners: list[Listener] = []
        Thread(target=self._beat, args=[lookout, api], daemon=True).start()

    @classmethod
    def of(cls, lookout: Lookout[Any], api: Api) -> "Pulse":
        return shared(lookout, (cls, api), lambda: cls(lookout, api))

    def _beat(self, lookout: Lookout[Any], api: Api) -> None:
        while not lookout.stopping.is_set():
            fault = None
            try:
                api.ping(_SECONDS_FOR_A_PING)
            except StackwireError as error:
                fault = self.fault or error.cause
            if fault != self.fault:
                self.fault = fault
                for listener in list(self.listeners):
                    listener()
            lookout.stopping.wait(_SECONDS_BETWEEN_PINGS)


class Informer:
    """The objects of a collection, grouped by their subjects, such as pods by their workloads."""

    def __init__(
        self,
        lookout: Lookout[Any],
        api: Api,
        collection: tuple[str, str, str | None],
        subject_of: Callable[[Live], Hashable],
    ) -> None:
        self.fault: str | None = ""
        """None while the copy is current, and empty before the first one."""
        self._api = api
        self._collection = collection
        self._subject_of = subject_of
        self._stopping = lookout.stopping
        self._lock = Lock()
        self._objects: dict[Hashable, dict[str, Live]] = defaultdict(dict)
        self._listeners: dict[Hashable, set[Listener]] = defaultdict(set)
        self._response: urllib3.BaseHTTPResponse | None = None
        self._pulse = Pulse.of(lookout, api)
        self._pulse.listeners.append(self._mind_the_pulse)
        watchtower_of(lookout).cleanup.callback(self._break_off)
        Thread(target=self._keep_up, daemon=True).start()

    @classmethod
    def of(
        cls,
        lookout: Lookout[Any],
        api: Api,
        collection: tuple[str, str, str | None],
        subject_of: Callable[[Live], Hashable],
    ) -> "Informer":
        """Return the one for that API version, kind and namespace."""
        key = api, collection, subject_of
        return shared(lookout, key, lambda: cls(lookout, api, collection, subject_of))

    def about(self, subject: Hashable, listener: Listener) -> list[Live]:
        """Return a subject's objects, and from now on call the listener when they change."""
        with self._lock:
            self._listeners[subject].add(listener)
            return list(self._objects.get(subject, {}).values())

    def _keep_up(self) -> None:
        while not self._stopping.is_set():
            try:
                self._list_and_watch()
            except Deferred:
                self._replace([])  # Its CRD is gone, and so are they.
            except StackwireError as error:
                self._fail(error.cause)
            except (urllib3.exceptions.HTTPError, OSError, ValueError):
                continue  # If it has not only broken off, the next listing says why.
            else:
                continue
            self._stopping.wait(_SECONDS_BEFORE_ANOTHER_TRY)

    def _list_and_watch(self) -> None:
        api_version, kind, namespace = self._collection
        served = served_version(self._api, api_version, kind) or api_version
        path = self._api.path(served, kind, namespace)
        accept = _METADATA if kind in _BY_METADATA_ALONE else ""
        answer = self._api.stream(path, accept.format("List"))
        if answer is None:
            raise Deferred(f"the cluster no longer serves {kind}")
        listing = json.loads(answer.data)
        self._replace(listing["items"] or [])

        since = listing["metadata"]["resourceVersion"]
        response = self._api.stream(path, accept.format(""), watch="true", resourceVersion=since)
        if response is None:
            return
        self._response = response
        try:
            for change in () if self._stopping.is_set() else map(json.loads, response):
                if change["type"] == "ERROR":
                    return
                self._apply(change["object"], is_deleted=change["type"] == "DELETED")
        finally:
            self._response = None
            response.close()

    def _replace(self, objects: list[Live]) -> None:
        with self._lock:
            self._objects.clear()
            for each in objects:
                self._objects[self._subject_of(each)][each["metadata"]["name"]] = each
            self.fault = None
        self._tell_all()

    def _apply(self, live: Live, *, is_deleted: bool) -> None:
        subject = self._subject_of(live)
        with self._lock:
            self._objects[subject][live["metadata"]["name"]] = live
            if is_deleted:
                del self._objects[subject][live["metadata"]["name"]]
                if not self._objects[subject]:
                    del self._objects[subject]
            listeners = list(self._listeners.get(subject, ()))
        for listener in listeners:
            listener()

    def _fail(self, cause: str) -> None:
        if not self.fault:
            self.fault = cause
            self._tell_all()

    def _tell_all(self) -> None:
        with self._lock:
            listeners = {each for group in self._listeners.values() for each in group}
        for listener in listeners:
            listener()

    def _mind_the_pulse(self) -> None:
        if fault := self._pulse.fault:
            self._fail(fault)
            self._break_off()

    def _break_off(self) -> None:
        if response := self._response:
            with suppress(OSError, ValueError, RuntimeError):  # It has just ended by itself.
                response.shutdown()
