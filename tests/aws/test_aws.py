"""What can be known of AWS without calling it: specs, policies, sources and the bootstrap's text."""

import ast
import gzip
import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from benchgate.aws import bootstrap, host, policies, sources
from benchgate.aws.link import Mirror
from benchgate.aws.terms import Rule
from benchgate.errors import BadInput, BenchgateError
from benchgate.operations.specs import load
from benchgate.router import launch, records
from benchgate.router import release as router_release
from benchgate.runs.folder import Run
from benchgate.spec.aws import Aws, Ec2, Release
from support import aws_reference, documented
from support.provider import Provider

AUTHORITY = {"account": "123456789012", "region": "us-east-2", "profile": "evals"}
NEW = AUTHORITY | {"subnet": "subnet-1"}
PUBLIC = {"access": "public", "source": "203.0.113.7/32"}
KEYS = {"A": "aws-secret:team/a", "B": "aws-ssm:/team/b?region=eu-west-1"}
PAGE = documented.topic("aws")


def granted(document):
    return {action: s["Resource"] for s in document["Statement"] for action in s["Action"]}


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"account": None, "profile": None}, "give `account`, `profile` or `role_arn`"),
        ({"account": 12345}, "twelve digits"),
        ({"aws_secret_access_key": "not-to-be-repeated"}, "unknown key"),
        ({"subnet": None}, "exactly one of `subnet`, `reuse`"),
        ({"subnet": None, "reuse": "i-1", "hours": 9}, "already has its `hours`"),
        ({"access": "public"}, "needs the permitted `source`"),
        ({"source": "10.0.0.0/24"}, "opens no port"),
        ({"access": "vpn", "source": "auto"}, "give `source` yourself"),
        ({"access": "vpn", "source": "10.0.0.7/24"}, "no host bits"),
        ({"access": "bastion", "source": "sg-1"}, "go together"),
        ({"access": "bastion", "source": "sg-1", "bastion": "-v"}, "an SSH destination"),
        (PUBLIC | {"allow_wide": {"reason": "why"}}, "this is required"),
        (
            {"release": {"version": "1.2.3", "url": "https://mirror.invalid/a"}},
            "needs the archive's `sha256`",
        ),
        ({"tags": {"benchgate:run": "another"}}, "are taken"),
        ({"hours": 0}, "greater than or equal to 0.25"),
    ],
)
def test_a_spec_that_cannot_work_is_refused_with_its_line(bench, settings, said):
    with pytest.raises(BadInput) as refused:
        load(bench.spec(endpoint={"aws": NEW | settings}))
    assert re.search(rf"line \d+.*{re.escape(said)}", str(refused.value))
    assert "not-to-be-repeated" not in str(refused.value)


def test_the_pages_specs_load_and_it_names_every_key(bench):
    for text in re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL):
        asked = load(bench.spec(**yaml.safe_load(text)))
        assert (asked.endpoint.aws or asked.harbor.ec2).account == "123456789012"
    assert [name for name in (*Aws.model_fields, *Ec2.model_fields) if f"`{name}`" not in PAGE] == []


def test_the_instance_role_reaches_only_what_the_spec_names():
    model = "arn:aws:bedrock:us-east-2::foundation-model/one"
    documents = policies.documents(Aws(**NEW, **PUBLIC, bedrock=model, log_group="/r"), KEYS, None, {})
    logs = ["arn:aws:logs:us-east-2:123456789012:log-group:/r:*"]
    assert granted(documents["instance"]) == {
        "secretsmanager:GetSecretValue": [
            "arn:aws:secretsmanager:us-east-2:123456789012:secret:team/a-??????"
        ],
        "ssm:GetParameter": ["arn:aws:ssm:eu-west-1:123456789012:parameter/team/b"],
        "bedrock:InvokeModel": [model],
        "bedrock:InvokeModelWithResponseStream": [model],
        "logs:CreateLogStream": logs,
        "logs:PutLogEvents": logs,
    }
    operator = granted(documents["operator"])
    assert "secretsmanager:GetSecretValue" not in operator and "ssm:StartSession" not in operator
    assert operator["ssm:GetParameter"] == ["arn:aws:ssm:us-east-2:123456789012:parameter/benchgate/hosts/*"]


@pytest.mark.parametrize(
    ("settings", "secrets", "role"),
    [
        (NEW, {}, "benchgate-role-*"),
        (NEW | PUBLIC, KEYS, "benchgate-role-*"),
        (NEW | {"instance_profile": "mine"}, KEYS, "mine"),
        (NEW | PUBLIC, {}, None),
        (AUTHORITY | {"reuse": "i-1"}, KEYS, None),
    ],
)
def test_a_role_is_passed_only_when_one_is_attached(settings, secrets, role):
    documents = policies.documents(Aws(**settings), secrets, None, {})
    operator = granted(documents["operator"])
    assert operator.get("iam:PassRole") == (role and [f"arn:aws:iam::123456789012:role/{role}"])
    assert ("instance" in documents, "iam:CreateRole" in operator) == (bool(role), role == "benchgate-role-*")


@pytest.mark.parametrize("settings", [{}, PUBLIC])
def test_the_operators_policy_is_one_that_iam_takes_and_changes_nothing_everywhere(settings):
    options = dict.fromkeys(("subnet_id", "key_name", "ami_id", "instance_type"), "x")
    options["security_group_ids"] = ["sg-1"]
    document = policies.documents(Aws(**NEW, **settings), KEYS, Ec2(**AUTHORITY), options)["operator"]
    names = [statement["Sid"] for statement in document["Statement"]]
    assert len(set(names)) == len(names)
    assert len(json.dumps(document, separators=(",", ":"))) <= 6144, "the limit of a managed policy"
    everywhere = [a for s in document["Statement"] if s["Resource"] == ["*"] for a in s["Action"]]
    assert all(re.search(r":(Describe|Get|List|OpenDataChannel)", action) for action in everywhere)


def every_grant():
    options = dict.fromkeys(("subnet_id", "key_name", "ami_id", "instance_type"), "x")
    options["security_group_ids"] = ["sg-1"]
    boxes = Ec2(**AUTHORITY, sandbox_role="arn:aws:iam::123456789012:role/r")
    yield from policies.sandbox_operator(boxes, options)
    yield from policies.controller(boxes, options)
    extras = {
        "permissions_boundary": "arn:aws:iam::123456789012:policy/p",
        "kms_keys": "arn:aws:kms:us-east-2:123456789012:key/k",
        "bedrock": "arn:aws:bedrock:us-east-2::foundation-model/one",
        "log_group": "g",
    }
    for settings in (NEW | extras, NEW | PUBLIC | {"instance_profile": "mine"}, AUTHORITY | {"reuse": "i-1"}):
        yield from policies.host_operator(Aws(**settings), KEYS)
        yield from policies.instance(Aws(**settings), KEYS)


def test_each_action_takes_its_grants_resources_by_the_service_reference():
    pairs = {(action, arn) for grant in every_grant() for action in grant.actions for arn in grant.resources}
    assert len(pairs) > 80
    # `log-group:g:*` covers its streams.
    log_streams = {pair for pair in pairs if pair[0].startswith("logs:")}
    pairs = (pairs - log_streams) | {(action, arn[:-1] + "log-stream:s") for action, arn in log_streams}
    assert [pair for pair in pairs if not aws_reference.takes(*pair)] == []


def test_the_reference_refuses_an_action_on_a_type_that_it_does_not_take():
    assert not aws_reference.takes("ec2:TerminateInstances", "arn:aws:ec2:us-east-2:123456789012:volume/*")
    assert not aws_reference.takes("iam:GetRole", "arn:aws:iam::123456789012:user/*")


def test_a_policy_allows_the_pairs_of_its_grants_and_no_others():
    grants = list(every_grant())
    wanted = {(a, r, json.dumps(g.condition)) for g in grants for a in g.actions for r in g.resources}
    statements = policies.document(grants)["Statement"]
    assert wanted == {
        (a, r, json.dumps(s.get("Condition", {})))
        for s in statements
        for a in s["Action"]
        for r in s["Resource"]
    }


@pytest.mark.parametrize(
    ("source", "public", "said"),
    [
        ("203.0.113.0/24", True, None),
        ("203.0.112.0/23", True, "wider than /24"),
        ("10.1.0.0/16", False, None),
        ("10.0.0.0/8", False, "wider than /16"),
        ("0.0.0.0/0", False, "wider than /24"),
        ("192.168.1.5/32", True, "never sees traffic"),
        ("sg-1", False, None),
        ("sg-1", True, "does not cover"),
    ],
)
def test_a_rule_is_narrow_or_a_timed_deviation(source, public, said):
    rule = Rule(group=None, port=1, source=source, purpose="p", basis="b")
    wide = Ec2(**AUTHORITY, allow_wide={"reason": "why", "minutes": 20})
    if not said:
        assert sources.checked(rule, wide, "x", public=public) == rule
        return
    with pytest.raises(BadInput, match=said):
        sources.checked(rule, Ec2(**AUTHORITY), "x", public=public)
    if "wider" in said:
        assert sources.checked(rule, wide, "x", public=public).minutes == 20


def test_our_address_is_never_asked_through_a_proxy(provider, monkeypatch):
    asked = []
    monkeypatch.setattr(provider, "verify_request", lambda request, address: asked.append(address))
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, provider.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with Provider() as echo:
        monkeypatch.setenv("BENCHGATE_ADDRESS_URL", f"{echo.url}/health")
        with pytest.raises(BadInput, match=r"gave no IPv4 address.*`x\.source`"):
            sources.public_address("x")
    assert asked == []


@pytest.mark.parametrize(
    ("version", "usable"),
    [
        ("0.28.0", False),
        ("1.0.0-alpha.9", False),
        ("v1.0.0-alpha.100", True),
        ("1.0.0-beta.1", True),
        ("1.0.0", True),
    ],
)
def test_releases_are_ordered_as_versions(version, usable):
    if usable:
        assert router_release.pinned(Release(version=version)).version == version.removeprefix("v")
    else:
        with pytest.raises(BadInput, match="older than benchgate can operate"):
            router_release.pinned(Release(version=version))


def test_a_configs_text_stays_text_in_the_bootstrap():
    awkward = "a\nEND_OF_SETTINGS\n$(echo b) `echo c` '{d}' é"
    script = gzip.decompress(bootstrap.user_data({"files": awkward}, "a-token", datetime.now(UTC))).decode()
    assert subprocess.run(["sh", "-n"], input=script, text=True).returncode == 0
    [settings] = re.findall(r"<<'END_OF_SETTINGS'\n(.*)\nEND_OF_SETTINGS\n", script)
    assert json.loads(settings)["files"] == awkward and "a-token" not in script


def test_the_hosts_program_needs_only_python_3_10():
    tree = ast.parse(Path(host.__file__).read_text(), feature_version=(3, 10))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {getattr(node, "module", node.names[0].name).partition(".")[0] for node in imports}
    assert modules <= sys.stdlib_module_names


def test_a_certificate_is_read_from_a_noisy_console(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "HOME", tmp_path)
    monkeypatch.setattr(host, "_PATH", os.environ["PATH"])
    line = f"benchgate-host: certificate {host.certificate()[1]} .\r\n"
    cut, broken = line[:200] + " .\r\n", line[:300] + "[ 9.1] kernel\r\n" + line[300:]
    assert bootstrap.certificate(f"booting\r\n{cut}{broken}") is None
    assert bootstrap.certificate(f"{line}{broken}{cut}") == (tmp_path / "tls.crt").read_text()
    with pytest.raises(BenchgateError, match=r"could not start: no disk$"):
        bootstrap.certificate("benchgate-host: failed no disk .\r\n")


def test_a_mirror_that_a_kill_tore_is_completed_with_no_repeat(tmp_path):
    class Paged:
        def call(self, routing, verb, cursor):
            numbers = range(cursor["row"], min(cursor["row"] + host.PAGE, host.PAGE + 5))
            rows = [{"request_id": str(number)} for number in numbers]
            return {"rows": rows, "decisions": "", "cursor": {"row": numbers.stop}, "running": True}

    run = Run(tmp_path)
    path = run.router / "routing-1" / launch.MIRROR
    path.parent.mkdir(parents=True)
    path.write_text('{"request_id": "0"}\n{"request_id": "1')
    assert Mirror(run, "routing-1", {"row": 0}).update(Paged())
    assert [int(row["request_id"]) for row in records.fetch(str(path))] == list(range(host.PAGE + 5))
