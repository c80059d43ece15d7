"""usage: jax_steps.py plain|command-buffers. Jitted steps, as launches or as graphs that XLA updates."""

import json
import os
import sys

os.environ["XLA_FLAGS"] = {
    "plain": "--xla_gpu_enable_command_buffer=",
    "command-buffers": "--xla_gpu_graph_min_graph_size=1",
}[sys.argv[1]]
# With no GPU it should fail, where JAX would fall back to the CPU.
os.environ["JAX_PLATFORMS"] = "cuda"

import jax
import jax.numpy as jnp


# Whole numbers, so that the result does not depend on what the autotuner picks.
@jax.jit
def mix(x: jax.Array, weights: jax.Array) -> jax.Array:
    for _ in range(3):
        y = (x @ weights + 1) % 7
        x = (y + y.sum(axis=0)) % 5
    return x


x, weights = jax.random.randint(jax.random.key(0), (2, 256, 256), 0, 5).astype(jnp.float32)
# Keeping every output gives each step new addresses, so XLA has to update its graph.
outputs = [x]
for _ in range(6):
    outputs.append(mix(outputs[-1], weights))
    print(json.dumps({"result": float(outputs[-1].sum())}))
