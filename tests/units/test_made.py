"""Runs the cases of made.yaml, which need no cluster."""

from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

from stackwire import StackwireError
from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.wire import map_wires
from stackwire_engine.testing import simulate
from stackwire_units.kit import Objects

CASES = yaml.safe_load(Path(__file__).with_name("made.yaml").read_text())


def run(unit_type, id, args, inputs):
    unit = Catalogue().unit(unit_type)
    return simulate(unit, unit.Args.model_validate(args), unit.Inputs(**inputs), id=id)


@pytest.fixture(scope="module")
def entities():
    cluster = run("k8s.existing-cluster", "cluster", {}, {}).outputs.cluster
    placed = {"cluster": cluster}
    web = run(
        "k8s.workload", "web", {"image": "x", "ports": {"http": 8080}}, placed
    ).outputs.workload
    return {
        "cluster": cluster,
        "web": web,
        "space": run("k8s.namespace", "space", {}, placed).outputs.namespace,
        "service": run("k8s.service", "service", {}, {"workload": [web]}).outputs.service,
        "gateway": run("k8s.gateway", "gateway", {"existing": True}, placed).outputs.gateway,
    }


def as_far_as(expected, found):
    """Return what was found in the fields that are expected."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: as_far_as(value, found.get(key)) for key, value in expected.items()}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(as_far_as, expected, found))
    return found


@pytest.mark.parametrize(("unit", "name"), [(unit, name) for unit in CASES for name in CASES[unit]])
def test_case(entities, unit, name):
    case = CASES[unit][name]
    given = case.get("args", {}), map_wires(case["inputs"], entities.get)
    if "fails" in case:
        with pytest.raises(StackwireError, match=case["fails"]):
            run(unit, "it", *given)
    else:
        objects = run(unit, "it", *given).objects
        assert sorted(objects) == sorted(case["makes"])
        assert as_far_as(case["makes"], objects) == case["makes"]


def test_a_secrets_value_that_is_no_text_is_refused_and_not_quoted(entities, tmp_path):
    file = tmp_path / "pin.yaml"
    file.write_text("{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {pin: 98765}}")
    with pytest.raises(StackwireError, match="is not text") as caught:
        run("k8s.manifest", "it", {"files": [file]}, {"cluster": entities["cluster"]})
    assert "98765" not in str(caught.value)


@pytest.mark.parametrize("content", ["", "# Nothing is enabled.\n---\n"])
def test_a_file_of_manifests_that_holds_none_is_refused(entities, tmp_path, content):
    empty = tmp_path / "empty.yaml"
    empty.write_text(content)
    with pytest.raises(StackwireError, match=r"empty\.yaml has no objects"):
        run("k8s.manifest", "it", {"files": [empty]}, {"cluster": entities["cluster"]})


@pytest.mark.parametrize(("args", "passed"), [({}, None), ({"holds_data": False}, False)])
def test_a_manifest_leaves_holding_data_to_the_kind_unless_told(entities, args, passed):
    objects = [{"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"name": "a"}}]
    with patch.object(Objects, "main", autospec=True, side_effect=Objects.main) as main:
        run("k8s.manifest", "it", {"objects": objects, **args}, {"cluster": entities["cluster"]})
    assert main.call_args.kwargs["holds_data"] is passed
