"""`simulate` takes composites, releases and whole graphs."""

from secrets import token_hex

import pytest

from stackwire import UNKNOWN, GraphError, StackwireError, load
from stackwire.apps import WebAppUnit
from stackwire.k8s import ExistingClusterUnit, HelmReleaseUnit, WorkloadUnit
from stackwire_engine.testing import simulate
from tests.support.project import REPOSITORY, instance, placed

CLUSTER = instance("k8s.existing-cluster")


@pytest.fixture(scope="module")
def offline():
    return simulate(ExistingClusterUnit).outputs.cluster


def test_a_composite_gives_its_childrens_objects_and_its_own_outputs(offline):
    args = WebAppUnit.Args(image="x", ports={"http": 80}, route={"hosts": ["shop.test"]})
    shop = simulate(WebAppUnit, args, WebAppUnit.Inputs(cluster=offline), id="shop")
    assert list(shop.objects) == [
        f"{kind} default/shop" for kind in ("Deployment", "Service", "Ingress")
    ]
    assert (str(shop.outputs.urls[0]), shop.outputs.service.cluster_ip) == (
        "http://shop.test/",
        UNKNOWN,
    )
    assert shop.status["route"] == {"urls": ["http://shop.test/"]}


@pytest.mark.cluster
def test_a_release_gives_its_charts_objects(offline, project):
    project.put("chart/Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0}")
    template = (
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {w: '{{ .Values.w }}'}}"
    )
    project.put("chart/templates/a.yaml", template)
    args = HelmReleaseUnit.Args(path="chart", values={"w": "word"})
    inputs = HelmReleaseUnit.Inputs(cluster=offline)
    made = simulate(HelmReleaseUnit, args, inputs, folder=project.folder)
    assert made.objects["ConfigMap default/a"]["data"] == {"w": "word"}


def test_a_graph_gives_all_its_objects_and_each_instances_outputs():
    made = simulate(load(REPOSITORY / "examples/hello"))
    assert made.objects["Deployment default/web"]["spec"]["replicas"] == 2
    assert str(made.outputs["site"].urls[0]) == "http://hello.localhost/"


def test_a_graph_needs_no_secret_and_names_the_instance_that_fails(project):
    keys = placed("k8s.secret", data={"token": {"secret": "not-set"}})
    made = simulate(load(project.write(cluster=CLUSTER, keys=keys).folder))
    assert list(made.objects["Secret default/keys"]["data"]) == ["token"]
    project.write(cluster=CLUSTER, db=placed("k8s.existing-service"))
    with pytest.raises(StackwireError, match=r"db: .*Service db .* without a cluster"):
        simulate(load(project.folder))


def test_what_only_check_finds_is_refused_too(offline, project):
    args = {"image": "x", "kind": "CronJob", "job": {"schedule": "99 * * * *"}}
    with pytest.raises(GraphError, match="99"):
        simulate(WorkloadUnit, WorkloadUnit.Args(**args), WorkloadUnit.Inputs(cluster=offline))
    with pytest.raises(GraphError, match="99"):
        simulate(load(project.write(cluster=CLUSTER, job=placed("k8s.workload", **args)).folder))


def test_objects_of_one_name_are_all_there(project):
    same = placed("k8s.config-map", name="same")
    made = simulate(load(project.write(cluster=CLUSTER, a=same, b=same).folder))
    assert list(made.objects) == ["ConfigMap default/same", "ConfigMap default/same of b"]


CARELESS = """
import pulumi, stackwire
from stackwire_units import kit
class U(stackwire.Unit, type="own.careless"): ...
def program(ctx):
    BODY
"""


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("ctx.status('url', f'http://{pulumi.Output.from_input(1)}')", "when_known"),
        ("kit.check_sum", r'careless_\w+.py", line 6'),
    ],
)
def test_an_authors_slip_is_named(project, body, said):
    module = f"careless_{token_hex(4)}.py"
    project.put(module, CARELESS.replace("BODY", body))
    project.write({"modules": [module]}, it=instance("own.careless"))
    with pytest.raises(StackwireError, match=said):
        simulate(load(project.folder))
