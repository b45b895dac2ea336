"""A plan's digest, by which a run can tell that its plan is the one that was reviewed.

It has a part for each thing that may move in between, so that a refusal can say which did.
"""

import hashlib
import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from stackwire import Instance, Invalid, Secret
from stackwire.contract.context import ProgramResult
from stackwire.contract.secret import secret_text_of
from stackwire.contract.wire import map_wires
from stackwire.graph.load import texts_of
from stackwire.graph.model import graph_metadata_of, unresolved_args_of
from stackwire.values.tree import Tree, map_leaves, to_tree
from stackwire_engine.plan.planner import Plan
from stackwire_engine.reporting.events import Refused
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.session.spec import content_of, digest
from stackwire_engine.state import codec

_CAUSES = (
    "the plan was made for another graph or environment",
    "the state has moved since the plan was made: another command has changed it",
    "the graph has moved since the plan was made: its file, vars, files, secrets or units' code",
    "this run would do other things than the plan: its flags differ, or the world has changed",
)
_VERSION = "plan1"


def plan_digest(session: Session, resolver: Resolver, plan: Plan) -> str:
    """Return the digest of a plan that was made with diffs."""
    found = [(each, _lookup_part(session, it)) for each, it in sorted(resolver.found().items())]
    parts = (
        [session.graph.name, session.graph.environment],
        _state_part(session),
        _graph_part(session, plan),
        [
            _steps_part(plan),
            sorted(plan.options.allow_data_loss),
            sorted(plan.options.move_data),
            sorted(plan.options.adopt),
            found,
            [each.object for each in plan.data_loss],
        ],
    )
    hashes = (hashlib.sha256(json.dumps(each, default=str).encode()) for each in parts)
    return "-".join([_VERSION, *(each.hexdigest()[:24] for each in hashes)])


def validate_digest(text: str) -> None:
    if not re.fullmatch(rf"{_VERSION}(-[0-9a-f]{{24}}){{{len(_CAUSES)}}}", text):
        raise Invalid("that is not a plan's digest", "Make one with `preview --save-plan FILE`.")


def require_same_plan(reviewed: str, present: str) -> None:
    parts = zip(reviewed.split("-")[1:], present.split("-")[1:], _CAUSES, strict=True)
    for before, now, cause in parts:
        if before != now:
            raise Refused(cause, "Preview it again, and review that. Nothing was changed.")


def _state_part(session: Session) -> Tree:
    records = sorted(session.store.records.items())
    return [(each, record.intent.attempt, record.is_complete) for each, record in records]


def _graph_part(session: Session, plan: Plan) -> Tree:
    instances = [session.instances[each] for each in plan.dag]
    particulars = graph_metadata_of(session.graph)
    parts = [_instance_part(session, each) for each in instances]
    if any(map(unresolved_args_of, instances)):
        # Nothing less than the graph's texts tells what `from` is to read.
        texts = texts_of(session.graph)
        parts += [text.splitlines() for text in (texts.document, *texts.composites.values())]
        parts.append(texts.outside_vars)
    return [parts, particulars.exports, particulars.export_to]


def _instance_part(session: Session, instance: Instance) -> Tree:
    def stamped(leaf: Any) -> Tree:
        stored = codec.encode_reference(leaf)
        # A lookup counts by what it finds, as each job may have credentials of its own.
        return stored if instance.unit.is_lookup else [stored, _content_digest(session, leaf)]

    return [
        instance.id,
        instance.unit.unit_type,
        session.code.of(instance.unit),
        map_leaves(to_tree(instance.args), stamped),
        map_wires(dict(instance.inputs), str),
        instance.protect,
    ]


def _content_digest(session: Session, leaf: Any) -> str:
    """Return a digest of the file or the secret that a value names, if it names one."""
    if isinstance(leaf, Path) and (file := session.graph.path.parent / leaf.expanduser()).exists():
        return hashlib.sha256(content_of(file)).hexdigest()
    # Before the first run there is no key, and without one a weak secret could be guessed.
    if isinstance(leaf, Secret) and session.store.records:
        is_read = secret_text_of(leaf) is not None
        return digest(leaf if is_read else session.keyring.resolve(leaf), session.key)
    return ""


def _steps_part(plan: Plan) -> Tree:
    return [
        (each, step.action, step.result, sorted((it.object, it.action) for it in step.changes))
        for each, step in sorted(plan.steps.items())
    ]


def _lookup_part(session: Session, result: ProgramResult) -> Tree:
    """Return what a lookup found, without the id that it may just have made up."""
    outputs = json.dumps(codec.displayable(result.outputs, partial(_content_digest, session)))
    facts = dict(result.identity)
    return [outputs.replace(facts.pop("id", ""), ""), facts]
