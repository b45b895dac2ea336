"""Stackwire as others get it: installed, outside the checkout."""

import os
import shutil
import subprocess
import sys

from tests.support.project import COMMAND, REPOSITORY


class Installation:
    def __init__(self, folder, *others, from_git=False):
        self.folder = folder
        self.bin = folder / "venv/bin"
        uv = COMMAND.with_name("uv")
        requirement = f"git+{REPOSITORY.as_uri()}"
        if not from_git:
            self.run(uv, "build", "--wheel", "--out-dir", folder, REPOSITORY)
            [requirement] = folder.glob("*.whl")
        self.run(uv, "venv", "--python", sys.executable, "venv")
        self.run(
            uv,
            "pip",
            "install",
            "--python",
            "venv",
            "--constraint",
            REPOSITORY / "requirements.lock",
            requirement,
            *others,
        )

    def example(self, name):
        return shutil.copytree(REPOSITORY / "examples" / name, self.folder / name)

    def run(self, *command, cwd=None, env=None, status=0):
        own = {
            name: value
            for name, value in os.environ.items()
            if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
        }
        own |= {"UV_NATIVE_TLS": "1", "PATH": f"{self.bin}:{own['PATH']}"} | (env or {})
        done = subprocess.run(
            command, cwd=cwd or self.folder, env=own, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr
