"""Routing configs, read without a router. tests/conformance holds the same against the real one."""

import pytest
import yaml

from benchgate.errors import BadInput
from benchgate.halt import Halt
from benchgate.router import choices, config, hosts, probe, providers, reach, records, template
from benchgate.router.spec import Template
from benchgate.router.terms import Routers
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


def test_no_key_leaves_this_machine_before_approval(monkeypatch):
    sent = []

    def status(url, key=None):
        sent.append(key)
        return 200 if url.endswith("/health") else 401

    monkeypatch.setattr(probe, "_status", status)
    assert (
        probe.health("https://router.example", "env:PROVIDER_KEY", remote=True) == "healthy, asks for a key"
    )
    assert sent == [None, None]
    terms = Routers(
        kind="existing", url="https://router.example", key="env:PROVIDER_KEY", routings={}, routes=[]
    )
    with pytest.raises(Halt, match=r"Nothing was spent.*rejects the key at env:PROVIDER_KEY"):
        hosts.Running(terms).check()


@pytest.mark.parametrize(
    ("source", "local"),
    [
        ("/data/bitrouter.db", True),
        ("postgresql://u:p@127.0.0.1/db", True),
        ("postgresql:///db?host=/run/postgresql", True),
        ("postgresql://u:p@db.example/db", False),
        ("postgresql:///db?host=db.example", False),
    ],
)
def test_only_a_database_on_this_machine_is_read_before_approval(source, local):
    assert records.is_local(source) == local


def test_bitrouter_cloud_is_refused_by_name():
    with pytest.raises(BadInput, match=r"is BitRouter Cloud.*Use it as a provider"):
        probe.check_not_cloud("https://api.bitrouter.ai")


GUARD = {"escalation_tier": "economy", "max_episode_requests": 4}
ROUTE = {"semantic_route/v1|unknown|mechanical|normal": "economy"}


@pytest.mark.parametrize(
    ("policy", "main", "same", "said"),
    [
        ({}, {}, True, "every request takes its default tier"),
        ({"routes": ROUTE}, {}, True, "every request takes its default tier"),
        ({"routes": ROUTE}, {"decision_model": {"model": "judge"}}, False, None),
        ({"default_tier": "economy"}, {}, False, "every request takes its default tier"),
        ({"progress_guard": GUARD}, {}, False, "moves a session to the tier `economy`"),
        ({"optimization": {"active": {"experiment_id": "e"}}}, {}, False, "even when the policy is frozen"),
        ({"tiers": {"strong": {"model": "simulated:large", "effort": "low"}}}, {}, False, "its default tier"),
    ],
)
def test_a_policy_is_told_from_its_strong_model_by_what_it_can_pick(load, policy, main, same, said):
    locked = lock({"strong": "simulated:large", "economy": "simulated:small"})
    locked["policies"]["auto"] |= policy
    presets = BASE["presets"] | {"auto": {"model": "simulated:large", "policy": "auto"}}
    loaded = load(BASE | {"presets": presets} | main, locked)
    routes = {
        name: choices.of(loaded, f"@{name}", None, providers.resolved(loaded)) for name in ("strong", "auto")
    }
    assert bool(list(choices.problems(routes))) == same
    warnings = list(choices.warnings("auto", routes["auto"]))
    assert [said in warning for warning in warnings] == ([True] if said else [])


def test_a_preset_may_not_change_the_price(load):
    presets = {"fast": {"model": "simulated:large", "params": {"service_tier": "priority"}}}
    with pytest.raises(BadInput, match="`service_tier` in its `params`, which changes the price"):
        names(load(BASE | {"presets": presets}), "@fast")
