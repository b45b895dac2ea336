"""Images' parts on the host's disk, by digest. They outlast the sandbox."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from stackwire.document.files import write_atomically
from stackwire_engine.system.locations import tools_folder


class ImageCache:
    """Blobs, manifests among them, and the digest that each name last stood for."""

    def __init__(self) -> None:
        self.folder = tools_folder() / "images"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)  # Private registries' images lie here.

    def blob(self, digest: str) -> Path:
        return self.folder / digest.replace(":", "-")

    @contextmanager
    def draft(self) -> Iterator[IO[bytes]]:
        """Yield a file to write a blob to, for `keep`."""
        with tempfile.NamedTemporaryFile(dir=self.folder, prefix=".partial-") as file:
            yield file

    def keep(self, draft: IO[bytes]) -> str:
        """Add what has been written, and return its digest."""
        draft.flush()
        with Path(draft.name).open("rb") as written:
            digest = "sha256:" + hashlib.file_digest(written, "sha256").hexdigest()
        with suppress(FileExistsError):
            self.blob(digest).hardlink_to(draft.name)
        return digest

    def add(self, content: bytes) -> str:
        with self.draft() as draft:
            draft.write(content)
            return self.keep(draft)

    def digest_of(self, name: str) -> str | None:
        file = self._name_file(name)
        return file.read_text() if file.exists() else None

    def remember(self, name: str, digest: str) -> None:
        write_atomically(self._name_file(name), digest.encode())

    def _name_file(self, name: str) -> Path:
        return self.folder / f"name-{hashlib.sha256(name.encode()).hexdigest()}"
