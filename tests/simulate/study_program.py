"""A long study with a checkpoint, which `test_checkpoints` kills."""

import sys

import jax
import jax.numpy as jnp

from jaxfda import simulate

REPLICATE_COUNT = 60_000


def draw(key, scale):
    return jnp.log(scale * jax.random.normal(key, (500,)).mean() + 0.1)


def run_study(checkpoint):
    options = {"design": {"scale": [1.0, 2.0]}, "edges": [-2.5], "batch_size": 100}
    return simulate.run_study(
        draw, jax.random.key(0), REPLICATE_COUNT, checkpoint=checkpoint, progress=False, **options
    )


if __name__ == "__main__":
    simulate.checkpoints._SAVE_INTERVAL_SECONDS = float(sys.argv[2])
    run_study(sys.argv[1])
