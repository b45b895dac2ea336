"""Reads and writes real rows and files, without Stackwire or its state."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import md5
from pathlib import Path
from typing import Any

import psycopg

from harness.commands import run
from stackwire_engine.tools.catalogue import KUBECTL
from tests.campaign.data.files import HOST_PASSWORD, Site
from tests.campaign.data.model import HOME, HOSTS, NAMESPACE, SERVER, STORAGE, Location

_KINDS = "namespaces,pv,pvc,secrets,configmaps,deployments,statefulsets,cronjobs,jobs,pods"
_SECONDS_TO_COME_TO_REST = 40
# Excludes the temporary copies that a killed restore or move leaves until the next command.
_DATABASES = "SELECT datname FROM pg_database WHERE datname !~ '^(postgres|template|stackwire_)'"
_READ_DATABASES = f"""names=$(psql -Atc "{_DATABASES}")
for name in $names; do echo $name $(psql -d $name -Atc 'TABLE written' 2> /dev/null); done
"""
# SeaweedFS serves its buckets as folders on the pod's loopback, where no access key is needed.
_FILER = "http://127.0.0.1:8888/buckets"
_READ_BUCKETS = f"""walk() {{
  listing=$(wget -qO- --header 'Accept: application/json' "{_FILER}$1/")
  for path in $(echo "$listing" | grep -o '"FullPath":"[^"]*' | cut -c21-); do
    case $path in
      */.* | */dump) ;;
      *.txt | *.dump | *.json) echo $path $(wget -qO- "{_FILER}$path" | md5sum | cut -c-32) ;;
      *) echo $path; walk $path ;;
    esac
  done
}}
! wget -qO /dev/null {_FILER}/ 2> /dev/null || walk ''
"""


@dataclass
class Snapshot:
    """The live objects and their data at one moment."""

    objects: dict[tuple[str, str, str], Any]
    """The live Kubernetes objects, by kind, namespace and name."""
    data: dict[Location, set[str]] = field(default_factory=dict)
    """The rows or files in each location that exists."""
    stopped: set[str] = field(default_factory=set)
    """The servers that have a volume and no pod, so that their data cannot be read for now."""
    job_runs: list[int] = field(default_factory=list)
    """The Job's version in each of its runs so far."""

    def lacks(self, location: Location) -> bool:
        return location not in self.data and location.parent not in self.stopped

    def uid(self, kind: str, namespace: str, name: str) -> str | None:
        live = self.objects.get((kind, namespace, name))
        return live["metadata"]["uid"] if live else None


class World:
    def __init__(self, site: Site, backup_names: Iterable[str]) -> None:
        self._site = site
        self._backup_names = list(backup_names)
        self._kubectl = [
            str(KUBECTL.ensure(print).path),
            f"--kubeconfig={site.kubeconfig}",
            f"--cache-dir={site.folder / 'kubectl-cache'}",
            f"--namespace={site.namespace(HOME)}",
        ]
        self._volume_folders: dict[Location, Path] = {}

    def set_up(self) -> None:
        self._site.job_log.parent.mkdir(parents=True)
        self._site.job_log.touch()
        run(*self._kubectl, "create", "namespace", self._site.namespace(HOME))

    def tear_down(self) -> None:
        names = map(self._site.namespace, (HOME, NAMESPACE))
        run(*self._kubectl, "delete", "namespace", *names, "--ignore-not-found", "--wait=false")

    def read(self) -> Snapshot:
        snapshot = Snapshot(self._objects_at_rest())
        snapshot.job_runs = [int(line) for line in self._site.job_log.read_text().split()]
        self._read_volumes_and_secrets(snapshot)
        for server, read in ((SERVER, self._read_server), (STORAGE, self._read_storage)):
            if not snapshot.uid("PersistentVolumeClaim", HOME, server):
                continue
            if snapshot.uid("StatefulSet", HOME, server):
                snapshot.data |= read()
            else:
                snapshot.stopped.add(server)
        for host in HOSTS:
            for name in self._query(host, "postgres", _DATABASES):
                has_table = self._query(host, name, "SELECT to_regclass('written')") != ["None"]
                rows = self._query(host, name, "TABLE written") if has_table else []
                snapshot.data[Location("Database", host, name)] = set(rows)
        return snapshot

    def write(self, locations: Iterable[Location], text: str) -> dict[Location, str]:
        """Add a row or a file to each writable location. Return what `read` must find."""
        written = {}
        scripts: dict[str, list[str]] = {SERVER: [], STORAGE: []}
        for location in locations:
            if location.kind == "Database":
                statement = (
                    f'SET ROLE "{location.name}"; CREATE TABLE IF NOT EXISTS written (value text); '
                    f"INSERT INTO written VALUES ($${text}$$)"
                )
                if location.parent == SERVER:
                    scripts[SERVER].append(f"psql -d {location.name} -c '{statement}'")
                else:
                    self._query(location.parent, location.name, statement)
                written[location] = text
            elif location.kind == "Bucket":
                path = f"/{location.name}/{text}.txt"
                scripts[STORAGE].append(_upload(path, text))
                written[location] = f"{path} {md5(text.encode()).hexdigest()}"
            elif folder := self._volume_folders.get(location):
                (folder / text).write_text(text)
                written[location] = text
        for server, lines in scripts.items():
            if lines:
                self._exec(server, "\n".join(lines))
        return written

    def drop_database(self, location: Location) -> None:
        name = location.name
        for statement in (f'DROP DATABASE "{name}" WITH (FORCE)', f'DROP ROLE "{name}"'):
            if location.parent == SERVER:
                self._exec(SERVER, f"psql -c '{statement}'")
            else:
                self._query(location.parent, "postgres", statement)

    def take_backups(self, names: Iterable[str]) -> None:
        """Run these CronJobs once, as their schedules would."""
        jobs = {f"{name}-scheduled": name for name in names}
        for job, name in jobs.items():
            run(*self._kubectl, "create", "job", job, f"--from=cronjob/{name}")
        for job in jobs:
            run(*self._kubectl, "wait", f"job/{job}", "--for=condition=Complete", "--timeout=300s")
            run(*self._kubectl, "delete", "job", job, "--cascade=foreground")

    def _objects_at_rest(self) -> dict[tuple[str, str, str], Any]:
        """List the objects, once the Jobs and servers that a killed command left have settled."""
        deadline = time.monotonic() + _SECONDS_TO_COME_TO_REST
        while True:
            objects = self._objects()
            if not any(map(_is_busy, objects.values())) or time.monotonic() > deadline:
                return objects
            time.sleep(0.5)

    def _objects(self) -> dict[tuple[str, str, str], Any]:
        """List the episode's objects. An object that is being deleted counts as gone."""
        listing = run(*self._kubectl, "get", _KINDS, "--all-namespaces", "--output=json")
        items = [
            live
            for live in json.loads(listing)["items"]
            if "deletionTimestamp" not in live["metadata"]
        ]
        existing = {live["metadata"]["name"] for live in items if live["kind"] == "Namespace"}
        short_names = {
            self._site.namespace(name): name
            for name in (HOME, NAMESPACE)
            if self._site.namespace(name) in existing
        }
        objects = {}
        for live in items:
            kind, metadata = live["kind"], live["metadata"]
            if kind == "PersistentVolume":
                objects[kind, "", metadata["name"]] = live
            elif kind == "Namespace" and metadata["name"] in short_names:
                objects[kind, "", short_names[metadata["name"]]] = live
            elif metadata.get("namespace") in short_names:
                objects[kind, short_names[metadata["namespace"]], metadata["name"]] = live
        return objects

    def _read_volumes_and_secrets(self, snapshot: Snapshot) -> None:
        self._volume_folders = {}
        for (kind, namespace, name), live in snapshot.objects.items():
            if kind == "Secret" and "generated" in live.get("data", {}):
                snapshot.data[Location("Secret", namespace, name)] = {live["data"]["generated"]}
            elif kind == "PersistentVolumeClaim" and name not in (SERVER, STORAGE):
                location = Location("PersistentVolumeClaim", namespace, name)
                snapshot.data[location] = set()
                bound_to = live["spec"].get("volumeName", "")
                if volume := snapshot.objects.get(("PersistentVolume", "", bound_to)):
                    folder = self._volume_folders[location] = Path(volume["spec"]["local"]["path"])
                    snapshot.data[location] = {file.read_text() for file in folder.iterdir()}

    def _read_server(self) -> dict[Location, set[str]]:
        lines = map(str.split, self._exec(SERVER, _READ_DATABASES).splitlines())
        return {Location("Database", SERVER, name): set(rows) for name, *rows in lines}

    def _read_storage(self) -> dict[Location, set[str]]:
        data: dict[Location, set[str]] = {}
        for line in self._exec(STORAGE, _READ_BUCKETS).splitlines():
            bucket, _, path = line.removeprefix("/").partition("/")
            files = data.setdefault(Location("Bucket", STORAGE, bucket), set())
            if ".txt " in path:
                files.add(line)
            elif ".json " in path or ".dump " in path:  # The latter is a backup of release 0.2.0.
                [name] = (name for name in self._backup_names if name in path)
                data.setdefault(Location("Backups", STORAGE, name), set()).add(line)
        return data

    def _exec(self, server: str, script: str) -> str:
        command = [*self._kubectl, "exec", f"{server}-0", "--", "sh", "-ec", script]
        return run(*command)

    def _query(self, host: str, database: str, statement: str) -> list[str]:
        with psycopg.connect(
            host="127.0.0.1",
            port=self._site.ports[host],
            user="postgres",
            password=HOST_PASSWORD,
            dbname=database,
            autocommit=True,
        ) as session:
            cursor = session.execute(statement.encode())
            return [str(row[0]) for row in cursor] if cursor.description else []


def _upload(path: str, text: str) -> str:
    form = rf'--x\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n{text}\r\n--x--'
    return (
        "wget -qO- --header 'Content-Type: multipart/form-data; boundary=x' "
        f"--post-data \"$(printf -- '{form}')\" {_FILER}{path}"
    )


def _is_busy(live: Any) -> bool:
    status = live.get("status", {})
    if live["kind"] == "Job":
        has_ended = status.get("succeeded") or status.get("conditions")
        return not (has_ended or live["spec"].get("suspend"))
    if live["kind"] == "StatefulSet":
        is_current = status.get("currentRevision") == status.get("updateRevision")
        return not (status.get("readyReplicas") and is_current)
    return False
