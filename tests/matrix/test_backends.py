"""The resolver, and the backends that it gives a cell: research, the tool loop and the bridge."""

import json

import pytest

from benchgate.errors import BadInput
from benchgate.matrix.terms import MatrixTerms
from benchgate.meter.pricing import Usage
from benchgate.profiles import bridge as bridges
from benchgate.runs import approval
from benchgate.simulator.replies import ScriptedAnswer
from support.bench import router_config
from support.matrices import prompt_of
from support.peers import Reply

PI = {"backend": "bridge", "profile": {"harness": "pi", "provider": "zai", "model": "glm"}}
NO_ROUTER = {"endpoint": None, "routing": None, "routes": None, "prices": None}
CHAT = "/v1/chat/completions"


def after_smoke(reply, path):
    return lambda asked: reply if asked.path == path and "France" not in str(asked.raw) else None


def test_the_resolver(matrix, searcher, bridge):
    cells = {
        "plain": {},
        "tools": {"search": "exa"},
        "research": {"backend": "Research", "search": "exa"},
        **{word: {"backend": "research", "search": word} for word in ("off", "none", "default")},
        "cli": PI,
    }
    plan = matrix.spec(cells=cells, search=searcher.spec, bridge={"max_turn_usd": 0.1}).plan()
    seats = MatrixTerms.of(plan).seats
    assert [(seat.backend, seat.search) for seat in seats.values()] == [
        *[("router", None), ("router-tools", "exa"), ("research", "exa")],
        *[("research", None)] * 3,
        ("bridge", None),
    ]
    assert all(
        seat.digest == seat.profile.digest and seat.digest[:19] in str(plan.rows) for seat in seats.values()
    )
    assert not searcher.seen and not bridge.seen and not matrix.models.bodies
    assert bridge.bearer not in plan.model_dump_json() and searcher.bearer not in plan.model_dump_json()


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ({"backend": "ruoter"}, "line .*no such backend. Did you mean `router`"),
        ({"route": "strnog"}, "Did you mean `strong`"),
        ({"search": "exa"}, "BitRouter has no search route"),
        ({"backend": "router-tools"}, "needs a `search`"),
        ({"profile": {"harness": "opencode"}}, "backend: bridge"),
        ({"profile": {"model": "gpt"}}, "route of its own"),
        ({"profile": {"hooks": {"stop": 1}}}, "cannot carry the profile's `hooks`"),
        ({"profile": {"temprature": 1}}, "Did you mean `temperature`"),
        ({"backend": "bridge"}, "needs `harness` and `provider` and `model`"),
        (PI | {"profile": PI["profile"] | {"retry": True}}, "cannot carry the profile's `retry`"),
        (PI, "no price: zai:glm"),
        (
            {"backend": "sandbox", "profile": {"harness": "codex", "seed": 1}},
            "cannot carry the profile's `seed`",
        ),
    ],
)
def test_a_cell_that_cannot_run_exactly_is_refused_at_the_plan(matrix, bridge, cell, said):
    with pytest.raises(BadInput, match=said):
        matrix.spec(cells={"it": cell}).plan()


def test_a_seed_that_translation_would_drop_is_refused(matrix):
    def plan(*protocols):
        (matrix.folder / "router.json").write_text(json.dumps(router_config(matrix.models.url, protocols)))
        routing = {"config": "router.json", "template": False}
        return matrix.spec(endpoint="simulated", routing=routing, profile={"seed": 1}).plan()

    assert plan("messages", "chat_completions").trials
    with pytest.raises(BadInput, match="would drop the profile's `seed`"):
        plan("messages")


def test_a_real_service_beside_simulated_models_is_not_called_simulated_money(matrix, searcher):
    plan = matrix.spec(endpoint="simulated", cells={"it": {"search": "exa"}}, search=searcher.spec).plan()
    assert "simulated money" not in str(plan.rows) and "real money" in plan.warnings[0]


def test_the_search_arm_and_the_control_differ_only_by_the_evidence(matrix, searcher):
    (path := matrix.folder / "long.jsonl").write_text(
        json.dumps({"question": f"What is 1 plus 2? {'Well? ' * 60}\nA second line.", "answer": 3})
    )
    cells = {"control": {"backend": "research"}, "exa": {"backend": "research", "search": "exa"}}
    assert not matrix.spec(benchmarks=str(path), cells=cells, search=searcher.spec, concurrency=1).go()

    control, searching = matrix.models.asked
    evidence = prompt_of(searching).removeprefix(prompt_of(control))
    searching["messages"][-1]["content"] = prompt_of(searching).removesuffix(evidence)
    assert searching == control and "tools" not in control and "Commit to one" in str(control["messages"][0])
    assert [f"[{n}] Title {n}" in evidence for n in range(1, 7)] == [True] * 5 + [False]
    assert [len(page) for page in evidence.split("\n") if page.startswith("Page at")] == [2500] * 3
    search = searcher.to("/search")[-1]
    assert search.query == {"provider": "exa"} and search.body["count"] == 5
    assert search.body["query"] == prompt_of(control)[:300]
    fetch = searcher.to("/search/mcp")[-1]
    assert (fetch.query, fetch.body["method"], fetch.body["params"]["name"]) == (
        search.query,
        "tools/call",
        "web_fetch",
    )

    plain, researched = matrix.shots
    assert plain.profile.digest == researched.profile.digest
    turn = next(call for call in matrix.calls if call.session == researched.id)
    assert researched.cost == turn.cost + 5_000 + 3 * 1_000
    report = matrix.report
    assert (report["routes"][1]["cost"]["usd"], report["spend"]["search_usd"]) == (
        researched.cost / 1e6,
        0.008,
    )
    assert len(searcher.seen) == sum(call.entry == "search" for call in matrix.calls)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply({}, 500), "SearchError"),
        (Reply(b"<html>"), "SearchError"),
        (Reply({"data": [{"url": "u"}], "provider": "other"}), "SearchError"),
        (Reply({"data": []}), "NoEvidence"),
    ],
)
def test_a_failed_search_is_an_error_and_never_a_silent_control(matrix, searcher, reply, error):
    searcher.script = after_smoke(reply, "/search")
    matrix.spec(1, cells={"exa": {"backend": "research", "search": "exa"}}, search=searcher.spec).go()
    assert [shot.error for shot in matrix.shots] == [error] and not matrix.models.asked


def test_a_page_that_fails_leaves_its_snippet(matrix, searcher):
    searcher.script = lambda asked: Reply({}, 403) if b"pages.invalid/2" in asked.raw else None
    assert not matrix.spec(
        1, cells={"exa": {"backend": "research", "search": "exa"}}, search=searcher.spec
    ).go()
    (shot,) = matrix.shots
    assert shot.reward == 1 and "Snippet 2\n\n[3]" in shot.messages[1]["content"] and shot.cost is None


@pytest.mark.parametrize(("backend", "path"), [("router", "/search"), ("research", "/search/mcp")])
def test_the_smoke_tries_the_search_service(matrix, searcher, backend, path):
    searcher.script = lambda asked: Reply({}, 404) if asked.path == path else None
    halt = matrix.spec(cells={"exa": {"backend": backend, "search": "exa"}}, search=searcher.spec).go()
    assert halt.cause == "smoke" and "status 404" in str(halt) and not matrix.models.bodies


@pytest.mark.parametrize(("max_turns", "error", "turns"), [(None, None, 4), (2, "OutOfTurns", 2)])
def test_the_tool_loop_searches_until_the_model_answers(matrix, searcher, max_turns, error, turns):
    wishes = [("web_search", {"query": "sums"}), ("web_search", {"q": 1}), ("web_search", {"query": "more"})]

    def model(body):
        done = sum(message["role"] == "tool" for message in body["messages"])
        return ScriptedAnswer("large", Usage(input=100, output=10), tool=wishes[done]) if done < 3 else None

    matrix.models.override = model
    matrix.spec(
        1, cells={"it": {"search": "exa", "profile": {"max_turns": max_turns}}}, search=searcher.spec
    ).go()
    (shot,) = matrix.shots
    assert (shot.error, len(matrix.models.asked)) == (error, turns)
    results = [message["content"] for message in shot.messages if message["role"] == "tool"]
    assert (
        "[6] Title 6" in results[0]
        and "[7]" not in results[0]
        and shot.tools == matrix.models.asked[0]["tools"]
    )
    if not error:
        assert "The one tool is" in results[1] and shot.reward == 1 and shot.usage.output > 30
        assert [(a.body["provider"], a.body["query"]) for a in searcher.to("/search")[-2:]] == [
            ("exa", "sums"),
            ("exa", "more"),
        ]


@pytest.fixture
def bridged(matrix, bridge, monkeypatch):
    monkeypatch.setattr(bridges, "BACKOFF_SECONDS", 0)
    bridge.answer = lambda body: "FINAL ANSWER: 8001"
    return matrix.spec(1, **NO_ROUTER, cells={"pi": PI}, bridge={"max_turn_usd": 0.01})


@pytest.mark.parametrize("name", ["URL", "BEARER"])
def test_the_bridge_takes_either_spelling_and_says_what_is_missing(bridged, bridge, monkeypatch, name):
    monkeypatch.setenv(f"BRIDGE_{name}", bridge.url if name == "URL" else bridge.bearer)
    monkeypatch.delenv(f"CLI_BRIDGE_{name}")
    assert not bridged.go()
    monkeypatch.delenv(f"BRIDGE_{name}")
    with pytest.raises(BadInput, match=f"Export CLI_BRIDGE_{name} or BRIDGE_{name}"):
        bridged.plan()


def test_a_bridge_turn_survives_drops_as_one_call(bridged, bridge):
    def drop(asked):
        if asked.path == CHAT and len(bridge.to(CHAT)) in (2, 3):
            reply = bridge.reply(asked)
            reply.cut_at = reply.body.index(b"\n\n") + 12
            return reply
        return None

    bridge.script = drop
    assert not bridged.go()
    (shot,), tries = bridged.shots, bridge.to(CHAT)[1:]
    assert (shot.reward, shot.cost, shot.usage, shot.served) == (1, 2000, Usage(input=100, output=20), "glm")
    assert [asked.headers.get("last-event-id") for asked in tries] == [None, "1", "2"]
    assert len({asked.raw for asked in tries}) == 1 and len(bridge.runs) == len(bridged.calls) == 2
    body = tries[0].body
    assert (body["model"], body["stream"], body["execution"]["kind"]) == ("pi/zai/glm", True, "host")
    assert [message["role"] for message in body["messages"]] == ["user"]
    assert body["agent_profile"] == shot.profile.canonical()
    assert body["run_id"] == tries[0].headers["x-run-id"] == bridged.calls[-1].id
    assert (
        bridged.report["routes"][0]["cost"] | {"kind": "billed", "usd": 0.002}
        == bridged.report["routes"][0]["cost"]
    )


def test_a_bridge_turn_that_keeps_dropping_is_cancelled_and_unknown(bridged, bridge):
    def drop(asked):
        if asked.path == CHAT and b"France" not in asked.raw:
            reply = bridge.reply(asked)
            return Reply(reply.body, headers=reply.headers, cut_at=3)
        return None

    bridge.script = drop
    bridged.go()
    call = bridged.calls[-1]
    assert (bridged.shots[0].error, call.kind, call.committed) == ("BridgeError", "unknown", 10_000)
    assert len(bridge.to(CHAT)) == 1 + 4 and bridge.to(f"/v1/runs/{call.id}/cancel")


def receipt(**changes):
    return lambda chunks: [
        *chunks[:-1],
        {"profile_materialization": chunks[-1]["profile_materialization"] | changes},
    ]


def usage(**report):
    return lambda chunks: [*chunks, {"usage": report}]


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda chunks: chunks[:-1], "no `profile_materialization`"),
        (receipt(effectiveProfileDigest="sha256:0"), "effectiveProfileDigest"),
        (receipt(model="pi/zai/other"), "pi/zai/other"),
        (receipt(unsupported=["instructions"]), "unsupported"),
        (receipt(reasoningEffort={"requested": None, "applied": "high"}), "reasoning effort"),
        (usage(cost=1), "cost_known"),
        (usage(cost_known=True, cost=1, cost_provenance="catalog-estimate"), "no receipt"),
        (lambda chunks: [*chunks, {"error": {"message": "The CLI died"}}], "The CLI died"),
    ],
)
def test_a_bridge_that_does_not_prove_its_turn_fails(bridged, bridge, edit, said):
    bridge.edit = edit
    assert said in str(bridged.go()) and not bridged.shots


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (
            lambda reply: Reply(reply.body.replace(b"id: 2", b"id: 3"), headers=reply.headers),
            "where 2 was due",
        ),
        (lambda reply: Reply(reply.body), "does not name our run"),
    ],
)
def test_a_stream_with_a_gap_or_of_another_run_fails(bridged, bridge, damage, said):
    bridge.script = lambda asked: damage(bridge.reply(asked)) if asked.path == CHAT else None
    assert said in str(bridged.go()) and bridged.calls[0].kind == "unknown"


@pytest.mark.parametrize(
    ("path", "reply", "said"),
    [
        ("/", Reply({"capabilities": {}}), "does not offer cli-bridge.profile-materialization.v2"),
        ("/", Reply({}, 401), "rejected our bearer"),
        ("/v1/capabilities", Reply({}, 404), "no route for `pi/zai/glm`"),
        ("/health", Reply({"admission": {"active": 2, "maxActive": 2}}), "is full"),
    ],
)
def test_a_bridge_that_is_not_ready_is_sent_nothing(bridged, bridge, path, reply, said):
    bridge.script = lambda asked: reply if asked.path == path else None
    assert said in str(bridged.go()) and not bridge.runs and not bridged.calls


@pytest.mark.parametrize(
    ("last", "kind", "cost"),
    [
        ({"cost_known": True, "cost": 0.001}, "billed", 3000),
        ({"cost_known": True, "cost": 0.005, "cost_scope": "total"}, "billed", 5000),
        ({"cost_known": False}, "computed", 100 * 2 + 20 * 10),
    ],
)
def test_a_bridges_cost(matrix, bridge, last, kind, cost):
    bridge.edit = usage(**last, cost_provenance="billing-receipt")
    prices = {"pi/zai/glm": {"input": 2, "output": 10}}
    assert not matrix.spec(1, **NO_ROUTER | {"prices": prices}, cells={"pi": PI}).go()
    assert (matrix.calls[-1].kind, matrix.calls[-1].cost) == (kind, cost) and not matrix.plan().warnings


def test_a_bridge_turn_beyond_its_reservation_is_recorded_and_stops_the_run(bridged, bridge):
    bridge.usage["cost"] = 0.02
    assert bridged.go().cause == "ceiling" and [call.cost for call in bridged.calls] == [20_000]


def test_a_resume_plan_keeps_the_rows_of_the_bridge_and_the_search_service(matrix, bridge, searcher):
    matrix.spec(
        cells={"tools": {"search": "exa"}, "cli": PI}, search=searcher.spec, bridge={"max_turn_usd": 0.1}
    )
    matrix.run.update(state="stopped", spec=str(matrix.path))
    approval.claim(matrix.run, matrix.plan(), flow_run="first", approver="test")
    assert {"Bridge", "Search"} <= {row.label for row in matrix.rest().rows}
