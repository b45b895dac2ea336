import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackwire import Invalid
from stackwire.net import L3Endpoint, L4Endpoint, L7Endpoint
from stackwire.net.endpoints import visibility_of


@pytest.mark.parametrize(
    ("text", "level", "fields"),
    [
        ("db:5432", L4Endpoint, {"host": "db", "port": 5432, "protocol": "tcp"}),
        ("cafe", L3Endpoint, {"host": "cafe", "kind": "hostname"}),
        ("http://x", L7Endpoint, {"host": "x", "port": 80, "scheme": "http"}),
        ("[fd00::1]:53", L4Endpoint, {"host": "fd00::1", "port": 53, "kind": "ipv6"}),
        ("fd00::1", L3Endpoint, {"host": "fd00::1"}),
        ("udp://x:53", L4Endpoint, {"port": 53, "protocol": "udp"}),
        ("https://192.0.2.1", L7Endpoint, {"port": 443, "kind": "ipv4"}),
        ("https://[::1]", L7Endpoint, {"host": "::1", "port": 443, "address": "[::1]:443"}),
        ("https://host/k8s/clusters/c-1", L7Endpoint, {"port": 443, "path": "/k8s/clusters/c-1"}),
    ],
)
def test_parses_and_formats(text, level, fields):
    endpoint = L3Endpoint.parse(text)
    assert type(endpoint) is level
    assert {name: getattr(endpoint, name) for name in fields} == fields
    assert str(endpoint) == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("999.1.1.1", "not a valid IP address"),
        ("x:99999", "out of range"),
        ("x:http", "not a number"),
        ("udp://x", "has no port"),
        ("postgres://me:hunter2@db:5432", "a user name or a password"),
        ("", "not a valid host name"),
    ],
)
def test_refuses(text, cause):
    with pytest.raises(Invalid, match=cause) as caught:
        L3Endpoint.parse(text)
    assert "hunter2" not in str(caught.value)


def test_a_host_alone_is_no_l4_endpoint():
    with pytest.raises(Invalid, match=r"is not a net\.l4-endpoint"):
        L4Endpoint.parse("db")


@pytest.mark.parametrize(
    "host", ["172.17.0.2", "100.64.0.1", "169.254.1.1", "fd00::8", "10.0.0.1", "a.localhost"]
)
def test_private_hosts_are_not_public(host):
    assert visibility_of(host) == "external"


@given(
    st.lists(
        st.sampled_from([*"a1.:/[]-@ %?", "udp://", "http://", "::1", "80", "é", "\n"]), max_size=9
    )
)
def test_any_text_is_refused_or_reads_back_the_same(parts):
    try:
        endpoint = L3Endpoint.parse("".join(parts))
    except Invalid:
        return
    assert L3Endpoint.parse(str(endpoint)) == endpoint
