"""The laws from which the canonical studies draw. Float factors are traced, and compile once."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from jaxfda import simulate

ELLIPTICAL_LAWS = "Gaussian", "t₃", "10% scaled by 10", "10% shifted by 5"
INDEPENDENT_LAWS = "uniform", "ratings 1–5", "exponential", "log-normal", "independent t₃"
LAWS = *ELLIPTICAL_LAWS, *INDEPENDENT_LAWS


def get_law_code(name):
    return float(LAWS.index(name))


def get_law_name(code):
    return LAWS[int(code)]


def draw_uncorrelated(key, n, q, law):
    """Draw rows (n, q) from the law with this code."""
    z = simulate.elliptical(key, n, np.eye(q))
    branches = [
        lambda: z,
        lambda: simulate.elliptical(key, n, np.eye(q), df=3),
        lambda: simulate.contaminate(z, 0.1, scale=10),
        lambda: simulate.contaminate(z, 0.1, shift=5),
        lambda: ndtr(z),
        lambda: jnp.ceil(5 * ndtr(z)),
        lambda: -jnp.log(ndtr(z)),
        lambda: jnp.exp(z),
        lambda: simulate.elliptical(key, n * q, np.eye(1), df=3).reshape(n, q),
    ]
    # A concrete index would select its branch while tracing, and compile once for each law.
    return jax.lax.switch(jax.lax.optimization_barrier(law).astype(int), branches)


def draw_correlated(key, n, scatter, law):
    """Mix the columns of `draw_uncorrelated`, so that their scatter is a multiple of `scatter`."""
    return draw_uncorrelated(key, n, len(scatter), law) @ jnp.linalg.cholesky(scatter).T


def make_scatter(blocks, correlations):
    """Make a scatter in which column j of every block has the j-th correlation with the others."""
    scatter, starts = np.eye(sum(blocks)), np.cumsum([0, *blocks[:-1]])
    for offset, correlation in enumerate(correlations):
        columns = np.ix_(starts + offset, starts + offset)
        scatter[columns] = np.where(np.eye(len(blocks)), 1, correlation)
    return scatter


def describe_blocks(blocks):
    return f"{len(blocks)} × {blocks[0]}" if len(set(blocks)) == 1 else " + ".join(map(str, blocks))
