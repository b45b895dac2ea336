import hashlib
import io
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from zipfile import ZipFile, ZipInfo

import pytest

from stackwire import Provider, StackwireError
from stackwire_engine import Notice
from stackwire_engine.tools.catalogue import IPTABLES, TOOLS
from stackwire_engine.tools.providers import ProviderLockFile, ProviderRegistry, platform_name
from stackwire_engine.tools.sources import Release, progress_event
from stackwire_engine.tools.tool import Tool
from stackwire_sandbox.layout import free_port

SCRIPT = b"#!/bin/sh\necho 1.5.0\n"


class FlakyHandler(SimpleHTTPRequestHandler):
    """Under `/FAULT/`, the first request for the archive goes wrong in that way."""

    def do_GET(self):
        *fault, name = self.path.strip("/").split("/")
        is_sound = fault[:1] not in (["stall"], ["cut"], ["busy"])
        if is_sound or name == "sums" or self.path in self.server.failed_once:
            self.path = f"/{name}"
            super().do_GET()
            return
        self.server.failed_once.add(self.path)
        self.send_response(503 if fault == ["busy"] else 200)
        self.send_header("Content-Length", "100")
        self.end_headers()
        if fault == ["stall"]:
            self.rfile.read()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A release on a loopback web server."""
    monkeypatch.setenv("STACKWIRE_TOOLS", str(tmp_path / "tools"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with tarfile.open(tmp_path / "tool.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("../../nested/tool")
        member.size = len(SCRIPT)
        member.mode = 0o755
        archive.addfile(member, io.BytesIO(SCRIPT))
    (tmp_path / "sums").write_text(
        f"{hashlib.sha256((tmp_path / 'tool.tar.gz').read_bytes()).hexdigest()}  tool.tar.gz\n"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(FlakyHandler, directory=tmp_path)) as server:
        server.failed_once = set()
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def tool(*urls):
    sources = tuple(
        Release("tool", str(index), url, "tool.tar.gz", "sums") for index, url in enumerate(urls)
    )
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


@pytest.mark.parametrize(
    ("fault", "reason"), [("stall", "timed out"), ("cut", "closed early"), ("busy", "503")]
)
def test_a_download_that_fails_is_tried_again_and_says_why(site, monkeypatch, fault, reason):
    monkeypatch.setattr("stackwire_engine.tools.sources._TIMEOUT_SECONDS", (0.5, 15))
    steps = []
    assert "tool-0-release" in tool(f"{site}/{fault}", site).ensure(steps.append).path.parts
    assert any(
        reason in event.message for event in map(progress_event, steps) if isinstance(event, Notice)
    )


def test_a_wrong_checksum_is_fatal_although_another_source_would_do(site, tmp_path):
    (tmp_path / "wrong").write_text("0" * 64)
    sources = (Release("tool", "0", site, "tool.tar.gz", "wrong"), *tool(site, site).sources[1:])
    with pytest.raises(StackwireError, match="does not match its published checksum"):
        Tool("tool", (), None, sources).ensure(print)


@pytest.mark.parametrize("asset", ["tool.bare", "tool.zip"])
def test_a_release_may_be_a_zip_or_the_bare_program_with_its_sum_beside_it(site, tmp_path, asset):
    (tmp_path / "tool.bare").write_bytes(SCRIPT)
    with ZipFile(tmp_path / "tool.zip", "w") as archive:
        member = ZipInfo("nested/tool")
        member.external_attr = 0o755 << 16
        archive.writestr(member, SCRIPT)
    (tmp_path / f"{asset}.sha256").write_text(
        hashlib.sha256((tmp_path / asset).read_bytes()).hexdigest()
    )
    wanted = Tool("tool", (), None, (Release("tool", "1", site, asset, "{archive}.sha256"),))
    assert wanted.version_of(wanted.ensure(print)) == "1.5.0"


def test_without_apt_the_message_says_what_to_install(site, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        StackwireError, match=r"(?s)this system has no apt-get.*package of iptables.*--no-node"
    ):
        IPTABLES.ensure(print)


def test_whatever_conda_forge_or_apt_may_lack_has_its_makers_release_as_a_source():
    lacking = [
        each.name
        for each in TOOLS.values()
        if not any(one.origin == Release.origin for one in each.sources)
    ]
    assert set(lacking) == {"xtables-nft-multi", "busybox", "buildah", "pg_dump", "mysqldump"}


def test_a_damaged_download_installs_nothing(site, tmp_path):
    (tmp_path / "sums").write_text(f"{'0' * 64}  tool.tar.gz\n")
    with pytest.raises(StackwireError, match="does not match its published checksum"):
        tool(site).ensure(print)
    assert [path.name for path in (tmp_path / "tools").iterdir()] == ["Release.lock"]


@pytest.mark.parametrize(
    ("version", "origin"),
    [("1.2.0", "PATH"), ("1.1.9", "the makers' release"), ("2.0.0", "the makers' release")],
)
def test_a_program_on_path_is_used_only_if_its_version_fits(
    site, tmp_path, monkeypatch, version, origin
):
    (tmp_path / "tool").write_text(f"#!/bin/sh\necho v{version}\n")
    (tmp_path / "tool").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert tool(site).ensure(print).origin == origin


def test_a_provider_comes_from_its_registry_and_is_pinned_for_every_platform(site, tmp_path):
    name = f"terraform-provider-acme_1.0.0_{platform_name()}.zip"
    with ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("terraform-provider-acme_v1.0.0", SCRIPT)
    digest = hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
    other = f"{'1' * 64}  terraform-provider-acme_1.0.0_plan9_mips.zip"
    (tmp_path / "sums").write_text(f"{digest}  {name}\n{other}\n")
    (tmp_path / "terraform.json").write_text(json.dumps({"providers.v1": "/v1/"}))
    package = {"filename": name, "download_url": f"/{name}", "shasums_url": "/sums"}
    (tmp_path / platform_name().partition("_")[2]).write_text(json.dumps(package))
    source = ProviderRegistry(site, "acme", "acme", "1.0.0")
    wanted = Tool("terraform-provider-acme", (), None, (source,))
    program = wanted.ensure(print)
    assert wanted.version_of(program) == "1.5.0"
    sums = wanted.checksums(program)
    assert sums == {platform_name(): digest, "plan9_mips": "1" * 64}
    provider = Provider.terraform("acme/acme@1.0.0")
    ProviderLockFile(tmp_path).verify_and_pin(provider, sums, program.path)
    with pytest.raises(StackwireError, match="does not match the checksum for plan9_mips"):
        ProviderLockFile(tmp_path).verify_and_pin(provider, {"plan9_mips": "2" * 64}, program.path)
