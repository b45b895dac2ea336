"""The applier's logic. An instance's `text` lists its objects, and `unseen` is its output."""

from tests.support.project import note


def results(steps):
    return {name: step.result for name, step in steps.items()}


def test_a_change_goes_only_as_far_as_outputs_change(project, bench):
    project.write(a=note(unseen="1"), b=note("a"), c=note("b"))
    bench.run()
    assert bench.updated == ["a", "b", "c"]
    project.write(a=note(unseen="2"), b=note("a"), c=note("b"))
    bench.run()
    assert bench.updated == ["a", "b"]
    bench.run()
    assert bench.jobs == []


def test_a_failure_blocks_only_its_readers(project, bench):
    project.write(a=note(fault="fail"), b=note("a"), c=note())
    assert results(bench.run()) == {"a": "failed", "b": "blocked", "c": "done"}


def test_the_new_owner_of_an_object_runs_first(project, bench):
    project.write(a=note(text="x"))
    bench.run()
    project.write(a=note(), b=note(text="x"))
    bench.run()
    assert (bench.updated, bench.deleted) == (["b", "a"], [])


def test_nothing_is_pruned_that_a_failed_instance_was_to_take_over(project, bench):
    project.write(old=note(text="x"))
    bench.run()
    project.write(new=note(text="x", fault="fail"))
    assert results(bench.run(prune=True)) == {"new": "failed", "old": "blocked"}
    assert bench.deleted == []


def test_readers_are_pruned_first(project, bench):
    project.write(a=note(text="x"), b=note("a", text="y"))
    bench.run()
    project.write()
    bench.run(prune=True)
    assert bench.deleted == ["y", "x"]


def test_deletions_wait_for_an_instance_that_was_deferred(project, bench):
    project.write(a=note(text="moves goes"))
    bench.run()
    bench.deferring = {"b"}
    project.write(a=note(), b=note("a", text="moves"))
    assert results(bench.run()) == {"a": "done", "b": "done"}
    assert (bench.updated, bench.deleted) == (["a", "b"], ["goes"])


def test_and_stay_undone_until_it_has_run_or_gone(project, bench):
    project.write(a=note(text="x"))
    bench.run()
    bench.deferring = {"b"}
    project.write(a=note(), b=note("a", fault="fail"))
    assert (results(bench.run()), bench.deleted) == ({"a": "blocked", "b": "failed"}, [])
    project.write(a=note())
    assert bench.run()["a"].reason.endswith("still to be removed: x")
    assert bench.deleted == ["x"]
