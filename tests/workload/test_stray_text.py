"""A program's output that has run into a log line reaches no file."""

import json
import random
import re

import msgspec
import pytest

from hotshape.errors import InputError
from hotshape.records.problem import Problem
from hotshape.workload.own_format import write_workload
from tests.support.cli import hotshape
from tests.workload.test_every_format import documents
from tests.workload.writers import FORMATS, bench_line, cublaslt_line, random_file

PLAIN = Problem.of(64, 32, 128, "f32", trans_a="T")
STRAYS = [
    " api_key=hunter2 ",
    " --api_key hunter2 ",
    ", api_key: hunter2, ",
    "\ni!  api_key: type=int; val=hunter2\n",
    "hunter2",
    " hunter2 ",
]
_WITH_HEADERS = ("table", "aiter", "tuned", "rocblas results")  # whose words are column names
_DOCUMENTS = {
    name: text for name, text in documents(random.Random(0)).items() if name not in ("own", "trace")
}


@pytest.mark.parametrize("name", [*FORMATS, *_DOCUMENTS])
def test_wherever_it_lands_in_a_record(name, read):
    clean = _DOCUMENTS.get(name) or random_file(name, random.Random(name), 1)[0]
    start = clean.index("\n") + 1 if name in _WITH_HEADERS else 0
    read_whole = 0
    for at in (word.end() for word in re.finditer(r"\w+", clean) if word.end() >= start):
        for stray in STRAYS:
            try:
                workload = read(clean[:at] + stray + clean[at:], shapes=["8x8x8"], allow_empty=True)
            except InputError:
                continue
            read_whole += 1
            written = json.dumps([workload.to_json(), workload.notes])
            assert not re.search("(?i)api_key|hunter", written), clean[:at] + stray
    assert read_whole >= 2 * len(STRAYS)


def test_it_still_rules_out_tuning_and_keeps_problems_apart(read):
    lines = [cublaslt_line(PLAIN, compute=stray) for stray in ("", "pin=1234", "pin=1235", "pin=1235")]
    entries = read("".join(lines)).entries
    assert sorted((bool(entry.problem.unknown), entry.calls) for entry in entries) == [(0, 1), (1, 1), (1, 2)]
    assert b"123" not in msgspec.json.encode([entry.problem.unknown for entry in entries])


def test_the_logged_algorithm_stays_as_it_is_since_keys_cover_it(only):
    algorithm = (
        "algoId=66 clusterShape=CLUSTER_SHAPE_2x1x1 ctaSwizzling=1 customOption=3 innerShape=MMA16816 "
        "numSplitsK=2 reductionScheme=REDUCTION_SCHEME_COMPUTE_TYPE schedulingMode=1 "
        "stages=MATMUL_STAGES_64xAUTO tile=MATMUL_TILE_80x64"
    )
    entry = only(re.sub(r"algo=\[.*?\]", f"algo=[{algorithm}]", cublaslt_line(PLAIN)))
    assert " ".join(map("=".join, entry.origin.algorithm)) == algorithm


def test_a_stored_problem_keeps_its_key(read, tmp_path):
    row = {"m": 8, "n": 8, "k": 8, "a_type": "f16", "unknown": [["novel", "7"]]}
    workload = read(json.dumps({"schema": 1, "problems": [row]}))
    assert workload.entries[0].problem.unknown == (("novel", "7"),)
    write_workload(tmp_path / "again", screened := read(cublaslt_line(PLAIN, compute="novel=7")))
    assert read((tmp_path / "again").read_text()).entries == screened.entries


def test_inspect_shows_it_and_tune_writes_it_nowhere(save, tmp_path):
    log = save(
        cublaslt_line(PLAIN, compute="api_key=hunter2")
        + f"{bench_line(PLAIN).rstrip()} api_key=hunter2\n"
        + f"{bench_line(PLAIN).rstrip()} --api_key hunter2\n"
    )
    assert "api_key=hunter2" in hotshape("inspect", log).stdout
    hotshape("tune", log, "--backend", "cpu", "--report", "-o", tmp_path / "out")
    written = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert written.keys() >= {"results.json", "results.csv", "store.sqlite", "report.html"}
    assert not [name for name, content in written.items() if re.search(b"api_key|hunter2", content)]
