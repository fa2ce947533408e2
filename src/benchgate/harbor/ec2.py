"""Harbor's own settings for EC2 sandboxes, held against its schema. Nothing here calls AWS."""

import math
import os
import re
import shutil
from pathlib import Path

from benchgate.aws import journal
from benchgate.aws import terms as aws
from benchgate.errors import BadInput, Problems, suggest
from benchgate.harbor import launcher
from benchgate.harbor.terms import Cell, Launcher
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.spec.aws import Ec2
from benchgate.util import money, secrets, trees
from benchgate.util.files import Json
from benchgate.util.trees import dig

PLUGIN = "benchgate_ec2:SelfEndingEC2"
DEADLINE_VARIABLE = "BENCHGATE_EC2_DEADLINE"
SYSTEM_GB = 8
"""The room on a sandbox's disk for its system and Docker: the size of Ubuntu's image."""
USUAL_STORAGE_GB = 10
"""For a task that does not say what it needs."""
_PLACE = "harbor.config.environment.kwargs"
_NEEDED = ("region", "ami_id", "subnet_id", "security_group_ids", "key_name", "ssh_key_path")
_USED = (
    *_NEEDED,
    *("instance_type", "use_public_ip", "ssh_port", "aws_profile", "launch_mode", "bootstrap_docker"),
    *("root_volume_size_gb", "root_volume_type", "iam_instance_profile", "tags"),
)
_KINDS = {"string": str, "integer": int, "boolean": bool, "array": list, "object": dict, "null": type(None)}
_AWS_SETTINGS = (
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CA_BUNDLE",
    "AWS_ENDPOINT_URL",
    "AWS_EC2_METADATA_DISABLED",
)


def _options(harbor: Launcher, config: Json) -> Json:
    """Return the settings that we rely on, with the installed Harbor's defaults."""
    schema = launcher.ask(harbor, "environment", "schema", "ec2", "--json")
    fields, given = schema["properties"], dig(config, "environment", "kwargs") or {}
    if not isinstance(given, dict):
        raise BadInput(f"`{_PLACE}` must be a mapping.")
    problems = Problems(
        f"This Harbor's EC2 environment has no `{name}`." for name in _USED if name not in fields
    )
    problems += [f"`{_PLACE}.{name}` is missing." for name in schema.get("required", []) if name not in given]
    for name, value in given.items():
        if name == "lifetime_minutes":  # our plug-in's own
            continue
        if name not in fields:
            problems.append(f"`{_PLACE}`: Harbor's EC2 environment has no `{name}`.{suggest(name, fields)}")
            continue
        kinds = [choice.get("type") for choice in fields[name].get("anyOf", [fields[name]])]
        if name in _USED and type(value) not in map(_KINDS.get, kinds):
            problems.append(f"`{_PLACE}.{name}`: expected {' or '.join(dict.fromkeys(kinds))}.")
    if not shutil.which("ssh"):
        problems.append("Harbor's EC2 environment needs OpenSSH's `ssh` on PATH.")
    if not launcher.has_ec2_extra(harbor):
        problems.append(f"Harbor ({harbor.source}) lacks its EC2 extra. Install `harbor[ec2]` beside it.")
    problems.check()
    return {name: given.get(name, fields[name].get("default")) for name in _USED}


def _storage_gb(task: Json, config: Json) -> float | None:
    """Return what a task asks for, under today's key or as the older `storage = "10G"`."""
    megabytes = dig(config, "environment", "override_storage_mb") or dig(task, "environment", "storage_mb")
    if isinstance(megabytes, int | float):
        return megabytes / 1024
    if older := re.fullmatch(r"(?i)\s*(\d+(?:\.\d+)?)([GMK])\s*", str(dig(task, "environment", "storage"))):
        return float(older[1]) / float(1024 ** "GMK".index(older[2].upper()))
    return None


def self_ending(config: Json, tasks: dict[str, Json]) -> Json:
    """Return a job config whose instances end themselves, on disks that hold its tasks."""
    needs = {name: _storage_gb(task, config) for name, task in tasks.items()}
    size = dig(config, "environment", "kwargs", "root_volume_size_gb")
    if size is None:
        most = max((need or USUAL_STORAGE_GB for need in needs.values()), default=USUAL_STORAGE_GB)
        size = SYSTEM_GB + math.ceil(most)
    for name, need in needs.items():
        if need and isinstance(size, int) and size <= need:
            raise BadInput(
                f"The task {name} needs {need:g} GB, which a disk of {size} GB cannot also hold. "
                f"Raise `{_PLACE}.root_volume_size_gb`, or remove it to have it chosen."
            )
    ours = {"type": "ec2", "import_path": PLUGIN, "kwargs": {"root_volume_size_gb": size}}
    return trees.merge(config, {"environment": ours})


def managed(spec: Ec2, harbor: Launcher, cells: list[Cell]) -> Json:
    """Return the options of this plan's EC2 sandboxes, if benchgate can answer for them."""
    cells = [cell for cell in cells if cell.environment == "ec2"]
    if not cells:
        raise BadInput("`harbor.ec2` goes with `environment: ec2`.")
    result, *others = (_options(harbor, cell.config) for cell in cells)
    problems = Problems(f"`{_PLACE}.{name}` is missing." for name in _NEEDED if not result[name])
    result["root_volume_size_gb"] = max(own["root_volume_size_gb"] or 0 for own in (result, *others))
    if any(other | {"root_volume_size_gb": result["root_volume_size_gb"]} != result for other in others):
        problems.append("The datasets of this run have different EC2 settings. Run them apart.")
    if result["region"] != spec.region:
        problems.append(f"`{_PLACE}.region` is {result['region']}, but `harbor.ec2` is for {spec.region}.")
    problems += _unsafe_options(spec, result, cells)
    problems.check()
    return result


def _unsafe_options(spec: Ec2, options: Json, cells: list[Cell]) -> list[str]:
    problems = []
    if not all(isinstance(group, str) for group in options["security_group_ids"] or []):
        problems.append(f"`{_PLACE}.security_group_ids`: expected a list of ids.")
    key = Path(options["ssh_key_path"] or "").expanduser()
    if options["ssh_key_path"] and not (key.is_absolute() and key.is_file()):
        problems.append(f"`{_PLACE}.ssh_key_path` must be a file, by an absolute path or one under ~.")
    are_kept = any(dig(cell.config, "environment", "delete") is False for cell in cells)
    if options["launch_mode"] != "ephemeral" or are_kept:
        problems.append(
            "`harbor.ec2` needs sandboxes that Harbor launches and deletes. Remove what prevents that."
        )
    if bool(options["iam_instance_profile"]) != bool(spec.sandbox_role):
        problems.append(
            "An agent can use its sandbox's role for anything. If the benchmark needs one, give both "
            f"`{_PLACE}.iam_instance_profile` and, to confirm it, that profile's role as "
            "`harbor.ec2.sandbox_role`."
        )
    return problems


def warnings(spec: Ec2, cells: list[Cell]) -> list[str]:
    longest = max(dig(cell.config, "environment", "kwargs", "lifetime_minutes") or 0 for cell in cells)
    if longest <= spec.hours * 60:
        return []
    return [
        f"A sandbox may be needed for {longest} minutes, but `harbor.ec2.hours` is {spec.hours:g}. "
        "A trial that takes so long is cancelled each time that the run is tried."
    ]


def tagged(config: Json, plan: Plan, run_id: str) -> Json:
    """Return a job config whose sandboxes can be found again, if a kill orphans them."""
    if dig(config, "environment", "type") != "ec2" or not (boxes := aws.AwsTerms.of(plan).sandboxes):
        return config
    tags = boxes.asked.tags | {aws.RUN_TAG: run_id, aws.NAME_TAG: aws.SANDBOX}
    tags[aws.PRICE_TAG] = str(money.usd(boxes.price.hourly))
    return trees.merge(config, {"environment": {"kwargs": {"tags": tags}}})


def deadline(run: Run) -> dict[str, str]:
    """Make the variable that tells the plug-in when the approved hours of this try end."""
    entries = [entry for entry in journal.unremoved(run, "sandboxes") if "deadline" in entry.facts]
    return {DEADLINE_VARIABLE: entries[-1].facts["deadline"]} if entries else {}


def environment(plan: Plan) -> dict[str, str]:
    """Return what Harbor needs to be the principal that the plan shows.

    With a profile, that is no key of ours.
    """
    if not (boxes := aws.AwsTerms.of(plan).sandboxes):
        return {}
    result = {"AWS_EC2_METADATA_DISABLED": "false"}  # on EC2, its identity may be the machine's role
    for name, value in os.environ.items():
        if name in _AWS_SETTINGS or (name.startswith("AWS_") and not boxes.options["aws_profile"]):
            result[name] = secrets.remember(value) if secrets.is_secret_field((name,)) else value
    return result
