"""Computes a plan's digest, with which a run checks that its plan is the reviewed one.

The digest has one part for each thing that may change between preview and run, so that a refusal
can say what changed.
"""

import hashlib
import json
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from stackwire import Instance, Invalid, Secret, StackwireError
from stackwire.contract.context import ProgramResult
from stackwire.contract.secret import secret_text_of
from stackwire.contract.unit import tracks_files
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
    "the saved plan was made for another graph or environment",
    "the state has changed since the plan was saved: another command has run",
    "the graph has changed since the plan was saved: its file, vars, data files, secrets or the "
    "units' code",
    "this run would differ from the saved plan: its flags differ, or live objects have changed",
)
_VERSION = "plan1"


def plan_digest(session: Session, resolver: Resolver, plan: Plan) -> str:
    """Return the digest of a plan. The plan must have been made with `diffs=True`."""
    found = [
        (instance_id, _lookup_part(session, result))
        for instance_id, result in sorted(resolver.found().items())
    ]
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
            [loss.object for loss in plan.data_loss],
        ],
    )
    hashes = (hashlib.sha256(json.dumps(part, default=str).encode()) for part in parts)
    return "-".join([_VERSION, *(part_hash.hexdigest()[:24] for part_hash in hashes)])


def validate_digest(text: str) -> None:
    if not re.fullmatch(rf"{_VERSION}(-[0-9a-f]{{24}}){{{len(_CAUSES)}}}", text):
        raise Invalid(
            "the given plan is not a valid plan digest",
            "Save a plan with `stackwire preview --save-plan FILE`.",
        )


def require_same_plan(reviewed: str, present: str) -> None:
    parts = zip(reviewed.split("-")[1:], present.split("-")[1:], _CAUSES, strict=True)
    for before, now, cause in parts:
        if before != now:
            raise Refused(
                cause,
                "Run `stackwire preview` again, and review the new plan. Nothing was changed.",
            )


def _state_part(session: Session) -> Tree:
    records = sorted(session.store.records.items())
    return [
        (instance_id, record.intent.attempt, record.is_complete) for instance_id, record in records
    ]


def _graph_part(session: Session, plan: Plan) -> Tree:
    instances = [session.instances[instance_id] for instance_id in plan.dag]
    graph_metadata = graph_metadata_of(session.graph)
    parts = [_instance_part(session, instance) for instance in instances]
    if any(map(unresolved_args_of, instances)):
        # Only the graph's source texts say what the `from` args read.
        texts = texts_of(session.graph)
        parts += [text.splitlines() for text in (texts.document, *texts.composites.values())]
        parts.append(texts.outside_vars)
    return [parts, graph_metadata.exports, graph_metadata.export_to]


def _instance_part(session: Session, instance: Instance) -> Tree:
    def stamped(leaf: Any) -> Tree:
        stored = codec.encode_reference(leaf)
        # A lookup is compared by its result, because each CI job may have its own credentials.
        is_skipped = isinstance(leaf, Path) and not tracks_files(instance.unit)
        if instance.unit.is_lookup or is_skipped:
            return stored
        return [stored, _content_digest(session, leaf)]

    fingerprint = ""
    with suppress(StackwireError):  # The plan reports unreadable files.
        fingerprint = session.fingerprint(instance)
    return [
        fingerprint,
        instance.id,
        instance.unit.unit_type,
        session.code.of(instance.unit),
        map_leaves(to_tree(instance.args), stamped),
        map_wires(dict(instance.inputs), str),
        instance.protect,
    ]


def _content_digest(session: Session, leaf: Any) -> str:
    """Return the digest of the file or secret that a value refers to, or else an empty string."""
    if isinstance(leaf, Path) and (file := session.graph.path.parent / leaf.expanduser()).exists():
        return hashlib.sha256(content_of(file)).hexdigest()
    # Before the first run there is no key, and a weak secret could be guessed from a plain hash.
    if isinstance(leaf, Secret) and session.store.records:
        is_read = secret_text_of(leaf) is not None
        return digest(leaf if is_read else session.keyring.resolve(leaf), session.key)
    return ""


def _steps_part(plan: Plan) -> Tree:
    return [
        (
            instance_id,
            step.action,
            step.result,
            sorted((change.object, change.action) for change in step.changes),
        )
        for instance_id, step in sorted(plan.steps.items())
    ]


def _lookup_part(session: Session, result: ProgramResult) -> Tree:
    """Return a lookup's result for the digest, without its identity id, which may be random."""
    outputs = json.dumps(codec.displayable(result.outputs, partial(_content_digest, session)))
    facts = dict(result.identity)
    return [outputs.replace(facts.pop("id", ""), ""), facts]
