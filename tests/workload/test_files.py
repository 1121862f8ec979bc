"""Several inputs at once, our own files, and the limits."""

import gzip
import json

import msgspec
import pytest

from hotshape import read_workload
from hotshape.errors import InputError
from hotshape.records.problem import Library, Problem
from hotshape.support import text_input
from hotshape.workload import limits
from hotshape.workload.model import NoCallsError
from hotshape.workload.own_format import write_workload
from tests.workload.test_every_format import LOGS
from tests.workload.writers import FORMATS, bench_line, counts, cublaslt_line, operator, trace

SMALL, LARGE = Problem.of(8, 8, 8, "f16"), Problem.of(64, 32, 128, "bf16")
LINE = bench_line(SMALL)


def test_a_folder_is_read_whole_and_says_what_it_passed_over(save, tmp_path):
    save(LINE, "logs/rank0")
    save(gzip.compress((LINE + bench_line(LARGE)).encode()), "logs/node1/rank1")
    for name, content in {"empty": "", "weights": b"\0\1\2", "notes": "hello", ".hidden": LINE}.items():
        save(content, f"logs/{name}")
    workload = read_workload(tmp_path / "logs")
    assert counts(workload) == {SMALL: 2, LARGE: 1}
    assert "passed over (3)" in workload.notes[0]


def test_results_inside_a_folder_are_not_counted_again(save, tmp_path):
    log = save(LINE, "logs/rank0")
    write_workload(save("", "logs/tuned/results.json"), read_workload(log))
    save("trans_a,trans_b,m,n,k,dtype\nN,N,8,8,8,f16\n", "logs/tuned/results.csv")
    assert (
        counts(read_workload(tmp_path / "logs"))
        == counts(read_workload(tmp_path / "logs/tuned"))
        == {SMALL: 1}
    )


def test_a_named_file_without_calls_is_an_error_unless_that_is_allowed(save):
    log, empty = save(LINE, "log"), save("", "empty")
    with pytest.raises(InputError, match="empty is empty") as refusal:
        read_workload(log, empty)
    assert not isinstance(refusal.value, NoCallsError)
    assert read_workload(empty, log, allow_empty=True).calls == 1
    for paths in ([], [empty], [empty, empty]):
        with pytest.raises(NoCallsError):
            read_workload(*paths, allow_empty=True)


def test_the_order_of_the_input_does_not_show(save):
    first, second = save(bench_line(LARGE) + LINE, "a"), save(cublaslt_line(SMALL), "b")
    assert read_workload(first, second).entries == read_workload(second, first).entries


def test_our_file_keeps_the_library(read, tmp_path):
    library = Library("cublasLt", "/opt/lib/libcublasLt.so.13", "130100")
    write_workload(tmp_path / "calls", msgspec.structs.replace(read(LINE), library=library))
    assert read_workload(tmp_path / "calls").library == library


def test_our_file_from_a_later_version_is_refused_or_its_new_fields_are_kept(read):
    row = {"m": 8, "n": 8, "k": 8, "a_type": "f16", "sparsity": "2:4"}
    assert read(json.dumps({"schema": 1, "problems": [row]})).entries[0].problem.unknown == (
        ("sparsity", "2:4"),
    )
    with pytest.raises(InputError, match="newer hotshape"):
        read(json.dumps({"schema": 2, "problems": [row]}))


def test_a_gzip_file_cut_by_a_kill_keeps_its_whole_lines(read):
    text = "".join(bench_line(Problem.of(n, 8, 8, "f16")) for n in range(1, 400))
    workload = read(gzip.compress(text.encode())[:-500])
    assert [entry.problem for entry in workload.entries] == [
        Problem.of(n + 1, 8, 8, "f16") for n in range(workload.calls)
    ]
    assert (workload.calls > 200, len(workload.skipped)) == (True, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04\0\0", "zip archive"),
        (gzip.compress(LINE.encode(), mtime=0)[:-8] + bytes(8), "damaged gzip"),
        ("[2026-01-02 03:04:05][HIPBLASLT][1][Trace][rocblaslt_matmul] A=0x7f", "HIPBLASLT_LOG_MASK=32"),
        (LINE + "x" * (2**20 + 1) + "\n", "line 2: .*1 MiB"),
        ('{"traceEvents": [' + "[" * 63 + "]" * 63 + "]}", "limit of 64"),
        ('{"traceEvents": ' + "[" * 10**6, "limit of 64"),
        ('{"traceEvents": ["' + "x" * 2**25, "16 MiB"),
        ("DataType: B\nSizes: " + "[" * 10**5, "limit of 64"),
        ("DataType: B\nSizes:\n" + "- [1, 1, 1, 1]\n" * 600_000, "8 MiB"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_refusals_name_their_cause(content, cause, read):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_input_just_inside_the_limits_is_read(read):
    assert read("x" * 2**20 + "\n" + bench_line(Problem.of(2**31 - 1, 1, 1, "f16"))).calls == 1
    event = {
        **operator("aten::mm", [[1, 2], [2, 3]]),
        "deep": json.loads("[" * 61 + "]" * 61),
        "long": "x" * 2**21,
    }
    assert read(trace([event]), strict=True).calls == 1


def test_a_file_that_is_too_large_is_refused_without_reading_it(save):
    with (path := save(LINE)).open("ab") as file:
        file.truncate(16 * 2**30 + 1)
    with pytest.raises(InputError, match="16 GiB"):
        read_workload(path)


def test_unpacking_stops_at_the_limit(read, monkeypatch):
    monkeypatch.setattr(text_input, "GZIP_BYTES", 2**21)
    damaged = LINE.replace("-m 8", "-m x")  # would be refused first, were anything parsed
    with pytest.raises(InputError, match="2 MiB for gzip files; unpack it"):
        read(gzip.compress(damaged.encode() * 10_000), strict=True)


def test_distinct_problems_are_limited_over_all_files(save, monkeypatch):
    monkeypatch.setattr(limits, "PROBLEMS", 3)
    table = save("m,n,k\n1,1,1\n2,2,2\n3,3,3\n", "table")
    assert read_workload(table, table).calls == 6
    with pytest.raises(InputError, match="distinct problems"):
        read_workload(table, save(LINE))


def test_a_stored_workload_opens_whole_up_to_the_limit_that_it_was_written_under(save, tmp_path, monkeypatch):
    write_workload(
        stored := tmp_path / "calls.json", read_workload(save("m,n,k\n1,1,1\n2,2,2\n3,3,3\n", "table"))
    )
    assert limits.STORED_PROBLEMS >= 1_000_000
    monkeypatch.setattr(limits, "PROBLEMS", 2)
    assert len(read_workload(save(LINE), stored).entries) == 4
    monkeypatch.setattr(limits, "STORED_PROBLEMS", 2)
    with pytest.raises(InputError, match="limit of 2 distinct problems"):
        read_workload(stored)


@pytest.mark.parametrize("name", [*LOGS, "trace", "sizes"])
def test_a_log_over_the_limit_is_refused_before_it_is_parsed(name, read, monkeypatch):
    if name == "trace":
        text = trace([operator("aten::mm", [[n // 2, 8], [8, 8]], id=n) for n in range(2, 24)])
    elif name == "sizes":
        text = "TransA: N\nTransB: T\nDataType: B\nDestDataType: B\nComputeDataType: S\nSizes:\n"
        text += "".join(f"- [8, {n // 2}, 1, 8]\n" for n in range(2, 24))
    else:
        start, write, _ = FORMATS[name]
        text = start + "".join(write(Problem.of(8, n, 8, "f16")) * 2 for n in range(1, 12))
    monkeypatch.setattr(limits, "PROBLEMS", 11)
    assert len(read(text).entries) == 11
    monkeypatch.setattr(limits, "PROBLEMS", 10)
    monkeypatch.setattr(Problem, "of", None)
    with pytest.raises(InputError, match="limit of 10 distinct problems"):
        read(text)
