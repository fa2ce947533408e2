"""Harbor's EC2 environment, with instances that end themselves. Harbor loads this file by `import_path`.

It may run in a Harbor that was installed without benchgate, so it imports nothing of ours.
"""

import os
import re
from datetime import UTC, datetime, timedelta
from typing import Any, override

from harbor.environments.ec2 import EC2Environment, EC2Options
from pydantic import Field

DEADLINE_VARIABLE = "BENCHGATE_EC2_DEADLINE"
"""When the approved hours end. It is no option, since a resume moves it and Harbor freezes options."""
_ARMED = "/run/benchgate-deadline"
_USER_DATA = """\
#!/bin/sh
# Shutting down terminates the instance. A reboot forgets the timer, so this runs at every boot.
minutes=$(( ({deadline} - $(date +%s)) / 60 ))
[ "$minutes" -gt 0 ] || exec shutdown -h now
shutdown -h "+$minutes" || exec shutdown -h now
again=/var/lib/cloud/scripts/per-boot/benchgate
[ -e $again ] || install -D -m 700 "$0" $again
touch {armed}
"""


class Options(EC2Options):
    lifetime_minutes: int = Field(gt=0, description="The instance terminates itself after this long.")


class SelfEndingEC2(EC2Environment):
    options_model = Options  # type: ignore[assignment]
    options: Options

    def _deadline(self) -> datetime:
        own = datetime.now(UTC) + timedelta(minutes=self.options.lifetime_minutes)
        approved = os.environ.get(DEADLINE_VARIABLE)
        return min(own, datetime.fromisoformat(approved)) if approved else own

    @override
    def _block_device_mappings(self) -> list[dict[str, Any]]:
        """EC2 refuses a disk that is smaller than its image."""
        [image] = self._ec2().describe_images(ImageIds=[self.ami_id])["Images"]
        device = self.root_device_name or image["RootDeviceName"]
        least = [
            disk["Ebs"]["VolumeSize"] for disk in image["BlockDeviceMappings"] if disk["DeviceName"] == device
        ]
        disk = {
            "VolumeSize": max([self.root_volume_size_gb or 0, *least]),
            "VolumeType": self.root_volume_type,
            "Encrypted": True,
            "DeleteOnTermination": True,
        }
        return [{"DeviceName": device, "Ebs": disk}]

    @override
    def _run_instances_kwargs(self) -> dict[str, Any]:
        shape, deadline = super()._run_instances_kwargs(), self._deadline()
        tag = {"Key": "benchgate:deadline", "Value": deadline.isoformat(timespec="seconds")}
        for tagged in shape["TagSpecifications"]:
            tagged["Tags"] = [*tagged["Tags"], tag]
        shape["UserData"] = _USER_DATA.format(deadline=int(deadline.timestamp()), armed=_ARMED)
        shape["InstanceInitiatedShutdownBehavior"] = "terminate"
        shape["MetadataOptions"] = {
            "HttpEndpoint": "enabled",
            "HttpTokens": "required",
            # A container is a second hop away, and needs the service only to use a role.
            "HttpPutResponseHopLimit": 2 if self.iam_instance_profile else 1,
        }
        if re.match(r"t\d", self.instance_type):  # unlimited bursts would cost more than the plan says
            shape["CreditSpecification"] = {"CpuCredits": "standard"}
        return shape

    @override
    async def _wait_for_cloud_init(self) -> None:
        """An image that ignores user data would have no deadline, so no trial runs on one."""
        await super()._wait_for_cloud_init()
        if (await self._ssh_exec(f"test -e {_ARMED}", timeout_sec=60)).return_code:
            raise RuntimeError(
                f"The instance {self.instance_id} has not armed its deadline. "
                f"The image {self.ami_id} must run user data, as one with cloud-init does."
            )
