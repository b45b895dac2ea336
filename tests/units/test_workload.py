import pytest

from tests.support.project import eventually, web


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
    file.write_text(file.read_text().replace("ENV", '{A: no, B: 1.10, C: 0644, D: 2222:22, E: "", F: 8080, G: =}'))
    app.run()
    seen = app(
        "terminal", "web", "--", "sh", "-c", 'echo "$A|$B|$C|$D|${E-unset}|$F|$G"; ls /var/run/secrets', status=1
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
def test_pods_roll_when_a_secret_changes_and_have_logs(app):
    command = ["sh", "-c", 'echo "length ${#TOKEN}"; exec sleep 999']
    app.write(web=web(command=command, env={"TOKEN": {"env": "TOKEN"}}))
    app.run(env={"TOKEN": "first"})
    secret = app.uid("secret", "web-env")
    assert app.run(env={"TOKEN": "the second"}).steps["web"]["reason"] == "args.env.TOKEN changed"
    eventually(lambda: "length 10" in app("logs", "web", status=None).out)
    assert app.uid("secret", "web-env") == secret
