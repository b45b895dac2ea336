"""The planner's logic. An instance's `text` lists its objects, and `unseen` is its output."""

import pytest

from stackwire_engine.worker.protocol import DiscoveryJob, PreviewJob
from tests.support.project import note

PROTECTED = {"protect": True}


@pytest.mark.parametrize(
    ("options", "running"),
    [
        ({}, "abcd"),
        ({"only": ["b"]}, "ab"),
        ({"only": ["b"], "dependents": True}, "abc"),
        ({"only": ["d"], "recreate": ["b"]}, "abd"),
    ],
)
def test_a_selection_brings_what_it_needs(project, bench, options, running):
    project.write(a=note(), b=note("a"), c=note("b"), d=note())
    assert "".join(sorted(bench.plan(**options)[0].steps)) == running


@pytest.mark.parametrize(
    ("before", "after", "options", "refusal"),
    [
        ({"a": note(text="x")}, {"a": note()}, {}, None),
        ({"a": note(text="x!")}, {"a": note()}, {}, "this would delete x!: it holds data"),
        ({"a": note(text="x!")}, {"a": note()}, {"allow_data_loss": ["a"]}, None),
        ({"a": note(text="x!")}, {"a": note(), "b": note(text="x!")}, {}, None),
        ({"a": note(text="x!")}, {}, {"prune": True}, "this would delete x!: it holds data"),
        ({"a": note(text="x!")}, {}, {"prune": True, "allow_data_loss": ["a"]}, None),
        (
            {"a": note(settings=PROTECTED)},
            {},
            {"prune": True},
            "'a' is protected, and cannot be destroyed or recreated",
        ),
        (
            {"a": note(text="x")},
            {"a": note(settings=PROTECTED)},
            {"allow_data_loss": ["a"]},
            "'a' is protected, and this would delete x",
        ),
        ({}, {"a": note(text="x"), "b": note(text="x")}, {}, "'a' and 'b' would both make x"),
    ],
)
def test_what_is_refused(project, bench, before, after, options, refusal):
    project.write(**before)
    bench.run()
    project.write(**after)
    assert bench.plan(**options)[1] == [*filter(None, [refusal])]


@pytest.mark.parametrize(("objects", "job"), [("x", DiscoveryJob), ("x!", PreviewJob)])
def test_pulumi_is_asked_only_where_data_is_at_stake(project, bench, objects, job):
    project.write(a=note(text=objects))
    bench.run()
    project.write(a=note(text=objects, unseen="changed"))
    bench.plan()
    assert type(bench.jobs[-1]) is job


def test_a_deletion_is_blocked_while_another_instance_cannot_be_planned(project, bench):
    project.write(a=note(text="x"))
    bench.run()
    project.write(a=note(), b=note(fault="refuse"))
    step = bench.plan()[0].steps["a"]
    assert (step.result, "might need it" in step.reason) == ("blocked", True)


@pytest.mark.parametrize(
    ("graph", "options", "pruned"),
    [
        ({"new": note(fault="refuse")}, {}, "abc"),
        ({}, {"only": ["a", "b"]}, "ab"),
    ],
)
def test_a_plan_prunes_nothing_beneath_a_reader_that_stays(project, bench, graph, options, pruned):
    project.write(a=note(), b=note("a"), c=note("b", text="x"))
    bench.run()
    project.write(**graph)
    steps = bench.plan(prune=True, **options)[0].steps
    assert {steps[each].result for each in pruned} == {"blocked"}
    assert steps["a"].reason == "b still depends on a"
