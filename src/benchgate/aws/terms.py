"""The AWS part of a plan's terms. It stands under `aws`, beside the terms of any workload."""

import math

from pydantic import BaseModel

from benchgate.router.release import Archive
from benchgate.runs.plan import Plan
from benchgate.spec.aws import Aws, Ec2
from benchgate.util.files import Json

RUN_TAG, NAME_TAG = "benchgate:run", "benchgate:resource"
HOST_TAG, DEADLINE_TAG = "benchgate:host", "benchgate:deadline"
PRICE_TAG = "benchgate:hourly-usd"
SANDBOX = "sandbox"
"""The name tag of whatever Harbor launches."""
ACCESS_PARAMETERS = "/benchgate/hosts/"
"""Under this, each host has a SecureString with its certificate and control token."""


class Image(BaseModel):
    id: str
    name: str
    owner: str
    root_device: str
    disk_gb: int


class Rule(BaseModel):
    """A temporary ingress rule."""

    group: str | None
    """None for the group that the run creates."""
    port: int
    source: str
    purpose: str
    basis: str
    """How the source was learnt."""
    minutes: int | None = None
    """Set for a deviation."""


class Price(BaseModel):
    hourly: int
    """Micro-dollars for one machine."""
    source: str


class Kept(BaseModel):
    """A host that an earlier run left running."""

    instance: str
    run: str
    deadline: str


class Machines(BaseModel):
    principal: str
    vpc: str
    subnet: str
    egress: str
    instance_type: str
    image: Image
    disk_gb: int
    public_ip: bool
    price: Price


class Host(Machines):
    asked: Aws
    archive: Archive
    secrets: dict[str, str]
    rule: Rule | None
    digest: str
    """Of all that the host runs, by which a later run knows that it may reuse it."""
    kept: Kept | None = None

    @property
    def most(self) -> int:
        """A host that is reused was paid for by the approval that kept it."""
        return 0 if self.kept else math.ceil(self.price.hourly * self.asked.hours)


class Sandboxes(Machines):
    asked: Ec2
    options: Json
    """Harbor's own, with its defaults filled in."""
    controller_principal: str
    rule: Rule
    at_once: int

    @property
    def most(self) -> int:
        return math.ceil(self.price.hourly * self.at_once * self.asked.hours)


class AwsTerms(BaseModel):
    host: Host | None = None
    sandboxes: Sandboxes | None = None

    @classmethod
    def of(cls, plan: Plan) -> "AwsTerms":
        return cls.model_validate(plan.terms.aws or {})

    @property
    def most(self) -> int:
        return sum(part.most for part in (self.host, self.sandboxes) if part)
