"""The units of CRDs."""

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

# MERGED stackwire_designer.adding.crds: The units of CRDs.


_KIND = "CustomResourceDefinition"
_API_VERSION = "apiextensions.k8s.io/v1"

GroupAndKind = tuple[str, str]


def crd_units(
    documents: Iterable[SourcedManifest], prefix: str, earlier: Collection[Definition]
) -> list[Definition]:
    """Return the units of these CRDs, with the earlier ones of other kinds.

    Other documents are passed over, so an operator's whole manifest will do.
    """
    found = {_identity(each): each for each in documents if each.content["kind"] == _KIND}
    if not found:
        raise Invalid("there is no CustomResourceDefinition there", "Name files that hold some.")
    units = {_identity_of_unit(each): each for each in earlier}
    types = {identity: each.type for identity, each in units.items()}
    types |= _new_unit_types(sorted(found.keys() - types.keys()), prefix, set(types.values()))
    for identity, document in found.items():
        try:
            units[identity] = _unit(types[identity], document.content["spec"])
        except (LookupError, TypeError, AttributeError):
            raise _incomplete_crd(document) from None
    return list(units.values())


def _identity(document: SourcedManifest) -> GroupAndKind:
    crd = document.content
    if crd["apiVersion"] != _API_VERSION:
        cause = (
            f"{document.origin}: this CRD is of {crd['apiVersion']}, which clusters no longer take"
        )
        raise Invalid(cause, f"Get one of {_API_VERSION} from its makers.")
    try:
        return str(crd["spec"]["group"]), str(crd["spec"]["names"]["kind"])
    except (LookupError, TypeError):
        raise _incomplete_crd(document) from None


def _incomplete_crd(document: SourcedManifest) -> Invalid:
    cause = f"{document.origin}: the CRD {document.content['metadata']['name']} is not whole"
    return Invalid(cause, "Its spec needs `group`, `names.kind`, `scope` and a served version.")


def _identity_of_unit(definition: Definition) -> GroupAndKind:
    details = definition.parsed()
    return details["api_version"].partition("/")[0], details["kind"]


def _new_unit_types(
    identities: list[GroupAndKind], prefix: str, taken: set[str]
) -> dict[GroupAndKind, str]:
    """Name each by its kind, and by as much of its group as it takes to tell it from the others."""

    def choices(group: str, kind: str) -> Iterator[str]:
        for qualifier in ("", group.partition(".")[0], group):
            yield f"{prefix}.{type_segment([*words_in(qualifier), *words_in(kind)])}"

    wanted = Counter(each for identity in identities for each in set(choices(*identity)))
    types = {}
    for identity in identities:
        free = (each for each in choices(*identity) if wanted[each] == 1 and each not in taken)
        if (unit_type := next(free, None)) is None:
            cause = f"the {identity[1]} of {identity[0]} cannot be told from another kind by name"
            raise Invalid(cause, "Add it with another --prefix.")
        types[identity] = unit_type
    return types


def _unit(unit_type: str, spec: Schema) -> Definition:
    served = [each for each in spec["versions"] if each.get("served")]
    version = [*(each for each in served if each.get("storage")), *served][0]
    schema = version.get("schema", {}).get("openAPIV3Schema", {})
    collector = RecordCollector()
    reader = JsonSchemaReader(schema, collector)
    fields = reader.fields_of(schema, ())
    for key in ("apiVersion", "kind", "metadata"):
        fields.pop(key, None)
    is_open = reader.takes_other_keys(schema) or not schema
    if is_open:
        fields.setdefault("spec", field_schema("any"))
    # Without that subresource, `status` is a field like any other.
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
    """Return whether its objects get a Ready condition: `yes`, `maybe`, or nothing for no."""
    status = schema.get("properties", {}).get("status", {})
    conditions = status.get("properties", {}).get("conditions")
    columns = (each.get("jsonPath", "") for each in version.get("additionalPrinterColumns", ()))
    if any(re.search(r"""conditions.*==\s*["']Ready["']""", each) for each in columns):
        return "yes"
    if conditions is None:
        is_free = (status or schema).get("x-kubernetes-preserve-unknown-fields")
        return "maybe" if is_free else ""
    sort = conditions.get("items", {}).get("properties", {}).get("type", {})
    if "enum" in sort:
        return "yes" if "Ready" in sort["enum"] else ""
    # Many name it in their docs as a condition that is reserved, or only an example.
    return "yes" if re.search(r"\bReady\b", sort.get("description", "")) else "maybe"


# MERGED stackwire_designer.adding.cluster_crds: Reads the CRDs of a graph's cluster, with the credentials that the graph has for it.


_LIST_COMMAND = (
    "kubectl",
    "get",
    "--raw",
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
)
_TIMEOUT_SECONDS = 120


def crds_in_cluster(graph: Graph, instance: str | None, emit: Listener) -> list[SourcedManifest]:
    name = instance or _only_cluster(graph)
    with Engine(graph, on_event=emit).terminal(name, _LIST_COMMAND, name="kubectl") as launch:
        done = subprocess.run(
            [*launch.argv, f"--request-timeout={_TIMEOUT_SECONDS}s"],
            env=launch.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise StackwireError(f"the CRDs of '{name}' cannot be listed: {said}", "Add them as files.")
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return [SourcedManifest(name, each | head) for each in json.loads(done.stdout)["items"]]


def _only_cluster(graph: Graph) -> str:
    names = [name for name, each in graph.declared.items() if "cluster" in each.unit.output_ports]
    if not names:
        raise Invalid("the graph has no cluster", "Add a `k8s.existing-cluster` first.")
    if len(names) > 1:
        raise Invalid("the graph has several clusters", f"Say which, like `--cluster {names[0]}`.")
    return names[0]
