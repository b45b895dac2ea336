"""One episode of the objects campaign: a graph is deployed, edited step by step, and destroyed."""

import json
import os
import random
import subprocess
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.api_faults import FaultyApi, at_random, no_fault
from harness.commands import STACKWIRE
from stackwire_units.kit.k8s.api import Api
from stackwire_units.kit.k8s.kubeconfig import load_kubeconfig
from tests.campaign.objects.edits import Editor, Flags
from tests.campaign.objects.model import (
    CHART,
    PLANTED_VARIABLE,
    Instances,
    Object,
    edited_content,
    graph_of,
)
from tests.campaign.runner import Violation
from tests.campaign.state import backend_setting, state_files

LiveObjects = dict[Object, dict[str, Any]]

_PLANTED = "planted-e5d1c9a7"
_KINDS = {
    "Namespace": "v1",
    "PersistentVolumeClaim": "v1",
    "Secret": "v1",
    "ConfigMap": "v1",
    "Deployment": "apps/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
}


class ObjectEpisode:
    def __init__(
        self, folder: Path, kubeconfig: Path, seed: int, say: Callable[[str], None]
    ) -> None:
        self.tally = Counter[str]()
        self.steps = 0
        self._folder = folder
        self._kubeconfig = kubeconfig
        self._api = Api(load_kubeconfig(kubeconfig, None, Path()))
        self._rng = random.Random(seed)
        self._home = f"e{seed}"
        self._editor = Editor(self._rng, self._home)
        self._say = say
        self._ever_declared: dict[str, set[Object]] = defaultdict(set)

    def play(self, steps: int) -> None:
        for name, text in CHART.items():
            (self._folder / "chart" / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / "chart" / name).write_text(text)
        self._api.create("/api/v1/namespaces", {"metadata": {"name": self._home}})
        with FaultyApi(self._kubeconfig) as proxy:
            (self._folder / "kubeconfig").write_text(proxy.kubeconfig())
            edit = self._editor.begin()
            flags = Flags()
            last_good = dict(self._editor.declared)
            for _ in range(steps):
                if self._step(edit, flags, proxy):
                    last_good = dict(self._editor.declared)
                elif self._rng.random() < 0.6:
                    self._editor.declared = dict(last_good)
                edit = self._editor.edit()
                flags = self._editor.flags(self._removed())
            proxy.fault = no_fault
            self._finish()

    def _step(self, edit: str, flags: Flags, proxy: FaultyApi) -> bool:
        """Make one edit and run it. Return whether the run succeeded."""
        declared = self._editor.declared
        self.steps += 1
        self._write(declared)
        planted = self._plant_a_secret(declared)
        [status] = self._rng.choices([None, 429, 503], [7, 2, 1])
        share = 0.25 if status == 429 else 0.03
        proxy.fault = at_random(status, share, self._rng.randrange(10**6)) if status else no_fault
        before = self._live_objects()
        faults = proxy.faults
        done = self._command("run-graph", *flags.words())
        self._say(
            f"{edit}{planted} | {' '.join(flags.words())} | {status or 'no'} faults | "
            f"exit {done.returncode}"
        )
        after = self._live_objects()
        broken = [*self._losses(declared, flags, before, after), *self._leaks(done)]
        if done.returncode == 0:
            broken += self._mismatches(declared, flags, after)
        elif done.returncode != 1 or "Traceback" in done.stderr or 'File "' in done.stdout:
            broken.append("the command did not fail in an orderly way")
        if broken:
            raise Violation("\n".join([*broken, done.stdout, done.stderr]))
        self.tally["succeeded" if done.returncode == 0 else "were refused or failed"] += 1
        self.tally["API faults"] += proxy.faults - faults
        return done.returncode == 0

    def _finish(self) -> None:
        """End the episode.

        Whatever state the steps have left, a valid graph must deploy when every loss and adoption
        is allowed. That graph must then be destroyed completely.
        """
        declared = self._editor.declared
        made = {instance.name for instance in declared.values() if instance.kind == "namespace"}
        sound = {
            name: replace(instance, is_protected=False, has_broken_dependency=False, is_wired=True)
            for name, instance in declared.items()
            if instance.namespace in ("", self._home, *made)
        }
        self._write(sound)
        everything = ("--adopt=*", "--allow-data-loss=*")
        # A protected instance that was removed from the file can only be restored or forgotten.
        if protected := [name for name in self._removed(sound) if self._was_protected(name)]:
            self._require(self._command("forget", *protected))
        self._require(self._command("run-graph", *everything))
        if mismatches := list(self._mismatches(sound, Flags(), self._live_objects())):
            raise Violation("\n".join(mismatches))
        self._require(self._command("destroy", "--allow-data-loss=*"))
        if left := [
            str(key)
            for instance in sound.values()
            for key in instance.objects()
            if key in self._live_objects()
        ]:
            raise Violation(f"destroy has left {', '.join(left)}")

    def _losses(
        self, declared: Instances, flags: Flags, before: LiveObjects, after: LiveObjects
    ) -> Iterator[str]:
        consenting = [*flags.named.get("allow-data-loss", ()), *flags.named.get("recreate", ())]
        consented = {key for name in consenting for key in self._ever_declared[name]}
        for name, instance in declared.items():
            for key in instance.objects().keys() & before.keys():
                if _identity(after.get(key)) == _identity(before[key]) or _is_terminating(
                    before[key]
                ):
                    continue
                needs_the_flag = key.kind in ("Namespace", "PersistentVolumeClaim")
                may_go = key in consented or Object("Namespace", "", key.namespace) in consented
                if (
                    instance.is_protected
                    or not may_go
                    or (needs_the_flag and "allow-data-loss" not in flags.named)
                ):
                    yield f"{key} is lost, and {name} declares it"
                self.tally["losses by consent"] += 1

    def _mismatches(
        self, declared: Instances, flags: Flags, live_objects: LiveObjects
    ) -> Iterator[str]:
        only = flags.named.get("only")
        expected = {
            key: content
            for name, instance in declared.items()
            for key, content in instance.objects().items()
            if not only or name in only
        }
        for key, content in expected.items():
            if key not in live_objects or _is_terminating(live_objects[key]):
                yield f"exit 0, and {key} is missing"
            elif (found := edited_content(live_objects[key])) != content:
                yield f"exit 0, and {key} has {found!r} in place of {content!r}"
        if flags.prune and not only:
            left = (
                key
                for key, live in live_objects.items()
                if key not in expected and _is_marked(live)
            )
            yield from (f"exit 0, and {key} is left over" for key in left)

    def _leaks(self, done: "subprocess.CompletedProcess[str]") -> Iterator[str]:
        places = {"the output": (done.stdout + done.stderr).encode()}
        places |= {
            str(file): file.read_bytes() for file in self._folder.rglob("*") if file.is_file()
        }
        for place, content in (places | state_files(self._folder)).items():
            if _PLANTED.encode() in content or b64encode(_PLANTED.encode()).rstrip(b"=") in content:
                yield f"the planted secret is in {place}"

    def _plant_a_secret(self, declared: Instances) -> str:
        """Sometimes create a declared Secret by hand, before the run that would create it.

        The Secret imitates `kubectl apply`, which copies the values into an annotation.
        """
        live_objects = self._live_objects()
        for instance in (instance for instance in declared.values() if instance.kind == "secret"):
            has_its_place = Object("Namespace", "", instance.namespace) in live_objects
            if (
                has_its_place
                and live_objects.keys().isdisjoint(instance.objects())
                and self._rng.random() < 0.5
            ):
                values = {"stringData": {"password": _PLANTED, "generated": _PLANTED}}
                copy = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(values)}
                metadata = {"name": instance.name, "annotations": copy}
                self._api.create(
                    self._api.path("v1", "Secret", instance.namespace),
                    {"metadata": metadata, **values},
                )
                return f"; someone applies the Secret {instance.name}"
        return ""

    def _live_objects(self) -> LiveObjects:
        live_objects = {}
        for kind, api_version in _KINDS.items():
            for live in self._api.items(self._api.path(api_version, kind, None)):
                key = Object(kind, live["metadata"].get("namespace", ""), live["metadata"]["name"])
                if (key.namespace or key.name).partition("-")[0] == self._home:
                    live_objects[key] = live | {"kind": kind}
        return live_objects

    def _write(self, declared: Instances) -> None:
        graph = graph_of(declared, self._home) | backend_setting(self._folder)
        (self._folder / "graph.yaml").write_text(json.dumps(graph))
        for name, instance in declared.items():
            self._ever_declared[name].update(instance.objects())

    def _stack(self, name: str) -> bytes:
        return state_files(self._folder).get(f".pulumi/stacks/campaign/default.{name}.json", b"")

    def _removed(self, declared: Instances | None = None) -> list[str]:
        present = self._editor.declared if declared is None else declared
        return [name for name in self._ever_declared if name not in present and self._stack(name)]

    def _was_protected(self, name: str) -> bool:
        resources = (
            json.loads(self._stack(name))["checkpoint"].get("latest", {}).get("resources", ())
        )
        intents = (
            json.loads(resource["inputs"]["record"])
            for resource in resources
            if resource["type"].endswith(":Intent")
        )
        return any(intent["protect"] for intent in intents)

    def _command(self, command: str, *words: str) -> "subprocess.CompletedProcess[str]":
        env = os.environ | {PLANTED_VARIABLE: _PLANTED}
        argv = [STACKWIRE, command, str(self._folder), "--yes", *words]
        return subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def _require(self, done: "subprocess.CompletedProcess[str]") -> None:
        if done.returncode:
            raise Violation(
                f"{' '.join(done.args[1:])} does not converge\n{done.stdout}{done.stderr}"
            )


def _identity(live: dict[str, Any] | None) -> object:
    """Return a live object's identity: its UID, and for a Secret also its generated value."""
    return (
        live
        and not _is_terminating(live)
        and (live["metadata"]["uid"], live.get("data", {}).get("generated"))
    )


def _is_terminating(live: dict[str, Any]) -> bool:
    return "deletionTimestamp" in live["metadata"]


def _is_marked(live: dict[str, Any]) -> bool:
    return (
        not live["metadata"]
        .get("annotations", {})
        .keys()
        .isdisjoint({"stackwire/owner", "meta.helm.sh/release-name"})
    )
