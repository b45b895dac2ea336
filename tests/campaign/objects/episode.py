"""One graph's life under the campaign: it is deployed, edited step by step, and destroyed."""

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
from tests.campaign.objects.model import CHART, PLANTED_VARIABLE, Object, Things, graph_of, telling
from tests.campaign.runner import Violation

World = dict[Object, dict[str, Any]]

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
            last_good = dict(self._editor.things)
            for _ in range(steps):
                if self._step(edit, flags, proxy):
                    last_good = dict(self._editor.things)
                elif self._rng.random() < 0.6:
                    self._editor.things = dict(last_good)
                edit = self._editor.edit()
                flags = self._editor.flags(self._departed())
            proxy.fault = no_fault
            self._wind_up()

    def _step(self, edit: str, flags: Flags, proxy: FaultyApi) -> bool:
        """Make one edit and run it. Return whether the run succeeded."""
        things = self._editor.things
        self.steps += 1
        self._write(things)
        planted = self._plant_a_secret(things)
        [status] = self._rng.choices([None, 429, 503], [7, 2, 1])
        share = 0.25 if status == 429 else 0.03
        proxy.fault = at_random(status, share, self._rng.randrange(10**6)) if status else no_fault
        before = self._world()
        faults = proxy.faults
        done = self._command("run-graph", *flags.words())
        self._say(
            f"{edit}{planted} | {' '.join(flags.words())} | {status or 'no'} faults | "
            f"exit {done.returncode}"
        )
        after = self._world()
        broken = [*self._losses(things, flags, before, after), *self._leaks(done)]
        if done.returncode == 0:
            broken += self._mismatches(things, flags, after)
        elif done.returncode != 1 or "Traceback" in done.stderr or 'File "' in done.stdout:
            broken.append("the command did not fail in an orderly way")
        if broken:
            raise Violation("\n".join([*broken, done.stdout, done.stderr]))
        self.tally["succeeded" if done.returncode == 0 else "were refused or failed"] += 1
        self.tally["API faults"] += proxy.faults - faults
        return done.returncode == 0

    def _wind_up(self) -> None:
        """End the episode.

        Whatever the steps have left, a sound graph with every consent must converge, and then be
        destroyed.
        """
        things = self._editor.things
        made = {thing.name for thing in things.values() if thing.kind == "namespace"}
        sound = {
            name: replace(thing, is_protected=False, follows_a_typo=False, is_wired=True)
            for name, thing in things.items()
            if thing.namespace in ("", self._home, *made)
        }
        self._write(sound)
        everything = ("--adopt=*", "--allow-data-loss=*")
        # What left the file while it was protected can only be put back, or forgotten.
        if protected := [name for name in self._departed(sound) if self._was_protected(name)]:
            self._require(self._command("forget", *protected))
        self._require(self._command("run-graph", *everything))
        if mismatches := list(self._mismatches(sound, Flags(), self._world())):
            raise Violation("\n".join(mismatches))
        self._require(self._command("destroy", "--allow-data-loss=*"))
        if left := [
            str(each)
            for thing in sound.values()
            for each in thing.objects()
            if each in self._world()
        ]:
            raise Violation(f"destroy has left {', '.join(left)}")

    def _losses(self, things: Things, flags: Flags, before: World, after: World) -> Iterator[str]:
        consenting = [*flags.named.get("allow-data-loss", ()), *flags.named.get("recreate", ())]
        consented = {each for name in consenting for each in self._ever_declared[name]}
        for name, thing in things.items():
            for each in thing.objects().keys() & before.keys():
                if _essence(after.get(each)) == _essence(before[each]) or _is_going(before[each]):
                    continue
                needs_the_flag = each.kind in ("Namespace", "PersistentVolumeClaim")
                may_go = each in consented or Object("Namespace", "", each.namespace) in consented
                if (
                    thing.is_protected
                    or not may_go
                    or (needs_the_flag and "allow-data-loss" not in flags.named)
                ):
                    yield f"{each} is lost, and {name} declares it"
                self.tally["losses by consent"] += 1

    def _mismatches(self, things: Things, flags: Flags, world: World) -> Iterator[str]:
        only = flags.named.get("only")
        declared = {
            each: content
            for name, thing in things.items()
            for each, content in thing.objects().items()
            if not only or name in only
        }
        for each, content in declared.items():
            if each not in world or _is_going(world[each]):
                yield f"exit 0, and {each} is missing"
            elif telling(world[each]) != content:
                yield f"exit 0, and {each} has {telling(world[each])!r} in place of {content!r}"
        if flags.prune and not only:
            left = (
                each for each, live in world.items() if each not in declared and _is_marked(live)
            )
            yield from (f"exit 0, and {each} is left over" for each in left)

    def _leaks(self, done: "subprocess.CompletedProcess[str]") -> Iterator[str]:
        places = {"the output": (done.stdout + done.stderr).encode()}
        places |= {
            str(file): file.read_bytes() for file in self._folder.rglob("*") if file.is_file()
        }
        for place, content in places.items():
            if _PLANTED.encode() in content or b64encode(_PLANTED.encode()).rstrip(b"=") in content:
                yield f"the planted secret is in {place}"

    def _plant_a_secret(self, things: Things) -> str:
        """Sometimes make a Secret by hand first.

        Now and then, a Secret that is about to be made has been made by `kubectl apply` already.
        """
        world = self._world()
        for thing in (thing for thing in things.values() if thing.kind == "secret"):
            has_its_place = Object("Namespace", "", thing.namespace) in world
            if (
                has_its_place
                and world.keys().isdisjoint(thing.objects())
                and self._rng.random() < 0.5
            ):
                values = {"stringData": {"password": _PLANTED, "generated": _PLANTED}}
                copy = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(values)}
                metadata = {"name": thing.name, "annotations": copy}
                self._api.create(
                    self._api.path("v1", "Secret", thing.namespace),
                    {"metadata": metadata, **values},
                )
                return f"; someone applies the Secret {thing.name}"
        return ""

    def _world(self) -> World:
        world = {}
        for kind, api_version in _KINDS.items():
            for live in self._api.items(self._api.path(api_version, kind, None)):
                each = Object(kind, live["metadata"].get("namespace", ""), live["metadata"]["name"])
                if (each.namespace or each.name).partition("-")[0] == self._home:
                    world[each] = live | {"kind": kind}
        return world

    def _write(self, things: Things) -> None:
        (self._folder / "graph.yaml").write_text(json.dumps(graph_of(things, self._home)))
        for name, thing in things.items():
            self._ever_declared[name].update(thing.objects())

    def _stack(self, name: str) -> Path:
        return self._folder / f".stackwire/state/.pulumi/stacks/campaign/default.{name}.json"

    def _departed(self, things: Things | None = None) -> list[str]:
        present = self._editor.things if things is None else things
        return [
            name
            for name in self._ever_declared
            if name not in present and self._stack(name).exists()
        ]

    def _was_protected(self, name: str) -> bool:
        resources = (
            json.loads(self._stack(name).read_bytes())["checkpoint"]
            .get("latest", {})
            .get("resources", ())
        )
        intents = (
            json.loads(each["inputs"]["record"])
            for each in resources
            if each["type"].endswith(":Intent")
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


def _essence(live: dict[str, Any] | None) -> object:
    """Return what makes it the same object: its UID, and for a Secret its generated value."""
    return (
        live
        and not _is_going(live)
        and (live["metadata"]["uid"], live.get("data", {}).get("generated"))
    )


def _is_going(live: dict[str, Any]) -> bool:
    return "deletionTimestamp" in live["metadata"]


def _is_marked(live: dict[str, Any]) -> bool:
    return (
        not live["metadata"]
        .get("annotations", {})
        .keys()
        .isdisjoint({"stackwire/owner", "meta.helm.sh/release-name"})
    )
