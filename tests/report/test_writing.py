"""When report.html is written, what it survives, and the numbers behind its pictures."""

import json
import re

import pytest
from msgspec.structs import replace

from hotshape.commands.report import write_report
from hotshape.errors import InputError
from hotshape.records.result import Status
from hotshape.records.trial import Outcome, Trial
from hotshape.report.page import pictures, series, writing
from hotshape.store.result_files import write_results
from hotshape.store.trace import Trace, read_trace
from tests.engine.ranges.support import Gpu, layer, tune
from tests.report.made_up import GPU, candidate, row, save, table
from tests.support.cli import hotshape

SHAPE = ("--backend", "cpu", "--shape", "8x2x8", "--dtype", "f32", "--report")


def curve(folder, result):
    winners = {each.key: each.winner and each.winner.candidate for each in result.problems}
    return series.gain_curve(result, read_trace(folder, result.devices[0].key, winners))


def test_the_gain_curve_takes_its_course_from_screening_and_its_height_from_confirmation(tmp_path):
    result = table([won := row(100, 100.0, 80.0), kept := row(200, 100.0)])
    trials = [
        Trial(won.key, candidate(8), Outcome.OK, 10.0, 100.0, 1.0),
        Trial(won.key, candidate(16), Outcome.OK, 5.0, 100.0, 1.0),
        Trial(kept.key, candidate(16), Outcome.OK, 50.0, 100.0, 1.0),  # refused later
        Trial(won.key, candidate(32), Outcome.OK, 80.0, 100.0, 1.0),
        Trial(won.key, candidate(128), Outcome.OK, 60.0, 100.0, 4.0),  # the winner, in a lucky sample
        *(Trial(won.key, candidate(tile), Outcome.WRONG) for tile in (8, 16)),
    ]
    found = curve(save(tmp_path, result, trials), result)
    assert dict(found) == pytest.approx({0.0: 1.0, 4.0: 200 / 190, 8.0: 200 / 180})
    assert series.late_share(found) == pytest.approx(0.5)


def test_a_ranges_gain_comes_when_its_winner_was_found(tmp_path):
    result = tune(layer(range(129, 257)), tmp_path, Gpu())
    assert sum(each.interpolated for each in result.problems) > 16
    # The search goes on for a second, wherever in its random order the winner came.
    later = Trial(result.problems[0].key, candidate(8), Outcome.BUILD_FAILED, cost_s=1.0)
    found = curve(save(tmp_path, result, [later]), result)
    assert found[-1][1] == pytest.approx(result.speedup)
    before_the_end = [speedup for moment, speedup in found if moment < found[-1][0]]
    assert before_the_end[-1] > 1 + 0.9 * (result.speedup - 1)


@pytest.mark.parametrize(("elapsed_s", "words"), [(59.0, "may well pay"), (5.0, "budget to spare")])
def test_more_budget_is_advised_only_where_it_ran_out(elapsed_s, words):
    result = replace(table([won := row(100, 100.0, 80.0)]), elapsed_s=elapsed_s)
    trace = Trace(search_s=1.0, steps={won.key: [(0.9, 0.8)]}, winner_times={won.key: 0.8})
    assert list(pictures.overview(result, trace, "p", str))[-1].caption.endswith(f"{words}.")


def test_a_problem_stands_on_the_roofline_by_its_operations_and_bytes():
    untimed = row(200, None, estimated_us=5.0, status=Status.OUT_OF_BUDGET)
    (point,) = series.roofline_points(table([untimed, row(1024, 8.0, 4.0)]))
    flops, size = 2 * 1024 * 16 * 512, 2 * (1024 * 512 + 512 * 16 + 1024 * 16)
    assert point == (1, "bf16", flops / size, pytest.approx(flops / 8e-6), pytest.approx(flops / 4e-6))


def test_tune_writes_the_page_and_a_failure_to_draw_it_costs_nothing_else(tmp_path):
    done = hotshape("tune", *SHAPE, "--out", tmp_path / "out")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        0,
        f"hotshape: The report is in {tmp_path}/out/report.html.",
    )
    assert "TN 8x2x8 f32" in (tmp_path / "out" / "report.html").read_text()

    (tmp_path / "matplotlib.py").write_text("raise RuntimeError('broken')")
    done = hotshape("tune", *SHAPE, "--out", tmp_path / "out", "--json", env={"PYTHONPATH": tmp_path})
    assert done.returncode == 0
    assert "report.html was not written: broken" in done.stderr
    assert "Traceback" not in done.stderr
    assert (tmp_path / "out" / "results.json").read_text() == done.stdout
    assert not (tmp_path / "out" / "report.html").exists()  # it would show the earlier result


@pytest.mark.parametrize("trouble", ["no store", "damaged store", "no time", "merged", "no device"])
def test_the_page_says_what_it_cannot_show(tmp_path, trouble):
    result = table([won := row(100, 100.0, 80.0)], merged=trouble == "merged")
    save(tmp_path, result, [Trial(won.key, candidate(128), Outcome.OK, 80.0, 100.0, 1.0)])
    if trouble == "no store":
        (tmp_path / "store.sqlite").unlink()
    elif trouble == "damaged store":
        (tmp_path / "store.sqlite").write_bytes(b"rubbish" * 999)
    elif trouble == "no device":
        result = replace(table([row(100, None, status=Status.OUT_OF_BUDGET)]), devices=(), interrupted=True)
    writing.write_page(
        tmp_path / "page.html", [writing.Part(tmp_path, result)], 0 if trouble == "no time" else 1e18
    )
    text = (tmp_path / "page.html").read_text()
    assert "seconds of search" not in text
    assert ("was interrupted" if trouble == "no device" else "Not drawn") in text
    assert bool(re.search(r"\d\.\d{3}×|95% interval \d", text)) == (trouble != "no device")


@pytest.mark.parametrize(
    "change",
    [
        {"default_us": 0},
        {"tuned_us": -1},
        {"speedup_ci": [0, 1]},
        {"share": float("nan")},
        {"m": "many"},
        {"label": "\ud800"},
    ],
    ids=ascii,
)
def test_a_damaged_result_is_refused(tmp_path, change):
    document = table([row(100, 100.0, 80.0)]).to_json()
    document["problems"][0] |= change
    (tmp_path / "results.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="damaged"):
        write_report(tmp_path)


def test_out_cannot_replace_a_result_file(tmp_path):
    write_results(tmp_path, table([row(100, 100.0)], GPU))
    before = (tmp_path / "results.json").read_bytes()
    with pytest.raises(InputError, match=r"ends in \.html"):
        write_report(tmp_path, out=tmp_path / "results.json")
    assert (tmp_path / "results.json").read_bytes() == before
