"""Converts a Compose service's `build` to an instance of `image.build`."""

import os
import re
from pathlib import Path

from stackwire_importers.compose.placeholders import PLACEHOLDER
from stackwire_importers.compose.project import ComposeProject, Service
from stackwire_importers.compose.variables import ProjectSecrets
from stackwire_importers.draft import Args, Draft, instance_name, non_empty
from stackwire_importers.secret_detection import looks_secret

_COPY = re.compile(r"(?im)^\s*(?:COPY|ADD)\s+(?!.*--from)(.*)")
_KEYS = {"context", "dockerfile", "dockerfile_inline", "target", "args", "secrets", "platforms"}


def is_built_from(service: Service, source: Path) -> bool:
    """Whether the service's Dockerfile copies this file or folder into the image."""
    build = service.get("build", {})
    context = Path(build.get("context", ""))
    dockerfile = context / build.get("dockerfile", "Dockerfile")
    if not (context.is_absolute() and source.is_relative_to(context)):
        return False
    text = dockerfile.read_text(errors="replace") if dockerfile.is_file() else ""
    instructions = _COPY.findall(build.get("dockerfile_inline", text).replace("\\\n", " "))
    words = (word for line in instructions for word in re.findall(r'[^\s",\[\]]+', line)[:-1])
    copied = (context / word.partition("*")[0].lstrip("/") for word in words)
    return any(
        source.is_relative_to(path) or (path.is_dir() and path.is_relative_to(source))
        for path in copied
    )


def add_build(
    draft: Draft, project: ComposeProject, secrets: ProjectSecrets, name: str, graph_folder: Path
) -> str | None:
    """Add an instance that builds the service's image, and return the instance's name.

    Services with equal builds share an instance. Returns None if the context is not a folder.
    """
    service: Service = project.services[name]
    build = service["build"]
    if not Path(context := build["context"]).is_absolute():
        return None

    def relative(path: str) -> str:
        return os.path.relpath(Path(path).resolve(), graph_folder.resolve())

    dockerfile = build.get("dockerfile")
    if inline := build.get("dockerfile_inline"):
        file = f"{instance_name(name)}.Dockerfile"
        draft.files[file] = inline.encode()
        dockerfile = os.path.relpath(graph_folder.resolve() / file, Path(context).resolve())
    build_args: Args = {}
    build_secrets: Args = {}
    for key, value in build.get("args", {}).items():
        if not (looks_secret(key, value) or secrets.occur_in(value)):
            build_args[key] = value
            continue
        # An image's history reveals its build args.
        is_known = not PLACEHOLDER.search(value)
        build_secrets[key] = secrets.stored(f"build.{key}", value) if is_known else {"env": key}
        draft.blockers.append(
            f"{name}: the build arg {key} is now a build secret. In the Dockerfile, replace its "
            f"ARG with `RUN --mount=type=secret,id={key},env={key} …`"
        )
    for entry in build.get("secrets", ()):
        definition = project.tree.get("secrets", {}).get(entry["source"], {})
        build_secrets[entry.get("target") or entry["source"]] = (
            {"file": relative(definition["file"])}
            if "file" in definition
            else {"env": definition.get("environment", entry["source"])}
        )
    args = {
        "context": relative(context),
        "dockerfile": None if dockerfile == "Dockerfile" else dockerfile,
        "target": build.get("target"),
        "build_args": build_args,
        "secrets": build_secrets,
        "platform": service.get("platform") or next(iter(build.get("platforms", ())), None),
    }
    draft.notes += [f"{name}: `build.{key}` was left out" for key in sorted(build.keys() - _KEYS)]
    body = {"unit": "image.build", "args": non_empty(args)}
    equal = (instance for instance, other in draft.instances.items() if other == body)
    if not (instance := next(equal, None)):
        instance = draft.fresh_name(f"{name}-image", "build")
        draft.instances[instance] = body
        draft.notes.append(
            f"{instance}: outside the sandbox, wire an `image.registry` to its input `registry`"
        )
    return instance
