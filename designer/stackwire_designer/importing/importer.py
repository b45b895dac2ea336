"""Drafts a graph from manifests, again and again, until it renders as what went in."""

from collections.abc import Callable

from stackwire import Invalid
from stackwire_designer.importing import access, policies, routes, services, settings, workloads
from stackwire_designer.importing.calls import wire_calls
from stackwire_designer.importing.cleaning import Manifest, without_defaults
from stackwire_designer.importing.draft import WORKLOAD_KINDS, Concessions, Draft, Key, NoTypedHome
from stackwire_designer.importing.gathering import gathered
from stackwire_designer.importing.inline_secrets import InlineSecrets
from stackwire_designer.importing.ordering import order
from stackwire_designer.importing.remainder import CustomKinds, add_the_rest
from stackwire_designer.importing.sources import Sources
from stackwire_designer.importing.verifying import holds
from stackwire_engine.reporting.differences import differences

# In this order, so that what an object refers to is an instance by its turn.
_CONVERTERS: dict[tuple[str, ...], Callable[[Draft, Key, Manifest], None]] = {
    ("Namespace",): settings.add_namespace,
    ("ServiceAccount",): access.add_account,
    ("Role", "ClusterRole"): access.add_role,
    access.BINDINGS: access.add_binding,
    ("ConfigMap",): settings.add_config_map,
    ("Secret",): settings.add_secret,
    ("PersistentVolumeClaim",): settings.add_claim,
    WORKLOAD_KINDS: workloads.add_workload,
    ("Service",): services.add_service,
    ("Gateway",): routes.add_gateway,
    ("Ingress",): routes.add_ingress,
    ("HTTPRoute",): routes.add_http_route,
    ("NetworkPolicy",): policies.add_network_policy,
}
_WRONG_SHAPE = (LookupError, TypeError, ValueError, AttributeError)
_LISTED_PATHS = 6


def import_manifests(sources: Sources, *, is_inlining: bool) -> Draft:
    notes = list(sources.notes)
    secrets = InlineSecrets(gathered(sources, notes))
    originals = secrets.objects
    objects = {key: without_defaults(each) for key, each in originals.items()}
    custom = CustomKinds(originals)
    concessions = Concessions(untyped=secrets.untyped)
    while True:
        draft = Draft(objects, concessions, is_inlining, notes=list(notes))
        custom.add_crds(draft)
        if not _convert(draft):
            continue
        custom.add_objects(draft)
        add_the_rest(draft, originals, custom)
        try:
            order(draft)
            wire_calls(draft)
        except _WRONG_SHAPE:
            remedy = "See what `kubectl apply --dry-run=server` says of them."
            raise Invalid("a part of one of the objects has the wrong shape", remedy) from None
        if holds(draft):
            break
    secrets.add_to(draft)
    _note_patches(draft)
    _spare_the_sandbox(draft)
    return draft


def _convert(draft: Draft) -> bool:
    """Make the typed instances. Returns False if an object has turned out to have no typed home."""
    untyped = draft.concessions.untyped
    before = len(untyped)
    for kinds, convert in _CONVERTERS.items():
        for key, manifest in draft.of_kinds(*kinds):
            try:
                if key not in untyped and key not in draft.parts:
                    convert(draft, key, manifest)
            except Invalid:
                raise
            except (NoTypedHome, *_WRONG_SHAPE):
                if key.kind == "Secret":
                    raise Invalid(f"{key} has the wrong shape", "Repair it.") from None
                untyped.add(key)
    return len(untyped) == before


def _note_patches(draft: Draft) -> None:
    for key, instance in draft.names.items():
        if draft.is_typed(key) and (patch := draft.args_of(key).get("patch")):
            paths = list(dict.fromkeys(each.path for each in differences(None, patch)))
            listed = ", ".join(paths[:_LISTED_PATHS]) + ", …" * (len(paths) > _LISTED_PATHS)
            draft.notes.append(f"{key}: `patch` of {instance} holds {listed or 'removals'}")


def _spare_the_sandbox(draft: Draft) -> None:
    """Have it wait for nothing there, where images and outside secrets may be out of reach."""
    impatient = {}
    for name, body in draft.instances.items():
        args = body.get("args", {})
        own: dict[str, object] = {}
        is_balanced = args.get("type") == "LoadBalancer"
        if is_balanced or body["unit"].startswith(("k8s.workload", "crd.")):
            own = {} if "wait" in args else {"wait": False}
        if body["unit"] == "k8s.workload" and args.get("service", {}).get("type") == "LoadBalancer":
            own |= {"service": {"wait": False}}
        if own:
            impatient[name] = {"args": own}
    if impatient:
        draft.sections["environments"] = {"sandbox": {"instances": impatient}}
