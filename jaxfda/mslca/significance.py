"""Tests of mutual non-correlation, for all blocks and for each pair."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.ranks import resampled_pvalue
from jaxfda._core.results import (
    Result,
    either,
    raise_if_failed,
    replace,
    spoil,
    static,
)
from jaxfda._core.text import Names, table
from jaxfda._runtime import memory
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.parallel import parallel_map
from jaxfda._runtime.tracing import is_traced
from jaxfda._runtime.workers import Devices
from jaxfda._runtime.xla_workarounds import unless
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_count
from jaxfda._validation.weights import NO_DF, weigh
from jaxfda.mslca.blocks import Blocks
from jaxfda.mslca.flips import flipped_scores, prepare_flips
from jaxfda.mslca.inputs import Problem, as_problem, inference_status
from jaxfda.mslca.operator import Sizes
from jaxfda.mslca.reference import compute_pvalues, min_chi_square_rows, needs_flips
from jaxfda.mslca.statistic import block_pairs, compute_statistics, pair_dfs
from jaxfda.robust.estimators import Estimator
from jaxfda.robust.scatter import ScatterFit, fit_scatter
from jaxfda.simulate.resampling import Units, as_clusters
from jaxfda.status import Status

_DEFAULT_FLIP_COUNT = 999
_MAX_FLIP_COUNT = 10**7
"""It gives a p-value a standard error below 0.0002."""


class PairTests(Result):
    """The test of each pair of blocks, in the order (0, 1), (0, 2), ..., (1, 2), ...

    Attributes:
        statistic: n‖T_kl‖²/κ̂, with the pair's own κ̂.
        df: p_k p_l.
        pvalue: Each pair's own p-value.
        adjusted: Holm's p-values, which hold the level over all pairs.
        status: A `Status` code.
        names: The pairs' labels.
    """

    statistic: Array
    df: Array
    pvalue: Array
    adjusted: Array
    names: Names = static(default=None)

    def _summary(self) -> str:
        figures = {"statistic": self.statistic, "df": self.df, "p-value": self.pvalue}
        return table({"pair": self.names, **figures, "adjusted (Holm)": self.adjusted})


class CorrelationTest(Result):
    """The test that no two blocks are correlated.

    Attributes:
        statistic: nSₙ/κ̂.
        df: Σ p_k p_l over the pairs of blocks: the degrees of freedom of its χ² limit.
        kappa: κ̂, estimated from the lengths of the rows' blocks.
        pvalue: From the χ² law corrected for the sample size, or from the sign flips.
        pairs: The `PairTests`.
        n_flips: The number of sign flips. `None` if the p-value is from the χ² law, or 0 if the
            data or traced weights chose that law.
        n_failed_flips: 0 where there are flips, which need no refit.
        estimate: The `ScatterFit`.
        status: A `Status` code.
    """

    statistic: Array
    df: Array
    kappa: Array
    pvalue: Array
    pairs: PairTests
    estimate: ScatterFit
    n_flips: Array | None = None
    n_failed_flips: Array | None = None

    def _summary(self) -> str:
        source = f"{self.n_flips} sign flips" if self.n_flips else "corrected χ²"
        pairs = f"\n\n{self.pairs}" if len(self.pairs.df) > 1 else ""
        return (
            f"Test of mutual non-correlation, on the {self.estimate.estimator}, "
            f"n = {float(self.estimate.n):g}\n"
            f"statistic {float(self.statistic):.4g} on {self.df} df (κ = {float(self.kappa):.4g}), "
            f"p-value {float(self.pvalue):.3g} ({source})"
            f"{self.estimate.describe_minimum()}{pairs}"
        )


def test(
    x: Data,
    blocks: Blocks = None,
    *,
    n_resamples: int | None = None,
    clusters: Data | None = None,
    devices: Devices = None,
    **options: Any,
) -> CorrelationTest:
    """Test that the blocks are mutually uncorrelated.

    The level holds at elliptical laws, and for independent blocks with any laws.

    Args:
        x: As in `fit`.
        blocks: As in `fit`.
        n_resamples: Take the p-values from this many samples with the signs of whole blocks
            flipped at random about the centre. The default is 999 flips below n = max(50, 10q),
            or where a few rows dominate a classical fit, and else the χ² law. The flips draw from
            `key`. With `n_resamples`, `weights` can't be traced.
        clusters: A label for each row, such as its subject. The rows of a cluster are flipped
            together, at any n.
        devices: Where an eager call runs its flips, as in `simulate.replicate`.
        **options: The options of `fit`.

    Examples:
        >>> import numpy as np
        >>> from jaxfda import mslca
        >>> x = np.random.default_rng(0).normal(size=(200, 5))
        >>> int(mslca.test(x, (2, 3)).df)
        6
    """
    if n_resamples is not None:
        n_resamples = as_count(n_resamples, "n_resamples")
        if n_resamples > _MAX_FLIP_COUNT:
            raise ValueError(
                f"n_resamples must be at most {_MAX_FLIP_COUNT:,}, not {n_resamples:,}"
            )
    problem = as_problem(x, blocks, **options)
    return run_test(
        problem, as_clusters(clusters, len(problem.x), problem.row_labels), n_resamples, devices
    )


test.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it from a user's module


def run_test(
    problem: Problem, clusters: Array | None, n_resamples: int | None, devices: Devices
) -> CorrelationTest:
    sizes, weights = problem.layout.sizes, problem.weights
    if n_resamples is not None:
        needed = 4 * n_resamples * (len(pair_dfs(sizes)) + 1) * problem.x.itemsize
        memory.check_memory(needed, f"{n_resamples:,} sign flips", "lower n_resamples")
    result, inside, is_needed = _test(*problem.arrays, problem.estimator, sizes)
    raise_if_failed(
        result, lambda status: problem.explain(status, inside) if result.estimate.status else NO_DF
    )

    is_requested = n_resamples is not None or clusters is not None
    if not is_traced(weights):
        is_requested |= _count_rows(problem) < min_chi_square_rows(sum(sizes))
    # For a robust fit, only n decides, and it is known here unless the weights are traced.
    is_undecided = not is_requested and (is_traced(weights) or not problem.estimator.is_robust)
    if is_undecided and is_traced(is_needed, weights):
        result = _flip_if_needed(
            result, is_needed, problem.derive_key(0), problem.x, weights, sizes
        )
    elif is_requested or (is_undecided and is_needed):
        copy_count = None if weights is None or clusters is not None else _count_copies(problem)
        units = Units(weights, clusters)
        flips = prepare_flips(
            problem.derive_key(0), problem.x, units, result.estimate, sizes, copy_count
        )
        indices = np.arange(n_resamples or _DEFAULT_FLIP_COUNT)
        null = parallel_map(flipped_scores, flips, indices, devices=devices, grain=512, sizes=sizes)
        result = _with_flips(result, flips.observed, null, flips.status)
    elif is_undecided:
        # One structure for all data, so that the results of a loop can be stacked.
        result = replace(result, n_flips=jnp.array(0), n_failed_flips=jnp.array(0))
    raise_if_failed(
        result, lambda _: "the blocks have no fit as uncorrelated ones; lower the breakdown"
    )

    labels = problem.layout.block_labels
    names = tuple(f"{labels[i]} and {labels[j]}" for i, j in zip(*block_pairs(sizes), strict=True))
    estimate = replace(result.estimate, names=problem.layout.columns, row_labels=problem.row_labels)
    return replace(result, pairs=replace(result.pairs, names=names), estimate=estimate)


def _count_rows(problem: Problem) -> float:
    return len(problem.x) if problem.weights is None else float(np.asarray(problem.weights).sum())


def _count_copies(problem: Problem) -> int:
    """A bound on Σ⌈w⌉ that many weights share, so that they share a compiled program."""
    if is_traced(problem.weights):
        raise TypeError("n_resamples repeats the rows, so weights can't be traced")
    n, q = problem.x.shape
    # Invalid weights already have their status.
    total = int(np.ceil(np.nan_to_num(np.asarray(problem.weights), posinf=0)).sum())
    needed = 8 * total * q * problem.x.itemsize
    memory.check_memory(needed, f"flipping {total:,} rows", "omit n_resamples")
    bound = n + min_chi_square_rows(q)
    return bound if total <= bound else 1 << total.bit_length()


@kernel("estimator", "sizes")
def _test(
    x: Array,
    weights: Array | None,
    key: Array | None,
    earlier: tuple[Array, ...],
    estimator: Estimator,
    sizes: Sizes,
) -> tuple[CorrelationTest, Array, Array]:
    """The χ² test, the rows that the fit rests on, and whether sign flips must replace it."""
    estimate, inside = fit_scatter(x, weights, key, estimator)
    found = compute_statistics(weigh(x, weights), estimate, sizes)
    pvalues = compute_pvalues(found, estimate.n, estimator, sizes)
    status = inference_status(either(*earlier, estimate.status), estimate)
    dfs = jnp.asarray(pair_dfs(sizes))
    pairs = PairTests(status, found.statistic[:-1], dfs, pvalues[:-1], _holm(pvalues[:-1]))
    overall = found.statistic[-1], dfs.sum(), found.kappa[-1], pvalues[-1]
    result = spoil(CorrelationTest(status, *overall, pairs, estimate), status)
    is_needed = needs_flips(found, estimate.n, estimator, sum(sizes))
    return replace(result, estimate=estimate), inside, is_needed


@kernel()
def _with_flips(
    result: CorrelationTest, observed: Array, null: Array, status: Array
) -> CorrelationTest:
    return _replace_pvalues(result, resampled_pvalue(observed, null), status, jnp.array(len(null)))


@kernel("sizes")
def _flip_if_needed(
    result: CorrelationTest,
    is_needed: Array,
    key: Array,
    x: Array,
    weights: Array | None,
    sizes: Sizes,
) -> CorrelationTest:
    """The choice of the reference law, where it is known only when the program runs."""
    fit, operands = lax.stop_gradient((result.estimate, [x] if weights is None else [x, weights]))
    copy_count = None if weights is None else len(x) + min_chi_square_rows(x.shape[1])

    def flip(x: Array, weights: Array | None = None) -> tuple[Array, Array]:
        flips = prepare_flips(key, x, Units(weights, None), fit, sizes, copy_count)
        null = flipped_scores(flips, jnp.arange(_DEFAULT_FLIP_COUNT), sizes)
        return resampled_pvalue(flips.observed, null), flips.status

    pvalues = jnp.append(result.pairs.pvalue, result.pvalue)
    unused = jnp.zeros_like(pvalues), jnp.int32(Status.OK)
    flipped, status = unless(~is_needed, unused, flip, *operands)
    flip_count = jnp.where(is_needed, _DEFAULT_FLIP_COUNT, 0)
    return _replace_pvalues(result, jnp.where(is_needed, flipped, pvalues), status, flip_count)


def _replace_pvalues(
    result: CorrelationTest, pvalues: Array, status: Array, flip_count: Array
) -> CorrelationTest:
    # The product keeps a failed fit's derivative NaN.
    status, pvalues = either(result.status, status), pvalues + 0 * result.statistic
    each = pvalues[:-1]
    flipped = replace(
        result,
        status=status,
        pvalue=pvalues[-1],
        pairs=replace(result.pairs, status=status, pvalue=each, adjusted=_holm(each)),
        n_flips=flip_count,
        n_failed_flips=jnp.zeros_like(flip_count),
    )
    return replace(spoil(flipped, status), estimate=result.estimate)


def _holm(pvalues: Array) -> Array:
    order = jnp.argsort(pvalues)
    stepped = lax.cummax(pvalues[order] * jnp.arange(len(pvalues), 0, -1, dtype=pvalues.dtype))
    return jnp.minimum(stepped, 1)[jnp.argsort(order)]
