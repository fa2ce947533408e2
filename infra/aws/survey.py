"""Questions to AWS that the router's host and Harbor's sandboxes share. None changes anything."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from botocore.exceptions import ClientError

from benchgate.aws.policies import Grant, disk_key
from benchgate.aws.terms import RUN_TAG, Image, Price
from benchgate.errors import BadInput
from benchgate.infra.aws.cloud import Cloud, code, tags_of
from benchgate.util import files, money
from benchgate.util.files import Json
from benchgate.util.markup import some
from benchgate.util.trees import dig

CANONICAL = {"aws": "099720109477", "aws-us-gov": "513442679011", "aws-cn": "837727238323"}
PUBLIC_ADDRESS_USD = 0.005
"""An hour, in every commercial region."""
HOURS_IN_A_MONTH = 730
GATEWAY, NAT, ENDPOINTS = "an internet gateway", "NAT", "VPC endpoints only"
_QUOTAS = {
    r"inf": "L-1945791B",
    r"dl|trn|hpc|mac|u": None,
    r"g|vt": "L-DB2E81BA",
    r"p": "L-417A185B",
    r"x": "L-7295265B",
    r"f": "L-74FC7D96",
    r"": "L-1216C47A",
}
"""The quota on On-Demand vCPUs, by how an instance type's name begins."""


@dataclass(frozen=True)
class Network:
    vpc: str
    block: str
    egress: str | None
    endpoints: frozenset[str] = frozenset()
    """The services that a subnet with no route out can reach, such as `s3` and `ssm`."""


def _route_table(tables: list[Json], subnet: str) -> Json:
    """Return the subnet's own table, or else the VPC's main one."""
    uses = [(table, use) for table in tables for use in table["Associations"]]
    own = [table for table, use in uses if use.get("SubnetId") == subnet]
    return (own or [table for table, use in uses if use.get("Main")] or [{}])[0]


def network(cloud: Cloud, subnet: str, *, addresses: int) -> Network:
    if not (subnets := cloud.listed("describe_subnets", "Subnets", {"subnet-id": [subnet]})):
        raise BadInput(f"There is no subnet {subnet} in {cloud.region}.")
    if subnets[0]["AvailableIpAddressCount"] < addresses:
        raise BadInput(f"{subnet} has fewer than the {addresses} free addresses that this run needs.")
    vpc = {"vpc-id": [subnets[0]["VpcId"]]}
    table = _route_table(cloud.listed("describe_route_tables", "RouteTables", vpc), subnet)
    routes = [route for route in table.get("Routes", []) if route.get("State") != "blackhole"]
    out = [route for route in routes if route.get("DestinationCidrBlock") == "0.0.0.0/0"]
    place = subnets[0]["VpcId"], subnets[0]["CidrBlock"]
    if out:
        return Network(*place, GATEWAY if str(out[0].get("GatewayId")).startswith("igw-") else NAT)
    services = frozenset(
        endpoint["ServiceName"].rpartition(f"{cloud.region}.")[2]
        for endpoint in cloud.listed("describe_vpc_endpoints", "VpcEndpoints", vpc)
        if endpoint["State"].lower() == "available"
        and (
            endpoint["VpcEndpointType"] != "Gateway" or table.get("RouteTableId") in endpoint["RouteTableIds"]
        )
    )
    return Network(*place, ENDPOINTS if services else None, services)


def _described(cloud: Cloud, instance_type: str) -> Json:
    try:
        return dict(cloud.ec2.describe_instance_types(InstanceTypes=[instance_type])["InstanceTypes"][0])
    except ClientError as error:
        if not code(error).startswith("InvalidInstanceType"):
            raise
        raise BadInput(f"{cloud.region} has no instance type {instance_type}.") from None


def architecture(cloud: Cloud, instance_type: str) -> str:
    supported = _described(cloud, instance_type)["ProcessorInfo"]["SupportedArchitectures"]
    return "arm64" if "arm64" in supported else "x86_64"


def is_nitro(cloud: Cloud, instance_type: str) -> bool:
    return _described(cloud, instance_type).get("Hypervisor") != "xen"


def image(cloud: Cloud, id: str | None, built_for: str, setting: str, warnings: list[str]) -> Image:
    """Return the image, even if deprecated, as EC2 launches it.

    With no id, Canonical's newest Ubuntu 24.04.
    """
    canonical = CANONICAL[cloud.asked.partition]
    name = f"ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{built_for.replace('x86_64', 'amd64')}-server-*"
    filters = {"image-id": [id]} if id else {"owner-id": [canonical], "name": [name]}
    filters["state"] = ["available"]
    if not (images := cloud.listed("describe_images", "Images", filters, IncludeDeprecated=bool(id))):
        raise BadInput(
            f"{cloud.region} has no image {id or f'of Ubuntu 24.04. Name one as `{setting}.image`'}."
        )
    result = max(images, key=lambda item: item["CreationDate"])
    owner, expected = result["OwnerId"], cloud.asked.image_owner
    known = owner in (canonical, cloud.asked.account) or result.get("ImageOwnerAlias") == "amazon"
    if owner != expected if expected else not known:
        raise BadInput(
            f"The image {result['ImageId']} belongs to account {owner}, and not to "
            f"{expected or 'you, Amazon or Canonical'}. If you trust that account, name it as "
            f"`{setting}.image_owner`."
        )
    if result["Architecture"] != built_for:
        raise BadInput(
            f"The image {id} is for {result['Architecture']}, but the instance type is {built_for}."
        )
    disks = {device["DeviceName"]: device.get("Ebs") for device in result["BlockDeviceMappings"]}
    if not (disk := disks.get(result.get("RootDeviceName"))):
        raise BadInput(f"The image {result['ImageId']} has no EBS root disk.")
    if (deprecated := result.get("DeprecationTime")) and deprecated < files.now():
        warnings.append(f"The image {result['ImageId']} has been deprecated since {deprecated[:10]}.")
    return Image(
        id=result["ImageId"],
        name=result.get("Name", ""),
        owner=owner,
        root_device=result["RootDeviceName"],
        disk_gb=disk["VolumeSize"],
    )


def _quota_of(instance_type: str) -> str | None:
    return next(quota for start, quota in _QUOTAS.items() if re.match(start, instance_type))


def quota(cloud: Cloud, wanted: list[str], run_id: str | None) -> str:
    """Stop unless all these instances fit under the first one's quota.

    What an earlier try of this run left does not count, since it is removed first.
    """
    if not (which := _quota_of(wanted[0])):
        raise BadInput(f"benchgate does not know the quota that bounds {wanted[0]}. Choose another type.")
    running = [
        instance["InstanceType"]
        for instance in cloud.instances({"instance-state-name": ["pending", "running"]})
        if not instance.get("InstanceLifecycle") and tags_of(instance).get(RUN_TAG, "") != run_id
    ]
    types = {name for name in (*wanted, *running) if _quota_of(name) == which}
    cpus = {name: _described(cloud, name)["VCpuInfo"]["DefaultVCpus"] for name in types}
    used, needed = (sum(cpus.get(name, 0) for name in names) for names in (running, wanted))
    answer = cloud.client("service-quotas").get_service_quota(ServiceCode="ec2", QuotaCode=which)
    state = f"{needed} vCPUs are needed, with {used} of {answer['Quota']['Value']:g} in use"
    if used + needed > answer["Quota"]["Value"]:
        raise BadInput(f"The quota {which} in {cloud.region} is too low: {state}. Raise it, or ask for less.")
    return state


def _listed_price(cloud: Cloud, setting: str, **product: str) -> float:
    terms = {"regionCode": cloud.region, **product}
    filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in terms.items()]
    reply = cloud.client("pricing", "us-east-1").get_products(ServiceCode="AmazonEC2", Filters=filters)
    prices = [
        float(dig(dimension, "pricePerUnit", "USD") or 0)
        for item in reply["PriceList"]
        for offer in (dig(json.loads(item), "terms", "OnDemand") or {}).values()
        for dimension in offer["priceDimensions"].values()
    ]
    if not any(prices):
        raise BadInput(
            f"AWS's price list has no price for {next(iter(product.values()))} in {cloud.region}. "
            f"Give what one machine costs as `{setting}.hourly_usd`."
        )
    return max(prices)


def price(cloud: Cloud, setting: str, instance_type: str, disk: tuple[str, int], *, public_ip: bool) -> Price:
    if cloud.asked.hourly_usd is not None:
        return Price(hourly=money.micro(cloud.asked.hourly_usd), source=f"`{setting}.hourly_usd`")
    machine = _listed_price(
        cloud,
        setting,
        instanceType=instance_type,
        operatingSystem="Linux",
        tenancy="Shared",
        preInstalledSw="NA",
        capacitystatus="Used",
    )
    storage = _listed_price(cloud, setting, volumeApiName=disk[0], productFamily="Storage")
    hourly = machine + storage * disk[1] / HOURS_IN_A_MONTH + PUBLIC_ADDRESS_USD * public_ip
    source = f"AWS's Price List API: ${machine:g} an hour On-Demand, ${storage:g} a GB-month"
    if public_ip:
        source += f"; and ${PUBLIC_ADDRESS_USD:g} an hour, AWS's published rate, for its public address"
    return Price(hourly=math.ceil(round(hourly * money.MICRO, 3)), source=source)


def _sample(pattern: str) -> str:
    return pattern.replace("*", "x").replace("?", "x")


def _context(cloud: Cloud, grant: Grant) -> list[Json]:
    """Describe a request that meets the grant's conditions, as ours will."""
    entries = {"aws:RequestedRegion": (cloud.region, "string")}
    for operator, tests in grant.condition.items():
        kind = "boolean" if operator.startswith("Bool") else "string"
        for key, value in tests.items():
            entries[key] = ("x" if operator == "Null" else _sample(value), kind)
    return [
        {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": kind}
        for key, (value, kind) in entries.items()
    ]


def _denied(cloud: Cloud, principal: str, grants: Iterable[Grant]) -> list[str]:
    """List the actions that IAM would deny.

    One action a call, since the simulator refuses a mix of actions that take different resources.
    """
    if not cloud.asked.check_permissions or principal.endswith(":root"):
        return []
    iam, arn = cloud.client("iam"), principal
    if ":assumed-role/" in principal:
        arn = iam.get_role(RoleName=principal.rpartition("/")[2])["Role"]["Arn"]
    questions = {
        (action, resource if resource == "*" else _sample(resource)): _context(cloud, grant)
        for grant in grants
        if grant.always and "${" not in str(grant.condition)
        for action in grant.actions
        for resource in grant.resources
    }
    denied = set[str]()
    for (action, resource), context in questions.items():
        results = iam.simulate_principal_policy(
            PolicySourceArn=arn, ActionNames=[action], ResourceArns=[resource], ContextEntries=context
        )["EvaluationResults"]
        denied |= {action for evaluation in results if evaluation["EvalDecision"] != "allowed"}
    return sorted(denied)


def permissions(cloud: Cloud, principal: str, grants: Iterable[Grant], setting: str) -> None:
    """Ask IAM's simulator now, so that no run starts what it could not finish or remove."""
    if missing := _denied(cloud, principal, grants):
        raise BadInput(
            f"{principal} lacks {some(missing, 12)}. `benchgate aws policy SPEC` prints what is "
            f"needed. If IAM's simulator is wrong about that, set `{setting}.check_permissions: false`."
        )


def disk_key_warnings(cloud: Cloud, launcher: str) -> list[str]:
    """Warn if the default disk key may be unusable.

    Only a warning, since a key's own policy may grant what the simulator cannot see.
    """
    key = cloud.ec2.get_ebs_default_kms_key_id()["KmsKeyId"]
    if not key.startswith("arn:") or key.endswith("alias/aws/ebs"):
        return []
    if not (missing := _denied(cloud, launcher, [disk_key(cloud.asked, key)])):
        return []
    return [
        f"Disks here are encrypted with {key}, for which {launcher} lacks {some(missing)}. Unless the key's "
        "own policy allows them, each instance ends as it starts. `benchgate aws policy SPEC` has them."
    ]
