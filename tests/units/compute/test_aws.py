"""On moto, which boots no machine. Commands run in the sandbox's network, where nothing leads to
the addresses that it makes up.
"""

import json
from base64 import b64decode

import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from harness.polling import eventually
from stackwire import StackwireError
from stackwire.compute import Capacity, Compute
from stackwire_units.compute.ec2 import Ec2Driver
from tests.support.project import instance
from tests.support.providers import AWS, installed, moto

ADMINS = "203.0.113.0/24"
LIVING = [{"Name": "instance-state-name", "Values": ["pending", "running"]}]


@pytest.fixture
def aws(lab, monkeypatch):
    installed(AWS)
    with moto() as server, lab.door_to(server.port):
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def instances(ec2):
    found = (
        each["Instances"][0] for each in ec2.describe_instances(Filters=LIVING)["Reservations"]
    )
    return {name_of(each).removeprefix("prod-").partition("-")[0]: each for each in found}


def name_of(described):
    return next((tag["Value"] for tag in described.get("Tags", ()) if tag["Key"] == "Name"), "")


def openings(ec2, machine):
    """Return a security group's rules, each as (protocol, port, source)."""
    groups = {each["GroupId"]: each for each in ec2.describe_security_groups()["SecurityGroups"]}
    found = set()
    ids = [machine["NetworkInterfaces"][0]["NetworkInterfaceId"]]
    [interface] = ec2.describe_network_interfaces(NetworkInterfaceIds=ids)["NetworkInterfaces"]
    for group in interface["Groups"]:
        for rule in groups[group["GroupId"]]["IpPermissions"]:
            sources = [each["CidrIp"] for each in rule["IpRanges"]]
            peers = (name_of(groups[each["GroupId"]]) for each in rule["UserIdGroupPairs"])
            sources += [peer.removeprefix("cloud-network-") for peer in peers]
            found |= {(rule["IpProtocol"], rule.get("FromPort"), source) for source in sources}
    return found


def everything(ec2):
    listings = [
        ec2.describe_vpcs()["Vpcs"],
        ec2.describe_subnets()["Subnets"],
        ec2.describe_security_groups()["SecurityGroups"],
        ec2.describe_internet_gateways()["InternetGateways"],
        ec2.describe_route_tables()["RouteTables"],
        ec2.describe_volumes()["Volumes"],
        instances(ec2),
    ]
    return list(map(len, listings))


@pytest.mark.heavy("machines")
def test_sizes_reach_the_requests_and_destroy_leaves_nothing(site, aws):
    ec2 = aws.client("ec2")
    before = everything(ec2)
    image = ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
    login = {"region": "eu-west-1", "access_key": "moto", "secret_key": {"env": "MOTO_KEY"}}
    cloud = instance("aws.compute", **login, admin_ranges=[ADMINS], public_ports=[80], image=image)
    pools = {
        "web": {"node_size": {"cpus": 4, "memory": "8Gi"}, "storage_size": "100G"},
        "batch": {"node_size": "r5.2xlarge", "storage_size": "1Ti"},
    }
    sizes = {"node_size": "standard-4", "storage_size": "60Gi", "pools": pools}
    cluster = instance("k8s.provisioned-cluster", {"compute": "cloud"}, version="1.34.3", **sizes)
    site.write({"format": 2}, cloud=cloud, prod=cluster)

    overlapping = cloud | {"args": cloud["args"] | {"network_range": "10.244.0.0/20"}}
    refused = site.write({"format": 2}, cloud=overlapping, prod=cluster).preview(status=1)
    assert "overlaps the machines' network range" in refused.steps["prod"]["reason"]
    site.write({"format": 2}, cloud=cloud, prod=cluster)

    planned = [each["object"] for each in site.preview().steps["prod"]["changes"]]
    assert planned[-1].endswith("(r5.2xlarge, 8 CPUs, 64Gi, 1024Gi of disk)")
    assert everything(ec2) == before

    for _ in range(2):  # The second run must find the first one's machines.
        run = site.start("run-graph")
        assert any("waiting for SSH on prod-balancer" in line for line in run.stderr)
        run.kill()
        eventually(lambda: not site.processes())
    assert len(ec2.describe_instances()["Reservations"]) == 4
    made = instances(ec2)
    disks = {each["VolumeId"]: each["Size"] for each in ec2.describe_volumes()["Volumes"]}
    assert {
        name: (each["InstanceType"], disks[each["BlockDeviceMappings"][0]["Ebs"]["VolumeId"]])
        for name, each in made.items()
    } == {
        "balancer": ("t3.small", 20),
        "control": ("m6i.xlarge", 60),
        "web": ("c6i.xlarge", 94),
        "batch": ("r5.2xlarge", 1024),
    }
    assert next(iter(made)) == "balancer"

    ssh = {("tcp", 22, ADMINS)}
    of_a_node = ssh | {("tcp", 10250, "node"), ("udp", 4789, "node")}
    assert openings(ec2, made["balancer"]) == ssh | {("tcp", 443, ADMINS), ("tcp", 443, "node")}
    assert openings(ec2, made["web"]) == of_a_node | {("tcp", 80, "0.0.0.0/0")}
    assert openings(ec2, made["control"]) == of_a_node | {
        *(("tcp", 6443, source) for source in ("balancer", "node")),
        *(("tcp", port, "control-plane") for port in (2379, 2380)),
    }

    groups = ec2.describe_security_groups()["SecurityGroups"]
    [every] = (each for each in groups if name_of(each).endswith("every-machine"))
    assert [rule["IpProtocol"] for rule in every["IpPermissionsEgress"]] == ["-1"]
    of_the_subnet = [{"Name": "association.subnet-id", "Values": [made["web"]["SubnetId"]]}]
    [table] = ec2.describe_route_tables(Filters=of_the_subnet)["RouteTables"]
    assert "0.0.0.0/0" in [route["DestinationCidrBlock"] for route in table["Routes"]]

    asked = {"InstanceId": made["web"]["InstanceId"], "Attribute": "userData"}
    user_data = b64decode(ec2.describe_instance_attribute(**asked)["UserData"]["Value"]).decode()
    host_key = json.loads(user_data.removeprefix("#cloud-config"))["ssh_keys"]["ed25519_private"]
    assert load_ssh_private_key(host_key.encode(), None)
    assert site.holding(host_key.splitlines()[3]) + site.holding(aws.env["MOTO_KEY"]) == []

    # Also after the instances were removed from the graph file and the key has changed.
    site.write({"format": 2}, note=instance("net.endpoint", address="example.com"))
    site.destroy("--allow-data-loss=*", env={"MOTO_KEY": "rotated"})
    assert everything(ec2) == before


@pytest.mark.parametrize(
    ("cpus", "memory", "expected"),
    [
        (1, "1Gi", "t3.small"),
        (2, "4Gi", "c6i.large"),
        (2, "8Gi", "m6i.large"),
        (3, "20Gi", "r6i.xlarge"),
        (2, "64Gi", "r6i.2xlarge"),
        (48, "192Gi", "m6i.12xlarge"),
    ],
)
def test_a_capacity_gets_the_smallest_type_that_has_it(cpus, memory, expected):
    driver = Ec2Driver(Compute(id="", driver=""))
    assert driver.type_for(Capacity(cpus=cpus, memory=memory)).name == expected


def test_a_capacity_that_no_type_has_is_refused():
    with pytest.raises(StackwireError, match="EC2 instance types has 500 CPUs"):
        Ec2Driver(Compute(id="", driver="")).type_for(Capacity(cpus=500, memory="8Gi"))
