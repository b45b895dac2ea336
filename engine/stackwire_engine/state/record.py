"""What each stack says about its instance.

This is a released format: see docs/reference/formats.md.

A run writes an intent before it touches anything, and a completion after everything. So a run that
was cut off is known to be unfinished, and so is all that it may have made.
"""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from stackwire import Content, Contents, Provider
from stackwire.contract.claim import RESOURCE_CLAIM
from stackwire.contract.provider import HARMLESS_PROVIDERS, KUBERNETES, provider_name_of
from stackwire.contract.provider_adapter import has_adapter
from stackwire.contract.secret import CHECKSUM_KEY
from stackwire_engine.secrets.state_key import KeyCopy

FORMAT = 2
INTENT_TYPE = "stackwire:index:Intent"
COMPLETION_TYPE = "stackwire:index:Completion"


class StoredModel(BaseModel):
    """A part of the state's format."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Spec(StoredModel):
    unit: str
    code: str
    args: dict[str, Any]
    wires: dict[str, Any]
    """By port, as `ID.OUTPUT`."""
    inputs: dict[str, str]
    """By port, a digest of the values on its wires."""
    protect: bool

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class StoredClaim(StoredModel):
    type: str = ""
    """The type name of its class, if that has one."""
    location: str
    """Where its class was. It may have moved since, or have been uninstalled."""
    fields: dict[str, Any]
    serial: int
    """Of the run that made the claim. Where two instances claim one object, the later holds it."""

    @property
    def key(self) -> str:
        return str(self.fields["key"])

    @property
    def label(self) -> str:
        return str(self.fields["label"])

    @property
    def resource(self) -> str:
        return str(self.fields["resource"])

    @property
    def part_of(self) -> str:
        return str(self.fields.get("part_of", ""))

    @property
    def parent_key(self) -> str:
        return str(self.fields.get("parent_key", ""))

    @property
    def restores(self) -> str:
        return str(self.fields.get("restores", ""))

    @property
    def holds_data(self) -> bool:
        return bool(self.fields["holds_data"])

    @property
    def is_container(self) -> bool:
        return bool(self.fields.get("is_container"))

    @property
    def is_backup(self) -> bool:
        return bool(self.fields.get("is_backup"))

    @property
    def needs_backup(self) -> bool:
        return bool(self.fields.get("needs_backup"))

    @property
    def is_kept(self) -> bool:
        """Whether its object is to outlast its instance."""
        return bool(self.fields.get("is_kept"))

    @property
    def is_tracked_by_id(self) -> bool:
        """Whether only its provider's id tells its object, which so cannot be looked for."""
        return self.type == RESOURCE_CLAIM

    @property
    def identity(self) -> str:
        """Equal for two claims that go by the same id in the same place. Else empty."""
        return str(self.fields.get("identity", "")) if self.is_tracked_by_id else ""

    def content(self, owner: str) -> Content:
        """Return the object as far as the state knows it."""
        return Content(
            key=self.key,
            label=self.label,
            owner=owner,
            holds_data=self.holds_data,
            is_kept=self.is_kept,
            is_backup=self.is_backup,
            contents=Contents(is_complete=False),
        )


class Inventory(StoredModel):
    """All that it takes to destroy an instance, without its unit or its graph."""

    depends_on: list[str] = []
    credentials: list[str] = []
    claims: list[StoredClaim] = []
    providers: list[Provider] = [KUBERNETES]
    """Release 0.1.0 recorded none, and knew only that one."""

    def __or__(self, newer: "Inventory") -> "Inventory":
        return Inventory(
            depends_on=sorted({*self.depends_on, *newer.depends_on}),
            credentials=sorted({*self.credentials, *newer.credentials}),
            claims=list({claim.key: claim for claim in (*self.claims, *newer.claims)}.values()),
            providers=list(dict.fromkeys([*self.providers, *newer.providers])),
        )


class Intent(StoredModel):
    format: int = FORMAT
    id: str
    name: str
    unit: str
    is_lookup: bool
    protect: bool
    state_id: str
    key: KeyCopy
    serial: int
    attempt: str
    holdings: Inventory
    """Those of the last completion, and of every attempt since."""
    generated: dict[str, Any] = {}
    cut_off: list[str] = []
    """The resources whose creation an earlier attempt began, and never learnt the end of."""


class Completion(StoredModel):
    attempt: str
    finished: datetime
    fingerprint: str
    spec: Spec
    """A plain value that is secret by where it goes stands in its args as a secret does."""
    sealed_args: str | None = None
    """The args with those values, sealed. Empty if there are none, and None before release 0.3."""
    leaked: str = ""
    """Sealed, those values that earlier versions of the stack still have in the clear."""
    holdings: Inventory
    outputs: dict[str, Any]
    issued: dict[str, Any] = {}
    """The content of its credentials, sealed. A lookup's is never stored."""
    identity: dict[str, str] = {}
    status: dict[str, Any] = {}
    terminals: dict[str, Any] = {}
    logs: dict[str, Any] | None = None
    live: dict[str, Any] = {}
    """The commands that print further fields of its status."""
    warnings: list[str] = []
    due: datetime | None = None
    warn_from: datetime | None = None
    """From when `status` says that it will be due."""
    looked_up: list[str] = []
    """The keys of objects that it needs, and does not make."""
    postponed: list[str] = []
    """The keys of objects that it still claims, and has yet to delete."""
    moved: list[str] = []
    """The postponed objects whose data has been copied to the objects that replace them."""
    declared: Inventory | None = None
    """What remains of the holdings once the postponed objects are gone."""

    @property
    def needs_renewal(self) -> bool:
        """Whether something that expires, such as a certificate, is due."""
        return bool(self.warn_from and self.due and self.due <= datetime.now(UTC))


@dataclass(frozen=True)
class Record:
    intent: Intent
    completion: Completion | None
    """The latest one, which may be from before the intent."""
    is_complete: bool

    @property
    def holdings(self) -> Inventory:
        return (
            self.completion.holdings
            if self.completion and self.is_complete
            else self.intent.holdings
        )

    @property
    def holds_generated_secrets(self) -> bool:
        return bool(self.completion and self.intent.generated.keys() - {CHECKSUM_KEY})

    @property
    def cut_off(self) -> list[str]:
        """The resources that may exist, although neither the state nor a claim can find them."""
        go_by_id = {claim.resource: claim.is_tracked_by_id for claim in self.holdings.claims}
        return [
            resource
            for resource in (() if self.is_complete else self.intent.cut_off)
            if go_by_id.get(resource, not has_adapter(resource))
            and provider_name_of(resource) not in HARMLESS_PROVIDERS
        ]

    def interrupted_create_remedy(self, name: str, resource: str) -> str:
        """Return the remedy for a resource in `cut_off`, given the instance's name."""
        which = name if len(self.cut_off) == 1 else f"{name}:{resource.partition('::')[2]}"
        return (
            f"If the object exists and is not another environment's, take it over with "
            f"`--adopt {which}=ID`. If not, pass `--assume-absent {name}`."
        )
