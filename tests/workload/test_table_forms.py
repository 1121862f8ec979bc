"""Tables as other tools and people write them. The files in `cases` were made after real ones."""

from pathlib import Path

import pytest

from hotshape import read_workload
from hotshape.errors import InputError
from hotshape.records.problem import Problem
from tests.workload.writers import CUTLASS_HEADER, counts

CASES = Path(__file__).parent / "cases"
FP8 = {"d_type": "bf16", "scale_a": "vector", "scale_b": "vector"}


def layer(m, n, k, dtype="bf16", **fields):
    return Problem.of(m, n, k, dtype, trans_a="T", **fields)


def found(workload):
    return {entry.problem: (entry.calls, entry.measured_us) for entry in workload.entries}


RIGHT = {
    "03_blas_log.csv": {
        layer(1280, 48, 640): (1, 12.5),
        layer(896, 48, 640, bias_type="bf16"): (1, 11),
        layer(2560, 48, 640, "f8e4m3fnuz", scale_a="scalar", scale_b="scalar"): (1, 9),
    },
    "04_a8w8_bpreshuffle_untuned_gemm.csv": {
        layer(1792, tokens, 2304, "f8e4m3", swizzle_a=True, **FP8): (1, None) for tokens in (24, 48)
    },
    "05_bf16_tuned_gemm.csv": {layer(1344, 6, 1920): (1, 6), layer(2688, 6, 1920): (1, 11)},
    "08_cutlass.csv": {
        Problem.of(704, 320, 192, "f32"): (1, 27),
        Problem.of(704, 320, 192, "f32", trans_b="T"): (1, 29),
    },
    "11_bias_length.csv": {
        layer(1536, 90000, 384, bias_type="bf16"): (1, None),
        layer(384, 12, 768): (1, None),
    },
    "12_interleaved_batch.csv": {
        Problem.of(160, 2, 8, "bf16", batch=3072, lda=491520, stride_a=160): (1, None),
        layer(256, 64, 128): (1, None),
    },
    "22_tracelens_GEMM.csv": {
        layer(1792, 700, 640): (12, 21.5),
        layer(640, 700, 640, bias_type="bf16"): (18, 9.5),
    },
    "23_time_thousands.csv": {layer(4096, 64, 4096): (1000, 2345), layer(4096, 128, 4096): (1000, 900)},
    "24_time_unit.csv": {layer(4096, 64, 4096): (1, 12), layer(4096, 1, 4096): (1, 15)},
    "25_numbered_rows.csv": {
        layer(4096, 64, k): (calls, None) for k, calls in ((4096, 7), (1024, 3), (512, 3))
    },
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_case_gives_its_right_problems_calls_and_times(name):
    workload = read_workload(CASES / name, strict=True)
    assert found(workload) == RIGHT[name]
    assert not any("give only one" in note for note in workload.notes)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ((CASES / "18_untuned_fmoe.csv").read_text("utf-8"), "AITER's table of fused mixture-of-experts"),
        (
            "Problem,Provider,OperationKind,n,h,w,c,k\n1,CUTLASS,conv2d,1,2,3,4,5\n",
            "CUTLASS.*--operation=gemm",
        ),
        (CUTLASS_HEADER + "1,CUTLASS,spgemm" + ",1" * 17 + "\n", "CUTLASS's results for 'spgemm'"),
        ('name,Input Dims,operation_count\naten::add,"((1,),)",3\n', "TraceLens.*GEMM.csv"),
    ],
)
def test_a_table_that_is_not_read_is_refused_by_name(text, name, read):
    with pytest.raises(InputError, match=name):
        read(text)


@pytest.mark.parametrize(
    ("text", "time_us"),
    [
        ('M,N,K,us\n1,2,3,"2,345"\n2,2,3,12.5\n', 2345),
        ('M,N,K,us\n1,2,3,"2,345"\n2,2,3,"12,5"\n', 2.345),
        ('M,N,K,us,tflops\n1,2,3,"2,345",0.25\n', 2345),
        ('M,N,K,us\n1,2,3,"1,234,567"\n', 1234567),
        ('M,N,K,us\n1,2,3,"2,345.5"\n', 2345.5),
        ("M,N,K,us\n1,2,3,2.345\n", 2.345),
        ("M;N;K;us\n1;2;3;2,345\n", 2.345),
        ("M;N;K;us\n1;2,048;3;2,345\n", 2345),
        ("M;N;K;us\n1;2;3;2.345\n2;2;3;12,5\n", 2345),
        ("M;N;K;us\n1;2;3;2 345,5\n", 2345.5),
        ("M,N,K,us\n1,2,3,1.5ms\n", 1500),
        ("M,N,K,us\n1,2,3,1.5e-3 s\n", 1500),
        ("M,N,K,time\n1,2,3,250 ns\n", 0.25),
        ("M,N,K,Avg time (µs)\n1,2,3,7\n", 7),
        ("M,N,K,Time [µs]\n1,2,3,7 µs\n".encode("cp1252"), 7),
        ("M,N,K,latency_ms\n1,2,3,0.25\n", 250),
        ("M,N,K,us,total_ms\n1,2,3,7,9\n", 7),
        ("M,N,K,S\n1,2,3,7\n", None),
        ("M,N,K,us\n1,2,3,-1\n", None),
    ],
)
def test_times_are_read_with_their_units_and_the_files_own_decimal_mark(text, time_us, read):
    workload = read(text, strict=True)
    assert [entry.measured_us for entry in workload.entries if entry.problem.n == 1] == [time_us]
    assert not any("Times that" in note for note in workload.notes)


def test_a_time_with_two_readings_is_refused_and_one_with_none_is_pointed_out(read):
    with pytest.raises(InputError, match=r"line 3: us is 2,345.*write 2345 or 2\.345"):
        read('M,N,K,us\n1,2,3,900\n2,2,3,"2,345"\n')
    for text in ("M,N,K,us\n1,2,3,slow\n", "M,N,K,time\n1,2,3,12\n"):
        workload = read(text)
        assert workload.entries[0].measured_us is None
        assert any("not used, from line 2" in note for note in workload.notes)


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        ("#,M,N,K\n#1,1,2,3\n# 2,1,2,3\n", 2),
        ("Layer,M,N,K\n#1 qkv,1,2,3\n# 2 more were left out\n", 1),
        ("Layer,M,N,K\n1,1,2,3\n#2,1,2,3\n", 1),
        ("M,N,K\n1,2,3\n#1,2,3\n", 1),
    ],
)
def test_a_hash_numbers_a_row_unless_the_others_show_it_to_be_commented_out(text, calls, read):
    assert counts(read(text, strict=True)) == {layer(2, 1, 3): calls}


@pytest.mark.parametrize(
    ("cell", "bias_type"),
    [
        ("2048", "bf16"),
        ("2048.0", "bf16"),
        ('"[1, 2048]"', "bf16"),
        ("torch.Size([2048])", "bf16"),
        ("fp32", "f32"),
        ("N/A", None),
        ("0", None),
    ],
)
def test_a_bias_is_a_switch_a_length_or_a_type(cell, bias_type, only):
    assert only(f"M,N,K,bias\n7,2048,64,{cell}\n").problem.bias_type == bias_type


def test_a_bias_of_another_length_is_not_taken_for_one(read):
    with pytest.raises(InputError, match=r"line 2: bias is '7'.*number of outputs, 2048"):
        read("M,N,K,bias\n7,2048,64,7\n")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a8w8_untuned_gemm.csv", ("i8", "i8", "vector", False)),
        ("a8w8_bpreshuffle_untuned_gemm_model_mxfp4.csv", ("f8e4m3", "f8e4m3", "vector", True)),
        ("dsv3_a8w8_blockscale_wpreshuffle_tuned_gemm.csv", ("f8e4m3", "f8e4m3", "block", True)),
        ("a8w8_mxscale_no_preshuffle.csv", ("f8e4m3", "f8e4m3", "block", False)),
        ("a6w4_untuned_gemm.csv", ("f4e2m1", "mxfp6", "block", False)),
    ],
)
def test_an_aiter_files_name_gives_types_scales_and_the_weights_layout(name, expected, only):
    p = only("M,N,K\n1,2,3\n", name).problem
    assert (p.a_type, p.b_type, p.scale_a, p.swizzle_a) == expected


def test_a_column_outranks_the_files_name(only):
    assert not only("M,N,K,bpreshuffle\n1,2,3,False\n", "bf16_bpreshuffle.csv").problem.swizzle_a


@pytest.mark.parametrize("column", ["gpu", "Device name", "platform"])
def test_kinds_of_gpu_are_alternatives_and_numbered_gpus_share_the_calls(column, read):
    text = column + ",M,N,K,calls,us\n{0},1,2,3,5,10\n{0},2,2,3,5,20\n{1},1,2,3,5,30\n{2},3,2,3,4,40\n"
    workload = read(text.format("H100", "MI300X", "A100"))
    assert list(found(workload).values()) == [(5, 10), (5, 20), (4, None)]
    assert any("3 GPUs" in note and "GPU of line 2" in note for note in workload.notes)
    untimed = "gfx,M,N,K,us\ngfx1250,1,2,3,0\ngfx1250,2,2,3,0\ngfx950,1,2,3,7\n"
    assert list(found(read(untimed)).values()) == [(1, 7), (1, None)]
    assert list(found(read(text.format(0, 1, 2))).values()) == [(10, 20), (5, 20), (4, 40)]


def test_cutlass_rows_are_found_after_its_report_and_a_wrong_kernels_time_is_not_used(only):
    operands = "s8:row,s8:column,void:column,s32:column"
    row = "1,CUTLASS,gemm,k,{},success,universal,64,32,16," + operands + ",1,0,1,s32,{},7\n"
    report = "  Provider: CUTLASS\n" * 99 + "CSV Results:\n\n" + CUTLASS_HEADER
    entry = only(report + row.format("incorrect", 0.001) + report + row.format("passed", 0.002))
    assert (entry.problem, entry.calls, entry.measured_us) == (layer(64, 32, 16, "i8"), 1, 2)


def test_tracelens_rows_follow_the_recorded_inputs_and_else_the_parameters(read):
    text = (
        "name,param: M,param: N,param: K,param: bias,param: dtype_A_B,param: transpose,Input Dims_first,"
        "Input type_first,Input Strides_first,name_count\n"
        """aten::addmm,4,8,16,True,,,"[[4, 8], [4, 16], [16, 8]]","['float', 'float', 'float']",,3\n"""
        """vllm::gemm,4,8,16,True,"('c10::Half', 'c10::Half')","(False, False)",,,,2\n"""
    )
    assert counts(read(text, strict=True)) == {
        layer(8, 4, 16, "f32", beta_zero=False): 3,
        Problem.of(8, 4, 16, "f16", bias_type="f16"): 2,
    }


def test_tunableops_blas_log_gives_the_activation_even_in_an_untuned_file(only):
    row = "GemmAndBiasTunableOp_Half_TN,tn_8_4_16_ld_16_16_8,BLAS_PARAMS: - { M: 8, activation: GELU }\n"
    assert only(row).problem == layer(8, 4, 16, "f16", bias_type="f16", activation="gelu")
