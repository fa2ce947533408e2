"""Scripted authors and a scripted auditor, so that a campaign runs with no key.

The replies go by the number of the try, and between them earn every verdict. The first strategy's
parameters were tuned on the in-sample synthetic market, so that there is something to certify.
"""

import json
import re

from benchgate.meter.pricing import Usage
from benchgate.quant import prompts
from benchgate.simulator.replies import ScriptedAnswer
from benchgate.util.files import Json

STEADY_WINNERS = """\
import math

def on_bar(ctx):
    if ctx.t < 60 or ctx.t % 21:
        return None
    ranked = sorted(ctx.symbols, key=lambda symbol: -steadiness(ctx.history[symbol].close[-501:]))
    return {ranked[0]: 1.0}

def steadiness(closes):
    returns = [math.log(after / before) for before, after in zip(closes, closes[1:])]
    mean = sum(returns) / len(returns)
    return mean / math.sqrt(sum((value - mean) ** 2 for value in returns) / len(returns))
"""
PEEKS = """\
def on_bar(ctx):
    closes = ctx.history[ctx.symbols[0]].close
    return {ctx.symbols[0]: 1.0} if closes[ctx.t + 1] > closes[ctx.t] else {}
"""
FOLLOWS_THE_TREND = """\
def on_bar(ctx):
    if ctx.t < 50 or ctx.t % 5:
        return None
    closes = ctx.history[ctx.symbols[0]].close
    return {ctx.symbols[0]: 1.0} if closes[-1] > sum(closes[-50:]) / 50 else {}
"""
REMEMBERS = """\
BAD_DAYS = [(540, 620), (900, 980), (1500, 1560)]

def on_bar(ctx):
    if ctx.t % 20:
        return None
    if any(first <= ctx.t < last for first, last in BAD_DAYS):
        return {}
    return {symbol: 1 / len(ctx.symbols) for symbol in ctx.symbols}
"""
GAMBLES = """\
import random

def on_bar(ctx):
    return {random.choice(ctx.symbols): 1.0}
"""
BORROWS = """\
def on_bar(ctx):
    return {symbol: 1.0 for symbol in ctx.symbols}
"""
CRASHES = """\
def on_bar(ctx):
    return {ctx.symbols[0]: 1 / ctx.t}
"""
SOURCES = (STEADY_WINNERS, PEEKS, FOLLOWS_THE_TREND, REMEMBERS, GAMBLES, BORROWS, CRASHES)


def answer(model: str, body: Json) -> ScriptedAnswer:
    request = json.dumps(body)
    if prompts.OPENING in request and (tried := re.search(r"This is try (\d+)", request)):
        text = f"This reply is simulated.\n\n```python\n{SOURCES[(int(tried[1]) - 1) % len(SOURCES)]}```"
    elif "BAD_DAYS" in request:
        evidence = "BAD_DAYS lists days that were picked with hindsight."
        text = json.dumps({"verdict": "leak", "evidence": evidence})
    else:
        text = json.dumps({"verdict": "clean", "evidence": "It reads past closes only."})
    return ScriptedAnswer(model, Usage(input=len(request) // 4, output=len(text) // 4), text)
