"""The HTML report in real Chromium."""

import pytest

from benchgate.report import render
from benchgate.results import summary
from benchgate.results.outcomes import Study
from support import jobs
from support.bench import cli
from support.priced import route

HOSTILE = '<img src=x onerror="window.hacked=1"></td><script>window.hacked=1</script>'


@pytest.fixture
def page_path(tmp_path):
    names = ["agree", HOSTILE, *(f"task-{n}" for n in range(10)), "zz-disagree"]
    first = jobs.job(tmp_path / "base", dict.fromkeys(names, 1), cost=1.0)
    second = jobs.job(tmp_path / "<b>other", dict.fromkeys(names, 1) | {"zz-disagree": 0}, cost=0.5)
    trajectory = second / "t12__0/agent/trajectory.json"
    trajectory.parent.mkdir()
    trajectory.write_text('{"steps": "the trajectory"}')
    assert cli("compare", first, second, "--output", tmp_path / "out").code == 0
    return tmp_path / "out/report.html"


def test_the_page_is_self_contained_sortable_and_keeps_text_as_text(browser, page_path):
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(page_path.as_uri())
    tasks = page.locator(".grid tbody td:first-child")

    assert requests == [page_path.as_uri()] and not errors and page.evaluate("window.hacked") is None
    assert "<b>other" in page.locator(".why").inner_text() and HOSTILE in tasks.all_inner_texts()
    assert page.locator("svg[role=img]").count() == 2
    assert tasks.first.inner_text() == "zz-disagree"
    page.get_by_role("button", name="Task").click()
    assert tasks.all_text_contents() == sorted(tasks.all_text_contents())
    page.locator("a.fail").click()
    assert "the trajectory" in page.content()


def test_the_page_suits_dark_mode_a_phone_and_print(browser, page_path):
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(page_path.as_uri())
    backgrounds = []
    for media, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
        page.emulate_media(media=media, color_scheme=scheme)
        backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert media == "print" or page.evaluate("document.documentElement.scrollWidth") <= 390
    assert backgrounds[0] == backgrounds[2] == "rgb(255, 255, 255)" != backgrounds[1]
    assert page.pdf().startswith(b"%PDF")


CLIPPED = """() => [...document.querySelectorAll("svg text")].filter(text => {
  const own = text.getBoundingClientRect(), chart = text.closest("svg").getBoundingClientRect();
  const touches = other => other !== text && other.getBoundingClientRect().top === own.top
    && other.getBoundingClientRect().left < own.right && own.left < other.getBoundingClientRect().right;
  return [...text.closest("svg").querySelectorAll("text")].some(touches)
    || text.textContent.includes("…") || own.left < chart.left - 1 || own.right > chart.right + 1
    || own.top < chart.top - 1 || own.bottom > chart.bottom + 1;
}).map(text => text.textContent)"""


@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize(
    "name", ["thrifty", "claude-code anthropic/claude-opus-5-20261101 reasoning_effort=high"]
)
def test_no_label_of_a_chart_is_clipped_or_runs_into_the_next(browser, tmp_path, name, width):
    study = Study("", [route("strong", tokens=0.001), route(name, "small", tokens=0.001)])
    for arm in study.arms:
        arm.traffic = {"requests": 1, "model_mix": {name: 1}}
    study.timeline = {name: [(0, 0), (60, 0.00025)]}
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto(render.write(study, summary.summarize(study), tmp_path).as_uri())
    assert page.locator("svg").count() == 4
    assert page.evaluate(CLIPPED) == []


@pytest.mark.parametrize("width", [390, 1280])
def test_the_next_step_is_on_the_first_screen(browser, page_path, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto(page_path.as_uri())
    assert page.locator(".facts dt").last.inner_text() == "Next"
    assert page.evaluate("document.querySelector('.facts').getBoundingClientRect().bottom") < 800
