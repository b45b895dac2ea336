from xml.etree import ElementTree

import pytest
import yaml

from harness.polling import eventually
from tests.support.project import REPOSITORY, SERVE, instance, placed, web


@pytest.mark.node
@pytest.mark.heavy("examples")
def test_a_web_app_is_three_instances_that_are_skipped_as_any_is(app, cluster):
    def shop(greeting):
        route = {"hosts": [f"{app.namespace}.localhost"]}
        return placed(
            "apps.web-app",
            image="busybox:stable",
            command=SERVE,
            ports={"http": 8080},
            env={"GREETING": greeting},
            termination_grace=0,
            route=route,
        )

    client = web(inputs={"services": ["shop"]}, replicas=0, env={"SHOP": {"service": "shop"}})
    assert list(app.write(shop=shop("one"), client=client).run("--only=shop").changed) == [
        "cluster",
        "shop/workload",
        "shop/service",
        "shop/route",
    ]
    eventually(lambda: cluster.page(f"{app.namespace}.localhost") == "one")
    assert app.write(shop=shop("two"), client=client).run().changed == {
        "shop/workload": "update",
        "client": "create",
    }
    assert app("terminal", "shop", "--", "hostname").out.startswith("shop-")
    assert app.outputs()["shop"]["service"]["name"] == "shop"
    app("rename", "shop", "store")
    assert app.run("--prune").changed == {}


@pytest.mark.heavy("infinispan")
def test_infinispan_exposes_itself_and_its_sites_and_prunes_them_when_they_are_off(
    app, public_data
):
    def deploy(wires=None, **args):
        cluster = app.cluster_instance(quirks={"runs_pods": False})
        keys = placed("k8s.secret", generated={"keystore.p12": 8, "password": 8})
        cache = placed(
            "apps.infinispan",
            wires,
            replicas=0,
            server_patch={"spec": {"minReadySeconds": 1}},
            **args,
        )
        app.write(
            cluster=cluster,
            cert=placed("k8s.certificate", hosts=["a.example.com"]),
            keys=keys,
            cache=cache,
        ).run("--prune")
        services = {name: app.get("service", name)["spec"] for name in app.names("services")}
        return {
            name: (
                spec["clusterIP"] if spec["clusterIP"] == "None" else spec["type"],
                [each["port"] for each in spec["ports"]],
            )
            for name, spec in services.items()
        }

    def configuration():
        return ElementTree.fromstring(
            app.get("configmap", "cache-config")["data"]["infinispan.xml"]
        )

    always = {
        "cache": ("ClusterIP", [11222]),
        "cache-ping": ("None", [8888]),
        "cache-admin": ("None", [11223]),
    }
    sites = {"local": "lon", "remote": {"nyc": "nyc.example.com:7900"}}
    assert deploy(
        jmx=True,
        expose={"type": "NodePort"},
        sites=sites | {"expose": {"type": "LoadBalancer", "port": 7901}},
    ) == always | {
        "cache-admin": ("None", [11223, 9999]),
        "cache-external": ("NodePort", [11222]),
        "cache-site": ("ClusterIP", [7900]),
        "cache-site-external": ("LoadBalancer", [7901]),
    }
    assert app.get("service", "cache-ping")["spec"]["publishNotReadyAddresses"]
    assert (
        configuration().find(".//{*}TUNNEL").get("gossip_router_hosts")
        == "cache-site[7900],nyc.example.com[7900]"
    )

    routed = {
        "expose": {"type": "route", "host": "a.example.com"},
        "sites": sites | {"expose": {"type": "route", "host": "b.example.com"}},
    }
    assert deploy({"certificate": "cert", "site_keys": "keys"}, **routed) == always | {
        "cache-site": ("ClusterIP", [7900])
    }
    assert app.names("ingressroutetcps") == ["cache-external-route", "cache-site-external-route"]
    assert len(configuration().findall(".//{*}keystore")) == 2

    assert deploy(expose=routed["expose"]) == always
    assert app.names("ingressroutetcps,deployments,ingresses") == ["cache-external-route"]
    assert configuration().find(".//{*}TUNNEL") is None


@pytest.mark.node
@pytest.mark.heavy("examples")
def test_the_three_tier_example(cluster, project):
    (project.folder / "graph.yaml").write_text(
        (REPOSITORY / "examples/three-tier/graph.yaml").read_text()
    )
    project.run("--sandbox")
    eventually(
        lambda: cluster.page("visits.localhost", "/cgi-bin/index").startswith("Visit number")
    )
    numbers = [
        int(cluster.page("visits.localhost", "/cgi-bin/index").split()[-1]) for _ in range(2)
    ]
    assert numbers[1] == numbers[0] + 1
    project.destroy("--sandbox")


@pytest.mark.parametrize(("apis", "group"), [(["ingress"], 0), (["ingress", "openshift"], None)])
def test_infinispan_leaves_the_group_of_its_volume_to_openshift(project, apis, group):
    project.write(
        cluster=instance("k8s.existing-cluster", routing_apis=apis),
        cache=placed("apps.infinispan", storage={"size": "1Gi"}),
    )
    [servers] = (
        each
        for each in yaml.safe_load_all(project("render").out)
        if each and each["kind"] == "StatefulSet"
    )
    assert servers["spec"]["template"]["spec"]["securityContext"].get("fsGroup") == group
