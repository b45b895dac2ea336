"""Runs a single data server in the cluster from a `Recipe`, and upgrades its data.

The server's PVC records the version that last ran on it. A version that cannot read that data is
refused, unless the recipe has an `Upgrade` and the user passes `--move-data`.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from stackwire import Claim, Context, Model, Secret, StackwireError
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
from stackwire_units.k8s import policies
from stackwire_units.k8s.service import make_service
from stackwire_units.k8s.storage import volume_spec
from stackwire_units.k8s.workload import deploy_workload, new_workload
from stackwire_units.kit import (
    Api,
    Applied,
    Live,
    Manifest,
    Objects,
    Placement,
    ServerPod,
    Shell,
    VolumeClaim,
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
from stackwire_units.kit.k8s.deletion import require_unused
from stackwire_units.kit.k8s.manifests import annotations_of
from stackwire_units.kit.k8s.pod_access import helper_pod, remove_helper_pods
from stackwire_units.stores.connections import Dialect
from stackwire_units.stores.pods import restricted, restricted_pod, volume_key, volume_path

Numbers = tuple[int, ...]
CanFollow = Callable[[Numbers, Numbers], bool]
_VERSION_ANNOTATION = "stackwire/data-version"
S = TypeVar("S", bound=StoreServer)

_RECREATE_HINT = "To start empty instead, pass `--recreate INSTANCE --allow-data-loss INSTANCE`."
# A server may need this long to replay its log after a crash.
_SECONDS_TO_START = 3600
_VERIFIED_ANNOTATION = "stackwire/verified-upgrade"
"""Set on the PVC from when the upgraded data is verified until the server has its new image."""


def no_major_downgrade(old: Numbers, new: Numbers) -> bool:
    return new[0] >= old[0]


class Upgrade(Model):
    """The shell scripts with which `--move-data` upgrades a server's data to a newer version.

    The server is stopped first. The scripts run in a helper pod that no client can reach, so no
    write is lost. Its two containers have the old and the new image, and share `/data` and `/tmp`.
    """

    start_old: str
    """Runs in the old image, and starts the old server in the background for local clients only."""
    load: str
    """Runs in the new image, and creates and verifies an upgraded copy next to the old data."""
    stop_old: str
    switch: str
    """Replaces the old data with the upgraded copy. The script must be safe to repeat."""
    discard: str
    """Deletes an unfinished upgraded copy."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Describes how to run one kind of data server, for `serve`.

    The server's volume is mounted at `/data` and its `files` at `/etc/server`. `/tmp` is writable.
    """

    dialect: Dialect
    image: str
    """The name of the official image, without a tag."""
    uid: int
    """The id of the non-root user in the official image."""
    user: str
    """The administrator's user name."""
    password: Secret
    database: str = ""
    start: str
    """The shell script that starts the server. It must set the password at every start, so that the
    password can be rotated.
    """
    arguments: list[str] = field(default_factory=list)
    """The arguments for the `start` script."""
    files: Mapping[str, str]
    """The config files' contents, by file name. They are stored in a Secret, and a change restarts
    the server.
    """
    env: Mapping[str, str | Secret] = field(default_factory=dict)
    probe: Probe = field(default_factory=Probe)
    """The probe for whether the server is up. By default, a TCP connection to its port."""
    client: list[str]
    """The client command that the server's terminal runs."""
    has_private_ports: bool = False
    """Whether the server also listens on ports that no other pod may reach."""
    can_follow: CanFollow = no_major_downgrade
    """Takes the old and the new version as `(major, minor)`, and returns whether the new version
    can run on the old version's data.
    """
    upgrade: Upgrade | None = None
    """The scripts with which `--move-data` upgrades the data when `can_follow` is false."""
    way_to_upgrade: str = _RECREATE_HINT
    """The advice to show when a version change is refused and `upgrade` does not apply."""
    before_change: Callable[[ServerPod | None, Mapping[str, str]], None] | None = None
    """A hook that prepares the data for new `files`. It gets the server's pod (None unless the pod
    is ready) and the old files.
    """


def serve(ctx: Context[Any], entity: type[S], recipe: Recipe) -> S:
    """Deploy a data server from the recipe, wait until it is ready, and return its connection."""
    args: ServerArgs = ctx.args
    place = Placement.ready(ctx)
    place.require(*ctx.inputs.pull_secrets)
    objects = Objects(ctx, place.cluster, args)
    version = _effective_version(args, recipe.image)
    pod_args = _pod_args(args, args.name or ctx.id, recipe, place)
    pods = new_workload(place, str(pod_args.name), pod_args)

    volume = volume_path(pods)
    upgrade = None
    if not (ctx.is_offline or _starts_empty(ctx, pods)):
        upgrade = _needed_upgrade(ctx, recipe, _data_version(objects.api, volume), version)
        if recipe.before_change and ctx.owner and objects.waits:
            objects = objects.after(performed(ctx, partial(_run_before_change, recipe, pods)))

    def wait_until_ready(watch: Watch) -> Live:
        live = rolled_out(watch, args.patience)
        _record_data_version(watch.api, volume, version)
        return live

    upgrade_fields = {"version": version, "image": pod_args.image, "upgrade": upgrade}
    applied = _deploy(objects, pods, pod_args, recipe, upgrade_fields)
    if objects.waits:
        applied.live(wait_until_ready)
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


class ServerVolumeClaim(VolumeClaim, type="stores.server-volume"):
    """The claim on a data server's PVC, which has the same name as the server's StatefulSet."""

    version: str
    image: str
    upgrade: Upgrade | None = None
    """The upgrade scripts. Set only if `version` cannot read the existing data."""

    def can_move_from(self, old: Claim) -> bool:
        if old.key == self.key:
            return bool(self.upgrade) or super().can_move_from(old)
        # A database's or bucket's key includes its server, so each must be moved separately.
        return super().can_move_from(old) and not old.list_contents().objects

    def move_from(self, old: Claim, progress: Callable[[str], None]) -> None:
        if upgrade := self.upgrade:
            require_unused(self._api, self._live, progress)
            with self._servers(progress) as (old_server, new_server):
                old_server.run("starting the old server", upgrade.start_old)
                new_server.run("copying the data", upgrade.load)
                old_server.run("stopping the old server", upgrade.stop_old)
                self._annotate({_VERIFIED_ANNOTATION: "true"})
                self._switch(upgrade, new_server)
        super().move_from(old, progress)

    def clean_up_move(self, progress: Callable[[str], None]) -> None:
        super().clean_up_move(progress)
        if upgrade := self.upgrade:
            remove_helper_pods(self._api, str(self.namespace), f"upgrade-{self.name}", progress)
            with self._servers(progress, is_cleaning=True) as (_, new_server):
                if _VERIFIED_ANNOTATION in annotations_of(self._live):
                    self._switch(upgrade, new_server)
                else:
                    new_server.run("cleaning up", upgrade.discard)

    @property
    def _server_path(self) -> str:
        return self._api.path("apps/v1", "StatefulSet", self.namespace, self.name)

    def _switch(self, upgrade: Upgrade, shell: Shell) -> None:
        shell.run("switching to the new data", upgrade.switch)
        path = "/spec/template/spec/containers/0/image"
        self._api.edit(self._server_path, [{"op": "replace", "path": path, "value": self.image}])
        self._annotate({_VERSION_ANNOTATION: self.version, _VERIFIED_ANNOTATION: None})

    @contextmanager
    def _servers(
        self, progress: Callable[[str], None], *, is_cleaning: bool = False
    ) -> Iterator[tuple[Shell, Shell]]:
        """Start a helper pod on the server's volume, and yield shells in its old and new image."""
        stateful_set = Watch(self._api, self._server_path, progress).read()
        pod: Manifest = stateful_set["spec"]["template"]["spec"]
        container = pod["containers"][0]
        server = {key: value for key, value in container.items() if not key.endswith("Probe")}
        del server["ports"]
        # Cleaning up works with either image, and the new image may fail to pull.
        new = server | {"name": "new"} | ({} if is_cleaning else {"image": self.image})
        template = {"spec": pod | {"containers": [server | {"name": "old"}, new]}}
        purpose = f"upgrade-{self.name}"
        with helper_pod(
            self.kubeconfig, str(self.namespace), purpose, template, progress
        ) as helper:
            yield helper.shell("old"), helper.shell("new")


def _needed_upgrade(ctx: Context[Any], recipe: Recipe, old: str | None, new: str) -> Upgrade | None:
    """Return the upgrade that the version change needs, if any. Raise if the change is refused."""
    if not old or recipe.can_follow(_major_minor(old), _major_minor(new)):
        return None
    upgrade = recipe.upgrade if _major_minor(old) < _major_minor(new) else None
    if upgrade and ctx.flags.move_data:
        return upgrade
    undo = f'Set `version: "{old}"` again.'
    move = f"To upgrade and keep the data, add `--move-data {ctx.name}`."
    raise StackwireError(
        f"the server's data is from version {old}, and version {new} cannot use it",
        move if upgrade else f"{undo} {recipe.way_to_upgrade}",
    )


def _effective_version(args: ServerArgs, official: str) -> str:
    """Return the version that will run: the tag of a mirrored official `image`, or else
    `version`.
    """
    name = re.escape(official.rpartition("/")[2])
    tagged = re.fullmatch(rf"(?:.*/)?{name}:([0-9][-\w.]*)(?:@.*)?", args.image or "")
    return tagged[1] if tagged else args.version


def _data_version(api: Api, volume: str) -> str | None:
    """Return the server version that last ran on the PVC at this API path."""
    live = api.get(volume) or {"metadata": {}}
    version: str | None = live["metadata"].get("annotations", {}).get(_VERSION_ANNOTATION)
    return version


def _record_data_version(api: Api, volume: str, version: str) -> None:
    """Annotate the PVC with the server version that has run on it."""
    api.merge(
        volume, {"metadata": {"annotations": {_VERSION_ANNOTATION: version}}}, "stackwire-version"
    )


def _major_minor(version: str) -> Numbers:
    """Return a version's major and minor numbers. A missing minor number counts as the newest."""
    major, _, rest = re.split(r"[-_]", version)[0].partition(".")
    return int(major), int(rest.partition(".")[0] or 999)


def _run_before_change(recipe: Recipe, pods: ExposableWorkload) -> None:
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
    upgrade_fields: dict[str, Any],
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
        ServerVolumeClaim.of(
            ctx, place.cluster.id, first[0].manifest, helper=helper, **upgrade_fields
        )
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
