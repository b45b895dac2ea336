import json
import re
from base64 import b64decode

import pytest

from harness.polling import eventually
from tests.support.project import instance, placed, web


@pytest.mark.node
def test_the_container_sees_exactly_what_the_file_says(app):
    app.write(
        web=web(
            env="ENV",
            resources={"requests": {"cpu": "0.01"}, "limits": {"memory": "0.125Gi"}},
            probes={"readiness": {"path": "/", "period": 1}},
        )
    )
    file = app.folder / "graph.yaml"
    file.write_text(
        file.read_text().replace(
            "ENV", '{A: no, B: 1.10, C: 0644, D: 2222:22, E: "", F: 8080, G: =}'
        )
    )
    app.run()
    seen = app(
        "terminal",
        "web",
        "--",
        "sh",
        "-c",
        'echo "$A|$B|$C|$D|${E-unset}|$F|$G"; ls /var/run/secrets',
        status=1,
    )
    assert seen.out == "no|1.10|0644|2222:22||8080|=\n"
    [container] = app.get("deployment", "web")["spec"]["template"]["spec"]["containers"]
    assert container["resources"] == {"requests": {"cpu": "10m"}, "limits": {"memory": "128Mi"}}
    assert container["readinessProbe"]["httpGet"]["port"] == "http"
    app("drift")


def test_zero_replicas_are_zero(app):
    app.write(web=web(replicas=0, mount_service_account_token=True)).run()
    spec = app.get("deployment", "web")["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["automountServiceAccountToken"]) == (0, True)


@pytest.mark.node
def test_a_stuck_pod_fails_promptly_with_its_cause_and_a_fix_converges(app):
    app.write(
        image=web(image="localhost:1/absent:1", patience=1),
        crash=web(command=["sh", "-c", "echo the disk is on fire; exit 3"], patience=3),
        giant=web(resources={"requests": {"cpu": "9000"}}, patience=1),
        stateful=web(image="localhost:1/absent:1", patience=1, kind="StatefulSet"),
    )
    reasons = {name: step["reason"] for name, step in app.run(status=1).steps.items()}
    assert "cannot get the image localhost:1/absent:1" in reasons["image"]
    assert "events:" in reasons["image"]
    assert "exit code 3" in reasons["crash"]
    assert "the disk is on fire" in reasons["crash"]
    assert "Insufficient cpu" in reasons["giant"]
    app.write(image=web(), crash=web(), giant=web(), stateful=web(kind="StatefulSet")).run()
    assert app("terminal", "stateful", "--", "hostname").out == "stateful-0\n"


@pytest.mark.node
@pytest.mark.heavy("objects")
def test_pods_roll_when_a_secret_changes_and_have_logs(app):
    command = ["sh", "-c", 'echo "length ${#TOKEN}"; exec sleep 999']
    app.write(web=web(command=command, env={"TOKEN": {"env": "TOKEN"}}))
    app.run(env={"TOKEN": "first"})
    secret = app.uid("secret", "web-env")
    assert app.run(env={"TOKEN": "the second"}).steps["web"]["reason"] == "args.env.TOKEN changed"
    eventually(lambda: "length 10" in app("logs", "web", status=None).out)
    assert app.uid("secret", "web-env") == secret


def pod_of(app, name, kind="deployment"):
    return app.get(kind, name)["spec"]["template"]["spec"]


def inside(app, name, script, *flags):
    return app("terminal", name, *flags, "--", "sh", "-c", script).out.strip()


@pytest.mark.node
@pytest.mark.heavy("objects")
def test_wired_config_and_services_reach_the_containers_and_an_edit_rolls_them(app):
    def graph(mode):
        env = {
            "MODE": {"config": "settings", "key": "mode"},
            "DB": {"service": "db", "value": "{url}/index.html"},
            "DB_PORT": {"service": "db", "value": "port"},
            "MAIL": {"endpoint": "mail", "value": "host"},
            "POD": {"field": "metadata.name"},
        }
        copy = {
            "image": "busybox:stable",
            "command": ["cp", "/in/logo", "/out/"],
            "mounts": {"/in": "settings", "/out": "tmp"},
        }
        helper = {
            "image": "busybox:stable",
            "command": ["sleep", "999"],
            "env_from": ["keys"],
            "mounts": {"/a": "tmp", "/b": "tmp"},
        }
        return {
            "settings": placed("k8s.config-map", data={"mode": mode}, files={"logo": "logo.bin"}),
            "keys": placed(
                "k8s.secret", generated={"PASSWORD": 20}, data={"GIVEN": {"env": "PATH"}}
            ),
            "mail": instance("net.endpoint", address="mail.example.com:25"),
            "db": web("from the db", service={}),
            "web": web(
                inputs={"config": ["settings", "keys"], "services": ["db"], "endpoints": ["mail"]},
                env=env,
                volumes={"tmp": {"memory": True, "size": "1Mi"}},
                init_containers={"copy": copy},
                containers={"helper": helper},
            ),
        }

    (app.folder / "logo.bin").write_bytes(b"\xff\x00\xfe")
    app.write(**graph("slow")).run()
    assert (
        inside(app, "web", 'echo "$MODE $DB_PORT $MAIL"; [ "$POD" = "$(hostname)" ]')
        == "slow 8080 mail.example.com"
    )
    assert inside(app, "web", 'wget -qO- "$DB"') == "from the db"
    assert inside(app, "web", "echo ${#PASSWORD} $(wc -c < /b/logo)", "--name=helper") == "20 3"
    assert [volume["name"] for volume in pod_of(app, "web")["volumes"]] == ["tmp", "settings"]
    uids = [app.uid("configmap", "settings"), app.uid("deployment", "web")]
    password = app.get("secret", "keys")["data"]

    assert app.write(**graph("fast")).run().changed == {"settings": "update", "web": "update"}
    eventually(
        lambda: len(app.kubectl("get", "pods", "-lstackwire/workload=web", "-oname").split()) == 1
    )
    pod = (
        app.kubectl("get", "pods", "-lstackwire/workload=web", "-oname")
        .strip()
        .removeprefix("pod/")
    )
    assert inside(app, "web", "echo $MODE", f"--target={pod}") == "fast"
    assert [app.uid("configmap", "settings"), app.uid("deployment", "web")] == uids
    assert app.run("--only=keys", "--force").changed == {"keys": "update"}
    assert app.get("secret", "keys")["data"] == password


@pytest.mark.node
@pytest.mark.heavy("objects")
def test_data_survives_a_rollout_in_a_stateful_set_and_in_a_volume(app):
    def graph(greeting):
        claims = {"data": {"size": "1Mi"}}
        return {
            "disk": placed("k8s.volume", size="1Mi"),
            "db": web(
                greeting,
                kind="StatefulSet",
                claims=claims,
                mounts={"/data": "data"},
                pod_management="Parallel",
            ),
            "web": web(
                greeting,
                {"volumes": ["disk"]},
                mounts={"/data": "disk"},
                rollout={"strategy": "Recreate"},
            ),
        }

    app.write(**graph("one")).run()
    for name in ("db", "web"):
        inside(app, name, f"echo {name} > /data/kept")
    assert eventually(lambda: inside(app, "web", "wget -qO- db-0.db-pods:8080 || true")) == "one"
    app.write(**graph("two")).run()
    assert [inside(app, name, "echo $GREETING $(cat /data/kept)") for name in ("db", "web")] == [
        "two db",
        "two web",
    ]


@pytest.mark.node
@pytest.mark.heavy("objects")
def test_the_other_kinds(app):
    def job(script, kind="Job", **settings):
        return web(kind=kind, command=["sh", "-c", script], job=settings)

    app.write(
        agent=web(kind="DaemonSet", enable_tun=True, security={"add_capabilities": ["SYS_TIME"]}),
        migrate=job("echo migrated"),
        broken=job("echo no such table; exit 2", retries=0),
        nightly=job(
            "true", "CronJob", schedule="0 3 * * *", time_zone="Europe/Paris", concurrency="Forbid"
        ),
    )
    result = app.run(status=1)
    assert [name for name, state in result.results.items() if state != "done"] == ["broken"]
    assert "no such table" in result.steps["broken"]["reason"]
    assert "migrated" in app("logs", "migrate").out
    assert app.get("cronjob", "nightly")["spec"]["timeZone"] == "Europe/Paris"
    assert inside(app, "agent", "test -c /dev/net/tun && grep Seccomp: /proc/1/status").split() == [
        "Seccomp:",
        "2",
    ]
    [container] = pod_of(app, "agent", "daemonset")["containers"]
    assert container["securityContext"]["capabilities"] == {
        "add": ["SYS_TIME", "NET_ADMIN"],
        "drop": ["NET_RAW"],
    }
    app.write(broken=job("true", retries=0), migrate=job("echo again")).run("--prune")
    assert "again" in app("logs", "migrate").out


@pytest.mark.heavy("objects")
def test_placement_identity_and_the_last_resort_patch(app):
    cluster = app.cluster_instance(quirks={"tun_device": {"resource": "example.com/tun"}})
    account = placed(
        "k8s.service-account",
        rules=[{"verbs": ["list"], "resources": ["pods"]}],
        cluster_roles=["view"],
        cluster_rules=[{"verbs": ["get"], "resources": ["nodes"]}],
        roles=["edit"],
    )
    scheduling = {
        "node_selector": {"disk": "ssd"},
        "tolerations": [{"key": "gpu"}],
        "spread": ["topology.kubernetes.io/zone"],
    }
    patch = {
        "spec": {
            "template": {
                "spec": {
                    "containers": [{"name": "web", "tty": True}],
                    "automountServiceAccountToken": None,
                }
            }
        }
    }
    workload = web(
        inputs={"account": "robot", "pull_secrets": ["registry"]},
        replicas=0,
        enable_tun=True,
        scheduling=scheduling,
        patch=patch,
        labels={"team": "a"},
        annotations={"note": "ours"},
        disruption_budget={"max_unavailable": "25%"},
        rollout={"max_surge": 2, "history": 3},
    )
    app.write(cluster=cluster, robot=account, registry=placed("k8s.secret"), web=workload).run()
    pod = pod_of(app, "web")
    assert (pod["serviceAccountName"], pod["imagePullSecrets"], pod["nodeSelector"]) == (
        "robot",
        [{"name": "registry"}],
        {"disk": "ssd"},
    )
    assert pod["tolerations"] == [{"key": "gpu", "operator": "Exists"}]
    assert (pod["containers"][0]["tty"], pod["containers"][0]["resources"]["limits"]) == (
        True,
        {"example.com/tun": "1"},
    )
    assert {"automountServiceAccountToken", "volumes"}.isdisjoint(pod)
    assert app.get("pdb", "web")["metadata"]["labels"]["team"] == "a"
    robot = f"--as=system:serviceaccount:{app.namespace}:robot"
    asked = [
        ("get", "nodes"),
        ("delete", "nodes"),
        ("create", "configmaps"),
        ("list", "services", "-A"),
    ]
    assert [
        app.kubectl("auth", "can-i", *question, robot, check=False).strip() for question in asked
    ] == [
        "yes",
        "no",
        "yes",
        "yes",
    ]

    app.kubectl("label", "deployment/web", "theirs=yes")
    app("drift")
    app.run("--force", "--only=web")
    assert {"team": "a", "theirs": "yes"}.items() <= app.get("deployment", "web")["metadata"][
        "labels"
    ].items()
    app.destroy()


@pytest.mark.heavy("objects")
def test_an_autoscaler_takes_over_without_a_dip_a_conflict_or_drift(app):
    unschedulable = {"wait": False, "scheduling": {"node_selector": {"none": "such"}}}
    app.write(web=web(replicas=3, **unschedulable)).run()
    app.write(web=web(autoscale={"min": 1, "max": 5}, **unschedulable)).run()
    assert app.get("deployment", "web")["spec"]["replicas"] == 3
    assert app.get("hpa", "web")["spec"]["maxReplicas"] == 5
    app.kubectl("scale", "deployment/web", "--replicas=4")
    app("drift")
    app.write(web=web("edited", autoscale={"min": 1, "max": 5}, **unschedulable)).run()
    assert app.get("deployment", "web")["spec"]["replicas"] == 4


@pytest.mark.heavy("objects")
def test_a_patch_of_an_existing_workload_is_taken_back(app):
    app.kubectl(
        "create", "deployment", "legacy", "--image=localhost/old:1", "--replicas=0", "--port=80"
    )
    app.kubectl("set", "env", "deployment/legacy", "KEPT=1", "CHANGED=before")
    app.kubectl("expose", "deployment/legacy", "--name=front")
    before = app.get("deployment", "legacy")

    def graph(**args):
        return {
            "legacy": placed("k8s.existing-workload"),
            "front": placed("k8s.existing-service"),
            "tweak": instance(
                "k8s.workload",
                {"existing": "legacy"},
                route={"hosts": ["legacy.localhost"]},
                **args,
            ),
        }

    def container():
        [found] = pod_of(app, "legacy")["containers"]
        return found["image"], {each["name"]: each["value"] for each in found["env"]}

    app.write(
        **graph(
            image="localhost/new:2", env={"CHANGED": "after", "ADDED": "x"}, labels={"by": "us"}
        )
    )
    assert "localhost/new:2" in app("preview").out
    app.run()
    assert container() == ("localhost/new:2", {"KEPT": "1", "CHANGED": "after", "ADDED": "x"})
    [rule] = app.get("ingress", "tweak")["spec"]["rules"]
    assert rule["http"]["paths"][0]["backend"]["service"] == {
        "name": "front",
        "port": {"number": 80},
    }
    assert (
        app.outputs()["front"]["service"]["cluster_ip"]
        == app.get("service", "front")["spec"]["clusterIP"]
    )
    app.write(**graph(env={"CHANGED": "again", "ADDED": "y"})).run()
    assert container() == ("localhost/old:1", {"KEPT": "1", "CHANGED": "again", "ADDED": "y"})
    app.destroy()
    after = app.get("deployment", "legacy")
    assert (after["spec"], after["metadata"]["labels"]) == (
        before["spec"],
        before["metadata"]["labels"],
    )
    assert "stackwire" not in json.dumps(after)


def test_generated_values_have_their_formats(spare_app):
    formats = {name: {"length": 12, "format": name} for name in ("alphanumeric", "hex", "base64")}
    spare_app.write(keys=placed("k8s.secret", generated=formats)).run()
    data = spare_app.get("secret", "keys")["data"]
    values = {name: b64decode(value).decode() for name, value in data.items()}
    assert re.fullmatch("[A-Za-z0-9]{12}", values["alphanumeric"])
    assert re.fullmatch("[0-9a-f]{12}", values["hex"])
    assert len(b64decode(values["base64"], validate=True)) == 12
