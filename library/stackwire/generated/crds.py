"""Builds the unit for a CRD that `stackwire add` has added."""

from stackwire import Entity, Unit
from stackwire.catalogue.definitions import Definition
from stackwire.generated.builder import (
    DataArgs,
    GeneratedUnit,
    ModelBuilder,
    declare_unit,
    outputs_of,
)
from stackwire.k8s import Cluster
from stackwire.kit import ObjectArgs, PlacedArgs, PlacedInputs, PlacedUnit


class CrdUnit(GeneratedUnit, PlacedUnit, type="stackwire.generated.crd", role="supporting"):
    class Inputs(PlacedInputs):
        pass


class CustomObject(Entity, type="k8s.custom-object"):
    """A Kubernetes custom resource."""

    cluster: Cluster
    api_version: str
    kind: str
    name: str
    namespace: str | None
    """The object's namespace, or None if the object is cluster-scoped."""


class _ClusterWideArgs(DataArgs, ObjectArgs):
    __reads_as_kubectl__ = True

    wait: bool | None = None
    """Whether to wait for the object's Ready condition. By default, Stackwire waits if objects of
    this kind report that condition.
    """


class _NamespacedArgs(_ClusterWideArgs, PlacedArgs):
    pass


def crd_unit(definition: Definition) -> type[Unit]:
    details = definition.parsed()
    records = details["records"]
    root = records[details["args"]]
    base = _NamespacedArgs if details["is_namespaced"] else _ClusterWideArgs
    results = ModelBuilder(definition.type, records, is_result=True)
    entity = results.model(
        "Resource", CustomObject, {"fields": root["fields"]}, type=definition.type
    )
    parts = {
        "Args": ModelBuilder(definition.type, records, is_late=True).model("Args", base, root),
        "Outputs": outputs_of(resource=entity),
    }
    program = "stackwire_units.generated.crds:program"
    return declare_unit(CrdUnit, definition, details, parts, program=program)
