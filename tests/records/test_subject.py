"""Workloads and results hold any mix of subjects."""

import json

import msgspec
import pytest

import hotshape
from hotshape.records.job import Job, SurveyJob
from hotshape.records.problem import Origin, Problem
from hotshape.records.result import Status
from hotshape.records.subject import Gemm, KernelCase, Opaque
from hotshape.records.task import Task
from hotshape.report.workload_view import print_workload
from hotshape.store.result_files import read_results
from hotshape.workload import inspection
from hotshape.workload.coverage import coverage
from hotshape.workload.model import Entry, Workload
from hotshape.workload.own_format import write_workload
from tests.report.made_up import GPU, row, save, table

GEMM = Gemm(Problem.of(64, 4, 32, "f32"), Origin(api="lt"))
CASE = KernelCase("scan", {"value": "int"}, {"bytes": 4096}, [{"bytes": 1024}])
MIXED = Workload((Entry(GEMM, 3, 10.0), Entry(CASE, 1, 90.0)))
DEVICE = msgspec.structs.replace(GPU, backend="cpu")


def timed(subject, default_us, tuned_us=None):
    return row(64, default_us, tuned_us, subject=subject, key=subject.key, label=subject.label)


@pytest.mark.parametrize("subject", [GEMM, CASE, Opaque({"name": "t"}), Opaque({"type": "later", "m": 1})])
def test_a_subject_comes_back_from_a_worker_a_store_and_a_result(subject, tmp_path):
    job = SurveyJob(Task.of(subject))
    assert msgspec.json.decode(msgspec.json.encode(job), type=Job) == job
    assert Task.from_stored(json.loads(msgspec.json.encode(job.task))) == job.task
    assert read_results(save(tmp_path, table([timed(subject, 5.0)]))).problems[0].subject == subject


def test_tasks_that_were_stored_without_a_tag_are_told_apart():
    for subject in (GEMM, CASE):
        stored = msgspec.to_builtins(Task.of(subject))
        del stored["subject"]["type"]
        assert Task.from_stored(stored) == Task.of(subject)


def test_a_gemm_counts_its_tokens_on_its_own_axis():
    gradient = Gemm(Problem.of(64, 4, 32, "f32", trans_b="T"))
    assert (GEMM.tokens, gradient.tokens, CASE.tokens) == (4, 32, None)


@pytest.mark.parametrize("damage", [{"m": "many"}, {"k": 0}, {"origin": 3}, {"algorithm": 1}])
def test_a_damaged_row_gets_a_sentence(tmp_path, damage):
    path = save(tmp_path, table([timed(GEMM, 5.0)])) / "results.json"
    document = json.loads(path.read_bytes())
    document["problems"][0].update(damage)
    path.write_text(json.dumps(document), encoding="utf-8")
    with pytest.raises(hotshape.HotshapeError, match=r"results\.json is damaged"):
        read_results(tmp_path)


def test_a_mixed_workload_is_written_read_weighed_and_shown(tmp_path, capsys):
    write_workload(path := tmp_path / "workload.json", MIXED)
    assert hotshape.read_workload(path).entries == MIXED.entries
    assert [entry.calls for entry in hotshape.read_workload(path, path).entries] == [6, 2]
    assert [entry.calls for entry in MIXED.weight_tokens({4: 10}).entries] == [30, 1]
    cast, same = MIXED.cast("f64").entries
    assert (cast.problem.a_type, same) == ("f64", MIXED.entries[1])
    assert [each["share"] for each in inspection.to_json(MIXED)["problems"]] == [0.25, 0.75]
    assert coverage(MIXED, table([timed(CASE, 90.0, 45.0)])).improved.time_share == 0.75
    print_workload(MIXED, 0, coverage(MIXED, table([timed(GEMM, 10.0)])))
    assert capsys.readouterr().out.count(CASE.label) == 2


def test_a_back_end_tunes_its_own_part_of_a_mixed_workload(tmp_path):
    result = hotshape.tune(MIXED, tmp_path, backend="cpu", budget=3, report=False)
    assert [each.subject for each in result.problems] == [GEMM, CASE]
    assert result.problems[0].status is not Status.FAILED
    assert result.problems[1].status in (Status.UNSUPPORTED, Status.OUT_OF_BUDGET)


def test_mixed_results_are_totalled_merged_and_reported(tmp_path):
    first = save(tmp_path / "a", table([timed(GEMM, 60.0, 30.0), timed(CASE, 40.0)], DEVICE))
    second = save(tmp_path / "b", table([timed(CASE, 40.0, 10.0)], DEVICE))
    assert read_results(first).speedup == pytest.approx(100 / 70)
    hotshape.merge([first, second], out := tmp_path / "out")
    merged = read_results(out)
    assert merged.speedup == pytest.approx(100 / 40)
    assert [(each.subject, each.share) for each in merged.problems] == [(GEMM, 0.6), (CASE, 0.4)]
    assert [each.problem.get("m") for each in merged.problems] == [64, None]
    report = hotshape.write_report(out, against=first)
    page = report.pages[0].read_text(encoding="utf-8")
    assert GEMM.label in page and CASE.label in page and "in these kernels" in page
    assert not report.regressed
    assert len((out / "results.csv").read_text(encoding="utf-8").splitlines()) == 3
