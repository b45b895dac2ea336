"""A draft as the text that a person would have written."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from stackwire.document.writing import Verbatim, document_text, entry_lines
from stackwire.graph.expressions.syntax import OPENING, escaped
from stackwire.graph.model import FORMAT
from stackwire_designer.importing.draft import Args, present

Labels = frozenset[tuple[str, str]]
_LABEL_ARGS = ("labels", "pod_labels", "selector")
_LEAST_SAVING = 200
"""How many characters an anchor must save."""
_MOST_ANCHORS = 12
_MOST_COMPARED = 60


class Expression(str):
    """A text whose `${{` is meant. In any other, it is the manifest's own."""


def graph_text(name: str, instances: dict[str, Args], sections: Args) -> str:
    bodies: dict[str, Args] = _as_text(instances)
    anchors = dict(_share_labels(bodies))
    defaults = _share_placement(bodies)
    first = {key: value for key, value in sections.items() if key != "environments"}
    lines = document_text({"format": FORMAT, "name": name, **first, **defaults}).splitlines()
    for anchor, labels in anchors.items():
        head, *rest = entry_lines(f"x-{anchor}", labels, 0)
        lines += [head.replace(":", f": &{anchor}", 1), *rest]
    lines.append("instances:")
    for each, body in bodies.items():
        is_short = body["unit"] not in ("k8s.workload", "k8s.existing-cluster")
        lines += entry_lines(each, present(body), 2, as_block=not is_short)
    last = {key: value for key, value in sections.items() if key == "environments"}
    return "\n".join(lines) + "\n" + document_text(last)


def _as_text(data: Any) -> Any:
    if isinstance(data, dict):
        return {_as_text(key): _as_text(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_as_text, data))
    is_mistakable = isinstance(data, str) and OPENING in data and not isinstance(data, Expression)
    return escaped(data) if is_mistakable else data


def _share_placement(bodies: dict[str, Args]) -> Args:
    """Move the commonest place into `defaults`."""
    placeable = [
        body["inputs"]
        for body in bodies.values()
        if "inputs" in body and not body["unit"].endswith("namespace")
    ]
    namespaces = Counter(("namespace", it["namespace"]) for it in placeable if "namespace" in it)
    clusters = Counter(("cluster", it["cluster"]) for it in placeable if "cluster" in it)
    for (port, source), number in (namespaces or clusters).most_common(1):
        if number > 1:
            for inputs in placeable:
                if inputs.get(port) == source:
                    del inputs[port]
            for body in bodies.values():
                if body["unit"].startswith("k8s.cluster-role"):
                    body["inputs"].pop("cluster", None)  # A namespace leads to its cluster too.
            return {"defaults": {"inputs": {port: source}}}
    return {}


def _share_labels(bodies: dict[str, Args]) -> Iterator[tuple[str, dict[str, str]]]:
    """Put an alias in the place of labels that many have. Yields each anchor and its labels."""
    holders = [body.get("args", {}) for body in bodies.values()]
    holders += [each[it] for each in holders for it in ("service", "route") if it in each]
    spots = [(each, arg) for each in holders for arg in _LABEL_ARGS if _are_labels(each.get(arg))]
    rests = [dict(each[arg]) for each, arg in spots]
    aliases: list[list[Verbatim]] = [[] for _ in spots]
    for number in range(1, _MOST_ANCHORS + 1):
        if not (shared := _most_shared([frozenset(each.items()) for each in rests])):
            break
        anchor = "labels" if number == 1 else f"labels-{number}"
        for index, rest in enumerate(rests):
            if shared <= rest.items():
                rests[index] = {key: it for key, it in rest.items() if (key, it) not in shared}
                aliases[index].append(Verbatim(f"*{anchor}"))
        yield anchor, dict(sorted(shared))
    for (holder, arg), rest, own in zip(spots, rests, aliases, strict=True):
        if len(own) == 1 and not rest:
            holder[arg] = own[0]
        elif own:
            holder[arg] = {Verbatim("<<"): own if own[1:] else own[0], **rest}


def _are_labels(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(each, str) for each in value.values())


def _most_shared(sets: list[Labels]) -> Labels | None:
    common = [each for each, _ in Counter(sets).most_common(_MOST_COMPARED)]
    candidates = dict.fromkeys([*common, *(one & other for one, other in combinations(common, 2))])

    def saving(labels: Labels) -> int:
        size = sum(len(key) + len(value) + 4 for key, value in labels)
        return sum(labels <= each for each in sets) * (size - len("<<: *labels-2, ")) - size

    best = max(candidates, key=saving, default=None)
    return best if best and saving(best) >= _LEAST_SAVING else None
