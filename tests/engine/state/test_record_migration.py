"""What the claims of a record in format 1 count as under the rule for data."""

import pytest

from stackwire.contract.claim import resource_claim
from stackwire.migrations.records import upgrade_record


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
