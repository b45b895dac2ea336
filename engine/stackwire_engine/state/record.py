"""The record that each stack stores about its instance. docs/reference/formats.md has the format.

A run writes an intent before it changes anything, and a completion after the last change. An intent
without a completion shows that the run was interrupted, and lists the objects that may exist.
"""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from stackwire import Content, Contents, Provider
from stackwire.contract.claim import RESOURCE_CLAIM
from stackwire.contract.provider import is_local_resource
from stackwire.contract.provider_adapter import has_adapter
from stackwire.contract.secret import CHECKSUM_KEY
from stackwire_engine.secrets.state_key import KeyCopy
from stackwire_engine.state import codec

FORMAT = 2
SOURCE_INPUT = "$source"
INTENT_TYPE = "stackwire:index:Intent"
COMPLETION_TYPE = "stackwire:index:Completion"


class StoredModel(BaseModel):
    """The base class of the models that are stored in the state."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Spec(StoredModel):
    """The desired configuration of an instance. The instance reruns when its spec changes."""

    unit: str
    code: str
    args: dict[str, Any]
    wires: dict[str, Any]
    """The source of each input, as `ID.OUTPUT`."""
    inputs: dict[str, str]
    """A digest of the values that each input received."""
    protect: bool

    @property
    def source(self) -> str:
        """The result of the unit's `fingerprint` function, if the unit has such a function."""
        return self.inputs.get(SOURCE_INPUT, "")

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class StoredClaim(StoredModel):
    type: str = ""
    """The registered name of the claim's class. Empty if the class has no name."""
    location: str = ""
    """`MODULE:CLASS`, only for a class that is not an entry point of `stackwire.claims`."""
    fields: dict[str, Any]
    serial: int
    """The number of the run that made the claim. The latest claim on an object wins."""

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
        """Whether the object stays when the instance is destroyed."""
        return bool(self.fields.get("is_kept"))

    @property
    def is_tracked_by_id(self) -> bool:
        """Whether the object can be found only by the id that the provider assigned."""
        return self.type == RESOURCE_CLAIM

    @property
    def identity(self) -> str:
        """The provider id with its account or region. Empty unless the claim is tracked by id."""
        return str(self.fields.get("identity", "")) if self.is_tracked_by_id else ""

    def content(self, owner: str) -> Content:
        """Describe the claimed object from the state alone, without reading the live system."""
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
    """Everything needed to destroy an instance after its unit or its graph entry is gone."""

    depends_on: list[str] = []
    credentials: list[str] = []
    claims: list[StoredClaim] = []
    providers: list[Provider] = []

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
    """The inventory of the last completed run, merged with that of every later attempt."""
    generated: dict[str, Any] = {}
    cut_off: list[str] = []
    """The resources that an earlier attempt began to create, with an unknown result."""
    logs: dict[str, Any] | None = None
    """The command for `stackwire logs`, until a first run has finished."""


class Completion(StoredModel):
    attempt: str
    finished: datetime
    fingerprint: str
    spec: Spec
    """Sensitive args, such as a password in chart values, are masked in this spec."""
    sealed_args: str | None = None
    """The unmasked args, encrypted. Empty if no arg is sensitive, and None in format 1."""
    leaked: str = ""
    """The sensitive values that older checkpoints still hold as plain text, encrypted."""
    holdings: Inventory
    outputs: dict[str, Any]
    issued: dict[str, Any] = {}
    """The credentials that the instance issued, encrypted. A lookup's are never stored."""
    identity: dict[str, str] = {}
    status: dict[str, Any] = {}
    terminals: dict[str, Any] = {}
    logs: dict[str, Any] | None = None
    live: dict[str, Any] = {}
    """The commands that `status --live` runs for additional fields."""
    warnings: list[str] = []
    due: datetime | None = None
    warn_from: datetime | None = None
    """When `status` starts to warn that the `due` date is near."""
    looked_up: list[str] = []
    """The keys of the objects that the instance uses but does not create."""
    postponed: list[str] = []
    """The keys of the objects to delete once no dependent instance uses them."""
    moved: list[str] = []
    """The postponed objects whose data has been copied to the objects that replace them."""
    declared: Inventory | None = None
    """The inventory without the postponed objects."""

    @property
    def masked_outputs(self) -> dict[str, Any]:
        return dict(codec.displayable(codec.decode(self.outputs)))

    @property
    def needs_renewal(self) -> bool:
        """Whether something that expires, such as a certificate, is due."""
        return bool(self.warn_from and self.due and self.due <= datetime.now(UTC))


@dataclass(frozen=True)
class Record:
    """The latest intent and the latest completion of a stack."""

    intent: Intent
    completion: Completion | None
    """After an interrupted run, this completion is older than the intent."""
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
        """The resources whose creation was interrupted, and that no claim can look up."""
        tracked_by_id = {claim.resource: claim.is_tracked_by_id for claim in self.holdings.claims}
        return [
            resource
            for resource in (() if self.is_complete else self.intent.cut_off)
            if tracked_by_id.get(resource, not has_adapter(resource))
            and not is_local_resource(resource)
        ]

    def interrupted_create_remedy(self, name: str, resource: str) -> str:
        """Return the remedy for a resource in `cut_off`, given the instance's name."""
        which = name if len(self.cut_off) == 1 else f"{name}:{resource.partition('::')[2]}"
        return (
            f"If the object exists and is not another environment's, take it over with "
            f"`--adopt {which}=ID`. If not, pass `--assume-absent {name}`."
        )
