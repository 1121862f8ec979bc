"""Real files, against counts that were made without hotshape."""

import pytest
from msgspec.structs import replace

from hotshape import read_workload
from hotshape.errors import InputError
from tests.workload.writers import counts

PROBLEMS_AND_CALLS = {
    "amd/mask32_Qwen3-32B_quicktune.log": (13, 65),
    "amd/mask32_2024-10_mixed_types.log": (20, 20),
    "amd/mask34_trace_and_bench_2026.log": (1, 1),
    "amd/mask64_geko_workload.yaml": (2, 2),
    "amd/mask64_2026_all_keys.yaml": (1, 1),
    "amd/mask64_Llama-3.1-8B_training.yaml": (15, 15480),
    "amd/rocblas_profile_onnx_bert.yaml": (132, 36456),
    "amd/tuning_file_gfx950_gpt-oss-20b.txt": (20, 20),
    "amd/bench_stdout_yaml_mode_gfx1250.out": (2, 2),
    "nvidia/bert-train.cublaslt-level2.log": (22, 58),
    "pytorch/tunableop_results_cuda_pt2.11.csv": (6, 6),
    "pytorch/tunableop_results_gfx942_pt2.4.csv": (347, 347),
    "pytorch/tunableop_results_gfx1100_pt2.9_training.csv": (52, 52),
    "pytorch/tunableop_results_gfx1151_pt2.11_dynamic.csv": (2038, 2052),
    "pytorch/aiter_bf16_untuned_gemm.csv": (442, 442),
    "pytorch/aiter_a8w8_untuned_gemm.csv": (66, 66),
    "pytorch/aiter_bf16_untuned_batched_gemm.csv": (26, 26),
    "pytorch/cublaslt_level5_h200.log": (3, 3),
    "pytorch/cublas_classic_v13.4_excerpt.log": (3, 3),
    "pytorch/trace_h100_bert_small_pt2.6.json.gz": (4, 26),
    "pytorch/trace_rocm_vllm_decode_graph.json.gz": (1, 1),
    "pytorch/shapes_gnmt_mnk.csv": (14, 17),
}


@pytest.mark.parametrize("name", PROBLEMS_AND_CALLS)
def test_a_real_file_gives_its_known_counts(name, test_data):
    workload = read_workload(test_data / "samples" / name, strict=True)
    assert (len(workload.entries), workload.calls) == PROBLEMS_AND_CALLS[name]
    assert not any(entry.problem.unknown for entry in workload.entries)
    assert not workload.withheld


def test_five_recordings_of_one_program_agree(test_data):
    def recording(ending):
        return counts(read_workload(test_data / f"samples/nvidia/qwen3-8b-2layers.{ending}", strict=True))

    def without_strides(problems):
        return {replace(problem, stride_a=0, stride_b=0) for problem in problems}

    expected = recording("cublaslt-level2.log")
    assert (len(expected), sum(expected.values())) == (23, 96)
    for ending in ("cublaslt-level5.log", "cublas.log.gz", "trace.json.gz"):
        assert recording(ending) == expected
    assert without_strides(recording("untuned0.csv")) == without_strides(expected)


def test_gemms_replayed_from_a_graph_are_reported(test_data):
    workload = read_workload(test_data / "samples/pytorch/trace_rocm_vllm_decode_graph.json.gz")
    assert sum(kernel.launches for kernel in workload.gpu_time.other if kernel.gemm) == 72


@pytest.mark.parametrize(
    "name", ["shapes_deepbench_as_conv.csv", "cuda_l2_h100_speedups_offline.csv", "SOURCES.md"]
)
def test_a_file_that_only_resembles_a_table_is_refused(name, test_data):
    with pytest.raises(InputError, match="has no GEMM calls"):
        read_workload(test_data / "samples/pytorch" / name)
