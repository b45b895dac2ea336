"""A program on a pseudo-terminal."""

import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios
from contextlib import suppress

from stackwire_engine import Launch
from stackwire_engine.system.processes import kill_session

# Run between fork and exec in a fresh interpreter, since that is not safe in a process with
# threads.
_TAKE_TERMINAL = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)
try:
    os.execvp(sys.argv[1], sys.argv[1:])
except OSError as error:
    sys.exit(f"{sys.argv[1]}: {error.strerror}")
"""


class PtyProcess:
    def __init__(self, launch: Launch, width: int, height: int) -> None:
        self.descriptor, slave = pty.openpty()
        os.set_blocking(self.descriptor, False)
        self.resize(width, height)
        env = {
            name: value
            for name, value in launch.env.items()
            if name not in ("COLUMNS", "LINES", "TMUX")
        }
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-ISc", _TAKE_TERMINAL, *launch.argv],
                env=env | {"TERM": "xterm-256color"},
                stdin=slave,
                stdout=slave,
                stderr=slave,
                start_new_session=True,
            )
        finally:
            os.close(slave)

    def read(self, size: int) -> bytes | None:
        """Return the program's output: empty if there is none now, and None once there never will
        be.
        """
        try:
            return os.read(self.descriptor, size) or None
        except BlockingIOError:
            return b""
        except OSError:
            return None

    def write(self, data: bytes) -> int:
        try:
            return os.write(self.descriptor, data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)

    def resize(self, width: int, height: int) -> None:
        with suppress(OSError):
            fcntl.ioctl(
                self.descriptor, termios.TIOCSWINSZ, struct.pack("HHHH", height, width, 0, 0)
            )

    def close(self) -> int:
        """Hang up, end all that the program started, and return its exit status."""
        os.close(self.descriptor)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2)
        kill_session(self._process.pid)
        return self._process.wait()
