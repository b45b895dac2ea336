"""Runs one server in the cluster, by a recipe."""

from base64 import b64decode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from stackwire import Context, Secret, StackwireError
from stackwire.k8s import (
    ExposableWorkload,
    Namespace,
    Probe,
    SecretObject,
    ServiceSettings,
    Storage,
    Volume,
    WorkloadUnit,
)
from stackwire.stores import ServerAccess, ServerArgs, StoreServer
from stackwire_units.k8s.manifests import policies
from stackwire_units.k8s.manifests.volumes import volume_spec
from stackwire_units.k8s.service import make_service
from stackwire_units.k8s.workload import deploy_workload, new_workload
from stackwire_units.kit import (
    Applied,
    Live,
    Objects,
    Placement,
    ServerPod,
    Watch,
    api_for,
    condition,
    manifest,
    offer_access,
    performed,
    rolled_out,
    secret_checksum,
    secret_manifest,
)
from stackwire_units.stores.kit.logins import Dialect
from stackwire_units.stores.kit.pods import restricted, restricted_pod, volume_key, volume_path
from stackwire_units.stores.kit.upgrades import ServerVolumeClaim, Upgrade
from stackwire_units.stores.kit.versions import (
    CanFollow,
    never_back,
    note_version,
    numbers_of,
    version_of,
    written_by,
)

S = TypeVar("S", bound=StoreServer)

_START_AFRESH = "To start empty instead, pass `--recreate INSTANCE --allow-data-loss INSTANCE`."
# Replaying a log after a crash may take this long.
_SECONDS_TO_START = 3600


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that is particular to one kind of server.

    Its volume is at `/data`, its files are in `/etc/server`, and it may also write to `/tmp`.
    """

    dialect: Dialect
    image: str
    """The official one, without a tag."""
    uid: int
    """Of that image's own user."""
    user: str
    """The administrator's name."""
    password: Secret
    database: str = ""
    start: str
    """A shell script. It must set the password at every start, which is how that is rotated."""
    arguments: list[str] = field(default_factory=list)
    """The script's."""
    files: Mapping[str, str]
    """By name. They are secret, and a change restarts the server."""
    env: Mapping[str, str | Secret] = field(default_factory=dict)
    probe: Probe = field(default_factory=Probe)
    """Whether it serves. By default, a connection to its port."""
    client: list[str]
    """What its terminal runs."""
    has_private_ports: bool = False
    """It listens on further ports, which no other pod may reach."""
    can_follow: CanFollow = never_back
    """Whether data can go from one version to another. Each is given as its first two numbers."""
    upgrade: Upgrade | None = None
    """How `--move-data` takes the data to a later version that the data cannot follow to."""
    way_to_upgrade: str = _START_AFRESH
    """What to tell the user about any other version that the data cannot follow to."""
    before_change: Callable[[ServerPod | None, Mapping[str, str]], None] | None = None
    """Prepares the data for new `files`, given the server's pod if it runs, and the old files."""


def serve(ctx: Context[Any], entity: type[S], recipe: Recipe) -> S:
    """Make the server's objects, wait until it serves, and return its connection."""
    args: ServerArgs = ctx.args
    place = Placement.ready(ctx)
    place.require(*ctx.inputs.pull_secrets)
    objects = Objects(ctx, place.cluster, args)
    version = version_of(args, recipe.image)
    pod_args = _pod_args(args, args.name or ctx.id, recipe, place)
    pods = new_workload(place, str(pod_args.name), pod_args)

    volume = volume_path(pods)
    upgrade = None
    if not (ctx.is_offline or _starts_empty(ctx, pods)):
        upgrade = _needed_upgrade(ctx, recipe, written_by(objects.api, volume), version)
        if recipe.before_change and ctx.owner and objects.waits:
            objects = objects.after(performed(ctx, partial(_prepare, recipe, pods)))

    def serving(watch: Watch) -> Live:
        live = rolled_out(watch, args.patience)
        note_version(watch.api, volume, version)
        return live

    moving = {"version": version, "image": pod_args.image, "upgrade": upgrade}
    applied = _deploy(objects, pods, pod_args, recipe, moving)
    if objects.waits:
        applied.live(serving)
    ctx.status("image", pod_args.image)
    ctx.status("size", args.size)
    offer_access(ctx, pods, client=recipe.client)

    settings = ServiceSettings()
    service, _ = make_service(objects.marked_by(settings), settings, [pods], pods.name)
    namespace = Namespace(cluster=place.cluster, name=place.namespace, isolated=place.isolated)
    access = ServerAccess(
        tls=False, place=namespace, pods=pods, image=str(pod_args.image), is_kept=args.keep
    )
    fields = recipe.dialect.fields(
        access.tls,
        host=service.dns_name,
        port=recipe.dialect.port,
        user=recipe.user,
        password=recipe.password,
        database=recipe.database,
    )
    server_id = f"{place.cluster.id}/{place.namespace}/{pods.name}"
    return entity(id=server_id, service=service, access=access, **fields)


def _needed_upgrade(ctx: Context[Any], recipe: Recipe, old: str | None, new: str) -> Upgrade | None:
    """Return None if the data can follow to the new version. Raise if the data may not move."""
    if not old or recipe.can_follow(numbers_of(old), numbers_of(new)):
        return None
    upgrade = recipe.upgrade if numbers_of(old) < numbers_of(new) else None
    if upgrade and ctx.flags.move_data:
        return upgrade
    undo = f'Set `version: "{old}"` again.'
    move = f"To upgrade and keep the data, add `--move-data {ctx.name}`."
    raise StackwireError(
        f"its data is of version {old}, and cannot follow to {new}",
        move if upgrade else f"{undo} {recipe.way_to_upgrade}",
    )


def _prepare(recipe: Recipe, pods: ExposableWorkload) -> None:
    kubeconfig = pods.cluster.kubeconfig
    api = api_for(kubeconfig)
    secret = api.get(api.path("v1", "Secret", pods.namespace, f"{pods.name}-files"))
    if secret and recipe.before_change:
        pod = api.get(api.path("v1", "Pod", pods.namespace, f"{pods.name}-0"))
        is_ready = pod and condition(pod, "Ready").get("status") == "True"
        server = ServerPod(kubeconfig, "", pods.namespace, f"{pods.name}-0") if is_ready else None
        files = {name: b64decode(text).decode() for name, text in secret["data"].items()}
        recipe.before_change(server, files)


def _starts_empty(ctx: Context[Any], pods: ExposableWorkload) -> bool:
    return ctx.flags.recreate and volume_key(pods) not in ctx.previous_claims


def _pod_args(args: ServerArgs, name: str, recipe: Recipe, place: Placement) -> WorkloadUnit.Args:
    def probe(period: int, seconds: int) -> Probe:
        timing = {"period": period, "timeout": 5, "failure_threshold": seconds // period}
        return recipe.probe.model_copy(update=timing)

    kind = recipe.dialect.kind
    return WorkloadUnit.Args.model_validate(
        {
            "kind": "StatefulSet",
            "name": name,
            "headless_service": {"name": name, "existing": True},
            "container_name": kind,
            "image": args.image or f"{recipe.image}:{args.version}",
            "command": ["sh", "-ec", recipe.start, kind],
            "args": recipe.arguments,
            "env": recipe.env,
            "ports": {kind: recipe.dialect.port},
            "mounts": {"/data": "data", "/etc/server": "files", "/tmp": "tmp", "/dev/shm": "shm"},
            "volumes": {"tmp": {}, "shm": {"memory": True}},
            "probes": {
                "startup": probe(1, _SECONDS_TO_START),
                "readiness": probe(5, 15),
                "liveness": probe(20, 120),
            },
            "resources": args.resources,
            "scheduling": args.scheduling,
            "termination_grace": 120,
            **restricted(place.cluster, recipe.uid),
        }
    )


def _deploy(
    objects: Objects,
    pods: ExposableWorkload,
    pod_args: WorkloadUnit.Args,
    recipe: Recipe,
    moving: dict[str, Any],
) -> Applied:
    ctx = objects.ctx
    place = Placement.of(pods)
    storage = volume_spec(Storage(size=ctx.args.size, storage_class=ctx.args.storage_class))
    claim = manifest("v1", "PersistentVolumeClaim", pods.namespace, pods.name, spec=storage)
    secret_name = f"{pods.name}-files"
    first = [
        objects.keeping(ctx.args.keep).apply(claim),
        objects.apply(secret_manifest(pods.namespace, secret_name, recipe.files)),
    ]
    helper = restricted_pod(place.cluster, recipe.uid)
    ctx.claim(
        ServerVolumeClaim.of(ctx, place.cluster.id, first[0].manifest, helper=helper, **moving)
    )
    files = SecretObject(
        **place.located(secret_name),
        keys=list(recipe.files),
        checksum=secret_checksum(ctx, recipe.files),
    )
    if recipe.has_private_ports and not place.isolated:
        rules = [{"ports": [policies.port(recipe.dialect.port, "tcp")]}]
        policy = policies.policy(pods.namespace, pods.name, pods.selector, ingress=rules)
        first.append(objects.apply(policy))

    inputs = WorkloadUnit.Inputs(
        config={"files": files},
        volumes={"data": Volume(**place.located(pods.name))},
        pull_secrets=ctx.inputs.pull_secrets,
    )
    return deploy_workload(objects, pods, pod_args, inputs, *first)
