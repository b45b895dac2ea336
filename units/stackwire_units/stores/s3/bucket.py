"""The program of `s3.bucket`: a bucket, its IAM user and its access key."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError

from stackwire import Content, Contents, Context, Late, Model, Secret, StackwireError, when_known
from stackwire.stores import S3Bucket, S3BucketUnit
from stackwire_units.kit import ServerPod, performed
from stackwire_units.stores import TenantClaim, TenantMarker
from stackwire_units.stores.s3.client import (
    BACKUPS_FOLDER,
    DEFAULT_REGION,
    Clients,
    backups_label,
    clients_for,
    ignore_errors,
    pod_clients,
    region_of,
)
from stackwire_units.stores.s3.server import S3

_TAG = "stackwire"
_POLICY = "bucket"
_KEY_PROPAGATION_SECONDS = 60
# The bucket's user may read and write objects, but may not change the bucket itself.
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
    """An IAM access key. It is stored because the server reveals the secret only at creation."""

    id: str
    secret: Secret
    edition: Secret
    """A generated token that the key belongs to. Rotating the token causes a new key."""


def program(ctx: Context[S3BucketUnit]) -> S3BucketUnit.Outputs:
    server = ctx.inputs.server
    claim, user, password = _with_own_user(ctx) if server.access.has_iam else _with_server_key(ctx)
    ctx.status("bucket", claim.name)
    fields = S3.tenant_fields(server, claim.name, user, password)
    return S3BucketUnit.Outputs(connection=S3Bucket(**claim.entity_fields(ctx), **fields))


def _with_server_key(ctx: Context[S3BucketUnit]) -> tuple["BucketClaim", Late[str], Late[Secret]]:
    claim = BucketClaim.of(ctx, "Bucket", declared={"access key": "the server's own"})
    ctx.claim(claim)
    if claim.has_running_server and not ctx.is_offline:
        performed(ctx, claim.provide)
    return claim, claim.server.user, claim.server.password


def _with_own_user(ctx: Context[S3BucketUnit]) -> tuple["BucketClaim", Late[str], Late[Secret]]:
    edition = ctx.generated("access key")
    claim = BucketClaim.of(ctx, "Bucket", declared={"access key": edition})
    if not (ctx.is_offline or claim.server.access.pods) and claim.has_running_server:
        with claim.admin() as admin:
            admin.require_iam()
    previous = ctx.previous_claims.get(claim.key)
    current = previous.working_key() if isinstance(previous, BucketClaim) else None
    if in_use := not ctx.is_rotating and claim.recovered_password(ctx):
        with claim.admin() as admin:
            key_id = str(admin.user_with(in_use))
        current = AccessKey(id=key_id, secret=Secret(in_use), edition=edition)
    ctx.claim(claim.model_copy(update={"access_key": current}))
    reusable = current if current and current.edition == edition else None

    def provide() -> AccessKey:
        with claim.admin() as admin:
            admin.provide()
            admin.provide_user()
            key = admin.ensure_single_key(reusable, edition)
        ctx.claim(claim.model_copy(update={"access_key": key}))
        with claim.admin() as admin:
            admin.wait_until_key_works(key)
        return key

    key: Late[AccessKey] = AccessKey(id="none", secret=edition, edition=edition)
    if claim.has_running_server and not ctx.is_offline:
        made = performed(ctx, provide)
        key = reusable or made
    user = when_known(lambda known: known.id, key)
    return claim, user, when_known(lambda known: known.secret, key)


def buckets_on(server: ServerPod) -> Iterator[Content]:
    """Yield the buckets of a server that runs in the cluster, each with its backups."""
    with pod_clients(server) as clients:
        for name in (entry["Name"] for entry in clients.s3.list_buckets()["Buckets"]):
            marker = TenantMarker.parse((_tags_of(clients, name) or {}).get(_TAG, ""))
            bucket = marker.content(S3.kind, server.server_id, "Bucket", name)
            yield replace(bucket, contents=_backups_in(clients, bucket.key, name))


def _backups_in(clients: Clients, key: str, bucket: str) -> Contents:
    listing = clients.s3.list_objects_v2(Bucket=bucket, Prefix=BACKUPS_FOLDER, Delimiter="/")
    folders = (entry["Prefix"].rstrip("/") for entry in listing.get("CommonPrefixes", ()))
    backups = (
        Content(
            key=f"{key}/{folder}",
            label=backups_label(bucket, folder),
            holds_data=True,
            is_backup=True,
        )
        for folder in folders
    )
    return Contents(tuple(backups))


def _tags_of(clients: Clients, bucket: str) -> dict[str, str] | None:
    """Return a bucket's tags, or None if there is no such bucket."""
    with ignore_errors("NoSuchBucket"):
        with ignore_errors("NoSuchTagSet"):
            tags = clients.s3.get_bucket_tagging(Bucket=bucket)["TagSet"]
            return {tag["Key"]: tag["Value"] for tag in tags}
        return {}
    return None


class BucketClaim(TenantClaim, type="s3.bucket"):
    """The claim on a bucket and its IAM user. A bucket tag holds the ownership marker."""

    access_key: AccessKey | None = None

    @contextmanager
    def admin(self) -> Iterator["_BucketAdmin"]:
        with clients_for(self.server, self.label) as clients:
            yield _BucketAdmin(self, clients)

    def provide(self) -> None:
        with self.admin() as admin:
            admin.provide()

    def list_contents(self) -> Contents:
        if not self.has_running_server:
            return Contents()
        with self.admin() as admin:
            return _backups_in(admin.clients, self.key, self.name)

    def leave_in_place(self) -> None:
        if self.has_running_server:
            with self.admin() as admin:
                admin.delete_user()
        super().leave_in_place()

    def working_key(self) -> AccessKey | None:
        with self.admin() as admin:
            return None if admin.drift() else self.access_key


@dataclass
class _BucketAdmin:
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
                **self._bucket, **({} if region == DEFAULT_REGION else where)
            )
            self.clients.s3.get_waiter("bucket_exists").wait(**self._bucket)
        self.set_mark(str(self.claim.mark))

    def require_iam(self) -> None:
        try:
            self._key_ids()
        except (ClientError, ResponseParserError) as error:
            raise StackwireError(
                f"{self.claim.server.host} does not allow the access key to manage IAM users: "
                f"{error}",
                "Grant that permission, so that each bucket gets its own key. On a server "
                "without IAM, "
                "such as MinIO or R2, set `iam: false`: workloads then get the server's own key.",
            ) from None

    def provide_user(self) -> None:
        arn = f"arn:aws:s3:::{self.claim.name}"
        actions = [f"s3:{action}" for action in _ACTIONS]
        statement = {"Effect": "Allow", "Action": actions, "Resource": [arn, f"{arn}/*"]}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        if self._key_ids() is None:
            self.clients.iam.create_user(**self._user)
        # Set the policy before creating a key: SeaweedFS lets a user with no policy do anything.
        self.clients.iam.put_user_policy(**self._user, PolicyName=_POLICY, PolicyDocument=policy)

    def ensure_single_key(self, reusable: AccessKey | None, edition: Secret) -> AccessKey:
        """Leave the bucket's user with exactly one access key: `reusable`, or else a new key."""
        self._delete_keys(keep=reusable.id if reusable else "")
        if reusable:
            return reusable
        made = self.clients.iam.create_access_key(**self._user)["AccessKey"]
        return AccessKey(
            id=made["AccessKeyId"], secret=Secret(made["SecretAccessKey"]), edition=edition
        )

    def wait_until_key_works(self, key: AccessKey) -> None:
        """Wait until S3 accepts the key. AWS takes some seconds to propagate a new key or
        policy.
        """
        s3 = self._s3_as(key.id, key.secret)
        deadline = time.monotonic() + _KEY_PROPAGATION_SECONDS
        while time.monotonic() < deadline:
            with ignore_errors("InvalidAccessKeyId", "AccessDenied"):
                s3.list_objects_v2(**self._bucket, MaxKeys=1)
                return
            time.sleep(1)
        raise StackwireError(
            f"{self.claim.label} still rejects its new access key after "
            f"{_KEY_PROPAGATION_SECONDS} s",
            "Check for a bucket or account policy that denies the access, and run again.",
        )

    def has_data(self) -> bool:
        return self._tags() is not None

    def user_with(self, password: str) -> str | None:
        for key_id in self._key_ids() or ():
            with suppress(ClientError):
                self._s3_as(key_id, Secret(password)).list_objects_v2(**self._bucket, MaxKeys=1)
                return key_id
        return None

    def drop(self) -> None:
        s3 = self.clients.s3
        self.delete_user()
        for page in s3.get_paginator("list_objects_v2").paginate(**self._bucket):
            self._delete([{"Key": item["Key"]} for item in page.get("Contents", ())])
        if s3.get_bucket_versioning(**self._bucket).get("Status"):
            for page in s3.get_paginator("list_object_versions").paginate(**self._bucket):
                found = [*page.get("Versions", ()), *page.get("DeleteMarkers", ())]
                self._delete(
                    [{name: item[name] for name in ("Key", "VersionId")} for item in found]
                )
        s3.delete_bucket(**self._bucket)

    def drift(self) -> dict[str, str]:
        if not self.claim.server.access.has_iam:
            return {}
        key = self.claim.access_key
        return {} if key and key.id in (self._key_ids() or ()) else {"access key": "gone"}

    def _tags(self) -> dict[str, str] | None:
        with ignore_errors("AccessDenied", "AllAccessDisabled", "PermanentRedirect"):
            return _tags_of(self.clients, self.claim.name)
        raise StackwireError(
            f"the access key may not read the bucket {self.claim.name}, or the bucket is in "
            "another region",
            "On AWS, a bucket's name is unique among all accounts. If the name is someone else's, "
            "set another `name`. If not, check the key's permissions and the server's `region`.",
        )

    def _s3_as(self, key_id: str, secret: Secret) -> Any:
        login = self.claim.server.model_copy(update={"user": key_id, "password": secret})
        return Clients(login, self.clients.address).s3

    def set_mark(self, mark: str) -> None:
        tags = (self._tags() or {}) | {_TAG: mark}
        listed = [{"Key": key, "Value": value} for key, value in tags.items()]
        self.clients.s3.put_bucket_tagging(**self._bucket, Tagging={"TagSet": listed})

    def _delete(self, objects: list[dict[str, Any]]) -> None:
        if objects:
            self.clients.s3.delete_objects(**self._bucket, Delete={"Objects": objects})

    def _key_ids(self) -> list[str] | None:
        """Return the ids of the bucket user's access keys, or None if the user does not exist."""
        with ignore_errors("NoSuchEntity"):
            self.clients.iam.get_user(**self._user)
            keys = self.clients.iam.list_access_keys(**self._user).get("AccessKeyMetadata", ())
            return [key["AccessKeyId"] for key in keys]
        return None

    def _delete_keys(self, keep: str = "") -> None:
        for key_id in self._key_ids() or ():
            if key_id != keep:
                self.clients.iam.delete_access_key(**self._user, AccessKeyId=key_id)

    def delete_user(self) -> None:
        if not self.claim.server.access.has_iam:
            return
        self._delete_keys()
        with ignore_errors("NoSuchEntity"):
            self.clients.iam.delete_user_policy(**self._user, PolicyName=_POLICY)
        with ignore_errors("NoSuchEntity"):
            self.clients.iam.delete_user(**self._user)
