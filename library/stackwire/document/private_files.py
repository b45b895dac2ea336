import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def private_files(folder: Path, contents: Mapping[str, str]) -> Iterator[None]:
    """Make files that only this user can read.

    On Linux they are links to memory, which not even a kill leaves behind.
    """
    with ExitStack() as cleanup:
        for name, content in contents.items():
            path = folder / name
            if hasattr(os, "memfd_create"):
                descriptor = os.memfd_create(name)
                os.fchmod(descriptor, 0o600)
                path.symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")
            else:
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            cleanup.callback(path.unlink, missing_ok=True)
            file = cleanup.enter_context(os.fdopen(descriptor, "w", encoding="utf-8"))
            file.write(content)
            file.flush()
        yield
