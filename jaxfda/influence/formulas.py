"""The influence functions of the scatter and the canonical axes, in closed form at any scatter."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.numerics import safe_divide
from jaxfda._core.results import raise_if_failed
from jaxfda._runtime.compiling import kernel
from jaxfda._validation.frames import Data
from jaxfda.influence.laws import Law, cutoffs, functional_scale
from jaxfda.influence.result import Influence, Model, as_model, explain, finish
from jaxfda.linalg.polar import solve_lyapunov
from jaxfda.mslca import statistic
from jaxfda.mslca.blocks import Blocks
from jaxfda.mslca.fitting import Analysis, analyse
from jaxfda.mslca.operator import same_block, tied_axes
from jaxfda.robust.estimators import Estimator, mahalanobis
from jaxfda.status import Status


def closed_form(
    points: Data,
    scatter: Data,
    blocks: Blocks,
    *,
    breakdown: float = 0.5,
    estimator: str = "s",
    efficiency: float = 0.95,
    law: Law | None = None,
) -> Influence:
    """The influence of points on the location, the scatter and the canonical axes, by formula.

    Args:
        points: Where to put the contamination (m, q).
        scatter: V (q, q) of the centred model. Off the Gaussian, the estimator's functional is a
            multiple σ²V of it, and the influence functions are those of that functional.
        blocks: The blocks' sizes.
        breakdown: As in `robust.s_estimate`.
        estimator: "s", "mm" or "classical".
        efficiency: As in `robust.mm_estimate`.
        law: `gaussian()`, which is the default, `student_t(df)` or `radial(density)`.

    Examples:
        >>> from jaxfda import influence
        >>> far = influence.closed_form([[50.0, -50.0]], [[1.0, 0.5], [0.5, 1.0]], (1, 1))
        >>> float(abs(far.eigenvalues).max().round(12))
        0.0
    """
    choice = Estimator.of(estimator, breakdown, efficiency)
    result = _closed_form(*as_model(points, scatter, blocks, choice, law))
    raise_if_failed(result, explain)
    return result


@kernel("model")
def _closed_form(points: Array, scatter: Array, model: Model) -> Influence:
    functional = functional_scale(model.law, len(scatter), model.estimator) ** 2 * scatter
    analysis = analyse(jnp.zeros_like(scatter[0]), functional, jnp.int32(Status.OK), model.sizes)
    on_location, on_scatter = _on_scatter(points, functional, model)
    on_axes = jax.vmap(lambda change: _on_axes(change, analysis, model))(on_scatter)
    return finish(
        Influence(analysis.status, on_location, on_scatter, *on_axes), analysis, points, model.sizes
    )


def _on_scatter(x: Array, scatter: Array, model: Model) -> tuple[Array, Array]:
    """IF(μ) and IF(V). MM takes the size term from the S loss, and the others from its own."""
    q, estimator = len(scatter), model.estimator
    if not estimator.is_robust:
        return x, x[:, :, None] * x[:, None] - scatter[None]
    narrow, wide = estimator.scale_loss(q), estimator.shape_loss(q)
    nodes, masses = model.law.radii(q, cutoffs(model.law, q, estimator))
    r = jnp.asarray(np.minimum(nodes / functional_scale(model.law, q, estimator), wide.c), x.dtype)
    shares = jnp.asarray(masses, x.dtype)
    gamma1 = statistic.gamma1(r, shares, estimator, q)
    gamma2 = shares @ (narrow.psi(r) * r)
    slope = shares @ ((1 - 1 / q) * wide.weight(r) + wide.psi_slope(r) / q)

    d = jnp.minimum(mahalanobis(x, jnp.zeros_like(x[0]), scatter), wide.c)
    pull = wide.weight(d)[:, None] * x
    size = 2 / gamma2 * (narrow.loss(d) - narrow.b0) - wide.psi(d) * d / gamma1
    return pull / slope, size[:, None, None] * scatter[None] + q / gamma1 * pull[:, :, None] * x[
        :, None
    ]


def _on_axes(change: Array, analysis: Analysis, model: Model) -> tuple[Array, Array, Array]:
    """IF(T), IF(ρ) and IF(α) from one IF(V)."""
    mask = same_block(model.sizes)
    within, between = jnp.where(mask, change, 0), jnp.where(mask, 0, change)
    rho, alpha = analysis.eigenvalues, analysis.directions
    c, d = alpha.T @ between @ alpha, alpha.T @ within @ alpha
    gaps = jnp.where(tied_axes(rho)[None], 0, rho[None] - rho[:, None])
    mixing = safe_divide(c - rho[None] * d, gaps) - jnp.diag(jnp.diag(d)) / 2

    # The root R of Φ moves by the solution of RṘ + ṘR = Φ̇, and P = R⁻¹ by −PṘP.
    inverse_root = jnp.where(mask, alpha @ analysis.eigenvectors.T, 0)
    root = jnp.where(mask, analysis.scatter, 0) @ inverse_root
    half = -inverse_root.T @ solve_lyapunov(root, within) @ analysis.operator
    on_operator = half + half.T + inverse_root.T @ between @ inverse_root
    return on_operator, jnp.diag(c) - rho * jnp.diag(d), alpha @ mixing
