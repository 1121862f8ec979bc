"""Scripts, pasted output and logs as people have them. The files in cases/ are small copies of such input."""

import json
import random
import re
from pathlib import Path

import pytest
import yaml

from hotshape import read_workload
from hotshape.errors import InputError
from hotshape.records.problem import Problem
from hotshape.workload import inspection
from tests.backends.amd.support import Bench
from tests.support.cli import hotshape
from tests.workload.test_every_format import LOGGED, LOGS, SAVED
from tests.workload.writers import (
    FORMATS,
    bench_line,
    counts,
    kernel,
    operator,
    profile_fields,
    rocblas_line,
    trace,
)

CASES = Path(__file__).parent / "cases"
PLAIN, OTHER = Problem.of(64, 32, 128, "f32"), Problem.of(8, 16, 24, "f32")
LINE = rocblas_line(PLAIN)
ROCBLAS_HEADER = "transA,transB,M,N,K,alpha,lda,beta,ldb,ldc,cold_iters,hot_iters,rocblas-Gflops,us\n"


def blockscale(m, n, k):
    return Problem.of(m, n, k, "f8e4m3", trans_a="T", scale_a="block", scale_b="block")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("02_commented.sh", {Problem.of(384, 96, 640, "f32"): 1}),
        ("06_old_bench_output.txt", {Problem.of(192, 320, 448, "f32"): 1}),
        ("07_bench_output_pasted.txt", {Problem.of(832, 56, 1216, "f16", trans_a="T", lda=1216): 1}),
        ("09_small_ld.sh", {Problem.of(96, 224, 800, "f32", ldb=800): 1, Problem.of(96, 224, 160, "f32"): 1}),
        (
            "10_rocblas_flags.log",
            {Problem.of(1600, 144, 896, "f32"): 1, Problem.of(768, 768, 320, "tf32"): 1},
        ),
        ("14_conv_trace.json", {Problem.of(40, 4, 96, "f16", trans_a="T"): 1}),
        ("16_aiter_server.log", {blockscale(1408, 36, 2560): 2, blockscale(2560, 900, 704): 1}),
        ("17_rocblas_layer1.log", {Problem.of(448, 24, 192, "f16", trans_a="T"): 2}),
        ("20_variable_program.sh", {Problem.of(2400, 192, 320, "f32"): 1}),
    ],
)
def test_each_case_gives_exactly_its_calls(name, expected):
    assert counts(read_workload(CASES / name, strict=True)) == expected


def test_a_switch_that_a_spreadsheet_rewrote_is_still_off(only):
    text = (CASES / "06_old_bench_output.txt").read_text()
    assert only(text.replace("N,N,0,", "N,N,0E+00,")).problem == Problem.of(192, 320, 448, "f32")


def test_pasted_output_has_its_time():
    assert read_workload(CASES / "07_bench_output_pasted.txt").entries[0].measured_us == 13.5


def test_a_complex_gemm_is_kept_as_one_that_cannot_be_tuned():
    entries = read_workload(CASES / "21_complex_results.csv", strict=True).entries
    found = {e.problem.label: (e.measured_us, inspection.obstacle(e.problem) is None) for e in entries}
    assert found == {"NN 320x192x64 f32 beta": (11.5, True), "NN 320x192x64 c32 beta": (31.5, False)}


@pytest.mark.parametrize(
    ("beta", "zero"),
    [("(0,0)", True), ("(0,1)", False), ("(0: 0)", True), ("(2: 0)", False), ("(0+1j)", False)],
)
def test_a_complex_beta_is_zero_only_in_both_parts(beta, zero, only):
    output = f"{ROCBLAS_HEADER}N,N,64,32,128,(1,0),64,{beta},128,64,2,10,1.5,2.5\n"
    profile = f'- {{ rocblas_function: "rocblas_cgemm", M: 4, N: 5, K: 6, alpha: (1,0), beta: {beta} }}\n'
    assert only(output).problem.beta_zero == only(profile).problem.beta_zero == zero


def test_token_weights_go_by_k_in_a_weight_gradient():
    workload = read_workload(CASES / "26_weight_gradient.csv").weight_tokens({32: 200})
    assert {entry.problem.label.removesuffix(" bf16"): entry.calls for entry in workload.entries} == {
        "TN 4096x32x4096": 200,
        "NT 4096x1024x32": 200,
        "TN 512x32x128 bf16 batch 8": 200,
        "NT 4096x32x2048": 1,
    }


@pytest.mark.parametrize("comment", ["#", "# ", "  ## sudo /opt/rocm/bin/", "\t# A=1 ", "true # ", "# 2. "])
@pytest.mark.parametrize("name", LOGS)
def test_records_that_are_commented_out_do_not_count(name, comment, read):
    start, write, _ = FORMATS[name]
    commented = "".join(comment + line for line in write(OTHER).splitlines(keepends=True))
    assert counts(read(start + write(PLAIN) + commented + write(PLAIN), strict=True)) == {PLAIN: 2}


@pytest.mark.parametrize(
    "aside", ["REM {}", ":: {}", "  // {}", ": '\n{}'\n", ": <<'END'\n{}END\n", "<<OLD\n\n{}OLD\n"]
)
def test_other_ways_to_put_lines_aside_are_comments_too(aside, read):
    workload = read(aside.format(rocblas_line(OTHER)) + LINE + LINE.replace("-m 64", "-m x"))
    assert counts(workload) == {PLAIN: 1}
    assert workload.skipped[0].line == aside.format(LINE).count("\n") + 2


@pytest.mark.parametrize("between", ["; ", " && ", " > a.txt 2>&1 & "])
def test_a_line_may_hold_several_commands(between, read):
    text = LINE.strip() + between + rocblas_line(OTHER)
    assert counts(read(text, strict=True)) == {PLAIN: 1, OTHER: 1}


@pytest.mark.parametrize("prefix", ["root@gpu:/work# ", "#12 3.45 ", "50%|## | ", "[worker #1] ", "+ "])
def test_other_uses_of_the_sign_hide_nothing(prefix, read):
    assert read(prefix + bench_line(PLAIN), strict=True).calls == 1


def test_comments_are_said_to_be_left_out(read):
    assert "commented out" in read(f"#{LINE}{LINE}").notes[0]
    assert not read(f"#!/bin/sh\n# A remark.\n{LINE}").notes
    with pytest.raises(InputError, match="only in comments"):
        read(f"#{LINE}")


@pytest.mark.parametrize(
    "script",
    [
        "$BENCH -f gemm -r s -m 64 -n 32 -k 128",
        'HIP_VISIBLE_DEVICES=$gpu "${bench}" \\\n  -f gemm -m 64 \\\n  -n 32 -k 128 -i $iters',
        "${B:-./hipblaslt-bench} -r s -m 64 -n 32 -k 128",
        '"$@" -f gemm -r s -m 64 -n 32 -k 128',
        "$B --transA N -r s -m 64 -n 32 -k 128",
        'export B="$ROCM/bin/hipblaslt-bench"\n"$B" -r s -m 64 -n 32 -k 128',
        "out=$(hipblaslt-bench -r s -m 64 -n 32 -k 128)",
        "Run `hipblaslt-bench -r s -m 64 -n 32 -k 128 -v` twice.",
        "B='bin/hipblaslt-bench -r s'\nM=64  # outputs\nrest=\"\"\n$B -m $M -n 32 -k 128 ${rest}",
    ],
)
def test_variables_that_have_one_meaning_are_read(script, only):
    assert only(script + "\n").problem == PLAIN


@pytest.mark.parametrize(
    "setting",
    ["", "m=8\nfor m in 1 2; do", "m=8\nwhile ((m*=2)); do", "m=8\nif x; then\n  m=9\nfi", "m=8\nread m"],
)
def test_a_variable_with_no_one_value_is_named(setting, read):
    with pytest.raises(InputError, match=r"'\$m'.*bash -x"):
        read(f"{setting}\nrocblas-bench -f gemm -m $m -n 32 -k 128\n")


def test_a_variable_is_not_taken_for_the_value_of_a_switch(read):
    with pytest.raises(InputError, match=r"'\$types'"):
        read("hipblaslt-bench -m 64 -n 32 -k 128 -v $types\n")


def test_an_unknown_program_is_not_guessed(read):
    with pytest.raises(InputError, match="shell variable"):
        read("$program -m 64 -n 32 -k 128\n")


@pytest.mark.parametrize("program", ["rocblas-bench -f gemm --transposeA", "hipblaslt-bench --transA"])
def test_both_benches_raise_small_leading_dimensions(program, only):
    entry = only(f"{program} T -r s -m 64 -n 32 -k 128 --lda 64 --ldb 200 --ldc 0 --ldd 1\n")
    assert entry.problem == Problem.of(64, 32, 128, "f32", trans_a="T", ldb=200)


@pytest.mark.parametrize(
    ("flags", "label", "unknown"),
    [
        ("-r s --math_mode 0", "NN 64x32x128 f32", ()),
        ("-r s --math_mode 1", "NN 64x32x128 tf32", ()),
        ("-r d --math_mode 1", "NN 64x32x128 f64", ()),
        ("-r s --math_mode 2", "NN 64x32x128 f32", (("math_mode", "2"),)),
        ("--side L --uplo U --incx 1", "NN 64x32x128 f32", ()),
        ("--batch_count 9 --flush_memory_size 99 --log_datatype", "NN 64x32x128 f32", ()),
    ],
)
def test_rocblas_flags_mean_what_they_do_to_the_bench(flags, label, unknown, only):
    problem = only(f"rocblas-bench -f gemm -m 64 -n 32 -k 128 {flags}\n").problem
    assert (problem.label, problem.unknown) == (label, unknown)


@pytest.mark.parametrize(
    ("command", "types"),
    [
        ("rocblas-bench -f gemm_ex -r h", ("f16", "f16", "f16")),
        ("rocblas-bench -f gemm_ex -r h --compute_type s", ("f16", "f16", "f32")),
        ("rocblas-bench -f gemm_ex --a_type bf16_r --b_type bf16_r", ("bf16", "f32", "f32")),
        ("hipblaslt-bench --a_type f8_r --b_type f8_r", ("f8e4m3", "f16", "f32")),
    ],
)
def test_a_type_that_is_left_out_is_the_benchs_precision(command, types, only):
    problem = only(f"{command} -m 64 -n 32 -k 128\n").problem
    assert (problem.a_type, problem.d_type, problem.compute_type) == types


def test_a_typed_last_line_is_not_taken_for_a_cut_one(read):
    line = "rocblas-bench -f gemm -r s -m 64 -n 32 -k 128 --alpha 1 --ldc 64"
    assert read(f"{line} -i 10\n{line} --beta 0", strict=True).calls == 2


def test_bench_rows_for_several_gpus_are_not_added_up(read):
    start, write, _ = FORMATS["tuning file"]
    other_gpu = write(PLAIN).replace("gfx942", "gfx950").replace("12.5", "99")
    workload = read(start + write(PLAIN) + write(OTHER) + other_gpu, strict=True)
    assert [(entry.calls, entry.measured_us) for entry in workload.entries] == [(1, 12.5)] * 2
    assert any("2 GPUs" in note and "gfx942" in note for note in workload.notes)


def test_a_pasted_session_counts_each_run_once(read):
    command = "$ rocblas-bench -f gemm -r {} -m 64 -n 32 -k 128\nQuery device success\n"
    output = f"{ROCBLAS_HEADER}N,N,64,32,128,1,64,0,128,64, 2, 10, 1.5, 2.5\n"
    assert counts(read(command.format("d") + output, strict=True)) == {PLAIN.cast("f64"): 1}
    assert [(e.calls, e.measured_us) for e in read(command.format("s") + output).entries] == [(1, 2.5)]
    assert counts(read(output, dtype="f16")) == {PLAIN.cast("f16"): 1}


def test_candidates_and_the_winner_are_one_call_without_the_banner(read):
    header, row = (CASES / "07_bench_output_pasted.txt").read_text().removeprefix("[0]:").splitlines()
    run = f"[0]:{header}\n{row}\n[1]:{header}\n{row}\nWinner: \n[0]:{header}\n{row}\n"
    assert (read(run, strict=True).calls, read(run * 2, strict=True).calls) == (1, 2)


def test_the_results_of_other_functions_are_passed_over(read):
    trsm = "side,uplo,transA,diag,M,N,alpha,lda,ldb,rocblas-Gflops,us\nL,U,N,N,8,8,1,8,8,1,2\n"
    geam = "transA,transB,M,N,alpha,lda,beta,ldb,ldc,rocblas-Gflops,us\nN,N,8,8,1,8,0,8,8,1,2\n"
    gemm = f"{ROCBLAS_HEADER}N,N,64,32,128,1,64,0,128,64,2,10,1.5,2.5\n"
    assert counts(read(gemm + trsm + gemm + geam, strict=True)) == {PLAIN: 2}


def test_a_table_made_from_bench_output_keeps_its_own_columns(read):
    text = "calls,transA,transB,m,n,k,alpha,dtype,hipblaslt-Gflops\n7,N,N,64,32,128,1,f32,1.5\n"
    assert counts(read(text, strict=True)) == {PLAIN: 7}


def test_rocblas_trace_lines_of_each_kind(read):
    workload = read(
        "rocblas_sgemm,N,N,64,32,128,1,0x7f00,64,0x7f10,128,0,0x7f20,64,atomics_allowed\n"
        "rocblas_zgemm_strided_batched,C,N,4,5,6,(1,0),0x1,6,24,0x2,6,0,(0,1),0x3,4,20,3\n"
        "rocblas_hgemm_batched,N,T,4,5,6,1,0x1,4,0x2,5,0,0x3,4,9,atomics_not_allowed\n"
        "rocblas_gemm_tensile_backend,N,N,64,32,128\nrocblas_strsm,L,U,N,N,4,4\n"
        "rocblas_gemm_ex_get_solutions,N,N,64,32,128\n",
        strict=True,
    )
    assert not workload.shapeless
    pointers = [("batch_mode", "pointer array")]
    assert counts(workload) == {
        PLAIN: 1,
        Problem.of(4, 5, 6, "c64", trans_a="T", batch=3, stride_b=0, beta_zero=False): 1,
        Problem.of(4, 5, 6, "f16", trans_b="T", batch=9, compute_type="f16", unknown=pointers): 1,
    }


def test_a_trace_line_may_have_a_flags_name_and_a_beta_on_the_device(read):
    line = FORMATS["rocblas trace"][1](PLAIN)
    on_device = "rocblas_sgemm,N,N,64,32,128,0x7fa8,0x7f00,64,0x7f10,128,0x7fac,0x7f20,64\n"
    workload = read(on_device + line.replace("none", "fp16_alt_impl"), strict=True)
    assert {entry.problem.unknown for entry in workload.entries} == {(), (("flags", "fp16_alt_impl"),)}
    assert any("do not give beta" in note for note in workload.notes)


def test_a_call_in_two_of_rocblas_logs_is_counted_once(read):
    assert read(FORMATS["rocblas trace"][1](PLAIN) + LINE, strict=True).calls == 1


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ((CASES / "19_bench_suite.yaml").read_text(), "test suite.*ROCBLAS_LAYER=2"),
        (
            "Definitions:\n- &a\n  - {M: 1, N: 1, K: 1, a_type: f32_r}\nTests:\n- matrix_size: *a\n",
            "test suite",
        ),
        ("Tests:\n- name: mine\n  function: gemm\n  M: 1\n  N: [1, 2]\n  K: 3\n", "test suite"),
        (json.dumps({"rocprofiler-sdk-tool": [{"metadata": {}}]}, indent=1), "rocprof's JSON.*capture"),
        (trace([{"ph": "X", "name": "Cijk", "dur": "3", "args": {"BeginNs": "1"}}]), "rocprof's JSON"),
        ('"Kind","Agent_Id","Kernel_Name"\n"KERNEL_DISPATCH",1,"Cijk"\n', "profiler's table"),
        (b"SQLite format 3\0\x10\0\1\1", "database"),
        ("GlobalParameters:\n  NumWarmups: 1\n", "Tensile configuration"),
        ("Definitions:\n- &a\n  - {M: 1, N: 1, K: 1, a_type: f32_r}\n", "test suite"),
        ('{"1": {"BLOCK_SIZE_M": 16}}', "Triton kernel's tuned settings"),
        ("[aiter] import [module_gemm]\n", "AITER_LOG_TUNED_CONFIG=1"),
    ],
    ids=range(11),
)
def test_what_is_not_read_is_refused_by_name(content, name, read):
    with pytest.raises(InputError, match=name):
        read(content)


def test_a_convolutions_kernels_are_no_unattributed_gemms(read):
    workload = read_workload(CASES / "14_conv_trace.json")
    assert (workload.notes, [(k.launches, k.gemm) for k in workload.gpu_time.other]) == ((), [(2, False)])
    events = [
        operator("aten::mm", [[4, 8], [8, 16]], [[8, 1], [1, 8]]),
        operator("aten::convolution_backward", [], id=2, ts=10),
        kernel("Cijk_a", 10, id=2),
        kernel("Cijk_a", 30, id=7),
    ]
    workload = read(trace(events))
    assert [(k.total_us, k.gemm) for k in workload.gpu_time.other] == [(30, True), (10, False)]
    assert "75.0%" in workload.notes[0]
    assert "graph" not in workload.notes[0]
    replay = {**kernel("hipGraphLaunch", 1), "cat": "cuda_runtime"}
    assert "replays graphs" in read(trace([*events, replay])).notes[0]


@pytest.mark.parametrize(("beta", "zero"), [("0", True), ("1", False)])
@pytest.mark.parametrize(("name", "batch"), [("aten::addmm", []), ("aten::baddbmm.dtype", [3])])
def test_out_dtype_is_not_taken_for_beta(name, batch, beta, zero, only):
    dims = [[*batch, 4, 16], [*batch, 4, 8], [*batch, 8, 16], [], [], []]
    types = ["float", "c10::Half", "c10::Half", "Scalar", "Scalar", "Scalar"]
    problem = only(trace([operator(name, dims, None, types, ["", "", "", "6", beta, "1"])])).problem
    assert (problem.a_type, problem.d_type, problem.beta_zero) == ("f16", "f32", zero)
    assert only(trace([operator(name, dims, None, types)])).problem.unknown == (
        ("out_dtype", "not recorded"),
    )


@pytest.mark.parametrize(
    ("addend", "strides", "outputs", "ending"),
    [
        ([1, 16], [16, 1], 16, "bias"),
        ([4, 1], [1, 1], 16, "beta"),
        ([16], [2], 16, "beta"),
        ([1], [1], 1, "beta"),
    ],
)
def test_pytorch_fuses_a_contiguous_row(addend, strides, outputs, ending, only):
    event = operator("aten::addmm", [addend, [4, 8], [8, outputs]], [strides, [8, 1], [1, 8]])
    assert only(trace([event])).problem.label.endswith(f"bf16 {ending}")


@pytest.mark.parametrize(("name", "ending"), [("aten::addmm", "bias"), ("aten::addmm_", "beta")])
def test_a_row_for_one_token_is_fused_unless_it_is_the_output(name, ending, only):
    event = operator(name, [[1, 16], [1, 8], [8, 16]], [[16, 1], [8, 1], [1, 8]])
    assert only(trace([event])).problem.label.endswith(ending)


def test_bench_output_whose_columns_were_moved_is_a_table(only):
    assert only("m,n,k,[0]:transA,transB,a_type\n64,32,128,N,N,f32_r\n").problem == PLAIN
    assert only("m|n|k|transA|transB|d_type|hipblaslt-Gflops\n64|32|128|N|N|f32_r|9\n").problem == PLAIN


def test_yaml_may_keep_the_fence_that_it_was_copied_with(only):
    assert only(f"```yaml\n{yaml.dump([profile_fields(PLAIN)])}```\n").problem == PLAIN


def test_inspect_tells_apart_problems_that_differ_in_one_type_or_scale(save):
    rows = hotshape("inspect", CASES / "13_mixed_fp8.log").stdout.splitlines()[3:5]
    assert sorted("e5m2" in row for row in rows) == [False, True]
    changes = ["", "--c_type f16_r", "--compute_type f32_f16_r", "--scaleB 2", "--scaleD", "--swizzleA"]
    changes += ["--swizzleB", "--ldc 72", "--bias_vector", "--bias_vector --bias_type f16_r"]
    line = "hipblaslt-bench -m 64 -n 32 -k 128 -r f32_r --ldd 64"
    rows = hotshape("inspect", save("".join(f"{line} {change}\n" for change in changes))).stdout.splitlines()
    assert len({re.sub(r"~\S+| ", "", row) for row in rows[3:13]}) == len(changes)


def test_rocblas_lines_with_a_workspace_or_a_math_mode_are_tuned(tmp_path):
    flags = ["--backend", "hipblaslt", "--hipblaslt", Bench(tmp_path).path, "--budget", "10m", "--no-report"]
    done = hotshape("tune", CASES / "10_rocblas_flags.log", *flags, "-o", tmp_path / "out")
    rows = json.loads((tmp_path / "out/results.json").read_text())["problems"]
    timed = {(row["m"], row["compute_type"]) for row in rows if row["default_us"]}
    assert timed == {(1600, "f32"), (768, "tf32")}, done.stderr


@pytest.mark.parametrize(
    ("line", "table", "columns", "cells"),
    [
        ("is {}, not found tuned config in /tmp/{}, will use default config!", "a8w8_tuned_gemm.csv", "", ""),
        ("is {}, found padded_M: 9, N:9, K:9 is tuned on cu_num = 80 in {} ,", "a4w4_tuned_gemm.csv", "", ""),
        (
            "{} q_dtype_w:torch.float8_e4m3fnuz, found padded_M: 9, N:9, K:9 is tuned, in {}!",
            "a8w8_bpreshuffle_tuned_gemm.csv",
            ",q_dtype_w",
            ",torch.float8_e4m3fnuz",
        ),
        (
            "is {} dtype='torch.float16' otype='torch.float32' bias=True, scaleAB=False, bpreshuffle=True, "
            "not found tuned config in {}, will use default config! using torch solution:0",
            "bf16_tuned_gemm.csv",
            ",dtype,outdtype,bias,bpreshuffle",
            ",torch.float16,torch.float32,True,True",
        ),
        ("is {}, not found tuned config in CKGEMM or asmGEMM, will", "a4w4_untuned_gemm.csv", "", ""),
        ("is {}, is tuned in CKGEMM , kernel name is a8w8_blockscale_1x128!", "a8w8_blockscale.csv", "", ""),
        ("is B:6, {}, not found tuned config in CKGEMM, will", "a8w8_untuned_batched_gemm.csv", ",B", ",6"),
        ("is B:6, {} dtype is bf16, not found tuned config in CKGEMM,", "bf16_untuned.csv", ",B", ",6"),
    ],
)
def test_aiters_lines_give_the_problems_that_its_tables_do(line, table, columns, cells, read):
    rng = random.Random(line)
    sizes = [[rng.choice([1, 77, 4096]) for _ in "MNK"] for _ in range(30)]
    log = "".join(f"[aiter] shape {line.format('M:{}, N:{}, K:{}'.format(*x), table)}\n" for x in sizes)
    rows = "".join("{},{},{}".format(*x) + f"{cells}\n" for x in sizes)
    assert counts(read(log, strict=True)) == counts(read(f"M,N,K{columns}\n{rows}", table, strict=True))


@pytest.mark.parametrize("form", SAVED | LOGGED)
def test_aiters_lines_read_alike_however_they_were_logged_and_saved(form, read):
    path = CASES / "16_aiter_server.log"
    assert counts(read((SAVED | LOGGED)[form](path.read_text()), strict=True)) == counts(read_workload(path))


def test_aiter_lines_of_two_processes_that_ran_together_both_count(read):
    line = (CASES / "16_aiter_server.log").read_text().splitlines()[0]
    assert counts(read(f"{line}{line}\n", strict=True)) == {blockscale(1408, 36, 2560): 2}


def test_an_aiter_line_that_is_cut_off_is_never_misread(read):
    line = (CASES / "16_aiter_server.log").read_text().splitlines(keepends=True)[0]
    for length in range(len(line)):
        assert counts(read(line + line[:length])).keys() == {blockscale(1408, 36, 2560)}
