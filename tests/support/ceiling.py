"""The ceiling's property, held against what the provider itself billed, for any upstream."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from benchgate.meter import ledger
from support.metered import metered

MISHAPS = (None, None, None, "cut", "drop", "no_finish", "no_usage", "rate_limit", "overloaded")


def check(bench, provider, protocols, ceilings, *, models=(None,), mishaps=MISHAPS, examples=8):
    """Send bursts of calls to `today`. What is billed stays under what is booked, and the ceiling.

    `ceilings` are the least and the most to try, in micro-dollars.
    """
    call = st.tuples(
        st.sampled_from(protocols),
        st.sampled_from(models),
        st.integers(1, 4_000),
        st.booleans(),
        st.sampled_from(mishaps),
    )
    outcomes = set()

    @given(st.integers(*ceilings), st.lists(call, min_size=6, max_size=16))
    @settings(max_examples=examples, phases=[Phase.generate], suppress_health_check=[HealthCheck.too_slow])
    def holds(ceiling, calls):
        provider.recover()
        provider.charges.clear()
        for number, (*_, mishap) in enumerate(calls):
            if mishap:
                provider.mishap(mishap, when=lambda body, number=number: f"Call {number}." in str(body))
        with metered(bench, ceiling) as live, ThreadPoolExecutor(4) as pool:

            def send(number):
                protocol, model, words, stream, _ = calls[number]
                body = {"stream": stream} | ({"model": model} if model else {})
                body["max_output_tokens" if protocol == "responses" else "max_tokens"] = 400
                with suppress(httpx.HTTPError):
                    live.post("today", protocol, f"Call {number}. " + "word " * words, **body)

            list(pool.map(send, range(len(calls))))
        booked = ledger.Totals.of(live.calls()).committed
        assert provider.tally <= booked <= ceiling
        outcomes.add(
            "stopped" if live.stop_signal.halt and live.stop_signal.halt.cause == "ceiling" else "fitted"
        )
        outcomes.add("billed" if provider.tally else "free")

    holds()
    assert {"stopped", "billed"} <= outcomes
