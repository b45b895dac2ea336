"""Takes the secrets out of objects other than Secrets, without changing what is deployed."""

import re
from itertools import chain, count
from typing import Any

from stackwire import Secret
from stackwire.kit.placement import placeholder
from stackwire.values.secret_names import names_a_secret
from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import CRD, WORKLOAD_KINDS, Draft, Key
from stackwire_designer.importing.remainder import is_custom
from stackwire_designer.importing.secrecy import is_a_secret, with_secrets_replaced

_REFERENCE = re.compile(r"\$[({]")
# In a custom resource, `clientSecret` and `secretKey` mostly name a Secret or one of its keys.
_MAY_BE_A_NAME = re.compile(r"(?i)(secret|credentials?|secretKey)$")
_FILE_NAME = re.compile(r".+\.(conf|cfg|cnf|ini|json|lua|properties|py|sh|toml|xml|ya?ml)")
_MAPS_OF_NAMES = ("labels", "matchLabels", "selector", "nodeSelector", "annotations")


class InlineSecrets:
    """The objects with a placeholder for each secret, and the secrets that these stand for."""

    def __init__(self, originals: dict[Key, Manifest]) -> None:
        self._found: dict[Key, dict[str, str]] = {}
        self.objects = {key: self._without_secrets(key, each) for key, each in originals.items()}

    @property
    def untyped(self) -> set[Key]:
        """The objects that must stay manifests, as their units take no `inline_secrets`."""
        return {key for key in self._found if key.kind not in (*WORKLOAD_KINDS, "ConfigMap")}

    def add_to(self, draft: Draft) -> None:
        for key, values in self._found.items():
            instance = draft.maker(key)
            assert instance
            references = draft.instances[instance]["args"].setdefault("inline_secrets", {})
            for name, value in values.items():
                stored = _unused(f"{instance}.{name}"[:120], draft.secrets, Secret(value))
                draft.secrets[stored] = Secret(value)
                references[name] = {"secret": stored}
            draft.notes.append(f"{key}: the secrets file has its {', '.join(values)}")

    def _without_secrets(self, key: Key, manifest: Manifest) -> Manifest:
        def replace(name: str, value: str) -> str:
            values = self._found.setdefault(key, {})
            stem = re.sub(r"[^-.\w]", "_", name, flags=re.ASCII).lstrip("-.")[:60] or "value"
            values[name := _unused(stem, values, value)] = value
            return placeholder(name)

        def variable(name: str, value: Any) -> Any:
            is_literal = isinstance(value, str) and not _REFERENCE.search(value)
            if is_literal and not _FILE_NAME.fullmatch(name) and is_a_secret(name, value):
                return replace(name, value)
            return walk(value)

        def field(name: str, value: Any, *, has_fields: bool) -> Any:
            is_named_so = names_a_secret(name) and not _MAY_BE_A_NAME.search(name)
            if has_fields and is_custom(manifest) and is_named_so:
                return variable(name, value)
            return walk(value, has_fields=name not in _MAPS_OF_NAMES)

        def walk(node: Any, *, has_fields: bool = True) -> Any:
            if isinstance(node, str):
                return with_secrets_replaced([node], replace)[0]
            if isinstance(node, list):
                is_a_command = all(isinstance(each, str) for each in node)
                return with_secrets_replaced(node, replace) if is_a_command else [*map(walk, node)]
            if not isinstance(node, dict):
                return node
            if node.keys() == {"name", "value"}:  # A variable, or a probe's header.
                name = str(node["name"])
                name = "token" if name.lower() == "authorization" else name
                return node | {"value": variable(name, node["value"])}
            return {it: field(str(it), value, has_fields=has_fields) for it, value in node.items()}

        if key.kind in ("Secret", CRD):
            return manifest
        if key.kind == "ConfigMap" and isinstance(data := manifest.get("data"), dict):
            return manifest | {"data": {it: variable(str(it), text) for it, text in data.items()}}
        return dict(walk(manifest))


def _unused(stem: str, taken: dict[str, Any], value: object) -> str:
    """Return a name that is free, or that has this value already."""
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in names if taken.get(name, value) == value)
