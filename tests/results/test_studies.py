"""A thirtieth of each study of `make verdicts`, which is enough to catch a method that has broken."""

import importlib

import pytest

from support.bench import ROOT

SHARE = 1 / 30


def is_near(figure):
    """So few runs leave a rate good to a few points, and a mean cost to about a tenth."""
    is_rate = figure.form.endswith("%}")
    most = None if figure.at_most is None else figure.at_most + (0.04 if is_rate else 0.15 * figure.at_most)
    return (most is None or figure.value <= most) and figure.value >= (figure.at_least or 0.15) - 0.15


@pytest.mark.parametrize("name", ["decisions", "settle", "alarms"])
def test_each_figure_is_near_its_target(shared, monkeypatch, name):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    figures = [
        figure
        for study in importlib.import_module(name).STUDIES
        for figure in study(shared / "rewards", SHARE)
    ]
    assert len(figures) > 5 and [figure.row for figure in figures if not is_near(figure)] == []
