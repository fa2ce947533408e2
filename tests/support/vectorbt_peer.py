"""Run by vectorbt's own Python: the three baselines, from the bars alone, with none of benchgate's code."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import vectorbt as vbt

tables = {
    path.stem: pd.read_csv(path, index_col="Date", parse_dates=True) for path in Path(sys.argv[1]).iterdir()
}
opens, closes = (
    pd.DataFrame({name: tables[name][field] for name in sorted(tables)}) for field in ("Open", "Close")
)

held, even = closes * np.nan, closes * np.nan
held.iloc[0] = (closes.columns == "IDX").astype(float)
even.iloc[::21] = 1 / closes.shape[1]
rising = closes.rolling(20).mean() > closes.rolling(100).mean()
crossover = rising.div(rising.sum(axis=1).clip(lower=1), axis=0)
crossover[~rising.ne(rising.shift(fill_value=False)).any(axis=1)] = np.nan

figures = {}
for name, weights in {"buy-and-hold": held, "equal-weight": even, "sma-crossover": crossover}.items():
    portfolio = vbt.Portfolio.from_orders(
        closes,
        weights.shift(),
        size_type="targetpercent",
        price=opens,
        val_price=opens,
        fees=0.0010,
        slippage=0.0005,
        init_cash=1e6,
        cash_sharing=True,
        group_by=True,
        call_seq="auto",
        freq="1D",
    )
    figures[name] = {
        "sharpe": float(portfolio.sharpe_ratio(year_freq="252D")),
        "return": float(portfolio.total_return()),
        "drawdown": -float(portfolio.max_drawdown()),
    }
print(json.dumps(figures))
