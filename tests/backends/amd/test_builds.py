"""How builds of hipblaslt-bench differ, and QuickTune's command line."""

import gzip
import shlex
import subprocess

import pytest

from hotshape.backends.amd.hipblaslt.requests import BENCH_WORKSPACE_BYTES, Request
from hotshape.backends.amd.hipblaslt.runner import BenchRunner
from hotshape.backends.options import AmdOptions
from hotshape.records.problem import Origin, Problem
from hotshape.records.subject import Gemm
from hotshape.records.trial import Outcome
from tests.backends.amd.support import Bench, line, override_rows, path_with, rule, tune, winner
from tests.support.cli import hotshape

MXFP4 = {"dtype": "f4e2m1", "d_type": "bf16", "scale_a": "3", "scale_b": "3"}


def runner_of(bench):
    return BenchRunner(bench.path, 0, AmdOptions(), BENCH_WORKSPACE_BYTES)


def request(dtype="bf16", **fields):
    return Request(Gemm(Problem.of(128, 64, 512, dtype, **fields), Origin(api="cpp")))


def fp8_line(m, dtype, **more):
    return line(m, **more).replace("a_type bf16_r --b_type bf16_r", f"a_type {dtype} --b_type {dtype}")


def test_a_batch_is_judged_by_the_error_of_one_matrix_and_not_by_the_benchs_limit(tmp_path):
    bench = Bench(tmp_path / "bin", rule(errors={"102": 2e-4, "103": 1e-6}))
    log = line(100, dtype="f32_r").replace("--batch_count 1", "--batch_count 128")
    log = log.replace("--stride_c 0 --stride_d 0", "--stride_c 6400 --stride_d 6400")
    done, problems = tune(tmp_path, bench, log)
    assert done.returncode == 0 and winner(problems[100, 64, True]) == 103
    assert problems[100, 64, True]["failures"] == {"wrong": 1}


def test_a_bench_without_its_yaml_files_tunes_by_its_command_line_and_says_why(tmp_path):
    bench = Bench(tmp_path / "bin", rule({"bias_vector": True}, errors={"102": 0.05}), yaml=False)
    done, problems = tune(tmp_path, bench, line(100))
    assert done.returncode == 0 and winner(problems[100, 64, True]) == 103
    assert "hipblaslt_gentest.py: not found" in done.stderr
    assert [row["solution_index"] for row in override_rows(tmp_path / "out/tuning.txt")] == ["103"]


@pytest.mark.parametrize("yaml", [True, False])
@pytest.mark.parametrize("build", ["6.4", "7"])
@pytest.mark.parametrize(
    ("target", "dtype"), [("gfx942", "f8e4m3"), ("gfx942", "f8e4m3fnuz"), ("gfx1201", "f8e4m3")]
)
def test_fp8_is_asked_for_in_the_gpus_encoding_by_the_builds_name(tmp_path, yaml, build, target, dtype):
    runner, asked = runner_of(Bench(tmp_path, build=build, target=target, yaml=yaml)), request(dtype)
    assert dict(runner.answers([asked]))[asked].outcome is Outcome.OK
    assert runner.answer_by_api(asked, {}).outcome is Outcome.OK


def test_a_row_names_fnuz_as_the_library_reads_it_though_logs_and_results_say_f8_r(tmp_path):
    _, problems = tune(tmp_path, Bench(tmp_path / "bin"), fp8_line(100, "f8_r"))
    assert winner(problems[100, 64, True]) == 102
    assert [row["a_type"] for row in override_rows(tmp_path / "out/tuning.txt")] == ["f8_fnuz_r"]


@pytest.mark.parametrize(
    ("config", "fields", "reason"),
    [
        ({"build": "6.4"}, {"activation": "swish"}, "the activation swish"),
        ({"build": "6.4"}, {"activation": "clamp"}, "the activation clamp"),
        ({"build": "6.4"}, MXFP4, "the scale code 3"),
        ({"build": "6.4", "target": "gfx1201"}, {"dtype": "f8e4m3fnuz"}, "FNUZ types on this GPU"),
        ({"build": "6.4", "yaml": False}, {"scale_d": True}, "scales of C and D"),
        ({}, MXFP4 | {"scale_a": "5"}, "the scale code 5"),
        ({}, MXFP4 | {"d_type": "f4e2m1"}, "the type f4e2m1"),
        ({"mx": False}, MXFP4, "does NOT support FP4"),
    ],
)
def test_what_a_build_lacks_is_unsupported_by_name_and_harms_no_other(tmp_path, config, fields, reason):
    refused, plain = request(**fields), request()
    answers = dict(runner_of(Bench(tmp_path, **config)).answers([refused, plain]))
    assert answers[refused].outcome is Outcome.UNSUPPORTED and reason in answers[refused].reason
    assert answers[plain].outcome is Outcome.OK


def test_rocm_6_gets_no_scale_of_c_or_d_on_its_command_line(tmp_path):
    bench = Bench(tmp_path / "bin", build="6.4")
    log = line(100, dtype="f32_r", api="cpp", extra="--scaleC --scaleD")
    _, problems = tune(tmp_path, bench, log)
    assert winner(problems[100, 64, True]) == 102 and ",102," in (tmp_path / "out/tuning.txt").read_text()
    hotshape("export", tmp_path / "out", "--format", "quicktune", "-o", tmp_path / "export")
    command = shlex.split((tmp_path / "export/tuning_reproduce_commands.log").read_text())
    assert "Solution index: 102" in subprocess.check_output([bench.path, *command[1:]], text=True)


def test_mxfp4_is_tuned_with_its_scales(tmp_path):
    bench = Bench(tmp_path / "bin", target="gfx950")
    log = fp8_line(128, "f4_r").replace("--scaleA 0 --scaleB 0", "--scaleA 3 --scaleB 3")
    _, problems = tune(tmp_path, bench, log)
    [row] = override_rows(tmp_path / "out/tuning.txt")
    assert winner(problems[128, 64, True]) == 102 and (row["a_type"], row["scaleA"]) == ("f4_r", "3")
    blocks = {(e["scaleABlockRowSize"], e["scaleBBlockRowSize"]) for e in bench.entries if e.get("scaleA")}
    assert blocks == {(32, 1)}


def test_run_tells_builds_without_a_revision_apart_by_their_version(tmp_path):
    tune(tmp_path, Bench(tmp_path / "bin", revision=""), line(100))
    assert hotshape("run", tmp_path / "out", "--print-env").returncode == 0
    Bench(tmp_path / "bin", revision="", build="6.4")
    done = hotshape("run", tmp_path / "out", "--print-env")
    assert done.returncode == 2 and "are for hipBLASLt 100200, but" in done.stderr


@pytest.mark.parametrize(("visible", "device"), [({}, 1), ({"HIP_VISIBLE_DEVICES": "1"}, 0)])
def test_quicktunes_command_line_works_in_the_environment_of_its_guide(tmp_path, visible, device):
    bench = Bench(tmp_path / "bin", devices=device + 1)
    (tmp_path / "calls.log").write_text(line(100))
    typed = (
        "--input_file calls.log --output_path test_tuning --requested_solution -1 --cold_iters 200 "
        "--iters=100 --gpu_id 1 --swizzleA"
    )
    env = {"PATH": path_with(bench.folder), "HIPBLASLT_LOG_MASK": 32, "HIPBLASLT_TUNING_FILE": "t.txt"}
    done = hotshape("tune", *typed.split(), "--backend", "hipblaslt", cwd=tmp_path, env=env | visible)
    assert done.returncode == 0, done.stderr
    runs = [run for run in bench.runs if "yaml" in run["options"]]
    assert {run["options"]["device"] for run in runs} == {device}
    assert {(e["cold_iters"], e["iters"]) for e in bench.entries if e.get("flush")} == {(200, 100)}
    assert [row["swizzle_a"] for row in override_rows(tmp_path / "t.txt")] == ["1"]


def test_the_export_reads_a_log_as_tune_does(tmp_path):
    tune(tmp_path, Bench(tmp_path / "bin", rule(times={100: 100})), line(100))
    text = f"{line(100)}#   {line(200)}{line(100)}".replace("\n", "\r\n")
    (log := tmp_path / "calls.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    hotshape("export", tmp_path / "out", "--format", "quicktune", "-o", tmp_path / "qt", "--input_file", log)
    assert (tmp_path / "qt/unique_calls.gz").read_bytes() == line(100).encode()
