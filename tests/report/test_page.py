import copy
import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from jaxscale.report import fit_text, page
from jaxscale.report.charts import style

EXAMPLE = Path(__file__).parents[2] / "data/oneflow-bert-base.csv"
MARKUP = "</script><img src=x>{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if program is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Open a file offline. The test fails on any console message, error or further request."""
    context, trouble = browser.new_context(offline=True), []

    def open_file(path):
        tab = context.new_page()
        tab.on("console", lambda message: trouble.append(message.text))
        tab.on("pageerror", trouble.append)
        tab.on("request", lambda sent: sent.url == path.as_uri() or trouble.append(sent.url))
        tab.goto(path.as_uri())
        return tab

    yield open_file
    context.close()
    assert trouble == []


def test_the_slider_shows_what_predict_gives(cli, visit, tmp_path):
    report, fit = tmp_path / "report.html", tmp_path / "fit.json"
    assert cli("fit", EXAMPLE, "--params", "110M", "--out", fit, "--report", report).code == 0
    tab = visit(report)
    seen = {}
    for key in ["Home", *["ArrowRight"] * int(tab.get_attribute("#devices", "max"))]:
        tab.press("#devices", key)
        devices = tab.inner_text("[data-shows=devices]").split()[0]
        seen[devices] = tab.locator("output").all_inner_texts()
    assert {"1", "48", "256"} <= set(seen)
    for row in cli("predict", fit, "--devices", ",".join(seen), "--json").json["predictions"]:
        throughput, interval, efficiency = seen[str(row["devices"])]
        assert (throughput, interval) == (fit_text.rate(row), fit_text.interval(row))
        assert efficiency.startswith(f"{row['efficiency']:.0%} (")

    assert tab.locator("h2").all_inner_texts() == [
        *("Charts", "Try a size", "Figures", "Findings", "Assumptions"),
        *("The next run to make", "The rows used", "The command that made this"),
    ]
    assert tab.locator("svg").count() == 3
    assert tab.locator("table").last.locator("tbody tr").count() == 20


def test_a_plan_suits_a_phone_the_dark_and_print(result, visit, tmp_path):
    document = copy.deepcopy(result("plan").to_dict())
    document["best"]["offer"] = document["fit"]["runs"][0]["source"] = MARKUP
    document["fit"]["curve"][-1]["unit"] = MARKUP
    page.save(document, tmp_path / "plan.html", f"jaxscale plan {MARKUP} {'x' * 300}")
    tab = visit(tmp_path / "plan.html")
    assert tab.locator("img").count() == 0
    for place in (".answer", "pre", "svg", "section:has-text('The rows used') td", "output"):
        assert MARKUP[:12] in tab.locator(place).first.text_content()

    tab.set_viewport_size({"width": 360, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360

    def brightness(selector, colour):
        value = tab.locator(selector).first.evaluate(f"node => getComputedStyle(node).{colour}")
        return sum(map(int, re.findall(r"\d+", value)[:3])) / 765

    tab.emulate_media(color_scheme="dark")
    assert brightness("body", "backgroundColor") < 0.2 < 0.8 < brightness("svg text", "fill")
    assert brightness("svg g > g > path", "fill") < 0.2
    tab.emulate_media(media="print")
    assert brightness("svg text", "fill") < 0.2 < 0.8 < brightness("body", "backgroundColor")
    assert not tab.is_visible("#devices")


def test_a_plans_slider_moves_along_its_deadlines(result, visit, tmp_path):
    document = result("plan").to_dict()
    document["warnings"].append("Run `jaxscale fit <b>`.")
    page.save(document, tmp_path / "plan.html", "jaxscale plan")
    tab = visit(tmp_path / "plan.html")
    assert "`" not in tab.inner_text("body") and tab.inner_text("code") == "jaxscale fit <b>"
    assert tab.inner_text("[data-shows=hardware]").startswith(f"{document['best']['nodes']} node")
    tab.press("#deadline", "Home")
    soonest = min(document["frontier"], key=lambda one: one["time_at_confidence"])
    assert tab.inner_text("[data-shows=hardware]").startswith(f"{soonest['nodes']} node")


def test_dark_mode_knows_the_charts_colours():
    sheet = (Path(page.__file__).parent / "templates/report.css").read_text()
    for name in ("INK", "GREY", "FAINT", "PAPER", "BLUE"):
        assert f'"{name.lower()}": "{getattr(style, name)}"' in sheet


@pytest.mark.parametrize("name", ["readme", "two rows", "slower", "collectives", "plan"])
def test_the_answer_is_three_sentences(result, name, monkeypatch):
    monkeypatch.setattr(page.blocks, "charts", lambda _: [])  # slow, and test_charts draws these
    answer = page._page(result(name).to_dict()).answer
    assert len(answer) == len(re.findall(r"\.(?: |$)", " ".join(answer))) == 3


def test_a_huge_fit_makes_a_page_under_two_megabytes(result, tmp_path):
    document = result("profile").to_dict()
    document["runs"] = [
        run | {"source": "<" * 300, "throughput": run["throughput"] + k, "efficiency": k / 150}
        for k in range(143)
        for run in document["runs"]
    ]
    document["warnings"] = [f"file {number} was odd" for number in range(50_000)]
    page.save(document, tmp_path / "big.html", "jaxscale fit" + " 'a.log'" * 100_000)
    assert (tmp_path / "big.html").stat().st_size < 2e6
    assert "1,000 of the 100,100 runs" in (tmp_path / "big.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["two rows", "critical batch", "schedule"])
def test_a_notebook_gets_charts_and_nothing_that_reaches_outside(result, name):
    html = result(name)._repr_html_()
    assert "<svg" in html and "<script" not in html and "http" not in html
    (sheet,) = re.findall(r"(?s)<style.*?\*/(.*?)</style>", html)
    selectors = [one for rule in re.findall(r"([^{}]+)\{", sheet) for one in rule.split(",")]
    assert all(selector.strip().startswith(".jaxscale") for selector in selectors)


def test_one_recorded_run_has_a_page(recorded):
    html = recorded._repr_html_()
    assert "Straggler" in html and html.count("<svg") == 2
