"""Find and remove what a journal entry describes, and nothing else. A name alone never makes a thing ours."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from botocore.exceptions import ClientError

from benchgate.aws import journal
from benchgate.aws.journal import Entry, Kind
from benchgate.aws.terms import NAME_TAG, RUN_TAG, SANDBOX
from benchgate.errors import BenchgateError
from benchgate.infra.aws.cloud import Cloud, code, explained, ignoring, tags_of
from benchgate.runs.folder import Run
from benchgate.util.files import Json

ROLE_POLICY = "benchgate"
SETTLE_SECONDS = 20.0
"""For so long after a call, a query that finds nothing may only be behind."""
REMOVAL_SECONDS = 300
PAUSE_SECONDS = 2.0
TRIES = 3
GONE = ("NoSuchEntity", "InvalidResourceId", "ParameterNotFound")
_STILL_IN_USE = ("DependencyViolation", "VolumeInUse", "IncorrectState", "DeleteConflict")


@dataclass(frozen=True)
class Left:
    """A thing of a run that still exists, or whose state could not be learnt."""

    run_id: str
    entry: Entry
    ids: list[str]
    error: str | None = None

    @property
    def hourly(self) -> int | None:
        """Micro-dollars. A disk without its instance has a cost that we do not know."""
        machines = sum(id.startswith("i-") for id in self.ids)
        if self.entry.kind not in ("instance", "sandboxes"):
            return 0
        return machines * self.entry.hourly if machines and self.entry.hourly is not None else None


def by_filters(cloud: Cloud, kind: Kind, filters: dict[str, list[str]]) -> dict[str, Json]:
    """Describe the groups, or else the instances and disks, that still exist, each under its id."""
    if kind == "group":
        groups = cloud.listed("describe_security_groups", "SecurityGroups", filters)
        return {group["GroupId"]: group for group in groups}
    instances = cloud.instances(filters)
    disks = cloud.listed("describe_volumes", "Volumes", filters)
    living = {item["InstanceId"]: item for item in instances if item["State"]["Name"] != "terminated"}
    return living | {disk["VolumeId"]: disk for disk in disks if disk["State"] != "deleted"}


def by_name(cloud: Cloud, kind: Kind, name: str) -> Json:
    """Describe a parameter, a role or a profile, with its tags."""
    if kind == "parameter":
        reply = cloud.client("ssm").list_tags_for_resource(ResourceType="Parameter", ResourceId=name)
        return {"Tags": reply["TagList"]}
    if kind == "role":
        return dict(cloud.client("iam").get_role(RoleName=name)["Role"])
    return dict(cloud.client("iam").get_instance_profile(InstanceProfileName=name)["InstanceProfile"])


def find(cloud: Cloud, run_id: str, entry: Entry) -> list[str]:
    """Return the ids of all that exists of this entry.

    Tags also find what a kill kept from being recorded.
    """
    wanted = {RUN_TAG: run_id, NAME_TAG: entry.name if entry.kind != "sandboxes" else SANDBOX}
    filters = {f"tag:{key}": [value] for key, value in wanted.items()}
    found: dict[str, Json] = {}
    with ignoring(*GONE):
        match entry.kind:
            case "rule":
                found = {rule["SecurityGroupRuleId"]: rule for rule in cloud.rules(entry.facts["group"])}
                if entry.id in found:
                    return [entry.id]
            case "instance" | "sandboxes" | "group":
                found = by_filters(cloud, entry.kind, filters)
            case "parameter" | "profile" | "role":
                found = {entry.name: by_name(cloud, entry.kind, entry.name)}
    return [id for id, item in found.items() if wanted.items() <= tags_of(item).items()]


def _delete(cloud: Cloud, entry: Entry, ids: list[str]) -> None:
    match entry.kind:
        case "rule":
            cloud.ec2.revoke_security_group_ingress(GroupId=entry.facts["group"], SecurityGroupRuleIds=ids)
        case "instance" | "sandboxes":
            if machines := [id for id in ids if id.startswith("i-")]:
                cloud.ec2.terminate_instances(InstanceIds=machines)
            for disk in () if machines else ids:
                cloud.ec2.delete_volume(VolumeId=disk)
        case "group":
            cloud.ec2.delete_security_group(GroupId=ids[0])
        case "parameter":
            cloud.client("ssm").delete_parameter(Name=entry.name)
        case "profile":
            iam, named = cloud.client("iam"), {"InstanceProfileName": entry.name}
            for role in iam.get_instance_profile(**named)["InstanceProfile"]["Roles"]:
                iam.remove_role_from_instance_profile(**named, RoleName=role["RoleName"])
            iam.delete_instance_profile(**named)
        case "role":
            with ignoring(*GONE):
                cloud.client("iam").delete_role_policy(RoleName=entry.name, PolicyName=ROLE_POLICY)
            cloud.client("iam").delete_role(RoleName=entry.name)


def delete(cloud: Cloud, run_id: str, entry: Entry, settled: float = 0) -> list[str]:
    """Delete until a new query finds nothing, and return what there was.

    `settled` is the monotonic time from which AWS's listings can be believed. Until then, sandboxes may
    still appear, however many were found; and so may any other thing that has not been seen yet.
    """
    removed: dict[str, None] = {}
    failures, limit = 0, max(time.monotonic(), settled) + REMOVAL_SECONDS
    before: list[str] = []
    while True:
        believable = time.monotonic() >= settled or bool(removed and entry.kind != "sandboxes")
        if not (ids := find(cloud, run_id, entry)) and believable:
            return list(removed)
        if time.monotonic() > limit:
            raise BenchgateError(f"It is still there after {REMOVAL_SECONDS} s.")
        removed |= dict.fromkeys(ids)
        try:
            if ids:
                _delete(cloud, entry, ids)
        except ClientError as error:
            failures += code(error) not in (*_STILL_IN_USE, *GONE) and not code(error).endswith(".NotFound")
            if failures == TRIES:
                raise
        if ids == before:
            time.sleep(PAUSE_SECONDS)
        before = ids


def _settled(entry: Entry, harbor_gone: float) -> float:
    """Return when listings can be believed.

    They lag from the end of the call that made a thing, not its start.

    Harbor launches sandboxes until it exits, however old their entry is.
    """
    if entry.kind == "sandboxes":
        return harbor_gone + SETTLE_SECONDS
    age = (datetime.now(UTC) - datetime.fromisoformat(entry.created_at or entry.at)).total_seconds()
    unfinished_call = 0 if entry.created_at else SETTLE_SECONDS
    return time.monotonic() + unfinished_call + SETTLE_SECONDS - max(age, 0)


def remove(
    run: Run, entries: list[Entry], *known: Cloud, harbor_leaves_in: float = 0
) -> tuple[list[str], list[Left]]:
    """Remove the entries, and return the ids that were removed, and what could not be.

    One failure does not keep the rest from going.
    """
    clouds = {journal.authority(cloud.asked).model_dump_json(): cloud for cloud in known}
    harbor_gone = time.monotonic() + harbor_leaves_in
    removed, left = [], []
    for entry in entries:
        try:
            with explained():
                if (key := entry.authority.model_dump_json()) not in clouds:
                    clouds[key] = Cloud(entry.authority)
                ids = delete(clouds[key], run.id, entry, _settled(entry, harbor_gone))
            journal.removed(run, entry, ids)
            removed += ids
        except BenchgateError as error:
            left.append(Left(run.id, entry, [entry.id] if entry.id else [], str(error)))
    return removed, left
