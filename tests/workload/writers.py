"""Write problems in each format, from the formats' descriptions and with none of the readers' code."""

import json

from hotshape.records.problem import Problem

AMD = {"f16": "f16_r", "bf16": "bf16_r", "f32": "f32_r", "f64": "f64_r", "tf32": "xf32_r"}
CUDA = {"f16": "R_16F", "bf16": "R_16BF", "f32": "R_32F", "f64": "R_64F"}
COMPUTE = {"f32": "COMPUTE_32F", "f64": "COMPUTE_64F", "tf32": "COMPUTE_32F_FAST_TF32"}
TORCH = {"f16": "Half", "bf16": "BFloat16", "f32": "float", "f64": "double", "tf32": "tf32"}


def random_problem(rng, features):
    """Sizes of 1 are frequent. `features` names what the format can express besides sizes and layout."""
    m, n, k = (rng.choice([1, 1, 2, 7, 64, 77, 4096, 151936]) for _ in range(3))
    if "tensors" in features:  # strides do not tell the layout of a tensor with one row or column
        m, n, k = (max(2, size) for size in (m, n, k))
    dtype = rng.choice(["f16", "bf16", "f32", "f64", *["tf32"] * ("tf32" in features)])
    fields = {"trans_a": rng.choice("NT"), "trans_b": rng.choice("NT")}
    fields["batch"] = rng.choice([1, 1, 3]) if "batch" in features else 1
    packed = Problem.of(m, n, k, dtype, **fields)
    for operand in "abcd":
        matrix = getattr(packed, operand)
        if "padding" in features and (operand != "d" or "ldd" in features):
            paddable = matrix.cols > 1 or "any padding" in features
            fields[f"ld{operand}"] = matrix.rows + rng.choice([0, 0, 1, 64]) * paddable
        has_room = fields.get(f"ld{operand}", 0) >= matrix.rows * matrix.batch > matrix.rows
        if "interleaving" in features and has_room:
            fields[f"stride_{operand}"] = matrix.rows
        if "strides" in features and operand in "ab":
            fields[f"stride_{operand}"] = rng.choice([0, 2**40])
        if "alignment" in features and operand in "ab":
            fields[f"align_{operand}"] = rng.choice([8, 16])
    if "beta" in features:
        fields["beta_zero"] = rng.random() < 0.5
    if "epilogue" in features:
        fields["bias_type"] = rng.choice([None, packed.d_type])
        fields["activation"] = rng.choice(["none", "relu", "gelu"])
    return Problem.of(m, n, k, dtype, **fields)


def _amd_fields(p):
    layout = {name: getattr(p, name) for prefix in ("ld", "stride_") for name in (prefix + x for x in "abcd")}
    types = {f"{name}_type": AMD[getattr(p, f"{name}_type")] for name in ("a", "b", "c", "d", "scale")}
    return {
        **layout,
        "alpha": "1.000000",
        "beta": "0.000000" if p.beta_zero else "1.000000",
        "transA": p.trans_a,
        "transB": p.trans_b,
        "batch_count": p.batch,
        **types,
        "bias_type": AMD[p.bias_type or "f32"],
    }


def bench_line(p):
    flags = " ".join(f"--{name} {value}" for name, value in _amd_fields(p).items())
    return (
        f"hipblaslt-bench --api_method c -m {p.m} -n {p.n} -k {p.k} {flags}  "
        f"{'--bias_vector --bias_source d' if p.bias_type else ''} --compute_type {AMD[p.compute_type]} "
        f"--algo_method index --solution_index 4242 --activation_type {p.activation}\n"
    )


def profile_fields(p, calls=1):
    return {
        **{"function": "matmul", "M": p.m, "N": p.n, "K": p.k, **_amd_fields(p)},
        **{"bias_vector": str(bool(p.bias_type)).lower(), "compute_type": f"c_{AMD[p.compute_type]}"},
        **{"activation_type": p.activation, "call_count": calls},
    }


def profile_line(p, calls=1):
    pairs = [f"{key}: {value}" for key, value in profile_fields(p, calls).items()]
    return "- { " + ", ".join([*pairs[:9], ": ", ": ", *pairs[9:]]) + " }\n"


def rocblas_line(p):
    fields = {
        name: value for name, value in _amd_fields(p).items() if name not in ("scale_type", "bias_type")
    }
    flags = " ".join(f"--{name.replace('trans', 'transpose')} {value}" for name, value in fields.items())
    return (
        f"./rocblas-bench -f gemm_strided_batched_ex -m {p.m} -n {p.n} -k {p.k} {flags} "
        f"--compute_type {AMD[p.compute_type]} --algo 0 --solution_index 0 --flags 0\n"
    )


def rocblas_trace_line(p):
    matrices = [f"0x7f00{at}00,{AMD[x.dtype]},{x.ld},{x.stride}" for at, x in enumerate((p.a, p.b, p.c, p.d))]
    matrices.insert(2, "0" if p.beta_zero else "0.5")
    return (
        f"rocblas_gemm_strided_batched_ex,{p.trans_a},{p.trans_b},{p.m},{p.n},{p.k},1,{','.join(matrices)},"
        f"{p.batch},{AMD[p.compute_type]},0,0,none,atomics_allowed\n"
    )


def rocblas_result(p):
    """With --log_function_name and --log_datatype."""
    given = {"function": "gemm_strided_batched_ex", **_amd_fields(p), "M": p.m, "N": p.n, "K": p.k}
    given["compute_type"] = AMD[p.compute_type]
    names = (
        "function,a_type,b_type,c_type,d_type,compute_type,transA,transB,M,N,K,alpha,lda,stride_a,beta,ldb,"
        "stride_b,ldc,stride_c,ldd,stride_d,batch_count"
    )
    return (
        f"{names},rocblas-Gflops,us\n{','.join(str(given[name]) for name in names.split(','))}, 7.5, 12.5\n"
    )


def tuning_record(p, header=True):
    """Without the header, this is the row of ROCm 6.4."""
    given = {**_amd_fields(p), "m": p.m, "n": p.n, "k": p.k, "compute_type": AMD[p.compute_type]}
    given |= {"activation_type": p.activation, "bias_vector": int(bool(p.bias_type)), "us": 12.5}
    given |= {"solution_index": 77, "gcnArchName": "gfx942:sramecc+:xnack-", "CUs": 304}
    names = (
        "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c,ldd,"
        "stride_d,a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD,"
        f"{'swizzle_a,swizzle_b,' * header}activation_type,bias_vector,bias_type,rotating_buffer,"
        "hipblaslt-Gflops,hipblaslt-GB/s,us,solution_index,gcnArchName,CUs"
    )
    return (
        f"    {names}\n" * header + f"    {','.join(str(given.get(name, 0)) for name in names.split(','))}\n"
    )


def cublaslt_line(p, function="cublasLtMatmul", compute="", base=0x7F0000000000):
    operands = []
    for letter in "ABCD":
        x = getattr(p, letter.lower())
        batch = f" batchCount={x.batch}" * (x.batch > 1) + f" stridedBatchOffset={x.stride}" * (x.stride > 0)
        layout = f"type={CUDA[x.dtype]} rows={x.rows} cols={x.cols} ld={x.ld}{batch}"
        operands.append(f"{letter}=0X{base + x.alignment:X} {letter}desc=[{layout}]")
    epilogue = "_".join([p.activation.upper()] * (p.activation != "none") + ["BIAS"] * bool(p.bias_type))
    compute = (
        f"computeType={COMPUTE[p.compute_type]} scaleType={CUDA[p.scale_type]}"
        + " transa=OP_T" * (p.trans_a == "T")
        + " transb=OP_T" * (p.trans_b == "T")
        + f" epilogue=EPILOGUE_{epilogue}" * bool(epilogue)
        + f" biasPointer={base:#x}" * bool(p.bias_type)
        + f" {compute}" * bool(compute)
    )
    return (
        f"[2026-01-02 03:04:05][cublasLt][613][Trace][{function}] {' '.join(operands)} "
        f"computeDesc=[{compute}] algo=[algoId=66 tile=MATMUL_TILE_80x64 customOption=3] workSpace=0X0 "
        f"workSpaceSizeInBytes=1024 beta={0 if p.beta_zero else '?'} outOfPlace=0 stream=0X0\n"
    )


def classic_record(p, function="cublasGemmStridedBatchedEx"):
    def address(alignment):
        return f"POINTER (IN HEX:0x{0x7F0000000000 + alignment:#x})"

    arguments = {"handle": address(0), "m": p.m, "n": p.n, "k": p.k, "alpha": address(4), "beta": address(8)}
    arguments |= {"transa": f"CUBLAS_OP_{p.trans_a}(0)", "transb": f"CUBLAS_OP_{p.trans_b}(0)"}
    for letter in "ABC":
        x = getattr(p, letter.lower())
        arguments |= {letter: address(x.alignment), f"{letter}type": f"CUDA_{CUDA[x.dtype]}(2)"}
        arguments |= {f"ld{letter.lower()}": x.ld} | (
            {f"stride{letter}": x.stride} if "Strided" in function else {}
        )
    tf32 = p.compute_type == "tf32"
    arguments |= {
        "batchCount": p.batch,
        "computeType": f"CUBLAS_{COMPUTE['f32' if tf32 else p.compute_type]}(68)",
    }
    return (
        f"I! cuBLAS (v13.1.0) function cublasStatus_t {function}(cublasHandle_t, int) called:\n"
        + "".join(f"i!  {name}: type=SOME TYPE; val={value}\n" for name, value in arguments.items())
        + "i! Time: 2026-01-02T03:04:05 elapsed from start 0.4 minutes or 24.0 seconds\n"
        + f"i!Process=613; Thread=1; GPU=0; MathMode=CUBLAS_{'TF32_TENSOR_OP' if tf32 else 'DEFAULT'}_MATH\n"
    )


def tunableop_row(p):
    layout, batched = p.trans_a + p.trans_b, p.batch > 1
    dtype = TORCH["tf32" if p.compute_type == "tf32" else p.a_type]
    return (
        f"Gemm{'StridedBatched' * batched}TunableOp_{dtype}_{layout},"
        f"{layout.lower()}_{p.m}_{p.n}_{p.k}{f'_B_{p.batch}' * batched}_ld_{p.lda}_{p.ldb}_{p.ldc}\n"
    )


def blas_log_row(p):
    return f"{tunableop_row(p).strip()},Default,0.5,BLAS_PARAMS: {profile_line(p).replace(': , ', '')}"


CUTLASS_HEADER = (
    "Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,A,B,C,D,alpha,beta,"
    "batch_count,accum,Runtime,GB/s\n"
)


def cutlass_row(p):
    """An odd k is written with a row-major output, whose product is the transposed one."""
    orders = ["column" if trans == "N" else "row" for trans in (p.trans_a, p.trans_b)] + ["column"] * 2
    m, n = p.m, p.n
    if p.k % 2:
        orders = ["row" if trans == "N" else "column" for trans in (p.trans_b, p.trans_a)] + ["row"] * 2
        m, n = n, m
    kernel = "tensorop_s1688tf32gemm" if p.compute_type == "tf32" else "simt_gemm"
    return (
        f"1,CUTLASS,gemm,cutlass_{kernel},passed,success,universal,{m},{n},{p.k},"
        f"{','.join(f'{p.a_type}:{order}' for order in orders)},1,{int(not p.beta_zero)},{p.batch},"
        f"{p.scale_type},0.125,7\n"
    )


TRACELENS_HEADER = (
    "name,param: B,param: M,param: N,param: K,param: bias,param: stride_A,param: stride_B,param: dtype_A_B,"
    "Kernel Time (µs)_mean,name_count,UID_first\n"
)


def tracelens_row(p):
    """The left tensor is the call's B, and the right one its A."""
    strides = [
        (x.stride,) * (p.batch > 1) + ((x.ld, 1) if trans == "N" else (1, x.ld))
        for x, trans in ((p.b, p.trans_b), (p.a, p.trans_a))
    ]
    types = (f"c10::{TORCH[p.a_type]}",) * 2
    return (
        f"aten::{'b' * (p.batch > 1)}mm,{p.batch},{p.n},{p.m},{p.k},False,"
        f'"{strides[0]}","{strides[1]}","{types}",12.5,1,7\n'
    )


def table_row(p):
    dtype = "tf32" if p.compute_type == "tf32" else p.a_type
    return f"{p.trans_a},{p.trans_b},{p.m},{p.n},{p.k},{p.batch},{p.lda},{p.ldb},{p.ldc},{dtype}\n"


def operator(name, dims, strides=None, types=None, scalars=None, *, id=1, ts=0, dur=5):
    arguments = {"External id": id, "Input Dims": dims, "Input type": types or ["c10::BFloat16"] * len(dims)}
    arguments |= {"Input Strides": strides} if strides else {}
    arguments |= {"Concrete Inputs": scalars} if scalars else {}
    return {
        "ph": "X",
        "cat": "cpu_op",
        "name": name,
        "pid": 1,
        "tid": 1,
        "ts": ts,
        "dur": dur,
        "args": arguments,
    }


def kernel(name, dur, **arguments):
    arguments = {"External id" if key == "id" else key: value for key, value in arguments.items()}
    return {
        "ph": "X",
        "cat": "kernel",
        "name": name,
        "pid": 0,
        "tid": 7,
        "ts": 0,
        "dur": dur,
        "args": arguments,
    }


def trace(events, **metadata):
    lines = ",\n".join(map(json.dumps, events))
    return json.dumps({"schemaVersion": 1, **metadata})[:-1] + f', "traceEvents": [\n{lines}\n]}}\n'


_AMD_FEATURES = {"tf32", "batch", "padding", "any padding", "ldd", "strides", "beta"}
# For each format with a record on lines of its own: what comes first, the writer, and what it can express.
FORMATS = {
    "hipblaslt-bench": ("", bench_line, {*_AMD_FEATURES, "epilogue"}),
    "profile": ("", profile_line, {*_AMD_FEATURES, "epilogue"}),
    "rocblas-bench": ("", rocblas_line, _AMD_FEATURES),
    "rocblas trace": ("", rocblas_trace_line, _AMD_FEATURES - {"tf32"}),
    "rocblas results": ("", rocblas_result, _AMD_FEATURES - {"tf32"}),
    "tuning file": ("Git Version: 0a1b2c\n", tuning_record, {*_AMD_FEATURES, "epilogue"}),
    "old tuning file": (
        "Git Version: 0a1b2c\n",
        lambda p: tuning_record(p, False),
        {*_AMD_FEATURES, "epilogue"},
    ),
    "cublaslt": ("", cublaslt_line, {*_AMD_FEATURES, "epilogue", "alignment"}),
    "classic": ("", classic_record, {"tf32", "batch", "padding", "any padding", "strides", "alignment"}),
    "tunableop": ("", tunableop_row, {"tf32", "batch", "padding", "interleaving"}),
    "tunableop with BLAS log": ("", blas_log_row, {"tf32", "batch", "padding", "strides", "beta"}),
    "cutlass": (CUTLASS_HEADER, cutlass_row, {"tf32", "batch", "beta"}),
    "tracelens": (TRACELENS_HEADER, tracelens_row, {"batch", "tensors"}),
    "table": (
        "trans_a,trans_b,m,n,k,batch,lda,ldb,ldc,dtype\n",
        table_row,
        {"tf32", "batch", "padding", "any padding"},
    ),
}


def random_file(name, rng, count):
    """The text of a file, and its problems in order."""
    start, write, features = FORMATS[name]
    problems = [random_problem(rng, features) for _ in range(count)]
    return start + "".join(map(write, problems)), problems


def counts(workload):
    return {entry.problem: entry.calls for entry in workload.entries}
