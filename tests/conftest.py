import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from secrets import token_hex

import pytest
from hypothesis import settings

from harness.api_faults import FaultyApi
from harness.commands import unpack_release
from stackwire_engine.tools.catalogue import KUBE_ROUTER
from stackwire_sandbox.isolation import is_real_root, why_not_isolated
from tests.support.bench import Bench
from tests.support.clusters import PUBLIC_DATA, TestCluster, without_its_release
from tests.support.lab import Lab
from tests.support.names import ZONE, name_server
from tests.support.project import REPOSITORY, Project, stackwire

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=3000)
settings.load_profile("seeded")

# Every worker of one pytest run shares the clusters in this folder.
CLUSTERS = "STACKWIRE_TEST_CLUSTERS"
PACK = Path(__file__).parent / "pack"


def pytest_addoption(parser):
    parser.addoption("--area", help="Run only the heavy tests of this area.")


def pytest_configure(config):
    os.environ["STACKWIRE_REGISTRIES"] = "127.0.0.1"  # No sandbox asks a real registry.
    os.environ["STACKWIRE_BUILDER"] = "buildah"  # No test uses the user's Docker or Podman.
    if not hasattr(config, "workerinput"):
        os.environ[CLUSTERS] = tempfile.mkdtemp(prefix="sw-test-")


def pytest_unconfigure(config):
    if not hasattr(config, "workerinput"):
        for layout in Path(os.environ[CLUSTERS]).glob("*/layout.json"):
            stackwire("sandbox", "down", env={"STACKWIRE_SANDBOX": str(layout.parent)})
        shutil.rmtree(os.environ[CLUSTERS])


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    if area := config.getoption("area"):
        items[:] = [
            item for item in items if any(area in mark.args for mark in item.iter_markers("heavy"))
        ]
    for item in items:
        if {"lab", "enforced"} & set(item.fixturenames):
            item.add_marker("node")
        if item.get_closest_marker("node") or {"cluster", "spare", "own_app", "bind"} & set(
            item.fixturenames
        ):
            item.add_marker("cluster")
    yield
    # Each xdist worker is first given two tests in a row.
    for place, item in enumerate([each for each in items if each.get_closest_marker("long")]):
        items.remove(item)
        items.insert(2 * place, item)


def pytest_runtest_setup(item):
    if item.get_closest_marker("node") and (reason := why_not_isolated()):
        pytest.skip(reason)
    if "lab" in item.fixturenames and not is_real_root():
        pytest.skip("machines need root")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_a_skip_in_ci((yield))


def _fail_a_skip_in_ci(report):
    # pytest also reports an expected failure as skipped.
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        file, line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{file}:{line}: no test may be skipped when CI is set. {reason}"
    return report


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's kubeconfig, key or sandbox."""
    monkeypatch.delenv("STACKWIRE_KEY", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.setenv("STACKWIRE_KEY_FILE", str(tmp_path / "keys" / "key.txt"))
    monkeypatch.setenv("STACKWIRE_THEME_FILE", str(tmp_path / "theme"))
    monkeypatch.setenv("STACKWIRE_SANDBOX", str(Path(os.environ[CLUSTERS], "main")))
    monkeypatch.setenv("PYTHONPATH", str(PACK))


@pytest.fixture(scope="session")
def cluster():
    """The sandbox, with a node wherever it can have one."""
    return TestCluster.started(
        Path(os.environ[CLUSTERS], "main"), "--no-policies", crds=["gateway-api", "traefik"]
    )


@pytest.fixture(scope="session")
def enforced():
    """A sandbox as users get it, which enforces network policies."""
    without_its_release(KUBE_ROUTER)
    return TestCluster.started(Path(os.environ[CLUSTERS], "enforced"), crds=[])


@pytest.fixture(scope="session")
def spare():
    """A second cluster: a control plane alone, with other CRDs."""
    return TestCluster.started(
        Path(os.environ[CLUSTERS], "spare"), "--no-node", crds=["cert-manager", "openshift"]
    )


@pytest.fixture
def public_data():
    """Other people's CRDs and manifests, which are not part of this repository."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip(f"public CRDs and manifests are not in {PUBLIC_DATA}; set STACKWIRE_TEST_DATA")
    return PUBLIC_DATA


@pytest.fixture
def project(tmp_path):
    """A folder for a graph that needs no cluster."""
    with Project(tmp_path / "project") as made:
        yield made


@pytest.fixture
def bench(project):
    """Plans and applies the project's graph, with no Pulumi."""
    return Bench(project)


@pytest.fixture
def app(tmp_path, cluster):
    """A folder for a graph whose `cluster` leads to a namespace of its own in the sandbox."""
    with Project(tmp_path / "app", cluster, f"t-{token_hex(4)}") as made:
        yield made


@pytest.fixture
def policed_app(tmp_path, enforced):
    with Project(tmp_path / "app", enforced, f"t-{token_hex(4)}") as made:
        yield made


@pytest.fixture
def lab(tmp_path, cluster):
    with Lab(tmp_path / "lab", cluster) as made:
        yield made


@pytest.fixture
def top(lab):
    """A graph's name, by which its machines are told from other tests'."""
    name = f"t-{token_hex(4)}"
    yield {"format": 2, "name": name}
    for machine in lab.machines(name).values():
        machine.remove()


@pytest.fixture
def bind(tmp_path, monkeypatch):
    """A name server with the zones `example.test` and `inner.example.test`."""
    with name_server(tmp_path / "bind", monkeypatch, (ZONE, f"inner.{ZONE}")) as server:
        yield server


@pytest.fixture
def site(tmp_path, lab):
    """A folder for a graph whose commands run in the network of the lab's servers."""
    with Project(tmp_path / "site", prefix=lab.inside) as made:
        yield made


@pytest.fixture
def spare_app(tmp_path, spare):
    with Project(tmp_path / "spare-app", spare, f"t-{token_hex(4)}") as made:
        yield made


@pytest.fixture
def own_app(tmp_path):
    """On a control plane of its own.

    To change what a shared cluster looks like would rerun other tests' graphs.
    """
    own = TestCluster.started(Path(os.environ[CLUSTERS], token_hex(4)), "--no-node", crds=[])
    with Project(tmp_path / "own-app", own, "own") as made:
        yield made
    own.sandbox("down")


@pytest.fixture
def faulty(spare_app):
    """The graph's `cluster` is then reached through a proxy that can be told to fail."""
    with FaultyApi(Path(spare_app.cluster.kubeconfig)) as proxy:
        (spare_app.folder / "proxied").write_text(proxy.kubeconfig())
        spare_app.kubeconfig = "proxied"
        yield proxy


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return _release(tmp_path_factory, "0.1.0", "cbb7760")


@pytest.fixture(scope="session")
def released_0_2_0(tmp_path_factory):
    return _release(tmp_path_factory, "0.2.0", "2bee1e6")


def _release(tmp_path_factory, version, commit):
    """Return the environment in which the command is that of a release, taken from git."""
    if subprocess.run(["git", "cat-file", "-e", commit], cwd=REPOSITORY).returncode:
        pytest.skip(f"this checkout has no history, and so no release {version}")
    path = unpack_release(commit, tmp_path_factory.mktemp(version))
    return {"PYTHONPATH": os.pathsep.join([path, str(PACK)])}
