"""Decoding with transformers' own mixture of experts, as one CUDA graph: eight layers of Qwen3-30B-A3B."""

import itertools

import models
import steps
import torch
from transformers import AutoModelForCausalLM, Qwen3MoeForCausalLM, StaticCache

LAYERS, PROMPT, LONGEST = 8, 128, 384
SIZES = {"hidden_size": 2048, "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8}
HEADS = {"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}


@torch.inference_mode()
def decode(batch):
    models.on_gpu()
    config = Qwen3MoeForCausalLM.config_class(num_hidden_layers=LAYERS, norm_topk_prob=True, **SIZES, **HEADS)
    model = AutoModelForCausalLM.from_config(config, experts_implementation="grouped_mm").eval()
    cache = StaticCache(config, max_cache_len=LONGEST)
    prompt = torch.randint(config.vocab_size, (batch, PROMPT))
    model(prompt, past_key_values=cache, logits_to_keep=1)
    token, numbers = prompt[:, :1].clone(), itertools.count(1)

    def next_token():
        # Random weights would soon have every sequence repeat one word, and so share its experts.
        token.add_(model(token, past_key_values=cache).logits.argmax(-1)).remainder_(config.vocab_size)

    def step():
        if next(numbers) % (LONGEST - PROMPT - 2) == 0:
            for layer in cache.layers:
                layer.cumulative_length.fill_(PROMPT)
        replay()

    replay = models.graphed(next_token)
    steps.measure(step, torch.cuda.synchronize)
