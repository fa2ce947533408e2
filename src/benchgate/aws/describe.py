"""Put the AWS part of a plan into words, and add it to the plan of any workload."""

from collections.abc import Iterator

from benchgate.aws import policies, sources
from benchgate.aws.journal import Entry
from benchgate.aws.terms import NAME_TAG, RUN_TAG, AwsTerms, Host, Machines, Rule, Sandboxes
from benchgate.runs.plan import Plan, Row
from benchgate.spec.aws import Authority
from benchgate.util import money
from benchgate.util.files import Json
from benchgate.util.markup import count, some

_IDENTITIES = {"operator": "Operator", "instance": "Instance role", "controller": "Controller"}


def documents(terms: AwsTerms) -> Json:
    host, boxes = terms.host, terms.sandboxes
    return policies.documents(
        host.asked if host else None,
        host.secrets if host else {},
        boxes.asked if boxes else None,
        boxes.options if boxes else {},
    )


def added(plan: Plan, terms: AwsTerms, quotas: list[str], warnings: list[str], earlier: list[Entry]) -> Plan:
    """Add AWS's part to a plan. `earlier` is what a run that is resumed may still have in AWS."""
    texts: dict[str, str] = {}
    if terms.host:
        texts |= _host_texts(terms.host)
    if terms.sandboxes:
        texts |= _sandbox_texts(terms.sandboxes)
    if quotas:
        texts["AWS quota"] = "; ".join(quotas)
    for name, document in documents(terms).items():
        texts[f"{_IDENTITIES[name]} policy"] = _actions(document)
    texts["AWS policies"] = "`benchgate aws policy SPEC` prints them whole, with resources and conditions."
    if earlier:
        named = some([entry.id or entry.name for entry in earlier], 8)
        texts["Removes first"] = f"What this run still has in AWS, after fetching its records: {named}"
    rows = [Row("aws", label, text) for label, text in texts.items()]
    cost = Row("cost", "AWS cost", "\n".join(_costs(terms)))
    unmetered = dict.fromkeys([*plan.notes.unmetered, "AWS bills its machines apart from the models."])
    return plan.model_copy(
        update={
            "terms": plan.terms.model_copy(update={"aws": terms.model_dump(mode="json")}),
            "title": plan.title + (f", plus up to {money.show(terms.most)} on AWS" if terms.most else ""),
            "rows": [*plan.rows[:1], cost, *plan.rows[1:], *rows],
            "warnings": [*plan.warnings, *warnings, *_warnings(terms)],
            "notes": plan.notes.model_copy(update={"unmetered": list(unmetered)}),
        }
    )


def _costs(terms: AwsTerms) -> Iterator[str]:
    if (host := terms.host) and host.kept:
        yield f"Nothing new for the host. Run {host.kept.run} kept it, at {_rate(host)}."
    elif host:
        yield f"Host: up to {money.show(host.most)} for {host.asked.hours:g} hours, at {_rate(host)}."
    if boxes := terms.sandboxes:
        yield (
            f"Sandboxes: up to {money.show(boxes.most)} for {boxes.at_once} at once over "
            f"{boxes.asked.hours:g} hours, each at {_rate(boxes)}."
        )
    yield "This is outside the ceiling, and leaves out data transfer, NAT and tax."


def _rate(part: Machines) -> str:
    return f"{money.show(part.price.hourly)} an hour (from {part.price.source})"


def _identity(spec: Authority, principal: str) -> str:
    ways = {"profile": spec.profile, "role": spec.role_arn}
    how = ", ".join(f"{way} {name}" for way, name in ways.items() if name)
    return f"{spec.account} in {spec.region}, as {principal} ({how})"


def _machine(part: Machines) -> str:
    return (
        f"{part.instance_type} in {part.subnet} of {part.vpc}, with {'a' if part.public_ip else 'no'} public "
        f"address and a way out through {part.egress}. Image {part.image.id} ({part.image.name}), "
        f"owned by {part.image.owner}."
    )


def _rule(rule: Rule) -> str:
    time = f"for at most {rule.minutes} minutes" if rule.minutes else "until the run ends"
    where = rule.group or "the host's own new group"
    return f"TCP {rule.port} from {rule.source} ({rule.basis}) in {where}, {time}: {rule.purpose}."


def _tags(spec: Authority) -> str:
    return ", ".join([f"{RUN_TAG}=the run's id", NAME_TAG, *(f"{k}={v}" for k, v in spec.tags.items())])


def _host_texts(host: Host) -> dict[str, str]:
    """Describe the host, under the label of each row."""
    spec = host.asked
    kept = host.kept
    archive = host.archive
    which = f"Reused: {kept.instance}, a" if kept else "New: one"
    paths = {
        "ssm": "Private, by SSM port forwarding",
        "vpn": "Private, at its private address over your own network",
        "bastion": f"Private, by an SSH tunnel through {spec.bastion}",
        "public": "PUBLIC, at its public address",
    }
    named = "\n".join(f"{variable} from {reference}" for variable, reference in host.secrets.items())
    texts = {
        "AWS account": _identity(spec, host.principal),
        "Host": f"{which} {_machine(host)} Disk: {host.disk_gb} GB gp3, encrypted. IMDSv2 is required.",
        "Release": f"{archive.version} from {archive.url}, verified as SHA-256 {archive.sha256}",
        "Reached": (
            f"{paths[spec.access]}. TLS 1.3, verified against a certificate that the host makes and "
            "AWS hands over. Each route has its own inbound key, for its entry model alone."
        ),
        "Host rules": f"In: {_rule(host.rule) if host.rule else 'none.'} Out: all, as AWS sets it.",
        "Secrets": f"{named or 'No provider key'}. The host reads them itself; none is in its user data.",
    }
    if kept:
        end = f"The host stays, and ends itself at {kept.deadline}."
    else:
        creates = policies.creates_role(spec, host.secrets)
        role = f"your instance profile {spec.instance_profile}" if spec.instance_profile else "no role"
        texts["Creates"] = (
            f"A security group, the instance with {'a new role and its profile' if creates else role}, "
            "and an SSM SecureString with the host's control token. "
            "The host installs the AWS CLI if it needs and lacks it."
        )
        stays = "The host then STAYS, with its group and role." if spec.keep else "All is then removed."
        end = f"{stays} It ends itself {spec.hours:g} hours after its launch, even with this machine off."
    if host.rule and not host.rule.minutes:
        end += " After a kill, `aws destroy` or a resume opens the rule once more, to fetch the last records."
    texts["Tags"] = _tags(spec)
    texts["Clean-up"] = f"However the run ends, the records are copied back and each rule is revoked. {end}"
    return texts


def _sandbox_texts(boxes: Sandboxes) -> dict[str, str]:
    role = f"the role {boxes.asked.sandbox_role}" if boxes.asked.sandbox_role else "no role"
    return {
        "EC2 account": f"{_identity(boxes.asked, boxes.principal)}; Harbor as {boxes.controller_principal}",
        "EC2 sandboxes": (
            f"Up to {boxes.at_once} at once, with {role}, each a {_machine(boxes)} "
            f"Disk: {boxes.disk_gb} GB, encrypted. IMDSv2 is required."
        ),
        "SSH": (
            f"You to the controller: {sources.operator_path()}.\nController to sandbox: {_rule(boxes.rule)}"
        ),
        "Canary": (
            "The smoke, which must launch, bootstrap and call a model, and leave no instance or volume."
        ),
        "EC2 tags": _tags(boxes.asked),
        "EC2 clean-up": (
            "However the run ends, the rule is revoked, and sandboxes with its tags are removed. "
            "Each ends itself when its lifetime or "
            f"the run's {boxes.asked.hours:g} hours are over, even with this machine off."
        ),
    }


def _actions(document: Json) -> str:
    by_service: dict[str, set[str]] = {}
    for statement in document["Statement"]:
        for action in statement["Action"]:
            service, _, verb = action.partition(":")
            by_service.setdefault(service, set()).add(verb)
    return "\n".join(
        f"{service}: {', '.join(sorted(verbs))}" for service, verbs in sorted(by_service.items())
    )


def _warnings(terms: AwsTerms) -> Iterator[str]:
    for part in (part for part in (terms.host, terms.sandboxes) if part):
        if part.rule and part.rule.minutes:
            yield f"Deviation: {part.rule.source} is admitted for {count(part.rule.minutes, 'minute')}."
        if part.principal.endswith(":root"):
            yield "The operator is the account's root user, whom no policy limits."
        elif not part.asked.check_permissions:
            yield "Permissions were not checked, so one that is missing may stop the run, or its clean-up."
    host = terms.host
    if host and policies.creates_role(host.asked, host.secrets) and not host.asked.permissions_boundary:
        yield (
            "An operator that may write a role and pass it can gain any right. "
            "To rule that out, give `instance_profile` or `permissions_boundary`."
        )
