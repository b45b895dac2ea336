"""The program of `k8s.volume-backup`. A backup is a restic snapshot; its dump is the snapshot
id.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from stackwire import Claim, Context, Secret, StackwireError
from stackwire.stores import VolumeBackupUnit
from stackwire_units.kit import Live, Manifest, Shell
from stackwire_units.kit.k8s.deletion import pods_mounting, require_unused
from stackwire_units.kit.k8s.manifests import annotations_of
from stackwire_units.kit.k8s.volume_moves import INCARNATION_ANNOTATION
from stackwire_units.stores import CronBackupClaim, Dumper, Loader, back_up
from stackwire_units.stores.s3.client import region_of
from stackwire_units.stores.tenants import count_with_noun

_STAGE = "/data/.stackwire-restore"
# `keyed` runs restic with whichever of the two keys opens the backup's repository. restic exits
# with 12 for a wrong key, and with 10 if there is no repository.
_KEYED = """folder=$(dirname "${BACKUP#*:}")
export RESTIC_REPOSITORY="s3:$RCLONE_CONFIG_BACKUPS_ENDPOINT/$folder/restic"
export AWS_ACCESS_KEY_ID="$RCLONE_CONFIG_BACKUPS_ACCESS_KEY_ID"
export AWS_SECRET_ACCESS_KEY="$RCLONE_CONFIG_BACKUPS_SECRET_ACCESS_KEY"
keyed() {
  for RESTIC_PASSWORD in "$PASSWORD" "$DERIVED_KEY"; do
    export RESTIC_PASSWORD
    restic "$@" --quiet && return || status=$?
    [ "$status" = 12 ] || return "$status"
  done
  echo 'wrong key: the backups were made with another secrets file, or another `password`' >&2
  exit 1
}
"""
_DUMP = f"""{_KEYED}
take_snapshot() {{
  keyed backup --retry-lock=10m --host=stackwire --tag="$NAME" --json \\
    --exclude={_STAGE} --exclude=/data/lost+found /data > /tmp/summary
}}
take_snapshot || {{
  [ "$status" = 10 ]
  RESTIC_PASSWORD=$DERIVED_KEY restic init --quiet >&2
  take_snapshot
}}
if [ "$RESTIC_PASSWORD" != "$PASSWORD" ]; then
  printf %s "$PASSWORD" | restic key add --new-password-file=/dev/stdin --quiet >&2
fi
sed -n 's/.*"total_bytes_processed":\\([0-9]*\\).*/\\1/p' /tmp/summary > /tmp/size
sed -n 's/.*"snapshot_id":"\\([0-9a-f]*\\)".*/\\1/p' /tmp/summary | grep .
"""
_FORGET = f"""{_KEYED}
keyed unlock
keyed forget --tag="$NAME" --unsafe-allow-remove-all --prune
"""
_REQUIRE_ROOM = """free=$(df -Pk /data | awk 'END { print $4 }')
[ "$free" -gt $((BACKUP_SIZE / 1024)) ] || {
  echo "the backup has $((BACKUP_SIZE >> 20)) MiB, and only $((free >> 10)) MiB are free beside" \\
    "the present files: raise the volume's size, or delete files" >&2
  exit 1
}
"""
# The folder `old` marks that the switch has begun. It is renamed once it holds all the old files.
_CLEAN_UP = f"""move_all() {{
  for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    case $path in {_STAGE} | /data/lost+found) continue ;; esac
    if [ -e "$path" ] || [ -L "$path" ]; then mv "$path" "$2"; fi
  done
}}
if [ -d {_STAGE}/old ]; then
  move_all /data {_STAGE}/old
  mv {_STAGE}/old {_STAGE}/replaced
fi
if [ -d {_STAGE}/replaced ] && [ -d {_STAGE}/data ]; then
  move_all {_STAGE}/data /data
  chown "$(stat -c %u:%g {_STAGE}/data)" /data 2> /dev/null &&
    chmod "$(stat -c %a {_STAGE}/data)" /data
  sync
fi
rm -rf {_STAGE}
"""


def program(ctx: Context[VolumeBackupUnit]) -> None:
    args = ctx.args
    key = ctx.derived_secret("volume backups") or args.password
    if not key and not ctx.is_offline:
        raise StackwireError(
            "cannot derive an encryption key for the backups, because this environment has no "
            "secrets file of its own",
            "Set the backup's `password` arg.",
        )
    key = key or Secret("unused")
    env = {
        "DERIVED_KEY": key,
        "PASSWORD": args.password or key,
        "AWS_DEFAULT_REGION": region_of(ctx.inputs.bucket),
    }
    dumper = Dumper(
        image=args.image,
        uid=args.user,
        env=env,
        dump=_DUMP,
        print_version="restic version | cut -d ' ' -f 2",
        forget=_FORGET,
        claim=VolumeBackupClaim,
    )
    back_up(ctx, ctx.inputs.volume, dumper)


class VolumeBackupClaim(CronBackupClaim, type="k8s.volume-backup"):
    cleans_up_in_pod = True

    def loader(self, data: Claim, shell: Shell) -> AbstractContextManager[Loader]:
        return nullcontext(_Loader(self, shell))

    def require_unused_volume(self, shell: Shell) -> None:
        require_unused(self._api, self._volume, shell.progress, ignored_prefix=self.helper_purpose)

    @property
    def _volume(self) -> Live:
        path = self._api.path("v1", "PersistentVolumeClaim", self.namespace, self.data_name)
        if live := self._api.get(path):
            return live
        raise StackwireError(
            f"the volume {self.data_name} is gone", "Run the graph with `--accept-rebuilt` first."
        )

    def _current_incarnation(self) -> str:
        volume = self._volume
        uid = annotations_of(volume).get(INCARNATION_ANNOTATION, volume["metadata"]["uid"])
        return str(uid)[:8]

    def _pod_template(self, *, leaves_data_alone: bool) -> Manifest:
        """Return the helper pod's template: on the volume's node, or with scratch space instead.

        A test restore uses an emptyDir, so that it cannot fill the live volume.
        """
        template = super()._pod_template(leaves_data_alone=leaves_data_alone)
        pod = template["spec"]
        if leaves_data_alone:
            pod["volumes"] = [{"name": volume["name"], "emptyDir": {}} for volume in pod["volumes"]]
            return template
        for user in pods_mounting(self._api, self._volume):
            if user["status"]["phase"] == "Running":
                pod["nodeName"] = user["spec"]["nodeName"]
        return template


@dataclass
class _Loader(Loader):
    """Restores a volume: writes the files to a staging folder, then moves them into place."""

    claim: VolumeBackupClaim
    shell: Shell

    def check(self, dump: str) -> None:
        script = f'{_KEYED}keyed cat snapshot "$({dump})" --no-lock'
        self.shell.run("opening the backup", script)

    def stop_writes(self) -> None:
        self.claim.require_unused_volume(self.shell)

    def load(self, dump: str, flags: str = "") -> None:
        """Restore the snapshot into the staging folder. restic verifies all data that it reads."""
        restore = f'keyed restore "$({dump})" --target={_STAGE} --no-lock {flags}'
        self.shell.run(
            "restoring the files", f"{_KEYED}{_REQUIRE_ROOM}mkdir -m 700 {_STAGE}\n{restore}"
        )

    def verify(self, dump: str) -> str:
        self.load(dump, "--verify")
        script = f"find {_STAGE} -type f -exec stat -c . {{}} + | wc -l"
        return count_with_noun(int(self.shell.run("counting the files", script)), "file")

    def switch(self) -> None:
        self.shell.run("replacing the files", f"sync; mkdir {_STAGE}/old\n{_CLEAN_UP}")

    def clean_up(self) -> None:
        self.shell.run("cleaning up", _CLEAN_UP)
