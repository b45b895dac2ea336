import json
import sys
from base64 import b64decode

import pytest

from harness.polling import eventually
from stackwire_units.k8s.existing_cluster import node_endpoints
from tests.support.project import web

PRIVATE = ["100.64.0.1", "169.254.0.1", "172.17.0.2", "fd00::1"]


def node(**addresses):
    return {
        "status": {
            "addresses": [
                {"type": kind, "address": each} for kind, all in addresses.items() for each in all
            ]
        }
    }


@pytest.mark.parametrize(
    ("policy", "hosts"),
    [
        ("never", ["8.8.8.8", "2606:4700::1"]),
        ("public", ["8.8.8.8", "9.9.9.9", "2606:4700::1"]),
        ("always", ["8.8.8.8", "9.9.9.9", *PRIVATE[:3], "2606:4700::1", PRIVATE[3]]),
    ],
)
def test_node_addresses_follow_the_policy(policy, hosts):
    nodes = [
        node(InternalIP=PRIVATE, Hostname=["n"]),
        node(InternalIP=["9.9.9.9"], ExternalIP=["2606:4700::1", "8.8.8.8"]),
    ]
    endpoints = node_endpoints(nodes, policy, None)
    assert [each.host for each in endpoints] == hosts
    assert {each.host for each in endpoints if each.visibility == "public"}.isdisjoint(PRIVATE)


def account_token(app, name, role="admin"):
    app.kubectl("create", "serviceaccount", name)
    app.kubectl(
        "create",
        "rolebinding",
        name,
        f"--clusterrole={role}",
        f"--serviceaccount={app.namespace}:{name}",
    )
    return app.kubectl("create", "token", name).strip()


def test_detects_the_cluster_and_offers_kubectl(own_app):
    corefile = ".:53 {\n  kubernetes corp.internal in-addr.arpa {\n  }\n}"
    own_app.cluster.kubectl(
        "-nkube-system", "create", "configmap", "coredns", f"--from-literal=Corefile={corefile}"
    )
    quirks = {"fallback_api_access": "192.0.2.9:6443", "external_service_type": "LoadBalancer"}
    own_app.write(cluster=own_app.cluster_instance(external_ips=["192.0.2.7"], quirks=quirks)).run()
    outputs = own_app.outputs()["cluster"]
    found = outputs["cluster"]
    assert found["id"] == own_app.uid("namespace", "kube-system")
    assert (found["version"][:6], found["dns_domain"]) == ("v1.34.", "corp.internal")
    assert "ingress" in found["routing_apis"]
    assert found["quirks"]["external_service_type"] == "LoadBalancer"
    assert [each["host"] for each in outputs["endpoints"]] == ["192.0.2.7"]
    assert [(each["host"], each["port"]) for each in outputs["api_endpoints"]] == [
        ("127.0.0.1", own_app.cluster.ports["api"]),
        ("192.0.2.9", 6443),
    ]
    assert own_app("status", "--json").steps["cluster"]["status"]["version"] == found["version"]
    shown = own_app(
        "terminal", "cluster", "--", "kubectl", "config", "view", "-ojsonpath={..namespace}"
    )
    assert shown.out == own_app.namespace


@pytest.mark.heavy("clusters")
def test_a_kubeconfig_with_relative_paths_works_from_any_folder(app, cluster, tmp_path):
    config = cluster.config()
    settings = config["clusters"][0]["cluster"]
    (tmp_path / "ca.pem").write_bytes(b64decode(settings.pop("certificate-authority-data")))
    settings["certificate-authority"] = "ca.pem"
    (tmp_path / "config").write_text(json.dumps(config))
    app.write(cluster=app.cluster_instance(kubeconfig=None), a=app.objects(app.config_map("a")))
    app.run(env={"KUBECONFIG": str(tmp_path / "config")}, cwd="/")
    assert app.names() == ["a"]


@pytest.mark.heavy("clusters")
def test_a_user_confined_to_a_namespace_can_deploy_and_is_told_what_was_not_seen(app, cluster):
    config = json.dumps(cluster.config({"token": account_token(app, "confined")}))
    app.write()("secret set", "kubeconfig", stdin=config)
    app.write(cluster=app.cluster_instance(kubeconfig={"secret": "kubeconfig"}), web=web())
    warnings = " ".join(app.run().steps["cluster"]["warnings"])
    assert "not allowed to read the kube-system" in warnings
    assert "not allowed to read the cluster's nodes" in warnings
    assert app.names() == ["web"]
    assert app.run().changed == {}


@pytest.mark.heavy("clusters")
def test_credentials_are_read_afresh_and_new_ones_rerun_nothing(app, cluster):
    (app.folder / "plugin.py").write_text(
        "import json, pathlib, sys\n"
        "status = {'token': pathlib.Path(sys.argv[1]).read_text()}\n"
        "version = 'client.authentication.k8s.io/v1'\n"
        "print(json.dumps({'apiVersion': version, 'kind': 'ExecCredential', 'status': status}))"
    )
    token = app.folder / "token"
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": [str(app.folder / "plugin.py"), str(token)],
        "interactiveMode": "Never",
    }
    (app.folder / "config").write_text(json.dumps(cluster.config({"exec": plugin})))
    token.write_text(account_token(app, "first"))
    app.write(
        cluster=app.cluster_instance(kubeconfig="config"), a=app.objects(app.config_map("a"))
    ).run()

    app.kubectl("delete", "serviceaccount", "first")
    refused = eventually(lambda: (result := app.run(status=None)).status and result)
    assert "does not accept the credentials" in refused.steps["cluster"]["reason"]
    token.write_text(account_token(app, "second"))
    assert app.run().changed == {}

    (app.folder / "config").write_text(
        json.dumps(cluster.config({"token": account_token(app, "third")}))
    )
    app.kubectl("delete", "serviceaccount", "second")
    assert app.run().changed == {}
    app("drift")
    app.destroy()
    assert app.names() == []


@pytest.mark.heavy("clusters")
def test_another_cluster_is_refused_until_it_is_accepted_as_rebuilt(app, spare_app, cluster, spare):
    config = app.folder / "config"
    config.write_text(json.dumps(cluster.config()))
    spare.kubectl("create", "namespace", app.namespace)
    app.write(
        cluster=app.cluster_instance(kubeconfig="config"), a=app.objects(app.config_map("a"))
    ).run()
    config.write_text(json.dumps(spare.config()))
    for refused in (app.run(status=1), app.destroy(status=1), app("drift", status=1)):
        assert app.uid("namespace", "kube-system") in refused.err
        assert spare_app.uid("namespace", "kube-system") in refused.err
        assert "--accept-rebuilt" in refused.err
    assert "configmap/a" not in spare.kubectl("-n", app.namespace, "get", "configmaps", "-oname")
    assert app.run("--accept-rebuilt").changed == {"cluster": "update", "a": "update"}
    assert "configmap/a" in spare.kubectl("-n", app.namespace, "get", "configmaps", "-oname")
    assert app.run().changed == {}
    assert app.names() == ["a"]


@pytest.mark.heavy("clusters")
def test_rewiring_to_another_cluster_moves_the_objects(app, spare):
    spare.kubectl("create", "namespace", app.namespace)
    settings = app.objects(app.config_map("a"))
    app.write(a=settings).run()
    other = app.cluster_instance(kubeconfig=spare.kubeconfig)
    app.write(cluster=None, other=other, a=settings | {"inputs": {"cluster": "other"}})
    assert app.run("--prune").changed == {"other": "create", "a": "update", "cluster": "delete"}
    assert app.names() == []
    assert "configmap/a" in spare.kubectl("-n", app.namespace, "get", "configmaps", "-oname")
