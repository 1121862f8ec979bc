"""Other people's Triton kernels in a program that times itself. It knows nothing of hotshape.

python -m benchmarks.triton_cases FOLDER [GROUP...] prints JSON for each case, and saves its outputs.
"""

import functools
import itertools
import json
import statistics
import sys
import time
from pathlib import Path

import torch

FP8, BLOCK = torch.float8_e4m3fn, [128, 128]
TURN_US = 2000


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda").to(dtype)


def scales(*shape):
    return (torch.rand(shape, device="cuda") + 0.5) / 16


def block_gemm():
    from vllm.model_executor.layers.quantization.utils.fp8_utils import w8a8_triton_block_scaled_mm

    n, k = 2560, 6144  # for which vLLM ships no file
    weights, weight_scales = normal(n, k, dtype=FP8), scales(n // 128, k // 128)
    for m in (8, 64, 2048):
        operands = normal(m, k, dtype=FP8), weights, scales(m, k // 128), weight_scales
        yield (
            f"block-fp8 GEMM, {m}",
            functools.partial(w8a8_triton_block_scaled_mm, *operands, BLOCK, torch.bfloat16),
        )


class Mixture:
    """Both GEMMs of one of vLLM's layers, under even routing."""

    def __init__(self, experts, top_k, n, k, fp8):
        self.top_k, self.fp8 = top_k, fp8
        shapes = (experts, 2 * n, k), (experts, k, n)
        self.weights = [normal(*shape, dtype=FP8 if fp8 else torch.bfloat16) for shape in shapes]
        self.scales = [scales(e, rows // 128, columns // 128) if fp8 else None for e, rows, columns in shapes]

    def step(self, tokens, config=None):
        """With the config that vLLM itself picks, unless one is given. The data depend only on `tokens`."""
        import triton.language as tl
        from vllm.model_executor.layers.fused_moe import fused_moe as vllm

        torch.manual_seed(tokens)
        (first, second), top_k, block = self.weights, self.top_k, BLOCK if self.fp8 else None
        dtype = "fp8_w8a8" if self.fp8 else None
        config = config or vllm.try_get_optimal_moe_config(
            first.shape, second.shape, top_k, dtype, tokens, block
        )
        shares, chosen = normal(tokens, len(first), dtype=torch.float32).softmax(1).topk(top_k)
        aligned = vllm._prepare_expert_assignment(chosen.int(), config, tokens, top_k, len(first), None)
        launches, outputs = [], []
        for later, (weights, weight_scales) in enumerate(zip(self.weights, self.scales, strict=True)):
            inputs = normal(tokens * (top_k if later else 1), weights.shape[2], dtype=weights.dtype)
            input_scales = scales(len(inputs), weights.shape[2] // 128) if self.fp8 else None
            outputs.append(normal(tokens, top_k, weights.shape[1]))
            operands = inputs, weights, outputs[-1], input_scales, weight_scales, shares, *aligned
            choices = (
                bool(later),
                1 if later else top_k,
                config,
                tl.bfloat16,
                self.fp8,
                False,
                False,
                False,
                False,
            )
            launches.append(
                functools.partial(vllm.invoke_fused_moe_triton_kernel, *operands, *choices, block)
            )

        def step():
            for launch in launches:
                launch()
            return outputs

        return step


def moe():
    for fp8 in (True, False):
        layer = Mixture(128, 8, 768, 2048, fp8)
        for tokens in (4, 64, 2048):
            yield f"{'block-fp8' if fp8 else 'bf16'} MoE, {tokens}", layer.step(tokens)


def paged():
    from conch.ops.attention.paged_attention import paged_attention

    batch, length, page = 32, 2048, 32
    caches = [normal(batch * length // page, page, 8, 128) for _ in range(2)]
    table = torch.randperm(len(caches[0]), device="cuda").int().view(batch, -1)
    lengths = torch.randint(length // 2, length, (batch,), device="cuda").int()
    ones = {name: torch.ones(1, device="cuda") for name in ("k_scale", "v_scale")}
    yield (
        "conch's paged attention",
        functools.partial(paged_attention, normal(batch, 32, 128), *caches, table, lengths, **ones),
    )


def sage():
    from sageattention import sageattn

    operands = [normal(2, 16, 4096, 128, dtype=torch.float16) for _ in range(3)]
    yield "SageAttention", functools.partial(sageattn, *operands, smooth_k=False)  # which would change k


def delta_rule(batch, length):
    query, key = (torch.nn.functional.normalize(normal(batch, length, 16, 128), dim=-1) for _ in range(2))
    gates = torch.nn.functional.logsigmoid(normal(batch, length, 16, dtype=torch.float32)) / 16
    return {"q": query, "k": key, "v": normal(*key.shape), "g": gates, "beta": normal(*gates.shape).sigmoid()}


def fla():
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

    yield "fla's prefill", functools.partial(chunk_gated_delta_rule, **delta_rule(1, 4096))
    state = {"initial_state": normal(64, 16, 128, 128, dtype=torch.float32), "output_final_state": True}
    yield "fla's decode", functools.partial(fused_recurrent_gated_delta_rule, **delta_rule(64, 1), **state)


def liger():
    from liger_kernel.ops.layer_norm import LigerLayerNormFunction
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction
    from liger_kernel.ops.swiglu import LigerSiLUMulFunction

    for name, rows, width in (("narrow", 65536, 128), ("wide", 4096, 4096)):
        operands = normal(rows, width), normal(width), 1e-6
        yield f"Liger's norm of {name} rows", functools.partial(LigerRMSNormFunction.apply, *operands)
    operands = normal(4096, 4096), normal(4096), normal(4096), 1e-6
    yield "Liger's layer norm", functools.partial(LigerLayerNormFunction.apply, *operands)
    yield (
        "Liger's SwiGLU",
        functools.partial(LigerSiLUMulFunction.apply, normal(2048, 8192), normal(2048, 8192)),
    )


GROUPS = {each.__name__: each for each in (block_gemm, moe, paged, sage, fla, liger)}


def as_graph(steps):
    """With what the last one returns. They must have run before."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        for step in steps:
            outputs = step()
        graph.capture_end()
    return graph, outputs


def added_us(steps, repeats, seconds):
    """What each step adds to a graph that empties the cache by reading before it. The graphs take turns."""
    flush = torch.zeros(2**25, device="cuda").sum
    flush()
    counts = [50, *repeats]
    graphs = [as_graph([flush, step] * n)[0] for step, n in zip([int, *steps], counts, strict=True)]
    rounds, deadline = [], time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(rounds) < 5:
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(graphs) + 1)]
        for graph, mark in zip([graphs[0], *graphs], marks, strict=True):  # the first lets the host get ahead
            graph.replay()
            mark.record()
        torch.cuda.synchronize()
        rounds.append([start.elapsed_time(stop) for start, stop in itertools.pairwise(marks)])
    times = zip(zip(*rounds, strict=True), counts, strict=True)
    flush_us, *others = (1e3 * statistics.median(ms) / n for ms, n in times)
    return [us - flush_us for us in others]


def cold_us(steps, seconds):
    """Each step gets an equal share of the time, as a geometric mean weighs them."""
    rough = added_us(steps, [2] * len(steps), 0)
    return added_us(steps, [max(1, round(TURN_US / max(us, 10))) for us in rough], seconds)


def flat(outputs):
    tensors = [
        each for each in (outputs if isinstance(outputs, list | tuple) else [outputs]) if each is not None
    ]
    return torch.cat([each.flatten()[:: each.numel() // 2**18 | 1].float() for each in tensors]).cpu()


def main(folder, *groups):
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    cases = []
    for name, step in (case for group in groups or GROUPS for case in GROUPS[group]()):
        started = time.perf_counter()
        step()
        torch.cuda.synchronize()
        first_s = time.perf_counter() - started
        eager, (graph, replayed) = flat(step()), as_graph([step])
        graph.replay()
        torch.save(torch.cat([eager, flat(replayed)]), Path(folder, f"{name}.pt"))
        cases.append(({"case": name, "first_call_s": first_s}, step))
    for (case, _), us in zip(cases, cold_us([step for _, step in cases], seconds=3), strict=True):
        print(json.dumps(case | {"us": us}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
