"""Student's t law at any positive degrees of freedom, with derivatives and no data-dependent loop.

Craig's formula, with cot φ = eˢ, gives P(|T| > t) = ∫ (1 + t²(1 + e²ˢ)/ν)^(−ν/2) / (π cosh s) ds.
The trapezoid rule gets that integral to about eight digits.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

_NODES = np.arange(-22, 22.1, 0.25)
_WEIGHTS = 1 / np.cosh(_NODES) / np.sum(1 / np.cosh(_NODES))
_NEWTON_STEPS = 3


def compute_pvalue(t: Array, df: Array) -> Array:
    """Compute P(|T| > |t|), elementwise."""
    factors, df = (1 + np.exp(2 * _NODES)).astype(t.dtype), df[..., None]
    tails = jnp.exp(-df / 2 * jnp.log1p(t[..., None] ** 2 / df * factors))
    return jnp.minimum(tails @ _WEIGHTS.astype(t.dtype), 1)


def compute_critical_value(level: Array | float, df: Array) -> Array:
    """Compute the t with P(|T| ≤ t) = `level`, for each of `df`."""
    tail = jnp.asarray(1 - level).astype(df.dtype)
    # Wallace's approximation is the start of Newton's method on log scales.
    z = ndtri(tail / 2) * (8 * df + 3) / (8 * df + 1)

    def refine(_: int, t: Array) -> Array:
        pvalue, slope = jax.jvp(lambda t: compute_pvalue(t, df), (t,), (t,))
        refined: Array = t * jnp.exp(jnp.log(tail / pvalue) * pvalue / slope)
        return refined

    critical: Array = lax.fori_loop(0, _NEWTON_STEPS, refine, jnp.sqrt(df * jnp.expm1(z * z / df)))
    return critical
