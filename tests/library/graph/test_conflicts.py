"""What `check` finds by comparing instances."""

import pytest
import yaml

from stackwire import load
from stackwire.graph.model import review_of
from tests.support.project import instance, placed, web

BASE = {
    "cluster": instance("k8s.existing-cluster"),
    "far": instance("k8s.existing-cluster", context="far"),
    "space": placed("k8s.namespace"),
    "zone": instance("dns.route53-zone", name="example.com"),
    "backend": web(service={}),
    "edge": placed("traefik.controller", addresses=["a.example.net"], crds="existing"),
    "edge-2": placed("traefik.controller", addresses=["b.example.net"], crds="existing"),
    "outside": instance("net.endpoint", address="c.example.net"),
}
HOST = "www.example.com"


def errors(project, top=None, **instances):
    project.write({"format": 2} | (top or {}), **BASE | instances)
    return [problem.cause for problem in review_of(load(project.folder)).errors]


def routed(inputs=None, **route):
    return web(inputs=inputs, route={"hosts": [HOST]} | route)


def route(**args):
    return instance("k8s.http-route", {"service": "backend"}, **{"hosts": [HOST]} | args)


def record(record_type, value, name="www"):
    return instance("dns.record", {"zone": "zone"}, name=name, type=record_type, values=[value])


def tcp(entry_point):
    return instance("k8s.tcp-route", {"service": "backend"}, entry_point=entry_point)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (routed(), routed()),
        (routed(path="/api"), route(paths={"/api/": "service", "/b": "service"})),
        (routed({"namespace": "space"}), route(hosts=["example.com", HOST])),
        (routed(hosts=[]), route(hosts=[])),
        (routed({"gateway": "edge"}), routed({"gateway": "edge"}, via="ingress")),
        (placed("apps.web-app", image="a", ports=[80], route={"hosts": [HOST]}), route()),
        (tcp("db"), tcp("db")),
        (record("CNAME", "a.example.net"), record("CNAME", "b.example.net", HOST)),
        (record("CNAME", "a.example.net"), record("CNAME", "b.example.net", None)),
        (record("A", "192.0.2.1"), record("A", "192.0.2.2")),
        (record("CNAME", "a.example.net"), record("TXT", "text")),
        (record("CNAME", "a.example.net"), routed({"zones": ["zone"]})),
        (
            instance("dns.record", {"zone": "zone", "endpoints": ["outside"]}, name="www"),
            routed({"zones": ["zone"], "gateway": "edge"}),
        ),
        (
            routed({"zones": ["zone"], "gateway": "edge"}),
            routed({"zones": ["zone"], "gateway": "edge-2"}, path="/b"),
        ),
    ],
)
def test_two_instances_for_one_route_or_name_conflict(project, first, second):
    found = errors(project, first=first, www=second)
    assert found
    assert all("first" in cause and "www" in cause for cause in found)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (routed(), routed(path="/api")),
        (routed(), route(paths={"/": {"type": "Exact"}})),
        (routed(), routed(hosts=["*.example.com"])),
        (routed(), routed({"cluster": "far"})),
        (routed(), routed(tls_secret="tls")),
        (routed(ingress_class="inner"), routed(ingress_class="outer")),
        (routed(), routed(annotations={"nginx.ingress.kubernetes.io/canary": "true"})),
        (routed(hosts=["${{ vars.a }}"]), routed(hosts=["${{ vars.b }}"])),
        (routed(path="${{ vars.a }}"), routed(path="${{ vars.b }}")),
        (tcp("db"), tcp("mail")),
        (record("TXT", "a"), record("TXT", "b")),
        (record("A", "192.0.2.1"), routed({"zones": ["zone"]})),
        (
            routed({"zones": ["zone"], "gateway": "edge"}),
            routed({"zones": ["zone"], "gateway": "edge"}, path="/b"),
        ),
    ],
)
def test_routes_and_records_that_can_coexist_do_not(project, first, second):
    assert errors(project, {"vars": {"a": None, "b": None}}, first=first, second=second) == []


def test_a_conflict_fails_check_and_a_run_but_the_graph_still_opens(project):
    project.write(cluster=BASE["cluster"], a=routed(), b=routed())
    for command in ("check", "preview"):
        assert f"'a' also routes the path / of {HOST}" in project(command, status=2).err
    project("status")


@pytest.mark.parametrize(
    "where", [{"inputs": {"namespace": "space"}}, {"namespace": "space"}], ids=["wired", "named"]
)
@pytest.mark.parametrize(
    ("unit", "args", "port"),
    [
        ("k8s.secret", {}, "config"),
        ("k8s.secret", {}, "pull_secrets"),
        ("k8s.config-map", {}, "config"),
        ("k8s.existing-secret", {}, "config"),
        ("k8s.volume", {"size": "1Gi"}, "volumes"),
    ],
)
def test_what_a_pod_reads_must_be_in_its_namespace(project, where, unit, args, port):
    inputs = {"cluster": "cluster", port: ["source"]}
    source = instance(unit, **{"inputs": {"cluster": "cluster"}} | where | args)
    [cause] = errors(project, source=source, web=web(inputs=inputs))
    assert "'source' is in the namespace space, and is needed in default" in cause
    assert errors(project, source=source, web=web(inputs=inputs, namespace="space")) == []
    open_namespace = web(inputs=inputs, namespace="${{ vars.a }}")
    assert errors(project, {"vars": {"a": None}}, source=source, web=open_namespace) == []


def test_a_folder_gives_a_config_map_its_files(project):
    project.put("conf/a.conf", "one")
    project.put("conf/b.conf", "two")
    project.put("conf/.gitkeep", "")

    def write(key):
        project.write(
            cluster=BASE["cluster"],
            settings=placed("k8s.config-map", files={"conf": "conf"}),
            web=web(inputs={"config": ["settings"]}, env={"A": {"config": "settings", "key": key}}),
        )

    write("a.conf")
    project("check")
    config_map, _ = yaml.safe_load_all(project("render").out)
    assert config_map["data"] == {"a.conf": "one", "b.conf": "two"}
    write("conf")
    assert "has no key 'conf'" in project("check", status=2).err


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("conf/inner/a", "", "nested folder"),
        ("conf/a b", "", "not a valid ConfigMap key"),
        ("conf/taken", "", "'taken' has two values"),
        ("conf/.hidden", "", "has no files"),
        pytest.param("conf/a", "x" * 2**21, "1 MiB", id="large"),
        ("other", "", "cannot be read"),
    ],
)
def test_files_that_fit_no_config_map_are_refused(project, file, content, words):
    project.put(file, content)
    settings = placed("k8s.config-map", data={"taken": "a"}, files={"conf": "conf"})
    [cause] = errors(project, settings=settings)
    assert words in cause


TWO_PORTS = {"ports": {"http": 80, "admin": 81}}
SPLIT = {"paths": {"/": {"to": {"service": 1, "other": 1}}}}


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        (web(ports={}, service={}), "has no ports"),
        (web(ports={}, route={}), "has no ports"),
        (web(service={"ports": ["htp"]}), "no container has a port named 'htp'"),
        (web(route={}, **TWO_PORTS), "has several TCP ports"),
        (route(port=81), "has no TCP port 81"),
        (instance("k8s.service", {"workload": ["backend"]}, ports=["web"]), "port named 'web'"),
        (
            web(inputs={"services": ["backend"]}, env={"A": {"service": "backend", "port": 81}}),
            "has no port 81",
        ),
        (
            web(
                inputs={"services": ["backend"], "cluster": "far"},
                env={"A": {"service": "backend"}},
            ),
            "in another cluster",
        ),
        (
            instance(
                "k8s.http-route", {"service": "backend", "backends": {"other": "backend"}}, **SPLIT
            ),
            "cannot split",
        ),
        (routed({"gateway": "edge"}, tls="terminate"), "has no certificate"),
        (routed({"gateway": "edge"}, ingress_class="a"), "only to an Ingress"),
        (routed({"zones": ["zone"]}, hosts=["example.org"]), "example.org is not in any"),
        (record("CNAME", "a.example.net", "@"), "zone apex"),
        (
            instance(
                "k8s.tcp-route", {"service": "backend", "controller": "edge"}, entry_point="a"
            ),
            "no entry point 'a'",
        ),
    ],
)
def test_what_a_program_would_refuse_is_found_in_the_file(project, subject, words):
    [cause] = errors(project, subject=subject)
    assert words in cause


def test_a_port_that_waits_for_a_var_is_not_judged(project):
    subject = web(ports={"http": "${{ vars.a }}"}, route={"port": 8080})
    assert errors(project, {"vars": {"a": None}}, subject=subject) == []


def test_clusters_that_wait_for_vars_are_not_taken_to_be_one(project):
    clusters = {
        name: instance("k8s.existing-cluster", context=f"${{{{ vars.{name} }}}}") for name in "ab"
    }
    routes = {f"on-{name}": routed({"cluster": name}) for name in clusters}
    assert errors(project, {"vars": {"a": None, "b": None}}, **clusters, **routes) == []


def test_openshift_gives_each_route_without_hosts_a_host_of_its_own(project):
    hostless = routed(hosts=[], via="openshift")
    assert errors(project, a=hostless, b=hostless) == []
