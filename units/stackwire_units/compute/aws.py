"""The programs of `aws.compute`: the account lookup, and the VPC with its security groups."""

from typing import Any, NamedTuple, cast

import pulumi

from stackwire import Context, Late, when_known
from stackwire.compute import Compute
from stackwire.compute.aws import AWS, AwsLoginStep, AwsNetworkStep
from stackwire.compute.driver import BALANCER_PORT
from stackwire.contract.provider import login_settings
from stackwire_units.aws import aws_client
from stackwire_units.compute.machines import SSH_PORT
from stackwire_units.k8s.kubeadm.node_roles import API_PORT
from stackwire_units.kit import ProviderResources, provider_settings

_ANYWHERE = ["0.0.0.0/0"]
_ETCD_PORTS = (2379, 2380)
_KUBELET_PORT = 10250
_TUNNEL_PORT = 4789
_ALL_TRAFFIC = {"protocol": "-1", "fromPort": 0, "toPort": 0}


def look_up_account(ctx: Context[AwsLoginStep]) -> AwsLoginStep.Outputs:
    args = ctx.args
    login = {"accessKey": args.access_key, "secretKey": args.secret_key, "profile": args.profile}
    given = {} if ctx.is_offline else login
    settings = provider_settings(ctx, AWS, {"region": args.region}, given)
    if not ctx.is_offline:
        with aws_client("sts", args.region, login_settings(settings)) as sts:
            account = sts.get_caller_identity()["Account"]
        # In another account, every machine would appear to be missing and would be created again.
        place = f"{account} in {args.region}"
        ctx.identify({"account": place}, place)
        ctx.status("account", place)
    return AwsLoginStep.Outputs(settings=settings)


def make_network(ctx: Context[AwsNetworkStep]) -> AwsNetworkStep.Outputs:
    args = ctx.args
    settings = ctx.inputs.settings
    network = _Network(ctx)
    vpc, subnet, addresses = network.existing(args.subnet) if args.subnet else network.new()
    region = settings.place["region"]
    place: dict[str, Late[str]] = {
        "region": region,
        "subnet": subnet,
        "image": args.image or "",
        "addresses": "public" if args.public_addresses else "private",
    }
    for role, groups in network.security_groups(vpc).items():
        place[f"{role} groups"] = when_known(lambda *ids: " ".join(ids), *groups)
    ctx.status("subnet", subnet)
    compute = Compute(
        id=f"aws/{region}/{ctx.id}/{args.subnet or f'{args.new_range}/{args.zone}'}",
        driver="compute.ec2",
        place=place,
        network_range=addresses,
        login=settings.login,
        mirror=args.mirror,
    )
    return AwsNetworkStep.Outputs(compute=compute)


class _Subnet(NamedTuple):
    vpc: Late[str]
    id: Late[str]
    addresses: Late[str]


class _Network:
    def __init__(self, ctx: Context[AwsNetworkStep]) -> None:
        self._ctx = ctx
        self._aws = ProviderResources(ctx, AWS, ctx.inputs.settings)

    def existing(self, subnet: str) -> _Subnet:
        if self._ctx.is_offline:
            unknown = pulumi.Output.from_input(cast(str, pulumi.output.UNKNOWN))
            return _Subnet(unknown, subnet, unknown)
        found = self._aws.ask("aws:index/getSubnet:getSubnet", {"id": subnet})
        return _Subnet(found["vpcId"], subnet, found["cidrBlock"])

    def new(self) -> _Subnet:
        """Create a VPC with one subnet and an internet gateway."""
        args = self._ctx.args
        vpc = self._make("Vpc", "vpc", {"cidrBlock": args.new_range}).id
        subnet = self._make(
            "Subnet",
            "subnet",
            {"vpcId": vpc, "cidrBlock": args.new_range, "availabilityZone": args.zone},
        ).id
        gateway = self._make("InternetGateway", "gateway", {"vpcId": vpc}).id
        default_route = {"cidrBlock": _ANYWHERE[0], "gatewayId": gateway}
        routes = self._make("RouteTable", "routes", {"vpcId": vpc, "routes": [default_route]}).id
        link = {"subnetId": subnet, "routeTableId": routes}
        self._make("RouteTableAssociation", "routes", link, is_tagged=False)
        return _Subnet(vpc, subnet, args.new_range)

    def security_groups(self, vpc: Late[str]) -> dict[str, list[Late[str]]]:
        """Create the security groups, and return the group ids for each machine role."""
        args = self._ctx.args

        def group(name: str, *ingress: dict[str, Any], **more: Any) -> Late[str]:
            fields = {
                "namePrefix": f"{self._ctx.id}-{name}-",
                "vpcId": vpc,
                "ingresses": list(ingress),
            }
            return self._make("SecurityGroup", name, fields | more).id

        admins = args.admin_ranges
        every = group(
            "every-machine",
            _tcp(SSH_PORT, cidrBlocks=admins),
            egresses=[_ALL_TRAFFIC | {"cidrBlocks": _ANYWHERE}],
        )
        public = group(
            "public", *(_tcp(port, cidrBlocks=_ANYWHERE) for port in sorted({*args.public_ports}))
        )
        server = group("server", _ALL_TRAFFIC | {"self": True})
        node = group(
            "node",
            _tcp(_KUBELET_PORT, self=True),
            _tcp(_TUNNEL_PORT, self=True) | {"protocol": "udp"},
        )
        balancer = group("balancer", _tcp(BALANCER_PORT, cidrBlocks=admins, securityGroups=[node]))
        control_plane = group(
            "control-plane",
            _tcp(API_PORT, securityGroups=[balancer, node]),
            *(_tcp(port, self=True) for port in _ETCD_PORTS),
        )
        return {
            "server": [every, server, public],
            "balancer": [every, balancer],
            "control-plane": [every, node, control_plane],
            "worker": [every, node, public],
        }

    def _make(
        self, kind: str, name: str, fields: dict[str, Any], *, is_tagged: bool = True
    ) -> pulumi.CustomResource:
        tags = {"tags": {"Name": f"{self._ctx.id}-{name}"}} if is_tagged else {}
        resource_type = f"aws:index/{kind[0].lower()}{kind[1:]}:{kind}"
        options = self._aws.options(holds_data=False)
        return self._aws.make(resource_type, name, fields | tags, options=options)


def _tcp(port: int, **sources: Any) -> dict[str, Any]:
    return {"protocol": "tcp", "fromPort": port, "toPort": port, **sources}
