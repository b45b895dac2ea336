import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from stackwire import Context, Late, Model, Secret, StackwireError, when_known
from stackwire.contract.context import amend_claim, earlier_claim
from stackwire.contract.detailed_claim import Standing
from stackwire.stores import S3Bucket, S3BucketUnit
from stackwire_units.kit import performed
from stackwire_units.stores.kit.tenancy import TenantClaim
from stackwire_units.stores.s3.client import (
    BACKUPS_FOLDER,
    USUAL_REGION,
    Clients,
    clients_for,
    region_of,
    unless,
)
from stackwire_units.stores.s3.server import S3

_TAG = "stackwire"
_POLICY = "bucket"
_SECONDS_TO_SPREAD = 60
# All that concerns its objects, and nothing that changes the bucket itself.
_ACTIONS = (
    "Get*",
    "List*",
    "PutObject",
    "PutObjectTagging",
    "DeleteObject",
    "DeleteObjectTagging",
    "DeleteObjectVersion",
    "AbortMultipartUpload",
)


class AccessKey(Model):
    """A key that the server has made. It tells the secret only once."""

    id: str
    secret: Secret
    edition: Secret
    """The generated secret that it was made for. A rotation makes that anew, and so the key."""


def program(ctx: Context[S3BucketUnit]) -> S3BucketUnit.Outputs:
    edition = ctx.generated("access key")
    claim = BucketClaim.of(ctx, "Bucket", declared={"access key": edition})
    earlier = earlier_claim(ctx, claim.key)
    held = earlier.working_key() if isinstance(earlier, BucketClaim) else None
    ctx.claim(claim.model_copy(update={"access_key": held}))
    lasting = held if held and held.edition == edition else None

    def provide() -> AccessKey:
        with claim.admin() as admin:
            with claim.providing(admin):
                admin.provide()
            key = admin.only_key(lasting, edition)
        amend_claim(ctx, claim.key, lambda made: made.model_copy(update={"access_key": key}))
        with claim.admin() as admin:
            admin.wait_until_let_in(key)
        return key

    key: Late[AccessKey] = AccessKey(id="none", secret=edition, edition=edition)
    if claim.has_running_server and not ctx.is_offline:
        made = performed(ctx, provide)
        key = lasting or made
    ctx.status("bucket", claim.name)
    user = when_known(lambda known: known.id, key)
    password = when_known(lambda known: known.secret, key)
    fields = S3.tenant_fields(ctx.inputs.server, claim.name, user, password)
    return S3BucketUnit.Outputs(connection=S3Bucket(**claim.marks(ctx) | fields))


class BucketClaim(TenantClaim, type="s3.bucket"):
    """A bucket and its IAM user. A tag of the bucket is the mark."""

    access_key: AccessKey | None = None
    _holds_backups: bool | None = None

    @contextmanager
    def admin(self) -> Iterator["_Admin"]:
        with clients_for(self.server, self.label) as clients:
            yield _Admin(self, clients)

    def standing(self) -> Standing:
        if self._holds_backups is None:
            with self.admin() as admin:
                self._holds_backups = admin.holds_backups()
        return Standing(is_kept=self.is_kept or self._holds_backups)

    def working_key(self) -> AccessKey | None:
        with self.admin() as admin:
            return None if admin.faults() else self.access_key


@dataclass
class _Admin:
    claim: BucketClaim
    clients: Clients

    @property
    def _bucket(self) -> dict[str, str]:
        return {"Bucket": self.claim.name}

    @property
    def _user(self) -> dict[str, str]:
        name = self.claim.name
        return {
            "UserName": f"stackwire-{name[:45]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        }

    def mark(self) -> str | None:
        tags = self._tags()
        return None if tags is None else tags.get(_TAG, "")

    def provide(self) -> None:
        if self._tags() is None:
            region = region_of(self.claim.server)
            where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
            self.clients.s3.create_bucket(
                **self._bucket, **({} if region == USUAL_REGION else where)
            )
            self.clients.s3.get_waiter("bucket_exists").wait(**self._bucket)
        self._set_mark(self.claim.mark)

        arn = f"arn:aws:s3:::{self.claim.name}"
        actions = [f"s3:{each}" for each in _ACTIONS]
        statement = {"Effect": "Allow", "Action": actions, "Resource": [arn, f"{arn}/*"]}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        if self._key_ids() is None:
            self.clients.iam.create_user(**self._user)
        # Before it has a key: SeaweedFS lets a user without a policy do anything.
        self.clients.iam.put_user_policy(**self._user, PolicyName=_POLICY, PolicyDocument=policy)

    def only_key(self, lasting: AccessKey | None, edition: Secret) -> AccessKey:
        """Leave the user with one key: this, or else a new one."""
        self._delete_keys(but=lasting.id if lasting else "")
        if lasting:
            return lasting
        made = self.clients.iam.create_access_key(**self._user)["AccessKey"]
        return AccessKey(
            id=made["AccessKeyId"], secret=Secret(made["SecretAccessKey"]), edition=edition
        )

    def wait_until_let_in(self, key: AccessKey) -> None:
        """AWS takes some seconds to tell S3 of a new key or policy."""
        login = self.claim.server.model_copy(update={"user": key.id, "password": key.secret})
        s3 = Clients(login, self.clients.address).s3
        deadline = time.monotonic() + _SECONDS_TO_SPREAD
        while time.monotonic() < deadline:
            with unless("InvalidAccessKeyId", "AccessDenied"):
                s3.list_objects_v2(**self._bucket, MaxKeys=1)
                return
            time.sleep(1)
        raise StackwireError(
            f"{self.claim.label} still refuses its own key after {_SECONDS_TO_SPREAD} s",
            "Look for a policy of the bucket or of the account that denies it, and run again.",
        )

    def leave(self, mark: str) -> None:
        self._delete_user()
        self._set_mark(mark)

    def drop(self) -> None:
        s3 = self.clients.s3
        self._delete_user()
        for page in s3.get_paginator("list_objects_v2").paginate(**self._bucket):
            self._delete([{"Key": each["Key"]} for each in page.get("Contents", ())])
        if s3.get_bucket_versioning(**self._bucket).get("Status"):
            for page in s3.get_paginator("list_object_versions").paginate(**self._bucket):
                found = [*page.get("Versions", ()), *page.get("DeleteMarkers", ())]
                self._delete(
                    [{name: each[name] for name in ("Key", "VersionId")} for each in found]
                )
        s3.delete_bucket(**self._bucket)

    def faults(self) -> dict[str, str]:
        key = self.claim.access_key
        return {} if key and key.id in (self._key_ids() or ()) else {"access key": "gone"}

    def holds_backups(self) -> bool:
        listing = self.clients.s3.list_objects_v2(**self._bucket, Prefix=BACKUPS_FOLDER, MaxKeys=1)
        return bool(listing.get("Contents"))

    def _tags(self) -> dict[str, str] | None:
        """Return the bucket's tags, or None if there is no bucket."""
        with unless("NoSuchBucket"):
            with unless("NoSuchTagSet"):
                tags = self.clients.s3.get_bucket_tagging(**self._bucket)["TagSet"]
                return {each["Key"]: each["Value"] for each in tags}
            return {}
        return None

    def _set_mark(self, mark: str) -> None:
        tags = (self._tags() or {}) | {_TAG: mark}
        listed = [{"Key": key, "Value": value} for key, value in tags.items()]
        self.clients.s3.put_bucket_tagging(**self._bucket, Tagging={"TagSet": listed})

    def _delete(self, objects: list[dict[str, Any]]) -> None:
        if objects:
            self.clients.s3.delete_objects(**self._bucket, Delete={"Objects": objects})

    def _key_ids(self) -> list[str] | None:
        """Return the user's keys, or None if there is no user."""
        with unless("NoSuchEntity"):
            self.clients.iam.get_user(**self._user)
            keys = self.clients.iam.list_access_keys(**self._user).get("AccessKeyMetadata", ())
            return [each["AccessKeyId"] for each in keys]
        return None

    def _delete_keys(self, but: str = "") -> None:
        for key_id in self._key_ids() or ():
            if key_id != but:
                self.clients.iam.delete_access_key(**self._user, AccessKeyId=key_id)

    def _delete_user(self) -> None:
        self._delete_keys()
        with unless("NoSuchEntity"):
            self.clients.iam.delete_user_policy(**self._user, PolicyName=_POLICY)
        with unless("NoSuchEntity"):
            self.clients.iam.delete_user(**self._user)
