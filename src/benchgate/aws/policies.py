"""The least that each of three identities needs: the operator, the instance role and Harbor's controller.

They follow from the spec alone, so they can be printed before any of the identities exists.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from benchgate.aws.spec import Authority, Aws, Ec2
from benchgate.aws.terms import ACCESS_PARAMETERS, RUN_TAG
from benchgate.files import Json

PORT_FORWARDING = "AWS-StartPortForwardingSession"
_OURS: Json = {"Null": {f"aws:ResourceTag/{RUN_TAG}": "false"}}
_TAGGED: Json = {"Null": {f"aws:RequestTag/{RUN_TAG}": "false"}}
_TO_EC2: Json = {"StringEquals": {"iam:PassedToService": "ec2.amazonaws.com"}}


@dataclass(frozen=True)
class Grant:
    name: str
    actions: list[str]
    resources: list[str]
    condition: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Secret:
    """An `aws-secret:` or `aws-ssm:` reference, as the host reads it."""

    service: str
    name: str
    region: str
    arn: str

    @classmethod
    def of(cls, reference: str, asked: Authority) -> "Secret":
        scheme, _, location = reference.partition(":")
        name, _, query = location.partition("?")
        service = "ssm" if scheme == "aws-ssm" else "secretsmanager"
        if name.startswith("arn:") and name.count(":") >= 5:
            return cls(service, name, name.split(":")[3], name)
        region = dict(parse_qsl(query)).get("region") or str(asked.region)
        resource = f"parameter/{name.lstrip('/')}" if service == "ssm" else f"secret:{name}-??????"
        return cls(
            service, name, region, f"arn:{asked.partition}:{service}:{region}:{asked.account}:{resource}"
        )


def _grant(name: str, actions: str, resources: Iterable[str] = "*", condition: Json | None = None) -> Grant:
    service, *verbs = actions.split()
    listed = [resources] if isinstance(resources, str) else list(resources)
    return Grant(name, [f"{service}:{verb}" for verb in verbs], listed, condition or {})


def _ec2(asked: Authority, *resources: str) -> list[str]:
    return [asked.arn("ec2", resource) for resource in resources]


def _image(asked: Authority, image: str | None) -> str:
    return f"arn:{asked.partition}:ec2:{asked.region}::image/{image or '*'}"


def _tagging(asked: Authority, action: str, *kinds: str) -> Grant:
    at_creation = {"StringEquals": {"ec2:CreateAction": action}}
    return _grant(f"TagIn{action}", "ec2 CreateTags", _ec2(asked, *(f"{k}/*" for k in kinds)), at_creation)


def _secrets(asked: Aws, references: Mapping[str, str], service: str) -> list[str]:
    found = (Secret.of(reference, asked) for reference in references.values())
    return sorted({secret.arn for secret in found if secret.service == service})


def instance(asked: Aws, secrets: Mapping[str, str]) -> list[Grant]:
    """Empty when the host needs no role."""
    channels = "CreateControlChannel CreateDataChannel OpenControlChannel OpenDataChannel"
    by_ssm = ["*"] * (asked.access == "ssm")
    logs = [asked.arn("logs", f"log-group:{asked.log_group}:*")] * bool(asked.log_group)
    grants = [
        _grant("ReadSecrets", "secretsmanager GetSecretValue", _secrets(asked, secrets, "secretsmanager")),
        _grant("ReadParameters", "ssm GetParameter", _secrets(asked, secrets, "ssm")),
        _grant("DecryptSecrets", "kms Decrypt", asked.kms_keys),
        _grant("RegisterWithSsm", "ssm UpdateInstanceInformation", by_ssm),
        _grant("CarrySessions", f"ssmmessages {channels}", by_ssm),
        _grant("InvokeModels", "bedrock InvokeModel InvokeModelWithResponseStream", asked.bedrock),
        _grant("WriteLogs", "logs CreateLogStream PutLogEvents", logs),
    ]
    return [grant for grant in grants if grant.resources]


def creates_role(asked: Aws, secrets: Mapping[str, str]) -> bool:
    return not asked.reuse and not asked.instance_profile and bool(instance(asked, secrets))


def _looking(asked: Authority, kinds: str) -> Grant:
    in_region = {"StringEquals": {"aws:RequestedRegion": asked.region}}
    return _grant("Look", "ec2 " + " ".join(f"Describe{kind}" for kind in kinds.split()), "*", in_region)


def _inspecting(asked: Authority, *, launches: bool) -> Iterator[Grant]:
    yield _looking(asked, "Images Instances InstanceTypes RouteTables Subnets Volumes VpcEndpoints")
    if launches:
        yield _grant("ReadQuotas", "servicequotas GetServiceQuota", asked.arn("servicequotas", "ec2/*"))
    if asked.hourly_usd is None:
        yield _grant("ReadPrices", "pricing GetProducts")
    if asked.check_permissions:
        principals = [asked.arn("iam", f"{kind}/*", regional=False) for kind in ("user", "role")]
        yield _grant("CheckPermissions", "iam SimulatePrincipalPolicy GetRole", principals)


def _ruling(asked: Authority, group: str | None) -> Iterator[Grant]:
    """Temporary rules, in one named group or in those that benchgate made."""
    changes = "ec2 AuthorizeSecurityGroupIngress RevokeSecurityGroupIngress"
    groups = _ec2(asked, f"security-group/{group or '*'}")
    yield _grant("SandboxRules" if group else "HostRules", changes, groups, {} if group else _OURS)
    rules = _ec2(asked, "security-group-rule/*")
    yield _grant("NewRules", "ec2 AuthorizeSecurityGroupIngress", rules, _TAGGED)
    yield _tagging(asked, "AuthorizeSecurityGroupIngress", "security-group-rule")
    yield _looking(asked, "SecurityGroupRules")


def _removing(asked: Authority) -> Grant:
    machines = _ec2(asked, "instance/*", "volume/*")
    return _grant("RemoveMachines", "ec2 TerminateInstances DeleteVolume", machines, _OURS)


def host_operator(asked: Aws, secrets: Mapping[str, str]) -> Iterator[Grant]:
    yield from _inspecting(asked, launches=not asked.reuse)
    parameter = asked.arn("ssm", f"parameter{ACCESS_PARAMETERS}{asked.reuse or '*'}")
    yield _grant("HostAccess", "ssm GetParameter", parameter)
    if asked.access == "ssm":
        target = _ec2(asked, f"instance/{asked.reuse or '*'}")
        only_ours = {
            "StringLike": {f"ssm:resourceTag/{RUN_TAG}": "*"},
            "BoolIfExists": {"ssm:SessionDocumentAccessCheck": "true"},
        }
        own_sessions = {"StringLike": {"ssm:resourceTag/aws:ssmmessages:session-id": "${aws:userid}*"}}
        document = f"arn:{asked.partition}:ssm:{asked.region}::document/{PORT_FORWARDING}"
        yield _grant("ReachHost", "ssm StartSession", target, only_ours)
        yield _grant("OnlyForwardPorts", "ssm StartSession", document)
        yield _grant("OpenSessions", "ssmmessages OpenDataChannel", asked.arn("ssm", "session/*"))
        yield _grant("EndSessions", "ssm TerminateSession", asked.arn("ssm", "session/*"), own_sessions)
    else:
        yield from _ruling(asked, None)
    if asked.reuse:
        return
    if named := _secrets(asked, secrets, "secretsmanager"):
        yield _grant("FindSecrets", "secretsmanager DescribeSecret", named)
    if _secrets(asked, secrets, "ssm"):
        yield _grant("FindParameters", "ssm DescribeParameters")
    keeping = "ssm PutParameter AddTagsToResource ListTagsForResource DeleteParameter"
    yield _grant("HostAccess", keeping, parameter)
    yield from _launching_host(asked)
    yield from _giving_role(asked, secrets)


def _launching_host(asked: Aws) -> Iterator[Grant]:
    groups = _ec2(asked, "security-group/*")
    yield _grant("NewGroup", "ec2 CreateSecurityGroup", groups, _TAGGED)
    yield _grant("NewGroupInVpc", "ec2 CreateSecurityGroup", _ec2(asked, "vpc/*"))
    yield _tagging(asked, "CreateSecurityGroup", "security-group")
    yield _looking(asked, "SecurityGroups")
    yield _grant("UseGroup", "ec2 RunInstances DeleteSecurityGroup", groups, _OURS)
    place = [*_ec2(asked, f"subnet/{asked.subnet}", "network-interface/*"), _image(asked, asked.image)]
    yield _grant("LaunchFrom", "ec2 RunInstances", place)
    shape = {"StringEquals": {"ec2:InstanceType": asked.instance_type, "ec2:MetadataHttpTokens": "required"}}
    yield _grant("LaunchHost", "ec2 RunInstances", _ec2(asked, "instance/*"), _TAGGED | shape)
    encrypted = _TAGGED | {"Bool": {"ec2:Encrypted": "true"}}
    yield _grant("LaunchDisk", "ec2 RunInstances", _ec2(asked, "volume/*"), encrypted)
    yield _tagging(asked, "RunInstances", "instance", "volume", "network-interface")
    yield _grant("ReadConsole", "ec2 GetConsoleOutput", _ec2(asked, "instance/*"), _OURS)
    yield _removing(asked)


def _giving_role(asked: Aws, secrets: Mapping[str, str]) -> Iterator[Grant]:
    def iam(resource: str) -> str:
        return asked.arn("iam", resource, regional=False)

    if name := asked.instance_profile:
        yield _grant("FindProfile", "iam GetInstanceProfile", iam(f"instance-profile/{name}"))
        yield _grant("PassHostRole", "iam PassRole", iam(f"role/{name}"), _TO_EC2)
    elif creates_role(asked, secrets):
        role, boundary = iam("role/benchgate-role-*"), asked.permissions_boundary
        bounded = {"StringEquals": {"iam:PermissionsBoundary": boundary}} if boundary else {}
        yield _grant("NewRole", "iam CreateRole PutRolePolicy", role, bounded)
        yield _grant("KeepRole", "iam TagRole GetRole DeleteRolePolicy DeleteRole", role)
        verbs = ("Create{}", "Tag{}", "Get{}", "AddRoleTo{}", "RemoveRoleFrom{}", "Delete{}")
        profiles = "iam " + " ".join(verb.format("InstanceProfile") for verb in verbs)
        yield _grant("KeepProfile", profiles, iam("instance-profile/benchgate-profile-*"))
        yield _grant("PassHostRole", "iam PassRole", role, _TO_EC2)


def sandbox_operator(asked: Ec2, options: Json) -> Iterator[Grant]:
    yield from _inspecting(asked, launches=True)
    yield _looking(asked, "KeyPairs SecurityGroups")
    yield from _ruling(asked, options["security_group_ids"][0])
    yield _removing(asked)


def controller(asked: Ec2, options: Json) -> Iterator[Grant]:
    """What Harbor's EC2 environment calls. It can change no rule and read no secret."""
    yield _looking(asked, "Images Instances InstanceStatus")
    place = _ec2(
        asked,
        f"subnet/{options['subnet_id']}",
        f"key-pair/{options['key_name']}",
        *(f"security-group/{group}" for group in options["security_group_ids"]),
        "network-interface/*",
    )
    yield _grant("LaunchFrom", "ec2 RunInstances", [*place, _image(asked, options["ami_id"])])
    shape = {"StringEquals": {"ec2:InstanceType": options["instance_type"]}}
    yield _grant("LaunchSandbox", "ec2 RunInstances", _ec2(asked, "instance/*"), _TAGGED | shape)
    yield _grant("LaunchDisk", "ec2 RunInstances", _ec2(asked, "volume/*"), _TAGGED)
    yield _tagging(asked, "RunInstances", "instance", "volume")
    sandboxes = {"Null": _OURS["Null"] | {"aws:ResourceTag/harbor:session": "false"}}
    yield _grant("RemoveSandboxes", "ec2 TerminateInstances", _ec2(asked, "instance/*"), sandboxes)
    if asked.sandbox_role:
        yield _grant("PassSandboxRole", "iam PassRole", asked.sandbox_role, _TO_EC2)


def document(grants: Iterable[Grant]) -> Json:
    """Grants of one name become one statement, since IAM limits a policy's length."""
    statements: dict[str, Json] = {}
    for grant in grants:
        scope = {"Resource": grant.resources, **({"Condition": grant.condition} if grant.condition else {})}
        name = grant.name
        if name in statements and any(statements[name].get(key) != value for key, value in scope.items()):
            name += "ForSandboxes"  # which may be in another region than the host
        actions = {*grant.actions, *statements.get(name, {}).get("Action", ())}
        statements[name] = {"Sid": name, "Effect": "Allow", "Action": sorted(actions), **scope}
    return {"Version": "2012-10-17", "Statement": list(statements.values())}


def documents(host: Aws | None, secrets: Mapping[str, str], sandboxes: Ec2 | None, options: Json) -> Json:
    """Each identity that the plan has, with its policy."""
    grants = {
        "operator": [
            *(host_operator(host, secrets) if host else ()),
            *(sandbox_operator(sandboxes, options) if sandboxes else ()),
        ],
        "instance": instance(host, secrets) if host and not host.reuse else [],
        "controller": list(controller(sandboxes, options)) if sandboxes else [],
    }
    return {identity: document(needed) for identity, needed in grants.items() if needed}
