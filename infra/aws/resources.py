"""Create what a run needs in AWS. Each thing is in the journal before its call leaves, and is tagged."""

import json
import re
import time
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from botocore.exceptions import ClientError

from benchgate.aws import journal, policies
from benchgate.aws.terms import (
    ACCESS_PARAMETERS,
    DEADLINE_TAG,
    HOST_TAG,
    NAME_TAG,
    PRICE_TAG,
    RUN_TAG,
    Host,
    Rule,
)
from benchgate.errors import BenchgateError
from benchgate.infra.aws import cleanup
from benchgate.infra.aws.cloud import Cloud, code, tags_of
from benchgate.runs.folder import Run
from benchgate.util import files, money
from benchgate.util.files import Json

PROPAGATION_SECONDS = 90
_TAKEN = ("EntityAlreadyExists", "InvalidGroup.Duplicate", "ParameterAlreadyExists")


def _tags(cloud: Cloud, run: Run, entry: journal.Entry, more: Mapping[str, str] | None = None) -> list[Json]:
    """Make a resource's tags.

    The deadline tells a `destroy` that has no journal when the run cannot be going any more.
    """
    ends = datetime.fromisoformat(entry.at) + timedelta(hours=cloud.asked.hours)
    tags = {**cloud.asked.tags, "Name": entry.name, RUN_TAG: run.id, NAME_TAG: entry.name, **(more or {})}
    tags[DEADLINE_TAG] = entry.facts.get("deadline") or ends.isoformat(timespec="seconds")
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def _tagged(tags: list[Json], *kinds: str) -> list[Json]:
    return [{"ResourceType": kind, "Tags": tags} for kind in kinds]


def _made(cloud: Cloud, run: Run, entry: journal.Entry, create: Callable[[], str]) -> str:
    """Create a resource, or find our own.

    A name that is taken is ours only if its tags say so, as after a call that botocore sent twice.
    """
    try:
        id = create()
    except ClientError as error:
        if code(error) not in _TAKEN:
            raise
        if not (ours := cleanup.find(cloud, run.id, entry)):
            raise BenchgateError(
                f"{entry.name} already exists, and is not this run's. It was left alone."
            ) from None
        id = ours[0]
    journal.created(run, entry, id)
    return id


def _once_known(call: Callable[[], Any]) -> Any:
    """Retry a call until AWS knows the resource.

    What one AWS service has just made, another may not know yet.
    """
    deadline = time.monotonic() + PROPAGATION_SECONDS
    while True:
        try:
            return call()
        except ClientError as error:
            is_unknown = code(error) in ("InvalidGroup.NotFound", "NoSuchEntity")
            early = is_unknown or "Instance Profile" in str(error)
            if not early or time.monotonic() > deadline:
                raise
            time.sleep(3)


def instance_profile(cloud: Cloud, run: Run, host: Host) -> str | None:
    spec, iam = host.asked, cloud.client("iam")
    if not policies.creates_role(spec, host.secrets):
        return spec.instance_profile
    trusted = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
    role = journal.intend(run, "role", spec)
    shape = {
        "RoleName": role.name,
        "AssumeRolePolicyDocument": json.dumps({"Version": "2012-10-17", "Statement": [trusted]}),
        "Tags": _tags(cloud, run, role),
    } | ({"PermissionsBoundary": spec.permissions_boundary} if spec.permissions_boundary else {})
    _made(cloud, run, role, lambda: iam.create_role(**shape)["Role"]["RoleName"])
    granted = json.dumps(policies.document(policies.instance(spec, host.secrets)))
    policy = {"PolicyName": cleanup.ROLE_POLICY, "PolicyDocument": granted}
    _once_known(lambda: iam.put_role_policy(RoleName=role.name, **policy))

    profile = journal.intend(run, "profile", spec)
    named, tags = {"InstanceProfileName": profile.name}, _tags(cloud, run, profile)
    _made(cloud, run, profile, lambda: iam.create_instance_profile(**named, Tags=tags) and profile.name)
    _once_known(lambda: iam.add_role_to_instance_profile(**named, RoleName=role.name))
    return profile.name


def group(cloud: Cloud, run: Run, host: Host) -> str:
    """Create the security group. It admits nothing. Only a temporary rule ever opens it."""
    entry = journal.intend(run, "group", host.asked)
    shape = {
        "GroupName": entry.name,
        "Description": "BitRouter for one benchgate run",
        "VpcId": host.vpc,
        "TagSpecifications": _tagged(_tags(cloud, run, entry), "security-group"),
    }
    return _made(cloud, run, entry, lambda: cloud.ec2.create_security_group(**shape)["GroupId"])


def instance(
    cloud: Cloud,
    run: Run,
    host: Host,
    *,
    group: str,
    profile: str | None,
    user_data: bytes,
    deadline: datetime,
) -> str:
    ends = deadline.isoformat(timespec="seconds")
    entry = journal.intend(run, "instance", host.asked, hourly=host.price.hourly, deadline=ends)
    tags = _tags(cloud, run, entry, {HOST_TAG: host.digest, PRICE_TAG: str(money.usd(host.price.hourly))})
    disk = {"VolumeSize": host.disk_gb, "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    interface = {"SubnetId": host.subnet, "Groups": [group], "AssociatePublicIpAddress": host.public_ip}
    shape = {
        "ClientToken": entry.name[-64:],
        "ImageId": host.image.id,
        "InstanceType": host.instance_type,
        "MinCount": 1,
        "MaxCount": 1,
        "UserData": user_data,
        "InstanceInitiatedShutdownBehavior": "terminate",
        "MetadataOptions": {
            "HttpTokens": "required",
            "HttpPutResponseHopLimit": 1,
            "HttpEndpoint": "enabled",
        },
        "BlockDeviceMappings": [{"DeviceName": host.image.root_device, "Ebs": disk}],
        "NetworkInterfaces": [interface | {"DeviceIndex": 0, "DeleteOnTermination": True}],
        "TagSpecifications": _tagged(tags, "instance", "volume", "network-interface"),
    }
    shape |= {"IamInstanceProfile": {"Name": profile}} if profile else {}
    if re.match(r"t\d", host.instance_type):  # unlimited bursts would cost more than the plan says
        shape["CreditSpecification"] = {"CpuCredits": "standard"}
    launched = _once_known(lambda: cloud.ec2.run_instances(**shape))["Instances"][0]["InstanceId"]
    journal.created(run, entry, launched)
    return str(launched)


def keep_access(cloud: Cloud, run: Run, id: str, certificate: str, token: str) -> None:
    """Store the host's access in AWS.

    For `destroy` after a crash, and for a run that reuses the host. The host cannot read this.
    """
    entry = journal.intend(run, "parameter", cloud.asked, ACCESS_PARAMETERS + id)
    shape = {
        "Name": entry.name,
        "Type": "SecureString",
        "Value": json.dumps({"certificate": certificate, "token": token}),
        "Tags": _tags(cloud, run, entry),
    }
    _made(cloud, run, entry, lambda: cloud.client("ssm").put_parameter(**shape) and entry.name)


def read_access(cloud: Cloud, id: str) -> tuple[str, str]:
    reply = cloud.client("ssm").get_parameter(Name=ACCESS_PARAMETERS + id, WithDecryption=True)
    held = json.loads(reply["Parameter"]["Value"])
    return held["certificate"], held["token"]


def rule(cloud: Cloud, run: Run, wanted: Rule, group: str, deadline: str) -> None:
    """Open a temporary rule. An equal rule of the user's own serves as it is, and is never revoked."""
    facts = wanted.model_dump() | {"group": group, "deadline": deadline}
    entry = journal.intend(run, "rule", cloud.asked, **facts)
    description = re.sub(r"[^A-Za-z0-9 ._:/()#,-]", "", f"{wanted.purpose}, from {files.now()}")
    note = {"Description": description[:255]}
    who = (
        {"UserIdGroupPairs": [{"GroupId": wanted.source} | note]}
        if wanted.source.startswith("sg-")
        else {"IpRanges": [{"CidrIp": wanted.source} | note]}
    )
    shape = {
        "GroupId": group,
        "IpPermissions": [{"IpProtocol": "tcp", "FromPort": wanted.port, "ToPort": wanted.port, **who}],
        "TagSpecifications": _tagged(_tags(cloud, run, entry), "security-group-rule"),
    }
    try:
        reply = _once_known(lambda: cloud.ec2.authorize_security_group_ingress(**shape))
        [made] = reply["SecurityGroupRules"]
    except ClientError as error:
        if code(error) != "InvalidPermission.Duplicate":
            raise
        made = _equal_rule(cloud, group, wanted)
        if (owner := tags_of(made).get(RUN_TAG)) != run.id:
            journal.removed(run, entry, [])
            if owner:
                raise BenchgateError(
                    f"Run {owner} holds the same temporary rule in {group}, and will revoke it when it ends. "
                    f"Wait for that run. If it is over, use `benchgate aws destroy SPEC --run {owner}`."
                ) from None
            return
    journal.created(run, entry, made["SecurityGroupRuleId"])


def _equal_rule(cloud: Cloud, group: str, wanted: Rule) -> Json:
    """Return the rule that AWS has just called a duplicate, which its listing may not show yet."""
    limit = time.monotonic() + cleanup.SETTLE_SECONDS
    while not (result := [rule for rule in cloud.rules(group) if _is_equal(rule, wanted)]):
        if time.monotonic() > limit:
            raise BenchgateError(f"AWS says that {group} has this rule already, but lists none. Try again.")
        time.sleep(cleanup.PAUSE_SECONDS)
    return result[0]


def _is_equal(existing: Json, wanted: Rule) -> bool:
    source = existing.get("CidrIpv4") or existing.get("ReferencedGroupInfo", {}).get("GroupId")
    shape = (source, existing["IpProtocol"], existing.get("FromPort"), existing.get("ToPort"))
    return shape == (wanted.source, "tcp", wanted.port, wanted.port)
