"""A guarded route is refused, or gets no cost verdict, where its trials must share a user of the router."""

import pytest

from benchgate.errors import BadInput
from benchgate.router import variants
from benchgate.router.config import Config
from support import played
from support.bench import router_config

pytestmark = pytest.mark.usefixtures("warmed")


def on_the_users_router(bench, cheap_requests=3, **changes):
    own = Config(main=router_config(bench.provider.url))
    guarded = variants.escalating(own, "@guarded", "simulated:small", "simulated:large", cheap_requests)
    guarded.write(bench.folder)
    routes = {"strong": "@strong", "guarded": "@guarded"}
    routing = {"config": "bitrouter.yaml", "template": False}
    bench.spec(played.TASKS[:3], intent="comparison", routes=routes, routing=routing, **changes)
    return bench.plan()


@pytest.mark.parametrize("repeats", [{"attempts": 2}, {"until": "settled"}])
def test_a_run_that_repeats_its_tasks_is_refused(bench, repeats):
    with pytest.raises(BadInput, match=r"guarded has a `progress_guard`.*launch: local"):
        on_the_users_router(bench, **repeats)


def test_a_guard_that_escalates_at_the_second_request_counts_right(bench):
    assert on_the_users_router(bench, cheap_requests=1, attempts=2).trials == 12


def test_one_attempt_gets_no_cost_verdict(bench):
    run = played.approve(bench, "run", on_the_users_router(bench))
    (pair,) = played.to_the_end(run, lambda route, task: 1)["comparisons"]
    assert pair["cost_verdict"] == "unknown"
    assert "in guarded, its `progress_guard` miscounts" in pair["cost_reason"]
