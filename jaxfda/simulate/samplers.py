"""Random curves, elliptical rows and outliers."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._runtime import memory
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.arrays import as_array, as_matrix
from jaxfda._validation.frames import Data
from jaxfda._validation.matrices import as_scatter
from jaxfda._validation.options import as_count, as_key, as_number, check_choice
from jaxfda.linalg.cholesky import cholesky_pair
from jaxfda.simulate.normals import standard_normal


def polynomial_spectrum(n_terms: int, decay: float = 2.0) -> Array:
    """λⱼ = j^(−decay) for j = 1, ..., `n_terms`."""
    return jnp.arange(1.0, as_count(n_terms, "n_terms") + 1) ** -decay


def exponential_spectrum(n_terms: int, decay: float = 1.0) -> Array:
    """λⱼ = exp(−decay (j − 1)) for j = 1, ..., `n_terms`."""
    return jnp.exp(-decay * jnp.arange(float(as_count(n_terms, "n_terms"))))


def cosine_basis(n_points: int, n_terms: int) -> Array:
    """1, √2 cos(πt), √2 cos(2πt), ... at the midpoints of `n_points` cells of [0, 1].

    The columns of the result (p, J) are exactly orthonormal for `flr.fit` without a grid.
    """
    if as_count(n_terms, "n_terms") > as_count(n_points, "n_points"):
        raise ValueError(f"{n_points} points carry at most {n_points} terms, not {n_terms}")
    orders = np.arange(n_terms)
    waves = np.cos(np.pi * np.outer((np.arange(n_points) + 0.5) / n_points, orders))
    return jnp.asarray(waves * np.where(orders, np.sqrt(2), 1))


def curves(
    key: Array, n: int, eigenvalues: Data, basis: Data, *, scores: str = "gaussian", df: float = 5
) -> Array:
    """Karhunen–Loève curves Σ √λⱼ ξⱼ eⱼ, with uncorrelated scores ξ of variance one.

    Args:
        key: A JAX key.
        n: The number of curves.
        eigenvalues: λ (J,).
        basis: The eigenfunctions on the grid (p, J).
        scores: "gaussian"; "t" for independent heavy tails; or "dependent" for ξⱼ = ξWⱼ, with
            one Gaussian ξ for each curve and independent Gaussian Wⱼ.
        df: The degrees of freedom of "t" scores, above 2. It may be traced.

    Returns:
        Curves (n, p).
    """
    eigenvalues, basis = _as_expansion(eigenvalues, basis)
    no_slope = np.zeros(len(eigenvalues), eigenvalues.dtype)
    return regression(key, n, eigenvalues, basis, no_slope, noise=0, scores=scores, df=df).x


class RegressionSample(NamedTuple):
    """Curves `x` (n, p), responses `y` (n,), and the responses' true means `mean` (n,)."""

    x: Array
    y: Array
    mean: Array


def regression(
    key: Array,
    n: int,
    eigenvalues: Data,
    basis: Data,
    slope: Data,
    *,
    noise: float = 1.0,
    varying_noise: bool = False,
    scores: str = "gaussian",
    df: float = 5,
) -> RegressionSample:
    """Curves as from `curves`, with responses ⟨ρ, x⟩ + ε.

    Args:
        key: A JAX key.
        n: The number of curves.
        eigenvalues: λ (J,).
        basis: The eigenfunctions on the grid (p, J).
        slope: The coefficients ⟨ρ, eⱼ⟩ (J,), so that ρ is `basis @ slope`.
        noise: The root mean square of the Gaussian errors ε.
        varying_noise: Whether each error's standard deviation is proportional to ‖x‖.
        scores: As in `curves`.
        df: As in `curves`.
    """
    check_choice(scores, "scores", "gaussian", "t", "dependent")
    eigenvalues, basis = _as_expansion(eigenvalues, basis)
    if (slope := as_array(slope, "slope")).shape != eigenvalues.shape:
        raise ValueError(f"slope must hold {len(eigenvalues)} coefficients, not {slope.shape}")
    df = as_number(df, "df", lambda df: df > 2, "above 2, for a finite variance")
    noise = as_number(noise, "noise", lambda noise: 0 <= noise < np.inf, "at least 0")
    design = eigenvalues, basis, slope, noise
    n = _as_size(n, basis.shape[0] + 4 * basis.shape[1], basis)
    return _regression(as_key(key), n, *design, varying_noise, scores, df)


def _as_size(n: int, width: int, like: Array) -> int:
    """A number of rows that fit in memory, when each works on `width` numbers."""
    n = as_count(n, "n")
    memory.check_memory(
        n * width * like.dtype.itemsize, f"a sample of {n:,} rows", "draw it in parts"
    )
    return n


def _as_expansion(eigenvalues: Data, basis: Data) -> tuple[Array, Array]:
    eigenvalues, basis = as_array(eigenvalues, "eigenvalues"), as_matrix(basis, "basis")
    if eigenvalues.shape != basis.shape[1:]:
        raise ValueError(
            f"basis {basis.shape} needs a column for each of {eigenvalues.size} eigenvalues"
        )
    if not is_traced(eigenvalues) and not np.all(np.asarray(eigenvalues) >= 0):
        raise ValueError("eigenvalues must not be negative or NaN")
    return eigenvalues, basis


@kernel("n", "varying_noise", "law")
def _regression(
    key: Array,
    n: int,
    eigenvalues: Array,
    basis: Array,
    slope: Array,
    noise: float,
    varying_noise: bool,
    law: str,
    df: float,
) -> RegressionSample:
    dtype, term_count = jnp.result_type(eigenvalues, basis), len(eigenvalues)
    normal = standard_normal(key, (n * (term_count * (2 if law == "t" else 1) + 2),), dtype)
    errors, common = normal[:n], normal[n : 2 * n, None]
    scores, *partners = normal[2 * n :].reshape(-1, n, term_count)
    if law == "dependent":
        scores *= common
    if law == "t":
        df = jnp.where(df > 2, df, jnp.nan).astype(dtype)  # type: ignore[assignment]
        factors = _compute_t_factors((scores**2 + partners[0] ** 2)[..., None], df)[..., 0]
        scores *= factors * jnp.sqrt(1 - 2 / df)
    scores *= jnp.sqrt(eigenvalues)[None]
    if varying_noise:
        errors *= jnp.sqrt((scores**2).sum(axis=1) / eigenvalues.sum())
    mean = scores @ slope
    return RegressionSample(scores @ basis.T, mean + noise * errors, mean)


def _compute_t_factors(squares: Array, df: Array | float) -> Array:
    """Compute the factors that turn pairs of standard normals into one spherical t vector.

    `squares` (..., m) holds the pairs' squared norms. Given the first j pairs, the next is a
    bivariate t with df + 2j degrees of freedom, whose radius has a quantile function in closed
    form. So the map is exact and smooth in df, with no rejection loop and no second key.
    """
    inverse_df = jnp.where(df > 0, 1 / df, jnp.nan).astype(squares.dtype)
    df_ratios = 1 / (1 + 2 * inverse_df * jnp.arange(squares.shape[-1], dtype=squares.dtype))
    exponents = squares * df_ratios * inverse_df
    # Each pair grows 1 + r²/df by the exponential of its exponent.
    positive = jnp.maximum(exponents, np.finfo(squares.dtype).eps)
    growth = jnp.exp(exponents.cumsum(axis=-1) / 2)
    return growth * jnp.sqrt(df_ratios * -jnp.expm1(-positive) / positive)


def elliptical(
    key: Array, n: int, scatter: Data, *, location: Data = 0.0, df: float | None = None
) -> Array:
    """Rows (n, q) from a Gaussian law, or with `df` from a multivariate t law.

    The covariance of the t law is `scatter` times df/(df − 2). `df` may be traced, and
    `df=np.inf` is the Gaussian. One key gives samples that vary smoothly with `df`.

    Examples:
        >>> import jax, numpy as np
        >>> from jaxfda import simulate
        >>> simulate.elliptical(jax.random.key(0), 100, np.eye(3), df=3).shape
        (100, 3)
    """
    scatter = as_scatter(scatter)
    if (location := as_array(location, "location")).shape not in ((), scatter.shape[:1]):
        raise ValueError(f"location must be a number or have shape ({len(scatter)},)")
    if df is not None:
        df = as_number(df, "df", lambda df: df > 0, "positive")
    return _elliptical(as_key(key), _as_size(n, 4 * len(scatter), scatter), scatter, location, df)


@kernel("n")
def _elliptical(key: Array, n: int, scatter: Array, location: Array, df: float | None) -> Array:
    q = len(scatter)
    if df is None:
        rows = standard_normal(key, (n, q), scatter.dtype)
    else:
        # An odd q needs one more normal in each row. The others are those of the Gaussian sample.
        normal = standard_normal(key, (n * (q + q % 2),), scatter.dtype)
        rows = normal[: n * q].reshape(n, q)
        squares = jnp.hstack([rows, normal[n * q :].reshape(n, q % 2)]) ** 2
        factors = _compute_t_factors(squares[:, ::2] + squares[:, 1::2], df)
        rows *= jnp.repeat(factors, 2, axis=1)[:, :q]
    rows @= cholesky_pair(scatter)[0].T
    return rows + jnp.broadcast_to(location.astype(rows.dtype), rows.shape)


def contaminate(x: Data, fraction: float, *, shift: Data = 0.0, scale: float = 1.0) -> Array:
    """Replace the first `round(fraction * n)` rows of `x` by `scale * row + shift`.

    Simulated rows are exchangeable, so the first are as good as any, and you know which they are.
    `x` is (n,) or (n, q), and `shift` is a number or one for each column.
    """
    x, shift = as_array(x, "x"), as_array(shift, "shift")
    if x.ndim not in (1, 2) or shift.shape not in ((), x.shape[1:]):
        raise ValueError(f"x must be (n,) or (n, q), and shift a number or (q,), not {shift.shape}")
    fraction = as_number(fraction, "fraction", lambda value: 0 <= value <= 1, "in [0, 1]")
    return _contaminate(x, fraction, shift, as_number(scale, "scale", math.isfinite, "finite"))


@kernel()
def _contaminate(x: Array, fraction: float, shift: Array, scale: float) -> Array:
    is_outlier = jax.lax.broadcasted_iota(int, x.shape, 0) < jnp.round(fraction * len(x))
    return jnp.where(is_outlier, scale * x + jnp.broadcast_to(shift, x.shape), x).astype(x.dtype)
