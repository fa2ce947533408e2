"""Resolve `endpoint.aws` and `harbor.ec2` into terms, changing nothing."""

import ipaddress
import re
import shutil
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from benchgate.aws import bootstrap, policies, sources
from benchgate.aws.terms import (
    DEADLINE_TAG,
    HOST_TAG,
    NAME_TAG,
    RUN_TAG,
    SANDBOX,
    Host,
    Kept,
    Rule,
    Sandboxes,
)
from benchgate.errors import BadInput, Problems
from benchgate.infra.aws import expiry, survey
from benchgate.infra.aws.cloud import Cloud, group_of, ignoring, tags_of
from benchgate.infra.aws.tunnel import PLUGIN
from benchgate.router import release as router_release
from benchgate.router.terms import Routers
from benchgate.spec.aws import ENVIRONMENT, Authority, Aws, Ec2
from benchgate.util import processes
from benchgate.util.files import Json
from benchgate.util.markup import some

HOST, SANDBOXES = "endpoint.aws", "harbor.ec2"
OLDEST_PLUGIN = (1, 2, 764)
SHORTEST_REUSE = timedelta(minutes=10)


@dataclass
class Notes:
    """What a plan shows, and its digest does not cover."""

    quotas: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def host(spec: Aws, routers: Routers, secrets: dict[str, str], run_id: str | None, notes: Notes) -> Host:
    cloud, problems = Cloud(spec), Problems()
    survey.permissions(cloud, cloud.principal, policies.host_operator(spec, secrets), HOST)
    result = _reused(cloud, spec.reuse) if spec.reuse else {}
    instance_type = result.get("InstanceType", spec.instance_type)
    subnet = str(result.get("SubnetId", spec.subnet))
    built_for = survey.architecture(cloud, instance_type)
    with problems.collecting():
        archive = router_release.archive(router_release.pinned(spec.release), built_for)
    with problems.collecting():
        image = survey.image(cloud, result.get("ImageId", spec.image), built_for, HOST, notes.warnings)
        disk_gb = _disk_of(cloud, result) if result else spec.disk_gb
        if disk_gb < image.disk_gb:
            problems.append(f"`{HOST}.disk_gb` is below the {image.disk_gb} GB that the image needs.")
    with problems.collecting():
        place = survey.network(cloud, subnet, addresses=not result)
        problems += _network_problems(spec, secrets, subnet, place) if not result else []
    with problems.collecting():
        rule = _host_rule(spec, group_of(result))
    problems += _tool_problems(spec)
    with problems.collecting():
        ends = datetime.fromisoformat(tags_of(result)[DEADLINE_TAG]) if result else _deadline(spec)
        notes.warnings += expiry.check(spec.profile, ends, f"The credentials of `{HOST}`")
    if not result:
        with problems.collecting():
            notes.quotas.append(survey.quota(cloud, [instance_type], run_id))
        if not survey.is_nitro(cloud, instance_type):
            problems.append(
                f"{instance_type} shows its console too late. Choose a Nitro type, such as t3.small."
            )
        problems += _missing_secrets(cloud, secrets)
        problems += _profile_problems(cloud, spec)
        notes.warnings += survey.disk_key_warnings(cloud, cloud.principal)
    problems.check()

    settings = bootstrap.settings(spec, archive, secrets, routers)
    if (size := len(bootstrap.user_data(settings, "", datetime.now(UTC)))) > bootstrap.MAX_BYTES - 64:
        raise BadInput(
            f"With these routing configs the host's user data is {size:,} bytes, "
            f"and EC2 takes {bootstrap.MAX_BYTES:,}. Remove the providers and models that no route reaches."
        )
    public_ip, digest = place.egress == survey.GATEWAY, bootstrap.digest(settings)
    return Host(
        asked=spec,
        principal=cloud.principal,
        vpc=place.vpc,
        subnet=subnet,
        egress=str(place.egress),
        instance_type=instance_type,
        image=image,
        disk_gb=disk_gb,
        public_ip=public_ip,
        price=survey.price(cloud, HOST, instance_type, ("gp3", disk_gb), public_ip=public_ip),
        archive=archive,
        secrets=secrets,
        rule=rule,
        digest=digest,
        kept=_kept(result, digest) if result else None,
    )


def _deadline(spec: Authority) -> datetime:
    return datetime.now(UTC) + timedelta(hours=spec.hours)


def _reused(cloud: Cloud, id: str) -> Json:
    if not (result := cloud.instance(id)) or result["State"]["Name"] != "running":
        raise BadInput(f"`{HOST}.reuse`: no instance {id} is running in {cloud.region}.")
    if not {RUN_TAG, HOST_TAG, DEADLINE_TAG} <= set(tags_of(result)):
        raise BadInput(
            f"`{HOST}.reuse`: benchgate did not launch {id}, so it cannot know what runs there. "
            "Name a router of your own as `endpoint.url`."
        )
    return result


def _kept(instance: Json, digest: str) -> Kept:
    tags, id = tags_of(instance), instance["InstanceId"]
    if tags[HOST_TAG] != digest:
        raise BadInput(
            f"`{HOST}.reuse`: {id} has another release, routing config, set of routes or secrets, or kind of "
            f"access than this spec. Use the spec of run {tags[RUN_TAG]}, or launch a new host."
        )
    if datetime.fromisoformat(tags[DEADLINE_TAG]) < datetime.now(UTC) + SHORTEST_REUSE:
        raise BadInput(f"`{HOST}.reuse`: {id} ends itself at {tags[DEADLINE_TAG]}. Launch a new host.")
    return Kept(instance=id, run=tags[RUN_TAG], deadline=tags[DEADLINE_TAG])


def _disk_of(cloud: Cloud, instance: Json) -> int:
    disks = cloud.listed("describe_volumes", "Volumes", {"attachment.instance-id": [instance["InstanceId"]]})
    return sum(disk["Size"] for disk in disks)


def _network_problems(spec: Aws, secrets: dict[str, str], subnet: str, place: survey.Network) -> list[str]:
    if spec.access == "public" and place.egress != survey.GATEWAY:
        return [f"`access: public` needs a subnet that routes to an internet gateway, and {subnet} does not."]
    if place.egress in (survey.GATEWAY, survey.NAT):
        return []
    stores = [policies.Secret.of(reference, spec) for reference in secrets.values()]
    services = {store.service for store in stores}
    if spec.access == "ssm":
        services |= {"ssm", "ssmmessages"}
    lacks = [f"a VPC endpoint for {service}" for service in sorted(services - place.endpoints)]
    if not place.endpoints or not (spec.release and spec.release.url):
        lacks.append("a `release.url` behind a VPC endpoint")
    if stores and not spec.image:
        lacks.append("an `image` that has the AWS CLI, which the default one gets from the internet")
    if any(store.region != spec.region for store in stores):
        lacks.append(f"all its secrets in {spec.region}")
    if not lacks:
        return []
    return [
        f"{subnet} has no route out, so the host could not start. Choose a subnet with NAT or an internet "
        f"gateway, or give the host {'; '.join(lacks)}."
    ]


def _host_rule(spec: Aws, group: str | None) -> Rule | None:
    if not spec.source:
        return None
    source, basis = sources.public_address(HOST) if spec.source == "auto" else (spec.source, "from the spec")
    rule = Rule(group=group, port=spec.port, source=source, purpose="TLS to BitRouter", basis=basis)
    return sources.checked(rule, spec, HOST, public=spec.access == "public")


def _tool_problems(spec: Aws) -> list[str]:
    if spec.access == "bastion" and not shutil.which("ssh"):
        return ["`access: bastion` needs OpenSSH's `ssh` on PATH."]
    if spec.access == "ssm":
        version = re.findall(r"\d+", processes.run([PLUGIN, "--version"], timeout=60).stdout)
        if tuple(map(int, version)) < OLDEST_PLUGIN:
            return [
                f"`access: ssm` needs AWS's {PLUGIN} {'.'.join(map(str, OLDEST_PLUGIN))} or newer on PATH. "
                "Install it, or choose another `access`."
            ]
    return []


def _missing_secrets(cloud: Cloud, references: dict[str, str]) -> list[str]:
    """Name the secrets that AWS lacks.

    Only their names are looked up. The operator has no right to their values.
    """

    def exists(secret: policies.Secret) -> bool:
        client = cloud.client(secret.service, secret.region)
        if secret.service == "ssm":
            name = secret.name.partition(":parameter")[2] or secret.name
            names = list(dict.fromkeys([name, name.lstrip("/") if name.count("/") == 1 else name]))
            pages = client.get_paginator("describe_parameters").paginate(
                ParameterFilters=[{"Key": "Name", "Option": "Equals", "Values": names}]
            )
            return any(page["Parameters"] for page in pages)
        with ignoring("ResourceNotFoundException"):
            return "DeletedDate" not in client.describe_secret(SecretId=secret.name)
        return False

    return [
        f"`endpoint.credentials.{variable}`: there is no secret {secret.name} in {secret.region}."
        for variable, reference in references.items()
        if not exists(secret := policies.Secret.of(reference, cloud.asked))
    ]


def _profile_problems(cloud: Cloud, spec: Aws) -> list[str]:
    if not (name := spec.instance_profile):
        return []
    with ignoring("NoSuchEntity"):
        roles = cloud.client("iam").get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]
        if [role["Arn"] for role in roles] == [spec.arn("iam", f"role/{name}", regional=False)]:
            return []
    return [f"`{HOST}.instance_profile`: there is no profile {name} that holds a role of the same name."]


def sandboxes(
    spec: Ec2, options: Json, at_once: int, beside: list[str], run_id: str | None, notes: Notes
) -> Sandboxes:
    """Inspect the sandboxes' account and network.

    `beside` holds the types of the other instances that the run launches in this account and region.
    """
    cloud, problems = Cloud(spec), Problems()
    instance_type, subnet, public = options["instance_type"], options["subnet_id"], options["use_public_ip"]
    survey.permissions(cloud, cloud.principal, policies.sandbox_operator(spec, options), SANDBOXES)
    with problems.collecting():
        profile = options["aws_profile"] or ENVIRONMENT
        harbor = Cloud(Authority(account=spec.account, region=spec.region, profile=profile)).principal
        survey.permissions(cloud, harbor, policies.controller(spec, options), SANDBOXES)
        notes.warnings += survey.disk_key_warnings(cloud, harbor)
    profiles = {f"The credentials of `{SANDBOXES}`": spec.profile, "Harbor's credentials": profile}
    for whose, name in profiles.items():
        with problems.collecting():
            notes.warnings += expiry.check(name, _deadline(spec), whose)
    with problems.collecting():
        built_for = survey.architecture(cloud, instance_type)
        image = survey.image(cloud, options["ami_id"], built_for, SANDBOXES, notes.warnings)
    with problems.collecting():
        notes.quotas.append(survey.quota(cloud, [*[instance_type] * at_once, *beside], run_id))
    named = [{"Name": "key-name", "Values": [options["key_name"]]}]
    if not cloud.ec2.describe_key_pairs(Filters=named)["KeyPairs"]:
        problems.append(f"There is no key pair {options['key_name']} in {cloud.region}.")
    with problems.collecting():
        place = survey.network(cloud, subnet, addresses=at_once)
        problems += _bootstrap_problems(options, place)
        problems += _group_problems(cloud, options, place, notes)
        rule = _sandbox_rule(cloud, spec, options, place)
    problems.check()

    if harbor == cloud.principal:
        notes.warnings.append(
            f"Harbor's controller is the operator, {harbor}. Give it its own `aws_profile`."
        )
    if not public and place.egress != survey.NAT:
        notes.warnings.append(
            f"{subnet} has no NAT, so each task's image must be ready or behind an endpoint."
        )
    volume = (options["root_volume_type"], max(options["root_volume_size_gb"], image.disk_gb))
    return Sandboxes(
        asked=spec,
        principal=cloud.principal,
        vpc=place.vpc,
        subnet=subnet,
        egress=place.egress or "nothing",
        instance_type=instance_type,
        image=image,
        disk_gb=volume[1],
        public_ip=public,
        price=survey.price(cloud, SANDBOXES, instance_type, volume, public_ip=public),
        options=options,
        controller_principal=harbor,
        rule=rule,
        at_once=at_once,
    )


def _bootstrap_problems(options: Json, place: survey.Network) -> list[str]:
    subnet = options["subnet_id"]
    if options["use_public_ip"] and place.egress != survey.GATEWAY:
        return [f"A sandbox with a public IP needs a route to an internet gateway, and {subnet} has none."]
    if not options["use_public_ip"] and options["bootstrap_docker"] and place.egress != survey.NAT:
        return [
            f"Without a public IP, a sandbox in {subnet} cannot install Docker. It needs NAT, "
            "or a ready image with `bootstrap_docker: false`."
        ]
    return []


def _group_problems(cloud: Cloud, options: Json, place: survey.Network, notes: Notes) -> list[str]:
    wanted, port = options["security_group_ids"], options["ssh_port"]
    groups = cloud.listed("describe_security_groups", "SecurityGroups", {"group-id": wanted})
    usable = [group["GroupId"] for group in groups if group["VpcId"] == place.vpc]
    notes.warnings += [
        f"{group} already admits SSH from anywhere. That rule is not ours, and stays."
        for group in usable
        for rule in cloud.rules(group)
        if rule.get("CidrIpv4") == "0.0.0.0/0"
        and (rule["IpProtocol"] == "-1" or rule["FromPort"] <= port <= rule["ToPort"])
    ]
    sharing = {"instance.group-id": wanted[:1], "instance-state-name": ["pending", "running"]}
    others = [one["InstanceId"] for one in cloud.instances(sharing) if tags_of(one).get(NAME_TAG) != SANDBOX]
    if others:
        notes.warnings.append(f"The temporary rule also opens {some(others)}, which {wanted[0]} holds too.")
    return [f"There is no security group {group} in {place.vpc}." for group in wanted if group not in usable]


def _sandbox_rule(cloud: Cloud, spec: Ec2, options: Json, place: survey.Network) -> Rule:
    public = options["use_public_ip"]
    source, basis = spec.source, "from the spec"
    if not source or source == "auto":
        source, basis = _controller_address(cloud, spec, place, public=public)
    rule = Rule(
        group=options["security_group_ids"][0],
        port=options["ssh_port"],
        source=source,
        purpose="SSH from Harbor's controller to its sandboxes",
        basis=basis,
    )
    return sources.checked(rule, spec, SANDBOXES, public=public, narrowest=32 if public else None)


def _controller_address(cloud: Cloud, spec: Ec2, place: survey.Network, *, public: bool) -> tuple[str, str]:
    inside = str(ipaddress.ip_network(place.block)[4])
    if relay := sources.ssh_relay("203.0.113.1" if public else inside):
        raise BadInput(
            f"Your SSH configuration has a {relay}, so the sandboxes would see that relay. "
            f"Give its address as `{SANDBOXES}.source`."
        )
    if spec.controller:
        if not (result := cloud.instance(spec.controller)) or result["State"]["Name"] != "running":
            raise BadInput(f"`{SANDBOXES}.controller`: no instance {spec.controller} runs in {cloud.region}.")
        if public and result.get("PublicIpAddress"):
            return f"{result['PublicIpAddress']}/32", f"the public address of {spec.controller}"
        if not public and result["VpcId"] == place.vpc and (group := group_of(result)):
            return group, f"the security group of {spec.controller}"
    return sources.public_address(SANDBOXES) if public else sources.private_address(inside, SANDBOXES)
