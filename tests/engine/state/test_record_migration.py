"""Records in format 1: which claims count as data, and which classes the old names load."""

from importlib import import_module
from pkgutil import walk_packages

import pytest

import stackwire_units
from stackwire.contract.claim import CLAIMS, resource_claim
from stackwire.contract.entry_points import registered
from stackwire.contract.provider import KUBERNETES
from stackwire.migrations.records import CLAIM_TYPES_BY_OLD_PATH, upgrade_record
from stackwire_units.kit.drivers import driver_class


@pytest.mark.parametrize(
    ("resource_type", "is_data"),
    [
        ("aws:index/s3Bucket:S3Bucket", True),
        ("random:index/password:Password", False),
        ("tls:index/privateKey:PrivateKey", False),
    ],
)
def test_a_resource_that_exists_only_in_the_state_is_not_data(resource_type, is_data):
    claim = resource_claim("one", resource_type, "one")
    fields = {"key": claim.key, "resource": claim.resource, "holds_data": True}
    record = {"holdings": {"claims": [{"type": "provider.resource", "fields": fields}]}}
    upgrade_record(record, None)
    [upgraded] = record["holdings"]["claims"]
    assert (claim.holds_data, upgraded["fields"]["holds_data"]) == (is_data, is_data)


@pytest.mark.parametrize("path", CLAIM_TYPES_BY_OLD_PATH)
def test_a_claim_that_0_1_0_stored_by_path_loads_the_class_of_that_name(path):
    record = {"holdings": {"claims": [{"location": path, "fields": {"key": "a"}}]}}
    upgrade_record(record, None)
    [claim] = record["holdings"]["claims"]
    [entry] = registered("claims")[claim["type"]]
    assert entry.load().__name__ == path.partition(":")[2]
    assert record["holdings"]["providers"] == [KUBERNETES]


@pytest.mark.parametrize(
    "path",
    [
        "stackwire_units.compute.aws.driver:Ec2Driver",
        "stackwire_units.compute.local:SandboxDriver",
        "stackwire_units.dns.local:SandboxZoneDriver",
        "stackwire_units.dns.rfc2136:Rfc2136Driver",
        "stackwire_units.dns.route53:Route53Driver",
    ],
)
def test_a_driver_that_0_2_0_stored_by_path_still_loads(path):
    assert driver_class(path).__name__ == path.partition(":")[2]


def test_every_built_in_claim_is_an_entry_point_under_its_type_name():
    for module in walk_packages(stackwire_units.__path__, "stackwire_units."):
        import_module(module.name)
    classes = {name: CLAIMS.find(name) for name in CLAIMS.names()}
    built_in = {
        name: claim
        for name, claim in classes.items()
        if claim and claim.__module__.startswith(("stackwire.", "stackwire_units."))
    }
    assert {name: entries[0].load() for name, entries in registered("claims").items()} == built_in
