"""An instance's body with the environment's overrides over it, and which of them is edited."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from stackwire import Invalid, Unit
from stackwire.catalogue.catalogue import Catalogue
from stackwire.catalogue.overlay import deep_merged, is_replaced_whole, overlaid, shape_within
from stackwire.catalogue.shapes import RecordOf, Shape
from stackwire.document.editing import node_data, set_in_text, with_value
from stackwire.document.nodes import parse
from stackwire.document.writing import EXPLICIT_NULL, flow_text
from stackwire.graph.model import DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT
from stackwire_designer.tui.forms.rows import Body, RowPath
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.environments import WrittenEnvironments, value_at
from stackwire_designer.tui.model.workspace import Workspace


@dataclass(frozen=True)
class LayeredBody:
    name: str
    base: Body
    """Empty if only the environment has the instance."""
    overrides: dict[str, Body]
    """By environment, from the furthest that is extended to the one in view. Empty if none is."""
    edits_override: bool
    catalogue: Catalogue
    is_format_1: bool

    @classmethod
    def of(cls, workspace: Workspace, name: str) -> "LayeredBody":
        outline = workspace.outline
        environments = WrittenEnvironments(workspace.text)
        key = environments.key_of(workspace.environment)
        chain = (
            environments.chain(key)
            if key != DEFAULT_ENVIRONMENT or key in environments.bodies
            else []
        )
        said = {each: environments.said(each, ("instances", name)) for each in chain}
        overrides = {each: body if isinstance(body, dict) else {} for each, body in said.items()}
        # What is tried in the sandbox, or has just been added, is meant for every environment.
        is_for_all = (
            key in (DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT)
            or name not in workspace.document.saved_names
        )
        base = outline.nodes[name].body if name in outline.nodes else {}
        edits_override = any(overrides.values()) or not is_for_all
        return cls(
            name, base, overrides, edits_override, outline.catalogue, not outline.has_expressions
        )

    @property
    def environment(self) -> str:
        return next(reversed(self.overrides), "")

    @property
    def edited(self) -> Body:
        """The layer that edits go to."""
        return self.overrides[self.environment] if self.edits_override else self.base

    @property
    def shown(self) -> Body:
        return self.in_force if self.edits_override else self.base

    @property
    def unit(self) -> type[Unit]:
        return self.catalogue.unit(str(self.shown.get("unit", "")))

    @cached_property
    def in_force(self) -> Body:
        body = self.base
        for override in filter(None, self.overrides.values()):
            is_another_unit = override.get("unit", body.get("unit")) != body.get("unit")
            args = None if is_another_unit else body.get("args")
            body = body | override
            if "args" in override:
                lay = deep_merged if self.is_format_1 else overlaid
                shape = RecordOf(self.catalogue.unit(str(body.get("unit", ""))).Args)
                nodes = (parse(flow_text(each or {}), [])[0] for each in (args, override["args"]))
                args = node_data(lay(next(nodes), next(nodes), shape))
            body["args"] = args
        return body

    def origin(self, path: RowPath) -> str:
        """Return the environment whose value is in force at that path. Empty for the base's."""
        for key, override in reversed(self.overrides.items()):
            if value_at(override, self._whole(path)) is not None:
                return key
        return ""

    def toggled(self) -> "LayeredBody":
        if not self.overrides:
            raise Invalid("The default environment has no overrides.", "e chooses another.")
        if not self.base:
            raise Invalid(f"Only {self.environment} has this instance.")
        return replace(self, edits_override=not self.edits_override)

    def with_edited(self, body: Body) -> "LayeredBody":
        if self.edits_override:
            changed = replace(self, overrides=self.overrides | {self.environment: body})
        else:
            changed = replace(self, base=body)
        for each in (changed.in_force, changed.shown):
            self.catalogue.unit(str(each.get("unit", "")))  # Raises if it is not known.
        return changed

    def with_value(self, path: RowPath, value: Any) -> "LayeredBody":
        """Set a value. None removes an override, or else has the field fall back to its default."""
        wanted = with_value(self.shown, path, value)
        if not self.edits_override:
            return self.with_edited(wanted)

        whole = self._whole(path)
        own = self.edited
        if (value := value_at(wanted, whole)) is not None:
            return self.with_edited(with_value(own, whole, value))
        if value_at(own, whole) is not None:
            return self.with_edited(_without(own, whole))
        if value_at(self.shown, whole) is None:
            return self
        if self.is_format_1:
            raise Invalid(
                "In format 1, an environment cannot remove a value.", "Run `stackwire upgrade`."
            )
        return self.with_edited(with_value(own, whole, EXPLICIT_NULL))

    def applied_to(self, text: str, before: "LayeredBody") -> str:
        if self.base != before.base:
            text = edits.with_body(text, self.name, self.base)
        if self.overrides != before.overrides:
            path = ("environments", self.environment, "instances", self.name)
            text = set_in_text(text, path, self.overrides[self.environment] or None)
        return text

    def _whole(self, path: RowPath) -> RowPath:
        """Return the path of what an override must replace to change this, such as a list."""
        shape: Shape = RecordOf(self.unit.Args)
        for length, step in enumerate(path[1:], start=1):
            if isinstance(step, int) or (is_replaced_whole(shape) and not self.is_format_1):
                return path[:length]
            shape = shape_within(shape, step)
        return path


def _without(body: Body, path: RowPath) -> Body:
    """Remove a value, and the maps that held nothing else."""
    body = with_value(body, path, None)
    return _without(body, path[:-1]) if path[1:] and not value_at(body, path[:-1]) else body
