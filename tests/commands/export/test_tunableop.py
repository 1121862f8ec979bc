"""`export --format tunableop` from CUDA results."""

import contextlib
import re
import shutil

import pytest
from msgspec.structs import replace

from hotshape.backends.exporting import ExportOptions
from hotshape.commands.export import export
from hotshape.deploy.publishing import retire
from hotshape.errors import InputError
from hotshape.records.problem import Problem
from hotshape.records.trial import Outcome, Trial
from hotshape.store.database import Store
from hotshape.store.result_files import json_text, read_results
from hotshape.workload.reading import read_workload
from tests.commands.export.support import H100, save_result, tuned
from tests.support.cli import hotshape

VALIDATORS = {
    "PT_VERSION": "2.14.1",
    "CUBLASLT_VERSION": "130100",
    "CUDA_DEVICE": "9.0:NVIDIA H100 80GB HBM3",
}
ALGORITHM = {"id": 66, "tile": 23, "split_k": 4, "reduction": 2, "swizzle": 1, "custom": 3, "stages": 35}
STEP = {"kind": "cublaslt", "algorithm": {**ALGORITHM, "inner_shape": 0, "cluster": 5}, "alignment": 16}
NAME = "Gemm_Cublaslt_id_66_tile_23_stages_35_splitk_4_red_2_swizzle_1_custom_3_inner_0_cluster_5"
# It takes any pointer to an element, and does not split K.
HARMLESS = {
    "kind": "cublaslt",
    "algorithm": STEP["algorithm"] | {"split_k": 1, "reduction": 0},
    "alignment": 2,
}
HEAD = [f"Validator,{key},{value}" for key, value in VALIDATORS.items()]


def plan(*steps, scratch_bytes=0):
    return {"backend": "cuda", "scratch_bytes": scratch_bytes, "steps": list(steps or [STEP])}


def linear(m, dtype="bf16", **fields):
    return Problem.of(m, 77, 512, dtype, trans_a="T", **fields)


def exported(tmp_path, problems, validators=VALIDATORS, trials=(), **options):
    options.setdefault("risk_unwritten_output", True)
    shutil.rmtree(tmp_path / "tuned", ignore_errors=True)
    (given := tmp_path / "given.csv").write_text(
        "".join(f"Validator,{k},{v}\r\n" for k, v in validators.items())
    )
    folder = save_result(tmp_path / "tuned", problems)
    with Store(folder) as store:
        store.append(H100.key, trials)
    return export(folder, "tunableop", tmp_path / "out.csv", ExportOptions(validators=given, **options))


def test_each_operator_is_spelled_as_pytorch_reads_it(tmp_path):
    problems = [linear(64), linear(64, "f16", bias_type="f16"), linear(32, "tf32", batch=8, lda=520)]
    exported(tmp_path, [*(tuned(problem, plan()) for problem in problems), tuned(linear(8))])
    assert (tmp_path / "out0.csv").read_text().splitlines() == [
        *HEAD,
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
        ([tuned(linear(64), plan(scratch_bytes=2**20 + 1))], "may need 1025 KiB"),
        ([tuned(linear(64), plan(), verified=False)], "not verified"),
        ([tuned(linear(64, "f8e4m3"), plan())], "only the default for FP8"),
        ([tuned(linear(64, d_type="f32"), plan())], "no operator"),
        ([tuned(linear(64, "f16", compute_type="f16"), plan())], "no operator"),
        ([tuned(linear(64), plan()), tuned(linear(64, align_b=2))], "also serve another call"),
        ([tuned(linear(64), plan()), tuned(linear(64, beta_zero=False))], "also serve another call"),
    ],
)
def test_what_could_fail_in_pytorch_is_left_out_and_named(tmp_path, problems, reason):
    made = exported(tmp_path, problems, workspace_bytes=2**20)
    assert "Gemm" not in (tmp_path / "out.csv").read_text()
    assert made.warnings[0].startswith("Left out TN 64x77x512") and reason in made.warnings[0]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (tuned(linear(64), plan(HARMLESS | {"alignment": 4})), "pointers on 4 bytes"),
        (tuned(linear(64), plan(HARMLESS, scratch_bytes=4)), "needs workspace"),
        (tuned(linear(64), plan(STEP | {"alignment": 2})), "splits K"),
        (tuned(linear(64, bias_type="bf16"), plan(HARMLESS)), "another activation"),
        (tuned(linear(64, "f16"), plan(HARMLESS)), "accumulate in f16"),
    ],
)
def test_a_row_that_can_misfit_takes_the_flag(tmp_path, row, reason):
    rows = [row, tuned(linear(8), plan(HARMLESS))]
    made = exported(tmp_path, rows, risk_unwritten_output=False, workspace_bytes=2**25)
    assert re.findall(r"tn_(\d+)", (tmp_path / "out0.csv").read_text()) == ["8"]
    assert reason in made.warnings[0] and "WORKSPACE" not in made.summary[1]
    assert "`hotshape run`" in made.warnings[1] and "--risk-unwritten-output" in made.warnings[1]
    made = exported(tmp_path, rows)
    assert re.findall(r"tn_(\d+)", (tmp_path / "out0.csv").read_text()) == ["64", "8"]
    assert "unwritten" in made.warnings[0] and "`hotshape run`" in made.warnings[0]


@pytest.mark.parametrize("need", [2**20 + 1, 9_000_000, 2**25, 2**25 + 1, 200_000_000])
def test_the_printed_variables_give_pytorch_enough_workspace_and_lower_none(tmp_path, need):
    made = exported(tmp_path, [tuned(linear(64), plan(scratch_bytes=need))])
    variables = dict(word.split("=") for word in made.summary[1].split())
    _, kib, count = variables["CUBLAS_WORKSPACE_CONFIG"].split(":")
    offered = 1024 * min(int(variables["CUBLASLT_WORKSPACE_SIZE"]), int(kib) * int(count))
    assert offered >= max(need, 2**25)


def theirs(m, solution="Default"):
    return f"GemmTunableOp_BFloat16_TN,tn_{m}_77_512_ld_512_512_{m},{solution},0.0321"


def rows_of(path):
    lines = path.read_text().splitlines()
    assert lines[: len(HEAD)] == HEAD
    return lines[len(HEAD) :]


def test_each_gpus_file_keeps_the_rows_that_are_not_replaced(tmp_path):
    own = [[theirs(m) for m in range(100, 450)], [theirs(8, NAME) + ",BLAS_PARAMS: { m: 8, n: 77 }"]]
    for number, rows in enumerate(own):
        (tmp_path / f"out{number}.csv").write_text(
            "\n".join([*reversed(HEAD), theirs(64), *rows, theirs(64)])
        )
    for _ in range(2):
        made = exported(tmp_path, [tuned(linear(64), plan()), tuned(linear(8))], gpus=2)
        ours = theirs(64, NAME).replace("0.0321", "0.0125")
        assert [rows_of(tmp_path / f"out{number}.csv") for number in (0, 1)] == [[*r, ours] for r in own]
        assert "kept 351" in made.summary[0]


def test_an_earlier_exports_row_goes_when_it_is_wrong_or_left_out(tmp_path):
    rows = [tuned(linear(m), plan()) for m in (8, 16, 24)]
    (tmp_path / "out0.csv").write_text("\n".join([*HEAD, theirs(32, NAME)]))
    exported(tmp_path, rows)
    wrong = Trial(rows[0].key, rows[0].winner.candidate, Outcome.WRONG)
    later = [tuned(linear(8)), rows[1], tuned(linear(32), plan())]
    made = exported(tmp_path, later, trials=[wrong], risk_unwritten_output=False)
    assert re.findall(r"tn_(\d+)", (tmp_path / "out0.csv").read_text()) == ["32", "24"]
    assert sum("found to be wrong" in warning for warning in made.warnings) == 1


@pytest.mark.parametrize("locked", [False, True])
def test_a_retired_winners_row_goes(tmp_path, locked):
    rows = [tuned(linear(m), plan()) for m in (8, 16)]
    exported(tmp_path, rows)
    with Store(tmp_path / "tuned") if locked else contextlib.nullcontext():
        retire(tmp_path / "tuned", H100, rows[:1], "verify found it wrong")
    options = ExportOptions(validators=tmp_path / "given.csv", risk_unwritten_output=True)
    export(tmp_path / "tuned", "tunableop", tmp_path / "out.csv", options)
    assert re.findall(r"tn_(\d+)", (tmp_path / "out0.csv").read_text()) == ["16"]


@pytest.mark.parametrize(
    "content",
    [b"m,n,k\n1,2,3\n", b"\xff\0", theirs(8).encode(), "\n".join([*HEAD[:2], theirs(8)]).encode()],
    ids=["a table", "binary", "an untuned file", "other validators"],
)
def test_another_file_is_refused_before_anything_is_written(tmp_path, content):
    (tmp_path / "out1.csv").write_bytes(content)
    with pytest.raises(InputError, match=r"out1\.csv .* nothing was written"):
        exported(tmp_path, [tuned(linear(64), plan())], gpus=2)
    assert [(path.name, path.read_bytes()) for path in tmp_path.glob("out*")] == [("out1.csv", content)]


@pytest.mark.parametrize("name", ["results.json", "results.csv", "store.sqlite"])
def test_a_file_of_the_result_is_refused(tmp_path, name):
    exported(tmp_path, [tuned(linear(64), plan())])
    with pytest.raises(InputError, match="nothing was written"):
        export(
            tmp_path / "tuned",
            "tunableop",
            tmp_path / "tuned" / name,
            ExportOptions(None, tmp_path / "given.csv"),
        )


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


def test_the_gpus_table_is_found_among_others(tmp_path):
    exported(tmp_path, [tuned(linear(64), plan())])
    gpu = read_results(tmp_path / "tuned")
    cpu, other = (replace(gpu, devices=(replace(H100, backend=b, model="X"),)) for b in ("cpu", "cuda"))

    def rows(*tables, **options):
        (tmp_path / "tuned/results.json").write_text(json_text(replace(cpu, other_models=tables).to_json()))
        options = ExportOptions(validators=tmp_path / "given.csv", risk_unwritten_output=True, **options)
        return export(tmp_path / "tuned", "tunableop", tmp_path / "new.csv", options).summary[0]

    assert "1 row" in rows(gpu) and "1 row" in rows(other, gpu, model=H100.model)
    with pytest.raises(InputError, match="--model"):
        rows(other, gpu)


@pytest.mark.parametrize(("name", "message"), [("quicktune", "from the cuda back end"), ("pdf", "no format")])
def test_a_format_that_does_not_fit_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        export(save_result(tmp_path / "tuned", []), name, tmp_path / "out", ExportOptions())
