"""The additions to Compose that Coolify's templates use: generated variables, and inline files."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import yaml

from stackwire_importers.compose.placeholders import placeholder
from stackwire_importers.draft import Args, instance_name

VAR_DEFAULTS = {"domain": "localhost", "scheme": "http"}
_GENERATED = re.compile(
    r"SERVICE_(?P<kind>PASSWORD(?:WITHSYMBOLS)?|BASE64|REALBASE64|HEX|(?:LOWERCASE)?USER)"
    r"(?:_(?P<length>32|64|128))?(?:_\w+)?"
)
_DEFAULT = re.compile(r"(?<!\$)\$\{(\w+):?-([^${}'\n]+)\}")
_ADDRESS = re.compile(r"SERVICE_(?P<kind>FQDN|URL)_(?P<name>[-\w]+?)(?:_(?P<port>[0-9]{2,5}))?")


def value_of(variable: str) -> str:
    """Return the text with placeholders that a generated variable stands for, or else ''."""
    if found := _ADDRESS.fullmatch(variable):
        scheme = f"{placeholder('scheme')}://" if found["kind"] == "URL" else ""
        return scheme + _host(found["name"])
    return placeholder(variable) if generated_value(variable) else ""


def values_for(used: Mapping[str, Args]) -> dict[str, str]:
    """Return the text of each generated variable. If all have defaults, the defaults apply."""
    values = {name: text for name in used if (text := value_of(name))}
    return {} if all(used[name]["DefaultValue"] for name in values) else values


def defaults_in(texts: Iterable[str]) -> dict[str, str]:
    """Return each variable's first default. Coolify applies a default wherever the variable is."""
    return dict(reversed([pair for text in texts for pair in _DEFAULT.findall(text)]))


def route_declarations(tree: Args) -> list[tuple[str, str]]:
    """Return each service and variable that declares a route by having no value."""
    return [
        (name, variable)
        for name, service in (tree.get("services") or {}).items()
        for variable, value in service.get("environment", {}).items()
        if value is None and _ADDRESS.fullmatch(variable)
    ]


def generated_value(variable: str) -> int | Args | None:
    """Return the entry of `k8s.secret`'s `generated` arg for a variable that Coolify generates."""
    if not (found := _GENERATED.fullmatch(variable)):
        return None
    length = int(found["length"] or 32)
    formats: dict[str, int | Args] = {
        "USER": 16,
        "LOWERCASEUSER": {"length": 16, "format": "hex"},
        "HEX": {"length": length, "format": "hex"},
        "REALBASE64": {"length": length, "format": "base64"},
    }
    return formats.get(found["kind"], length)


def routes_in(environment: Mapping[str, str | None]) -> Iterator[tuple[str, int | None, str]]:
    """Yield the host, port and path of each route that a service's variables declare."""
    for variable, value in environment.items():
        if (found := _ADDRESS.fullmatch(variable)) and (not value or value.startswith("/")):
            yield _host(found["name"]), int(found["port"] or 0) or None, value or "/"


def with_values(environment: Mapping[str, str | None]) -> dict[str, str]:
    """Return a service's variables. As in Compose, other variables without a value are unset."""
    filled = {
        name: value_of(name) if value is None else value for name, value in environment.items()
    }
    return {name: value for name, value in filled.items() if value or environment[name] == ""}


def without_extensions(text: str, folder: Path, inline_files: dict[Path, bytes]) -> str:
    """Remove the keys that Compose would refuse, and add the files' content to `inline_files`."""
    if not re.search(r"\b(exclude_from_hc|content|is_?[dD]irectory)\b", text):
        return text
    document = yaml.compose(text, yaml.SafeLoader)
    for service in _entries(_entries(document).get("services")).values():
        _remove(service, "exclude_from_hc")
        volumes = _entries(service).get("volumes")
        for volume in volumes.value if isinstance(volumes, yaml.SequenceNode) else ():
            fields = {key: node.value for key, node in _entries(volume).items()}
            if isinstance(fields.get("content"), str) and isinstance(fields.get("source"), str):
                source = Path(os.path.normpath(folder / fields["source"]))
                inline_files[source] = fields["content"].encode()
            _remove(volume, "content", "is_directory", "isDirectory")
    return str(yaml.serialize(document)) if document else text


def _host(name: str) -> str:
    return f"{instance_name(name)}.{placeholder('domain')}"


def _entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {str(key.value): value for key, value in pairs}


def _remove(node: yaml.Node, *keys: str) -> None:
    if isinstance(node, yaml.MappingNode):
        node.value = [(key, value) for key, value in node.value if key.value not in keys]
