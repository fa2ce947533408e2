"""Ask AWS what carries benchgate's tags. It needs no journal, so it works after the loss of a machine."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from benchgate.aws import journal
from benchgate.aws.journal import Entry, Kind, Scope
from benchgate.aws.terms import ACCESS_PARAMETERS, DEADLINE_TAG, NAME_TAG, PRICE_TAG, RUN_TAG, SANDBOX
from benchgate.errors import BenchgateError
from benchgate.infra.aws.cleanup import GONE, Left, by_filters, by_name
from benchgate.infra.aws.cloud import Cloud, explained, ignoring, tags_of
from benchgate.util import money
from benchgate.util.files import Json


def _each_tagged(cloud: Cloud, kind: Kind) -> Iterator[tuple[str, Json]]:
    """SSM and IAM list no tags, so each thing with one of our names is asked for its own."""
    client = cloud.client("ssm" if kind == "parameter" else "iam")
    if kind == "parameter":
        under = [{"Key": "Name", "Option": "BeginsWith", "Values": [ACCESS_PARAMETERS]}]
        pages = client.get_paginator("describe_parameters").paginate(ParameterFilters=under)
        names = list(pages.search("Parameters[].Name"))
    else:
        operation, path = {
            "role": ("list_roles", "Roles[].RoleName"),
            "profile": ("list_instance_profiles", "InstanceProfiles[].InstanceProfileName"),
        }[kind]
        listed = client.get_paginator(operation).paginate().search(path)
        names = [name for name in listed if name.startswith(f"benchgate-{kind}-")]
    for name in names:
        with ignoring(*GONE):
            yield name, by_name(cloud, kind, name)


def _candidates(cloud: Cloud, kind: Kind) -> Iterable[tuple[str, Json]]:
    match kind:
        case "rule":  # this listing has no filter by a tag's key alone
            rules = cloud.listed("describe_security_group_rules", "SecurityGroupRules", {})
            return [(rule["SecurityGroupRuleId"], rule) for rule in rules]
        case "instance" | "sandboxes" | "group":
            return by_filters(cloud, kind, {"tag-key": [RUN_TAG]}).items()
        case _:
            return _each_tagged(cloud, kind)


def _is_ours(kind: Kind, id: str, tags: dict[str, str]) -> bool:
    """Say whether benchgate made a resource. Both tags must be as benchgate writes them."""
    name = tags.get(NAME_TAG, "")
    if not tags.get(RUN_TAG):
        return False
    if kind == "sandboxes":
        return name == SANDBOX
    if kind in ("parameter", "profile", "role"):
        return name == id
    return name.startswith(f"benchgate-{kind}-{tags[RUN_TAG]}-")


def _listed(cloud: Cloud, kind: Kind) -> list[Left]:
    result: dict[tuple[str, str], Left] = {}
    for id, item in _candidates(cloud, kind):
        if not _is_ours(kind, id, tags := tags_of(item)):
            continue
        launched = str(item.get("LaunchTime", "")).replace(" ", "T")
        entry = Entry(kind, tags[NAME_TAG], cloud.asked, launched, {})
        left = result.setdefault((tags[RUN_TAG], entry.name), Left(tags[RUN_TAG], entry, []))
        left.ids.append(id)
        facts = left.entry.facts
        if DEADLINE_TAG in tags:
            facts["deadline"] = max(tags[DEADLINE_TAG], facts.get("deadline", ""))
        with suppress(KeyError, ValueError):
            facts["hourly"] = money.micro(float(tags[PRICE_TAG]))
        if kind == "rule":
            facts["group"] = item["GroupId"]
            facts["source"] = item.get("CidrIpv4") or item.get("ReferencedGroupInfo", {}).get("GroupId")
    return list(result.values())


def take(scopes: Iterable[Scope]) -> tuple[list[Left], list[Left]]:
    """Return all that any run has in these places, in the order of removal, and each kind that is unknown.

    A place is asked once, by the first identity that may.
    """
    found: list[Left] = []
    answered = set[tuple[str | None, ...]]()
    failed: dict[tuple[str | None, ...], Left] = {}
    for scope in scopes:
        authority, cloud, refusal = scope.authority, None, None
        for kind in scope.kinds:
            place = (authority.account, None if kind in ("profile", "role") else authority.region, kind)
            if place in answered:
                continue
            try:
                if refusal:
                    raise refusal
                with explained():
                    cloud = cloud or Cloud(authority)
                    found += _listed(cloud, kind)
                answered.add(place)
            except BenchgateError as error:
                refusal = None if cloud else error
                failed.setdefault(place, Left("", Entry(kind, kind, authority, "", {}), [], str(error)))
    found.sort(key=lambda left: journal.KINDS.index(left.entry.kind))
    return found, [left for place, left in failed.items() if place not in answered]
