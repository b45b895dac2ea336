import pytest

from harness.polling import eventually
from tests.support.project import instance, web

CLOUD = instance(
    "aws.compute",
    region="eu-west-1",
    admin_ranges=["203.0.113.0/24"],
    access_key="unused",
    secret_key={"secret": "never-set"},
)


def machines(**args):
    return instance("compute.machines", {"compute": "cloud"}, **args)


def cluster(**args):
    return instance("k8s.provisioned-cluster", {"compute": "cloud"}, **{"version": "1.34.3"} | args)


def cloud(**args):
    return CLOUD | {"args": CLOUD["args"] | args}


@pytest.mark.heavy("machines")
def test_machines_have_their_size_keep_their_names_and_go_only_with_consent(project, lab, top):
    def write(**args):
        balancer = instance("net.load-balancer", {"server": "db.first", "backends": ["db.servers"]})
        return project.write(top, cloud=CLOUD, db=machines(**args), api=balancer)

    size = {"cpus": 3, "memory": "1Gi"}
    write(count=2, size=size).run("--sandbox")
    made = lab.machines(top["name"])
    assert [*made] == ["db-1", "db-2"]
    look = "hostname; nproc; grep MemTotal /proc/meminfo"
    seen = project("terminal", "db", "--sandbox", "--name=db-2", "--", "sh", "-c", look).out
    assert seen.split() == ["db-2", "3", "MemTotal:", "1048576", "kB"]
    limits = "cd /sys/fs/cgroup; cat cpu.max memory.max cpu/cpu.cfs_quota_us memory/*y.limit_in*"
    assert {"300000", str(2**30)} <= {*made["db-2"].run("sh", "-c", limits, check=False).split()}
    eventually(lambda: made["db-1"].run("ss", "-Hltn", "sport", "=", ":443"))

    (made["db-1"].root / "srv/data").write_text("precious")
    made["db-1"].stop()
    project.run("--sandbox", "--refresh")
    for change in ({"count": 1, "size": size}, {"count": 2}):
        refused = write(**change).run("--sandbox", status=1)
        assert "it holds data" in refused.err
    write(count=1, size={"cpus": 3, "memory": "1024Mi"})
    project.run("--sandbox", "--allow-data-loss=db")
    assert lab.machines(top["name"]) == {"db-1": made["db-1"]}
    assert made["db-1"].run("cat", "/srv/data") == "precious"

    write(count=1).run("--sandbox", "--allow-data-loss=db")
    [larger] = lab.machines(top["name"]).values()
    assert (larger.name, larger.settings.memory) == ("db-1", 8 * 2**30)
    assert larger.run("ss", "-Hltn", "sport", "=", ":443")

    project.destroy("--sandbox")
    assert lab.machines(top["name"]) == {}


@pytest.mark.heavy("machines")
def test_a_pack_provides_a_compute(site, lab, top):
    rack = lab.as_a_compute(site)
    site.write(top | {"modules": ["racks.py"]}, cloud=rack, db=machines(size="big.iron"))
    assert "big.iron is not available" in site.run().steps["db"]["warnings"][0]
    assert site("terminal", "db", "--", "hostname").out == "db-1\n"
    site.write(top | {"modules": ["racks.py"]}, cloud=rack).run("--prune", "--allow-data-loss=db")
    assert lab.machines(top["name"]) == {}


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (machines(size="standard-3"), "Write one of standard-2, standard-4"),
        (machines(size="Standard_2"), "is not a machine size"),
        (machines(size="two cores"), "is not a machine size"),
        (machines(size={"cpus": 2}), "memory"),
        (machines(size={"cpus": 2, "memory": "8m"}), "Did you mean 8Mi?"),
        (machines(size={"cpus": 2, "memory": "8Mi"}), "8Mi is too little memory"),
        (machines(storage_size=40), "Add a unit"),
        (machines(storage_size="1Gi"), "Use 10Gi to 16Ti"),
        (machines(count=1000), "100"),
        (cluster(control_plane_nodes=2), "1 or 3"),
        (cluster(node_size={"cpus": 1, "memory": "4Gi"}), "1 CPU, 4Gi is too small"),
        (cluster(pools={"control": {}}), "'control' is reserved"),
        (cluster(pools={"Big Pool": {}}), "is not a valid pool name"),
        (cluster(pod_range="10.244.0.0/23"), "has room for 2 nodes"),
        (cloud(region="Ireland"), "is not a region"),
        (cloud(admin_ranges=["::/0"]), "only IPv4 addresses"),
        (cloud(zone="us-east-1a"), "is not in the region eu-west-1"),
        (cloud(secret_key=None), "must be set together"),
        (cloud(public_addresses=False), "has a NAT gateway"),
        (cloud(subnet="subnet-0123abcd", zone="eu-west-1a"), "`zone` only applies to a new VPC"),
        (cloud(mirror="ftp://files.example:21"), "is not a valid mirror URL"),
    ],
)
def test_check_refuses(project, changed, cause):
    project.write({"format": 2}, cloud=CLOUD, other=changed)
    assert cause in project("check", status=2).err


def test_what_runs_in_a_provisioned_cluster_is_rendered_offline(project):
    project.write(
        {"format": 2},
        cloud=cloud(subnet="subnet-0123abcd"),
        cluster=cluster(node_size="m7g.large"),
        web=web(),
    )
    assert "kind: Deployment" in project("render", "--only=web").out
