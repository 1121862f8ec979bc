import pytest
import yaml

from hotshape.errors import InputError
from hotshape.records.problem import Origin, Problem
from tests.workload.writers import bench_line, counts, profile_fields, profile_line, tuning_record

PLAIN = Problem.of(64, 32, 128, "bf16")
LINE = bench_line(PLAIN).strip()
SIZES = "TRANSA: T\nTRANSB: N\nDataType: B\nDestDataType: S\nComputeDataType: S\nARCH: gfx950\nSizes:\n"


def test_a_bench_line_gives_its_api_and_solution_as_the_origin(only):
    assert only(LINE).origin == Origin(api="c", algorithm=(("solution_index", "4242"),))


def test_the_commonest_origin_is_kept(only):
    entry = only(f"{LINE}\n" + f"{LINE.replace('4242', '7')}\n" * 2)
    assert (entry.calls, entry.origin.algorithm) == (3, (("solution_index", "7"),))


@pytest.mark.parametrize(
    ("flags", "scaling"),
    [
        ("--scaleA", "scalar"),
        ("--scaleA s", "scalar"),
        ("--scaleA v", "vector"),
        ("--scaleA 0", "none"),
        ("--scaleA 2", "vector"),
        ("--scaleA 3", "3"),
    ],
)
def test_scaling_is_read_as_each_release_spells_it(flags, scaling, only):
    assert only(LINE.replace("--a_type", f"{flags} --a_type")).problem.scale_a == scaling


def test_lines_that_differ_in_one_field_stay_apart_and_run_settings_do_not_count(read):
    changes = [
        "--beta 1",
        "--scaleC",
        "--scaleD",
        "--scaleB 1",
        "--swizzleA",
        "--swizzleB",
        "--bias_vector",
        "--gradient",
        "--use_e",
        "--batch_mode 1",
        "--scaleAlpha_vector",
        "--activation_type swish",
        "--compute_type f32_bf16_r",
        "--b_type f8_r",
        "--d_type f32_r",
        "--a_type f4_r",
        "--novel 0",
        "--novel 1",
        "--bias_vector --bias_type f16_r",
    ]
    same = ["", "--alpha 2", "--rotating 512 --iters 9 --flush", "--bias_type f16_r", "--batch_mode 0"]
    workload = read("".join(f"{LINE} {flags}\n" for flags in changes + same), strict=True)
    assert len(workload.entries) == len(changes) + 1
    assert counts(workload)[PLAIN] == len(same)


def test_an_unknown_flag_rules_out_tuning(only):
    assert only(f"{LINE} --batch_mode 1").problem.unknown == (("batch_mode", "1"),)
    assert [name for name, _ in only(f"{LINE} --novel 7").problem.unknown] == ["unrecognised"]


def test_a_grouped_gemm_is_counted_and_named(only):
    entry = only("hipblaslt-bench --grouped_gemm -m 8 -n 0 -k 8 -m 16 -n 4 -k 8 -r bf16_r\n" * 3)
    assert (entry.calls, entry.problem.m) == (3, 16)
    assert entry.problem.unknown == (("grouped_gemm", "m=8,16 n=0,4 k=8,8"),)


def test_a_script_of_typed_commands_is_read(read):
    script = (
        "#!/bin/sh\nhipblaslt-bench --version\n# hipblaslt-bench -m 1 -n 1 -k 1\n"
        "bin/hipblaslt-bench --sizem 64 --sizen 32 \\\n  --sizek 128 -r h --batch 2 -v | tee out\n"
        "sh: hipblaslt-bench: not found\n"
    )
    assert counts(read(script, strict=True)) == {Problem.of(64, 32, 128, "f16", batch=2): 1}


def test_two_lines_that_ran_together_are_not_taken_for_one(read):
    workload = read(f"{LINE}\n{LINE[:60]}{LINE}\n{LINE[:200]}\n")
    assert (workload.calls, [record.line for record in workload.skipped]) == (1, [2, 3])


def test_a_call_in_two_logs_of_one_file_is_counted_once(read):
    assert read(bench_line(PLAIN) * 3 + profile_line(PLAIN, 3)).calls == 3


@pytest.mark.parametrize("flow", [False, None])
def test_a_profile_that_a_yaml_library_rewrote_is_read(flow, read):
    record = profile_fields(PLAIN, calls=5)
    assert counts(read(yaml.dump([record, record], default_flow_style=flow), strict=True)) == {PLAIN: 10}


def test_a_rewritten_profile_that_is_cut_loses_only_its_last_record(read):
    text = yaml.dump([profile_fields(PLAIN, calls=5), profile_fields(PLAIN, calls=6)], sort_keys=False)
    workload = read(text[: text.rindex("\n  activation_type")])
    assert (workload.calls, len(workload.skipped)) == (5, 1)


def test_rocblas_profiles_give_their_gemms_alone(read):
    workload = read(
        '- { rocblas_function: "rocblas_saxpy", N: 5, incx: 1, call_count: 9 }\n'
        "- { rocblas_function: \"rocblas_hgemm\", transA: 'T', M: 4, N: 5, K: 6, call_count: 7 }\n"
        '- { rocblas_function: "rocblas_sgemm_batched", M: 4, N: 5, K: 6, beta: 2, batch_count: 3 }\n',
        strict=True,
    )
    pointers = [("batch_mode", "pointer array")]
    assert counts(workload) == {
        Problem.of(4, 5, 6, "f16", trans_a="T", compute_type="f16"): 7,
        Problem.of(4, 5, 6, "f32", batch=3, beta_zero=False, unknown=pointers): 1,
    }


def test_the_output_of_a_bench_run_counts_its_problem_once_at_the_first_time(only):
    candidates = tuning_record(PLAIN) + tuning_record(PLAIN).replace("12.5", "9")
    entry = only(f"hipBLASLt git version: 0a1b\nIs supported 2 / Total solutions: 2\n[0]:{candidates}")
    assert (entry.calls, entry.measured_us) == (1, 12.5)


def test_a_size_list_has_the_batch_before_k(read):
    workload = read(SIZES + "  - [64, 32, 2, 128]  # first\n  - [1, 2, 3]\n  - [8, 8, 1")
    assert counts(workload) == {Problem.of(64, 32, 128, "bf16", batch=2, trans_a="T", d_type="f32"): 1}
    assert [record.line for record in workload.skipped] == [9, 10]


def test_a_log_that_starts_by_printing_a_size_list_is_a_log(read):
    assert counts(read(f"{SIZES}- [1, 2, 3, 4]\n{LINE}\n")) == {PLAIN: 1}


def test_aliases_late_in_a_profile_are_counted(read):
    first, repeated = profile_fields(PLAIN), profile_fields(PLAIN, calls=5)
    assert read(yaml.dump([first, repeated, repeated], default_flow_style=None, width=9999)).calls == 11


def test_a_size_list_that_asks_for_a_grid_is_refused(read):
    with pytest.raises(InputError, match="SIZE_OPTION"):
        read(SIZES + "  - [64, 32, 2, 128]\nSIZE_OPTION: 1\n")


def test_yaml_aliases_are_never_expanded(read):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(60))
    workload = read(
        f"a0: &a0 [x]\n{levels}{SIZES}- &size [1, 2, 3, 4]\n- *size\n- *a60\n- &loop [*loop, 1, 1, 1]\n"
    )
    assert (workload.calls, len(workload.skipped)) == (2, 2)
