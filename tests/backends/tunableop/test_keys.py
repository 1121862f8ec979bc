"""PyTorch looks a row up by its text, so a key that was read is written back unchanged."""

import pytest
from msgspec.structs import replace

from hotshape import read_workload
from hotshape.backends.exporting import ExportOptions
from hotshape.backends.tunableop import rows
from hotshape.commands.export import export
from hotshape.engine.ranges.bands import groups_to_band
from hotshape.records.problem import Origin, Problem
from hotshape.records.subject import Gemm
from hotshape.workload.own_format import write_workload
from hotshape.workload.token_groups import AUTO
from tests.backends.amd.support import Bench, tune
from tests.workload.test_table_forms import CASES

SLICE = "GemmTunableOp_BFloat16_NN,nn_320_1_448_ld_320_8960_320"
OTHER_NAMES = [
    "GemmTunableOp_BFloat16_NN,nn_320_1_448_ld_320_448_320",
    "GemmStridedBatchedTunableOp_BFloat16_NN,nn_320_1_448_B_1_ld_320_448_320",
]


def keys_in(text):
    return sorted(",".join(line.split(",")[:2]) for line in text.splitlines() if "TunableOp_" in line)


def gemm_of(tmp_path, *keys):
    (tmp_path / "keys.csv").write_text("".join(f"{key}\n" for key in keys))
    write_workload(tmp_path / "calls.json", read_workload(tmp_path / "keys.csv"))
    (entry,) = read_workload(tmp_path / "calls.json").entries
    return entry.subject


def test_tuned_keys_are_exported_as_they_were_read(tmp_path):
    given = "".join((CASES / name).read_text() for name in ("01_dim1_key.csv", "12_interleaved_batch.csv"))
    given += "".join(f"{key}\n" for key in OTHER_NAMES)
    _, problems = tune(tmp_path, Bench(tmp_path / "bin"), given)
    assert [problem["status"] for problem in problems.values()] == ["improved"] * 5
    options = ExportOptions(validators=CASES / "01_validators.csv", risk_unwritten_output=True)
    made = export(tmp_path / "out", "tunableop", tmp_path / "r.csv", options)
    assert keys_in((tmp_path / "r0.csv").read_text()) == keys_in(given)
    assert any("height (1, such as" in warning and "ld_96_1_1" in warning for warning in made.warnings)


def test_a_key_is_no_part_of_the_tasks_key(tmp_path):
    plain = Gemm(Problem.of(320, 1, 448, "bf16"), Origin(api="classic"))
    assert gemm_of(tmp_path, SLICE).key == plain.key
    assert gemm_of(tmp_path, OTHER_NAMES[0]) == plain


def test_a_key_is_written_for_its_own_problem_alone(tmp_path):
    gemm = gemm_of(tmp_path, SLICE)
    assert rows._row_keys(gemm, None) == [SLICE]
    wider = replace(gemm, problem=Problem.of(320, 2, 448, "bf16"))
    assert rows._row_keys(wider, None) == ["GemmTunableOp_BFloat16_NN,nn_320_2_448_ld_320_448_320"]
    forged = replace(gemm, origin=Origin(tunableop_keys=(f"{SLICE}\nValidator,A,B",)))
    assert rows._row_keys(forged, None) == OTHER_NAMES[:1]


@pytest.mark.parametrize(
    "name",
    [
        "pytorch/tunableop_results_gfx1100_pt2.9_training.csv",
        "pytorch/tunableop_results_gfx1151_pt2.11_dynamic.csv",
        "nvidia/qwen3-8b-2layers.untuned0.csv",
    ],
)
def test_every_key_of_a_real_file_comes_back(name, test_data):
    path = test_data / "samples" / name
    written = {key for entry in read_workload(path).entries for key in rows._row_keys(entry.subject, None)}
    assert written == set(keys_in(path.read_text()))


def test_keys_do_not_split_a_layers_token_counts(tmp_path):
    others = [f"GemmTunableOp_BFloat16_NN,nn_320_{n}_448_ld_320_448_320" for n in range(2, 20)]
    (tmp_path / "keys.csv").write_text("\n".join([SLICE, *others, ""]))
    (group,) = groups_to_band(read_workload(tmp_path / "keys.csv").tasks(), AUTO)
    assert list(group) == list(range(1, 20))
