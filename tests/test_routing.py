"""Routing configs, read without a router. tests/conformance holds the same against the real one."""

import pytest
import yaml

from benchgate.errors import BadInput
from benchgate.router import config, probe, reach, template
from benchgate.spec import Template
from support.bench import router_config
from support.configs import git_daemon, lock, repository

BASE = router_config("http://127.0.0.1:1")


@pytest.fixture
def load(tmp_path):
    def read(main, policy=None):
        (tmp_path / "bitrouter.yaml").write_text(main if isinstance(main, str) else yaml.safe_dump(main))
        if policy:
            (tmp_path / "policy-lock.yaml").write_text(yaml.safe_dump(policy))
        return config.load(tmp_path / "bitrouter.yaml")

    return read


def names(loaded, entry):
    return [target.name for target in reach.of_config(loaded, entry).targets]


def test_the_august_template_reaches_three_models_and_names_a_login(shared):
    loaded = config.load(shared / "router-configs/auto-router/bitrouter.yaml")
    found = {
        target.name: target.credential for target in reach.of_config(loaded, "bitrouter/auto:cost").targets
    }
    assert found == {
        "openai-codex:gpt-5.6-sol": "login:openai-codex",
        "bitrouter:moonshotai/kimi-k3": "ambient:BITROUTER_API_KEY",
        "bitrouter:deepseek/deepseek-v4-pro": "ambient:BITROUTER_API_KEY",
    }
    assert loaded.has_catalog


def test_side_calls_and_policy_tables_are_reachable_too(load):
    main = BASE | {"presets": {"p": {"model": "simulated:small", "policy": "auto"}}}
    judge = {"decision_model": {"model": "judge", "api_key_env": "JUDGE_KEY"}}
    assert names(load(main | judge, lock({"t": "simulated:small"})), "@p") == [
        "simulated:small",
        "decision-model:judge",
    ]
    for feature in (
        {"server_tools": {"advisor": True}},
        {"policy_table": {"tiers": {"t": "simulated:large"}}},
    ):
        assert names(load(main | feature), "@p") == ["simulated:small", "simulated:large"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("input_micro_usd_per_token", "input_micro_usd_per_tokn", "Did you mean `input_micro_usd_per_token`"),
        ("provider: simulated", "provider: simulatd", "Did you mean `simulated`"),
        ("chat_completions", "chat_completion", "is not a protocol"),
        ("model: small-first", "model: small-frist", "Did you mean `small-first`"),
        ("model: small-first", "model: '@thrifty'", "leads back to itself"),
        ("model: small-first", "policy: missing", "not in the lock"),
        ("presets:", "shadow_traffic: {}\npresets:", "a feature that benchgate does not understand"),
        ("http://127.0.0.1:1", "${UNSET_BASE}", "UNSET_BASE is not set"),
    ],
)
def test_what_the_binary_lets_pass_stops_the_plan(load, old, new, said):
    with pytest.raises(BadInput, match=said):
        names(load(yaml.safe_dump(BASE).replace(old, new)), "@thrifty")


def test_a_config_is_classed_by_meaning_with_its_lock(load):
    policy = lock({"strong": "simulated:large"})
    official = load(BASE, policy)
    cases = [
        (load("# reformatted\n" + yaml.safe_dump(BASE, default_flow_style=True)), "official unchanged"),
        (
            load(
                BASE
                | {"server": {"listen": "127.0.0.1:2", "skip_auth": False}, "database": {"url": "sqlite://x"}}
            ),
            "deployment patch",
        ),
        (load(BASE, lock({"strong": "simulated:small"})), "derived"),
        (config.Config(main={"providers": BASE["providers"]}), "custom"),
    ]
    assert [template.classify(candidate, official)[0] for candidate, _ in cases] == [
        kind for _, kind in cases
    ]
    assert template.classify(cases[2][0], official)[1] == [
        'lock.policies.auto.tiers.strong.model: "simulated:large" -> "simulated:small"'
    ]


def test_the_template_comes_from_the_binarys_own_revision_and_is_cached(tmp_path):
    folder, name = tmp_path / "repo", "templates/auto-router/bitrouter.yaml"
    repository(folder, {"README": "no template yet"}, "v1")
    commit = repository(folder, {name: "release: two\n"}, "v2")
    repository(folder, {name: "release: newer\n"}, "v3")
    with git_daemon(tmp_path) as url:
        mirror = Template(repo=f"{url}/repo")
        assert template.fetch(mirror, "2", commit).path.read_text() == "release: two\n"
        branch = template.fetch(
            Template(repo=f"{url}/repo", ref="main", path="templates/auto-router"), "2", commit
        )
        assert branch.path.read_text() == "release: newer\n" and not branch.official
        with pytest.raises(BadInput, match=r"has no templates/auto-router/bitrouter\.yaml"):
            template.fetch(mirror, "1", None)
    cached = template.fetch(mirror, "2", commit)
    assert cached.official and commit[:12] in cached.origin
    cached.path.write_text("tampered: true\n")
    with pytest.raises(BadInput, match="Cannot fetch"):
        template.fetch(mirror, "2", commit)


@pytest.mark.parametrize(
    ("url", "scope", "sources", "has_key", "said"),
    [
        ("http://router.example", "public", ["203.0.113.7/32"], True, "no TLS"),
        ("https://router.example", "public", [], True, "Restrict its sources"),
        ("https://router.example", "public", ["0.0.0.0/0"], True, "too wide"),
        ("http://router.internal", "private", [], False, "needs inbound authentication"),
    ],
)
def test_an_exposed_endpoint_is_refused_before_anything_is_sent(url, scope, sources, has_key, said):
    with pytest.raises(BadInput, match=said):
        probe.check_exposure(url, scope, sources, has_key)


def test_a_remote_router_must_refuse_a_request_with_no_key(provider):
    with pytest.raises(BadInput, match="did not refuse a request that had no key"):
        probe.health(provider.url, "env:PROVIDER_KEY", remote=True)
    assert not provider.seen
