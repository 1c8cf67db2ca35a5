"""`jax.random.normal`, to rounding, with a quicker transform.

On a CPU, XLA's float64 logarithm and inverse error function take three quarters of its time.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from jaxfda._runtime.routes import on_cpu

_DEGREE = 40
_OFFSET = 3.0
_DOMAIN = np.sqrt([_OFFSET, _OFFSET + 37])
"""Of √(offset − log(1 − u²)) for any float64 u inside (−1, 1)."""


def standard_normal(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    if dtype != np.float64 or not on_cpu():
        return jax.random.normal(key, shape, dtype)
    return symmetric_quantile(jax.random.uniform(key, shape, dtype, np.nextafter(-1, 0), 1))


def symmetric_quantile(u: Array) -> Array:
    """√2 erf⁻¹(u), to a relative 1e-13: u times a polynomial."""
    low, high = _DOMAIN
    place = (jnp.sqrt(_OFFSET - _log((1 - u) * (1 + u))) - (low + high) / 2) * (2 / (high - low))
    return u * _polynomial(_coefficients(), place)


@functools.cache
def _coefficients() -> list[float]:
    def ratio(root: Any) -> Any:
        exponent = _OFFSET - root**2
        u = np.sqrt(-np.expm1(exponent))
        quantile = np.where(u < 0.5, special.erfinv(u), special.erfcinv(np.exp(exponent) / (1 + u)))
        return np.sqrt(2) * quantile / u

    series = np.polynomial.Chebyshev.interpolate(ratio, _DEGREE, _DOMAIN)
    return list(np.polynomial.chebyshev.cheb2poly(series.coef))


def _log(x: Array) -> Array:
    """For x = 2ᵉm with m between √½ and √2, log m is 2 artanh((m − 1)/(m + 1))."""
    bits = lax.bitcast_convert_type(x, np.int64)
    exponent = (bits - np.sqrt(0.5).view(np.int64)) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial([2 / odd for odd in range(1, 21, 2)], ratio**2)
    return jnp.add(series * ratio, exponent.astype(x.dtype) * math.log(2))


def _polynomial(coefficients: list[Any], x: Array) -> Array:
    """By Estrin's scheme, lowest order first. Horner's is one long chain of dependent steps."""
    while len(coefficients) > 1:
        pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
        unpaired = coefficients[len(coefficients) // 2 * 2 :]
        coefficients, x = [even + odd * x for even, odd in pairs] + unpaired, x * x
    return jnp.asarray(coefficients[0])
