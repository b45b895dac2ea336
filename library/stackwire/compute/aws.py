"""`aws.compute`: EC2 as a source of machines."""

import re
from ipaddress import ip_network
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

import stackwire
from stackwire import Composite, Invalid, Parts, Provider, ProviderSettings, Unit
from stackwire.aws import AwsCredentialArgs
from stackwire.compute.driver import MACHINES_CATEGORY
from stackwire.kit import IpRange
from stackwire.net import PortNumber
from stackwire.net.server import Compute, Mirror

AWS = Provider.terraform("hashicorp/aws@6.46.0")
_DEFAULT_RANGE = "10.0.0.0/20"


def _matching(pattern: str, what: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise Invalid(f"{text!r} is not {what}", f"Use a value like {example}.")
        return text

    return AfterValidator(check)


def _check_network(text: str) -> str:
    network = ip_network(text)
    if network.version != 4 or not 16 <= network.prefixlen <= 28:
        raise Invalid(
            f"{text} is not an IPv4 range from /16 to /28", f"Use a range like {_DEFAULT_RANGE}."
        )
    return text


def _check_ipv4(text: str) -> str:
    if ip_network(text).version != 4:
        raise Invalid(
            f"{text} is an IPv6 range, but the machines have only IPv4 addresses",
            "Use an IPv4 range.",
        )
    return str(ip_network(text))


_REGION = r"[a-z]{2,4}(-[a-z]{1,20}){1,2}-[0-9]{1,2}"
_Region = Annotated[str, _matching(_REGION, "a region", "eu-west-1")]
_Zone = Annotated[str, _matching(_REGION + "[-a-z0-9]{1,20}", "an availability zone", "eu-west-1a")]
_Subnet = Annotated[str, _matching("subnet-[0-9a-f]{8,17}", "a subnet id", "subnet-0123abcd")]
_Image = Annotated[str, _matching("ami-[0-9a-f]{8,17}", "an AMI id", "ami-0123abcd")]


class AwsLoginArgs(AwsCredentialArgs):
    region: _Region
    """The AWS region, like `eu-west-1`."""


class AwsNetworkArgs(stackwire.Args):
    admin_ranges: Annotated[
        list[Annotated[IpRange, AfterValidator(_check_ipv4)]], Field(min_length=1)
    ]
    """The IP ranges that may connect to SSH and to a cluster's API. They must include every address
    that Stackwire runs from.
    """
    public_ports: list[PortNumber] = []
    """The TCP ports to open to the internet on worker nodes and standalone servers."""
    subnet: _Subnet | None = None
    """The id of an existing subnet, which needs outbound internet access for downloads. By default,
    a new VPC with one subnet is created.
    """
    network_range: Annotated[IpRange, AfterValidator(_check_network)] | None = None
    """The IP range of the new VPC. By default, 10.0.0.0/20."""
    zone: _Zone | None = None
    """The availability zone of the new VPC's subnet. By default, AWS picks the zone."""
    public_addresses: bool = True
    """Whether machines get public IP addresses. If false, Stackwire must run where it can reach the
    subnet's private addresses.
    """
    image: _Image | None = None
    """The id of a Debian or Ubuntu AMI for new machines. Existing machines keep their image. By
    default, Canonical's newest Ubuntu 24.04. A cluster's load balancer needs an x86-64 image.
    """
    mirror: Mirror | None = None
    """The URL of a mirror from which the machines download software: they fetch `MIRROR/HOST/PATH`
    instead of `https://HOST/PATH`.
    """

    @property
    def new_range(self) -> str:
        return self.network_range or _DEFAULT_RANGE

    @model_validator(mode="after")
    def _check_network_args(self) -> Self:
        for name in ("network_range", "zone"):
            if self.subnet and getattr(self, name):
                cause = f"`{name}` only applies to a new VPC, but `subnet` names an existing one"
                raise Invalid(cause, f"Remove `{name}` or `subnet`.", (name,))
        if not (self.subnet or self.public_addresses):
            cause = (
                "without public addresses, machines in a new VPC have no internet access for "
                "downloads"
            )
            raise Invalid(
                cause, "Set `subnet` to a subnet that has a NAT gateway.", ("public_addresses",)
            )
        return self


class AwsLoginStep(
    Unit,
    type="aws.compute.login",
    program="stackwire_units.compute.aws:look_up_account",
    lookup=True,
    providers=[],
):
    """Reads the AWS credentials, and looks up the account that they belong to."""

    class Args(AwsLoginArgs):
        pass

    class Outputs(stackwire.Outputs):
        settings: ProviderSettings


class AwsNetworkStep(
    Unit,
    type="aws.compute.network",
    program="stackwire_units.compute.aws:make_network",
    providers=[AWS],
):
    """Creates the security groups, and also a VPC unless `subnet` is set."""

    class Args(AwsNetworkArgs):
        pass

    class Inputs(stackwire.Inputs):
        settings: ProviderSettings

    class Outputs(stackwire.Outputs):
        compute: Compute


class AwsComputeUnit(Composite, type="aws.compute", category=MACHINES_CATEGORY, shows=["region"]):
    """A source of EC2 machines, with a VPC and security groups for the machines.

    The security groups allow traffic between their machines, so give each cluster its own
    `aws.compute`.
    """

    class Args(AwsNetworkArgs, AwsLoginArgs):
        @model_validator(mode="after")
        def _zone_is_in_region(self) -> Self:
            if self.zone and not self.zone.startswith(self.region):
                remedy = f"Use a zone like {self.region}a."
                raise Invalid(
                    f"the zone {self.zone} is not in the region {self.region}", remedy, ("zone",)
                )
            return self

    class Outputs(stackwire.Outputs):
        compute: Compute

    @classmethod
    def compose(cls, parts: Parts, args: Args, inputs: stackwire.Inputs) -> Outputs:
        def args_of(step: type[stackwire.Args]) -> dict[str, object]:
            return {name: getattr(args, name) for name in step.model_fields}

        login = parts.add(
            "login", AwsLoginStep, AwsLoginStep.Args.model_validate(args_of(AwsLoginArgs))
        )
        network = parts.add(
            "network",
            AwsNetworkStep,
            AwsNetworkStep.Args.model_validate(args_of(AwsNetworkArgs)),
            AwsNetworkStep.Inputs(settings=login.settings),
        )
        return cls.Outputs(compute=network.compute)
