"""The reweighting step shared by all biweight fits, and the loop that drives it.

A fit is a quadratic form P in the rows y = (1, z), scaled so that u = yᵀPy is the squared distance
over the squared cut-off. The loss 1 − (1 − u)₊³ is concave in P, so its tangent plane bounds it
from above. A step minimises over that bound: it needs only the weighted moments M, it meets the
S-constraint without solving for a scale, and it never raises the objective.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import epsilon, singular_below
from jaxfda._core.results import Record, first_failure, static
from jaxfda._runtime.loops import iterate
from jaxfda.linalg.sweep import invert_lanes
from jaxfda.robust.rows import Rows
from jaxfda.status import Status

MAX_STEPS = 2000
_PLAIN_STEPS = 1
_MAX_MOMENTUM = 8.0


class Shape(NamedTuple):
    """The best forms for given moments, scaled to the moments' own spread."""

    forms: Array
    log_det: Array
    rank: Array | int
    condition: Array


def _invert_moments(moments: Array) -> tuple[Array, Array, Array]:
    """The inverse, its log-determinant and a condition number. A ridge keeps all three finite."""
    identity = jnp.eye(len(moments), dtype=moments.dtype)[..., None]
    mean_square = jnp.trace(moments) / len(moments)
    ridge = singular_below(moments.dtype) / 16 * mean_square
    inverse, log_det = invert_lanes(moments + ridge * identity, ridge)
    return inverse, log_det, jnp.trace(inverse) * mean_square


def ellipsoid(moments: Array) -> Shape:
    """The squared Mahalanobis distance from the weighted mean, for moments with M₀₀ = 1."""
    inverse, log_det, condition = _invert_moments(moments)
    is_corner = jnp.arange(len(moments)) == 0
    corner = jnp.outer(is_corner, is_corner)[..., None].astype(moments.dtype)
    return Shape(inverse - corner, log_det, len(moments) - 1, condition)


def _pad(moments: Array, count: int) -> tuple[Array, Array]:
    """Give unit variance to the columns of zeros among the first `count`, and count them."""
    is_empty = (jnp.diagonal(moments).T == 0) & (jnp.arange(len(moments)) < count)[:, None]
    padding = jnp.eye(len(moments), dtype=bool)[..., None] & is_empty[None]
    return jnp.where(padding, 1, moments), is_empty.sum(axis=0).astype(moments.dtype)


def padded_ellipsoid(moments: Array) -> Shape:
    """`ellipsoid`, for rows that columns of zeros fill up to a static width."""
    padded, n_empty = _pad(moments, len(moments))
    shape = ellipsoid(padded)
    return shape._replace(rank=shape.rank - n_empty)


def slab(moments: Array) -> Shape:
    """The squared standardised residual of the last column, regressed on the others not zero."""
    inverse, _, condition = _invert_moments(_pad(moments, len(moments) - 1)[0])
    normal, precision = inverse[-1], inverse[-1, -1]
    return Shape(normal[:, None] * (normal / precision)[None], -jnp.log(precision), 1, condition)


class Step(NamedTuple):
    forms: Array
    objective: Array
    """An upper bound on the objective at the new forms."""
    log_size: Array
    """The log-determinant of the ellipsoid u ≤ 1, or the log of the slab's squared half-width."""
    condition: Array


class Problem(Record):
    """An S-problem (the smallest set with mean loss `breakdown`), or with `log_size` an M-problem
    (the smallest mean loss of a set of that size).
    """

    rows: Rows
    shares: Array
    """Weights (n, L or 1) that sum to one."""
    breakdown: float = static()
    shape: Callable[[Array], Shape] = static(default=ellipsoid)
    log_size: Array | None = None
    dense_jacobian: bool = static(default=False)
    """Whether the derivative is needed in so many directions that a full inverse pays."""

    def step(self, forms: Array) -> Step:
        moments = self.rows.moments(forms, self.shares)
        mass = moments[0, 0]
        spread = (forms * moments).sum(axis=(0, 1))
        loss = 1 - mass + spread
        shape = self.shape(moments / mass)
        if self.log_size is None:
            allowed = spread + (self.breakdown - loss) / 3
            # Far too small a set has no feasible step: it grows, and isn't ranked yet.
            is_feasible = allowed > spread / 8
            factor = jnp.where(is_feasible, allowed, spread / 8) / (shape.rank * mass)
            log_size = shape.log_det - shape.rank * jnp.log(factor)
            objective = jnp.where(is_feasible, log_size, jnp.inf)
        else:
            log_size = jnp.broadcast_to(self.log_size, mass.shape)
            factor = jnp.exp((shape.log_det - log_size) / shape.rank)
            objective = loss + 3 * (factor * shape.rank * mass - spread)
        return Step(shape.forms * factor, objective, log_size, shape.condition)

    def rescale(self, forms: Array) -> Array:
        """Bring rough forms near the constraint: the loss's log-odds are near linear in log u."""
        lengths = jnp.maximum(self.rows.lengths(forms), 0)
        odds = self.breakdown / (1 - self.breakdown)

        def refine(_: int, factor: Array) -> Array:
            inside = self.shares[:, 0] @ jnp.maximum(1 - lengths * factor[None], 0) ** 3
            inside = jnp.clip(inside, 1e-3, 1 - 1e-3)
            return factor * (odds * inside / (1 - inside)) ** 0.8

        guess = jnp.full_like(forms[0, 0], self.breakdown / (4 * len(forms)))
        factor: Array = lax.fori_loop(0, 3, refine, guess)
        return forms * factor[None, None]


class Solution(NamedTuple):
    forms: Array
    objective: Array
    n_iter: Array
    status: Array

    @classmethod
    def starting_at(cls, forms: Array) -> Self:
        lanes = forms.shape[-1]
        return cls(
            forms=forms,
            objective=jnp.full(lanes, jnp.inf, forms.dtype),
            n_iter=jnp.zeros(lanes, jnp.int32),
            status=jnp.full(lanes, Status.NOT_CONVERGED, jnp.int32),
        )


class _Loop(NamedTuple):
    best: Solution
    trial: Array
    """Where the next step starts: the best forms, or a point beyond them."""
    move: Array
    is_plain: Array


def converge(
    problem: Problem, forms: Array, tolerance: float, max_steps: Array | int = MAX_STEPS
) -> Solution:
    """Step each lane until its relative change is below `tolerance`, or down to rounding.

    A secant rule extrapolates along the last move. A trial that raises the objective is dropped,
    so the loop keeps the plain step's guarantee. Finished lanes are frozen, which makes each
    lane's answer independent of its neighbours.
    """
    eps = epsilon(forms)

    def inner(a: Array, b: Array) -> Array:
        return (a * b).sum(axis=(0, 1))

    def advance(loop: _Loop) -> _Loop:
        best = loop.best
        step = problem.step(loop.trial)
        noise = eps * (64 + step.condition)
        is_better = step.objective <= best.objective + noise * len(forms)
        is_running = best.status == Status.NOT_CONVERGED
        is_accepted = is_running & (is_better | loop.is_plain)

        move = step.forms - loop.trial
        is_settled = inner(move, move) <= (tolerance + noise) ** 2 * inner(step.forms, step.forms)
        status = first_failure(
            (step.condition * singular_below(forms.dtype) > 1, Status.EXACT_FIT),
            (jnp.isnan(step.condition + step.objective), Status.IMPRECISE),
            (~is_settled, Status.NOT_CONVERGED),
        )
        turn = loop.move - move
        momentum = inner(move, turn) / inner(turn, turn)
        is_plain = ~is_accepted | ~(momentum > 0) | (best.n_iter < _PLAIN_STEPS)
        momentum = jnp.where(is_plain, 0, jnp.minimum(momentum, _MAX_MOMENTUM))

        accepted = Solution(
            forms=jnp.where(is_accepted[None, None], step.forms, best.forms),
            objective=jnp.where(is_accepted, step.objective, best.objective),
            n_iter=best.n_iter + is_running,
            status=jnp.where(is_accepted, status, best.status),
        )
        trial = accepted.forms + momentum[None, None] * (accepted.forms - best.forms)
        return _Loop(accepted, trial, move * is_accepted.astype(move.dtype)[None, None], is_plain)

    def is_unfinished(loop: _Loop) -> Array:
        return jnp.any((loop.best.status == Status.NOT_CONVERGED) & (loop.best.n_iter < max_steps))

    start = Solution.starting_at(forms)
    loop = _Loop(start, forms, jnp.zeros_like(forms), jnp.ones_like(start.n_iter, bool))
    return iterate(is_unfinished, advance, loop, stride=4).best
