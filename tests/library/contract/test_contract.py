import pytest
from pydantic import ValidationError

import stackwire
from stackwire import (
    UNKNOWN,
    Entity,
    GraphBuilder,
    GraphError,
    Invalid,
    Late,
    Secret,
    Unit,
    Wire,
    load,
    when_known,
)
from stackwire.k8s import (
    Deployment,
    ExistingClusterUnit,
    ExposableWorkload,
    HttpRouteUnit,
    ServiceUnit,
    WorkloadUnit,
)
from stackwire.kit.quantity import canonical_quantity
from stackwire.net import L3Endpoint, L4Endpoint, L7Endpoint
from stackwire.values.tree import from_tree, to_tree
from tests.support.project import REPOSITORY, SERVE


class Database(Entity, type="test.database"):
    name: str
    port: Late[int]


class Shapes(Unit, type="test.shapes"):
    class Inputs(stackwire.Inputs):
        one: ExposableWorkload
        maybe: L7Endpoint | None
        many: list[L3Endpoint]
        named: dict[str, L4Endpoint]

    class Outputs(stackwire.Outputs):
        deployment: Deployment
        endpoint: L4Endpoint
        endpoints: list[L4Endpoint]


@pytest.mark.parametrize(
    ("output", "fits"),
    [("deployment", {"one"}), ("endpoint", {"many", "named"}), ("endpoints", {"many"})],
)
def test_an_output_fits_inputs_of_its_class_or_a_base(output, fits):
    assert {
        name
        for name, port in Shapes.input_ports.items()
        if port.accepts(Shapes.output_ports[output])
    } == fits


def test_a_port_must_carry_entities():
    with pytest.raises(TypeError, match="the port 'text' must be"):

        class Wrong(Unit, type="test.wrong"):
            class Inputs(stackwire.Inputs):
                text: str


def test_only_a_late_field_may_be_unknown():
    assert Database(name="a", port=UNKNOWN).port is UNKNOWN
    with pytest.raises(ValidationError):
        Database(name=UNKNOWN, port=1)
    with pytest.raises(ValidationError):
        Database(name="a", port="many")


def test_computing_from_an_unknown_gives_an_unknown():
    assert when_known("{}:{}".format, "a", 1) == "a:1"
    assert when_known("{}:{}".format, "a", UNKNOWN) is UNKNOWN


def test_an_entity_keeps_its_class_on_a_wire_to_a_base():
    url = L3Endpoint.parse("https://example.com/x")
    received = from_tree(
        Shapes.Inputs, {"one": Wire("a", "b"), "maybe": None, "many": to_tree([url]), "named": {}}
    )
    assert received.many == [url]


def test_a_secret_prints_as_a_mask():
    assert f"{Secret('hunter2')} {[Secret('hunter2')]}" == "[secret] [[secret]]"


@pytest.mark.parametrize(
    ("written", "kept"),
    [("0.5", "500m"), ("2000m", "2"), ("1024Mi", "1Gi"), ("1.5Gi", "1536Mi"), ("1500M", "1500M")],
)
def test_quantities_are_spelt_as_the_server_spells_them(written, kept):
    assert canonical_quantity(written) == kept


def test_the_builder_gives_what_the_file_gives():
    builder = GraphBuilder("hello")
    cluster = builder.add(
        "cluster", ExistingClusterUnit, ExistingClusterUnit.Args(context="my-cluster")
    )
    args = WorkloadUnit.Args(
        image="busybox:stable",
        command=SERVE,
        replicas=2,
        ports={"http": 8080},
        env={"GREETING": "hello"},
    )
    web = builder.add("web", WorkloadUnit, args, WorkloadUnit.Inputs(cluster=cluster.cluster))
    service = builder.add(
        "web-service", ServiceUnit, inputs=ServiceUnit.Inputs(workload=[web.workload])
    )
    builder.add(
        "site",
        HttpRouteUnit,
        HttpRouteUnit.Args(hosts=["hello.localhost"]),
        HttpRouteUnit.Inputs(service=service.service),
    )
    assert builder.build().instances == load(REPOSITORY / "examples/hello").instances


def test_the_builder_checks_wires_and_holds_no_secret():
    builder = GraphBuilder("g")
    builder.add(
        "service",
        ServiceUnit,
        inputs=ServiceUnit.Inputs(workload=[builder.add("cluster", ExistingClusterUnit).cluster]),
    )
    with pytest.raises(GraphError, match="but 'cluster' gives"):
        builder.build()
    with pytest.raises(Invalid, match="only references to secrets"):
        builder.add("web", WorkloadUnit, WorkloadUnit.Args(image="x", env={"A": Secret("hunter2")}))
