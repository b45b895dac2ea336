"""Reports the health of Kubernetes objects and their pods, from watches that instances share."""

import json
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from threading import Event, Lock, Thread
from typing import Any

import urllib3

from stackwire import Credential, Deferred, Health, Lookout, Member, StackwireError
from stackwire.contract.health import shared_by_lookouts, watchtower_of
from stackwire.k8s import Cluster, Service
from stackwire_units.kit.k8s.api import Api, Live, api_for, served_version
from stackwire_units.kit.k8s.descriptions import description, event_lines, pod_usage
from stackwire_units.kit.k8s.pod_access import LOOPBACK, PortForward
from stackwire_units.kit.k8s.waits import (
    condition,
    container_problem,
    container_statuses,
    controller_of,
    is_ready,
)

LONG_RUNNING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
KINDS_WITH_PODS = (*LONG_RUNNING_KINDS, "Job", "CronJob")
_CLIENT_SIDE_MANAGERS = ("helm", "kubectl-client-side-apply", "kubectl-create")
_Listener = Callable[[], None]
_PING_INTERVAL_SECONDS = 2
_PING_TIMEOUT_SECONDS = 3
_RETRY_SECONDS = 2
# These objects are large or secret, and their health depends only on whether they exist.
_METADATA_ONLY_KINDS = ("Secret", "ConfigMap", "CustomResourceDefinition")
_ACCEPT_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
_READY_POD_TIMEOUT_SECONDS = 30
_MAX_EVENTS = 6


def watch_cluster(lookout: Lookout[Any], cluster: Cluster) -> None:
    """Start reporting whether the cluster's API server is reachable."""
    pinger = _ClusterPinger.of(lookout, api_for(cluster.kubeconfig))

    def report() -> None:
        last_error = pinger.last_error
        lookout.report(
            Health("well") if last_error is None else Health("unknown", cause=last_error), "cluster"
        )

    pinger.listeners.append(report)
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
    """Start reporting an object's health: whether it exists, and whether it or its pods are ready.

    `verdict` replaces the default health check. It receives the kind, the name, the live object and
    its pods. It is also called once a minute, so its result may depend on the time.
    """
    collection = api_version, kind, namespace
    watcher = _ObjectWatcher(lookout, kubeconfig, collection, name, verdict or health_of)
    watcher.report()
    if verdict:
        Thread(target=watcher.report_every_minute, daemon=True).start()


def service_connector(
    lookout: Lookout[Any], service: Service, port: int
) -> Callable[[], socket.socket]:
    """Return a function that connects to a Service's port, through a pod that is ready."""
    kubeconfig = service.cluster.kubeconfig

    def connect() -> socket.socket:
        path = f"/api/v1/namespaces/{service.namespace}/services/{service.name}"
        if not (live := api_for(kubeconfig).get(path)):
            raise StackwireError(f"Service {service.name} is gone")
        return _PortForwarder.of(lookout, kubeconfig).connect("Service", live, port)

    return connect


def health_of(kind: str, name: str, live: Live | None, pods: list[Live]) -> Health:
    label = f"{kind} {name}"
    if live is None:
        # A finished Job may have been deleted by its TTL.
        return Health("well") if kind == "Job" else Health("gone", cause=f"{label} is gone")
    if "deletionTimestamp" in live["metadata"]:
        return Health("gone", cause=f"{label} is being deleted")
    if kind in LONG_RUNNING_KINDS:
        return _workload_health(kind, live, pods)
    if kind == "Job":
        return _job_health(live, pods)
    if kind == "CronJob":
        return _cron_job_health(live, pods)

    status = live.get("status")
    if not isinstance(status, dict):
        return Health("well")
    if status.get("phase") == "Lost":
        return Health("unwell", cause=f"{label} has lost its volume")
    ready = condition(live, "Ready")
    if ready.get("status") == "False" and ready.get("reason") != "PodCompleted":
        why = ready.get("message") or ready.get("reason") or "no reason is given"
        return Health("unwell", "not ready", f"{label} is not ready: {why}")
    return Health("well")


class _ClusterPinger:
    """Pings a cluster in the background, and notifies listeners when its reachability changes.

    A watch alone cannot distinguish an idle cluster from an unreachable cluster.
    """

    def __init__(self, lookout: Lookout[Any], api: Api) -> None:
        self.last_error: str | None = ""
        """Why the last ping failed. None while the cluster responds, and empty before any ping."""
        self.listeners: list[_Listener] = []
        Thread(target=self._ping_until_stopped, args=[lookout, api], daemon=True).start()

    @classmethod
    def of(cls, lookout: Lookout[Any], api: Api) -> "_ClusterPinger":
        return shared_by_lookouts(lookout, (cls, api), lambda: cls(lookout, api))

    def _ping_until_stopped(self, lookout: Lookout[Any], api: Api) -> None:
        while not lookout.stopping.is_set():
            last_error = None
            try:
                api.ping(_PING_TIMEOUT_SECONDS)
            except StackwireError as error:
                last_error = self.last_error or error.cause
            if last_error != self.last_error:
                self.last_error = last_error
                for listener in list(self.listeners):
                    listener()
            lookout.stopping.wait(_PING_INTERVAL_SECONDS)


class _Informer:
    """A local copy of a Kubernetes collection, kept current by a watch.

    `subject_of` groups the objects, for example pods by their workload.
    """

    def __init__(
        self,
        lookout: Lookout[Any],
        api: Api,
        collection: tuple[str, str, str | None],
        subject_of: Callable[[Live], Hashable],
    ) -> None:
        self.last_error: str | None = ""
        """Why the copy is stale. None while it is current, and empty before the first listing."""
        self._api = api
        self._collection = collection
        self._subject_of = subject_of
        self._stopping = lookout.stopping
        self._lock = Lock()
        self._objects: dict[Hashable, dict[str, Live]] = defaultdict(dict)
        self._listeners: dict[Hashable, set[_Listener]] = defaultdict(set)
        self._response: urllib3.BaseHTTPResponse | None = None
        self._pinger = _ClusterPinger.of(lookout, api)
        self._pinger.listeners.append(self._on_ping_result)
        watchtower_of(lookout).cleanup.callback(self._disconnect)
        Thread(target=self._watch_until_stopped, daemon=True).start()

    @classmethod
    def of(
        cls,
        lookout: Lookout[Any],
        api: Api,
        collection: tuple[str, str, str | None],
        subject_of: Callable[[Live], Hashable],
    ) -> "_Informer":
        """Return the shared informer for a collection: an API version, kind and namespace."""
        key = api, collection, subject_of
        return shared_by_lookouts(lookout, key, lambda: cls(lookout, api, collection, subject_of))

    def subscribe(self, subject: Hashable, listener: _Listener) -> list[Live]:
        """Return the objects in the group `subject`, and subscribe to their changes."""
        with self._lock:
            self._listeners[subject].add(listener)
            return list(self._objects.get(subject, {}).values())

    def _watch_until_stopped(self) -> None:
        while not self._stopping.is_set():
            try:
                self._list_and_watch()
            except Deferred:
                self._replace([])  # The CRD is deleted, and so are its objects.
            except StackwireError as error:
                self._fail(error.cause)
            except (urllib3.exceptions.HTTPError, OSError, ValueError):
                continue  # If the failure persists, the next listing reports the cause.
            else:
                continue
            self._stopping.wait(_RETRY_SECONDS)

    def _list_and_watch(self) -> None:
        api_version, kind, namespace = self._collection
        served = served_version(self._api, api_version, kind) or api_version
        path = self._api.path(served, kind, namespace)
        accept = _ACCEPT_METADATA if kind in _METADATA_ONLY_KINDS else ""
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
            for live in objects:
                self._objects[self._subject_of(live)][live["metadata"]["name"]] = live
            self.last_error = None
        self._notify_all()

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
        if not self.last_error:
            self.last_error = cause
            self._notify_all()

    def _notify_all(self) -> None:
        with self._lock:
            listeners = {listener for group in self._listeners.values() for listener in group}
        for listener in listeners:
            listener()

    def _on_ping_result(self) -> None:
        if last_error := self._pinger.last_error:
            self._fail(last_error)
            self._disconnect()

    def _disconnect(self) -> None:
        if response := self._response:
            with suppress(OSError, ValueError, RuntimeError):  # The stream has already ended.
                response.shutdown()


class _PortForwarder:
    """Connects to a port of a workload or Service, through whichever of its pods is ready.

    One `kubectl port-forward` process is kept for each object and port in use.
    """

    def __init__(self, lookout: Lookout[Any], kubeconfig: Credential) -> None:
        self._monitor = watchtower_of(lookout)
        self._kubeconfig = kubeconfig
        self._lock = Lock()
        self._open: dict[tuple[str, int], tuple[str, PortForward]] = {}
        """The pod's uid and the open port forward, by the object's uid and port."""
        self._monitor.cleanup.callback(self._close)

    @classmethod
    def of(cls, lookout: Lookout[Any], kubeconfig: Credential) -> "_PortForwarder":
        return shared_by_lookouts(lookout, (cls, kubeconfig), lambda: cls(lookout, kubeconfig))

    def connect(self, kind: str, live: Live, port: int) -> socket.socket:
        key = live["metadata"]["uid"], port
        with self._lock:
            pods = self._ready_pods(kind, live)
            pod_id, forward = self._open.get(key, ("", None))
            if not (forward and forward.is_open and pod_id in pods):
                if forward:
                    forward.close()
                pod_id, pod = next(iter(pods.items()))
                forward = self._forward(pod, _target_port(kind, live, port, pod))
                self._open[key] = pod_id, forward
        return socket.create_connection((LOOPBACK, forward.local_port))

    def _forward(self, pod: Live, port: int) -> PortForward:
        metadata = pod["metadata"]
        kubectl = self._monitor.find_tool("kubectl")
        target = f"pod/{metadata['name']}"
        return PortForward(kubectl, self._kubeconfig, metadata["namespace"], target, port)

    def _ready_pods(self, kind: str, live: Live) -> dict[str, Live]:
        """Return the object's ready pods by uid. If none is ready, wait for one until a timeout."""
        selector = live["spec"]["selector"]
        labels = selector if kind == "Service" else selector.get("matchLabels", {})
        query = ",".join(f"{key}={value}" for key, value in labels.items())
        path = f"/api/v1/namespaces/{live['metadata']['namespace']}/pods"
        deadline = time.monotonic() + _READY_POD_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            found = api_for(self._kubeconfig).items(path, labelSelector=query)
            alive = (pod for pod in found if "deletionTimestamp" not in pod["metadata"])
            if ready := {pod["metadata"]["uid"]: pod for pod in alive if is_ready(pod)}:
                return ready
            if self._monitor.stopping.wait(0.3):
                break
        raise StackwireError(f"no pod of {live['metadata']['name']} is ready")

    def _close(self) -> None:
        for _, forward in list(self._open.values()):
            forward.close()


class _ObjectWatcher:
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
        self._objects = _Informer.of(lookout, api, collection, _name_of)
        self._pods = self._events = None
        if self._kind in KINDS_WITH_PODS:
            self._pods = _Informer.of(lookout, api, ("v1", "Pod", namespace), controller_of)
            self._events = _Informer.of(lookout, api, ("v1", "Event", namespace), _involved_object)
        # Reading from an informer also subscribes to it, so the first listing triggers a report.
        self._objects.subscribe(name, self.report)
        self._own_pods()

    def report(self) -> None:
        with self._lock:
            self._lookout.report(self._health(), f"{self._collection} {self._name}")

    def report_every_minute(self) -> None:
        while not self._lookout.stopping.wait(60):
            self.report()

    def _health(self) -> Health:
        errors = [informer.last_error for informer in (self._objects, self._pods) if informer]
        if any(error is not None for error in errors):
            return Health("unknown", cause=next(filter(None, errors), ""))

        live = next(iter(self._objects.subscribe(self._name, self.report)), None)
        pods = self._own_pods()
        health = self._verdict(self._kind, self._name, live, pods)
        objects = [(self._kind, live)] if live else []
        objects += [("Pod", pod) for pod in pods]
        health = replace(
            health,
            members=tuple(map(self._member, pods)),
            events=self._event_lines(pods),
            descriptions={
                f"{kind} {_name_of(each)}": partial(description, self._api, kind, each)
                for kind, each in objects
            },
        )
        if live and self._kind in LONG_RUNNING_KINDS:
            health = replace(health, restart=self._restart)
        if live and (ports := _ports_of(self._kind, live)):
            forwarder = _PortForwarder.of(self._lookout, self._kubeconfig)
            health = replace(
                health, ports=ports, connect=partial(forwarder.connect, self._kind, live)
            )
        return health

    def _own_pods(self) -> list[Live]:
        pods = self._pods.subscribe((self._kind, self._name), self.report) if self._pods else []
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)

    def _event_lines(self, pods: list[Live]) -> tuple[str, ...]:
        if not self._events:
            return ()
        subjects = [(self._kind, self._name), *(("Pod", _name_of(pod)) for pod in pods)]
        events = [
            event for subject in subjects for event in self._events.subscribe(subject, self.report)
        ]
        return tuple(event_lines(events)[-_MAX_EVENTS:])

    def _member(self, pod: Live) -> Member:
        containers = container_statuses(pod)
        path = f"/api/v1/namespaces/{self._collection[2]}/pods/{_name_of(pod)}"
        started = [container for container in containers if container.get("containerID")]
        return Member(
            name=_name_of(pod),
            state=_pod_state(pod),
            is_ready=is_ready(pod),
            restarts=sum(container.get("restartCount", 0) for container in containers),
            run=" ".join(container["containerID"] for container in started),
            created=datetime.fromisoformat(pod["metadata"]["creationTimestamp"]),
            usage=partial(pod_usage, self._api, pod),
            delete=partial(self._api.delete, path),
            follow_log=partial(
                _follow_log, self._api, path, [container["name"] for container in started]
            ),
        )

    def _restart(self) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        template = {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": now}}}
        path = self._api.path(*self._collection, self._name)
        self._api.merge(path, {"spec": {"template": template}}, "stackwire-restart")


def _pod_state(pod: Live) -> str:
    """Return the pod's status as `kubectl get pods` shows it, such as `Running`."""
    if "deletionTimestamp" in pod["metadata"]:
        return "Terminating"
    waiting = (
        container.get("state", {}).get("waiting", {}) for container in container_statuses(pod)
    )
    reason = next((state["reason"] for state in waiting if "reason" in state), None)
    return str(reason or pod.get("status", {}).get("phase", "Pending"))


def _workload_health(kind: str, live: Live, pods: list[Live]) -> Health:
    is_on_nodes = kind == "DaemonSet"
    status = live.get("status", {})
    wanted = status.get("desiredNumberScheduled", 0) if is_on_nodes else live["spec"]["replicas"]
    alive = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    ready = sum(map(is_ready, alive))
    summary = f"{ready}/{wanted}"
    if not (wanted or is_on_nodes or _has_declared_replicas(live)):
        return Health("unwell", summary, "scaled to zero by hand")
    if problem := _first_problem(alive):
        serving = {_revision_of(pod) for pod in alive if is_ready(pod)}
        failing = {_revision_of(pod) for pod in alive if _first_problem([pod])}
        if serving and serving.isdisjoint(failing):
            cause = (
                f"update failed; {ready} old pod{'s' * (ready > 1)} serving; a new pod {problem}"
            )
            return Health("unwell", f"{ready} serving", cause, is_serving=True)
        return Health("unwell", summary, problem)
    if ready < wanted:
        refusal = condition(live, "ReplicaFailure").get("message")
        return Health("unwell", summary, refusal or f"{wanted - ready} of {wanted} not ready")
    if condition(live, "Progressing").get("status") == "False":
        return Health("unwell", summary, "the rollout is stuck")
    return Health("well", f"{summary} rolling" if ready < len(alive) else summary)


def _revision_of(pod: Live) -> str:
    labels = pod["metadata"].get("labels", {})
    return str(labels.get("pod-template-hash") or labels.get("controller-revision-hash"))


def _has_declared_replicas(live: Live) -> bool:
    """Whether the workload's replica count comes from a manifest, and not from manual scaling."""
    return any(
        "f:replicas" in entry.get("fieldsV1", {}).get("f:spec", {})
        and (entry["operation"] == "Apply" or entry["manager"] in _CLIENT_SIDE_MANAGERS)
        and not entry["manager"].startswith("by-")
        for entry in live["metadata"].get("managedFields", ())
    )


def _job_health(live: Live, pods: list[Live]) -> Health:
    if condition(live, "Complete").get("status") == "True":
        return Health("well", "done")
    if (failed := condition(live, "Failed")).get("status") == "True":
        return Health("unwell", "failed", _first_problem(pods) or failed.get("message", ""))
    if problem := _first_problem(pods):
        return Health("unwell", "stuck", problem)
    return Health("well", "suspended" if live["spec"].get("suspend") else "running")


def _cron_job_health(live: Live, pods: list[Live]) -> Health:
    status = live.get("status", {})
    if status.get("active"):
        pending = [pod for pod in pods if pod.get("status", {}).get("phase") == "Pending"]
        problem = _first_problem(pending)
        return Health("unwell", "stuck", problem) if problem else Health("well", "running")
    if status.get("lastScheduleTime", "") > status.get("lastSuccessfulTime", ""):
        return Health("unwell", "failed", f"the run at {status['lastScheduleTime']} failed")
    return Health("well", "suspended" if live["spec"].get("suspend") else "scheduled")


def _first_problem(pods: list[Live]) -> str:
    for pod in pods:
        scheduled = condition(pod, "PodScheduled")
        if scheduled.get("reason") == "Unschedulable":
            return f"cannot be scheduled: {scheduled.get('message')}"
        if problem := container_problem(pod):
            return problem.cause
    return ""


def _ports_of(kind: str, live: Live) -> dict[str, int]:
    """Return a Service's or workload's TCP ports by name. An unnamed port's name is its number."""
    if kind == "Service" and live["spec"].get("selector"):
        return _tcp_ports_by_name(live["spec"].get("ports", []), "port")
    return _container_ports(live["spec"]["template"]) if kind in LONG_RUNNING_KINDS else {}


def _target_port(kind: str, live: Live, port: int, pod: Live) -> int:
    """Return the pod port that a Service port targets. A workload's port is returned unchanged."""
    mappings = live["spec"].get("ports", ()) if kind == "Service" else ()
    target = next(
        (mapping.get("targetPort", port) for mapping in mappings if mapping["port"] == port), port
    )
    return int(target) if isinstance(target, int) else _container_ports(pod).get(target, port)


def _container_ports(pod: Live) -> dict[str, int]:
    ports = [port for container in pod["spec"]["containers"] for port in container.get("ports", ())]
    return _tcp_ports_by_name(ports, "containerPort")


def _tcp_ports_by_name(ports: list[Live], field: str) -> dict[str, int]:
    over_tcp = (port for port in ports if port.get("protocol", "TCP") == "TCP")
    return {port.get("name") or str(port[field]): port[field] for port in over_tcp}


def _name_of(live: Live) -> str:
    return str(live["metadata"]["name"])


def _involved_object(event: Live) -> tuple[str, str]:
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
                write(f"{prefix}(the log cannot be read: {getattr(error, 'cause', error)})")

    def stop() -> None:
        stopping.set()
        for response in responses:
            with suppress(OSError, ValueError, RuntimeError):  # The stream has already ended.
                response.shutdown()

    for container in containers:
        Thread(target=follow, args=[container], daemon=True).start()
    return stop
