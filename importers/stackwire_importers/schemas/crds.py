"""Generates units from CustomResourceDefinitions, read from files or from a graph's cluster."""

import json
import re
import subprocess
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from stackwire import Graph, Invalid, StackwireError
from stackwire.catalogue.definitions import Definition
from stackwire.kit.manifests import SourcedManifest
from stackwire_engine import Engine
from stackwire_engine.reporting.events import Listener
from stackwire_importers.schemas.records import (
    JsonSchemaReader,
    RecordCollector,
    Schema,
    after_first_sentence,
    field_schema,
    type_segment,
    words_in,
)

_KIND = "CustomResourceDefinition"
_API_VERSION = "apiextensions.k8s.io/v1"

GroupAndKind = tuple[str, str]

_LIST_COMMAND = ("kubectl", "get", "--raw", f"/apis/{_API_VERSION}/customresourcedefinitions")
_TIMEOUT_SECONDS = 120


def crd_units(
    documents: Iterable[SourcedManifest], prefix: str, earlier: Collection[Definition]
) -> list[Definition]:
    """Return a unit for each CRD in `documents`, plus the `earlier` units for other kinds.

    Other documents are ignored, so an operator's complete manifest can be passed.
    """
    found = {
        _identity(document): document for document in documents if document.content["kind"] == _KIND
    }
    if not found:
        raise Invalid(
            "no CustomResourceDefinition was found in the input", "Pass files that contain CRDs."
        )
    units = {_identity_of_unit(unit): unit for unit in earlier}
    types = {identity: unit.type for identity, unit in units.items()}
    types |= _new_unit_types(sorted(found.keys() - types.keys()), prefix, set(types.values()))
    for identity, document in found.items():
        try:
            units[identity] = _unit(types[identity], document.content["spec"])
        except (LookupError, TypeError, AttributeError):
            raise _incomplete_crd(document) from None
    return list(units.values())


def crds_in_cluster(graph: Graph, instance: str | None, emit: Listener) -> list[SourcedManifest]:
    """Return the CRDs in a graph's cluster, read with the graph's credentials for it."""
    name = instance or _only_cluster(graph)
    with Engine(graph, on_event=emit).terminal(name, _LIST_COMMAND, name="kubectl") as launch:
        done = subprocess.run(
            [*launch.argv, f"--request-timeout={_TIMEOUT_SECONDS}s"],
            env=launch.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    if done.returncode:
        stderr = done.stderr.decode(errors="replace").strip()
        raise StackwireError(
            f"cannot list the CRDs of the cluster '{name}': {stderr}",
            "Pass the CRDs as files instead.",
        )
    head = {"apiVersion": _API_VERSION, "kind": _KIND}
    return [SourcedManifest(name, crd | head) for crd in json.loads(done.stdout)["items"]]


def _identity(document: SourcedManifest) -> GroupAndKind:
    crd = document.content
    if crd["apiVersion"] != _API_VERSION:
        cause = (
            f"{document.origin}: this CRD uses {crd['apiVersion']}, which Kubernetes no longer "
            "supports"
        )
        raise Invalid(cause, f"Get a version of the CRD that uses {_API_VERSION}.")
    try:
        return str(crd["spec"]["group"]), str(crd["spec"]["names"]["kind"])
    except (LookupError, TypeError):
        raise _incomplete_crd(document) from None


def _incomplete_crd(document: SourcedManifest) -> Invalid:
    cause = f"{document.origin}: the CRD {document.content['metadata']['name']} is incomplete"
    return Invalid(cause, "Its spec needs `group`, `names.kind`, `scope` and a served version.")


def _identity_of_unit(definition: Definition) -> GroupAndKind:
    details = definition.parsed()
    return details["api_version"].partition("/")[0], details["kind"]


def _new_unit_types(
    identities: list[GroupAndKind], prefix: str, taken: set[str]
) -> dict[GroupAndKind, str]:
    """Name each CRD's unit after its kind, adding as much of its group as makes the name unique."""

    def choices(group: str, kind: str) -> Iterator[str]:
        for qualifier in ("", group.partition(".")[0], group):
            yield f"{prefix}.{type_segment([*words_in(qualifier), *words_in(kind)])}"

    wanted = Counter(choice for identity in identities for choice in set(choices(*identity)))
    types = {}
    for identity in identities:
        free = (
            choice for choice in choices(*identity) if wanted[choice] == 1 and choice not in taken
        )
        if (unit_type := next(free, None)) is None:
            cause = (
                f"the kind {identity[1]} of {identity[0]} would get the same unit type as "
                "another CRD"
            )
            raise Invalid(cause, "Add this CRD with another --prefix.")
        types[identity] = unit_type
    return types


def _unit(unit_type: str, spec: Schema) -> Definition:
    served = [candidate for candidate in spec["versions"] if candidate.get("served")]
    version = [*(candidate for candidate in served if candidate.get("storage")), *served][0]
    schema = version.get("schema", {}).get("openAPIV3Schema", {})
    collector = RecordCollector()
    reader = JsonSchemaReader(schema, collector)
    fields = reader.fields_of(schema, ())
    for key in ("apiVersion", "kind", "metadata"):
        fields.pop(key, None)
    is_open = reader.takes_other_keys(schema) or not schema
    if is_open:
        fields.setdefault("spec", field_schema("any"))
    # Without the status subresource, `status` is an ordinary writable field.
    if "status" in version.get("subresources", {}):
        status = fields.get("status", field_schema("any"))
        fields["status"] = field_schema(status["type"], status.get("doc"), read_only=True)
    kind = spec["names"]["kind"]
    api_version = f"{spec['group']}/{version['name']}"
    description = schema.get("description")
    return collector.definition(
        unit_type,
        "crd",
        description or f"A {kind}.",
        doc="\n\n".join(
            filter(None, [after_first_sentence(description), f"The {kind} of {api_version}."])
        ),
        api_version=api_version,
        kind=kind,
        is_namespaced=spec["scope"] == "Namespaced",
        readiness=_readiness(version, schema),
        args=collector.add((kind,), fields, is_open=is_open)[1],
    )


def _readiness(version: Schema, schema: Schema) -> str:
    """Return whether a CRD's objects report a Ready condition: "yes", "maybe", or "" for no."""
    status = schema.get("properties", {}).get("status", {})
    conditions = status.get("properties", {}).get("conditions")
    columns = (column.get("jsonPath", "") for column in version.get("additionalPrinterColumns", ()))
    if any(re.search(r"""conditions.*==\s*["']Ready["']""", path) for path in columns):
        return "yes"
    if conditions is None:
        is_free_form = (status or schema).get("x-kubernetes-preserve-unknown-fields")
        return "maybe" if is_free_form else ""
    condition_type = conditions.get("items", {}).get("properties", {}).get("type", {})
    if "enum" in condition_type:
        return "yes" if "Ready" in condition_type["enum"] else ""
    # Only the description of `type` counts: elsewhere, many CRDs mention Ready as a reserved
    # condition or an example.
    return "yes" if re.search(r"\bReady\b", condition_type.get("description", "")) else "maybe"


def _only_cluster(graph: Graph) -> str:
    names = [
        name for name, instance in graph.declared.items() if "cluster" in instance.unit.output_ports
    ]
    if not names:
        raise Invalid(
            "the graph has no cluster to read CRDs from", "Add a `k8s.existing-cluster` first."
        )
    if len(names) > 1:
        raise Invalid(
            "the graph has several clusters to read CRDs from",
            f"Choose one, such as `--cluster {names[0]}`.",
        )
    return names[0]
