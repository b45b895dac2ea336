"""Converts a Compose service's `build` to an instance of `image.build`."""

import os
import re
from pathlib import Path

from stackwire import Secret
from stackwire_importers.compose.project import UNSET, ComposeProject, Service
from stackwire_importers.draft import Args, Draft, instance_name, non_empty
from stackwire_importers.secret_detection import looks_secret

_KEYS = {"context", "dockerfile", "dockerfile_inline", "target", "args", "secrets", "platforms"}
_REMOTE_CONTEXT = re.compile(r"[a-z]+://|git@|github\.com/")


def add_build(
    draft: Draft, project: ComposeProject, name: str, service: Service, graph_folder: Path
) -> str | None:
    """Add an instance that builds the service's image, and return the instance's name.

    Services with equal builds share an instance. Returns None if the context is not a folder.
    """
    build = (
        service["build"] if isinstance(service["build"], dict) else {"context": service["build"]}
    )
    if _REMOTE_CONTEXT.match(build.get("context", ".")):
        return None
    context = project.path(build.get("context", ".")).resolve()
    dockerfile = build.get("dockerfile")
    if inline := build.get("dockerfile_inline"):
        file = f"{instance_name(name)}.Dockerfile"
        draft.files[file] = inline.encode()
        dockerfile = os.path.relpath(graph_folder.resolve() / file, context)
    build_args, secret_args = _build_args(draft, project, name, build.get("args") or {})
    args = non_empty(
        {
            "context": os.path.relpath(context, graph_folder.resolve()),
            "dockerfile": dockerfile,
            "target": build.get("target"),
            "build_args": build_args,
            "secrets": secret_args | _secrets(project, build.get("secrets") or [], graph_folder),
            "platform": service.get("platform") or next(iter(build.get("platforms") or ()), None),
        }
    )
    draft.notes += [f"{name}: `build.{key}` was left out" for key in sorted(build.keys() - _KEYS)]
    body = {"unit": "image.build", "args": args}
    equal = (instance for instance, other in draft.instances.items() if other == body)
    if not (instance := next(equal, None)):
        instance = draft.fresh_name(f"{name}-image", "build")
        draft.instances[instance] = body
        draft.notes.append(
            f"{instance}: outside the sandbox, wire an `image.registry` to its input `registry`"
        )
    return instance


def _build_args(
    draft: Draft, project: ComposeProject, name: str, written: Args | list[str]
) -> tuple[Args, Args]:
    """Return the plain build args, and the secret ones, which an image's history would reveal."""
    if isinstance(written, list):
        pairs = (entry.partition("=") for entry in written)
        written = {key: value if equals else None for key, equals, value in pairs}
    plain: Args = {}
    secrets: Args = {}
    for key, text in written.items():
        value = project.variables.get(key) if text is None else project.revealed(text)
        if value is None:
            continue  # As in Compose, the Dockerfile's default applies.
        if not (looks_secret(key, value) or project.uses_secret_variable(text or "")):
            plain[key] = value
            continue
        stored = f"build.{key}"
        secrets[key] = {"env": key} if UNSET.search(value) else {"secret": stored}
        if not UNSET.search(value):
            draft.secrets[stored] = Secret(value)
        draft.notes.append(
            f"{name}: the build arg {key} is now a build secret. In the Dockerfile, replace its "
            f"ARG with `RUN --mount=type=secret,id={key},env={key} …`"
        )
    return plain, secrets


def _secrets(project: ComposeProject, entries: list[str | Args], graph_folder: Path) -> Args:
    secrets: Args = {}
    for entry in entries:
        named: Args = entry if isinstance(entry, dict) else {"source": entry}
        definition = project.tree["secrets"][named["source"]]
        if "file" in definition:
            path = project.path(definition["file"]).resolve()
            reference = {"file": os.path.relpath(path, graph_folder.resolve())}
        else:
            reference = {"env": definition["environment"]}
        secrets[named.get("target") or named["source"]] = reference
    return secrets
