"""One block-fp8 MoE layer tuned by `layers`, beside vLLM's own file, which the search does not see.

python -m benchmarks.triton_moe [--budget 3m]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.triton_cases import BLOCK, Mixture, cold_us, flat

HOTSHAPE = [sys.executable, "-m", "hotshape"]


def main():
    from vllm.model_executor.layers.fused_moe import fused_moe as vllm

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="3m")
    parser.add_argument(
        "--layer", default="512,10,256,2048", help="experts, top-k, a rank's inner size, hidden size"
    )
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the results")
    options = parser.parse_args()
    experts, top_k, n, k = map(int, options.layer.split(","))
    if not (shipped := vllm.get_moe_configs(experts, n, "fp8_w8a8", *BLOCK)):
        sys.exit("vLLM ships no file for that layer on this GPU.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        (folder / "hiding").mkdir(parents=True)
        (folder / "hiding" / vllm.get_config_file_name(experts, n, "fp8_w8a8", BLOCK)).write_text("{}")
        model = {"num_experts": experts, "num_experts_per_tok": top_k, "moe_intermediate_size": n}
        model |= {"hidden_size": k, "num_attention_heads": 1}
        model["quantization_config"] = {"quant_method": "fp8", "weight_block_size": BLOCK}
        (folder / "config.json").write_text(json.dumps(model))
        started = time.monotonic()
        flags = ["--engine", "vllm", "--only", "moe", "--budget", options.budget, "--out", folder / "result"]
        hidden = os.environ | {"VLLM_TUNED_CONFIG_FOLDER": str(folder / "hiding")}
        subprocess.run([*HOTSHAPE, "layers", folder, *flags], env=hidden, check=False)
        print(f"Tuning took {time.monotonic() - started:.0f} s.", flush=True)
        subprocess.run([*HOTSHAPE, "export", folder / "result", "--format", "vllm", "-o", folder], check=True)
        os.environ["VLLM_TUNED_CONFIG_FOLDER"] = str(folder)
        vllm.get_moe_configs.cache_clear()
        ours = vllm.get_moe_configs(experts, n, "fp8_w8a8", *BLOCK)
    layer, ratios = Mixture(experts, top_k, n, k, fp8=True), []
    print("| Tokens | Shipped µs | Ours µs | Shipped over ours | Outputs differ by |")
    for tokens, config in ours.items():
        steps = [
            layer.step(tokens, each)
            for each in (shipped[min(shipped, key=lambda m: abs(m - tokens))], config)
        ]
        theirs, mine = (flat(step()) for step in steps)
        before, after = cold_us(steps, seconds=0.3)
        ratios.append(before / after)
        error = (mine - theirs).norm() / theirs.norm()
        print(f"| {tokens} | {before:.1f} | {after:.1f} | {ratios[-1]:.3f} | {error:.1e} |", flush=True)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}.")


if __name__ == "__main__":
    main()
