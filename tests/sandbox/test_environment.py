"""How a graph is rewritten for the sandbox. No sandbox runs."""

import re
from pathlib import Path

import pytest

from stackwire import Invalid, SandboxInfo, load
from stackwire_sandbox import environment
from tests.support.project import REPOSITORY, instance, placed

SANDBOX = SandboxInfo(
    kubeconfig=Path("/sandbox/kubeconfig"),
    node_address="10.200.0.1",
    ingress_address="10.244.0.1",
    ports={"api": 1, "proxy": 2, "http": 3, "https": 4},
    zones_folder=Path("/sandbox/zones"),
    authority=Path("/sandbox/authority"),
    mirror="http://mirror",
    images=Path("/sandbox/images"),
    docker_hub_mirror=None,
    machines_socket=lambda: Path("/sandbox/machines.sock"),
    control_plane_image=lambda: "local",
)


def rewritten(folder):
    return environment._redirected(SANDBOX, load(folder, environment="sandbox")).instances


@pytest.mark.parametrize("overrides", [{}, {"tenant/etcd": {"args": {"labels": {"a": "b"}}}}])
def test_a_hosted_cluster_runs_the_local_image_even_if_a_child_is_overridden(project, overrides):
    top = {"format": 2, "environments": {"sandbox": {"instances": overrides}}}
    cluster = {"unit": "k8s.existing-cluster"}
    instances = rewritten(
        project.write(
            top, cluster=cluster, tenant=placed("k8s.hosted-cluster", version="1.34.3")
        ).folder
    )
    pods = instances["tenant/etcd"].args, instances["tenant/control-plane"].args
    assert {part.image for pod in pods for part in (pod, *pod.containers.values())} == {"local"}
    assert instances["cluster"].args.kubeconfig == SANDBOX.kubeconfig


def test_real_sources_are_substituted_and_lose_their_credentials(project):
    project.write(
        {"format": 2},
        cluster=instance("k8s.existing-cluster"),
        zone=instance("dns.route53-zone", name="example.com"),
        tls=placed("acme.certificate", {"zones": ["zone"]}, hosts=["example.com"]),
        cloud=instance("aws.compute", region="eu-west-1", admin_ranges=["192.0.2.0/24"]),
        box=instance("compute.machines", {"compute": "cloud"}),
    )
    units = {item.unit.unit_type for item in rewritten(project.folder).values()}
    assert units >= {"dns.sandbox-zone", "acme.certificate.sandbox", "compute.sandbox"}
    assert not [unit for unit in units if re.match(r"aws\.|dns\.route53|.*\.order", unit)]


def test_a_registry_is_substituted_so_that_nothing_is_pushed(project):
    project.write(
        {"format": 2},
        registry=instance("image.registry", prefix="ghcr.io/a", user="u", password={"secret": "p"}),
        code=instance("image.build", {"registry": "registry"}),
    )
    instances = rewritten(project.folder)
    assert dict(instances["registry"].args) == {}
    assert instances["code"].args.images == str(SANDBOX.images)


def test_real_servers_are_refused():
    with pytest.raises(Invalid, match=r"'control-1' outputs a real ssh\.server"):
        rewritten(REPOSITORY / "examples" / "servers")
