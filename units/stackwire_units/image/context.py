"""Lists a build context's files after `.dockerignore`, and computes the context's fingerprint.

The engine imports this module at every run, so the module must not import Pulumi.
"""

import hashlib
import json
import os
import posixpath
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stackwire import Invalid
from stackwire.document.files import TextError, read_text, write_atomically
from stackwire.image import BuildUnit

Listing = dict[str, tuple[int, str]]
"""Each file's mode and a text that changes whenever the file does, by relative path."""
_GLOB_TOKEN = re.compile(r"\*\*/?|\\.|\[(?:\\.|[^]\\])+\]|.")
_SETTLED_NANOSECONDS = 2 * 10**9
"""A file that changed more recently could change again without getting a new time stamp."""
_MIN_CACHED_FILES = 50


def fingerprint(args: BuildUnit.Args, folder: Path, secret_files: Iterable[Path]) -> str:
    context = BuildContext(args, folder)
    listing = context.listing()
    for file in secret_files:
        if (name := os.path.relpath(file, context.folder)) in listing:
            raise Invalid(
                f"the secret file {name} is in the build context, so the image could contain it",
                f"List {name} in {context.folder / '.dockerignore'}.",
            )
    return context.digest(listing)


@dataclass(frozen=True)
class BuildContext:
    args: BuildUnit.Args
    graph_folder: Path

    @cached_property
    def folder(self) -> Path:
        folder = (self.graph_folder / self.args.context.expanduser()).resolve()
        if not folder.is_dir():
            raise Invalid(
                f"the build context {folder} is not a folder",
                "Check `context`. A relative path starts from the graph's folder.",
            )
        return folder

    @cached_property
    def dockerfile(self) -> Path:
        file = self.folder / self.args.dockerfile.expanduser()
        if not file.is_file():
            raise Invalid(
                f"the Dockerfile {file} does not exist",
                "Check `dockerfile`. A relative path starts from `context`.",
            )
        return file

    @cached_property
    def patterns(self) -> list[str]:
        """The user's ignore patterns, and patterns for Stackwire's state and the secrets' files."""
        candidates = Path(f"{self.dockerfile}.dockerignore"), self.folder / ".dockerignore"
        file = next(filter(Path.exists, candidates), None)
        sources = (secret.source for secret in self.args.secrets.values())
        names = (Path(source.name) for source in sources if source and source.kind == "file")
        paths = ((self.graph_folder / name.expanduser()).resolve() for name in names)
        inside = (path.relative_to(self.folder) for path in paths if self.folder in path.parents)
        secrets = (re.sub(r"[][*?\\!#]", r"\\\g<0>", str(path)) for path in inside)
        return [*(_read_patterns(file) if file else ()), "**/.stackwire", *secrets]

    def listing(self) -> Listing:
        """List the files and folders that a builder would read."""
        is_ignored = _matcher(self.patterns)
        exceptions = [pattern for pattern in self.patterns if pattern.startswith("!")]
        found: Listing = {}
        folders = [""]
        try:
            while folders:
                parent = folders.pop()
                for entry in list(os.scandir(self.folder / parent)):
                    path = parent + entry.name
                    if not is_ignored(path):
                        status = entry.stat(follow_symlinks=False)
                        found[path] = status.st_mode, _stamp(status)
                    if entry.is_dir(follow_symlinks=False) and (
                        path in found or any(_may_match_below(rule, path) for rule in exceptions)
                    ):
                        folders.append(f"{path}/")
        except OSError as error:
            raise _unreadable(error) from None
        return found

    def digest(self, listing: Listing) -> str:
        """Hash the Dockerfile and the listed files. Time stamps and owners do not count."""
        cached = self._read_cache()
        settled = time.time_ns() - _SETTLED_NANOSECONDS
        to_cache = {}
        entries = []
        try:
            for path, (mode, stamp) in sorted(listing.items()):
                content = cached.get(stamp) or _content_of(f"{self.folder}/{path}", mode)
                if stamp and int(stamp.partition(" ")[0]) < settled:
                    to_cache[stamp] = content
                # Of the permissions, git keeps only the owner's right to execute.
                entries.append((path, stat.S_IFMT(mode), mode & stat.S_IXUSR, content))
            recipe = hashlib.sha256(self.dockerfile.read_bytes()).hexdigest()
        except OSError as error:
            raise _unreadable(error) from None
        if to_cache != cached and len(to_cache) >= _MIN_CACHED_FILES:
            with suppress(OSError):
                write_atomically(self._cache_file, json.dumps(to_cache).encode(), mode=0o600)
        return hashlib.sha256(json.dumps([recipe, entries]).encode()).hexdigest()

    def copy(self, listing: Listing, target: Path) -> None:
        """Copy the listed files, with the permissions that a git checkout would have."""
        try:
            for path, (mode, _) in sorted(listing.items()):
                copy = target / path
                copy.parent.mkdir(parents=True, exist_ok=True)
                if stat.S_ISDIR(mode):
                    copy.mkdir(exist_ok=True)
                elif stat.S_ISLNK(mode) or stat.S_ISREG(mode):
                    shutil.copy2(self.folder / path, copy, follow_symlinks=False)
                if stat.S_ISREG(mode):
                    copy.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
            for folder, _, _ in os.walk(target):
                Path(folder).chmod(0o755)
        except OSError as error:
            raise _unreadable(error) from None

    @property
    def _cache_file(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.dockerfile)).hexdigest()[:16]
        return cache_folder() / "contexts" / f"{name}.json"

    def _read_cache(self) -> dict[str, str]:
        with suppress(OSError, ValueError):
            return dict(json.loads(self._cache_file.read_bytes()))
        return {}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stackwire", "builds")


def _read_patterns(file: Path) -> Iterator[str]:
    try:
        lines = read_text(file).text.splitlines()
    except TextError as error:
        raise Invalid(f"{file}: {error.cause}", error.remedy) from None
    for number, line in enumerate(lines, start=1):
        if line.startswith("#") or not line.strip():
            continue
        negation = "!" * line.strip().startswith("!")
        path = line.strip().removeprefix("!").strip()
        try:
            re.compile(_regex_of(path))
        except re.error:
            path = ""
        if not path:
            cause = f"{file}:{number}: {line!r} is not a valid pattern"
            raise Invalid(cause, "Write a path or a glob. Escape a literal `[` as `\\[`.")
        yield negation + posixpath.normpath(path).lstrip("/")


def _matcher(patterns: list[str]) -> Callable[[str], bool]:
    """Return whether a path is ignored: the last pattern that matches it or a parent decides."""
    newest_first = patterns[::-1]
    groups = (f"({_regex_of(pattern.removeprefix('!'))})" for pattern in newest_first)
    match = re.compile(f"(?:{'|'.join(groups)})(?:/.*)?", re.DOTALL).fullmatch

    def is_ignored(path: str) -> bool:
        found = match(path)
        return bool(found and found.lastindex and newest_first[found.lastindex - 1][:1] != "!")

    return is_ignored


def _regex_of(pattern: str) -> str:
    def translated(token: re.Match[str]) -> str:
        text = token[0]
        if text.startswith("**"):
            return ".*" if token.end() == len(pattern) else "(?:.*/)?"
        if text.startswith("["):
            return text[0] + text[1:].replace("[", r"\[") if len(text) > 1 else "(unclosed"
        return {"*": "[^/]*", "?": "[^/]"}.get(text) or re.escape(text[-1])

    if re.fullmatch(r"\*\*[^][*?\\/][^][*?\\]*", pattern):  # Docker matches `**.log` as a suffix.
        return f".*{re.escape(pattern[2:])}"
    return _GLOB_TOKEN.sub(translated, pattern)


def _may_match_below(pattern: str, folder: str) -> bool:
    return "**" in pattern or pattern.count("/") > folder.count("/")


def _stamp(status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return ""  # A folder's time stamps also change with its ignored files.
    return f"{status.st_ctime_ns} {status.st_mtime_ns} {status.st_size} {status.st_ino}"


def _content_of(path: str, mode: int) -> str:
    if stat.S_ISLNK(mode):
        return str(Path(path).readlink())
    if not stat.S_ISREG(mode):
        return ""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - pathlib would double the time.
        while chunk := file.read(1 << 16):
            digest.update(chunk)
    return digest.hexdigest()


def _unreadable(error: OSError) -> Invalid:
    return Invalid(
        f"{error.filename} in the build context cannot be read: {error.strerror}",
        "Fix its permissions, or list it in `.dockerignore`.",
    )
