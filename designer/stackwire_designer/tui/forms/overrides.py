"""Decides whether a form's edit goes to the base graph or to an environment's override."""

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
    """An instance's YAML in the base graph, with each environment's overrides on top.

    `edits_override` says whether a form edits the current environment's override or the base.
    """

    name: str
    base: Body
    """The instance's YAML in the base graph. Empty if only the environment defines it."""
    overrides: dict[str, Body]
    """The instance's overrides in each environment, from the root ancestor to the current one.

    Empty in the default environment, unless the file declares that environment.
    """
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
        bodies = {layer: environments.declared_value(layer, ("instances", name)) for layer in chain}
        overrides = {
            layer: body if isinstance(body, dict) else {} for layer, body in bodies.items()
        }
        # Edits in the sandbox, or to a new unsaved instance, go to the base graph by default.
        edits_base = (
            key in (DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT)
            or name not in workspace.document.saved_names
        )
        base = outline.nodes[name].body if name in outline.nodes else {}
        edits_override = any(overrides.values()) or not edits_base
        return cls(
            name, base, overrides, edits_override, outline.catalogue, not outline.has_expressions
        )

    @property
    def environment(self) -> str:
        return next(reversed(self.overrides), "")

    @property
    def edited(self) -> Body:
        """The YAML that edits change: the current environment's override, or the base."""
        return self.overrides[self.environment] if self.edits_override else self.base

    @property
    def shown(self) -> Body:
        return self.effective if self.edits_override else self.base

    @property
    def unit(self) -> type[Unit]:
        return self.catalogue.unit(str(self.shown.get("unit", "")))

    @cached_property
    def effective(self) -> Body:
        body = self.base
        for override in filter(None, self.overrides.values()):
            is_another_unit = override.get("unit", body.get("unit")) != body.get("unit")
            args = None if is_another_unit else body.get("args")
            body = body | override
            if "args" in override:
                merge = deep_merged if self.is_format_1 else overlaid
                shape = RecordOf(self.catalogue.unit(str(body.get("unit", ""))).Args)
                nodes = (parse(flow_text(layer or {}), [])[0] for layer in (args, override["args"]))
                args = node_data(merge(next(nodes), next(nodes), shape))
            body["args"] = args
        return body

    def origin(self, path: RowPath) -> str:
        """Return the environment that sets the effective value at a path, or "" for the base."""
        for key, override in reversed(self.overrides.items()):
            if value_at(override, self._override_path(path)) is not None:
                return key
        return ""

    def toggled(self) -> "LayeredBody":
        if not self.overrides:
            raise Invalid(
                "the default environment has no overrides to edit",
                "Close the form, and press e to choose another environment.",
            )
        if not self.base:
            raise Invalid(f"{self.name} has no base definition: only {self.environment} defines it")
        return replace(self, edits_override=not self.edits_override)

    def with_edited(self, body: Body) -> "LayeredBody":
        if self.edits_override:
            changed = replace(self, overrides=self.overrides | {self.environment: body})
        else:
            changed = replace(self, base=body)
        for layer in (changed.effective, changed.shown):
            self.catalogue.unit(str(layer.get("unit", "")))  # Raises if the unit is unknown.
        return changed

    def with_value(self, path: RowPath, value: Any) -> "LayeredBody":
        """Return a copy with the field at `path` set to `value`.

        None removes the environment's override if there is one, or else unsets the field.
        """
        wanted = with_value(self.shown, path, value)
        if not self.edits_override:
            return self.with_edited(wanted)

        override_path = self._override_path(path)
        own = self.edited
        if (value := value_at(wanted, override_path)) is not None:
            return self.with_edited(with_value(own, override_path, value))
        if value_at(own, override_path) is not None:
            return self.with_edited(_without(own, override_path))
        if value_at(self.shown, override_path) is None:
            return self
        if self.is_format_1:
            raise Invalid(
                "an environment cannot unset a value in a graph file of format 1",
                "Run `stackwire upgrade`.",
            )
        return self.with_edited(with_value(own, override_path, EXPLICIT_NULL))

    def applied_to(self, text: str, before: "LayeredBody") -> str:
        if self.base != before.base:
            text = edits.with_body(text, self.name, self.base)
        if self.overrides != before.overrides:
            path = ("environments", self.environment, "instances", self.name)
            text = set_in_text(text, path, self.overrides[self.environment] or None)
        return text

    def _override_path(self, path: RowPath) -> RowPath:
        """Return the path that an override must set in order to change the field at `path`.

        For example, an override cannot change one list item: it must replace the whole list.
        """
        shape: Shape = RecordOf(self.unit.Args)
        for length, step in enumerate(path[1:], start=1):
            if isinstance(step, int) or (is_replaced_whole(shape) and not self.is_format_1):
                return path[:length]
            shape = shape_within(shape, step)
        return path


def _without(body: Body, path: RowPath) -> Body:
    """Return the body without the value at `path`, and without any maps left empty by that."""
    body = with_value(body, path, None)
    return _without(body, path[:-1]) if path[1:] and not value_at(body, path[:-1]) else body
