"""The logic of programs, through the testing API."""

import pytest

from stackwire import UNKNOWN, GraphError, StackwireError
from stackwire.k8s import (
    ConfigMapUnit,
    ExistingClusterUnit,
    HttpRouteUnit,
    ServiceUnit,
    WorkloadUnit,
)
from stackwire_engine.testing import simulate


@pytest.fixture(scope="module")
def offline():
    return simulate(ExistingClusterUnit).outputs.cluster


def workload(offline, wires=None, **args):
    inputs = WorkloadUnit.Inputs(cluster=offline, **wires or {})
    return simulate(WorkloadUnit, WorkloadUnit.Args(**{"image": "x"} | args), inputs, id="web")


def container(simulation):
    return simulation.objects["Deployment default/web"]["spec"]["template"]["spec"]["containers"][0]


def test_entities_flow_on_and_late_fields_are_unknown(offline):
    web = workload(offline, ports={"http": 80}).outputs.workload
    service = simulate(
        ServiceUnit, ServiceUnit.Args(type="NodePort"), ServiceUnit.Inputs(workload=[web])
    ).outputs.service
    assert (service.cluster_ip, service.ports["http"].node_port, service.ports["http"].port) == (
        UNKNOWN,
        UNKNOWN,
        80,
    )
    route = simulate(
        HttpRouteUnit,
        HttpRouteUnit.Args(hosts=["a.test", "*.b.test"]),
        HttpRouteUnit.Inputs(service=service),
    )
    assert route.status == {"urls": ["http://a.test/"]}


def test_an_impossible_fixture_is_refused_with_all_its_faults(offline):
    with pytest.raises(GraphError) as caught:
        workload(offline, image=None, mounts={"/a": "absent"})
    assert len(caught.value.problems) == 2


@pytest.mark.parametrize(
    ("security", "context"),
    [
        ({}, {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["NET_RAW"]}}),
        ({"privileged": True}, {"privileged": True}),
        (
            {"add_capabilities": ["SYS_ADMIN", "NET_RAW"]},
            {"capabilities": {"add": ["SYS_ADMIN", "NET_RAW"]}},
        ),
    ],
)
def test_hardening_gives_way_to_what_is_asked_for(offline, security, context):
    assert container(workload(offline, security=security))["securityContext"] == context


def test_a_volume_that_only_an_init_container_mounts_is_kept(offline):
    config = simulate(ConfigMapUnit, inputs=ConfigMapUnit.Inputs(cluster=offline)).outputs.config
    made = workload(
        offline,
        {"config": {"c": config}},
        init_containers={"i": {"image": "x", "mounts": {"/c": "c"}}},
    )
    assert made.objects["Deployment default/web"]["spec"]["template"]["spec"]["volumes"] == [
        {"name": "c", "configMap": {"name": "test"}}
    ]


@pytest.mark.parametrize(
    ("namespace", "key", "words"),
    [("default", "mod", "Did you mean 'mode'"), ("other", "mode", "in the namespace other")],
)
def test_config_that_a_pod_could_never_read_is_refused(offline, namespace, key, words):
    args = ConfigMapUnit.Args(data={"mode": "x"}, namespace=namespace)
    config = simulate(ConfigMapUnit, args, ConfigMapUnit.Inputs(cluster=offline)).outputs.config
    with pytest.raises(StackwireError, match=words):
        workload(offline, {"config": {"c": config}}, env={"A": {"config": "c", "key": key}})
