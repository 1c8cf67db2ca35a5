"""The wild, residual and pairs bootstraps of the regression (Yeon, Dai and Nordman).

The bootstrap world's true slope is the fit's, and so are its residuals. Each resample is estimated
as the bounds of `interval` are: like the fit if the user fixed it, and more richly if it was tuned.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.results import (
    Record,
    Replicates,
    Result,
    count_failures,
    either,
    raise_if_failed,
    replace,
    spoil,
    static,
)
from jaxfda._runtime.chunks import map_chunks, product_chunk_size
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.parallel import parallel_map
from jaxfda._runtime.workers import Devices
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_count, as_key, check_choice
from jaxfda.flr.covariances import SharedRows
from jaxfda.flr.data import Observations
from jaxfda.flr.design import Design, Embedded
from jaxfda.flr.fitting import Fit, Predictor, as_problem, assemble, design_and_tune, run_checked
from jaxfda.flr.prediction import explain_interval, inference_status
from jaxfda.flr.refits import require_room
from jaxfda.flr.regulariser import Regulariser, estimate, line_of
from jaxfda.flr.reweighting import Plan, Rotated, Shared, reweight
from jaxfda.simulate.resampling import Units, block_size, resample_keys, uniform_indices
from jaxfda.simulate.signs import random_signs

_FEW_COMPONENTS = 15
"""Tuning usually keeps no more, and then the others need no products."""


class World(Record):
    """The bootstrap world, in the features of the full sample."""

    key: Array
    units: Units
    design: Design
    truth: Array
    """The true coefficient of each feature."""
    errors: Array
    estimator: Regulariser
    scheme: str = static()

    def draw(self, indices: Array) -> tuple[Array, Array]:
        """The weights (B or 1, n) and the errors (B or 1, n) of these resamples."""
        keys, n = resample_keys(self.key, indices), len(self.errors)
        if self.scheme == "pairs":
            return jax.vmap(lambda key: self.units.resample(key, n))(keys), self.errors[None]
        shares = self.design.shares
        if self.scheme == "wild":
            signs = jax.vmap(lambda key: random_signs(key, n, shares.dtype))(keys)
            return shares[None], self.units.multipliers(signs) * self.errors[None]
        if self.units.weights is None:
            picks = jax.vmap(lambda key: uniform_indices(key, n, n))(keys)
        else:
            chances = jax.lax.stop_gradient(shares)
            picks = jax.vmap(lambda key: jax.random.choice(key, n, (n,), p=chances))(keys)
        return shares[None], self.units.multipliers((self.errors - shares @ self.errors)[picks])

    def errors_times(self, indices: Array, operator: Array) -> Array:
        """The errors of `draw`, times a matrix (n, m)."""
        if self.scheme == "wild":
            keys = resample_keys(self.key, indices)
            return self.units.flipped_sums(keys, self.errors[:, None] * operator)
        size = product_chunk_size(self.errors.nbytes, len(indices))
        return map_chunks(lambda chunk: self.draw(chunk)[1] @ operator, indices, size)

    @property
    def gains(self) -> Array:
        return self.design.with_fixed(self.estimator.gains(self.design.eigenvalues))

    def fixed_design(self) -> tuple[Array, Array]:
        """A resample's coefficients are `mean + errors @ operator`."""
        design = self.design
        operator = design.features * design.shares[:, None] * self.gains[None]
        return self.truth * self.gains * design.with_fixed(design.eigenvalues), operator


class Bootstrap(Replicates):
    """Resampled regressions, for `bootstrap_interval` and `slope_band`.

    Attributes:
        coef: ρ* on the grid (B, p), scattered about Γ†Γρ̂, which for truncation is `fit.coef`.
        intercept: (B,).
        covariate_coef: (B, c). Their spread leaves out the bias from dropped components, so use
            `test_covariates` for inference.
        status: `Status` codes (B,). A failed resample is NaN.
        fit: The full-sample fit.
    """

    coef: Array
    intercept: Array
    covariate_coef: Array
    fit: Fit
    world: World
    pairs: Array | None
    """The features' coefficients in each pairs resample. The other schemes redraw theirs."""

    def _summary(self) -> str:
        unit = "row" if self.world.units.clusters is None else "cluster"
        scheme = f"{self.world.scheme.capitalize()} bootstrap by {unit}"
        return f"{scheme}: {count_failures(self.status)}\n\n{self.fit}"


def bootstrap(
    key: Array,
    x: Data,
    y: Data,
    *,
    n_resamples: int = 1999,
    scheme: str = "wild",
    clusters: Data | None = None,
    devices: Devices = None,
    **options: Any,
) -> Bootstrap:
    """Resample the regression, tuned once on the full sample.

    Args:
        key: A JAX key.
        x: As in `fit`.
        y: As in `fit`.
        n_resamples: B.
        scheme: "wild" flips the residuals' signs, and allows for varying noise. "residual"
            redraws them, and assumes constant noise. "pairs" redraws whole rows, with the
            correction Δ* − (Δ − Γρ̂) for the truncation's bias.
        clusters: A label for each row, such as its subject, to flip or draw whole clusters.
        devices: Where an eager call runs, as in `simulate.replicate`.
        **options: The options of `fit`.

    Raises:
        FitError: In an eager call, if the full sample has no fit. A failed resample raises nothing.

    Examples:
        >>> import jax
        >>> from jaxfda import flr
        >>> x = jax.random.normal(jax.random.key(0), (100, 30)).cumsum(axis=1)
        >>> flr.bootstrap(jax.random.key(1), x, x[:, 10], n_resamples=99).coef.shape
        (99, 30)
    """
    check_choice(scheme, "scheme", "wild", "residual", "pairs")
    if scheme == "residual" and clusters is not None:
        raise ValueError("the residual scheme can't keep clusters together; use 'wild' or 'pairs'")
    key, n_resamples = as_key(key), as_count(n_resamples, "n_resamples")
    data, layout, regulariser, intercept = as_problem(x, y, clusters=clusters, **options)
    require_room(n_resamples, data)
    run = functools.partial(_build_world, key, data, regulariser, intercept, scheme)
    built = run_checked(run, data, layout, regulariser)
    fit, world, status = replace(built.fit, layout=layout), built.world, built.inference_status
    raise_if_failed(replace(fit, status=status), explain_interval)

    shared, indices = (world, fit.predictor, status), np.arange(n_resamples)
    if scheme == "pairs":
        plan = Plan.of(world.design.eigenvalues.shape, intercept, regulariser)
        drawn = parallel_map(_resample_pairs, shared, indices, devices=devices, plan=plan)
    else:
        count = regulariser.n_components if isinstance(regulariser.n_components, int) else None
        # Signs are so cheap that threads would gain less than copying their results costs.
        grain = 2**15 if scheme == "wild" else 1 + 2**18 // len(data.x)
        drawn = parallel_map(
            _resample_errors, shared, indices, devices=devices, grain=grain, count=count
        )
    return Bootstrap(drawn.status, *drawn.coefficients, fit, world, drawn.pairs)


class _Built(Result):
    """The status is the fit's."""

    fit: Fit
    world: World
    inference_status: Array


@kernel("intercept", "scheme")
def _build_world(
    key: Array,
    data: Observations,
    regulariser: Regulariser,
    intercept: bool,
    scheme: str,
) -> tuple[_Built, Array]:
    design, sample, tuned = design_and_tune(data, regulariser, intercept)
    fit = assemble(data.space, design, sample, tuned, design)
    found = estimate(design, tuned.regulariser)
    truth = jnp.concatenate([design.fixed, found.coordinates])
    errors = found.residuals
    if scheme != "pairs":
        errors -= design.shares @ errors
    world = World(
        key, Units(data.weights, data.clusters), design, truth, errors, tuned.richer, scheme
    )
    return _Built(
        fit.status, fit, world, inference_status(fit.status, fit.sigma)
    ), design.eigenvalues


class _Drawn(NamedTuple):
    coefficients: tuple[Array, Array, Array]
    pairs: Array | None
    status: Array


def _on_grid(world: World, predictor: Predictor, coefficients: Array) -> tuple[Array, Array, Array]:
    """The linear map from the coefficients of the leading features to the user's."""
    transform = world.design.transform
    fixed, coordinates = jnp.split(coefficients, [transform.n_fixed], axis=-1)
    line = line_of(
        transform, fixed, coordinates @ transform.projection[:, : coordinates.shape[1]].T
    )
    moved = replace(predictor, line=line)
    return moved.coef, moved.intercept, line.covariate_slopes


def _resample_errors(
    shared: tuple[World, Predictor, Array], indices: Array, count: int | None
) -> _Drawn:
    """`count` is the number of components, where that is known while tracing."""
    world, predictor, status = shared
    mean, operator = world.fixed_design()
    maps = _on_grid(world, predictor, jnp.eye(len(mean), dtype=mean.dtype))

    def with_components(count: int) -> Any:
        used = slice(world.design.transform.n_fixed + count)
        changes = world.errors_times(indices, operator[:, used])
        coefficients = spoil(mean[used], status)[None] + changes
        return jax.tree.map(lambda to_user: coefficients @ to_user[used], maps)

    eigenvalues = world.design.eigenvalues
    if count is None and world.estimator.has_cutoff and len(eigenvalues) > 2 * _FEW_COMPONENTS:
        few, every = (
            functools.partial(with_components, k) for k in (_FEW_COMPONENTS, len(eigenvalues))
        )
        drawn = jax.lax.cond(world.estimator.kept(eigenvalues).sum() <= _FEW_COMPONENTS, few, every)
    else:
        drawn = with_components(count or len(eigenvalues))
    return _Drawn(drawn, None, jnp.full(len(indices), status))


def _resample_pairs(shared: tuple[World, Predictor, Array], indices: Array, plan: Plan) -> _Drawn:
    world, predictor, status = shared

    def of_block(indices: Array) -> _Drawn:
        pairs, statuses = _refit_pairs(world, world.draw(indices)[0], plan)
        statuses = either(status, statuses)
        return spoil(_Drawn(_on_grid(world, predictor, pairs), pairs, statuses), statuses)

    return map_chunks(of_block, indices, block_size(len(world.errors), len(indices)))


def _refit_pairs(world: World, weights: Array, plan: Plan) -> tuple[Array, Array]:
    design, n_fixed = world.design, world.design.transform.n_fixed
    rows = Embedded(
        z=design.scores,
        magnitudes=jnp.zeros_like(design.scores[:, :1]),
        covariates=design.features[:, 1:n_fixed],
        y=design.features @ world.truth + world.errors,
    )
    bias = design.cross - design.eigenvalues * world.truth[n_fixed:]
    rotated = Rotated(SharedRows.of(rows, plan.intercept), design.eigenvalues, None)
    shared = Shared(rows, world.estimator, rotated, bias)
    solved, status = reweight(shared, weights, plan)
    return jnp.column_stack([solved.intercept, solved.covariate_slopes, solved.slope]), status
