"""Moves a server's data to a version that cannot read the data as it is.

The server is stopped. A helper pod runs the old and the new version on the server's volume, out of
every client's reach, so that no write is lost.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stackwire import Claim, Model
from stackwire_units.kit import Manifest, Shell, VolumeClaim, Watch
from stackwire_units.kit.k8s.helper_pods import helper_pod, remove_helper_pods
from stackwire_units.kit.k8s.holders import require_unused
from stackwire_units.kit.k8s.identity import annotations_of
from stackwire_units.stores.kit.versions import VERSION_ANNOTATION

_VERIFIED = "stackwire/verified-upgrade"
"""On the volume claim, from when the new data is verified until the server has its new image."""


class Upgrade(Model):
    """The shell scripts with which `--move-data` takes a server's data to a later version.

    They run in two containers like the server's, which share `/data` and `/tmp`.
    """

    start_old: str
    """In the old image: starts the old server in the background, for local clients only."""
    load: str
    """In the new image: makes and verifies a copy of the data, beside the data."""
    stop_old: str
    switch: str
    """Puts the copy in the data's place, and deletes the old data. Must be safe to repeat."""
    discard: str
    """Deletes an unfinished copy."""


class ServerVolumeClaim(VolumeClaim, type="stores.server-volume"):
    """A server's volume. The server's StatefulSet has the same name."""

    version: str
    image: str
    upgrade: Upgrade | None = None
    """Set only if the data cannot follow to `version`."""

    def can_move_from(self, old: Claim) -> bool:
        if old.key == self.key:
            return bool(self.upgrade) or super().can_move_from(old)
        # A database or a bucket has its server in its key, and so must move by itself.
        return super().can_move_from(old) and not old.list_contents().objects

    def move_from(self, old: Claim, progress: Callable[[str], None]) -> None:
        if upgrade := self.upgrade:
            require_unused(self._api, self._live, progress)
            with self._servers(progress) as (old_server, new_server):
                old_server.run("starting the old server", upgrade.start_old)
                new_server.run("copying the data", upgrade.load)
                old_server.run("stopping the old server", upgrade.stop_old)
                self._annotate({_VERIFIED: "true"})
                self._switch(upgrade, new_server)
        super().move_from(old, progress)

    def clean_up_move(self, progress: Callable[[str], None]) -> None:
        super().clean_up_move(progress)
        if upgrade := self.upgrade:
            remove_helper_pods(self._api, str(self.namespace), f"upgrade-{self.name}", progress)
            with self._servers(progress, is_cleaning=True) as (_, new_server):
                if _VERIFIED in annotations_of(self._live):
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
        self._annotate({VERSION_ANNOTATION: self.version, _VERIFIED: None})

    @contextmanager
    def _servers(
        self, progress: Callable[[str], None], *, is_cleaning: bool = False
    ) -> Iterator[tuple[Shell, Shell]]:
        """Start a pod like the server's, which no Service selects."""
        pod: Manifest = Watch(self._api, self._server_path, progress).read()["spec"]["template"][
            "spec"
        ]
        server = {key: it for key, it in pod["containers"][0].items() if not key.endswith("Probe")}
        del server["ports"]
        # Either image can clean up, and the new image may be one that cannot be pulled.
        new = server | {"name": "new"} | ({} if is_cleaning else {"image": self.image})
        template = {"spec": pod | {"containers": [server | {"name": "old"}, new]}}
        purpose = f"upgrade-{self.name}"
        with helper_pod(
            self.kubeconfig, str(self.namespace), purpose, template, progress
        ) as helper:
            yield helper.shell("old"), helper.shell("new")
