import gzip
import json
import re

import pytest

from hotshape import read_workload
from hotshape.records.problem import Problem
from hotshape.records.result import Result, Status, TaskResult
from hotshape.records.subject import Gemm
from hotshape.store.result_files import write_results
from hotshape.workload.inspection import Misalignment, misalignments
from hotshape.workload.kernel_kinds import LIBRARY_GEMM
from hotshape.workload.model import NoCallsError
from tests.support.cli import hotshape
from tests.workload.writers import bench_line, counts, kernel, operator, trace


def layer(tokens, outputs=4096):
    return Problem.of(outputs, tokens, 4096, "bf16", trans_a="T")


@pytest.fixture
def tuned(tmp_path):
    statuses = {
        layer(8): Status.IMPROVED,
        layer(16, 4000): Status.DEFAULT_KEPT,
        layer(1): Status.OUT_OF_BUDGET,
    }
    rows = tuple(
        TaskResult(
            subject=Gemm(p),
            key="",
            label=p.label,
            calls=3,
            status=status,
            default_us=9.0,
        )
        for p, status in statuses.items()
    )
    (folder := tmp_path / "tuned").mkdir()
    write_results(
        folder, Result(devices=(), elapsed_s=1, budget_s=1, speedup=1, speedup_ci=(1, 1), problems=rows)
    )
    return folder


def test_estimates_are_labelled_and_groups_and_misaligned_sizes_are_shown(save):
    log = save(
        "".join(map(bench_line, [layer(1), layer(77), layer(77, 30522)]))
        + bench_line(layer(2))[:-1]
        + " --use_e\n"
    )
    done = hotshape("inspect", log)
    lines = done.stdout.splitlines()
    assert "roofline estimate" in lines[0]
    assert lines[3].startswith("TN 30522x77x4096")
    assert any(line.startswith("TN 4096x*x4096") and "1, 77" in line for line in lines)
    assert "m 30522 → 30528" in done.stdout
    assert any(line.startswith("use_e") for line in lines)


def test_a_trace_is_ranked_by_its_times_and_bounds_the_gain(save):
    small, large = (
        operator("aten::mm", [[1, 8], [8, 8]]),
        operator("aten::mm", [[999, 4096], [4096, 4096]], id=2),
    )
    events = [small, large, kernel("a", 40, id=1), kernel("b", 10, id=2), kernel("softmax\x1b[2J", 50)]
    done = hotshape("inspect", save(trace(events)))
    assert "ranked by measured time" in done.stdout
    assert done.stdout.splitlines()[3].startswith("TN 8x1x8")
    assert all(words in done.stdout for words in ("softmax?[2J", "50.0% is in tunable", "at most 2.00×"))


def test_a_trace_of_replayed_graphs_has_no_shapes_but_shows_where_its_time_goes(save):
    replay = {**kernel("cudaGraphLaunch", 1), "cat": "cuda_runtime"}
    times = {"nvjet_tst_64x8": 60, "flash_fwd_kernel": 25, "ncclDevKernel_AllReduce": 10, "silu": 5}
    path = save(trace([replay, *(kernel(name, us) for name, us in times.items())]))
    done = hotshape("inspect", path, "--json")
    document = json.loads(done.stdout)
    assert (document["problems"], document["gpu_time"]["tunable_share"]) == ([], 0)
    assert list(document["gpu_time"]["kinds"].items()) == [
        (LIBRARY_GEMM, 0.6),
        ("attention", 0.25),
        ("communication", 0.1),
        ("elementwise, reductions and others", 0.05),
    ]
    assert "the trace replays graphs" in done.stderr
    assert re.search(r"attention +25\.0%", hotshape("inspect", path).stdout)
    with pytest.raises(NoCallsError, match=r"replays graphs.*hotshape capture"):
        read_workload(path)


def test_packed_standard_input_gives_json_and_the_notes_go_to_standard_error(save):
    packed = save(gzip.compress(b"M,N,K\n1,64,64\nbad,64,64\n32,64,64\n"))
    with packed.open("rb") as stdin:
        done = hotshape("inspect", "--json", "--tokens", "1:500,7:2", stdin=stdin)
    document = json.loads(done.stdout)
    assert (document["schema"], document["calls"], document["ranked_by"]) == (1, 501, "estimated")
    assert [(record["file"], record["line"]) for record in document["skipped"]] == [("standard input", 3)]
    assert all(done.stderr.count(words) == 1 for words in ("linear layers", "line 3", "7 tokens"))


def test_inputs_of_every_kind_are_merged(save):
    line = bench_line(layer(77))
    done = hotshape(
        "inspect", "-", "--input_file", save(line), "--shape", "4096x77x4096", "--json", input=line
    )
    assert [problem["calls"] for problem in json.loads(done.stdout)["problems"]] == [3]


def test_against_says_what_is_covered_and_what_is_nearest(save, tuned):
    log = save("".join(map(bench_line, [layer(8)] * 5 + [layer(16, 4000), layer(1)] + [layer(16)] * 3)))
    against = json.loads(hotshape("inspect", log, "--against", tuned, "--json").stdout)["against"]
    assert [against[part]["call_share"] for part in ("covered", "improved", "untuned", "missing")] == [
        0.6,
        0.5,
        0.1,
        0.3,
    ]
    (miss,) = against["misses"]
    assert (miss["nearest"], miss["differences"]) == (layer(8).label, {"n": [16, 8]})
    shown = hotshape("inspect", log, "--against", tuned).stdout
    assert "covers 60.0%" in shown
    assert "n 16 (was 8)" in shown


@pytest.mark.parametrize("name", ["results.json", "results.csv"])
def test_a_result_is_a_workload_too(name, tuned):
    workload = read_workload(tuned / name, strict=True)
    assert counts(workload) == {layer(8): 3, layer(16, 4000): 3, layer(1): 3}
    assert workload.entries[0].measured_us == 9.0


def test_only_sizes_that_lie_along_memory_are_misaligned():
    assert misalignments(layer(77)) == []
    assert misalignments(Problem.of(64, 77, 64, "f32", trans_b="T")) == [Misalignment("n", 77, 80)]
    assert misalignments(Problem.of(64, 8, 64, "f16", lda=65)) == [Misalignment("lda", 65, 72)]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (None, []),
        ("", []),
        (bytes(range(256)), []),
        ("m,n,k\n-1,2,3\n", []),
        ("m,n,k\n1,2,3\n1,2\n", ["--strict"]),
        ("m,n,k\n1,2,3\n", ["--tokens", "1:x"]),
    ],
    ids=["missing", "empty", "binary", "negative", "strict", "tokens"],
)
def test_bad_input_gets_one_sentence_and_leaves_an_earlier_result_whole(content, flags, save, tuned):
    before = {path: path.read_bytes() for path in tuned.iterdir()}
    done = hotshape("tune", tuned / "absent" if content is None else save(content), *flags, "--out", tuned)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert {path: path.read_bytes() for path in tuned.iterdir()} == before
