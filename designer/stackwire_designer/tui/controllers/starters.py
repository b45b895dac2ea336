"""The designer actions that fill an empty graph, and that run `add` and `import`."""

import os
import re
import shlex
import subprocess
import sys
from typing import Any

from stackwire import Invalid, StackwireError
from stackwire.document.nodes import Plain
from stackwire_designer.dockerfiles import DEFAULT_PORT, add_ignore_file, exposed_port
from stackwire_designer.tui.controllers.editing import AddController
from stackwire_designer.tui.controllers.host import Host
from stackwire_designer.tui.dialogs import Choice, Picker, Prompt, Question, plain
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Workspace

_IN_CLUSTER = {"cluster": "cluster"}
_ADD_ARGUMENTS = {
    "chart": "A folder, an oci:// address, or NAME --repository URL",
    "crds": "Files or folders with CRDs, or --from-cluster",
    "provider": "NAMESPACE/NAME@VERSION of a Terraform provider",
}


class StarterController:
    def __init__(self, workspace: Workspace, host: Host, additions: AddController) -> None:
        self._workspace = workspace
        self._host = host
        self._additions = additions
        self._folder = workspace.document.path.parent

    async def from_dockerfile(self) -> None:
        def check(folder: str) -> None:
            if not self._has_dockerfile(folder):
                raise Invalid(f"there is no Dockerfile in {self._folder / folder}")

        if folder := await self._host.ask(Prompt("The folder with the Dockerfile", ".", check)):
            await self._add_application(folder, {})

    async def with_database(self) -> None:
        def check(source: str) -> None:
            if not (self._has_dockerfile(source) or re.fullmatch(r"\w\S*", source)):
                raise Invalid("Name an image, or a folder that has a Dockerfile.")

        default = "." if self._has_dockerfile(".") else ""
        prompt = Prompt("An image, or a folder with a Dockerfile", default, check)
        servers = [Choice(unit, unit) for unit in ("postgres.server", "mysql.server")]
        if (source := await self._host.ask(prompt)) and (
            unit := await self._host.ask(Picker("The database", servers))
        ):
            database = {"unit": unit.replace("server", "database"), "inputs": {"server": "db"}}
            server = {"unit": unit, "inputs": _IN_CLUSTER}
            await self._add_application(source, {"db": server, "data": database})

    async def from_catalogue(self) -> None:
        await self._additions.add_of_types("An application", lambda name: name.startswith("apps."))

    async def import_files(self) -> None:
        if self._workspace.document.path.exists():
            raise Invalid(
                "an import writes a new graph, and this graph's file exists",
                "Open the designer on another folder.",
            )
        prompt = Prompt("Manifests, a kustomization or a Compose project", "", _words)
        if words := await self._host.ask(prompt):
            report = await self._run("import", f"--output={self._folder}", *_words(words))
            await self._host.ask(Question("Imported", plain(report)))

    async def from_chart(self) -> None:
        await self._add_units("chart")

    async def add_units(self) -> None:
        choices = [Choice(kind, kind, hint) for kind, hint in _ADD_ARGUMENTS.items()]
        if kind := await self._host.ask(Picker("Generate units from", choices)):
            await self._add_units(kind)

    async def _add_units(self, kind: str) -> None:
        workspace = self._workspace
        if not (words := await self._host.ask(Prompt(_ADD_ARGUMENTS[kind], "", _words))):
            return
        known = set(workspace.outline.catalogue.types())
        is_new = not (workspace.outline.nodes or workspace.document.path.exists())
        workspace.edit(edits.with_cluster(workspace.text, workspace.outline))
        workspace.save()
        try:
            await self._run("add", kind, f"--graph={workspace.document.path}", *_words(words))
        except StackwireError:
            if is_new:
                workspace.document.path.unlink()
                workspace.resolve_conflict(keep_own=False)
            raise
        if new := set(workspace.outline.catalogue.types()) - known:
            await self._additions.add_of_types("Add a new unit", new.__contains__)
        else:
            self._host.show_message("The units are up to date.")

    async def _run(self, *words: str) -> str:
        """Run a `stackwire` command, load the graph file that it wrote, and return its output."""
        command = [sys.executable, "-Pm", "stackwire_designer", *words]
        self._workspace.set_activity(f"stackwire {words[0]}")
        try:
            done = await in_thread(
                lambda: subprocess.run(
                    command, stdin=subprocess.DEVNULL, capture_output=True, text=True
                )
            )
        finally:
            self._workspace.set_activity("")
        if done.returncode:
            raise StackwireError(done.stderr.strip().removeprefix("error: "))
        self._workspace.reload_units()
        return done.stdout.strip()

    async def _add_application(self, source: str, stores: edits.Bodies) -> None:
        workspace = self._workspace
        is_built = self._has_dockerfile(source)
        exposed = is_built and exposed_port(self._folder / source / "Dockerfile")
        prompt = Prompt("The application's port", str(DEFAULT_PORT), _check_port)
        port = str(exposed) if exposed else await self._host.ask(prompt)
        if not port:
            return
        inputs: dict[str, Any] = _IN_CLUSTER | ({"connections": ["data"]} if stores else {})
        args = {
            "ports": {"http": Plain(port)},
            "route": {"hosts": [f"{workspace.outline.name}.localhost"]},
        }
        bodies = dict(stores)
        if is_built:
            bodies["code"] = {"unit": "image.build", "args": {"context": source}}
            inputs["image"] = "code"
            add_ignore_file(self._folder / source)
        web_args = args if is_built else {"image": source} | args
        bodies["web"] = {"unit": "k8s.workload", "inputs": inputs, "args": web_args}
        text = edits.with_cluster(workspace.text, workspace.outline)
        for name, body in bodies.items():
            text = edits.with_body(text, name, body)
        workspace.edit(text)
        workspace.select("web")
        self._host.show_message("Press s for the sandbox, and then p to deploy.")

    def _has_dockerfile(self, folder: str) -> bool:
        return bool(folder) and (self._folder / folder / "Dockerfile").is_file()


def _words(line: str) -> list[str]:
    try:
        return list(map(os.path.expanduser, shlex.split(line)))
    except ValueError as error:
        raise Invalid(str(error)) from None


def _check_port(text: str) -> None:
    if not (text.isascii() and text.isdecimal() and 0 < int(text) < 1 << 16):
        raise Invalid("A port is a number from 1 to 65535.")
