"""Weighted points that stand in for an elliptical law, with no Monte Carlo error."""

import functools
import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._runtime import memory
from jaxfda._runtime.compiling import kernel
from jaxfda._validation.frames import Data
from jaxfda._validation.matrices import as_scatter
from jaxfda._validation.options import as_constant
from jaxfda.influence.laws import Law, as_law
from jaxfda.linalg.cholesky import cholesky_pair


class Cubature(NamedTuple):
    """`points` (N, q), and positive `weights` (N,) that sum to one."""

    points: Array
    weights: Array


def cubature(scatter: Data, *, law: Law | None = None, breaks: tuple[float, ...] = ()) -> Cubature:
    """Points on rays that integrate g(r) times any polynomial of degree 5 in the direction.

    That makes the influence functions of affine equivariant estimators, moments and least squares
    exact to about 1e-10. It is too coarse for statistics that cut across the rays, such as a
    spatial-sign covariance. `empirical`, `function` and `compare` detect that with a rotated copy,
    and raise: use a large sample then. A moment that is infinite at the law comes out as a
    meaningless large number.

    Args:
        scatter: V (q, q). The law is centred at zero.
        law: `gaussian()`, which is the default, `student_t(df)` or `radial(density)`.
        breaks: Radii r = ‖V^(−1/2)x‖ at which g isn't smooth, such as a loss's cut-off.

    Examples:
        >>> import numpy as np
        >>> from jaxfda import influence
        >>> points, weights = influence.cubature(np.eye(3))
        >>> round(float(weights @ points[:, 0] ** 4), 9)
        3.0
    """
    scatter = as_scatter(scatter)
    breaks = tuple(
        as_constant(r, "each break", lambda r: 0 < r < np.inf, "positive") for r in breaks
    )
    points, weights = spherical_points(len(scatter), *as_law(law).radii(len(scatter), breaks))
    return Cubature(
        colour(points.astype(scatter.dtype), scatter), jnp.asarray(weights, scatter.dtype)
    )


@kernel()
def colour(points: Array | np.ndarray, scatter: Array) -> Array:
    return points @ cholesky_pair(scatter)[0].T


def spherical_points(
    q: int, radii: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    directions, weights = sphere(q)
    work = f"a cubature of {len(radii) * len(directions):,} points in {q} dimensions"
    memory.check_host_memory(
        80 * len(radii) * directions.size, work, "use the closed forms, or a sample"
    )
    return (radii[:, None, None] * directions).reshape(-1, q), np.outer(shares, weights).ravel()


@functools.cache
def sphere(q: int) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors with positive weights that integrate polynomials of degree 5 exactly."""
    corners = _orthogonal_array(q) / np.sqrt(q)
    directions = np.vstack([np.eye(q), -np.eye(q), corners, -corners])
    on_axes = np.full(2 * q, 1 / (q * (q + 2)))
    return directions, np.concatenate(
        [on_axes, np.full(2 * len(corners), q / (q + 2) / (2 * len(corners)))]
    )


def _orthogonal_array(q: int) -> np.ndarray:
    """Rows of ±1 in which any four of the q columns take all their patterns equally often.

    Column j is the parity of the row number's bits under a mask. Any four masks must be independent
    over GF(2), so each is the least that is no sum of three earlier ones.
    """
    masks: list[int] = []
    sums = [{0}, {0}, {0}, {0}]
    for candidate in itertools.count(1):
        if len(masks) == q:
            break
        if candidate not in sums[3]:
            masks.append(candidate)
            for size in (3, 2, 1):
                sums[size] |= {candidate ^ total for total in sums[size - 1]}
    rows = np.arange(1 << masks[-1].bit_length())
    return np.where(np.bitwise_count(rows[:, None] & np.array(masks)) % 2, -1.0, 1.0)
