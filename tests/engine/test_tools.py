import hashlib
import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from stackwire import StackwireError
from stackwire_engine.sandbox.layout import free_port
from stackwire_engine.tools.release import Release
from stackwire_engine.tools.tool import Tool

SCRIPT = b"#!/bin/sh\necho 1.5.0\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A release on a loopback web server."""
    monkeypatch.setenv("STACKWIRE_TOOLS", str(tmp_path / "tools"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with tarfile.open(tmp_path / "tool.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("../../nested/tool")
        member.size, member.mode = len(SCRIPT), 0o755
        archive.addfile(member, io.BytesIO(SCRIPT))
    (tmp_path / "sums").write_text(
        f"{hashlib.sha256((tmp_path / 'tool.tar.gz').read_bytes()).hexdigest()}  tool.tar.gz\n"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def tool(*urls):
    sources = tuple(Release("tool", str(index), url, "tool.tar.gz", "sums") for index, url in enumerate(urls))
    return Tool("tool", (), ("1.2", "2"), sources)


def test_an_unreachable_source_fails_over_to_the_next(site, tmp_path):
    wanted = tool(f"http://127.0.0.1:{free_port()}", site)
    program = wanted.ensure(print)
    assert program.path == tmp_path / "tools/tool-1-release/bin/tool"
    assert wanted.version_of(program) == "1.5.0"


def test_several_at_once_install_it_once(site):
    downloads = []
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: tool(site).ensure(downloads.append).path, range(4)))
    assert len(set(found)) == 1
    assert sum("downloaded" in step for step in downloads) == 1


def test_a_damaged_download_installs_nothing(site, tmp_path):
    (tmp_path / "sums").write_text(f"{'0' * 64}  tool.tar.gz\n")
    with pytest.raises(StackwireError, match="does not match its published checksum"):
        tool(site).ensure(print)
    assert [path.name for path in (tmp_path / "tools").iterdir()] == ["Release.lock"]


@pytest.mark.parametrize(
    ("version", "origin"), [("1.2.0", "PATH"), ("1.1.9", "the makers' release"), ("2.0.0", "the makers' release")]
)
def test_a_program_on_path_is_used_only_if_its_version_fits(site, tmp_path, monkeypatch, version, origin):
    (tmp_path / "tool").write_text(f"#!/bin/sh\necho v{version}\n")
    (tmp_path / "tool").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert tool(site).ensure(print).origin == origin
