"""The program of `s3.backup`. A backup copies every object; its dump lists their checksums."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from stackwire import Claim, Context
from stackwire.stores import S3BackupUnit
from stackwire_units.kit import Shell
from stackwire_units.stores import CronBackupClaim, Dumper, Loader, back_up, rclone_remote
from stackwire_units.stores.tenants import count_with_noun

_STAGE = ".stackwire-restore"
_OPTIONS = "--metadata --transfers=8 --s3-chunk-size=8M --s3-upload-concurrency=2"
_WITHOUT_STAGE = f"--exclude='/{_STAGE}/**'"
# Retry, because an object may be deleted during the copy. The next try does not list it.
_DUMP = f"""rclone copy {_OPTIONS} {_WITHOUT_STAGE} --retries=3 "$DATA" "$BACKUP/objects"
rclone hashsum sha256 --download "$BACKUP/objects"
"""
_CHECK = "rclone checksum sha256 --download --log-level=ERROR /tmp/checksums"
# The object `ready` marks that the switch to the restored objects has begun.
_CLEAN_UP = f"""ready=$(rclone lsf --files-only "$DATA/{_STAGE}/")
if [ -n "$ready" ]; then
  rclone sync {_OPTIONS} {_WITHOUT_STAGE} --ignore-times "$DATA/{_STAGE}/objects" "$DATA"
  rclone deletefile "$DATA/{_STAGE}/ready"
fi
rclone delete "$DATA/{_STAGE}/"
"""


def program(ctx: Context[S3BackupUnit]) -> None:
    source = ctx.inputs.source
    dumper = Dumper(
        image=ctx.args.image or ctx.args.rclone_image,
        uid=1009,
        env={"DATA": f"data:{source.database}", **rclone_remote("data", "data", source)},
        dump=_DUMP,
        claim=BucketBackupClaim,
    )
    back_up(ctx, source, dumper)


class BucketBackupClaim(CronBackupClaim, type="s3.backup"):
    cleans_up_in_pod = True

    def loader(self, data: Claim, shell: Shell) -> AbstractContextManager[Loader]:
        return nullcontext(_Loader(shell))


@dataclass
class _Loader(Loader):
    """Restores a bucket: copies the objects to a staging folder, then syncs them to their keys."""

    shell: Shell

    def stop_writes(self) -> None:
        """Do nothing: there is no way to block writes that all S3 servers support."""

    def load(self, dump: str) -> None:
        copy = f'"$DATA/{_STAGE}/objects"'
        self.shell.run("copying the objects", f'rclone copy {_OPTIONS} "$BACKUP/objects" {copy}')
        self._check(dump, copy)

    def verify(self, dump: str) -> str:
        return count_with_noun(int(self._check(dump, '"$BACKUP/objects"')), "object")

    def switch(self) -> None:
        self.shell.run(
            "replacing the objects", f'echo | rclone rcat "$DATA/{_STAGE}/ready"\n{_CLEAN_UP}'
        )

    def clean_up(self) -> None:
        self.shell.run("cleaning up", _CLEAN_UP)

    def _check(self, dump: str, folder: str) -> str:
        """Compare each object with its checksum, and return the number of objects."""
        script = f"{dump} > /tmp/checksums\n{_CHECK} {folder}\nwc -l < /tmp/checksums"
        return self.shell.run("checking the objects", script)
