"""What `check` finds that reading the graph lets pass."""

import pytest

from stackwire import load
from stackwire.graph.model import review_of
from tests.support.project import instance, placed, volume, web

CLUSTER = {"unit": "k8s.existing-cluster"}


def cron(**job):
    return web(kind="CronJob", job={"schedule": "@daily"} | job)


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        (
            instance("k8s.http-route", {"service": "bare"}),
            "the input 'service' needs a value, and bare has no service",
        ),
        (
            web(inputs={"services": ["bare"]}),
            "the input 'services' needs a value, and bare has no service",
        ),
        (
            web(inputs={"config": ["keys"]}, env={"PASWORD": {"config": "keys"}}),
            "'keys' has no key 'PASWORD'",
        ),
        (cron(schedule="0 25 * * *"), "'25' is not a valid hour"),
        (cron(schedule="*/0 * * * *"), "'*/0' is not a valid minute"),
        (cron(schedule="0 0 * * fri-mon"), "'fri-mon' is not a valid day of the week"),
        (cron(time_zone="Europe/Pariss"), "Did you mean 'Europe/Paris'?"),
    ],
)
def test_check_refuses(project, subject, words):
    project.write(
        cluster=CLUSTER,
        bare=web(),
        keys=placed("k8s.secret", generated={"PASSWORD": 8}),
        subject=subject,
    )
    [problem] = review_of(load(project.folder)).errors
    assert words in str(problem)


def test_a_graph_that_only_check_refuses_still_opens_and_a_reference_ahead_is_a_warning(project):
    project.write(cluster=CLUSTER, nightly=cron(schedule="0 25 * * *"))
    assert "nightly.args.job.schedule: '25' is not a valid hour" in project("check", status=2).err
    project("status")
    env = {"A": "$(B) $$(C)", "B": "$(A)", "C": "c"}
    project.write(
        cluster=CLUSTER,
        web=web(env=env),
        nightly=cron(schedule="05,*/7 1-23/2 ? JAN-mar 0", time_zone="UTC"),
    )
    [warning] = project("check", "--json").json["warnings"]
    assert warning["cause"].startswith("web.args.env.A: ")
    assert "not expand $(B)" in warning["cause"]


@pytest.mark.parametrize(
    ("args", "unread"),
    [
        ({}, ["data", "key"]),
        ({"env": {"A": {"config": "key"}}, "mounts": {"/data": "data"}}, []),
        ({"env_from": ["key"]}, ["data"]),
        ({"init_containers": {"first": {"image": "a", "mounts": {"/key": "key"}}}}, ["data"]),
        ({"volumes": {"all": {"projected": [{"config": "key"}]}}}, ["data"]),
        ({"patch": {"spec": {"minReadySeconds": 1}}}, []),
    ],
)
def test_what_is_wired_and_never_read_is_a_warning(project, args, unread):
    project.write(
        cluster=CLUSTER,
        key=placed("k8s.secret", data={"A": {"env": "A"}}),
        data=volume(),
        web=web(inputs={"config": ["key"], "volumes": ["data"]}, **args),
    )
    warnings = review_of(load(project.folder)).warnings
    for name, warning in zip(unread, warnings, strict=True):
        assert warning.cause.startswith(f"web: '{name}' is wired")
        assert "no container" in warning.cause


def test_a_remark_on_only_some_environments_names_them(project):
    reading = {"instances": {"web": {"args": {"env_from": ["key"]}}}}
    project.write(
        {"format": 2, "environments": {"staging": {}, "prod": reading}},
        cluster=CLUSTER,
        key=placed("k8s.secret"),
        web=web(inputs={"config": ["key"]}),
    )
    [warning] = review_of(load(project.folder)).warnings
    assert "no container" in warning.cause
    assert warning.cause.endswith(" (in default, staging)")
