"""When CI is set, no test is skipped silently."""

import os
import subprocess

import pytest

from tests.support.project import COMMAND, REPOSITORY

SKIPS = {
    "body": "def test_it(): pytest.skip('no such tool')",
    "mark": "@pytest.mark.skipif(True, reason='no such tool')\ndef test_it(): ...",
    "fixture": "@pytest.fixture\ndef tool(): pytest.skip('no such tool')\ndef test_it(tool): ...",
    "module": "pytest.skip('no such tool', allow_module_level=True)",
}
OTHERS = "def test_passes(): ...\n@pytest.mark.xfail\ndef test_fails(): assert False"


@pytest.mark.parametrize(
    ("ci", "status", "summary"),
    [
        ("", 0, "1 passed, 4 skipped, 1 xfailed"),
        ("true", 1, "1 failed, 1 passed, 1 xfailed, 3 errors"),
    ],
)
def test_every_kind_of_skip_fails_in_ci_and_only_there(tmp_path, ci, status, summary):
    for name, text in (SKIPS | {"others": OTHERS}).items():
        (tmp_path / f"test_{name}.py").write_text(f"import pytest\n{text}\n")
    done = subprocess.run(
        [COMMAND.with_name("pytest"), "-ptests.conftest", "--continue-on-collection-errors", "-rs"],
        cwd=tmp_path,
        env=os.environ | {"CI": ci, "PYTHONPATH": str(REPOSITORY)},
        capture_output=True,
        text=True,
    )
    assert summary in done.stdout
    assert done.stdout.count("no such tool") >= len(SKIPS)
    assert done.returncode == status
