"""Exports of a result from the stand-in bench."""

import csv
import re
import shlex
import subprocess

import pytest

from hotshape.backends.exporting import ExportOptions
from hotshape.commands.export import export
from hotshape.errors import InputError
from hotshape.workload.reading import read_workload
from tests.backends.amd.support import Bench, line, rule, tune

VALIDATORS = """\
Validator,PT_VERSION,2.9.1
Validator,HIP_VERSION,702
Validator,HIPBLASLT_VERSION,100200-1a2b3c4d-dirty
Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-
Validator,ROCBLAS_VERSION,5.2.0
"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("amd")
    bench = Bench(folder / "bin", rule({"M": 200}, times={}), rule({"M": 300}, times={7: 500}))
    tune(folder, bench, "noise\n" + line(100) * 3 + line(200) + line(300))
    return folder, bench


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_quicktunes_tables(tuned, tmp_path):
    made = export(tuned[0] / "out", "quicktune", tmp_path, ExportOptions(input_file=tuned[0] / "calls.log"))
    assert (tmp_path / "unique_calls.log").read_text() == line(100) + line(200) + line(300)
    assert (tmp_path / "tuning_result.csv").read_text().splitlines()[0] == (
        "m,n,k,lda,ldb,ldc,ldd,a_type,b_type,c_type,d_type,count,baseline_latency(us),baseline_solution_idx,"
        "tuned_latency(us),tuned_solution_idx,baseline/tuned,status"
    )
    results = rows(tmp_path / "tuning_result.csv")
    assert [
        (r["count"], r["baseline_solution_idx"], r["tuned_solution_idx"], r["status"]) for r in results
    ] == [
        ("3", "100", "102", "SUCCESS"),
        ("1", "NO_SOLUTION", "NO_SOLUTION", "BOTH_FAILED"),
        ("1", "7", "7", "SUCCESS"),
    ]
    assert float(results[0]["baseline/tuned"].removesuffix("%")) == pytest.approx(125, rel=0.01)
    analysis = rows(tmp_path / "analysis.csv")
    assert [row["m"] for row in analysis] == ["300", "100", "-"]
    assert float(analysis[-1]["total_tuned_time(us)"]) == pytest.approx(740, rel=0.01)
    assert made.summary[-1].startswith("Gemm Speedup: 1.0")
    assert (tmp_path / "tuning.txt").read_text() == (tuned[0] / "out/tuning.txt").read_text()


def test_quicktunes_logs_replay(tuned, tmp_path):
    export(tuned[0] / "out", "quicktune", tmp_path, ExportOptions())
    rebuilt, logged = (
        read_workload(path).entries for path in (tmp_path / "unique_workload.log", tuned[0] / "calls.log")
    )
    assert [entry.problem for entry in rebuilt] == [entry.problem for entry in logged]
    for name, index in (("baseline", 100), ("tuning", 102)):
        _, *arguments = shlex.split((tmp_path / f"{name}_reproduce_commands.log").read_text().splitlines()[0])
        assert f"--Solution index: {index}" in subprocess.check_output([tuned[1].path, *arguments], text=True)


def test_quicktunes_files_replace_only_an_earlier_export(tuned, tmp_path):
    names = [
        path.name for path in export(tuned[0] / "out", "quicktune", tmp_path / "a", ExportOptions()).files
    ]
    (tmp_path / "a/tuning.txt").write_text("Git Version: older\n")
    export(tuned[0] / "out", "quicktune", tmp_path / "a", ExportOptions())
    assert (tmp_path / "a/tuning.txt").read_text() == (tuned[0] / "out/tuning.txt").read_text()
    assert len(names) == 6
    for name in names:
        (folder := tmp_path / name).mkdir()
        (folder / name).write_text("Git Version: mine\n")
        with pytest.raises(InputError, match="nothing was written"):
            export(tuned[0] / "out", "quicktune", folder, ExportOptions())
        assert [path.read_text() for path in folder.iterdir()] == ["Git Version: mine\n"]


def test_the_unique_log_has_no_stray_text(tuned, tmp_path):
    strays = [
        "api_key=SECRET",
        "--api_key SECRET",
        "--pin 918273",
        "# SECRET",
        "--kernel_name SECRET",
        "918273",
    ]
    lines = [f"SECRET {line(100)}", *(f"{line(200).rstrip()} {stray}\n" for stray in strays)]
    (log := tmp_path / "calls.log").write_text("".join([*lines, "hipblaslt-bench said SECRET\n"]))
    export(tuned[0] / "out", "quicktune", tmp_path / "out", ExportOptions(input_file=log))
    unique = tmp_path / "out/unique_calls.log"
    assert not re.search("SECRET|api_key|pin|918273", unique.read_text())
    assert unique.read_text().startswith(line(100))
    assert sum(bool(entry.problem.unknown) for entry in read_workload(unique).entries) == 2


def test_tunableop_on_rocm(tuned, tmp_path):
    (given := tmp_path / "given.csv").write_text(VALIDATORS)
    made = export(tuned[0] / "out", "tunableop", tmp_path / "t.csv", ExportOptions(validators=given))
    assert (tmp_path / "t0.csv").read_text() == VALIDATORS
    assert "WORKSPACE" not in made.summary[1] and "`hotshape run`" in made.warnings[-1]
    risky = ExportOptions(validators=given, risk_unwritten_output=True)
    made = export(tuned[0] / "out", "tunableop", tmp_path / "t.csv", risky)
    row = "GemmTunableOp_BFloat16_TN,tn_100_64_512_ld_512_512_100,Gemm_Hipblaslt_102,0.08"
    assert (tmp_path / "t0.csv").read_text().startswith(VALIDATORS + row)
    assert made.summary[1].endswith("CUBLASLT_WORKSPACE_SIZE=131073 HIPBLASLT_WORKSPACE_SIZE=131073")
    with pytest.raises(InputError, match="overwrite its own input"):
        export(tuned[0] / "out", "tunableop", given, ExportOptions(validators=given))
    given.write_text(VALIDATORS.replace("1a2b3c4d-dirty", "5b515cf1bc"))
    with pytest.raises(InputError, match="HIPBLASLT_VERSION 100200-5b515cf1bc"):
        export(tuned[0] / "out", "tunableop", tmp_path / "t.csv", ExportOptions(validators=given))
