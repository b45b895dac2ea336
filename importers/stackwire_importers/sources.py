"""Where manifests come from: files, standard input, a kustomization, an installed Helm release."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stackwire import Invalid
from stackwire.document.files import TextError, decode_text, read_text
from stackwire.document.nodes import YamlMap, parse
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
    """All that an import is given."""

    on_progress: Callable[[str], None]
    manifests: list[SourcedManifest] = field(default_factory=list)
    compose_files: list[tuple[Path, YamlMap]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_installed: bool = False
    """They are a Helm release's, whose hooks for a first install have run."""

    def add(self, name: str) -> None:
        """Add a file, a folder, or `-` for standard input."""
        path = Path(name)
        if name == "-":
            with errors_located_in("standard input"):
                self._add_text(decode_text(sys.stdin.buffer).text, "standard input", Path("-"))
        elif path.name in _KUSTOMIZATIONS and path.is_file():
            self._add_kustomization(path.parent)
        elif any((path / each).is_file() for each in _KUSTOMIZATIONS):
            self._add_kustomization(path)
        else:
            for file in _files_in(path):
                with errors_located_in(file):
                    self._add_text(read_text(file).text, str(file), file)

    def add_release(self, name: str, namespace: str | None, context: str | None) -> None:
        """Add what Helm has recorded of a release, in the cluster of the user's kubeconfig."""
        flags = {"--namespace": namespace, "--kube-context": context}
        given = [f"{flag}={value}" for flag, value in flags.items() if value]
        release = json.loads(self._output(HELM, "status", "--output=json", *given, "--", name))
        if (status := release["info"]["status"]) != "deployed":
            cause = f"the release {name} is {status}, so its record may not be what runs"
            raise Invalid(cause, "Finish it with Helm, or roll it back, and import it then.")
        texts = [release.get("manifest", ""), *(it["manifest"] for it in release.get("hooks", ()))]
        origin = f"the release {name}"
        with errors_located_in(origin):
            self._add_text("\n---\n".join(texts), origin, None)
        for _, manifest in self.manifests:
            if manifest["kind"] not in CLUSTER_WIDE_KINDS:
                manifest["metadata"].setdefault("namespace", release["namespace"])
        self.is_installed = True
        self.notes += [
            f"{origin}: what its chart has in crds/ is no part of it, and is not imported",
            f"{origin}: once the graph has adopted it, do not run `helm uninstall`. Drop Helm's "
            f"record: kubectl delete secret -n {release['namespace']} -l owner=helm,name={name}",
        ]

    def _add_kustomization(self, folder: Path) -> None:
        origin = f"the kustomization in {folder}"
        with errors_located_in(origin):
            self._add_text(self._output(KUBECTL, "kustomize", str(folder.absolute())), origin, None)

    def _add_text(self, text: str, origin: str, file: Path | None) -> None:
        faults: list[TextError] = []
        documents = parse(text, faults)
        if repeats := faults:
            documents = parse(text, faults := [], last_key_wins=True)
            if faults:
                raise faults[0]
            self.notes += [
                f"{origin}:{each.line}: {each.cause}; the last counts" for each in repeats
            ]
        for document in documents:
            if file and isinstance(document, YamlMap) and _is_compose(document):
                self.compose_files.append((file, document))
                continue
            for content in objects_in(document):
                self._name(content)
                if problem := manifest_fault(content):
                    raise not_an_object(document.line, problem)
                self.manifests.append(SourcedManifest(f"{origin}:{document.line}", content))

    def _name(self, content: Any) -> None:
        """Name an object that would get a new name each time: an instance needs one that lasts."""
        metadata = content.get("metadata") if isinstance(content, dict) else None
        if isinstance(metadata, dict) and "generateName" in metadata and "name" not in metadata:
            metadata["name"] = str(metadata.pop("generateName")).rstrip("-.")
            label = f"{content.get('kind')} {metadata['name']}"
            self.notes.append(f"{label}: has this name in place of `generateName`")

    def _output(self, tool: Tool, *words: str) -> str:
        command = [str(tool.ensure(self.on_progress).path), *words]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise Invalid(f"`{tool.name} {words[0]}` did not finish", "Try it by itself.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise Invalid(f"`{tool.name} {words[0]}` failed: {said}", "Mend that, and try again.")
        return done.stdout.decode(errors="replace")


def _files_in(path: Path) -> Iterable[Path]:
    """Return the files that a path means. Of a Compose project, those that Compose would read."""
    for main in (path / name for name in _COMPOSE_FILES):
        if main.is_file():
            overrides = (path / f"{main.stem}.override.{end}" for end in ("yaml", "yml"))
            return [main, *filter(Path.is_file, overrides)]
    files = manifest_files(path)
    nested = [str(file.parent) for file in files if file.name in _KUSTOMIZATIONS]
    if nested and path.is_dir():
        raise Invalid(f"{path} holds kustomizations", f"Name one: {', '.join(nested[:8])}.")
    return files


def _is_compose(document: YamlMap) -> bool:
    return "services" in document.values and "kind" not in document.values
