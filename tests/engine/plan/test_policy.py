"""The rule for data, as tables. The policy is a pure function, so nothing here needs a cluster."""

import shlex
from dataclasses import replace

import pytest

from stackwire import Content, Contents
from stackwire_engine.plan.policy import Consent, PolicyInput, data_losses, disposition_of, review
from stackwire_engine.run.applier import refusal_text
from stackwire_engine.worker.protocol import Deletion

OURS = "shop/prod/1"
THEIRS = "team/prod/2"
HOLDERS = {
    "Namespace apps": "space",
    "Volume db": "db",
    "Volume files": "files",
    "Volume storage": "storage",
    "Database orders": "orders",
    "Database a": "tenants-a",
    "Bucket dumps": "dumps",
    "Backups dumps/nightly": "nightly",
    "Deployment web": "web",
    "Volume charted": "chart",
}
NAMES = {each: [each] for each in (*HOLDERS.values(), "new")} | {
    "tenants-a": ["tenants-a", "tenants/a"]
}


def thing(label, *inside, **fields):
    defaults = {
        "owner": OURS if label in HOLDERS else "",
        "holds_data": not label.startswith(("Namespace", "Deployment", "ConfigMap")),
        "is_backup": label.startswith("Backups"),
    }
    return Content(key=label, label=label, contents=Contents(inside), **defaults | fields)


def deleting(*objects, action="delete"):
    return {HOLDERS[each.key]: [Deletion(each, action)] for each in objects}


def facts(deletions, consent="", *, destroy=True, **fields):
    options = {name: fields.pop(name) for name in Consent.__annotations__ if name in fields}
    return PolicyInput(
        owner=OURS,
        names=NAMES,
        holders=HOLDERS,
        parts={"Volume charted"},
        consent=Consent(names=consent.split(), **options),
        **{"to_destroy": list(deletions) if destroy else []} | fields,
    )


ORDERS = thing("Database orders")
KEPT_ORDERS = thing("Database orders", is_kept=True)
WEB = thing("Deployment web")
SERVER = deleting(ORDERS, thing("Volume db", ORDERS))
KEPT_ON_SERVER = deleting(KEPT_ORDERS, thing("Volume db", KEPT_ORDERS))
BUCKET = thing("Bucket dumps", thing("Backups dumps/nightly"))
WITH_BACKUPS = deleting(ORDERS, BUCKET, thing("Volume storage", BUCKET))
MISSING = deleting(ORDERS, action="missing")
DISPOSABLE = {"is_disposable": True}
RUN = {"destroy": False}

LEFT_BEHIND = {"orders": [Deletion(KEPT_ORDERS, has_successor=True)]}


def in_namespace(*objects):
    return deleting(thing("Namespace apps", *objects))


def on_server(*objects):
    return deleting(thing("Volume db", *objects))


def theirs(**fields):
    return thing("Database theirs", owner=THEIRS, **fields)


ALLOWED = {
    "no data": (deleting(WEB, thing("Namespace apps", WEB, thing("ConfigMap stray"))), "", {}),
    "named": (deleting(ORDERS), "orders", {}),
    "by a pattern": (SERVER, "*", {}),
    "by its loop's name": (deleting(thing("Database a")), "tenants", {}),
    "by a pattern in its loop": (deleting(thing("Database a")), "tenants/*", {}),
    "by its container": (SERVER, "db", {}),
    "by its container's container": (in_namespace(thing("Volume db", ORDERS)), "space", {}),
    "by its own name, in a container": (
        in_namespace(thing("Volume stray")),
        "Volume/stray",
        {},
    ),
    "another graph's, by its container": (on_server(theirs()), "db", {}),
    "disposable": (SERVER, "", DISPOSABLE),
    "disposable, with its backups": (WITH_BACKUPS | {"nightly": []}, "", DISPOSABLE),
    "disposable, with what its server holds": (on_server(thing("Database x")), "", DISPOSABLE),
    "kept, and left in place": (deleting(KEPT_ORDERS), "", {}),
    "kept, and named itself": (KEPT_ON_SERVER, "db orders", {}),
    "kept by another graph, and named": (on_server(theirs(is_kept=True)), "db theirs", {}),
    "backups by their instance": (WITH_BACKUPS, "orders storage nightly", {}),
    "backups by their bucket": (WITH_BACKUPS, "orders storage dumps", {}),
    "missing, and named": (MISSING, "orders", RUN | {"protected": ["orders"]}),
    "missing, and rebuilt": (MISSING, "", RUN | {"accept_rebuilt": True}),
    "kept, and left behind": (LEFT_BEHIND, "", RUN | {"accept_rebuilt": True}),
    "approved with the plan": (deleting(ORDERS), "", {"approved": [ORDERS.key]}),
    "handed over": (deleting(ORDERS), "", {"future_holders": {ORDERS.key: "new"}}),
    "a workload that is made again": (in_namespace(WEB), "", RUN),
}
# Each with the flags that the refusal must suggest.
REFUSED = {
    "a destroy": (SERVER, "", {}, "orders db"),
    "a replacement": (deleting(ORDERS, action="replace"), "", RUN, "orders"),
    "another name": (deleting(ORDERS), "web", {}, "orders"),
    "a container by its contents": (SERVER, "orders", {}, "db"),
    "made by hand": (in_namespace(thing("Volume stray")), "", {}, "space"),
    "another graph's workload": (
        in_namespace(thing("Deployment x", owner=THEIRS)),
        "",
        {},
        "space",
    ),
    "a workload whose instance stays": (in_namespace(WEB), "", {}, "space"),
    "disposable, in a run": (deleting(ORDERS), "", RUN | DISPOSABLE, "orders"),
    "disposable, and made by hand": (in_namespace(thing("Volume stray")), "", DISPOSABLE, "space"),
    "disposable, and another graph's": (on_server(theirs()), "", DISPOSABLE, "db"),
    "disposable, and its instance stays": (on_server(ORDERS), "", DISPOSABLE, "db"),
    "disposable, and kept": (KEPT_ON_SERVER, "", DISPOSABLE, "orders"),
    "disposable, and missing": (MISSING, "", RUN | DISPOSABLE, "orders"),
    "kept, by a pattern": (KEPT_ON_SERVER, "*", {}, "orders"),
    "kept, by its container": (KEPT_ON_SERVER, "db", {}, "orders"),
    "kept, and left behind in a container that goes": (
        LEFT_BEHIND | on_server(KEPT_ORDERS),
        "db",
        RUN | {"accept_rebuilt": True},
        "orders",
    ),
    "kept, although approved": (KEPT_ON_SERVER, "db", {"approved": [ORDERS.key]}, "orders"),
    "kept by another graph": (on_server(theirs(is_kept=True)), "*", {}, "Database/theirs"),
    "kept under an instance's name": (
        on_server(thing("Database db", owner=THEIRS, is_kept=True)),
        "db",
        {},
        "Database/db",
    ),
    "kept under a loop's name": (
        on_server(thing("Database tenants", is_kept=True)),
        "db tenants",
        {},
        "Database/tenants",
    ),
    "kept by a chart, by its release": (
        in_namespace(thing("Volume charted", is_kept=True)),
        "space chart",
        RUN,
        "Volume/charted",
    ),
    "backups, by their server": (WITH_BACKUPS, "orders storage", {}, "nightly"),
    "backups, by a pattern": (WITH_BACKUPS, "*", {}, "nightly"),
    "backups of no instance": (
        deleting(thing("Bucket dumps", thing("Backups dumps/old"))),
        "*",
        DISPOSABLE,
        "dumps",
    ),
    "missing": (MISSING, "", RUN, "orders"),
}
EVERYTHING = "* db space theirs"
PROTECTED = {
    "its instance": (deleting(ORDERS), {"protected": ["orders"]}, "'orders' is protected"),
    "kept, and left behind": (LEFT_BEHIND, RUN | {"protected": ["orders"]}, "is protected"),
    "with no objects": ({"web": []}, {"protected": ["web"]}, "'web' is protected"),
    "on a server": (on_server(ORDERS), RUN | {"protected": ["orders"]}, "'orders' is protected"),
    "by another graph": (on_server(theirs(is_protected=True)), {}, "graph 'team' (prod) protects"),
    "two containers deep": (
        in_namespace(thing("Volume x", theirs(is_protected=True), owner=THEIRS)),
        {},
        "Database theirs",
    ),
}
BLOCKED = {
    "its heir has not run": (
        deleting(ORDERS),
        {"future_holders": {ORDERS.key: "new"}, "idle": ["new"]},
        {"orders": "new takes over"},
    ),
    "it is looked up": (deleting(WEB), {"users": {WEB.key: "new"}}, {"web": "new looks up"}),
    "it may be wanted": (deleting(WEB), {"unplanned": ["new"]}, {"web": "might need it"}),
    "a reader stays, however far": (
        SERVER,
        {"readers": {"db": ["orders"], "orders": ["web"]}},
        {"orders": "web still depends", "db": "orders still depends"},
    ),
    "it holds a kept volume": (
        in_namespace(thing("Volume files", is_kept=True)),
        {},
        {"space": "--allow-data-loss files"},
    ),
    "it may hold a damaged instance's": (
        in_namespace(thing("Volume x", owner=OURS)),
        {"damaged": ["files"]},
        {"space": "state is damaged"},
    ),
}


@pytest.mark.parametrize("case", ALLOWED)
def test_it_is_allowed(case):
    deletions, consent, fields = ALLOWED[case]
    known = facts(deletions, consent, **fields)
    assert review(known, deletions) == []
    assert all(each.is_allowed for each in data_losses(known, deletions))


@pytest.mark.parametrize("case", REFUSED)
def test_it_is_refused_until_the_suggested_flags_are_given(case):
    deletions, consent, fields, expected = REFUSED[case]
    refusals = review(facts(deletions, consent, **fields), deletions)
    assert refusals
    assert all(each.stops_command for each in refusals)
    suggested = shlex.split(refusal_text(refusals).rsplit("`", 2)[1])[1::2]
    assert suggested == expected.split()
    assert review(facts(deletions, f"{consent} {expected}", **fields), deletions) == []


@pytest.mark.parametrize("case", PROTECTED)
def test_nothing_allows_the_loss_of_what_is_protected(case):
    deletions, fields, words = PROTECTED[case]
    known = facts(deletions, EVERYTHING, accept_rebuilt=True, **DISPOSABLE, **fields)
    refusals = review(known, deletions)
    assert words in refusal_text(refusals)
    assert "--allow-data-loss" not in refusal_text(refusals)
    assert not any(each.is_confirmable for each in refusals)


@pytest.mark.parametrize("case", BLOCKED)
def test_an_instance_waits_while_the_graph_needs_its_objects(case):
    deletions, fields, expected = BLOCKED[case]
    known = facts(deletions, **fields)
    refusals = {each.instance: each for each in review(known, deletions)}
    assert refusals.keys() == expected.keys()
    for name, words in expected.items():
        assert words in refusal_text([refusals[name]])
        assert not refusals[name].stops_command
    assert data_losses(known, deletions) == []


@pytest.mark.parametrize(
    ("deletions", "is_confirmable"),
    [(SERVER, True), (WITH_BACKUPS, True), (KEPT_ON_SERVER, False), (MISSING, False)],
)
def test_what_a_person_can_confirm(deletions, is_confirmable):
    refusals = review(facts(deletions), deletions)
    assert all(each.is_confirmable for each in refusals) is is_confirmable


@pytest.mark.parametrize(
    ("consent", "stays"), [("", True), ("*", True), ("Database/orders", True), ("orders", False)]
)
def test_a_kept_object_stays_unless_it_is_named_itself(consent, stays):
    assert (
        disposition_of(facts({}, consent), "orders", Deletion(KEPT_ORDERS)) == "retained"
    ) is stays


def test_kept_data_is_not_left_behind_silently_and_the_suggested_flag_does_not_delete_it():
    [refusal] = review(facts(LEFT_BEHIND, **RUN), LEFT_BEHIND)
    assert refusal.flag == "--accept-rebuilt"


def test_a_destroy_that_leaves_out_a_reader_is_refused_whole():
    known = facts(deleting(WEB), readers={"web": ["new"]})
    [refusal] = review(replace(known, is_destroy=True), deleting(WEB))
    assert refusal.stops_command
    assert "--dependents" in refusal.remedy


def test_each_loss_is_listed_once_under_its_own_instance():
    losses = data_losses(facts(SERVER, "orders"), SERVER)
    assert [(each.instance, each.object, each.flag, each.is_allowed) for each in losses] == [
        ("orders", "Database orders", "--allow-data-loss orders", True),
        ("db", "Volume db", "--allow-data-loss db", False),
    ]
