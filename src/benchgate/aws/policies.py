"""The least that each of three identities needs: the operator, the instance role and Harbor's controller.

They follow from the spec alone, so they can be printed before any of the identities exists.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl

from benchgate.aws.terms import ACCESS_PARAMETERS, RUN_TAG
from benchgate.spec.aws import Authority, Aws, Ec2
from benchgate.util.files import Json

PORT_FORWARDING = "AWS-StartPortForwardingSession"
_OURS: Json = {"Null": {f"aws:ResourceTag/{RUN_TAG}": "false"}}
_TAGGED: Json = {"Null": {f"aws:RequestTag/{RUN_TAG}": "false"}}
_ENCRYPTED: Json = {"Bool": {"ec2:Encrypted": "true"}}
_TO_EC2: Json = {"StringEquals": {"iam:PassedToService": "ec2.amazonaws.com"}}


@dataclass(frozen=True)
class Grant:
    """Actions on resources of one type, which each action takes. IAM's simulator denies other pairs."""

    name: str
    actions: list[str]
    resources: list[str]
    condition: Json = field(default_factory=dict)
    always: bool = True
    """False for a grant that only some accounts need, so that no plan is refused for its lack."""


@dataclass(frozen=True)
class Secret:
    """An `aws-secret:` or `aws-ssm:` reference, as the host reads it."""

    service: str
    name: str
    region: str
    arn: str
    key: str | None = None
    """One key of a key/value secret."""

    @classmethod
    def of(cls, reference: str, spec: Authority) -> "Secret":
        scheme, _, location = reference.partition(":")
        name, _, query = location.partition("?")
        service = "ssm" if scheme == "aws-ssm" else "secretsmanager"
        given = dict(parse_qsl(query))
        if name.startswith("arn:") and name.count(":") >= 5:
            return cls(service, name, name.split(":")[3], name, given.get("key"))
        region = given.get("region") or str(spec.region)
        resource = f"parameter/{name.lstrip('/')}" if service == "ssm" else f"secret:{name}-??????"
        arn = f"arn:{spec.partition}:{service}:{region}:{spec.account}:{resource}"
        return cls(service, name, region, arn, given.get("key"))


def _grant(name: str, actions: str, resources: Iterable[str] = "*", condition: Json | None = None) -> Grant:
    service, *verbs = actions.split()
    listed = [resources] if isinstance(resources, str) else list(resources)
    return Grant(name, [f"{service}:{verb}" for verb in verbs], listed, condition or {})


def _each(name: str, actions: str, resources: Iterable[str], condition: Json | None = None) -> list[Grant]:
    """Return a grant for each of several types of resource."""
    return [_grant(name, actions, resource, condition) for resource in resources]


def _ec2(spec: Authority, *resources: str) -> list[str]:
    return [spec.arn("ec2", resource) for resource in resources]


def _image(spec: Authority, image: str | None) -> str:
    return f"arn:{spec.partition}:ec2:{spec.region}::image/{image or '*'}"


def _tagging(spec: Authority, action: str, *kinds: str) -> list[Grant]:
    at_creation = {"StringEquals": {"ec2:CreateAction": action}}
    return _each("Tag", "ec2 CreateTags", _ec2(spec, *(f"{k}/*" for k in kinds)), at_creation)


def _secrets(spec: Aws, references: Mapping[str, str], service: str) -> list[str]:
    result = (Secret.of(reference, spec) for reference in references.values())
    return sorted({secret.arn for secret in result if secret.service == service})


def instance(spec: Aws, secrets: Mapping[str, str]) -> list[Grant]:
    """Empty when the host needs no role."""
    channels = "CreateControlChannel CreateDataChannel OpenControlChannel OpenDataChannel"
    by_ssm = ["*"] if spec.access == "ssm" else []
    logs = [spec.arn("logs", f"log-group:{spec.log_group}:*")] if spec.log_group else []
    grants = [
        _grant("ReadSecrets", "secretsmanager GetSecretValue", _secrets(spec, secrets, "secretsmanager")),
        _grant("ReadParameters", "ssm GetParameter", _secrets(spec, secrets, "ssm")),
        _grant("DecryptSecrets", "kms Decrypt", spec.kms_keys),
        _grant("RegisterWithSsm", "ssm UpdateInstanceInformation", by_ssm),
        _grant("CarrySessions", f"ssmmessages {channels}", by_ssm),
        _grant("InvokeModels", "bedrock InvokeModel InvokeModelWithResponseStream", spec.bedrock),
        _grant("WriteLogs", "logs CreateLogStream PutLogEvents", logs),
    ]
    return [grant for grant in grants if grant.resources]


def creates_role(spec: Aws, secrets: Mapping[str, str]) -> bool:
    return not spec.reuse and not spec.instance_profile and bool(instance(spec, secrets))


def _in_region(spec: Authority) -> Json:
    return {"StringEquals": {"aws:RequestedRegion": spec.region}}


def _looking(spec: Authority, kinds: str) -> Grant:
    verbs = " ".join(f"Describe{kind}" for kind in kinds.split())
    return _grant("Look", f"ec2 {verbs}", "*", _in_region(spec))


def _inspecting(spec: Authority, *, launches: bool) -> Iterator[Grant]:
    yield _looking(spec, "Images Instances InstanceTypes RouteTables Subnets Volumes VpcEndpoints")
    if launches:
        yield _grant("Look", "ec2 GetEbsDefaultKmsKeyId", "*", _in_region(spec))
        yield _grant("ReadQuotas", "servicequotas GetServiceQuota", spec.arn("servicequotas", "ec2/*"))
    if spec.hourly_usd is None:
        yield _grant("List", "pricing GetProducts")
    if spec.check_permissions:
        users, roles = (spec.arn("iam", f"{kind}/*", regional=False) for kind in ("user", "role"))
        yield from _each("CheckPermissions", "iam SimulatePrincipalPolicy", [users, roles])
        yield _grant("FindRole", "iam GetRole", roles)


def _ruling(spec: Authority, group: str | None) -> Iterator[Grant]:
    """Temporary rules, in one named group or in those that benchgate made."""
    changes = "ec2 AuthorizeSecurityGroupIngress RevokeSecurityGroupIngress"
    groups = _ec2(spec, f"security-group/{group or '*'}")
    yield _grant("SandboxRules" if group else "HostRules", changes, groups, {} if group else _OURS)
    rules = _ec2(spec, "security-group-rule/*")
    yield _grant("NewRules", "ec2 AuthorizeSecurityGroupIngress", rules, _TAGGED)
    yield from _tagging(spec, "AuthorizeSecurityGroupIngress", "security-group-rule")
    yield _looking(spec, "SecurityGroupRules")


def _removing(spec: Authority) -> Iterator[Grant]:
    yield _grant("OwnMachines", "ec2 TerminateInstances", _ec2(spec, "instance/*"), _OURS)
    yield _grant("OwnDisks", "ec2 DeleteVolume", _ec2(spec, "volume/*"), _OURS)


def disk_key(spec: Authority, key: str | None = None) -> Grant:
    """Grant the use of the disk key.

    Whoever launches needs this if the account has its own default key for disks.
    """
    through_ec2 = {"StringEquals": {"kms:ViaService": f"ec2.{spec.region}.amazonaws.com"}}
    actions = "kms CreateGrant Decrypt DescribeKey GenerateDataKeyWithoutPlaintext ReEncryptFrom ReEncryptTo"
    grant = _grant("UseDiskKey", actions, key or spec.arn("kms", "key/*"), through_ec2)
    return replace(grant, always=bool(key))


def _launching(spec: Authority, name: str, instance_type: str) -> Iterator[Grant]:
    shape = {"StringEquals": {"ec2:InstanceType": instance_type, "ec2:MetadataHttpTokens": "required"}}
    yield _grant(name, "ec2 RunInstances", _ec2(spec, "instance/*"), _TAGGED | shape)
    yield _grant("LaunchDisk", "ec2 RunInstances", _ec2(spec, "volume/*"), _TAGGED | _ENCRYPTED)
    yield disk_key(spec)


def host_operator(spec: Aws, secrets: Mapping[str, str]) -> Iterator[Grant]:
    yield from _inspecting(spec, launches=not spec.reuse)
    parameter = spec.arn("ssm", f"parameter{ACCESS_PARAMETERS}{spec.reuse or '*'}")
    yield _grant("HostAccess", "ssm GetParameter", parameter)
    if spec.access == "ssm":
        target = _ec2(spec, f"instance/{spec.reuse or '*'}")
        only_ours = {
            "StringLike": {f"ssm:resourceTag/{RUN_TAG}": "*"},
            "BoolIfExists": {"ssm:SessionDocumentAccessCheck": "true"},
        }
        own_sessions = {"StringLike": {"ssm:resourceTag/aws:ssmmessages:session-id": "${aws:userid}*"}}
        document = f"arn:{spec.partition}:ssm:{spec.region}::document/{PORT_FORWARDING}"
        yield _grant("ReachHost", "ssm StartSession", target, only_ours)
        yield _grant("OnlyForwardPorts", "ssm StartSession", document)
        yield _grant("OpenSessions", "ssmmessages OpenDataChannel")
        yield _grant("EndSessions", "ssm TerminateSession", spec.arn("ssm", "session/*"), own_sessions)
    else:
        yield from _ruling(spec, None)
    if spec.reuse:
        return
    if named := _secrets(spec, secrets, "secretsmanager"):
        yield _grant("FindSecrets", "secretsmanager DescribeSecret", named)
    yield _grant("List", "ssm DescribeParameters")
    keeping = "ssm PutParameter AddTagsToResource ListTagsForResource DeleteParameter"
    yield _grant("HostAccess", keeping, parameter)
    yield from _launching_host(spec)
    yield from _giving_role(spec, secrets)


def _launching_host(spec: Aws) -> Iterator[Grant]:
    groups = _ec2(spec, "security-group/*")
    yield _grant("NewGroup", "ec2 CreateSecurityGroup", groups, _TAGGED)
    yield _grant("NewGroupInVpc", "ec2 CreateSecurityGroup", _ec2(spec, "vpc/*"))
    yield from _tagging(spec, "CreateSecurityGroup", "security-group")
    yield _looking(spec, "SecurityGroups")
    yield _grant("UseGroup", "ec2 RunInstances DeleteSecurityGroup", groups, _OURS)
    place = [*_ec2(spec, f"subnet/{spec.subnet}", "network-interface/*"), _image(spec, spec.image)]
    yield from _each("LaunchFrom", "ec2 RunInstances", place)
    yield from _launching(spec, "LaunchHost", spec.instance_type)
    yield from _tagging(spec, "RunInstances", "instance", "volume", "network-interface")
    yield _grant("OwnMachines", "ec2 GetConsoleOutput", _ec2(spec, "instance/*"), _OURS)
    yield from _removing(spec)


def _giving_role(spec: Aws, secrets: Mapping[str, str]) -> Iterator[Grant]:
    def iam(resource: str) -> str:
        return spec.arn("iam", resource, regional=False)

    if name := spec.instance_profile:
        yield _grant("FindProfile", "iam GetInstanceProfile", iam(f"instance-profile/{name}"))
        yield _grant("PassHostRole", "iam PassRole", iam(f"role/{name}"), _TO_EC2)
    elif creates_role(spec, secrets):
        role, boundary = iam("role/benchgate-role-*"), spec.permissions_boundary
        bounded = {"StringEquals": {"iam:PermissionsBoundary": boundary}} if boundary else {}
        yield _grant("HostRole", "iam CreateRole PutRolePolicy", role, bounded)
        yield _grant("HostRole", "iam TagRole GetRole DeleteRolePolicy DeleteRole", role)
        verbs = ("Create{}", "Tag{}", "Get{}", "AddRoleTo{}", "RemoveRoleFrom{}", "Delete{}")
        profiles = "iam " + " ".join(verb.format("InstanceProfile") for verb in verbs)
        yield _grant("KeepProfile", profiles, iam("instance-profile/benchgate-profile-*"))
        yield _grant("List", "iam ListRoles ListInstanceProfiles")
        yield _grant("PassHostRole", "iam PassRole", role, _TO_EC2)


def sandbox_operator(spec: Ec2, options: Json) -> Iterator[Grant]:
    yield from _inspecting(spec, launches=True)
    yield _looking(spec, "KeyPairs SecurityGroups")
    yield from _ruling(spec, options["security_group_ids"][0])
    yield from _removing(spec)


def controller(spec: Ec2, options: Json) -> Iterator[Grant]:
    """Grant what Harbor's EC2 environment calls. It can change no rule and read no secret."""
    yield _looking(spec, "Images Instances InstanceStatus")
    place = _ec2(
        spec,
        f"subnet/{options['subnet_id']}",
        f"key-pair/{options['key_name']}",
        *(f"security-group/{group}" for group in options["security_group_ids"]),
        "network-interface/*",
    )
    yield from _each("LaunchFrom", "ec2 RunInstances", [*place, _image(spec, options["ami_id"])])
    yield from _launching(spec, "LaunchSandbox", options["instance_type"])
    yield from _tagging(spec, "RunInstances", "instance", "volume")
    sandboxes = {"Null": _OURS["Null"] | {"aws:ResourceTag/harbor:session": "false"}}
    yield _grant("RemoveSandboxes", "ec2 TerminateInstances", _ec2(spec, "instance/*"), sandboxes)
    if spec.sandbox_role:
        yield _grant("PassSandboxRole", "iam PassRole", spec.sandbox_role, _TO_EC2)


def _widened(statement: Json, grant: Grant) -> bool:
    """Add a grant to a statement, if that allows no pair of action and resource that neither had."""
    if statement.get("Condition", {}) != grant.condition:
        return False
    if set(statement["Resource"]) == set(grant.resources):
        statement["Action"] = sorted({*statement["Action"], *grant.actions})
    elif set(statement["Action"]) == set(grant.actions):
        statement["Resource"] = list(dict.fromkeys([*statement["Resource"], *grant.resources]))
    else:
        return False
    return True


def document(grants: Iterable[Grant]) -> Json:
    """Make a policy document.

    Grants of one name share a statement where they can, since IAM limits a policy's length.
    """
    statements: list[Json] = []
    for grant in grants:
        named = [statement for statement in statements if statement["Sid"].rstrip("0123456789") == grant.name]
        if any(_widened(statement, grant) for statement in named):
            continue
        statement = {
            "Sid": f"{grant.name}{len(named) + 1}" if named else grant.name,
            "Effect": "Allow",
            "Action": sorted(grant.actions),
            "Resource": grant.resources,
        }
        statements.append(statement | ({"Condition": grant.condition} if grant.condition else {}))
    return {"Version": "2012-10-17", "Statement": statements}


def documents(host: Aws | None, secrets: Mapping[str, str], sandboxes: Ec2 | None, options: Json) -> Json:
    """Return each identity that the plan has, with its policy."""
    grants = {
        "operator": [
            *(host_operator(host, secrets) if host else ()),
            *(sandbox_operator(sandboxes, options) if sandboxes else ()),
        ],
        "instance": instance(host, secrets) if host and not host.reuse else [],
        "controller": list(controller(sandboxes, options)) if sandboxes else [],
    }
    return {identity: document(needed) for identity, needed in grants.items() if needed}
