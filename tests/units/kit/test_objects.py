"""What `Objects` promises to the author of a unit, on a real API server."""

import pytest

from tests.support.project import instance, manifest, raw

ORDERED = """
import stackwire
from stackwire.kit import PlacedInputs
from stackwire_units import kit

class Pair(stackwire.Unit, type="own.pair"):
    class Args(stackwire.Args):
        word: str
    class Inputs(PlacedInputs): ...

def program(ctx):
    place = kit.Placement.ready(ctx)
    objects = kit.Objects(ctx, place.cluster)
    selector = {"app": ctx.args.word}
    pod = {"metadata": {"labels": selector}, "spec": {"containers": [{"name": "c", "image": "x"}]}}
    spec = {"selector": {"matchLabels": selector}, "template": pod}
    first = objects.apply(kit.manifest("apps/v1", "Deployment", place.namespace, "a", spec=spec))
    password = {"PASSWORD": ctx.generated("password")}
    objects.apply(kit.secret_manifest(place.namespace, "b", password), first)
"""


def test_an_object_is_not_replaced_with_one_that_it_only_comes_after(app):
    app.put("ordered.py", ORDERED)

    def with_word(word):
        pair = instance("own.pair", {"cluster": "cluster"}, word=word)
        return app.write({"modules": ["ordered.py"]}, pair=pair)

    with_word("one").run()
    first, second = app.uid("deployment", "a"), app.uid("secret", "b")
    with_word("two").run()
    assert app.uid("deployment", "a") != first
    assert app.uid("secret", "b") == second


@pytest.mark.heavy("objects")
def test_a_misspelt_field_is_refused_in_a_new_object_and_in_a_change(app):
    def with_spec(**more):
        return app.write(
            it=raw(manifest("v1", "Service", "a", spec={"ports": [{"port": 1}]} | more))
        )

    def refusal():
        return with_spec(selecter={"a": "b"}).run(status=1).steps["it"]["reason"]

    assert "has no field spec.selecter" in refusal()
    assert app.names("services") == []
    with_spec().run()
    assert "has no field spec.selecter" in refusal()
