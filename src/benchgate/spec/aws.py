"""The parts of a spec that give authority in AWS. They name identities and secrets, and hold no key."""

import ipaddress
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from benchgate.spec.fields import Count, Dollars, Section, Text, Word, listed, not_bool

ENVIRONMENT = "environment"
"""As a profile: the credentials that boto3 finds by itself, such as a CI job's."""


def _like(pattern: str, example: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"expected {example}")
        return value

    return AfterValidator(check)


def _source(value: str) -> str:
    if value.lower() == "auto" or re.fullmatch(r"sg-[0-9a-f]+", value):
        return value.lower()
    try:
        return str(ipaddress.IPv4Network(value))
    except ValueError:
        raise ValueError(
            "expected an IPv4 range with no host bits, such as 203.0.113.7/32; a security group; or `auto`"
        ) from None


def _tags(tags: dict[str, str]) -> dict[str, str]:
    if any(name.lower().startswith(("benchgate:", "aws:")) or name == "Name" for name in tags):
        raise ValueError("`Name`, and names that begin with `benchgate:` or `aws:`, are taken")
    return tags


_ARN = r"arn:aws[\w-]*:"
Account = Annotated[Text, _like(r"\d{12}", "twelve digits, in quotes")]
Instance = Annotated[Text, _like(r"i-[0-9a-f]+", "an instance id, such as i-0abc1234")]
Source = Annotated[Text, AfterValidator(_source)]
Hours = Annotated[float, Field(ge=0.25, le=168), BeforeValidator(not_bool)]
Arns = Annotated[list[Annotated[Text, _like(_ARN + r"\S+", "an ARN")]], BeforeValidator(listed)]


class Wide(Section):
    """An explicit deviation: a rule that is broader than benchgate would otherwise allow."""

    reason: Text
    """Shown in the plan, and kept with the rule."""
    minutes: Annotated[Count, Field(ge=5, le=480)]
    """The run stops, and the rule is revoked, after this long."""


class Authority(Section):
    block: Text | None = None
    """The name of an AWS profile block. Settings beside it win."""
    account: Account | None = None
    """The account that is expected. Any other stops the plan."""
    region: Annotated[Text, _like(r"[a-z]{2,4}(-[a-z]+)+-\d+", "a region, such as us-east-2")] | None = None
    """For example us-east-2."""
    profile: Text | None = None
    """A profile in the AWS configuration, or `environment` for whatever credentials boto3 finds."""
    role_arn: Annotated[Text, _like(_ARN + r"iam::\d{12}:role/\S+", "a role's ARN")] | None = None
    """A role to assume."""
    source: Source | None = None
    """Who may connect: an IPv4 range, a security group, or `auto` for this machine's own address."""
    allow_wide: Wide | None = None
    """Admit a broad `source`, for a stated reason and a limited time."""
    hours: Hours = 4
    """How long the machines may live."""
    hourly_usd: Dollars | None = None
    """What one machine costs, with its disk and address, in place of AWS's price list."""
    image_owner: Account | None = None
    """The account that owns the image, where that is not yours, Amazon's or Canonical's."""
    tags: Annotated[dict[Text, Text], AfterValidator(_tags)] = {}
    """Added to everything that is created."""
    check_permissions: bool = True
    """False skips IAM's policy simulator, which misjudges some organisations' policies."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        missing = [f"`{name}`" for name in ("account", "region") if not getattr(self, name)]
        if not self.profile and not self.role_arn:
            missing.append("`profile` or `role_arn`")
        if missing and not self.block:
            raise ValueError(f"give {', '.join(missing)}, or an AWS `block` that has them")
        return self

    def arn(self, service: str, resource: str, *, regional: bool = True) -> str:
        return f"arn:{self.partition}:{service}:{self.region if regional else ''}:{self.account}:{resource}"

    @property
    def partition(self) -> str:
        region = self.region or ""
        return "aws-cn" if region.startswith("cn-") else "aws-us-gov" if "-gov-" in region else "aws"


class Release(Section):
    version: Annotated[Text, _like(r"v?\d+\.\d+\.\d+[\w.+-]*", "a version, such as 1.0.0-alpha.35")]
    """A BitRouter release."""
    url: Annotated[Text, _like(r"https?://[^\s@?#]+", "a URL with no user name or query")] | None = None
    """A mirror of its archive for the instance's architecture."""
    sha256: Annotated[Text, Word, _like(r"[0-9a-f]{64}", "64 hexadecimal digits")] | None = None
    """The archive's checksum. By default, the one that the release publishes."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"version": value}

    @model_validator(mode="after")
    def _verifiable(self) -> Self:
        if self.url and not self.sha256:
            raise ValueError("a mirror's `url` needs the archive's `sha256`")
        self.version = self.version.removeprefix("v")
        return self


class Aws(Authority):
    """A BitRouter on an EC2 instance of its own."""

    subnet: Annotated[Text, _like(r"subnet-[0-9a-f]+", "a subnet id, such as subnet-0abc1234")] | None = None
    """Where a new host goes."""
    reuse: Instance | None = None
    """A host that an earlier run kept."""
    access: Annotated[Literal["ssm", "vpn", "bastion", "public"], Word] = "ssm"
    """How this machine reaches the host. All but `ssm` need a `source`."""
    bastion: Annotated[Text, _like(r"\w[\w.@-]*", "an SSH destination, such as me@bastion")] | None = None
    """With `access: bastion`: a destination that `ssh` reaches with no question."""
    port: Annotated[Count, Field(ge=1, le=65535)] = 8443
    """The host's one TLS port."""
    instance_type: Annotated[Text, _like(r"[a-z][\w-]*\.[\w-]+", "a type, such as t3.small")] = "t3.small"
    """The host's size."""
    disk_gb: Annotated[Count, Field(ge=8, le=1024)] = 20
    """The size of its encrypted disk."""
    image: Annotated[Text, _like(r"ami-[0-9a-f]+", "an image id, such as ami-0abc1234")] | None = None
    """By default, Canonical's newest Ubuntu 24.04."""
    release: Release | None = None
    """By default, the latest stable release."""
    instance_profile: Annotated[Text, _like(r"[\w+=,.@-]+", "an instance profile's name")] | None = None
    """Your own instance profile. Without one, the run creates a role where it needs one, and removes it."""
    permissions_boundary: Annotated[Text, _like(_ARN + r"iam::\S+", "a policy's ARN")] | None = None
    """The boundary of a role that the run creates."""
    kms_keys: Arns = []
    """Your own KMS keys, where they encrypt the provider keys."""
    bedrock: Arns = []
    """Bedrock models that the instance role may invoke."""
    log_group: Annotated[Text, _like(r"[\w./#-]+", "a log group's name")] | None = None
    """A CloudWatch log group that the instance role may write to."""
    keep: bool = False
    """Leave the host running until its deadline. Temporary rules go all the same."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.access == "ssm" and (self.source or self.allow_wide):
            raise ValueError("`access: ssm` opens no port, so it takes no `source` or `allow_wide`")
        if self.access != "ssm" and not self.source:
            raise ValueError(f"`access: {self.access}` needs the permitted `source`, such as 203.0.113.7/32")
        if self.source == "auto" and self.access != "public":
            raise ValueError("a VPN or bastion decides what address the host sees, so give `source` yourself")
        if bool(self.bastion) != (self.access == "bastion"):
            raise ValueError("`bastion` and `access: bastion` go together")
        if self.instance_profile and self.permissions_boundary:
            raise ValueError("`permissions_boundary` is for a role that the run creates")
        if self.reuse and (fixed := [name for name in _FIXED_AT_LAUNCH if not self._is_default(name)]):
            raise ValueError(f"a host that is reused already has its {', '.join(f'`{n}`' for n in fixed)}")
        return self.exactly_one("subnet", "reuse")

    def _is_default(self, name: str) -> bool:
        return bool(getattr(self, name) == type(self).model_fields[name].default)


_FIXED_AT_LAUNCH = (
    *("instance_type", "disk_gb", "image", "hours"),
    *("instance_profile", "permissions_boundary", "kms_keys", "bedrock", "log_group"),
)


class Ec2(Authority):
    """The operator's authority over Harbor's EC2 sandboxes. Their own settings are Harbor's."""

    controller: Instance | None = None
    """The instance that benchgate and Harbor run on, if they run on EC2."""
    sandbox_role: Annotated[Text, _like(_ARN + r"iam::\d{12}:role/\S+", "a role's ARN")] | None = None
    """Confirms that the benchmark needs this role, the one in Harbor's `iam_instance_profile`."""
