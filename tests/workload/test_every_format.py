"""Properties that hold for each format, on seeded random problems."""

import gzip
import json
import random
import re
from collections import Counter

import pytest
import yaml

from hotshape import read_workload
from hotshape.errors import InputError
from hotshape.records.problem import Problem
from hotshape.store.result_files import json_text
from hotshape.support import text_input
from hotshape.workload import inspection
from hotshape.workload.own_format import write_workload
from tests.workload.writers import FORMATS, counts, kernel, operator, profile_fields, random_file, trace

each_format = pytest.mark.parametrize("name", FORMATS)
LOGS = [name for name in FORMATS if name not in ("table", "cutlass", "tracelens")]


def expected(name, problems):
    """The profiler's rows are kernels, not calls."""
    return Counter(set(problems) if name == "cutlass" else problems)


def each_line(change):
    return lambda text: "".join(change(at, line) + "\n" for at, line in enumerate(text.splitlines()))


SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "CRCRLF": lambda text: text.replace("\n", "\r\r\n"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "upper case": str.upper,
    "lower case": str.lower,
    "stray spaces": each_line(lambda _, line: f"  {line} \t"),
    "empty rows": lambda text: text.replace("\n", "\n\n \n"),
    "title": lambda text: f"Shapes from hipblaslt-bench, März\n\n{text}".encode("latin-1"),
    "colours": each_line(lambda _, line: f"\x1b[1;32m{line}\x1b[0m"),
    "no last line break": str.rstrip,
}
LOGGED = {
    "rank": each_line(lambda at, line: f"[rank{at % 3}]: {line}"),
    "time": each_line(lambda at, line: f"2026-01-02T03:04:{at % 60:02}.5Z (Worker pid=7) {line}"),
    "other output": each_line(lambda at, line: f'{{"step": {at}, "loss": 0.5}}\n{line}\n50%|##| 1/2\r'),
}


@each_format
def test_what_was_written_is_read_and_survives_our_own_file(name, read, tmp_path):
    text, problems = random_file(name, random.Random(1), 300)
    workload = read(text, strict=True)
    assert counts(workload) == expected(name, problems)
    write_workload(tmp_path / "again.json", workload)
    assert read_workload(tmp_path / "again.json", strict=True).entries == workload.entries
    assert read(json_text(inspection.to_json(workload)), strict=True).entries == workload.entries


@pytest.mark.parametrize("form", SAVED)
@each_format
def test_files_as_people_save_them_read_like_clean_ones(name, form, read):
    text, problems = random_file(name, random.Random(2), 8)
    assert counts(read(SAVED[form](text), strict=True)) == Counter(problems)


@pytest.mark.parametrize("form", LOGGED)
@pytest.mark.parametrize("name", LOGS)
def test_prefixes_and_other_output_change_nothing(name, form, read):
    text, problems = random_file(name, random.Random(3), 8)
    assert counts(read(LOGGED[form](text), strict=True)) == Counter(problems)


@each_format
def test_records_are_whole_across_the_pieces_that_a_file_is_read_in(name, read, monkeypatch):
    monkeypatch.setattr(text_input, "_CHUNK_BYTES", 1001)
    text, problems = random_file(name, random.Random(4), 200)
    assert counts(read(SAVED["PowerShell"](text), strict=True)) == expected(name, problems)


@each_format
def test_a_last_record_cut_anywhere_is_never_misread(name, read):
    start, write, _ = FORMATS[name]
    first = Problem.of(1280, 77, 5120, "bf16", trans_a="T", batch=12)
    last = Problem.of(4096, 160, 1024, "bf16", trans_a="T", batch=24)
    record, reported = write(last), 0
    for length in range(1, len(record)):
        workload = read(start + write(first) + record[:length])
        assert counts(workload) in ({first: 1}, {first: 1, last: 1}), record[:length]
        reported += len(workload.skipped)
        if length > len(record) - 20:
            assert last in counts(workload) or workload.skipped, record[:length]
    assert reported > len(record) / 5


@each_format
def test_a_damaged_record_is_skipped_with_its_line_and_strict_refuses_it(name, read):
    start, write, _ = FORMATS[name]
    good = Problem.of(64, 32, 128, "f16")
    damaged = write(Problem.of(64, 32, 999, "f16")).replace("999", "-999")
    before = start + write(good)
    text = before + damaged + write(good) + damaged
    workload = read(text)
    line = before.count("\n") + 1 + (name in ("tuning file", "rocblas results"))
    assert counts(workload) == expected(name, [good, good])
    assert [record.line for record in workload.skipped] == [line, line + 2 * damaged.count("\n")]
    assert re.search(f"Skipped 2 .*line {line}: .*(-999|'…' is not a signature)", workload.notes[-1])
    with pytest.raises(InputError, match=f"line {line}: .*-999.*--strict"):
        read(text, strict=True)


def documents(rng):
    events = [
        operator("aten::addmm", [[8], [4, 16], [16, 8], [], []], [[1], [16, 1], [1, 16], [], []]),
        operator("aten::bmm", [[2, 4, 16], [2, 16, 8]], [[64, 16, 1], [128, 8, 1]], id=2, ts=9),
        operator("aten::_scaled_mm", [[4, 16], [16, 8], [], []], scalars=["", "", "", ""], id=3, ts=20),
        {**kernel("cudaLaunchKernel", 1, id=5, correlation=5), "cat": "cuda_runtime"},
        kernel("nvjet", 3.5, id=1, correlation=5),
    ]
    _, problems = random_file("profile", rng, 2)
    row = {
        "m": 1,
        "n": 2,
        "k": 3,
        "a_type": "f16",
        "calls": 4,
        "unknown": [["a", "b"]],
        "origin": {"api": "c"},
    }
    return {
        "trace": trace(events),
        "own": json.dumps({"schema": 1, "shapeless": {"a": 1}, "library": None, "problems": [row, row]}),
        "yaml profile": yaml.dump([profile_fields(problem) for problem in problems]),
        "sizes": "TRANSA: N\nTRANSB: T\nDataType: &t B\nDestDataType: *t\nComputeDataType: S\nSizes:\n"
        + "- [1, 2, 3, 4]\n" * 9,
        "tuned": "gfx,cu_num,M,N,K,Bias,kernelName,time (ms)\n"
        + 'gfx942,80,1,2,3,2,a,"1,234.5"\ngfx950,256,1,2,3,,b,12 us\n' * 2,
        "tracelens inputs": "name,param: M,param: N,param: K,Input Dims_first,Input type_first,"
        + "Input Strides_first,Concrete Inputs_first\n"
        + """aten::addmm,4,8,16,"[[8], [4, 16], [16, 8], [], []]","['float', 'float', 'float']","""
        + """"[[1], [16, 1], [1, 16], [], []]","['', '', '', '1', '1']"\nother::gemm,4,8,16,,,,\n""",
        "aiter log": (
            "[aiter] shape is M:1, N:2, K:3 dtype='torch.float16' otype='torch.float32' bias=True, "
            "scaleAB=False, bpreshuffle=False, not found tuned config in /a/bf16_tuned_gemm.csv\n"
            "[aiter] shape is B:4, M:1, N:2, K:3, q_dtype_w:torch.int8, is tuned in a8w8_tuned_gemm.csv!\n"
        ),
        "script": 'B=./rocblas-bench\nM="8"\n# a\n$B -f gemm -r s \\\n -m $M -n 2 -k 3\n'
        "${X} -f gemm -m 1 -n 2 -k 3\n",
        "aiter": "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle\n"
        + "1,2,3,True,half,torch.float32,0,0\n" * 3,
    }


JUNK = [
    *(
        b"",
        b"0",
        b"-1",
        b"1e999",
        b"NaN",
        b"null",
        b"true",
        b"[]",
        b"{}",
        b"[[1]]",
        b'""',
        b'"\\ud800"',
        b"2.5",
    ),
    *(
        b"9" * 30,
        b"9" * 5000,
        b"\xff",
        b"\0",
        b"\n",
        b'"',
        b",",
        b"[",
        b"{",
        b"*t",
        b"<<",
        b"--m",
        b"\xc2\xb2",
    ),
]


def mutated(data, rng):
    for _ in range(rng.randint(1, 3)):
        token = rng.choice(list(re.finditer(rb'\[[^][]*\]|"\w*"|\w+|\W', data + b" ")))
        other = rng.randrange(len(data) + 1)
        piece = rng.choice(JUNK) if rng.random() < 0.8 else data[other : other + rng.randrange(80)]
        data = data[: token.start()] + piece + data[token.end() :]
    data = gzip.compress(data, mtime=0) if rng.random() < 0.05 else data
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data


@pytest.mark.parametrize("name", [*FORMATS, *documents(random.Random(0))])
def test_fuzzed_input_gives_a_workload_or_our_own_error(name, read):
    rng = random.Random(name)
    clean = random_file(name, rng, 2)[0] if name in FORMATS else documents(rng)[name]
    workloads = 0
    for _ in range(400):
        try:
            workload = read(mutated(clean.encode(), rng))
        except InputError as error:
            assert "\n" not in str(error)
        else:
            workloads += 1
            assert json.loads(json_text(inspection.to_json(workload)))["calls"] > 0
    assert workloads > 20
