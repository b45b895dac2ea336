"""Live health on a real cluster: in `status --live`, `port-forward` and the designer."""

import re
import subprocess

import pytest
import urllib3

from harness.polling import eventually
from tests.support.designer import Tmux, designing, synchronous
from tests.support.project import COMMAND, instance, placed, web

TALKER = ["sh", "-c", "while true; do echo tick $HOSTNAME; echo tock; sleep 0.3; done"]
OWN_UNIT = """\
from pathlib import Path

import stackwire
from stackwire import Health, Unit


class Lamp(Unit, type="own.lamp", health="health", shows=["switch"]):
    class Args(stackwire.Args):
        switch: str

    class Outputs(stackwire.Outputs):
        pass


def program(ctx):
    return Lamp.Outputs()


def health(lookout):
    while not lookout.stopping.is_set():
        state = Path(SWITCH).read_text()
        lookout.report(Health("well", "on") if state == "on" else Health("unwell", "off", state))
        lookout.stopping.wait(0.1)
"""


def health_of(app, status):
    return app("status", "--live", "--json", status=status).steps


def pods(app):
    return set(app.names("pods"))


@pytest.mark.node
@pytest.mark.heavy("designer")
def test_status_tells_what_is_scaled_away_or_gone_and_who_reads_it(app):
    app.write(
        api=web(service={}),
        store=web(kind="StatefulSet"),
        front=web(inputs={"services": ["api.service"]}, replicas=2),
        idle=web(replicas=0),
    ).run()
    assert health_of(app, 0)["front"]["health"]["summary"] == "2/2"
    app.kubectl("patch", "deployment/api", '-p={"spec": {"replicas": 0}}', "--field-manager=k9s")
    app.kubectl("delete", "statefulset/store")
    now = health_of(app, 3)
    conditions = {name: each["health"]["condition"] for name, each in now.items()}
    assert conditions == dict.fromkeys(now, "well") | {"api": "unwell", "store": "gone"}
    assert now["front"]["source_down"] == "api"
    assert "scaled to zero by hand" in app("status", "--live", status=3).out


@pytest.mark.node
@pytest.mark.heavy("designer")
def test_a_forwarded_port_outlasts_its_pod(app):
    app.write(api=web(service={})).run()
    assert "Did you mean 'http'" in app("port-forward", "api", "-p", "htp", status=2).err
    command = [COMMAND, "port-forward", app.folder, "api", "-p", ":http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = "http://" + re.search(r"127\S+", process.stdout.readline())[0]
            assert urllib3.request("GET", url, timeout=60).data == b"hello\n"
            before = pods(app)
            app.kubectl("delete", "pods", "--all")
            assert urllib3.request("GET", url, timeout=60).data == b"hello\n"
            assert pods(app).isdisjoint(before)
        finally:
            process.terminate()


@pytest.mark.node
@synchronous
async def test_cards_follow_the_cluster_and_act_on_it(app):
    app.write(
        api=web(service={}),
        front=web(inputs={"services": ["api.service"]}, command=TALKER, replicas=2),
    ).run()
    async with designing(app) as user:
        await user.waits_for("✓ 2/2")
        await user.goes_to("api")
        await user.waits_for("Events")
        await user.presses("ctrl+f")
        await user.waits_for("Forwarding")
        url = "http://" + re.search(r"127[\d.:]+", user.screen)[0]
        assert urllib3.request("GET", url, timeout=60).data == b"hello\n"

        app.kubectl("scale", "deployment/api", "--replicas=0")
        await user.waits_for("scaled to zero by hand")
        await user.waits_for("↯")
        await user.presses("t")
        await user.waits_for("cannot be opened")
        app.kubectl("delete", "deployment/api")
        await user.waits_for("∅ gone")

        await user.goes_to("front")
        first = {name for name in pods(app) if name.startswith("front")}
        await user.presses("l")
        for name in first:
            await user.waits_for(f"tick {name}")
        await user.types("/tick\n")
        await user.waits_for("tock", gone=True)
        await user.presses("ctrl+right_square_bracket", "ctrl+r")
        await user.waits_for("as a rollout does")
        await user.presses("r")
        await user.waits_for("Restarting")
        app.kubectl("rollout", "status", "deployment/front")
        second = {name for name in pods(app) if name.startswith("front")} - first
        await user.presses("Y")
        for name in second:
            await user.waits_for(f"tick {name}")
        assert "k8s.workload" not in user.screen
        await user.presses("ctrl+right_square_bracket", "i")
        await user.waits_for("Pods")

        victim = min(second)
        await user.presses("K")
        await user.answers("Which pod?", victim)
        await user.waits_for(f"Delete the pod {victim}?")
        await user.presses("d")
        await user.waits_for("Deleted")
        eventually(lambda: victim not in pods(app))
    app.kubectl("delete", "deployment/front")


@pytest.mark.node
@pytest.mark.heavy("designer")
def test_in_tmux_a_crash_shows_with_its_cause_and_its_restarts(app):
    script = "while [ ! -e /tmp/die ]; do sleep 0.2; done; exit 7"
    app.write(api=web(command=["sh", "-c", script])).run()
    with Tmux(app.folder, size=(160, 48)) as tmux:
        tmux.after("✓ 1/1", "/api", "Enter")
        app.kubectl("exec", "deployment/api", "--", "touch", "/tmp/die")
        tmux.after("↻1", "b")
        tmux.after("RESTARTS")


@synchronous
@pytest.mark.heavy("designer")
async def test_out_of_reach_nothing_is_called_healthy_and_editing_goes_on(spare_app, faulty):
    app = spare_app
    app.write(settings=placed("k8s.config-map", data={"a": "b"})).run()
    async with designing(app) as user:
        await user.waits_for("unknown", gone=True)
        await user.waits_for("✓")
        faulty.fault = lambda *_: 503
        await user.waits_for("? unknown")
        await user.waits_for("✓", gone=True)
        await user.goes_to("settings")
        await user.presses("D")
        await user.waits_for("settings-2")
        assert health_of(app, 1)["settings"]["health"]["condition"] == "unknown"
        faulty.fault = lambda *_: None
        await user.waits_for("unknown", gone=True)


@pytest.mark.cluster
@synchronous
@pytest.mark.heavy("designer")
async def test_a_unit_of_ones_own_declares_its_health_and_what_its_card_shows(project):
    switch = project.folder / "switch"
    switch.write_text("on")
    project.put("lamp.py", OWN_UNIT.replace("SWITCH", repr(str(switch))))
    project.write({"modules": ["lamp.py"]}, hall=instance("own.lamp", switch="by the door")).run()
    assert health_of(project, 0)["hall"]["health"]["summary"] == "on"
    async with designing(project) as user:
        await user.waits_for("✓ on")
        assert "by the door" in user.screen
        switch.write_text("[red]burnt out")
        await user.waits_for("[red]burnt out")
    switch.unlink()
    assert "No such file" in health_of(project, 1)["hall"]["health"]["cause"]


@pytest.mark.node
@synchronous
@pytest.mark.heavy("designer")
async def test_pods_show_their_age_and_usage_and_can_be_described(app):
    app.write(
        cluster=instance("k8s.existing-cluster", namespace=app.namespace), api=web(greeting="hush")
    ).run("--sandbox")
    async with designing(app, environment="sandbox") as user:
        await user.goes_to("api")
        await user.waits_for("s old")
        await user.waits_for("Mi")
        assert re.search(r"\d\d:\d\d:\d\d Started", user.screen)
        await user.presses("I")
        await user.answers("Describe", "Pod")
        await user.waits_for("node: ")
        assert "hush" not in str(user.app.screen.query_one("VerticalScroll Static").content)
    assert "api-" in app.kubectl("top", "pods")


@pytest.mark.node
@synchronous
@pytest.mark.heavy("designer")
async def test_after_a_failed_update_the_card_says_that_old_pods_serve(app):
    app.write(api=web(replicas=2)).run()
    app.write(api=web(replicas=2, image="absent:1", settings={"timeout": 15})).run(status=1)
    assert "update failed; 2 old pods serving" in app("status", "--live", status=3).out
    async with designing(app) as user:
        await user.waits_for("failed 2 serving")
        assert "cannot get the" in user.screen
        await user.goes_to("api")
        await user.waits_for("update failed; 2 old pods serving")
