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
            raise Invalid(f"{text!r} is not {what}", f"Write one like {example}.")
        return text

    return AfterValidator(check)


def _check_network(text: str) -> str:
    network = ip_network(text)
    if network.version != 4 or not 16 <= network.prefixlen <= 28:
        raise Invalid(f"{text} is not an IPv4 range from /16 to /28", f"Write {_DEFAULT_RANGE}.")
    return text


def _check_ipv4(text: str) -> str:
    if ip_network(text).version != 4:
        raise Invalid("the machines have no IPv6 address", "Give an IPv4 range.")
    return str(ip_network(text))


_REGION = r"[a-z]{2,4}(-[a-z]{1,20}){1,2}-[0-9]{1,2}"
_Region = Annotated[str, _matching(_REGION, "a region", "eu-west-1")]
_Zone = Annotated[str, _matching(_REGION + "[-a-z0-9]{1,20}", "an availability zone", "eu-west-1a")]
_Subnet = Annotated[str, _matching("subnet-[0-9a-f]{8,17}", "a subnet's id", "subnet-0123abcd")]
_Image = Annotated[str, _matching("ami-[0-9a-f]{8,17}", "an image's id", "ami-0123abcd")]


class AwsLoginArgs(AwsCredentialArgs):
    region: _Region
    """Like `eu-west-1`."""


class AwsNetworkArgs(stackwire.Args):
    admin_ranges: Annotated[
        list[Annotated[IpRange, AfterValidator(_check_ipv4)]], Field(min_length=1)
    ]
    """Who may reach SSH and a cluster's API. It must cover wherever Stackwire runs."""
    public_ports: list[PortNumber] = []
    """TCP ports of workers and plain servers that anyone may reach."""
    subnet: _Subnet | None = None
    """One that exists, with a way out for downloads. By default a VPC is made, with one subnet."""
    network_range: Annotated[IpRange, AfterValidator(_check_network)] | None = None
    """Of a new VPC. By default 10.0.0.0/20."""
    zone: _Zone | None = None
    """Of a new VPC's subnet. By default, AWS picks one."""
    public_addresses: bool = True
    """If false, Stackwire must run where it reaches the subnet's own addresses."""
    image: _Image | None = None
    """An AMI of Debian or Ubuntu, for machines that are made from now on. By default, Canonical's
    newest Ubuntu 24.04. A cluster's load balancer needs one for x86-64.
    """
    mirror: Mirror | None = None
    """Where the machines download programs, as for `ssh.existing-server`."""

    @property
    def new_range(self) -> str:
        return self.network_range or _DEFAULT_RANGE

    @model_validator(mode="after")
    def _one_network(self) -> Self:
        for name in ("network_range", "zone"):
            if self.subnet and getattr(self, name):
                raise Invalid("this is for a new network", "Remove it, or `subnet`.", (name,))
        if not (self.subnet or self.public_addresses):
            cause = "without them, machines in a new VPC could download nothing"
            raise Invalid(cause, "Give a `subnet` that has a NAT gateway.", ("public_addresses",))
        return self


class AwsLoginStep(
    Unit,
    type="aws.compute.login",
    program="stackwire_units.compute.aws:look_up_account",
    lookup=True,
    providers=[],
):
    """Reads the credentials, and finds whose account they open."""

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
    """The security groups, and the VPC unless a subnet is given."""

    class Args(AwsNetworkArgs):
        pass

    class Inputs(stackwire.Inputs):
        settings: ProviderSettings

    class Outputs(stackwire.Outputs):
        compute: Compute


class AwsComputeUnit(Composite, type="aws.compute", category=MACHINES_CATEGORY, shows=["region"]):
    """EC2 as the place where machines are made, with a network and security groups for them.

    The groups admit one another, so give each cluster an `aws.compute` of its own.
    """

    class Args(AwsNetworkArgs, AwsLoginArgs):
        @model_validator(mode="after")
        def _zone_is_in_region(self) -> Self:
            if self.zone and not self.zone.startswith(self.region):
                remedy = f"Write one like {self.region}a."
                raise Invalid(f"{self.zone} is not in {self.region}", remedy, ("zone",))
            return self

    class Outputs(stackwire.Outputs):
        compute: Compute

    @classmethod
    def compose(cls, parts: Parts, args: Args, inputs: stackwire.Inputs) -> Outputs:
        def given(step: type[stackwire.Args]) -> dict[str, object]:
            return {name: getattr(args, name) for name in step.model_fields}

        login = parts.add(
            "login", AwsLoginStep, AwsLoginStep.Args.model_validate(given(AwsLoginArgs))
        )
        network = parts.add(
            "network",
            AwsNetworkStep,
            AwsNetworkStep.Args.model_validate(given(AwsNetworkArgs)),
            AwsNetworkStep.Inputs(settings=login.settings),
        )
        return cls.Outputs(compute=network.compute)
