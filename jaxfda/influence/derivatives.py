"""The same influence functions, by differentiating the library's own fit on a cubature."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.jacobians import weight_jacobian
from jaxfda._core.results import raise_if_failed
from jaxfda._runtime.compiling import kernel
from jaxfda._validation.arrays import as_dtype
from jaxfda._validation.frames import Data
from jaxfda.influence.laws import Law, cutoffs, functional_scale
from jaxfda.influence.points import spherical_points
from jaxfda.influence.result import Influence, Model, as_model, explain, finish
from jaxfda.linalg.cholesky import cholesky_pair
from jaxfda.mslca.blocks import Blocks
from jaxfda.mslca.fitting import analyse
from jaxfda.robust.estimators import Estimator, estimate
from jaxfda.robust.frames import frame_of_scatter
from jaxfda.robust.rows import pack, unpack
from jaxfda.status import Status


def autodiff(
    points: Data,
    scatter: Data,
    blocks: Blocks,
    *,
    breakdown: float = 0.5,
    estimator: str = "s",
    efficiency: float = 0.95,
    law: Law | None = None,
) -> Influence:
    """The influence functions of `closed_form`, with its arguments, from no formula of theirs.

    The law becomes weighted points, which the points to contaminate join with weight zero. The
    weighted fit is linearised once, and its derivatives in those weights are the influences.
    """
    choice = Estimator.of(estimator, breakdown, efficiency)
    rows, matrix, model = as_model(points, scatter, blocks, choice, law)
    nodes, weights = _cubature(model.law, len(matrix), choice)
    result = _autodiff(
        rows, matrix, as_dtype(nodes, rows.dtype), as_dtype(weights, rows.dtype), model
    )
    raise_if_failed(result, explain)
    return result


@functools.lru_cache(maxsize=8)
def _cubature(law: Law, q: int, estimator: Estimator) -> tuple[np.ndarray, np.ndarray]:
    """The law with V = I, in the frame of the estimator's functional."""
    breaks = cutoffs(law, q, estimator)
    radii, shares = law.radii(q, breaks)
    if breaks:
        # Beyond the last cut-off, only the mass matters.
        inside = radii < max(breaks)
        radii, shares = (
            np.append(radii[inside], 2 * max(breaks)),
            np.append(shares[inside], shares[~inside].sum()),
        )
    return spherical_points(
        q, radii / (functional_scale(law, q, estimator) * estimator.radius(q)), shares
    )


@kernel("model")
def _autodiff(
    points: Array, scatter: Array, nodes: Array, weights: Array, model: Model
) -> Influence:
    q, estimator = len(scatter), model.estimator
    functional = functional_scale(model.law, q, estimator) ** 2 * scatter
    frame = frame_of_scatter(jnp.zeros_like(scatter[0]), functional * estimator.radius(q) ** 2)
    # The frame is a constant to autodiff, but the model's points must follow its scatter.
    root = cholesky_pair(
        frame.whitener.T @ (functional / jnp.outer(frame.units, frame.units)) @ frame.whitener
    )[0]
    entered = (
        frame.enter(points)[0]
        if estimator.is_robust
        else points / frame.units[None] @ frame.whitener
    )
    z = jnp.vstack([nodes @ root.T * estimator.radius(q), entered])

    def contaminated(masses: Array) -> tuple[Array, Array]:
        found = estimate(z, jnp.concatenate([weights, masses])[None], estimator)
        return found.location[0], pack(found.scatter[0])

    _, (on_location, packed) = weight_jacobian(contaminated, jnp.zeros_like(points[:, 0]))
    on_location, on_scatter = frame.leave(on_location, jnp.moveaxis(unpack(packed.T), -1, 0))

    def axes(scatter: Array) -> tuple[Array, Array, Array]:
        found = analyse(frame.origin, scatter, jnp.int32(Status.OK), model.sizes)
        return found.operator, found.eigenvalues, found.directions

    analysis = analyse(frame.origin, functional, jnp.int32(Status.OK), model.sizes)
    on_axes = jax.vmap(jax.linearize(axes, functional)[1])(on_scatter)
    return finish(
        Influence(analysis.status, on_location, on_scatter, *on_axes), analysis, points, model.sizes
    )
