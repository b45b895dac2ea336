"""The compute driver for EC2.

It calls EC2's API directly instead of using Pulumi resources, for two reasons. A rollout must join
and drain nodes between one machine and the next. And a machine whose creation was interrupted must
be found again, which its tag allows.
"""

import hashlib
import json
import time
from contextlib import AbstractContextManager
from typing import Any, Literal

from botocore.exceptions import ClientError

from stackwire import StackwireError
from stackwire.compute import Capacity, ComputeDriver, Machine, MachineOrder, MachineType
from stackwire_units.aws import aws_client, error_code

_ID_TAG = "stackwire:machine"
_OWNER_TAG = "stackwire:owner"
_CANONICAL_ACCOUNT = "099720109477"
_UBUNTU = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{}-server-*"
_STATES: dict[str, Literal["running", "stopped", "going"]] = {
    "pending": "running",
    "running": "running",
    "stopping": "running",
    "stopped": "stopped",
    "shutting-down": "going",
}
_CPUS = {
    "large": 2,
    "xlarge": 4,
    **{f"{multiple}xlarge": 4 * multiple for multiple in (2, 4, 8, 12, 16, 24, 32)},
}
_GIBIBYTES_PER_CPU = {"c6i": 2, "m6i": 4, "r6i": 8}
_TYPES = [
    MachineType("t3.small", Capacity(cpus=2, memory="2Gi")),
    *(
        MachineType(f"{family}.{size}", Capacity(cpus=cpus, memory=f"{cpus * share}Gi"))
        for size, cpus in _CPUS.items()
        for family, share in _GIBIBYTES_PER_CPU.items()
    ),
]
"""The EC2 types to choose from for a given capacity, sorted by CPUs and then by memory."""
_MAX_CLIENT_TOKENS = 200
_USED_TOKEN_ERRORS = ("IdempotentParameterMismatch", "IdempotentInstanceTerminated")
_SECONDS_TO_APPEAR = 60


class Ec2Driver(ComputeDriver):
    """Manages EC2 instances, and finds them by their `stackwire:machine` tag."""

    def type_for(self, size: Capacity | str) -> MachineType:
        if isinstance(size, str):
            described = self._describe_type(size)
            memory = f"{described['MemoryInfo']['SizeInMiB']}Mi"
            cpus = described["VCpuInfo"]["DefaultVCpus"]
            return MachineType(size, Capacity(cpus=cpus, memory=memory))
        for candidate in _TYPES:
            if (
                candidate.capacity.cpus >= size.cpus
                and candidate.capacity.memory_bytes >= size.memory_bytes
            ):
                return candidate
        raise StackwireError(
            f"none of the default EC2 instance types has {size}",
            "Set the size to the name of an EC2 instance type.",
        )

    def find(self, machine_id: str) -> Machine | None:
        if not (instances := self._instances(machine_id)):
            return None
        instance = instances[0]
        tags = {tag["Key"]: tag["Value"] for tag in instance["Tags"]}
        address = instance.get("PrivateIpAddress", "")
        return Machine(
            owner=tags.get(_OWNER_TAG, ""),
            state=_STATES[instance["State"]["Name"]],
            address=address,
            host=instance.get("PublicIpAddress", "") if self._is_public else address,
        )

    def make(self, order: MachineOrder) -> None:
        request = self._request_for(order)
        # A client token makes a repeated request create only one instance. Recreating a machine
        # needs an unused token, so try tokens in order.
        for generation in range(_MAX_CLIENT_TOKENS):
            token = hashlib.sha256(f"{order.owner} {order.id} {generation}".encode()).hexdigest()
            if self._launch(request | {"ClientToken": token}):
                break
        deadline = time.monotonic() + _SECONDS_TO_APPEAR
        while not self._instances(order.id):
            if time.monotonic() > deadline:
                remedy = "If it was terminated, the EC2 console shows the reason. Then run again."
                cause = (
                    f"EC2 accepted the request for {order.name}, but the instance did not appear"
                )
                raise StackwireError(cause, remedy)
            time.sleep(1)

    def start(self, machine_id: str) -> None:
        with self._ec2() as ec2:
            ec2.start_instances(InstanceIds=self._instance_ids(machine_id))

    def remove(self, machine_id: str) -> None:
        if instance_ids := self._instance_ids(machine_id):
            with self._ec2() as ec2:
                ec2.terminate_instances(InstanceIds=instance_ids)

    @property
    def _is_public(self) -> bool:
        return self.compute.place["addresses"] == "public"

    def _ec2(self) -> AbstractContextManager[Any]:
        assert self.compute.login
        login = json.loads(self.compute.login.read())["settings"]
        return aws_client("ec2", str(self.compute.place["region"]), login)

    def _instances(self, machine_id: str) -> list[dict[str, Any]]:
        filters = [
            {"Name": f"tag:{_ID_TAG}", "Values": [machine_id]},
            {"Name": "instance-state-name", "Values": list(_STATES)},
        ]
        with self._ec2() as ec2:
            pages = ec2.get_paginator("describe_instances").paginate(Filters=filters)
            return list(pages.search("Reservations[].Instances[]"))

    def _instance_ids(self, machine_id: str) -> list[str]:
        return [instance["InstanceId"] for instance in self._instances(machine_id)]

    def _launch(self, request: dict[str, Any]) -> bool:
        """Call RunInstances. Return False if the client token belongs to an earlier instance."""
        with self._ec2() as ec2:
            try:
                [instance] = ec2.run_instances(**request)["Instances"]
            except ClientError as error:
                if error_code(error) in _USED_TOKEN_ERRORS:
                    return False
                if error_code(error) == "Unsupported":
                    raise StackwireError(
                        f"EC2 cannot create a {request['InstanceType']} in this subnet: {error}",
                        "Not every availability zone offers every type. Choose another `size`, "
                        "or another `zone`.",
                    ) from None
                raise
        return instance["State"]["Name"] not in ("shutting-down", "terminated")

    def _request_for(self, order: MachineOrder) -> dict[str, Any]:
        place = self.compute.place
        image = self._image_for(order.type.name)
        tag_values = {"Name": order.name, _ID_TAG: order.id, _OWNER_TAG: order.owner}
        tags = [{"Key": key, "Value": value} for key, value in tag_values.items()]
        interface = {
            "DeviceIndex": 0,
            "SubnetId": place["subnet"],
            "Groups": str(place[f"{order.role} groups"]).split(),
            "AssociatePublicIpAddress": self._is_public,
            "DeleteOnTermination": True,
            **({"PrivateIpAddress": order.address} if order.address else {}),
        }
        disk = {
            "VolumeSize": order.storage_gibibytes,
            "VolumeType": "gp3",
            "Encrypted": True,
            "DeleteOnTermination": True,
        }
        return {
            "ImageId": image["ImageId"],
            "InstanceType": order.type.name,
            "MinCount": 1,
            "MaxCount": 1,
            "NetworkInterfaces": [interface],
            "BlockDeviceMappings": [{"DeviceName": image["RootDeviceName"], "Ebs": disk}],
            "UserData": order.cloud_config().reveal(),
            # The user data contains the host key. A hop limit of 1 keeps pods from reading it.
            "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
            "TagSpecifications": [
                {"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume")
            ],
        }

    def _image_for(self, type_name: str) -> dict[str, Any]:
        query: dict[str, Any]
        if image := self.compute.place["image"]:
            query = {"ImageIds": [image]}
        else:
            architectures = self._describe_type(type_name)["ProcessorInfo"][
                "SupportedArchitectures"
            ]
            name = _UBUNTU.format("arm64" if "arm64" in architectures else "amd64")
            query = {
                "Owners": [_CANONICAL_ACCOUNT],
                "Filters": [{"Name": "name", "Values": [name]}],
            }
        with self._ec2() as ec2:
            images = ec2.describe_images(**query)["Images"]
        if not images:
            cause = (
                f"the image {image or 'Ubuntu 24.04'} was not found in "
                f"{self.compute.place['region']}"
            )
            raise StackwireError(cause, "Set `image` to a Debian or Ubuntu AMI in that region.")
        return dict(max(images, key=lambda found: found["CreationDate"]))

    def _describe_type(self, type_name: str) -> dict[str, Any]:
        with self._ec2() as ec2:
            try:
                [described] = ec2.describe_instance_types(InstanceTypes=[type_name])[
                    "InstanceTypes"
                ]
            except ClientError as error:
                if not error_code(error).startswith("InvalidInstanceType"):
                    raise
                remedy = "Write a size like standard-2, or a type like m7g.large."
                raise StackwireError(f"EC2 has no instance type {type_name!r}", remedy) from None
        return dict(described)
