"""Chooses the way in which a definition becomes a unit."""

from stackwire import Invalid, Unit
from stackwire.catalogue.references import Definition
from stackwire.contract.modules import import_location

# Each is imported only by the graphs that use it.
_BUILDERS = {
    "provider": "stackwire.generated.providers:settings_unit",
    "resource": "stackwire.generated.providers:resource_unit",
    "data": "stackwire.generated.providers:resource_unit",
    "crd": "stackwire.generated.crds:crd_unit",
    "chart": "stackwire.generated.charts:chart_unit",
}


def build_unit(definition: Definition) -> type[Unit]:
    try:
        unit: type[Unit] = import_location(_BUILDERS[definition.kind])(definition)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Invalid(
            f"the schema of '{definition.type}' is damaged: {type(error).__name__}: {error}",
            "Restore its file in schemas/, or run `stackwire add` for it again.",
        ) from error
    return unit
