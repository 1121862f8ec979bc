"""report.html, in a browser with no network."""

import pytest
from msgspec.structs import replace

from hotshape.commands.report import write_report
from hotshape.records.result import Status
from hotshape.records.trial import Drift, Outcome, Trial
from tests.report import made_up
from tests.report.made_up import candidate, row, save, table


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    rows = [
        row(100, 100.0, 50.0, calls=10, trials=3, failures={"crashed": 1}),
        row(900, 30.0, 10.0, calls=10),
        row(2000, 60.0, calls=10),
        row(
            300, None, calls=10, estimated_us=10.0, status=Status.UNSUPPORTED, reason="it has an odd epilogue"
        ),
    ]
    trials = [
        Trial(rows[0].key, candidate(64), Outcome.CRASHED, reason="an illegal address"),
        Trial(rows[0].key, candidate(128), Outcome.OK, 50.0, 100.0, cost_s=1.0),
    ]
    result = table(rows, drift=(Drift(rows[0].key, "cuda:0", 100.0, 140.0, {"throttling": "power cap"}),))
    folder = save(tmp_path_factory.mktemp("page") / "tuned", result, trials)
    return folder, result, write_report(folder).pages[0]


def labels(page):
    return [int(text.split()[1].partition("x")[0]) for text in page.locator("td.label").all_inner_texts()]


def test_the_page_has_the_figures_the_winners_and_what_was_left(mixed, visit):
    folder, result, path = mixed
    page = visit(path)
    top = page.inner_text("header")
    assert page.inner_text("header .speedup") == f"{2000 / 1300:.3f}×"
    assert "95% interval {:.3f} to {:.3f}".format(*result.speedup_ci) in top
    assert page.inner_text("header .saved") == "700 µs"
    assert page.inner_text(".deploy code") == f"hotshape run {folder.name} -- python serve.py"
    assert "5.0% of the time is estimated" in top
    assert page.locator("figure svg").count() == 3
    assert "1 unsupported, with 5.0% of the time: it has an odd epilogue" in page.inner_text(".untuned")
    for words in ("cublaslt: 130100", "sm_mhz: 1500 to 1800", "100.0 → 140.0 µs throttling=power cap"):
        assert words in page.inner_text(".conditions")

    page.click("tr.row")
    details = page.inner_text("tr.details")
    for words in ("tile_m=128", "heuristic: cublaslt id=21", "25.0% of the tolerance", "an illegal address"):
        assert words in details
    assert f"hotshape verify {folder.name} --problem={result.problems[0].key}" in details


def test_the_table_sorts_and_filters_and_a_point_leads_to_its_row(mixed, visit):
    page = visit(mixed[2])
    assert labels(page) == [100, 2000, 900, 300]
    page.click("[data-field=speedup]")
    assert labels(page) == [900, 100, 2000, 300]
    page.click("[data-field=speedup]")
    assert labels(page) == [2000, 100, 900, 300]
    page.click("[data-field=label]")
    assert labels(page) == [100, 300, 900, 2000]
    page.select_option("select", "improved")
    assert labels(page) == [100, 900]
    page.fill("input", "ILLEGAL")
    assert labels(page) == [100]
    page.locator("svg a", has_text="2000x16").dispatch_event("click")
    assert page.inner_text("[aria-expanded=true]") == "TN 2000x16x512 bf16"


CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((c) => (c / 255) ** 2.2)
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0) + 0.05;
  const page = light(getComputedStyle(document.body).backgroundColor);
  const inks = [...document.querySelectorAll("svg text, p, td, dt, figcaption")]
    .map((node) => light(getComputedStyle(node)[node.tagName === "text" ? "fill" : "color"]));
  return [page, Math.min(...inks.map((ink) => Math.max(ink / page, page / ink)))];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_reads_on_a_narrow_screen_in_light_and_dark(mixed, visit, scheme):
    page = visit(mixed[2], color_scheme=scheme, viewport={"width": 360, "height": 700})
    page.click("tr.row")
    lightness, least_contrast = page.evaluate(CONTRAST)
    assert (lightness > 0.5) == (scheme == "light")
    assert least_contrast >= 4.5
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.eval_on_selector(".scroll", "box => box.scrollWidth <= box.clientWidth")


def test_of_many_problems_only_those_in_view_become_rows(tmp_path, visit):
    result, trials = made_up.crowd(250, 2)
    other = replace(table([row(100, 10.0)]), devices=(replace(made_up.GPU, model="Other GPU"),))
    page = visit(write_report(save(tmp_path, replace(result, other_models=(other,)), trials)).pages[0])
    first, second = page.locator("article").all()
    assert (first.locator("tr.row").count(), second.locator("tr.row").count()) == (50, 1)
    assert "Nothing to deploy" in second.inner_text()
    first.locator(".more").click()
    assert first.locator("[role=status]").inner_text() == "Showing 200 of 250."
    lightest = min(result.problems, key=lambda each: each.share)
    first.locator("input").fill(lightest.key)
    assert first.locator("td.label").all_inner_texts() == [lightest.label]


def test_kernel_tune_writes_a_page_with_each_parameters_effect(kernel_output, visit):
    page = visit(kernel_output / "twice" / "report.html")
    assert page.locator(".effects h3").all_inner_texts() == ["US"]
    assert {"20", "400"} <= set(page.locator(".effects svg text").all_text_contents())
    assert page.inner_text(".deploy code") == f"hotshape kernel export {kernel_output.name} -o include/tuned"
