"""Compares backups and restores with plain pg_dump and restic, in the same pod and bucket.

Usage: python -m benchmarks.backups [MEGABYTES]...
"""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness.commands import STACKWIRE, kubectl, private_sandbox, run, write_graph
from stackwire_engine.tools.catalogue import KUBECTL

_ROWS_IN_A_MEGABYTE = 7000
_FILL_TABLE = """DROP TABLE IF EXISTS t; CREATE TABLE t (id bigint PRIMARY KEY, c text);
INSERT INTO t SELECT n, md5(n::text) || repeat(' some words', 4) || md5((-n)::text)
FROM generate_series(1, {rows}) n"""
_FILL_VOLUME = """rm -rf /data/*
for n in $(seq {megabytes}); do
  mkdir /data/$n
  for file in $(seq 10); do dd if=/dev/urandom of=/data/$n/$file bs=100000 count=1; done
done 2> /dev/null"""
_WAITING = re.compile("updating|starting a helper pod|waiting for")
_RCLONE = "/stackwire/rclone"
_RESTIC = """export RESTIC_REPOSITORY=s3:$RCLONE_CONFIG_BACKUPS_ENDPOINT/backups/plain-{size}
export AWS_ACCESS_KEY_ID=$RCLONE_CONFIG_BACKUPS_ACCESS_KEY_ID RESTIC_PASSWORD=plain
export AWS_SECRET_ACCESS_KEY=$RCLONE_CONFIG_BACKUPS_SECRET_ACCESS_KEY
"""
_INSTANCES = {
    "cluster": {"unit": "k8s.existing-cluster"},
    "storage": {"unit": "s3.server", "inputs": {"cluster": "cluster"}},
    "backups": {"unit": "s3.bucket", "inputs": {"server": "storage"}},
    "db": {"unit": "postgres.server", "inputs": {"cluster": "cluster"}},
    "orders": {"unit": "postgres.database", "inputs": {"server": "db"}},
    "dumps": {"unit": "postgres.backup", "inputs": {"database": "orders", "bucket": "backups"}},
    "files": {"unit": "k8s.volume", "inputs": {"cluster": "cluster"}, "args": {"size": "10Gi"}},
    "copies": {"unit": "k8s.volume-backup", "inputs": {"volume": "files", "bucket": "backups"}},
}


class BackupPod:
    """An idle pod with the spec of a backup CronJob, in which commands are timed."""

    def __init__(self, cron_job: str) -> None:
        self._kubectl = KUBECTL.ensure(print).path
        job = kubectl("get", "cronjob", cron_job)["spec"]["jobTemplate"]
        pod = job["spec"]["template"]["spec"]
        [container] = pod["containers"]
        self.backup_script = container["command"][-1].replace("$$", "$")
        container["command"] = ["sleep", "86400"]
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "idle"}, "spec": pod}
        subprocess.run(
            [self._kubectl, "create", "-f-"],
            input=json.dumps(manifest).encode(),
            check=True,
            stdout=subprocess.DEVNULL,
        )
        run(self._kubectl, "wait", "pod/idle", "--for=condition=Ready", "--timeout=600s")

    def seconds(self, script: str) -> float:
        return _timed(lambda: run(self._kubectl, "exec", "idle", "--", "sh", "-ec", script))

    def delete(self) -> None:
        run(self._kubectl, "delete", "pod", "idle", "--now")


def postgres(graph: Path, megabytes: int) -> Iterator[tuple[str, float, float, float]]:
    def psql(instance: str, statement: str) -> None:
        run(STACKWIRE, "terminal", graph, instance, "--", "psql", "-c", statement)

    psql("orders", _FILL_TABLE.format(rows=megabytes * _ROWS_IN_A_MEGABYTE))
    psql("orders", "VACUUM ANALYZE")
    psql("db", "CREATE DATABASE plain")
    psql("db", "CHECKPOINT")
    outputs = json.loads(run(STACKWIRE, "outputs", graph, "--json", "--show-secrets"))
    password = outputs["instances"]["db"]["connection"]["password"]

    pod = BackupPod("dumps")
    plain_backup = pod.seconds(f"pg_dump -Fc | {_RCLONE} rcat backups:backups/plain")
    backup = pod.seconds(pod.backup_script)
    login = f"PGUSER=postgres PGPASSWORD={password}"
    plain_restore = pod.seconds(
        f"{_RCLONE} cat backups:backups/plain | {login} pg_restore -d plain"
    )
    pod.delete()
    psql("db", "DROP DATABASE plain")
    yield "backup", plain_backup, backup, _timed(lambda: run(STACKWIRE, "backup", graph, "orders"))
    yield "restore", plain_restore, *_restore(graph, "orders")


def volume(graph: Path, megabytes: int) -> Iterator[tuple[str, float, float, float]]:
    restic = _RESTIC.format(size=megabytes)
    uid = kubectl("get", "pvc", "files")["metadata"]["uid"]
    pod = BackupPod("copies-pod")
    backup_script = f"export INCARNATION={uid[:8]}\n{pod.backup_script}"
    # Create both restic repositories first, so that neither measurement includes that work.
    pod.seconds(f"rm -rf /data/*; {restic}restic init; {backup_script}")
    pod.seconds(_FILL_VOLUME.format(megabytes=megabytes) + "; sync")
    plain_backup = pod.seconds(f"{restic}restic backup /data")
    backup = pod.seconds(backup_script)
    plain_restore = pod.seconds(f"{restic}restic restore latest --target /data/plain; sync")
    pod.seconds(_FILL_VOLUME.format(megabytes=megabytes) + "; sync")
    pod.delete()
    yield "backup", plain_backup, backup, _timed(lambda: run(STACKWIRE, "backup", graph, "files"))
    yield "restore", plain_restore, *_restore(graph, "files")


def _restore(graph: Path, instance: str) -> tuple[float, float]:
    """Time a restore. Return the seconds without waits for pods, and the total seconds."""
    began = time.monotonic()
    command = [STACKWIRE, "restore", str(graph), instance, "--yes", f"--allow-data-loss={instance}"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr
        lines = [(line, time.monotonic()) for line in process.stderr]
    if process.returncode:
        raise RuntimeError("".join(line for line, _ in lines))
    steps = pairwise(lines)
    work = sum(end - start for (line, start), (_, end) in steps if not _WAITING.search(line))
    return work, time.monotonic() - began


def _timed(work: Callable[[], Any]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def main(sizes: list[int]) -> None:
    print("| | plain | Stackwire | ratio | whole command |\n| --- | --- | --- | --- | --- |")
    with private_sandbox("--no-policies") as folder:
        graph = folder / "graph"
        write_graph(graph, _INSTANCES)
        run(STACKWIRE, "run-graph", graph, "--yes")
        for kind in (postgres, volume):
            for size in sizes:
                for what, plain, own, whole in kind(graph, size):
                    times = f"{plain:.1f} s | {own:.1f} s | {own / plain:.2f} | {whole:.1f} s"
                    print(f"| {kind.__name__}, {what}, {size} MB | {times} |", flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [100, 1000])
