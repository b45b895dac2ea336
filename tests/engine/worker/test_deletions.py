"""Deleting objects that have a claim but no Pulumi resource."""

import pytest

from tests.support.project import instance

FILES = """
from pathlib import Path
import stackwire

class FileClaim(stackwire.Claim, type="my.file"):
    def ownership(self, owner):
        return stackwire.Ownership.OURS if Path(self.key).exists() else stackwire.Ownership.ABSENT

    def remove(self):
        Path(self.key).unlink()

class FilesUnit(stackwire.Unit, type="my.files", program="program"):
    class Args(stackwire.Args):
        names: list[str]

def program(ctx):
    for name in ctx.args.names:
        ctx.claim(FileClaim(key=str(ctx.folder / name), label=name))
"""


@pytest.mark.cluster
def test_one_that_is_no_longer_claimed_is_removed_once(project):
    project.put("units.py", FILES)
    project.write({"modules": ["units.py"]}, it=instance("my.files", names=["a", "b"])).run()
    project.put("a", "")
    project.put("b", "")
    project.write({"modules": ["units.py"]}, it=instance("my.files", names=["a"])).run()
    assert [path.name for path in project.folder.glob("[ab]")] == ["a"]


FOLDERS = """
import shutil
from pathlib import Path
import stackwire
from stackwire import Content, Contents, Ownership
from stackwire_units.kit import performed

class Folder(stackwire.Entity, type="my.folder"):
    path: str

class FolderClaim(stackwire.Claim, type="my.folder"):
    def ownership(self, owner):
        return Ownership.OURS if Path(self.key).exists() else Ownership.ABSENT

    def list_contents(self):
        found = Path(self.key).iterdir()
        return Contents(
            tuple(Content(key=str(it), label=f"Folder {it.name}", holds_data=True) for it in found)
        )

    def remove(self):
        shutil.rmtree(self.key)

class FolderUnit(stackwire.Unit, type="my.folder", providers=[]):
    class Args(stackwire.Args):
        keep: bool = False
    class Inputs(stackwire.Inputs):
        parent: Folder | None = None
    class Outputs(stackwire.Outputs):
        folder: Folder

def program(ctx):
    parent = ctx.inputs.parent.path if ctx.inputs.parent else ""
    path = Path(parent or ctx.folder, ctx.id)
    kind = {"holds_data": bool(parent), "is_container": not parent, "is_kept": ctx.args.keep}
    ctx.claim(FolderClaim(key=str(path), label=f"Folder {ctx.id}", parent_key=parent, **kind))
    performed(ctx, lambda: path.mkdir(exist_ok=True))
    return FolderUnit.Outputs(folder=Folder(path=str(path)))
"""


@pytest.mark.cluster
def test_a_third_partys_claims_get_the_rule_for_data(project):
    def write(**args):
        inner = instance("my.folder", {"parent": "outer"})
        return project.write(
            {"modules": ["units.py"]}, outer=instance("my.folder", **args), inner=inner
        )

    project.put("units.py", FOLDERS)
    write().run()
    (project.folder / "outer/stray").mkdir()
    assert project.destroy(status=1).losses == {
        "Folder inner": "--allow-data-loss inner",
        "Folder stray": "--allow-data-loss outer",
    }
    (project.folder / "outer/inner").rmdir()
    project.run(*project.run(status=1).suggested_flags)
    write(keep=True).destroy("--allow-data-loss=*")
    assert sorted(each.name for each in (project.folder / "outer").iterdir()) == ["inner", "stray"]
