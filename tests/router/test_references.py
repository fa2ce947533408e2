"""What a config withholds: no value of a variable, and no text that may hold a key."""

import json
import os

import pytest
import yaml

from benchgate.audit import checks
from benchgate.errors import BadInput, NotApproved
from benchgate.lifecycle import resume_plan
from benchgate.operations import sources
from benchgate.router import config, credentials, reach
from benchgate.router.spec import Endpoint
from benchgate.router.terms import Routing
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.util import secrets, trees
from benchgate.util.yaml_edit import without_comments
from support.bench import router_config

KEY = "Zq8/planted+key/7Hx"
PLAIN_KEY = "Zq8plantedkey7Hx"
BASE = router_config("http://127.0.0.1:1")
LOCAL = Endpoint(launch="local")


def mcp(**transport):
    kind = "http" if "url" in transport else "stdio"
    return {"mcp_servers": {"search": {"name": "search", "transport": {"type": kind, **transport}}}}


def provider(**settings):
    return {"providers": {"simulated": settings}}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", KEY)

    def read(change, endpoint=LOCAL):
        (tmp_path / "bitrouter.yaml").write_text(yaml.safe_dump(trees.merge(BASE, change)))
        return config.load(tmp_path / "bitrouter.yaml", credentials.lookup(endpoint))

    return read


def as_the_router_reads(loaded, tmp_path):
    """Substitute in the text, and then parse, as BitRouter does."""
    routing = Routing(origin="the test", path=str(tmp_path / "bitrouter.yaml"), config=loaded)
    credentials.grant_locally(routing, [], LOCAL)
    env = credentials.for_launch(routing) | {"HOME": "/the/routers/own"}
    text = loaded.texts()[config.CONFIG_NAME]
    return yaml.safe_load(secrets.VARIABLE.sub(lambda variable: env.get(variable[1], variable[2]), text))


REFERENCES = [
    mcp(url="https://search.example.com/mcp?apiKey=${SEARCH_API_KEY}"),
    mcp(url="https://search.example.com/${SEARCH_API_KEY}/mcp"),
    mcp(command="${SERVER:-npx}", args=["--key", "${SEARCH_API_KEY}", "--token=${SEARCH_API_KEY}"]),
    provider(api_base="https://api.example.com/${SEARCH_API_KEY}/v1"),
    provider(api_base="https://api.example.com/v1?key=${SEARCH_API_KEY}"),
    {"presets": {"strong": {"system_prompt": "Search with: ${SEARCH_API_KEY}"}}},
    {
        "plugins": {
            "bitrouter-telemetry": {"otel": {"endpoint": "https://otel.example.com/${SEARCH_API_KEY}"}}
        }
    },
]
LITERALS = [
    mcp(url=f"https://search.example.com/mcp?apiKey={KEY}"),
    mcp(url=f"https://search.example.com/mcp?x={KEY}&y=${{SEARCH_API_KEY}}"),
    mcp(url=f"https://search.example.com/s/{KEY}/mcp"),
    mcp(url=f"https://{PLAIN_KEY}@search.example.com/mcp"),
    mcp(url=f"${{SEARCH_URL:-https://search.example.com/mcp?x={KEY}}}"),
    mcp(command="npx", args=["-y", "@acme/search", KEY, 'a "quoted" \\ word: #1']),
    mcp(command="npx", args=[f"--token={KEY}"]),
    mcp(command=f"TOKEN={KEY} search"),
    {"agents": {"a": {"name": "a", "transport": {"type": "stdio", "command": "a", "args": [KEY]}}}},
    provider(api_base=f"https://api.example.com/v1?code={KEY}"),
    provider(api_key=f"${{UNSET_KEY:-{KEY}}}"),
    provider(headers={"X-Team": f"${{UNSET_TEAM:-{KEY}}}"}),
    provider(headers={"X-Team": {"default": KEY, "passthrough": True}}),
    provider(headers={"X-Team": f"{KEY} ${{SEARCH_API_KEY}}"}),
]


@pytest.mark.parametrize("change", REFERENCES + LITERALS)
def test_no_key_is_kept(load, change):
    loaded = load(change)
    kept = loaded.model_dump_json() + reach.of_config(loaded, "@strong").model_dump_json()
    assert "planted" not in kept


@pytest.mark.parametrize("change", REFERENCES)
def test_a_variable_stays_a_reference(load, change):
    assert "${SEARCH_API_KEY}" in json.dumps(load(change).main)


@pytest.mark.parametrize("change", REFERENCES + LITERALS)
def test_a_launched_router_reads_what_the_users_own_would(load, change, tmp_path):
    values = {"SEARCH_API_KEY": KEY, "PROVIDER_KEY": "sk-planted-provider-key-0123456789"}

    def filled(_, value):
        if not isinstance(value, str):
            return value
        return secrets.VARIABLE.sub(lambda variable: values.get(variable[1], variable[2]), value)

    assert as_the_router_reads(load(change), tmp_path) == trees.rewrite(trees.merge(BASE, change), filled)


def test_a_setting_that_is_a_number_stays_one(load, tmp_path, monkeypatch):
    monkeypatch.setenv("MOST", "4096")
    loaded = load({"presets": {"strong": {"params": {"max_tokens": "${MOST}"}}}})
    assert as_the_router_reads(loaded, tmp_path)["presets"]["strong"]["params"] == {"max_tokens": 4096}


OF_THIS_MACHINE = [
    mcp(command="node", args=["${HOME}/search/index.js", "${PROJECT_DIR}", "${HOME}"]),
    mcp(command="node", env={"PATH": "${PATH}:/opt/search", "NODE_ENV": "production"}),
    mcp(command="node", args=["--region", "${REGION}"]),
    {"skills": {"roots": ["${HOME}/skills"]}},
]


@pytest.mark.parametrize("change", OF_THIS_MACHINE)
def test_a_folder_or_a_word_is_no_secret_of_the_run(load, change, tmp_path, monkeypatch):
    monkeypatch.setenv("PROJECT_DIR", "/srv/project")
    monkeypatch.setenv("REGION", "eu-west-1")
    assert load(change).secret_variables == ["PROVIDER_KEY"]
    assert config.written_secrets(tmp_path / "bitrouter.yaml", os.environ.get) == {}


def test_the_users_home_is_no_term_and_is_not_the_launched_routers(load, tmp_path, monkeypatch):
    digests = set()
    for home in ("/home/laptop", "/home/ci"):
        monkeypatch.setenv("HOME", home)
        loaded = load(OF_THIS_MACHINE[3])
        digests.add(loaded.digest)
        assert as_the_router_reads(loaded, tmp_path)["skills"]["roots"] == [f"{home}/skills"]
    assert len(digests) == 1


def test_a_variable_in_a_models_name_is_followed(load, monkeypatch):
    monkeypatch.setenv("MODEL", "simulated:small")
    loaded = load({"presets": {"strong": {"model": "${MODEL}"}}})
    assert [target.name for target in reach.of_config(loaded, "@strong").targets] == ["simulated:small"]


def test_the_plan_has_only_the_host_of_a_url_in_a_variable(load, monkeypatch):
    monkeypatch.setenv("BASE", f"https://api.example.com:8443/{PLAIN_KEY}/v1")
    targets = reach.of_config(load(provider(api_base="${BASE}")), "@strong").targets
    assert [target.url for target in targets] == ["https://api.example.com:8443"]


def test_the_host_is_the_one_that_the_router_is_given(load, monkeypatch):
    monkeypatch.setenv("BASE", "https://mine.example.com")
    monkeypatch.setenv("OTHER", "https://theirs.example.com")
    loaded = load(
        provider(api_base="${BASE}/v1"), Endpoint(launch="local", credentials={"BASE": "env:OTHER"})
    )
    assert reach.of_config(loaded, "@strong").targets[0].url == "https://theirs.example.com"


@pytest.mark.parametrize(
    ("change", "is_covered"),
    [
        (provider(api_base="https://${VALUE}.example.com/v1"), True),
        (provider(api_base="https://api.example.com/${VALUE}/v1"), True),
        (mcp(url="https://${VALUE}.example.com/mcp"), True),
        ({"presets": {"strong": {"system_prompt": "${VALUE}"}}}, True),
        (mcp(url="https://search.example.com/mcp?apiKey=${VALUE}"), False),
        (mcp(command="npx", args=["--key", "${VALUE}"]), False),
        (provider(api_key="${VALUE}"), False),
    ],
)
def test_the_digest_covers_where_requests_go_and_no_rotated_key(load, monkeypatch, change, is_covered):
    digests = set()
    for value in ("first", "second"):
        monkeypatch.setenv("VALUE", value)
        digests.add(load(change).digest)
    assert (len(digests) == 2) == is_covered


def test_the_digest_covers_the_program_that_the_router_starts(load):
    assert load(mcp(command="npx", args=["one"])).digest != load(mcp(command="npx", args=["two"])).digest


def test_arguments_that_change_after_the_approval_start_nothing(load, tmp_path):
    approved = load(mcp(command="npx", args=["one"]))
    load(mcp(command="npx", args=["two"]))
    with pytest.raises(BadInput, match="changed after the plan was made"):
        as_the_router_reads(approved, tmp_path)


def test_a_launched_router_is_not_given_a_placeholder_for_an_address(load, tmp_path):
    with pytest.raises(BadInput, match="uses the variable UNSET_URL, which is not set"):
        as_the_router_reads(load(mcp(url="${UNSET_URL}")), tmp_path)


@pytest.mark.parametrize(
    ("url", "value", "is_secret"),
    [
        ("${VALUE}/v1", "https://api.example.com", False),
        ("${VALUE}", "https://api.example.com/v1", False),
        ("https://bedrock.${VALUE}.example.com/v1", "us-east-1", False),
        ("${VALUE}", f"https://api.example.com/{PLAIN_KEY}", True),
        ("https://api.example.com/v1?key=${VALUE}", "example", True),
        ("https://me:${VALUE}@api.example.com/v1", "example", True),
    ],
)
def test_a_variable_that_is_only_a_host_is_no_secret(load, monkeypatch, url, value, is_secret):
    monkeypatch.setenv("VALUE", value)
    assert ("VALUE" in load(provider(api_base=url)).secret_variables) == is_secret


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (REFERENCES[0], "`endpoint.credentials.SEARCH_API_KEY` must say where in AWS"),
        (
            provider(api_base="https://${SEARCH_API_KEY:-eu}.example.com"),
            "endpoint.credentials.SEARCH_API_KEY",
        ),
        (LITERALS[6], r"may be a key written in it, at .*transport.args\[0\]"),
    ],
)
def test_nothing_that_is_withheld_travels_to_aws(load, change, cause):
    with pytest.raises(BadInput, match=cause):
        credentials.grant_on_aws(Routing(origin="the test", config=load(change)), [], LOCAL)


def test_a_host_on_aws_keeps_a_variables_default(load):
    loaded = load(provider(api_base="https://api.${UNSET_REGION:-eu}.example.com/v1"))
    assert credentials.placeholders(loaded) == {"PROVIDER_KEY": "placeholder"}


@pytest.mark.parametrize(
    "text",
    [
        "# KEY\na: 1 # KEY\n#KEY",
        "a: 'x # y' # KEY\nb: [1, # KEY\n  2]\nc: http://h/#part",
        "a: | # KEY\n  # kept\n  text\n# KEY\nb: &x {c: 1} # KEY\nd: *x # KEY\n",
        "--- # KEY\na: # KEY\n  - b # KEY\n  # KEY\n  - plain\n    words\n... # KEY\n",
    ],
)
def test_a_copy_without_comments_means_the_same_on_the_same_lines(text):
    copy = without_comments(text)
    assert "KEY" not in copy
    assert (yaml.safe_load(copy), copy.count("\n")) == (yaml.safe_load(text), text.count("\n"))


@pytest.fixture
def stopped_by_an_earlier_release(bench, warmed, monkeypatch):
    """Its plan holds the variables' values and the arguments, as those of releases up to 0.3.1 do."""
    monkeypatch.setenv("BASE", bench.provider.url)
    monkeypatch.setenv("SEARCH", PLAIN_KEY)
    written = trees.merge(BASE, provider(api_base="${BASE}/v1") | mcp(command="npx", args=["@acme/search"]))
    written["mcp_servers"]["docs"] = {"transport": {"url": "http://127.0.0.1:1/${SEARCH}/mcp"}}
    bench.write("bitrouter.yaml", written)
    bench.spec(routing={"config": "bitrouter.yaml", "template": False})
    stored = bench.plan().as_json()
    del stored["terms"]["portable"]
    main = trees.merge(written, provider(api_base=f"{bench.provider.url}/v1"))
    main = trees.merge(
        main, {"mcp_servers": {"docs": {"transport": {"url": f"http://127.0.0.1:1/{PLAIN_KEY}/mcp"}}}}
    )
    stored["terms"]["routers"]["routings"]["routing-1"]["config"] = {"main": main, "lock": None}
    run = Run(bench.output / "earlier")
    run.update(state="stopped", version="0.3.1", spec=str(bench.path))
    approval.claim(run, Plan.model_validate(stored), flow_run="earlier", approver="the test")
    return run


def test_a_run_that_an_earlier_release_stopped_resumes(bench, stopped_by_an_earlier_release):
    last = resume_plan.unchanged(stopped_by_an_earlier_release, bench.plan())
    assert last.terms.portable is None


def test_a_run_of_an_earlier_release_does_not_resume_at_another_host(
    bench, stopped_by_an_earlier_release, monkeypatch
):
    monkeypatch.setenv("BASE", "http://127.0.0.1:2")
    with pytest.raises(NotApproved, match="api_base"):
        resume_plan.unchanged(stopped_by_an_earlier_release, bench.plan())


def test_the_audit_finds_the_key_that_an_earlier_release_stored(stopped_by_an_earlier_release):
    findings = checks.audit(stopped_by_an_earlier_release.folder, sources.of_run).findings
    assert [finding.file for finding in findings if finding.level == "own"] == ["approvals/earlier.json"]
