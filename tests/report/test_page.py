"""report.html, in a browser with no network."""

import re

import pytest
from msgspec.structs import replace

from hotshape.commands.report import write_report
from hotshape.engine.measure.statistics import compare
from hotshape.records.problem import Origin, Problem
from hotshape.records.proof import ProvenGain
from hotshape.records.result import Status, TokenRange
from hotshape.records.space import Candidate
from hotshape.records.subject import EngineOperation, Gemm, KernelCase, Opaque, ServingLayer
from hotshape.records.trial import Drift, Outcome, Trial
from hotshape.report.page import opening
from tests.report import made_up
from tests.report.made_up import candidate, row, row_of, save, table


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    rows = [
        row(100, 100.0, 50.0, calls=10, trials=3, failures={"crashed": 1}),
        row(900, 30.0, 10.0, calls=10, scratch=227 * 2**20),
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


def test_reasons_that_differ_only_in_a_figure_are_told_once_by_the_heaviest(tmp_path, visit):
    rows = [
        row(100, 10.0, reason="it takes 1.02 times the least time"),
        row(200, 60.0, reason="it takes 1.05 times the least time"),
        row(300, 30.0, reason="it is as fast as any"),
    ]
    page = visit(write_report(save(tmp_path, table(rows))).pages[0])
    assert page.locator(".untuned p").all_inner_texts() == [
        f"2 default kept, with 70.0% of the time. The heaviest, {rows[1].label}: {rows[1].reason}",
        f"1 default kept, with 30.0% of the time. {rows[2].label}: {rows[2].reason}",
    ]


def test_the_page_has_the_figures_the_winners_and_what_was_left(mixed, visit):
    folder, result, path = mixed
    page = visit(path)
    top = page.inner_text("header")
    assert page.inner_text(".speedup .figure") == f"{2000 / 1300:.3f}×"
    assert "95% interval {:.3f} to {:.3f}".format(*result.speedup_ci) in top
    assert page.inner_text(".saved .figure") == "700 µs"
    assert page.inner_text(".deploy code") == f"hotshape run {folder.name} -- python serve.py"
    assert "5.0% of the time is estimated" in top
    assert "Put your own command in place of" in top
    assert "227 MiB" in page.inner_text("header .scratch")
    assert "the program" not in page.inner_text("article").lower()  # a log tells nothing of it
    assert page.locator("figure svg").count() == 3
    kept, unsupported = (each for each in result.problems if not each.winner)
    assert page.locator(".untuned p").all_inner_texts() == [
        f"1 default kept, with 30.0% of the time. {kept.label}: no candidate was shown to be faster",
        f"1 unsupported, with 5.0% of the time. {unsupported.label}: it has an odd epilogue",
    ]
    for words in ("cublaslt: 130100", "sm_mhz: 1500 to 1800", "100.0 → 140.0 µs throttling=power cap"):
        assert words in page.inner_text(".conditions")

    page.click("tr.row")
    details = page.inner_text("tr.details")
    for words in ("tile_m=128", "heuristic: cublaslt id=21", "25.0% of the tolerance", "an illegal address"):
        assert words in details
    assert f"hotshape verify {folder.name} --problem={result.problems[0].key}" in details


def test_each_kind_of_subject_is_told_in_its_own_terms(tmp_path, visit):
    span = TokenRange(axis="n", low=1, high=8, measured=(1, 8))
    rows = [row_of(made_up.grouped(8), 90.0, 45.0, token_range=span), row_of(made_up.launch(), 10.0)]
    page = visit(write_report(save(tmp_path / "tuned", table(rows))).pages[0])
    checks = page.inner_text(".conditions")
    assert "for grouped GEMMs: exact probes on six" in checks and "for Triton kernels: comparison" in checks
    assert "exact probes and random inputs" not in checks
    page.click("tr.row")
    assert "rows from 1 to 8" in page.inner_text("tr.details")


def test_launches_are_found_by_type_and_shape_and_fit_a_phone(tmp_path, visit):
    def attention(keys, dtype):
        arguments = {"q": f"{dtype}[16,{keys},128]", "cache": "int32[131072,8,128]"}
        return replace(made_up.launch(), kernel="_fwd_kernel_stage1_of_paged_attention", arguments=arguments)

    types = {100: "float16", 200: "bfloat16", 300: "float8_e4m3fn"}
    rows = [row(400, 1.0), *(row_of(attention(keys, dtype), 1e3 - keys) for keys, dtype in types.items())]
    page = visit(write_report(save(tmp_path, table(rows))).pages[0], viewport={"width": 390, "height": 800})
    assert page.eval_on_selector(".problems .scroll", "box => box.scrollWidth <= box.clientWidth")
    bars = page.locator("figure svg").first.locator("text", has_text="_fwd").all_text_contents()
    assert len(set(bars)) == 3
    assert "without a timing" not in page.inner_text(".overview")
    for words, found in {
        "f16": ["100"], "float16": ["100"], "bf16": ["200", "400"], "fp8": ["300"], "e4m3": ["300"],
        "f32": [], "16x200": ["200"],
    }.items():  # fmt: skip
        page.fill("input", words)
        assert re.findall(r"\d00", " ".join(page.locator("td.label").all_inner_texts())) == found, words


def test_each_config_in_a_rows_details_says_whose_it_is(tmp_path, visit):
    configs = ({"num_warps": warps} for warps in (2, 4, 8))
    layer = EngineOperation("vllm", "0.11", "3.6.0", ServingLayer(8, 2, 64, 64), 16, "H100.json", *configs)
    rows = [row_of(layer, 9.0), row_of(made_up.launch({"BLOCK": "16"}), 3.0)]
    page = visit(write_report(save(tmp_path, table(rows))).pages[0])
    for each in page.locator("tr.row").all():
        each.click()
    details = page.inner_text(".problems tbody")
    for words in ("Engine's config\nnum_warps=2\n", "file\nnum_warps=8\n", "Autotuner's choice\nBLOCK=16\n"):
        assert words in details
    assert "None" not in details


def proved(result, *rounds, per_step=True):
    proof = ProvenGain(winners=result.winners_digest, comparison=compare(rounds), per_step=per_step)
    return replace(result, proof=proof)


def test_with_a_profile_the_page_opens_with_the_program(tmp_path, visit):
    won = row(100, 100.0, 50.0, calls=10, scratch=227 * 2**20)
    won = replace(
        won,
        subject=Gemm(won.gemm.problem, Origin(workspace_bytes=2**25)),
        winner=replace(won.winner, other_regimes={"sustained": 1.9}),
    )
    rows = [won, row(200, 50.0, calls=10), row(300, 10.0, calls=10, status=Status.OUT_OF_BUDGET)]
    result = table(rows, profile=made_up.profile(rows, idle_us=1000.0, flash_fwd=2000.0, add=400.0))
    result = proved(result, (5000.0, 4600.0), (5010.0, 4605.0), (4990.0, 4595.0))
    page = visit(write_report(save(tmp_path / "tuned", result)).pages[0])
    assert page.title() == "hotshape: tuned: 3 GEMMs in bf16 on Made-up GPU"
    figures = [f"{5000 / 4600:.3f}×", f"{5000 / 4500:.3f}×", f"{1600 / 1100:.3f}×", "227 MiB", "1 of 3"]
    assert page.locator(".headline .figure").all_inner_texts() == figures
    assert page.locator(".portion b").all_inner_texts() == ["25.0%", "12.5%", "2.5%", "50.0%", "10.0%"]
    assert page.inner_text(".portion.tuned span") == "GEMMs with a winner"
    assert "idles 20.0%" in page.inner_text(".gpu-time")
    assert page.inner_text("td.scratch") == "227 MiB"
    page.click("tr.row")
    for words in ("memory\n227 MiB", "workspace\n32 MiB", "1.900× running alone for long"):
        assert words in page.inner_text("tr.details")


def test_only_a_gain_beyond_noise_with_the_present_winners_is_called_proved():
    result = table([row(100, 100.0, 50.0)])
    noisy = next(opening.cards(proved(result, (100.0, 90.0), (100.0, 101.0), per_step=False)))
    assert noisy.heading == "Measured on the program"
    assert "no difference beyond noise. A whole run, start-up included" in noisy.note
    clear = proved(result, (100.0, 90.0), (100.0, 90.1))
    assert next(opening.cards(clear)).heading == "Proved on the program"
    retuned = replace(clear, problems=(row(200, 100.0, 50.0),))
    assert next(opening.cards(retuned)).heading == "Speed-up of these GEMMs"


def test_the_filter_knows_types_and_statuses_and_holds_after_back_and_on_paper(tmp_path, visit):
    types = {100: "f16", 200: "bf16", 300: "f8e4m3", 400: "f32", 500: "tf32"}
    rows = [row(Problem.of(m, 8, 64, dtype), 1e3 - m, 9.0 * (m < 300)) for m, dtype in types.items()]
    page = visit(write_report(save(tmp_path, table(rows))).pages[0], viewport={"width": 700, "height": 900})
    for words, found in {
        "f16": [100], "FP16": [100], "fp8": [300], "f32": [400], "f64": [], "improved": [100, 200],
        "default kept": [300, 400, 500], "bf16 tile_m=128": [200], "200x8": [200], "00": [], "[": [],
    }.items():  # fmt: skip
        page.fill("input", words)
        assert labels(page) == found, words
    page.fill("input", "bf16")
    page.select_option("select", "improved")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("[role=status]:has-text('Filtered')")
    assert (page.input_value("input"), labels(page)) == ("bf16", [200])

    assert page.locator(".problems th:visible").count() == 6
    page.emulate_media(media="print")
    assert page.locator(".problems th:visible").count() == 9
    assert page.inner_text("caption:visible") == "Showing 1 of 1. Filtered from 5 by “bf16” and “improved”."
    assert page.eval_on_selector(".legend i", "dot => getComputedStyle(dot).printColorAdjust") == "exact"


def test_a_comparison_on_a_phone_shows_its_verdict_and_says_what_it_leaves_out(tmp_path, visit):
    old = save(tmp_path / "old", table([row(m, 10.0) for m in range(1, 46)]))
    others = [
        replace(row(1, 1.0), key=str(each), subject=each) for each in (Opaque(), KernelCase("k", {}, {}))
    ]
    new = save(tmp_path / "new", table([*(row(m, 20.0) for m in range(2, 47)), *others]))
    page = visit(write_report(new, against=old).pages[0], viewport={"width": 360, "height": 640})
    verdict = page.locator(".verdict")
    assert "REGRESSION" in verdict.inner_text()
    assert verdict.bounding_box()["y"] < 320
    assert page.eval_on_selector(".comparison .scroll", "box => box.scrollWidth <= box.clientWidth")
    for words in ("40 most notable of 44", "Only here: TN 46x16x512 bf16;", "Only there: TN 1x16x512 bf16."):
        assert words in page.inner_text(".comparison")


def test_every_value_of_a_parameter_is_named_in_full(tmp_path, visit):
    case = replace(row(100, 100.0), subject=KernelCase("scan", {}, {}))
    loads = ["BLOCK_LOAD_DIRECT", "BLOCK_LOAD_WARP_TRANSPOSE", "BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED"]
    candidates = (Candidate.of("kernel", {"load": loads[ipt % 3], "ipt": ipt}) for ipt in range(7, 23))
    trials = [Trial(case.key, each, Outcome.OK, 120.0, 100.0) for each in candidates]
    page = visit(write_report(save(tmp_path, table([case]), trials)).pages[0])
    assert {*loads, *map(str, range(7, 23))} <= set(page.locator(".effects svg text").all_text_contents())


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
    assert "None" not in page.inner_text(".conditions")
    assert {"20", "400"} <= set(page.locator(".effects svg text").all_text_contents())
    assert page.inner_text(".deploy code") == f"hotshape kernel export {kernel_output.name} -o include/tuned"
