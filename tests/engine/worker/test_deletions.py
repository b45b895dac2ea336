"""Objects that no provider makes."""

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
