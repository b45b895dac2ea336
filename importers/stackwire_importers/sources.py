"""Reads the input of an import: files, standard input, a kustomization or a Helm release."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stackwire import Invalid
from stackwire.document.files import TextError, decode_text, read_text
from stackwire.document.nodes import YamlMap, YamlNode, parse
from stackwire.kit.manifests import (
    SourcedManifest,
    errors_located_in,
    manifest_fault,
    manifest_files,
    not_an_object,
    objects_in,
)
from stackwire.kit.names import CLUSTER_WIDE_KINDS
from stackwire_engine.tools.catalogue import HELM, KUBECTL
from stackwire_engine.tools.tool import Tool

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_TIMEOUT_SECONDS = 300


@dataclass
class Sources:
    """The manifests and Compose files to import."""

    on_progress: Callable[[str], None]
    manifests: list[SourcedManifest] = field(default_factory=list)
    compose_files: list[tuple[Path, str]] = field(default_factory=list)
    """Each Compose file, with its text."""
    notes: list[str] = field(default_factory=list)
    is_installed: bool = False
    """Whether the manifests come from an installed Helm release, whose install hooks have run."""

    def add(self, name: str) -> None:
        """Add a file, a folder, or `-` for standard input."""
        path = Path(name)
        if name == "-":
            with errors_located_in("standard input"):
                self._add_text(decode_text(sys.stdin.buffer).text, "standard input", Path("-"))
        elif path.name in _KUSTOMIZATIONS and path.is_file():
            self._add_kustomization(path.parent)
        elif any((path / file_name).is_file() for file_name in _KUSTOMIZATIONS):
            self._add_kustomization(path)
        else:
            for file in _files_in(path):
                with errors_located_in(file):
                    self._add_text(read_text(file).text, str(file), file)

    def add_release(self, name: str, namespace: str | None, context: str | None) -> None:
        """Add the manifests of an installed Helm release, using the user's kubeconfig."""
        flags = {"--namespace": namespace, "--kube-context": context}
        given = [f"{flag}={value}" for flag, value in flags.items() if value]
        release = json.loads(self._output(HELM, "status", "--output=json", *given, "--", name))
        if (status := release["info"]["status"]) != "deployed":
            cause = (
                f"the Helm release {name} has the status {status}, so its manifests may differ "
                "from what is running"
            )
            raise Invalid(cause, "Complete or roll back the release with Helm, and then import it.")
        texts = [
            release.get("manifest", ""),
            *(hook["manifest"] for hook in release.get("hooks", ())),
        ]
        origin = f"the release {name}"
        with errors_located_in(origin):
            self._add_text("\n---\n".join(texts), origin, None)
        for _, manifest in self.manifests:
            if manifest["kind"] not in CLUSTER_WIDE_KINDS:
                manifest["metadata"].setdefault("namespace", release["namespace"])
        self.is_installed = True
        self.notes += [
            (f"{origin}: CRDs in the chart's crds/ folder are not in the release, so not imported"),
            (
                f"{origin}: after the graph has adopted the objects, do not run `helm uninstall`. "
                f"Delete only Helm's record: kubectl delete secret -n {release['namespace']} -l "
                f"owner=helm,name={name}"
            ),
        ]

    def _add_kustomization(self, folder: Path) -> None:
        origin = f"the kustomization in {folder}"
        with errors_located_in(origin):
            self._add_text(self._output(KUBECTL, "kustomize", str(folder.absolute())), origin, None)

    def _add_text(self, text: str, origin: str, file: Path | None) -> None:
        errors: list[TextError] = []
        documents = parse(text, errors)
        if file and any(map(_is_compose, documents)):
            self.compose_files.append((file, text))
            return
        if repeats := errors:
            documents = parse(text, errors := [], last_key_wins=True)
            if errors:
                raise errors[0]
            self.notes += [
                f"{origin}:{repeat.line}: {repeat.cause}; the last value is used"
                for repeat in repeats
            ]
        for document in documents:
            for content in objects_in(document):
                self._fix_generated_name(content)
                if problem := manifest_fault(content):
                    raise not_an_object(document.line, problem)
                self.manifests.append(SourcedManifest(f"{origin}:{document.line}", content))

    def _fix_generated_name(self, content: Any) -> None:
        """Replace `generateName` with a fixed name, because an instance needs a stable name."""
        metadata = content.get("metadata") if isinstance(content, dict) else None
        if isinstance(metadata, dict) and "generateName" in metadata and "name" not in metadata:
            metadata["name"] = str(metadata.pop("generateName")).rstrip("-.")
            label = f"{content.get('kind')} {metadata['name']}"
            self.notes.append(f"{label}: was given this fixed name instead of `generateName`")

    def _output(self, tool: Tool, *words: str) -> str:
        command = [str(tool.ensure(self.on_progress).path), *words]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise Invalid(
                f"`{tool.name} {words[0]}` did not finish within {_TIMEOUT_SECONDS} seconds",
                "Run that command yourself to see why it hangs.",
            ) from None
        if done.returncode:
            stderr = done.stderr.decode(errors="replace").strip()
            raise Invalid(
                f"`{tool.name} {words[0]}` failed: {stderr}", "Fix that error, and import again."
            )
        return done.stdout.decode(errors="replace")


def _files_in(path: Path) -> Iterable[Path]:
    """Return the files to import from a path. In a Compose project, those that Compose reads."""
    for main in (path / name for name in _COMPOSE_FILES):
        if main.is_file():
            overrides = (path / f"{main.stem}.override.{end}" for end in ("yaml", "yml"))
            return [main, *filter(Path.is_file, overrides)]
    files = manifest_files(path)
    nested = [str(file.parent) for file in files if file.name in _KUSTOMIZATIONS]
    if nested and path.is_dir():
        raise Invalid(
            f"the folder {path} has kustomizations in its subfolders, so it cannot be imported "
            "as a whole",
            f"Import one of them: {', '.join(nested[:8])}.",
        )
    return files


def _is_compose(document: YamlNode) -> bool:
    keys = document.values.keys() if isinstance(document, YamlMap) else set[str]()
    return bool(keys & {"services", "include", "volumes", "networks"}) and "kind" not in keys
