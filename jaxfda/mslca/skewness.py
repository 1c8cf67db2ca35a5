"""The weighted cross-covariance that independent but skewed blocks have.

A row's weight depends on all its blocks, so it couples them. That moves the robust T off zero by
about 0.005 for exponential columns, which a test detects from about n = 10⁴. The same moment under
the product of the blocks' own laws estimates the shift, and is zero where they are symmetric.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.numerics import safe_divide
from jaxfda.mslca.operator import Sizes, membership

_NODE_COUNT = 8
"""The weight is quadratic in the lengths, so a coarse grid interpolates it well."""


def independent_cross_moment(z: Array, lengths: Array, shares: Array, sizes: Sizes) -> Array:
    """E[W z_k z_lᵀ] (q, q) if the blocks were independent, with W = (1 − Σ lengths)₊².

    `z` (n, q) is centred, and `lengths` (n, K) are the blocks' parts of d²/c².
    """
    nodes = jnp.arange(_NODE_COUNT, dtype=z.dtype) / _NODE_COUNT
    block_of = np.repeat(np.arange(len(sizes)), sizes)
    total = lengths.sum(axis=1, keepdims=True)
    inside = jnp.where(total[:, 0] < 1, shares, 0)

    # Rows beyond the cut-off may be outliers in all blocks at once. So they are left out, and each
    # node is divided by the chance that the other blocks keep a row inside.
    hats = jnp.maximum(1 - _NODE_COUNT * jnp.abs(lengths[..., None] - nodes), 0)
    kept = jnp.tensordot(shares, ((total - lengths)[..., None] < 1 - nodes).astype(z.dtype), 1)
    masses = safe_divide(jnp.tensordot(inside, hats, 1), kept)
    sums = jnp.einsum("ni,nkg->ikg", z * inside[:, None], hats)
    means = safe_divide((sums * membership(sizes)[..., None]).sum(axis=1), kept[block_of])

    typical = inside @ lengths / inside.sum()
    slack = 1 - (typical.sum() - typical[:, None] - typical[None])
    kernel = jnp.maximum(slack[..., None, None] - nodes[:, None] - nodes, 0) ** 2
    # For each column and each other block: its weighted sum at each of that block's nodes.
    pulled = (means[:, None, :, None] * kernel[block_of]).sum(axis=2)
    mass = (masses[:, None, :, None] * kernel * masses[None, :, None]).sum(axis=(2, 3))
    mass = mass[np.ix_(block_of, block_of)]
    centres = safe_divide((pulled * masses[None]).sum(axis=2)[:, block_of], mass)
    products = safe_divide((pulled[:, block_of] * means[None]).sum(axis=2), mass)
    return (products - centres * centres.T) * (inside @ (1 - jnp.minimum(total[:, 0], 1)) ** 2)
