"""Runs the command on a pseudo-terminal."""

import os
import pty
import re
import select
import subprocess
from contextlib import suppress

from harness.polling import eventually
from tests.support.project import COMMAND


class AtTerminal:
    def __init__(self, *args):
        self._master, slave = pty.openpty()
        env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
        self.process = subprocess.Popen(
            [COMMAND, *map(str, args)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=env,
            start_new_session=True,
        )
        os.close(slave)
        self.raw = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    @property
    def text(self):
        with suppress(OSError):
            while select.select([self._master], [], [], 0)[0] and (
                data := os.read(self._master, 65536)
            ):
                self.raw += data.decode(errors="replace")
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw)

    def answer(self, prompt, keys):
        eventually(lambda: prompt in self.text)
        os.write(self._master, keys.encode())

    def finish(self):
        eventually(lambda: self.text is not None and self.process.poll() is not None)
        return self.process.returncode
