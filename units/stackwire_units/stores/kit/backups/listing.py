"""Reads the records of the backups in a bucket."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ValidationError

from stackwire import Backup, DataSource
from stackwire_units.migrations import dumped_database, is_old_incarnation, old_backup_suffix
from stackwire_units.stores.s3.client import BACKUPS_FOLDER

_RECORD = re.compile(r"((\d{8}T\d{6}Z)-(\w*)(\.before-restore)?)\.json")
_OLD_DUMP = re.compile(r"(\d{8}T\d{6}Z)(\.before-restore)?\.(.+)")


class _Record(BaseModel):
    kind: str
    source: DataSource
    server_version: str
    size: int
    checksum: str


@dataclass(frozen=True)
class BackupListing:
    """The backups of one kind of data in a bucket, as one backup instance sees them."""

    s3: Any
    bucket: str
    folder: str
    """Of the instance's own set. A backup in another set has that set's folder in its name."""
    data_kind: str
    data_name: str
    source: DataSource | None
    incarnation: str

    def backups(self, *, of_all_sets: bool) -> list[Backup]:
        old_folder = self.folder.partition("@")[0]
        folders = {self.folder, old_folder, *(self._all_folders() if of_all_sets else ())}
        objects = [each for folder in folders for each in self._listed(f"{folder}/", "Contents")]
        restored = {
            each["Key"].removeprefix(f"{self.folder}/").removesuffix(".restored"): each[
                "LastModified"
            ]
            for each in objects
            if each["Key"].endswith(".restored")
        }
        with ThreadPoolExecutor(8) as pool:
            found = list(filter(None, pool.map(self._read, objects)))
        for index, backup in enumerate(found):
            if backup.incarnation in restored and restored[backup.incarnation] <= backup.taken:
                found[index] = replace(backup, is_after_restore=True)
        return sorted(found, key=lambda backup: (backup.taken, backup.name), reverse=True)

    def _all_folders(self) -> list[str]:
        return [each["Prefix"][:-1] for each in self._listed(BACKUPS_FOLDER, "CommonPrefixes")]

    def _listed(self, prefix: str, part: str) -> Iterator[Any]:
        listing = self.s3.get_paginator("list_objects_v2")
        for page in listing.paginate(Bucket=self.bucket, Prefix=prefix, Delimiter="/"):
            yield from page.get(part, ())

    def _read(self, stored: Any) -> Backup | None:
        folder, _, file = stored["Key"].rpartition("/")
        if name := _RECORD.fullmatch(file):
            backup = self._recorded(stored["Key"], name)
        elif (name := _OLD_DUMP.fullmatch(file)) and name[3] == old_backup_suffix(self.data_kind):
            backup = self._unrecorded(stored, name)
        else:
            return None
        if not backup or folder in (self.folder, self.folder.partition("@")[0]):
            return backup
        return replace(backup, name=f"{folder.removeprefix(BACKUPS_FOLDER)}/{backup.name}")

    def _recorded(self, key: str, name: re.Match[str]) -> Backup | None:
        text = self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()
        try:
            record = _Record.model_validate_json(text)
        except ValidationError:
            # With no checksum, a restore finds this backup damaged. The others stay usable.
            is_own = key.startswith(f"{self.folder}/")
            if not (is_own and self.source):
                return None
            record = _Record(
                kind=self.data_kind, source=self.source, server_version="", size=0, checksum=""
            )
        if record.kind != self.data_kind:
            return None
        return Backup(
            name=name[1],
            taken=_time_in(name[2]),
            size=record.size,
            is_before_restore=bool(name[4]),
            source=record.source,
            server_version=record.server_version,
            checksum=record.checksum,
            is_own=record.source == self.source,
            is_current=name[3] == self.incarnation,
            incarnation=name[3],
        )

    def _unrecorded(self, stored: Any, name: re.Match[str]) -> Backup:
        """Describe a dump of release 0.2.0, whose header alone tells its database."""
        start = {"Bucket": self.bucket, "Key": stored["Key"], "Range": "bytes=0-4095"}
        head = self.s3.get_object(**start)["Body"].read() if stored["Size"] else b""
        is_own = dumped_database(head) == self.data_name
        is_current = is_old_incarnation(self.incarnation)
        return Backup(
            name=name[0],
            taken=_time_in(name[1]),
            size=stored["Size"],
            is_before_restore=bool(name[2]),
            is_own=is_own,
            is_current=is_current,
            incarnation=self.incarnation if is_current else "",
        )


def path_of(backup: Backup, own_folder: str) -> str:
    """Return where in the bucket a backup's folder is, or the file of a dump without a record."""
    if "/" in backup.name:
        return BACKUPS_FOLDER + backup.name
    return f"{own_folder if backup.source else own_folder.partition('@')[0]}/{backup.name}"


def _time_in(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)
