import pytest

from hotshape import read_workload
from hotshape.errors import InputError
from hotshape.records.problem import Problem
from tests.workload.writers import counts

LAYER = Problem.of(4096, 77, 1024, "bf16", trans_a="T")


def test_a_table_without_transposes_describes_linear_layers_and_says_what_it_assumed(read):
    workload = read("M,N,K\n77,4096,1024\n77,4096,1024\n")
    assert counts(workload) == {LAYER: 2}
    assert [sum(word in note for note in workload.notes) for word in ("linear", "bf16", "one call")] == [
        1,
        1,
        1,
    ]


def test_a_complete_table_needs_no_assumption(read):
    workload = read("transA,transB,m,n,k,dtype,calls\nT,N,4096,77,1024,bfloat16,9\n", dtype="f32")
    assert (counts(workload), workload.notes) == ({LAYER: 9}, ())


@pytest.mark.parametrize(
    "text",
    [
        "M;N;K\n77;4096;1024\n;;\n",
        "m\tn\tk\n77\t4,096\t1024.0\n",
        'M,N,K\n"77","4,096","1,024.00"\n',
        "sep=;\nM;N;K\n77,0;4.096,00;1 024\n",
        "Our model,,\n,,\n K , n , M ,\n1024, 4.096E+03 ,77,\n",
        ',Layer,M,N,K\n0,"up,\nthen down",77,4096,1024\n',
        "| M | N | K |\n|---|---|---|\n| 77 | 4096 | 1024 |\n",
        "# M N K\n77   4096 1024\n# 1 2 3\n",
        "layout,m,n,k\ntn,4096,77,1024\n",
    ],
)
def test_tables_as_spreadsheets_and_people_write_them(text, only):
    assert only(text).problem == LAYER


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("M;N;K\n1;2;3\n77;4.096;1024\n", "line 3.*thousands or decimals"),
        ("M,N,K\n1,2,3\n77,1.52E+05,1024\n", "line 3.*rounded"),
        ("m,n,k,M\n1,2,3,4\n", "2 columns give m"),
        ("trans_a,m,n,k\nT,1,2,3\n", "both trans_a and trans_b"),
        ("m,n,k,lda\n1,2,3,4\n", "without transposes"),
        ("77,4096,1024\n", "no header"),
        ("m,n,size\n1,2,3\n", "columns m, n and k"),
        ("m,n,k", "no rows"),
        ("m,n,k\n-4,2,3\n", "line 2: M is -4"),
        ("m,n,k\n4,2147483648,3\n", r"N is 2147483648.*2\^31"),
    ],
)
def test_an_ambiguous_or_unusable_table_is_refused_with_the_cause(text, cause, read):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_rows_that_could_be_misread_are_skipped(read):
    rows = [
        "77,4,096,1024,f16",
        "77,4096,f16",
        "77,4096.5,1024,f16",
        "77,4096,1024,bf1",
        "1,2,3,float16",
        "1,2,3,float",
    ]
    workload = read("\n".join(["M,N,K,dtype", *rows]))
    assert (workload.calls, [record.line for record in workload.skipped]) == (1, [2, 3, 4, 5, 7])


def test_totals_and_comments_are_no_shapes_and_a_spreadsheet_error_is_no_comment(read):
    text = "```\nLayer,M,N,K\n#REF!,77,4096,1024\n#up,1,2,3\nTotal,78,4098,1027\n```\n"
    assert counts(read(text, strict=True)) == {LAYER: 1}
    assert [record.line for record in read("M,N,K\n1,2,3\n#N/A,2,3\n").skipped] == [3]


def test_codes_that_a_spreadsheet_gave_a_point_keep_their_meaning(only):
    assert only("transA,transB,m,n,k,scaleA,amaxD\nT,N,4096.0,77.0,1024.0,0.0,0.0\n").problem == LAYER


def test_a_last_number_that_may_be_cut_is_pointed_out(read):
    assert any("no line break" in note for note in read("m,n,k\n1,2,4096\n3,4,40").notes)


def test_aiter_columns_set_types_bias_and_layout(only):
    header = "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle\n"
    problem = only(header + "77,4096,1024,TRUE,torch.bfloat16,torch.float32,False,True\n").problem
    assert problem == Problem.of(
        4096, 77, 1024, "bf16", trans_a="T", d_type="f32", bias_type="f32", swizzle_a=True
    )
    problem = only("M,N,K,q_dtype_w\n77, 4096, 1024,torch.float8_e4m3fnuz\n").problem
    assert (problem.a_type, problem.d_type, problem.scale_a) == ("f8e4m3fnuz", "bf16", "vector")


def test_the_type_comes_from_the_option_and_else_from_an_aiter_file_name(only):
    text, name = "B,M,N,K\n16,77,4096,1024\n", "a8w8_untuned_batched_gemm.csv"
    assert (only(text, name).problem.a_type, only(text, name).problem.batch) == ("i8", 16)
    assert only(text, name, dtype="fp16").problem == Problem.of(4096, 77, 1024, "f16", trans_a="T", batch=16)
    with pytest.raises(InputError, match="--dtype"):
        only(text, dtype="f17")


def test_a_geko_summary_has_counts_and_times(only):
    header = (
        "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,d_type,compute_type,us,call_count,total (us)\n"
    )
    entry = only(header + "T,N,1,4096,77,1024,bf16_r,bf16_r,bf16_r,bf16_r,f32_r,12.5,4,50\n")
    assert (entry.problem, entry.calls, entry.measured_us) == (LAYER, 4, 12.5)


def test_a_shape_is_named_as_problems_are():
    workload = read_workload(shapes=["4096x77x1024", "nt:8X16×32"])
    assert counts(workload) == {LAYER: 1, Problem.of(8, 16, 32, "bf16", trans_b="T"): 1}


@pytest.mark.parametrize("shape", ["4096x77", "1x2x3x4", "1x-2x3", "0x1x1", "XY:1x2x3", "axbxc"])
def test_a_bad_shape_is_refused(shape):
    with pytest.raises(InputError, match="--shape"):
        read_workload(shapes=[shape])
