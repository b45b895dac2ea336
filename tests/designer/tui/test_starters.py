"""The first minute in the designer: starters, forms, and additions that leave a valid graph."""

import pytest
import yaml

from stackwire import load
from tests.support.designer import designing, synchronous
from tests.support.project import instance, placed, web

CHART = "apiVersion: v2\nname: greeter\nversion: 1.0.0\n"
COMPOSE = "services:\n  site: {image: nginx, ports: ['8080:80']}\n"


def units_of(project):
    return {name: each.unit.unit_type for name, each in load(project.folder).instances.items()}


async def saves(user):
    await user.waits_for("● unsaved")
    await user.presses("ctrl+s")
    await user.waits_for("Saved")


@synchronous
async def test_an_application_with_a_database_and_a_route_takes_under_60_keys(project):
    keys = ["2", *"nginx", "enter", "enter", *"80", "enter"]
    async with designing(project, size=(80, 24)) as user:
        await user.waits_for("An application with a database")
        for key in keys:
            await user.presses(key)
        await saves(user)
    assert len(keys) < 60
    assert set(units_of(project).values()) >= {"postgres.database", "k8s.workload"}
    body = yaml.safe_load(user.text)["instances"]["web"]
    assert body["inputs"]["connections"] == ["data"]
    assert body["args"]["ports"] == {"http": 80}
    assert body["args"]["route"]["hosts"][0].endswith(".localhost")


@synchronous
async def test_a_dockerfile_gives_a_built_image_and_its_port(project):
    project.put("Dockerfile", "FROM busybox\nEXPOSE 3000\n")
    async with designing(project) as user:
        await user.clicks("An application from a Dockerfile")
        await user.answers("The folder with the Dockerfile", "")
        await saves(user)
    assert units_of(project)["code"] == "image.build"
    assert yaml.safe_load(user.text)["instances"]["web"]["args"]["ports"] == {"http": 3000}


@synchronous
async def test_an_import_fills_an_empty_graph_and_a_failed_import_says_why(project, tmp_path):
    (tmp_path / "compose.yaml").write_text(COMPOSE)
    async with designing(project) as user:
        await user.presses("4")
        await user.answers("Compose project", "absent.yaml")
        assert "absent.yaml" in await user.reads_error()
        await user.presses("4")
        await user.answers("Compose project", str(tmp_path / "compose.yaml"))
        await user.waits_for("Imported")
        await user.presses("escape")
        await user.waits_for("k8s.workload")
    assert units_of(project)["site"] == "k8s.workload"


@pytest.mark.cluster
@synchronous
async def test_a_chart_becomes_a_unit_without_leaving_the_designer(project):
    project.put("greeter/Chart.yaml", CHART)
    project.put("greeter/values.yaml", "greeting: hello\n")
    async with designing(project) as user:
        await user.presses("5")
        await user.answers("oci://", "./absent")
        assert "absent" in await user.reads_error()
        await user.waits_for("This graph is empty.")
        assert not (project.folder / "graph.yaml").exists()
        await user.presses("5")
        await user.answers("oci://", str(project.folder / "greeter"))
        await user.answers("Add a new unit", "")
        await user.answers("Instance name", "")
        await saves(user)
    assert units_of(project)["greeter"] == "chart.greeter"


@synchronous
async def test_a_route_that_is_added_to_a_workload_is_valid(project):
    project.write(cluster=instance("k8s.existing-cluster"), web=web())
    async with designing(project) as user:
        await user.goes_to("web")
        await user.presses("n")
        await user.answers("uses web", "k8s.http-route")
        await user.answers("Instance name", "")
        await user.answers("Type to find", "hosts\n\nshop.localhost")
        await user.presses("ctrl+s")
        await user.waits_for("Type to find", gone=True)
        await saves(user)
    assert "k8s.http-route" in units_of(project).values()


@synchronous
async def test_enter_on_service_gives_a_workload_a_service(project):
    project.write(cluster=instance("k8s.existing-cluster"), web=web())
    async with designing(project) as user:
        await user.goes_to("web")
        await user.presses("enter")
        await user.answers("Type to find", "service")
        await user.presses("ctrl+s")
        await user.waits_for("Type to find", gone=True)
        await saves(user)
    assert load(project.folder).instances["web"].args.service


@synchronous
async def test_a_unit_that_is_added_outside_the_only_frame_goes_into_it(project):
    project.write(cluster=instance("k8s.existing-cluster"), settings=placed("k8s.config-map"))
    async with designing(project) as user:
        await user.pilot.double_click(offset=(2, 3))
        await user.answers("Add a unit", "valkey.server")
        await user.answers("Instance name", "")
        await saves(user)
    assert "valkey.server" in units_of(project).values()


@pytest.mark.parametrize(
    ("typed", "first"),
    [
        ("", "image"),
        ("imagePullPolicy", "pull_policy"),
        ("backoffLimit", "job.retries"),
        ("terminationGracePeriodSeconds", "termination_grace"),
        ("readinessProbe", "probes.readiness"),
    ],
)
@synchronous
async def test_a_form_starts_with_essential_fields_and_knows_kubernetes_names(
    project, typed, first
):
    project.write(cluster=instance("k8s.existing-cluster"), web=web())
    async with designing(project) as user:
        await user.goes_to("web")
        await user.presses("enter")
        await user.waits_for("Type to find")
        await user.types(typed)
        assert user.app.screen._row.label == first


@synchronous
async def test_a_value_is_edited_in_its_own_row(project):
    project.write(cluster=instance("k8s.existing-cluster"), web=web())
    async with designing(project) as user:
        await user.goes_to("web")
        await user.presses("enter")
        await user.answers("Type to find", "")
        await user.types("caddy:2")
        await user.waits_for("caddy:2")
        assert " image " in user.screen.splitlines()[user.place_of("caddy:2")[1]]
