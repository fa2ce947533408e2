"""Find and remove what a run's journal records, and nothing else. A name alone never makes a thing ours."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from botocore.exceptions import ClientError

from benchgate.aws import journal
from benchgate.aws.journal import Entry
from benchgate.aws.terms import NAME_TAG, RUN_TAG, SANDBOX
from benchgate.errors import BenchgateError
from benchgate.files import Json
from benchgate.infra.aws.cloud import Cloud, code, explained, tags_of
from benchgate.runs import Run

ROLE_POLICY = "benchgate"
SETTLE_SECONDS = 10.0
"""For so long after a call, a query that finds nothing may only be behind."""
REMOVAL_SECONDS = 300
PAUSE_SECONDS = 2.0
TRIES = 3
_GONE = ("NoSuchEntity", "InvalidResourceId", "ParameterNotFound")
_STILL_IN_USE = ("DependencyViolation", "VolumeInUse", "IncorrectState", "DeleteConflict")


@dataclass(frozen=True)
class Left:
    """A recorded thing that still exists, or whose state could not be learnt."""

    entry: Entry
    ids: list[str]
    error: str | None = None

    @property
    def hourly(self) -> int | None:
        """Micro-dollars. A disk without its instance has a cost that we do not know."""
        machines = sum(id.startswith("i-") for id in self.ids)
        unknown = self.entry.kind in ("instance", "sandboxes") and not machines
        return None if unknown else machines * self.entry.hourly


def find(cloud: Cloud, run: Run, entry: Entry) -> list[str]:
    """The ids of all that exists of this entry. Tags also find what a kill kept from being recorded."""
    wanted = {RUN_TAG: run.id, NAME_TAG: entry.name if entry.kind != "sandboxes" else SANDBOX}
    filters = {f"tag:{key}": [value] for key, value in wanted.items()}

    def ours(found: Iterable[Json], key: str) -> list[str]:
        return [item[key] for item in found if wanted.items() <= tags_of(item).items()]

    try:
        match entry.kind:
            case "rule":
                rules = cloud.rules(entry.facts["group"])
                recorded = [str(entry.id) for rule in rules if rule["SecurityGroupRuleId"] == entry.id]
                return recorded or ours(rules, "SecurityGroupRuleId")
            case "instance" | "sandboxes":
                living = (
                    found for found in cloud.instances(filters) if found["State"]["Name"] != "terminated"
                )
                disks = cloud.listed("describe_volumes", "Volumes", filters)
                disks = [disk for disk in disks if disk["State"] != "deleted"]
                return [*ours(living, "InstanceId"), *ours(disks, "VolumeId")]
            case "group":
                return ours(cloud.listed("describe_security_groups", "SecurityGroups", filters), "GroupId")
            case "parameter":
                found = cloud.client("ssm").list_tags_for_resource(
                    ResourceType="Parameter", ResourceId=entry.name
                )
                return ours([{"Name": entry.name, "Tags": found["TagList"]}], "Name")
            case "profile":
                found = cloud.client("iam").get_instance_profile(InstanceProfileName=entry.name)
                return ours([found["InstanceProfile"]], "InstanceProfileName")
            case "role":
                return ours([cloud.client("iam").get_role(RoleName=entry.name)["Role"]], "RoleName")
    except ClientError as error:
        if code(error) in _GONE:
            return []
        raise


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
            try:
                cloud.client("iam").delete_role_policy(RoleName=entry.name, PolicyName=ROLE_POLICY)
            except ClientError as error:
                if code(error) not in _GONE:
                    raise
            cloud.client("iam").delete_role(RoleName=entry.name)


def _remove(cloud: Cloud, run: Run, entry: Entry) -> list[str]:
    """Delete until a new query finds nothing, and return what there was."""
    age = (datetime.now(UTC) - datetime.fromisoformat(entry.at)).total_seconds()
    if not (ids := find(cloud, run, entry)) and age < SETTLE_SECONDS:
        time.sleep(SETTLE_SECONDS - max(age, 0))
        ids = find(cloud, run, entry)
    removed, failures, deadline = ids, 0, time.monotonic() + REMOVAL_SECONDS
    while ids:
        if time.monotonic() > deadline:
            raise BenchgateError(f"It is still there after {REMOVAL_SECONDS} s.")
        try:
            _delete(cloud, entry, ids)
        except ClientError as error:
            failures += code(error) not in (*_STILL_IN_USE, *_GONE) and not code(error).endswith(".NotFound")
            if failures == TRIES:
                raise
        if (now := find(cloud, run, entry)) == ids:
            time.sleep(PAUSE_SECONDS)
        ids = now
    journal.removed(run, entry, removed)
    return removed


class _Clouds(dict[str, Cloud]):
    def of(self, entry: Entry) -> Cloud:
        if (key := entry.authority.model_dump_json()) not in self:
            self[key] = Cloud(entry.authority)
        return self[key]


def remove(run: Run, entries: list[Entry], *known: Cloud) -> tuple[list[str], list[Left]]:
    """The ids that were removed, and what could not be. One failure does not keep the rest from going."""
    clouds = _Clouds({journal.authority(cloud.asked).model_dump_json(): cloud for cloud in known})
    removed, left = [], []
    for entry in entries:
        try:
            with explained():
                removed += _remove(clouds.of(entry), run, entry)
        except BenchgateError as error:
            left.append(Left(entry, [entry.id] if entry.id else [], str(error)))
    return removed, left


def status(run: Run) -> list[Left]:
    """Ask AWS about all that the journal has not seen removed. Changes nothing."""
    clouds, left = _Clouds(), []
    for entry in journal.unremoved(run):
        try:
            with explained():
                if ids := find(clouds.of(entry), run, entry):
                    left.append(Left(entry, ids))
        except BenchgateError as error:
            left.append(Left(entry, [entry.id] if entry.id else [], str(error)))
    return left
