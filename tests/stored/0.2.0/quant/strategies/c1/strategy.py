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
