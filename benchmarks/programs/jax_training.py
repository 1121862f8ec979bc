"""Training a small language model of feed-forward blocks in JAX."""

import jax
import jax.numpy as jnp
import steps

WIDTH, VOCABULARY, TOKENS = 1024, 30522, 8192
key = jax.random.key(0)


def weight(rows, cols):
    return jax.random.normal(key, (rows, cols), jnp.bfloat16) / rows**0.5


def loss(weights, tokens):
    table, blocks = weights
    x = table[tokens]
    for up, down in blocks:
        x += jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
    return -jax.nn.log_softmax((x @ table.T).astype(jnp.float32))[
        jnp.arange(TOKENS), jnp.roll(tokens, 1)
    ].mean()


@jax.jit
def updated(weights, tokens):
    return jax.tree.map(lambda w, g: w - 1e-3 * g, weights, jax.grad(loss)(weights, tokens))


state = [
    (weight(VOCABULARY, WIDTH), [(weight(WIDTH, 4 * WIDTH), weight(4 * WIDTH, WIDTH)) for _ in range(6)])
]
tokens = jax.random.randint(key, (TOKENS,), 0, VOCABULARY)
steps.measure(lambda: state.append(updated(state.pop(), tokens)), lambda: jax.block_until_ready(state))
