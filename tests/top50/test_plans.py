"""Top50 before its container: the choices, the plan, the engine and the meter."""

import json
import re
from contextlib import closing

import httpx
import pytest

from benchgate.errors import BadInput, GuardStop
from benchgate.halt import Halt
from benchgate.meter import ledger
from benchgate.operations.specs import load
from benchgate.router.terms import Api
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.session.execution import Execution
from benchgate.top50 import checkout, endpoint, engine, execute, images, planning, simulated
from benchgate.top50.events import ImageReady
from benchgate.top50.terms import Top50Terms
from benchgate.util import files
from support import documented, top50
from support.bench import ROOT, texts
from support.top50 import CALL, KEY, ONE_CALL, PRICE


def plan(site, **changes):
    return planning.plan(load(site.spec(**changes)))


def test_the_digest_is_the_same_wherever_the_checkout_lies(site):
    before = plan(site).digest
    moved = site.checkout.rename(site.folder / "elsewhere")
    assert plan(site, checkout=str(moved)).digest == before


def test_the_choices_are_asked_together_and_hold_no_secret_or_counter(tmp_path):
    (path := tmp_path / "spec.yaml").write_text("workload: top50\ngenerations: 20\n")
    with pytest.raises(BadInput) as refusal:
        load(path)
    asked = re.findall(r"- (\w+) is missing", str(refusal.value))
    assert asked == ["checkout", "model", "endpoint", "intent"]
    assert "unknown key `generations`" in str(refusal.value)


def test_the_spec_in_the_docs_loads_and_every_key_is_there(tmp_path):
    page = documented.topic("top50")
    (path := tmp_path / "spec.yaml").write_text(re.findall(r"```ya?ml\n(.*?)```", page, re.DOTALL)[0])
    assert [key for key in type(load(path)).model_fields if f"`{key}" not in page] == []


def test_the_plan_shows_the_contract_and_its_worst_case_is_the_ceiling(site):
    before = files.tree_digest(site.folder / site.checkout.name)
    made = plan(site, endpoint={"api_base": f"{site.model_url}/tenant-4711/v1", "key": "env:GATEWAY_KEY"})
    rows = texts(made)
    assert made.budget.ceiling == 508 * ONE_CALL and rows["Worst case"].startswith("$61.94: 508 generations")
    assert re.findall(r"\d[\d,]*", rows["Counters"]) == ["8", "50", "10", "12", "24", "10", "10,000", "2"]
    assert (rows["Version"], rows["Target ref"]) == ("v0.6.0 (latest version: v0.6.0)", "v0.6.0")
    assert rows["Output"] == str(site.checkout / "out/large-1/submission.json")
    assert rows["Image"].startswith(f"Pull {site.published}:v0.6.0") and "Keep it here" in rows["Upload goal"]
    assert "tenant-4711" not in str(made.rows) and KEY not in str(made.as_json())
    assert planning.plan(load(site.path)).digest == made.digest
    assert files.tree_digest(site.checkout) == before and not (site.checkout / "out").exists()


def test_the_worst_case_follows_the_checkouts_own_limits(site):
    episode = {"model_generations": 20, "shell_actions": 12, "pred_calls": 24, "solve_calls": 10}
    limits = {
        "shortlist_size": 50,
        "triage": {"model_generations": 8},
        "episode": episode | {"max_output_chars": 10_000, "submit_attempts": 2},
        "inference_parameters": {"max_tokens": 8192},
    }
    (path := site.checkout / "benchmark/top50_budget.py").write_text(
        f"benchmark_parameters = lambda: {limits}"
    )
    assert plan(site).budget.ceiling == 1008 * ONE_CALL
    path.write_text("benchmark_parameters = dict")
    with pytest.raises(BadInput, match="worst case is unknown"):
        plan(site)


@pytest.mark.parametrize(
    ("page", "state"),
    [(b"v0.7.0\n", "mismatch"), (None, "unverified"), (b"<html>v0.6.0", "unverified"), (b"", "unverified")],
)
def test_only_a_mismatch_stops_an_official_run_and_silence_is_never_a_match(site, page, state):
    site.upstream.pages["/VERSION"] = page
    made = plan(site, intent="official")
    assert made.notes.version["state"] == state
    if state == "mismatch":
        with pytest.raises(GuardStop, match="outdated"):
            made.refuse_if_failing()
        (private := plan(site)).refuse_if_failing()
        assert "outdated" in private.warnings[-1]
    else:
        made.refuse_if_failing()
        assert "unverified" in texts(made)["Version"] and "unverified" in made.warnings[0]


def test_an_upstream_that_is_down_is_unverified(site):
    site.upstream.__exit__()
    assert checkout.version("v0.6.0").state == "unverified"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"image": "build"}, "image:"),
        ({"image": "problem-reductions-runner:v0.6.0"}, "image:"),
        ({"model": "@strong", "prices": {"@strong": PRICE}}, "the validator refuses the id openai/@strong"),
        ({"endpoint": "simulated"}, "simulated"),
    ],
)
def test_an_official_run_that_could_never_be_uploaded_is_stopped_before_it_is_paid_for(site, changes, reason):
    with pytest.raises(GuardStop, match=reason):
        plan(site, intent="official", **changes).refuse_if_failing()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"checkout": "."}, "not a checkout of the benchmark"),
        ({"prices": None}, "no price: large"),
        ({"prices": None, "limits": {"requests": 600, "tokens": 10**8}}, "ceiling_usd is missing"),
        ({"ceiling_usd": 0.05}, "below the"),
        ({"image": "missing:1"}, "has no image missing:1"),
        ({"stamp": "../up"}, "expected a folder name"),
        ({"model": "a\nFAKE=1"}, "no spaces"),
        ({"endpoint": "standard"}, "starts with its provider"),
        ({"endpoint": "standard", "model": "gemini/large"}, "cannot relay `gemini`.*`metering: direct`"),
        ({"endpoint": "standard", "model": "xai/large"}, "XAI_API_KEY is not set"),
        ({"endpoint": {"provider": "standard", "key": KEY}}, "never hold it"),
        ({"endpoint": {"api_base": "http://127.0.0.1:9/openai"}}, "ends in /v1"),
        (
            {"endpoint": {"api_base": "http://127.0.0.1:9/v1", "records": "x.db"}},
            "`records` is for a BitRouter",
        ),
        ({"routing": {"declared": ["large"]}}, "`routing` is for a BitRouter"),
        ({"metering": "direct"}, "loopback address means the container"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(site, monkeypatch, changes, cause):
    monkeypatch.delenv("XAI_API_KEY", raising=False)
    with pytest.raises(BadInput, match=cause) as refusal:
        plan(site, **changes)
    assert KEY not in str(refusal.value)


def test_a_provider_that_the_meter_cannot_relay_runs_direct_with_its_disclosure(site, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    made = plan(site, endpoint="standard", model="gemini/large", metering="direct")
    assert "NOT enforced" in texts(made)["Ceiling"] and made.warnings[0].startswith("Direct metering")
    assert Top50Terms.of(made).upstream.key == "env:GEMINI_API_KEY"


def test_a_running_bitrouter_is_planned_by_its_dearest_path_and_a_gateway_is_not_taken_for_one(site):
    routing, prices = {"declared": ["a:large", "b:large"]}, {"large": PRICE}
    made = plan(site, model="bitrouter/auto", endpoint=site.model_url, routing=routing, prices=prices)
    assert texts(made)["Model"] == "openai/bitrouter/auto, sent as bitrouter/auto"
    assert made.budget.ceiling == 508 * 2 * ONE_CALL
    with pytest.raises(BadInput, match="give its address as `api_base`"):
        plan(site, endpoint=site.model_url)


def test_podman_pulls_through_the_checkouts_makefile_which_says_docker(site, program):
    said = site.folder / "podman.log"
    program("podman", f'echo "$*" >> {said}; echo "{site.published}@sha256:1"')
    made, run = plan(site, engine="podman", meter={"listen": "127.0.0.1"}), Run(site.output / "one")
    with closing(Execution(approval.claim(run, made, flow_run="1", approver="test"))) as execution:
        images.get(execute.prepare(execution))
    assert (
        f"pull {site.published}:v0.6.0" in said.read_text() and run.events.last(ImageReady).origin == "pulled"
    )


def test_a_stamp_is_never_used_twice(site):
    terms = Top50Terms.of(plan(site, stamp="monday"))
    with execute.stamp_taken(terms):
        pass
    with pytest.raises(Halt, match="never overwritten"), execute.stamp_taken(terms):
        pass
    with pytest.raises(BadInput, match="never overwritten"):
        plan(site, stamp="monday")
    assert terms.submission.parent.is_dir()


def test_podman_is_used_when_docker_does_not_answer_with_the_flags_that_it_needs(
    tmp_path, program, monkeypatch
):
    monkeypatch.setattr("sys.platform", "linux")
    program("docker", "echo no daemon >&2; exit 1")
    program("podman", "echo 'rootless: true'")
    program("getenforce", "echo Permissive")
    program("pasta", "")
    found = engine.detect(None, None)
    argv = engine.command(found, Run(tmp_path), tmp_path / "env", 4000)
    assert argv[0] == "podman" and {"--userns=keep-id", "--user=0:0", "--network=pasta:-T,4000"} <= set(argv)
    assert engine.output_flags(found, tmp_path / "s")[1] == f"--volume={tmp_path}/s:/out/s:z"

    program("podman", "echo 'rootless: false'")
    program("getenforce", "echo Disabled")
    found = engine.detect(None, None)
    assert (found.flags, found.relabel, found.listen) == ([], False, None)

    program("podman", "exit 125")
    with pytest.raises(BadInput, match=r"`docker info` fails \(no daemon\) and `podman info` fails"):
        engine.detect(None, None)


def test_an_engine_on_another_machine_is_refused(program, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "tcp://elsewhere.invalid:2376")
    with pytest.raises(BadInput, match="another machine"):
        engine.detect(None, None)


def test_a_tag_does_not_make_an_image_the_published_one(program):
    program("docker", "echo 'elsewhere/runner@sha256:1 '")
    docker = engine.detect("docker", None)
    assert not engine.came_from_registry(docker, "host:5000/runner:v1")
    program("docker", "echo 'host:5000/runner@sha256:1 '")
    assert engine.came_from_registry(docker, "host:5000/runner:v1")


def test_a_standard_provider_gets_its_key_in_its_own_header_and_the_runner_only_a_token(site, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with top50.Model() as model:
        provider = endpoint.Known(model.url, "ANTHROPIC_API_KEY", ("messages",))
        monkeypatch.setitem(endpoint.PROVIDERS, "anthropic", provider)
        made = plan(site, endpoint="standard", model="anthropic/large", meter={"listen": "127.0.0.1"})
        run = Run(site.output / "one")
        execution = Execution(approval.claim(run, made, flow_run="1", approver="test"))
        session = execute.prepare(execution)
        try:
            with execute.connection(session, Top50Terms.of(made), "run") as (api_base, token, _):
                body = {"model": "large", "max_tokens": 8192, "messages": [{"role": "user", "content": "hi"}]}
                reply = httpx.post(
                    f"{api_base}/v1/messages", json=body, headers={"x-api-key": token}, trust_env=False
                )
        finally:
            execution.close()
    assert reply.status_code == 200 and token != KEY and model.seen[0][1]["x-api-key"] == KEY
    assert [call.cost for call in ledger.read(run.ledger)] == [CALL] and not session.stop_signal.halt


def test_the_simulated_model_freezes_fifty_rules_and_then_claims_nothing():
    messages = [{"role": "system", "content": f"rule inventory: {json.dumps([f'r{n}' for n in range(60)])}"}]

    def command(messages):
        return simulated.answer("any", {"messages": messages}).tool[1]["command"]

    assert len(json.loads(command(messages).split("'")[1])) == 50
    assert command([*messages, {"role": "assistant"}]) == "commit-top50 shortlist.json"
    assert command([{"role": "user", "content": "Investigate"}]).startswith("echo COMPLETE_TASK")


def test_a_plan_that_stored_its_endpoint_as_a_router_still_matches_todays():
    stored = Top50Terms.of(approval.latest_plan(Run(ROOT / "tests/stored/0.2.0/top50")))

    routers = endpoint.upgraded(stored).routers

    assert (routers.kind, routers.url, routers.routings) == (None, None, {})
    assert routers.routes[0].api == Api(
        kind="compatible", name="endpoint", url="http://127.0.0.1:33801", key="env:GATEWAY_KEY"
    )
