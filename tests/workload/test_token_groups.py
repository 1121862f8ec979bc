import random

import pytest

from hotshape.errors import InputError
from hotshape.records.problem import Problem
from hotshape.workload.token_groups import group_key, token_groups, with_tokens
from tests.workload.writers import random_problem


def test_layers_group_by_n_and_weight_gradients_by_k():
    forward = [Problem.of(64, n, 128, "bf16", trans_a="T", batch=2) for n in (77, 1, 8)]
    gradients = [Problem.of(64, 128, k, "bf16", trans_b="T", batch=2) for k in (8, 77)]
    transposed = [Problem.of(64, n, 128, "bf16", trans_a="T", trans_b="T") for n in (8, 77)]
    others = [
        Problem.of(64, 8, 256, "bf16", trans_a="T", batch=2),
        Problem.of(64, 9, 128, "bf16", trans_a="T", batch=2, ldb=9000),
        Problem.of(64, 9, 128, "bf16", trans_a="T", batch=2, stride_b=0),
        Problem.of(64, 256, 8, "bf16", trans_b="T", batch=2),
    ]
    groups = token_groups(forward + gradients + transposed + others)
    assert [(group.axis, group.tokens) for group in groups[:3]] == [
        ("n", (1, 8, 77)),
        ("k", (8, 77)),
        ("n", (8, 77)),
    ]
    assert [group.members for group in groups[3:]] == [(problem,) for problem in others]


def test_a_problem_at_another_token_count_is_in_the_same_group():
    rng = random.Random(5)
    for _ in range(300):
        problem = random_problem(rng, {"batch", "padding", "ldd", "strides", "beta", "epilogue"})
        tokens = problem.tokens
        fewer = with_tokens(problem, max(1, tokens // 2))
        assert (group_key(fewer), with_tokens(fewer, tokens)) == (group_key(problem), problem)


def test_weights_multiply_the_calls_of_their_token_count(read):
    workload = read("M,N,K,calls\n1,64,64,2\n32,64,64,3\n77,64,64,5\n")
    weighted = workload.weight_tokens({1: 500, 32: 200, 30: 9})
    assert [entry.calls for entry in weighted.entries] == [1000, 600, 5]
    assert len(weighted.notes) == len(workload.notes) + 1
    assert "30 tokens" in weighted.notes[-1]
    with pytest.raises(InputError):
        workload.weight_tokens({1: 0})
