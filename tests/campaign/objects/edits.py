"""Random edits to a graph, and random flags for the run that deploys them."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import get_args

from tests.campaign.objects.model import Instance, Instances, Kind

_MAX_INSTANCES = 7


@dataclass
class Flags:
    prune: bool = False
    named: dict[str, list[str]] = field(default_factory=dict)
    """The instance names that are passed to each flag."""

    def words(self) -> list[str]:
        return ["--prune"] * self.prune + [
            f"--{flag}={','.join(names)}" for flag, names in self.named.items()
        ]


class Editor:
    """Edits `declared` at random. An edit returns its description, or None if it does not apply."""

    def __init__(self, rng: random.Random, home: str) -> None:
        self.declared: Instances = {}
        self.touched: list[str] = []
        """The instances that the latest edits changed."""
        self._rng = rng
        self._home = home
        self._numbers = count(1)

    def begin(self) -> str:
        kinds: list[Kind] = [
            "namespace",
            "volume",
            "scaler",
            *self._rng.sample(get_args(Kind)[2:], 2),
        ]
        return "; ".join(map(self._add_a, kinds))

    def edit(self) -> str:
        edits: dict[Callable[[str, Instance], str | None], int] = {
            self._add: 2,
            self._remove: 2,
            self._rename: 4,
            self._move: 2,
            self._change_form: 4,
            self._change_value: 1,
            self._change_manager: 2,
            self._toggle_protection: 2,
        }
        self.touched = []
        self.declared = {
            name: replace(instance, has_broken_dependency=False)
            for name, instance in self.declared.items()
        }
        done: list[str] = []
        while not done or (len(done) < 2 and self._rng.random() < 0.25):
            [edit] = self._rng.choices(list(edits), list(edits.values()))
            name = self._rng.choice(list(self.declared))
            if said := edit(name, self.declared[name]):
                done.append(said)
                self.touched.append(name)
        return "; ".join(done)

    def flags(self, removed: list[str]) -> Flags:
        """Return random flags for one run.

        `removed` are the instances that are in the state, and not in the graph.
        """
        rng = self._rng
        present = list(self.declared)
        touched = [name for name in self.touched if name in present or name in removed] or present
        flags = Flags(prune=rng.random() < 0.65)
        if rng.random() < 0.2:
            flags.named["only"] = [rng.choice(touched)]
        if rng.random() < 0.1:
            flags.named["recreate"] = [rng.choice(present)]
        if rng.random() < 0.3:
            flags.named["adopt"] = present
        if rng.random() < 0.4:
            flags.named["allow-data-loss"] = [*touched, *flags.named.get("recreate", ())]
        return flags

    def _add(self, name: str, instance: Instance) -> str | None:
        return (
            self._add_a(self._rng.choice(get_args(Kind)))
            if len(self.declared) < _MAX_INSTANCES
            else None
        )

    def _add_a(self, kind: Kind) -> str:
        name = self._fresh(kind)
        if kind == "namespace":
            self.declared[name] = Instance(kind, f"{self._home}-{name}")
        else:
            namespace = self._rng.choice(self._namespaces())
            self.declared[name] = Instance(kind, name, namespace, is_wired=True)
        self.touched.append(name)
        return f"add {name}"

    def _remove(self, name: str, instance: Instance) -> str | None:
        if len(self.declared) <= 3:
            return None
        del self.declared[name]
        return f"remove {name}"

    def _rename(self, name: str, instance: Instance) -> str:
        new_name = self._fresh(instance.kind)
        has_broken_dependency = instance.kind != "namespace" and self._rng.random() < 0.3
        del self.declared[name]
        self.declared[new_name] = replace(instance, has_broken_dependency=has_broken_dependency)
        self.touched.append(new_name)
        return f"rename {name} to {new_name} by hand{', after a typo' * has_broken_dependency}"

    def _move(self, name: str, instance: Instance) -> str:
        if instance.kind == "namespace":
            moved = replace(instance, name=f"{self._home}-{self._fresh('namespace')}")
            followers = {
                other_name: other
                for other_name, other in self.declared.items()
                if other.namespace == instance.name and other.is_wired
            }
            self.declared |= {
                other_name: replace(other, namespace=moved.name)
                for other_name, other in followers.items()
            }
            self.declared[name] = moved
            return f"give {name} the name {moved.name}"
        moved = replace(
            instance,
            namespace=self._rng.choice(self._namespaces()),
            is_wired=self._rng.random() < 0.5,
        )
        self.declared[name] = moved
        return f"place {name} in {moved.namespace} by {'wire' if moved.is_wired else 'arg'}"

    def _change_form(self, name: str, instance: Instance) -> str | None:
        what = {"scaler": "the API version", "chart": "the claim", "workload": "a variable"}.get(
            instance.kind
        )
        changed = replace(instance, is_variant=not instance.is_variant)
        others = {
            key
            for other_name, other in self.declared.items()
            if other_name != name
            for key in other.objects()
        }
        if not what or not others.isdisjoint(changed.objects()):
            return None
        self.declared[name] = changed
        return f"switch {what} of {name}"

    def _change_value(self, name: str, instance: Instance) -> str:
        self.declared[name] = replace(instance, value=instance.value + 1)
        return f"change a value of {name}"

    def _change_manager(self, name: str, instance: Instance) -> str | None:
        if instance.kind in ("volume", "raw-volume"):
            self.declared[name] = replace(
                instance, kind="raw-volume" if instance.kind == "volume" else "volume"
            )
            return f"give {name} another unit"
        if instance.kind != "chart":
            return None
        if not instance.is_variant:
            volume = self._fresh("volume")
            self.declared |= {
                name: replace(instance, is_variant=True),
                volume: replace(instance, kind="volume"),
            }
            return f"pass the claim of {name} to {volume}"
        for other_name, other in self.declared.items():
            if other_name != name and (other.name, other.namespace) == (
                instance.name,
                instance.namespace,
            ):
                del self.declared[other_name]
                self.declared[name] = replace(instance, is_variant=False)
                return f"pass the claim of {other_name} to {name}"
        return None

    def _toggle_protection(self, name: str, instance: Instance) -> str:
        self.declared[name] = replace(instance, is_protected=not instance.is_protected)
        return f"{'unprotect' if instance.is_protected else 'protect'} {name}"

    def _namespaces(self) -> list[str]:
        made = [
            instance.name for instance in self.declared.values() if instance.kind == "namespace"
        ]
        return [self._home, *made, *made]

    def _fresh(self, kind: str) -> str:
        return f"{kind}-{next(self._numbers)}"
