"""What an import makes of particular inputs. None of this needs a cluster."""

import re
from pathlib import Path

import pytest
import yaml

from stackwire import load
from tests.support.project import manifest, stackwire

OPERATOR = Path(__file__).with_name("operator.yaml").read_text().replace("NAMESPACE", "ops")


def workload(name, kind="Deployment", hook=None, **container):
    pod = {"containers": [{"name": name, "image": "a:1", **container}]}
    spec = {"template": {"metadata": {"labels": {"app": name}}, "spec": pod}}
    if kind == "Job":
        pod["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": {"app": name}}
    made = manifest("batch/v1" if kind == "Job" else "apps/v1", kind, name, spec=spec)
    if hook:
        made["metadata"]["annotations"] = {"helm.sh/hook": hook}
    return made


def service(name):
    return manifest(
        "v1", "Service", name, spec={"selector": {"app": name}, "ports": [{"port": 80}]}
    )


@pytest.fixture
def imported(tmp_path):
    def run(*objects, flags=()):
        text = objects[0] if isinstance(objects[0], str) else yaml.safe_dump_all(objects)
        said = stackwire("import", "-", "-o", tmp_path / "out", *flags, stdin=text).out
        return said, load(tmp_path / "out")

    return run


def sources(graph, name):
    return {wire.instance for wire in graph.instances[name].wires()} - {"cluster"}


def test_no_hook_runs_at_the_wrong_moment(imported):
    hooks = {"migrate": "pre-install,pre-upgrade", "greet": "post-install"}
    hooks |= {"clean-up": "pre-delete", "convert": "pre-upgrade", "probe": "test"}
    said, graph = imported(workload("web"), *(workload(name, "Job", hooks[name]) for name in hooks))
    assert list(graph.dag.edges(["migrate", "web"])) == [("migrate", "web"), ("web", "greet")]
    assert set(graph.instances) == {"cluster", "web", "migrate", "greet"}
    assert re.search("Job clean-up: skipped.*pre-delete", said)


@pytest.mark.parametrize("flags", [(), ["--separate"]])
def test_a_workload_comes_with_its_governing_service_and_after_its_grants(imported, flags):
    _, graph = imported(OPERATOR, flags=flags)
    assert graph.instances["quorum"].args.service.name == "peers"
    assert {"ops-gadgets", "quorum"} < sources(graph, "controller")
    assert "crds" in sources(graph, "first") & sources(graph, "quorum")


def test_an_only_service_and_route_are_inline_unless_asked(imported, tmp_path):
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    rules = [{"host": "a.example.com", "http": {"paths": paths}}]
    route = manifest("networking.k8s.io/v1", "Ingress", "web", spec={"rules": rules})
    _, graph = imported(workload("web"), service("web"), route)
    assert graph.instances["web"].args.route.hosts == ["a.example.com"]
    graph.path.unlink()
    _, graph = imported(workload("web"), service("web"), route, flags=["--separate"])
    assert list(graph.instances) == ["cluster", "web", "web-service", "web-route"]


def test_services_are_found_in_commands_and_config_maps_and_a_cycle_is_not_waited_for(imported):
    config = manifest(
        "v1", "ConfigMap", "conf", data={"app.ini": "[db]\nhost = db\nname = cache\n"}
    )
    callers = [
        workload("a", args=["--peer=http://b/v1"], envFrom=[{"configMapRef": {"name": "conf"}}]),
        workload("b", command=["sh", "-c", "until nc -z a 80; do sleep 1; done; run example/db:1"]),
    ]
    names = ("a", "b", "db", "cache")
    said, graph = imported(
        config, *callers, workload("db"), workload("cache"), *map(service, names)
    )
    assert (sources(graph, "a"), sources(graph, "b")) == ({"b", "db", "conf"}, set())
    assert not graph.instances["b"].args.wait
    assert re.search("Deployment b: .*Service a.*cycle", said)


def test_a_token_follows_its_account_and_no_hook_waits_for_pods_that_wait_for_it(imported):
    token = manifest("v1", "Secret", "token", type="kubernetes.io/service-account-token")
    token["metadata"]["annotations"] = {"kubernetes.io/service-account.name": "robot"}
    web = workload("web", args=["--self=http://spare:80"])
    web["metadata"]["annotations"] = {"argocd.argoproj.io/sync-wave": "2"}
    api = workload("api")
    api["spec"]["template"]["metadata"]["namespace"] = "shop"
    api["spec"]["template"]["spec"]["initContainers"] = [{"name": "migrated", "image": "a:1"}]
    spare = service("web") | {"metadata": {"name": "spare"}}
    said, graph = imported(
        *(token, manifest("v1", "ServiceAccount", "robot"), web, service("web"), spare, api),
        workload("migrate", "Job", "post-install"),
    )
    assert sources(graph, "token") == {"robot"}
    assert graph.instances["web"].args.wait
    assert not graph.instances["api"].args.wait
    assert not graph.instances["api"].args.patch
    assert re.search("Deployment web: .*sync waves.*`after`", said)


def test_what_is_given_twice_counts_as_kubectl_has_it(imported):
    env = [{"name": "MODE", "value": "first"}, {"name": "MODE", "value": "last"}]
    twice = yaml.safe_dump(workload("web", env=env)).replace(
        "  name: web\ns", "  name: web\n  labels: {a: x, a: z}\ns"
    )
    said, graph = imported(twice)
    assert graph.instances["web"].args.env == {"MODE": "last"}
    assert graph.instances["web"].args.labels == {"a": "z"}
    assert said.count("the last value") == 2


def test_an_edit_of_a_generated_config_map_restarts_the_pods(project):
    def pod_annotations():
        rendered = yaml.safe_load_all(stackwire("render", project.folder / "out").out)
        [web] = (each for each in rendered if each["kind"] == "Deployment")
        return web["spec"]["template"]["metadata"].get("annotations", {})

    web = workload("web")
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "a"}}]
    generator = {"name": "a", "literals": ["WORD=before"]}
    project.put("in/web.yaml", web)
    project.put(
        "in/kustomization.yaml", {"resources": ["web.yaml"], "configMapGenerator": [generator]}
    )
    stackwire("import", project.folder / "in", "-o", project.folder / "out")
    assert pod_annotations() == {}, "an adoption restarts nothing"
    file = project.folder / "out/graph.yaml"
    file.write_text(file.read_text().replace("before", "after"))
    assert list(pod_annotations()) == ["stackwire/checksum"]


def test_a_kustomization_is_built_and_a_generated_name_is_made_to_last(imported, project):
    job = workload("seed", "Job") | {"metadata": {"generateName": "seed-"}}
    assert "seed" in imported(job)[1].instances
    project.put("in/web.yaml", workload("web"))
    project.put("in/kustomization.yaml", {"resources": ["web.yaml"], "namePrefix": "my-"})
    stackwire("import", project.folder / "in", "-o", project.folder / "out")
    assert "my-web" in load(project.folder / "out").instances
    assert (
        f"Import one of them: {project.folder}/in"
        in stackwire("import", project.folder, "-o", project.folder / "x", status=2).err
    )


def test_a_patch_holds_only_what_args_cannot_say_and_check_warns_of_one_that_hides_an_arg(
    imported, tmp_path
):
    odd = workload("web", env=[{"name": "A", "value": "a"}], resizePolicy=[{"resourceName": "cpu"}])
    _, graph = imported(odd)
    [container] = graph.instances["web"].args.patch["spec"]["template"]["spec"]["containers"]
    assert container == {"name": "web", "resizePolicy": [{"resourceName": "cpu"}]}
    assert stackwire("check", graph.path, "--json").json["warnings"] == []
    document = yaml.safe_load(graph.path.read_text())
    patch = {"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}}
    document["instances"]["web"]["args"] |= {
        "kind": "StatefulSet",
        "patch": patch,
        "claims": {"data": {"size": "50Gi"}},
    }
    graph.path.write_text(yaml.safe_dump(document))
    [warning] = stackwire("check", graph.path, "--json").json["warnings"]
    assert warning["path"] == ["args", "claims"]


def test_passwords_outside_of_secrets_go_to_the_secrets_file_and_render_as_they_were(imported):
    values = {
        "DB_PASSWORD": "hunter22$x",
        "SMTP_PW": "hunter22 too",
        "URL": "postgres://me:hunter22@db/orders",
        "MADE_URL": "postgres://me:$(DB_PASSWORD)@db/orders",
        "PASSWORD_FILE": "/run/password",
    }
    env = [{"name": name, "value": value} for name, value in values.items()]
    command = ["serve", "--token", "a hunter22", "--password=hunter22 b", "--set=db.pass=hunter22"]
    probe = {"exec": {"command": ["curl", "-fsu", "me:hunter22", "localhost"]}}
    config = 'user = me\npassword = an hunter22\n{"apiKey": "hunter22"}\n' + "# more\n" * 9
    objects = [
        workload("web", env=env, command=command, livenessProbe=probe),
        workload("once", "Job", command=["sh", "-c", "PGPASSWORD=hunter22 psql; mysql -phunter22"]),
        workload("clean", command=["serve", "--token=$(TOKEN)", "--password", "--verbose"]),
        manifest("v1", "ConfigMap", "files", data={"app.ini": config, "API_TOKEN": "hunter22"}),
        manifest("a.test/v1", "Dashboard", "board", spec={"admin": {"password": "hunter22"}}),
    ]
    said, graph = imported(*objects)
    folder = graph.path.parent
    written = (file.read_text() for file in folder.rglob("*") if file.is_file())
    assert "hunter22" not in "".join([said, *written, stackwire("render", folder).out])
    assert graph.instances["clean"].args.inline_secrets == {}
    assert graph.instances["web"].args.env["MADE_URL"] == values["MADE_URL"]
    assert graph.instances["web"].args.env["PASSWORD_FILE"] == "/run/password"

    def essence(each):
        pod = each.get("spec", {}).get("template", {}).get("spec")
        return pod["containers"] if pod else each.get("data") or each["spec"]

    rendered = yaml.safe_load_all(stackwire("render", folder, "--show-secrets").out)
    assert {each["metadata"]["name"]: essence(each) for each in rendered} == {
        each["metadata"]["name"]: essence(each) for each in objects
    }


def test_passwords_in_a_compose_project_go_to_the_secrets_file(tmp_path):
    web = {
        "image": "a:${TAG}",
        "command": "serve --password=hunter22 --maps ${MAPS} --token hunter22b",
        "environment": {"SMTP_PW": "hunter22", "BILLING": "${BILLINGKEY}"},
        "healthcheck": {"test": ["CMD", "curl", "-u", "me:hunter22", "localhost"]},
        "configs": ["settings"],
    }
    project = {
        "services": {"web": web},
        "configs": {"settings": {"content": "password = hunter22"}},
    }
    (tmp_path / "compose.yaml").write_text(yaml.safe_dump(project))
    (tmp_path / ".env").write_text("TAG=1.2\nMAPS=AIzaSyhunter22Qw3rty\nBILLINGKEY=hunter22\n")
    stackwire("import", tmp_path / "compose.yaml", "-o", tmp_path / "out")
    written = (file.read_text() for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert "hunter22" not in "".join(written)
    args = load(tmp_path / "out").instances["web"].args
    assert (args.image, args.args[1]) == ("a:1.2", "--password=$(BILLING)")
    assert stackwire("secret", "get", tmp_path / "out", "web.BILLING").out == "hunter22"
