"""Plans that take their models from the real BitRouter's catalog."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
import yaml

from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput
from benchgate.meter.pricing import Usage
from benchgate.router import catalog, launch, template
from benchgate.router.config import Config
from benchgate.simulator import tasks
from benchgate.util import processes
from support.bench import texts
from support.metered import metered

OPUS, HAIKU, SOL = "anthropic:claude-opus-5", "anthropic:claude-haiku-4-5", "openai:gpt-5.6-sol"

pytestmark = pytest.mark.xdist_group("catalog")


@pytest.fixture(scope="module")
def by_recipe(bro, tmp_path_factory):
    """The config and lock that the recipe in our own error message makes. Nothing is ever sent to them."""
    folder = tmp_path_factory.mktemp("recipe")
    recipe = template.RECIPE.replace("PROVIDER:MODEL", OPUS, 1).replace("PROVIDER:MODEL", HAIKU)
    env = processes.QUIET | {"HOME": str(folder), "ANTHROPIC_API_KEY": "placeholder"}
    for line in re.findall(r"(?m)^  bro (.*)", recipe):
        subprocess.run([*bro.command, *shlex.split(line)], cwd=folder, env=env, check=True)
    return folder


@pytest.fixture
def initialised(bench, by_recipe, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "placeholder")
    shutil.copy(by_recipe / "policy-lock.yaml", bench.folder)
    return yaml.safe_load((by_recipe / "bitrouter.yaml").read_text()) | {
        "presets": {"strong": {"model": OPUS}}
    }


def test_the_config_of_bro_init_plans_with_no_price_typed(bench, bro, initialised):
    routes = {"wire": "@strong", "catalog": "anthropic/claude-opus-5", "small": HAIKU}
    bench.launched(initialised, intent="comparison", routes=routes, ceiling_usd=100, deviations="same-routes")
    plan = bench.plan()
    opus, _ = texts(plan)["Models"].splitlines()
    assert opus.startswith(f"{OPUS}: $5 in, $25 out, $0.5 cache read, $6.25 cache write per million tokens")
    assert f"from the catalog of BitRouter {bro.version}, dated" in opus and "1,000,000 context" in opus
    assert "ambient:ANTHROPIC_API_KEY to https://api.anthropic.com/v1" in texts(plan)["Sends"]
    assert plan.reachable == ["claude-haiku-4-5", "claude-opus-5"]
    assert not any("silent" in warning for warning in plan.warnings)


def test_a_missing_key_stops_the_plan(bench, initialised, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    bench.launched(initialised, ceiling_usd=100)
    with pytest.raises(BadInput, match=r"anthropic has no key\. Export ANTHROPIC_API_KEY"):
        bench.plan()


def test_a_fresh_policy_is_the_strong_model_under_another_name(bench, initialised):
    routes = {"strong": "@strong", "auto": "bitrouter/auto"}
    bench.launched(initialised, intent="comparison", routes=routes, ceiling_usd=100)
    with pytest.raises(BadInput, match=f"strong and auto can only pick {OPUS}, with the same settings"):
        bench.plan()
    lock = bench.folder / "policy-lock.yaml"
    lock.write_text(lock.read_text().replace("default_tier: strong", "default_tier: economy"))
    assert bench.plan().trials == 4


@pytest.mark.parametrize("model", [OPUS, SOL])
@pytest.mark.parametrize(("concurrency", "ceiling"), [(1, 25), (None, 60)])
def test_a_trial_run_with_real_limits_needs_a_small_ceiling(bench, model, concurrency, ceiling):
    config = bench.provider.pose("anthropic", "openai")
    options = {"concurrency": concurrency, "ceiling_usd": ceiling, "deviations": "same-routes"}
    bench.launched(
        config, chosen=tasks.TASKS, intent="comparison", routes={"a": model, "b": model}, **options
    )
    assert ceiling / 2 < bench.plan().notes.headroom_usd < ceiling


def test_restated_rates_keep_the_catalogs_tiers_and_limits(bench):
    prices = {"gpt-5.6-sol": {"input": 5, "output": 30}, SOL: {"max_output_tokens": 8_000}}
    bench.launched(bench.provider.pose("openai"), routes={"sol": SOL}, prices=prices, ceiling_usd=50)
    plan = bench.plan()
    reach = HarborTerms.of(plan).routers.route("sol").reach
    assert reach.charge(Usage(input=300_000, output=2_000), "openai/gpt-5.6-sol").cost == 3_090_000
    assert (reach.serving[0].context_tokens, reach.serving[0].max_output_tokens) == (1_000_000, 8_000)
    assert "from the spec, over the catalog" in texts(plan)["Models"]


def test_a_model_that_the_config_lists_keeps_the_catalogs_price_unless_it_gives_one(bench):
    config = bench.provider.pose("anthropic")
    own = {"input_micro_usd_per_token": 2, "output_micro_usd_per_token": 3}
    config["providers"]["anthropic"]["models"] = [
        {"id": "opus", "provider_model_id": "claude-opus-5"},
        {"id": "claude-haiku-4-5", "pricing": own},
    ]
    bench.launched(config, intent="comparison", routes={"a": "anthropic:opus", "b": HAIKU}, ceiling_usd=50)
    opus, haiku = texts(bench.plan())["Models"].splitlines()
    assert "$5 in, $25 out" in opus and "from the catalog" in opus
    assert "$2 in, $3 out per million tokens, from the routing config; limits of 200,000" in haiku


def test_the_live_router_reaches_just_what_the_catalog_says(bench):
    """Each spelling of a model, and a cascade over two providers, with no second approval."""
    config = bench.provider.pose("anthropic", "openrouter")
    names = [HAIKU, "anthropic:anthropic/claude-haiku-4.5", "anthropic/claude-haiku-4.5"]
    bench.launched(config, intent="comparison", routes={f"r{n}": name for n, name in enumerate(names)})
    with metered(bench) as live:
        assert all(live.post(route.name).is_success for route in live.routers.routes)
    assert not live.stop_signal.halt and {call.served for call in live.calls()} == {"claude-haiku-4-5"}
    assert [[target.name for target in route.reach.targets] for route in live.routers.routes] == [
        *[[HAIKU]] * 2,
        [HAIKU, "openrouter:anthropic/claude-haiku-4.5"],
    ]


def test_a_launched_router_waits_for_long_thinking(tmp_path):
    laid_over = launch.deployment(Config(main={}), tmp_path, "127.0.0.1:1", "sqlite://x")
    assert laid_over["upstream"]["timeouts"]["read_secs"] >= 900


def test_a_newer_catalog_that_the_users_router_fetched_wins(bro, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    newer = catalog._built_in(bro.command[0]) | {"as_of": "2099-01-01T00:00:00Z"}
    header = {"cache_version": 1, "source": "https://example.invalid/bitrouter/bitrouter/registry.json"}
    (folder := tmp_path / "bitrouter/registry-v1").mkdir(parents=True)
    (folder / "a.json").write_text(f"{json.dumps(header)}\n{json.dumps(newer)}")
    (folder / "torn.json").write_text(json.dumps(header) + "\n{")
    assert catalog.read(bro, None, refreshed=True).source.endswith("fetched, dated 2099-01-01")
    assert bro.version in catalog.read(bro, None, refreshed=False).source
