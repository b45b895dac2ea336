import pytest

from stackwire import StackwireError
from stackwire.dns import Zone
from stackwire.dns.record import zone_file_form
from stackwire_sandbox.layout import free_port
from stackwire_units.dns.record import records_for
from stackwire_units.dns.zone import zone_for
from tests.support.names import ZONE
from tests.support.project import instance, web
from tests.support.providers import moto

FORMAT_2 = {"format": 2}
SOME_ZONE = instance("dns.route53-zone", name=ZONE)


def record(*endpoints, **args):
    return instance("dns.record", {"zone": "zone", "endpoints": list(endpoints)}, **args)


def address(host):
    return instance("net.endpoint", address=host)


def test_records_follow_their_endpoints_and_go_with_their_instances(project, bind):
    def write(host):
        return project.write(
            FORMAT_2,
            zone=bind.instance(),
            four=address(host),
            www=record("four"),
            spf=record(name="@", type="TXT", values=['v=spf1 "quoted"; -all', "é"]),
        )

    # A wildcard that matches the name does not count as the name's own record.
    bind.put("*", "A", "192.0.2.99")
    texts = ['@ TXT "\\195\\169"', '@ TXT "v=spf1 \\"quoted\\"; -all"']
    bind.put("@", "TXT", '"someone-elses"')
    others = ["* A 192.0.2.99", '@ TXT "someone-elses"']
    assert write("192.0.2.1").preview().fields("www")["records"] == (None, '["A 192.0.2.1"]')
    assert bind.records(marks=True) == others
    project.run()
    assert bind.records() == sorted([*others, *texts, "www A 192.0.2.1"])

    assert write("lb.example.com").run().changed == {"four": "update", "www": "update"}
    assert bind.records() == sorted([*others, *texts, "www CNAME lb.example.com."])

    bind.put("www", "CNAME")
    assert "DNS name www.example.test has changed" in project("drift", status=3).out
    project.run("--refresh")
    assert "www CNAME lb.example.com." in bind.records()

    assert project.holding(bind.key) == []
    project.destroy()
    assert bind.records(marks=True) == others


@pytest.mark.heavy("names")
def test_someone_elses_record_is_neither_overwritten_nor_deleted(project, bind):
    bind.put("www", "AAAA", "2001:db8::1")
    theirs = bind.records(marks=True)
    project.write(FORMAT_2, zone=bind.instance(), www=record(type="A", values=["192.0.2.1"]))
    assert "does not belong to this graph" in project.run(status=1).steps["www"]["reason"]
    project.destroy()
    assert bind.records(marks=True) == theirs

    project.run("--adopt=www")
    assert bind.records() == ["www A 192.0.2.1"]

    # Someone cuts over by hand.
    bind.put("www", "A")
    bind.put("www", "CNAME", "new.example.com.")
    assert "does not belong" in project.run("--refresh", status=1).steps["www"]["reason"]
    assert "keeps CNAME new.example.com." in project.destroy().err
    assert bind.records(marks=True) == ["www CNAME new.example.com."]

    bind.put("www", "CNAME")
    project.run()
    bind.put("www", "A", "192.0.2.1", "192.0.2.2")
    project.destroy()
    assert bind.records(marks=True) == ["www A 192.0.2.2"]


@pytest.mark.heavy("names")
def test_a_record_changes_its_type_and_not_its_server_unasked(project, bind):
    for kind, value in (("TXT", "a"), ("CNAME", "a.example.com"), ("MX", "1 a.example.com")):
        project.write(FORMAT_2, zone=bind.instance(), www=record(type=kind, values=[value])).run()
        assert [line.split()[1] for line in bind.records()] == [kind]
    assert len(bind.records(marks=True)) == 2
    moved = bind.instance(server=f"localhost:{bind.port}")
    project.write(FORMAT_2, zone=moved, www=record(type="TXT", values=["a"]))
    assert "no longer what this graph was deployed to" in project.run(status=1).err


@pytest.mark.heavy("names")
def test_what_goes_wrong_is_named(project, bind):
    www = record(type="A", values=["192.0.2.1"], patience=1)
    bind.put("alias", "CNAME", "example.com.")
    silent = f"127.0.0.1:{free_port()}"
    for zone, instance_, env, cause in (
        (bind.instance(), www, {"TSIG_KEY": "d3Jvbmc="}, "rejected the TSIG key test"),
        (bind.instance(), www, {"TSIG_KEY": 'secret "abc";'}, "the TSIG key is not base64"),
        (bind.instance("other.test"), www, {}, "is not authoritative for other.test"),
        (bind.instance(f"a.{ZONE}"), www, {}, "has no zone named a."),
        (bind.instance(server=silent), www, {}, "cannot be reached"),
        (bind.instance(), record(name="@", type="CNAME", values=["a.com"]), {}, "zone apex"),
        (bind.instance(), record(name="alias", type="TXT", values=["a"]), {}, "A CNAME cannot"),
        (bind.instance(), record(name="a.b", type="TXT", values=["a"]), {}, "is not in the zone"),
        (
            bind.instance(name_servers=[silent]),
            www,
            {},
            f"after 1s, www.{ZONE} does not resolve to A 192.0.2.1: {silent} does not respond",
        ),
    ):
        steps = project.write(FORMAT_2, zone=zone, www=instance_).run(status=1, env=env).steps
        assert cause in steps["zone"]["reason"] + steps["www"]["reason"]
    project.destroy()
    assert bind.records(marks=True) == ["alias CNAME example.com."]


@pytest.mark.node
@pytest.mark.heavy("names")
def test_routes_share_a_name_which_goes_with_the_last(app, bind):
    def route(path, *hosts):
        return web(inputs={"zones": ["zone", "inner"]}, route={"hosts": hosts, "path": path})

    shop = f"{app.namespace}.{ZONE}"
    zones = {"zone": bind.instance(), "inner": bind.instance(f"inner.{ZONE}")}
    api = route("/api", shop)
    app.write(FORMAT_2, **zones, site=route("/", shop, f"*.inner.{ZONE}"), api=api).run()
    assert bind.records() == [f"{app.namespace} A 10.200.0.1"]
    assert bind.records(f"inner.{ZONE}") == ["* A 10.200.0.1"]
    assert app.run().changed == {}

    by_hand = record(name=shop, type="A", values=["192.0.2.1"])
    app.write(FORMAT_2, **zones, api=api, by_hand=by_hand).run("--prune")
    assert [line.split()[-1] for line in bind.records()] == ["10.200.0.1", "192.0.2.1"]
    app.write(FORMAT_2, **zones, api=api).run("--prune")
    assert bind.records() == [f"{app.namespace} A 10.200.0.1"]
    app.destroy()
    assert bind.records(marks=True) + bind.records(f"inner.{ZONE}", marks=True) == []


@pytest.mark.cluster
@pytest.mark.heavy("names")
def test_route_53(project, monkeypatch):
    with moto() as aws:
        for name, value in aws.env.items():
            monkeypatch.setenv(name, value)
        route53 = aws.client("route53")
        zone_id = route53.create_hosted_zone(Name=ZONE, CallerReference="a")["HostedZone"]["Id"]
        theirs = {"Name": f"old.{ZONE}.", "Type": "A", "TTL": 5}
        theirs["ResourceRecords"] = [{"Value": "192.0.2.9"}]
        cut = theirs | {
            "Name": f"dev.{ZONE}.",
            "Type": "NS",
            "ResourceRecords": [{"Value": "a.com."}],
        }
        batch = {
            "Changes": [{"Action": "CREATE", "ResourceRecordSet": each} for each in (theirs, cut)]
        }
        route53.change_resource_record_sets(HostedZoneId=zone_id, ChangeBatch=batch)

        def records():
            listed = route53.list_resource_record_sets(HostedZoneId=zone_id)["ResourceRecordSets"]
            return {
                each["Name"].removesuffix(f".{ZONE}.").replace("\\052", "*"): value["Value"]
                for each in listed
                for value in each["ResourceRecords"]
                if each["Type"] not in ("NS", "SOA")
            }

        def write(host, **more):
            zone = instance(
                "dns.route53-zone", name=ZONE, access_key="a", secret_key={"env": "MOTO_KEY"}
            )
            return project.write(
                FORMAT_2, zone=zone, at=address(host), any=record("at", name="*"), **more
            )

        write("192.0.2.1").run()
        assert records()["*"] == "192.0.2.1"
        taken = write("2001:db8::2", old=record("at")).run(status=1)
        assert "does not belong to this graph" in taken.steps["old"]["reason"]
        assert records()["*"] == "2001:db8::2"
        below = write("2001:db8::2", app=record("at", name=f"app.dev.{ZONE}")).run(status=1)
        assert f"dev.{ZONE} is delegated" in below.steps["app"]["reason"]
        project.destroy(env={"MOTO_KEY": "rotated"})
        assert records() == {"old": "192.0.2.9"}


def test_a_name_goes_to_the_longest_zone_that_ends_at_a_dot():
    zones = [Zone(id=name, name=name, driver="") for name in ("example.com", "eu.example.com")]
    assert zone_for("shop.eu.example.com", zones).name == "eu.example.com"
    assert zone_for("menu.example.com", zones).name == "example.com"
    assert zone_for("neu.example.com", zones).name == "example.com"
    with pytest.raises(StackwireError, match="not in any of the wired DNS zones"):
        zone_for("myexample.com", zones)


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (["10.0.0.1", "8.8.8.8"], {"A": {"8.8.8.8"}}),
        (["10.0.0.1", "fd00::1", "lb.internal"], {"A": {"10.0.0.1"}, "AAAA": {"fd00::1"}}),
        (["10.0.0.1", "lb.example.com"], {"CNAME": {"lb.example.com."}}),
    ],
)
def test_a_name_leads_to_the_public_addresses(hosts, expected):
    assert {kind: each.values for kind, each in records_for(hosts, 60).items()} == expected


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("MX", "10 Mail.example.com", "10 mail.example.com."),
        ("AAAA", "2001:DB8:0::1", "2001:db8::1"),
        ("CAA", '0 issue "letsencrypt.org; a=b"', '0 issue "letsencrypt.org; a=b"'),
        ("TXT", "k" * 256, f'"{"k" * 255}" "k"'),
    ],
)
def test_a_value_is_spelt_as_a_server_gives_it_back(kind, value, expected):
    assert zone_file_form(kind, value) == expected


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (record(), "either `values` or wired `endpoints`"),
        (record(values=["a"]), "`type` and `values` must be set together"),
        (record(type="A", values=["example.com"]), "like 192.0.2.1"),
        (record(type="A", values=["192.0.2.1\nevil A 192.0.2.2"]), "is not a valid value"),
        (record(type="MX", values=["mail.example.com"]), "10 mail.example.com"),
        (record(type="TXT", values=['"v=spf1"']), "Remove the quotes"),
        (record(type="CNAME", values=["a.com", "b.com"]), "only one CNAME"),
        (record(name="https://a.com", type="TXT", values=["a"]), "is not a domain name"),
        (record(name="bücher.example", type="TXT", values=["a"]), "xn--"),
        (web(inputs={"zones": ["zone"]}), "has no `route` arg"),
        (web(inputs={"zones": ["zone"]}, route={}), "the route has no hosts"),
    ],
)
def test_check_refuses(project, changed, cause):
    project.write(FORMAT_2, cluster=instance("k8s.existing-cluster"), zone=SOME_ZONE, other=changed)
    assert cause in project("check", status=2).err
