"""A Helm post-renderer that puts a checksum on a chart's pods, so that a change restarts them."""

import json
import re
import shlex
import sys
from pathlib import Path

from stackwire.kit.manifests import parse_manifests
from stackwire_units.kit.k8s.manifests import Manifest, merged

CHECKSUM_ANNOTATION = "stackwire/checksum"
_KINDS = ("Deployment", "StatefulSet", "DaemonSet")


def with_checksum(manifest: Manifest, checksum: str) -> Manifest:
    """Return the manifest with the annotation on its pods, if it is a long-running workload."""
    if not (checksum and manifest["apiVersion"] == "apps/v1" and manifest["kind"] in _KINDS):
        return manifest
    template = {"metadata": {"annotations": {CHECKSUM_ANNOTATION: checksum}}}
    return merged(manifest, {"spec": {"template": template}})


def write_script(folder: Path, checksum: str) -> str:
    """Write a script that runs this module, and return the script's path.

    The provider passes no arguments to a post-renderer, and compares only its path.
    """
    script = folder / f"checksum-{checksum}"
    folder.mkdir(exist_ok=True)
    script.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, '-m', __name__, checksum])}\n")
    script.chmod(0o700)
    return str(script)


def _annotated(document: str, checksum: str) -> str:
    mentions_workload = any(kind in document for kind in _KINDS)
    parsed = parse_manifests(document, "the chart", is_rendered=True) if mentions_workload else ()
    before = [manifest for _, manifest in parsed]
    after = [with_checksum(manifest, checksum) for manifest in before]
    if after == before:
        return document
    return "---".join(f"\n{json.dumps(manifest, ensure_ascii=False)}\n" for manifest in after)


if __name__ == "__main__":
    documents = re.split(r"(?m)^---$", sys.stdin.buffer.read().decode())
    sys.stdout.buffer.write(
        "---".join(_annotated(text, sys.argv[1]) for text in documents).encode()
    )
