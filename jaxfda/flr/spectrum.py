"""The eigenpairs of a weighted covariance, all or the leading ones, and their derivative."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon, safe_divide
from jaxfda._runtime.compiling import full_precision
from jaxfda._runtime.routes import routed_custom_jvp
from jaxfda._runtime.xla_workarounds import inner, transposed, unless
from jaxfda.flr import sketching
from jaxfda.flr.gram import Pairs, all_pairs, eigenvectors
from jaxfda.linalg.eigen import Eigensystem, split_ties
from jaxfda.linalg.lanczos import lanczos


@functools.partial(routed_custom_jvp, nondiff_argnums=(3,))
def decompose(z: Array, shares: Array, rounding: Array, count: int | None) -> Eigensystem:
    """The `count` leading eigenpairs of zᵀ diag(shares) z, or all min(n, P), of any signs.

    `rounding` is the mean squared size of the data that z was made from. Components that its
    rounding errors could explain get eigenvalue 0 and a zero vector.
    """
    is_tall = len(z) >= z.shape[1]
    total = shares @ inner(z, z)[:, 0]
    floor = noise_floor(rounding, total)
    # At a total variance of one, no product overflows or underflows.
    unit = jnp.maximum(total, np.finfo(z.dtype).tiny)
    weighted = z * (jnp.sqrt(shares) * lax.rsqrt(unit))[:, None]
    short = transposed(weighted) if is_tall else weighted
    if count is None:
        squares, vectors = sketching.all_pairs(short, floor / unit, is_tall)
    else:
        squares, vectors = _leading_pairs(short, floor / unit, is_tall, count)
    values = lax.cummin(squares) * unit
    is_noise = values <= floor
    vectors = jnp.where(is_noise[:, None], 0, vectors).T
    return Eigensystem.uncoupled(jnp.where(is_noise, 0, values), vectors)


def lanczos_steps(count: int) -> int:
    """Enough for `count` eigenpairs of a spectrum like j⁻²."""
    return 2 * count + 10


def _leading_pairs(short: Array, floor: Array, is_tall: bool, count: int) -> Pairs:
    """The first of `all_pairs`, which runs only if Lanczos fails its checks."""
    gram, eps = short @ short.T, epsilon(short)
    start = gram @ jnp.sin(jnp.arange(1, len(gram) + 1, dtype=gram.dtype) ** 2)
    (values,), (vectors,), (errors,), (seen,) = lanczos(
        lambda v: v @ gram, start, 1, lanczos_steps(count), count + 1
    )
    gap = values[count - 1] - values[count] - errors[count]
    defects = vectors[:count] @ gram - values[:count, None] * vectors[:count]
    error = jnp.maximum(jnp.linalg.norm(defects, axis=1), errors[:count]).max()
    has_converged = error + eps * values[0] <= eps**0.6 * gap
    # An eigenvalue that the steps missed would leave its square out of this sum.
    unseen = (gram**2).sum() * (1 + 64 * eps) - seen
    is_trusted = has_converged & (unseen < values[count - 1] ** 2)

    def in_full(short: Array) -> Pairs:
        values, vectors = all_pairs(short, floor, is_tall)
        return values[:count], vectors[:count]

    pairs = values[:count], eigenvectors(vectors[:count], short, is_tall)
    return unless(is_trusted, pairs, in_full, short)


def noise_floor(rounding: Array | float, total_variance: Array) -> Array:
    """The variance that rounding, in the data or in our arithmetic, can give a component."""
    eps = epsilon(total_variance)
    return (4 * rounding + 64 * total_variance) * eps * eps


def null_covariance(z: Array, shares: Array, basis: Array, directions: Array) -> Array:
    """The covariance within the null space of `basis`, times `directions` (P, m) in that space.

    It is zero, but has a derivative in a row's share of zero.
    """
    pushed = z.T @ (jnp.where(shares == 0, shares, 0)[:, None] * (z @ directions))
    return pushed - basis @ (basis.T @ pushed)


@decompose.defjvp
@full_precision
def _decompose_jvp(
    count: int | None, primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[Eigensystem, Eigensystem]:
    """Linear in the shares, so a row of weight zero has its influence, in the null space too."""
    z, shares, _ = primals
    values, vectors, coupling = decompose(*primals, None)
    _, pushed = jax.jvp(
        lambda z, shares: z.T @ (shares[:, None] * (z @ vectors)), primals[:2], tangents[:2]
    )
    change = vectors.T @ pushed
    tied, inverse_gaps = split_ties(values, epsilon(values) ** 0.5, 0.0)
    inverse_gaps, inverses = jnp.where(values > 0, inverse_gaps, 0), safe_divide(1.0, values)
    coupled = tied & ~jnp.eye(len(values), dtype=bool)

    def to_second_order(turn: Array, outside: Array) -> tuple[Array, Array]:
        """These terms are zero, but have derivatives at ties and at rows of weight zero."""
        drift = null_covariance(z, shares, vectors, outside) - outside @ coupling
        return turn - inverse_gaps * (turn @ coupling - coupling @ turn), outside + drift * inverses

    turn, outside = lax.cond(
        jnp.any(coupled, where=values > 0) | jnp.any(shares == 0),
        to_second_order,
        lambda *same: same,
        inverse_gaps * change,
        (pushed - vectors @ change) * inverses,
    )
    vectors_dot = vectors @ turn + outside
    kept = slice(count)
    return (
        Eigensystem(values[kept], vectors[:, kept], coupling[kept, kept]),
        Eigensystem(
            jnp.diag(change)[kept], vectors_dot[:, kept], jnp.where(coupled, change, 0)[kept, kept]
        ),
    )
