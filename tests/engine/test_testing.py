"""`simulate` takes composites, releases and whole graphs."""

import pytest

from stackwire import UNKNOWN, StackwireError, load
from stackwire.apps import WebAppUnit
from stackwire.k8s import ExistingClusterUnit, HelmReleaseUnit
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
    with pytest.raises(StackwireError, match="db: only the cluster can tell"):
        simulate(load(project.folder))
