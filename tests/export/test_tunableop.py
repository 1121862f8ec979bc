"""`export --format tunableop` from CUDA results."""

import pytest

from hotshape.deploy.export import ExportOptions, export
from hotshape.errors import InputError
from hotshape.problem import Problem
from hotshape.workload.reading import read_workload
from tests.export.support import save_result, tuned
from tests.support.cli import hotshape

VALIDATORS = {
    "PT_VERSION": "2.14.1",
    "CUBLASLT_VERSION": "130100",
    "CUDA_DEVICE": "9.0:NVIDIA H100 80GB HBM3",
}
ALGORITHM = {"id": 66, "tile": 23, "split_k": 4, "reduction": 2, "swizzle": 1, "custom": 3, "stages": 35}
STEP = {"kind": "cublaslt", "algorithm": {**ALGORITHM, "inner_shape": 0, "cluster": 5}, "alignment": 16}
NAME = "Gemm_Cublaslt_id_66_tile_23_stages_35_splitk_4_red_2_swizzle_1_custom_3_inner_0_cluster_5"


def plan(*steps, scratch_bytes=0):
    return {"backend": "cuda", "scratch_bytes": scratch_bytes, "steps": list(steps or [STEP])}


def linear(m, dtype="bf16", **fields):
    return Problem.of(m, 77, 512, dtype, trans_a="T", **fields)


def exported(tmp_path, problems, validators=VALIDATORS, **options):
    (given := tmp_path / "given.csv").write_text(
        "".join(f"Validator,{k},{v}\r\n" for k, v in validators.items())
    )
    folder = save_result(tmp_path / "tuned", problems)
    return export(folder, "tunableop", tmp_path / "out.csv", ExportOptions(validators=given, **options))


def test_each_operator_is_spelled_as_pytorch_reads_it(tmp_path):
    problems = [linear(64), linear(64, "f16", bias_type="f16"), linear(32, "tf32", batch=8, lda=520)]
    exported(tmp_path, [*(tuned(problem, plan()) for problem in problems), tuned(linear(8))])
    assert (tmp_path / "out0.csv").read_text().splitlines() == [
        *(f"Validator,{key},{value}" for key, value in VALIDATORS.items()),
        f"GemmTunableOp_BFloat16_TN,tn_64_77_512_ld_512_512_64,{NAME},0.0125",
        f"GemmAndBiasTunableOp_Half_TN,tn_64_77_512_ld_512_512_64,{NAME},0.0125",
        f"GemmStridedBatchedTunableOp_tf32_TN,tn_32_77_512_B_8_ld_520_512_32,{NAME},0.0125",
    ]
    assert {entry.problem for entry in read_workload(tmp_path / "out.csv").entries} == set(problems)


@pytest.mark.parametrize(
    ("problems", "reason"),
    [
        ([tuned(linear(64), plan(STEP, STEP))], "not a single call"),
        ([tuned(linear(64), plan({"kind": "kernel"}))], "not a single call"),
        ([tuned(linear(64), plan(scratch_bytes=2**20 + 1))], "needs 1025 KiB"),
        ([tuned(linear(64), plan(), verified=False)], "not verified"),
        ([tuned(linear(64, "f8e4m3"), plan())], "only the default for FP8"),
        ([tuned(linear(64, d_type="f32"), plan())], "no operator"),
        ([tuned(linear(64, "f16", compute_type="f16"), plan())], "no operator"),
        ([tuned(linear(64), plan()), tuned(linear(64, align_b=2))], "also serve another call"),
        ([tuned(linear(64), plan()), tuned(linear(64, beta_zero=False))], "also serve another call"),
    ],
)
def test_what_could_fail_in_pytorch_is_left_out_and_named(tmp_path, problems, reason):
    made = exported(tmp_path, problems)
    assert "Gemm" not in (tmp_path / "out.csv").read_text()
    assert made.warnings[0].startswith("Left out TN 64x77x512") and reason in made.warnings[0]


def test_a_larger_workspace_comes_with_its_variable(tmp_path):
    made = exported(tmp_path, [tuned(linear(64), plan(scratch_bytes=5_000_000))], workspace_bytes=2**25)
    assert NAME in (tmp_path / "out.csv").read_text() and "CUBLASLT_WORKSPACE_SIZE=4883" in made.summary[1]


@pytest.mark.parametrize(
    "change", [{"PT_VERSION": "2.9.1"}, {"CUBLASLT_VERSION": "120901"}, {"CUDA_DEVICE": "9.0:NVIDIA H200"}]
)
def test_another_pytorch_library_or_gpu_is_refused(tmp_path, change):
    with pytest.raises(InputError, match=next(iter(change.values()))):
        exported(tmp_path, [tuned(linear(64), plan())], VALIDATORS | change)
    assert not (tmp_path / "out.csv").exists()


def test_validators_and_gpus_are_asked_of_the_applications_pytorch(tmp_path):
    (tmp_path / "torch.py").write_text(
        "class cuda:\n    device_count = lambda: 2\n"
        f"    class tunable:\n        get_validators = lambda: {list(VALIDATORS.items())}\n"
    )
    folder = save_result(tmp_path / "tuned", [tuned(linear(64), plan())])
    done = hotshape("export", folder, "--format", "tunableop", "-o", "new/results0.csv", cwd=tmp_path)
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == ["results0.csv", "results1.csv"]
    assert f"TUNING=0 PYTORCH_TUNABLEOP_FILENAME={tmp_path}/new/results%d.csv" in done.stdout
    done = hotshape(
        "export", folder, "--format", "tunableop", "-o", tmp_path / "x.csv", "--python", "/no/python"
    )
    assert done.returncode == 2 and "--validators" in done.stderr


@pytest.mark.parametrize(("name", "message"), [("quicktune", "from the cuda back end"), ("pdf", "no format")])
def test_a_format_that_does_not_fit_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        export(save_result(tmp_path / "tuned", []), name, tmp_path / "out", ExportOptions())
