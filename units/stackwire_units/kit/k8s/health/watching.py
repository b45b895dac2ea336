"""Reports the health of one object, with its pods and their events."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from threading import Event, Lock, Thread
from typing import Any

import urllib3

from stackwire import Credential, Health, Lookout, Member, StackwireError
from stackwire.k8s import Cluster
from stackwire_units.kit.k8s.access.api import Api, Live, api_for
from stackwire_units.kit.k8s.health.forwarding import Forwarder, ports_of
from stackwire_units.kit.k8s.health.informer import Informer, Pulse
from stackwire_units.kit.k8s.health.verdicts import (
    KINDS_WITH_PODS,
    LASTING_KINDS,
    state_of,
    verdict_on,
)
from stackwire_units.kit.k8s.waits.pods import container_statuses, controller_of, is_ready

_MOST_EVENTS = 6


def watch_cluster(lookout: Lookout[Any], cluster: Cluster) -> None:
    """Begin to report whether a cluster answers."""
    pulse = Pulse.of(lookout, api_for(cluster.kubeconfig))

    def report() -> None:
        fault = pulse.fault
        lookout.report(
            Health("well") if fault is None else Health("unknown", cause=fault), "cluster"
        )

    pulse.listeners.append(report)
    report()


def watch_object(
    lookout: Lookout[Any],
    kubeconfig: Credential,
    api_version: str,
    kind: str,
    namespace: str | None,
    name: str,
    *,
    verdict: Callable[[str, str, Live | None, list[Live]], Health] | None = None,
) -> None:
    """Begin to report the health of an object: that it exists, and its pods or its readiness.

    A `verdict` of your own is given the kind, the name, the live object and its pods. It is also
    asked once a minute, so it may depend on the time.
    """
    collection = api_version, kind, namespace
    watcher = _Watcher(lookout, kubeconfig, collection, name, verdict or verdict_on)
    watcher.report()
    if verdict:
        Thread(target=watcher.report_every_minute, daemon=True).start()


class _Watcher:
    def __init__(
        self,
        lookout: Lookout[Any],
        kubeconfig: Credential,
        collection: tuple[str, str, str | None],
        name: str,
        verdict: Callable[[str, str, Live | None, list[Live]], Health],
    ) -> None:
        self._lookout = lookout
        self._verdict = verdict
        self._kubeconfig = kubeconfig
        self._api = api = api_for(kubeconfig)
        self._collection = collection
        _, self._kind, namespace = collection
        self._name = name
        self._lock = Lock()
        self._objects = Informer.of(lookout, api, collection, _name_of)
        self._pods = self._events = None
        if self._kind in KINDS_WITH_PODS:
            self._pods = Informer.of(lookout, api, ("v1", "Pod", namespace), controller_of)
            self._events = Informer.of(lookout, api, ("v1", "Event", namespace), _involved_in)
        # To ask is to listen, and it must hear when the informers are ready.
        self._objects.about(name, self.report)
        self._own_pods()

    def report(self) -> None:
        with self._lock:
            self._lookout.report(self._health(), f"{self._collection} {self._name}")

    def report_every_minute(self) -> None:
        while not self._lookout.stopping.wait(60):
            self.report()

    def _health(self) -> Health:
        faults = [each.fault for each in (self._objects, self._pods) if each]
        if any(each is not None for each in faults):
            return Health("unknown", cause=next(filter(None, faults), ""))

        live = next(iter(self._objects.about(self._name, self.report)), None)
        pods = self._own_pods()
        health = self._verdict(self._kind, self._name, live, pods)
        health = replace(health, members=tuple(map(self._member, pods)), events=self._told(pods))
        if live and self._kind in LASTING_KINDS:
            health = replace(health, restart=self._restart)
        if live and (ports := ports_of(self._kind, live)):
            forwarder = Forwarder.of(self._lookout, self._kubeconfig)
            health = replace(
                health, ports=ports, connect=partial(forwarder.connect, self._kind, live)
            )
        return health

    def _own_pods(self) -> list[Live]:
        pods = self._pods.about((self._kind, self._name), self.report) if self._pods else []
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)

    def _told(self, pods: list[Live]) -> tuple[str, ...]:
        if not self._events:
            return ()
        subjects = [(self._kind, self._name), *(("Pod", _name_of(pod)) for pod in pods)]
        events = [each for subject in subjects for each in self._events.about(subject, self.report)]
        events.sort(key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "")
        lines = (f"{each.get('reason')}: {each.get('message', '').strip()}" for each in events)
        return tuple(dict.fromkeys(lines))[-_MOST_EVENTS:]

    def _member(self, pod: Live) -> Member:
        containers = container_statuses(pod)
        path = f"/api/v1/namespaces/{self._collection[2]}/pods/{_name_of(pod)}"
        started = [each for each in containers if each.get("containerID")]
        return Member(
            name=_name_of(pod),
            state=state_of(pod),
            is_ready=is_ready(pod),
            restarts=sum(each.get("restartCount", 0) for each in containers),
            run=" ".join(each["containerID"] for each in started),
            delete=partial(self._api.delete, path),
            follow_log=partial(_follow_log, self._api, path, [each["name"] for each in started]),
        )

    def _restart(self) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        template = {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": now}}}
        path = self._api.path(*self._collection, self._name)
        self._api.merge(path, {"spec": {"template": template}}, "stackwire-restart")


def _name_of(live: Live) -> str:
    return str(live["metadata"]["name"])


def _involved_in(event: Live) -> tuple[str, str]:
    return event["involvedObject"].get("kind"), event["involvedObject"].get("name")


def _follow_log(
    api: Api, pod: str, containers: list[str], write: Callable[[str], None]
) -> Callable[[], None]:
    stopping = Event()
    responses: list[urllib3.BaseHTTPResponse] = []

    def follow(container: str) -> None:
        prefix = f"{container}: " if len(containers) > 1 else ""
        try:
            query = {"container": container, "follow": "true", "tailLines": "200"}
            if response := api.stream(f"{pod}/log", **query):
                responses.append(response)
                for line in () if stopping.is_set() else response:
                    write(prefix + line.decode(errors="replace").rstrip("\r\n"))
                response.close()
        except (StackwireError, urllib3.exceptions.HTTPError) as error:
            if not stopping.is_set():
                write(f"{prefix}(its log cannot be read: {getattr(error, 'cause', error)})")

    def stop() -> None:
        stopping.set()
        for response in responses:
            with suppress(OSError, ValueError, RuntimeError):  # It has ended by itself.
                response.shutdown()

    for container in containers:
        Thread(target=follow, args=[container], daemon=True).start()
    return stop
