"""What an operator might do to a graph, and the flags that they might then pass."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import get_args

from tests.campaign.objects.model import Kind, Thing, Things

_MOST_THINGS = 7


@dataclass
class Flags:
    prune: bool = False
    named: dict[str, list[str]] = field(default_factory=dict)
    """By flag, the instances that it is given."""

    def words(self) -> list[str]:
        return ["--prune"] * self.prune + [
            f"--{flag}={','.join(names)}" for flag, names in self.named.items()
        ]


class Editor:
    """Each edit changes `things`, and says what it did. One that does not apply says nothing."""

    def __init__(self, rng: random.Random, home: str) -> None:
        self.things: Things = {}
        self.touched: list[str] = []
        """The instances that the latest edits were about."""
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
        edits: dict[Callable[[str, Thing], str | None], int] = {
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
        self.things = {
            name: replace(thing, follows_a_typo=False) for name, thing in self.things.items()
        }
        done: list[str] = []
        while not done or (len(done) < 2 and self._rng.random() < 0.25):
            [edit] = self._rng.choices(list(edits), list(edits.values()))
            name = self._rng.choice(list(self.things))
            if said := edit(name, self.things[name]):
                done.append(said)
                self.touched.append(name)
        return "; ".join(done)

    def flags(self, departed: list[str]) -> Flags:
        """Return random flags for one run.

        `departed` are the instances that are in the state, and not in the graph.
        """
        rng = self._rng
        present = list(self.things)
        touched = [name for name in self.touched if name in present or name in departed] or present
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

    def _add(self, name: str, thing: Thing) -> str | None:
        return (
            self._add_a(self._rng.choice(get_args(Kind)))
            if len(self.things) < _MOST_THINGS
            else None
        )

    def _add_a(self, kind: Kind) -> str:
        name = self._fresh(kind)
        if kind == "namespace":
            self.things[name] = Thing(kind, f"{self._home}-{name}")
        else:
            namespace = self._rng.choice(self._namespaces())
            self.things[name] = Thing(kind, name, namespace, is_wired=True)
        self.touched.append(name)
        return f"add {name}"

    def _remove(self, name: str, thing: Thing) -> str | None:
        if len(self.things) <= 3:
            return None
        del self.things[name]
        return f"remove {name}"

    def _rename(self, name: str, thing: Thing) -> str:
        new_name = self._fresh(thing.kind)
        follows_a_typo = thing.kind != "namespace" and self._rng.random() < 0.3
        del self.things[name]
        self.things[new_name] = replace(thing, follows_a_typo=follows_a_typo)
        self.touched.append(new_name)
        return f"rename {name} to {new_name} by hand{', after a typo' * follows_a_typo}"

    def _move(self, name: str, thing: Thing) -> str:
        if thing.kind == "namespace":
            moved = replace(thing, name=f"{self._home}-{self._fresh('namespace')}")
            followers = {
                each: it
                for each, it in self.things.items()
                if it.namespace == thing.name and it.is_wired
            }
            self.things |= {
                each: replace(it, namespace=moved.name) for each, it in followers.items()
            }
            self.things[name] = moved
            return f"give {name} the name {moved.name}"
        moved = replace(
            thing, namespace=self._rng.choice(self._namespaces()), is_wired=self._rng.random() < 0.5
        )
        self.things[name] = moved
        return f"place {name} in {moved.namespace} by {'wire' if moved.is_wired else 'arg'}"

    def _change_form(self, name: str, thing: Thing) -> str | None:
        what = {"scaler": "the API version", "chart": "the claim", "workload": "a variable"}.get(
            thing.kind
        )
        changed = replace(thing, is_other_form=not thing.is_other_form)
        others = {
            each for other, it in self.things.items() if other != name for each in it.objects()
        }
        if not what or not others.isdisjoint(changed.objects()):
            return None
        self.things[name] = changed
        return f"switch {what} of {name}"

    def _change_value(self, name: str, thing: Thing) -> str:
        self.things[name] = replace(thing, value=thing.value + 1)
        return f"change a value of {name}"

    def _change_manager(self, name: str, thing: Thing) -> str | None:
        if thing.kind in ("volume", "raw-volume"):
            self.things[name] = replace(
                thing, kind="raw-volume" if thing.kind == "volume" else "volume"
            )
            return f"give {name} another unit"
        if thing.kind != "chart":
            return None
        if not thing.is_other_form:
            volume = self._fresh("volume")
            self.things |= {
                name: replace(thing, is_other_form=True),
                volume: replace(thing, kind="volume"),
            }
            return f"pass the claim of {name} to {volume}"
        for other, it in self.things.items():
            if other != name and (it.name, it.namespace) == (thing.name, thing.namespace):
                del self.things[other]
                self.things[name] = replace(thing, is_other_form=False)
                return f"pass the claim of {other} to {name}"
        return None

    def _toggle_protection(self, name: str, thing: Thing) -> str:
        self.things[name] = replace(thing, is_protected=not thing.is_protected)
        return f"{'unprotect' if thing.is_protected else 'protect'} {name}"

    def _namespaces(self) -> list[str]:
        made = [thing.name for thing in self.things.values() if thing.kind == "namespace"]
        return [self._home, *made, *made]

    def _fresh(self, kind: str) -> str:
        return f"{kind}-{next(self._numbers)}"
