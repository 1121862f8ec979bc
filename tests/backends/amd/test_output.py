"""The readers of the bench's output and of tuning files, and the bound on errors."""

import pytest

from hotshape.backends.amd.hipblaslt.output import ResultBlock, read_banner, read_sections
from hotshape.backends.amd.hipblaslt.override import merged_text, revision_of
from hotshape.backends.amd.hipblaslt.tolerance import judge
from hotshape.records.problem import Problem


@pytest.mark.parametrize(
    ("name", "revision", "device", "results"),
    [
        (
            "single_gfx950",
            "de5c1aebb6-dirty",
            ("AMD Instinct MI350X", "gfx950:sramecc+:xnack-"),
            [(914.651, 302128)],
        ),
        (
            "yaml_mode_gfx1250",
            "0f1f8be7165-dirty",
            ("AMD Radeon Graphics", "gfx1250"),
            [(13.18, 1842), (13.04, 1843)],
        ),
    ],
)
def test_real_output_is_read(test_data, name, revision, device, results):
    text = (test_data / f"samples/amd/bench_stdout_{name}.out").read_text()
    assert read_banner(text)[1:] == (revision, 1, {0: device})
    assert [(b.us, b.index) for section in read_sections(text) for b in section.blocks] == results


def test_a_real_tuning_file_survives_merging(test_data):
    text = (test_data / "samples/amd/tuning_file_gfx950_gpt-oss-20b.txt").read_text()
    assert revision_of(text) == "fa9cdd18"
    assert merged_text(text, "Git Version: fa9cdd18\n") == merged_text(text, text) == text


def test_old_headers_complex_numbers_skips_winners_and_cut_lines():
    block = "[{0}]transA, alpha, us\n    N, (1,0), {1}\n    --Solution index: {2}\n".format
    first = block(0, 2.5, 7) + "Skip solution: 1 (best warm-up = 1 us)\n" + block(2, "-nan", 9)
    text = f"Is supported 3 / Total solutions: 3\n{first}Winner: \n{block(0, 2.5, 7)}"
    one, two = read_sections(text + "Is supported 1 / Total solutions: 1\n" + block(0, 3, 1234)[:-3])
    assert [(b.cells["alpha"], b.us, b.index) for b in one.blocks] == [("(1,0)", 2.5, 7), ("(1,0)", None, 9)]
    assert two.blocks[0].index is None


@pytest.mark.parametrize(
    ("dtype", "k", "batch", "rounding", "fault"),
    [
        ("bf16", 16384, 1, 2e-3, 16384**-0.5),  # one term of the sum is lost
        ("bf16", 512, 800, 800 * 1e-3, 800 * 1e-2),
        ("f16", 4096, 1, 2e-4, 2e-3),
        ("f32", 64, 1, 1e-6, 1e-5),
        ("f32", 65536, 1, 1e-5, 5e-4),  # inputs rounded as for tf32
        ("tf32", 4096, 1, 1e-3, 1e-2),
        ("f64", 4096, 1, 1e-14, 1e-7),
        ("i8", 4096, 1, 0, 1e-9),
    ],
)
def test_the_bound_follows_the_type_and_k(dtype, k, batch, rounding, fault):
    problem = Problem.of(1024, 256, k, dtype, batch=batch)
    assert judge(problem, ResultBlock({"norm_error": str(rounding)})).passed
    assert not judge(problem, ResultBlock({"norm_error": str(fault)})).passed
    assert not judge(problem, ResultBlock({"norm_error": "0", "atol": "failed"})).passed
    assert not judge(problem, ResultBlock({})).passed
