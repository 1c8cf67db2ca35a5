"""Multiple-set linear canonical analysis of data, or of a given scatter."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jaxfda._core.numerics import epsilon
from jaxfda._core.results import (
    Result,
    all_finite,
    either,
    first_failure,
    raise_if_failed,
    replace,
    spoil,
    static,
)
from jaxfda._core.text import labels, table
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.columns import column_names
from jaxfda._validation.frames import Data
from jaxfda._validation.matrices import as_scatter
from jaxfda._validation.weights import require_finite
from jaxfda.flr.principal import Components, project
from jaxfda.flr.space import split
from jaxfda.mslca.blocks import Blocks, Layout, as_layout, as_new_blocks, get_new_row_labels
from jaxfda.mslca.inputs import Problem, as_problem
from jaxfda.mslca.operator import Sizes, find_axes, membership, symmetric_rotation, whiten_blocks
from jaxfda.robust.estimators import Estimator
from jaxfda.robust.scatter import ScatterFit, fit_scatter
from jaxfda.status import Status


class Analysis(Result):
    """The canonical axes of K blocks with q columns in all. Each axis is a column.

    Attributes:
        eigenvalues: ρ (q,), descending. Two blocks give ± their canonical correlations, and zeros.
        directions: α (q, q), with αᵀΦα = I for the block diagonal Φ of the scatter.
        eigenvectors: β = Φ^(1/2) α (q, q).
        operator: T (q, q).
        loadings: Each column's correlation with its own block's variate on each axis (q, q).
        location: The centre of the scores (q,).
        scatter: V (q, q).
        estimate: The `ScatterFit`, with the distances and outliers. `None` from `from_scatter`.
        reductions: The `flr.Components` of each block that was reduced to scores.
        status: A `Status` code.
    """

    eigenvalues: Array
    directions: Array
    eigenvectors: Array
    operator: Array
    loadings: Array
    location: Array
    scatter: Array
    estimate: ScatterFit | None = None
    reductions: tuple[Components | None, ...] = ()
    layout: Layout = static(default=Layout(()))
    source: Layout = static(default=Layout(()))

    @property
    def expansion(self) -> Array:
        """The map from directions to curves: each block's eigenfunctions, or the identity."""
        blocks = zip(self.reductions, self.layout.sizes, strict=True)
        dtype = self.directions.dtype
        parts = (r.eigenfunctions if r else jnp.eye(p, dtype=dtype) for r, p in blocks)
        return jnp.asarray(block_diag(*parts))

    @property
    def curves(self) -> list[Array]:
        """Each block's directions on its own columns or grid (p_k, q)."""
        curves = jnp.matmul(self.expansion, self.directions, precision="highest")
        return [curves[..., columns, :] for columns in self.source.slices]

    def _summary(self) -> str:
        q, layout = len(self.eigenvalues), self.layout
        n_shown = int(np.clip(np.sum(np.asarray(self.eigenvalues) > 1e-8), 1, 3))
        standardised = np.asarray(self.directions) * np.sqrt(np.diag(self.scatter))[:, None]
        columns = {
            "block": np.repeat(layout.block_labels, layout.sizes),
            "": labels(layout.columns, q),
        }
        for name, values in {"weight": standardised, "loading": np.asarray(self.loadings)}.items():
            columns |= {
                f"{name} {j + 1}": np.char.mod("% .3f", values[:, j]) for j in range(n_shown)
            }
        basis = "a given scatter"
        if self.estimate is not None:
            basis = f"the {self.estimate.estimator}, n = {float(self.estimate.n):g}"
        parts = [
            f"Canonical analysis of {len(layout.sizes)} blocks, on {basis}",
            "eigenvalues " + " ".join(f"{value:z.3f}" for value in np.asarray(self.eigenvalues)),
            table(columns) + "\nWeights are the directions of the standardised columns.",
        ]
        return "\n\n".join(parts + ([self.estimate.describe_outliers()] if self.estimate else []))


def fit(
    x: Data,
    blocks: Blocks = None,
    *,
    estimator: str = "s",
    breakdown: float = 0.5,
    efficiency: float = 0.95,
    minimum: str = "majority",
    weights: Data | None = None,
    key: Array | None = None,
    n_components: Any = None,
    grid: Any = None,
) -> Analysis:
    """Find the directions that maximise var(αᵀx), given that the blocks' variances sum to one.

    Args:
        x: Rows (n, q), as an array or a frame; or, without `blocks`, a list or dict of blocks.
        blocks: The sizes of consecutive groups of columns, such as `(3, 2, 3)`; or each block's
            column labels or positions, such as `{"pulp": [...], "paper": [...]}`.
        estimator: The scatter: "s", "mm" or "classical".
        breakdown: As in `robust.s_estimate`.
        efficiency: As in `robust.mm_estimate`.
        minimum: As in `robust.s_estimate`.
        weights: Frequency weights (n,).
        key: Draws the random starts. `None` is a fixed key.
        n_components: Reduce curves or wide blocks to this many scores of `flr.components`, robust
            ones for a robust fit. One number, or a list or dict with `None` for a block to keep
            whole. `Analysis.curves` then gives the directions on each block's own grid.
        grid: The reduced blocks' grids, in the same forms.

    Raises:
        FitError: In an eager call, if the data admit no fit.

    Examples:
        >>> import numpy as np
        >>> from jaxfda import mslca
        >>> x = np.random.default_rng(0).normal(size=(200, 5))
        >>> mslca.fit(x, (2, 3)).directions.shape
        (5, 5)
    """
    problem = as_problem(
        x,
        blocks,
        estimator=estimator,
        breakdown=breakdown,
        efficiency=efficiency,
        minimum=minimum,
        weights=weights,
        key=key,
        n_components=n_components,
        grid=grid,
    )
    return fit_problem(problem)


def fit_problem(problem: Problem) -> Analysis:
    analysis, inside = _fit(*problem.arrays, problem.estimator, problem.layout.sizes)
    raise_if_failed(analysis, lambda status: problem.explain(status, inside))
    return replace(
        analysis,
        estimate=replace(
            analysis.estimate, names=problem.layout.columns, row_labels=problem.row_labels
        ),
        reductions=problem.reductions,
        layout=problem.layout,
        source=problem.source,
    )


@kernel("estimator", "sizes")
def _fit(
    x: Array,
    weights: Array | None,
    key: Array | None,
    earlier: tuple[Array, ...],
    estimator: Estimator,
    sizes: Sizes,
) -> tuple[Analysis, Array]:
    estimate, inside = fit_scatter(x, weights, key, estimator)
    analysis = analyse(
        estimate.location, estimate.scatter, either(*earlier, estimate.status), sizes
    )
    return replace(analysis, estimate=estimate), inside


def analyse(location: Array, scatter: Array, status: Array, sizes: Sizes) -> Analysis:
    whitened = whiten_blocks(scatter, sizes)
    axes, vectors = find_axes(whitened, sizes)
    rotation = symmetric_rotation(whitened, sizes)
    operator = rotation @ whitened.cross @ rotation.T
    is_definite = axes.eigenvalues[-1] > -1 + len(scatter) * epsilon(scatter)
    status = either(
        status,
        first_failure((~all_finite(scatter), Status.NON_FINITE), (~is_definite, Status.EXACT_FIT)),
    )
    analysis = Analysis(
        status=status,
        **axes._asdict(),
        eigenvectors=rotation @ vectors,
        operator=(operator + operator.T) / 2,
        location=location,
        scatter=scatter,
    )
    return spoil(analysis, status)


def from_scatter(scatter: Data, blocks: Blocks) -> Analysis:
    """The analysis of any positive definite scatter (q, q), for blocks given by their sizes.

    Examples:
        >>> from jaxfda import mslca
        >>> mslca.from_scatter([[4.0, 1.0], [1.0, 1.0]], (1, 1)).eigenvalues.round(6).tolist()
        [0.5, -0.5]
    """
    matrix = as_scatter(scatter)
    layout = as_layout(blocks, len(matrix))._replace(columns=column_names(scatter))
    analysis = _from_scatter(matrix, layout.sizes)
    raise_if_failed(
        analysis, lambda _: "scatter must be positive definite, but is singular to rounding"
    )
    return replace(analysis, reductions=(None,) * len(layout.sizes), layout=layout, source=layout)


@kernel("sizes")
def _from_scatter(scatter: Array, sizes: Sizes) -> Analysis:
    return analyse(jnp.zeros_like(scatter[0]), scatter, jnp.int32(Status.OK), sizes)


def scores(analysis: Analysis, x_new: Data) -> Array:
    """The canonical variates α_kᵀ(x_k − μ_k) of each block on each axis.

    Args:
        analysis: From `fit` or `from_scatter`.
        x_new: Rows in any form that `fit` takes. A frame's columns are matched by name.

    Returns:
        (m, K, q), or (K, q) for one row. The sum over the blocks is the overall variate.
    """
    if not isinstance(analysis, Analysis):
        raise TypeError(f"analysis must come from mslca.fit, not be a {type(analysis).__name__}")
    if np.ndim(analysis.status):
        raise ValueError("analysis is a batch; map over it with jax.vmap")
    rows = as_new_blocks(analysis.source, x_new)
    if not is_traced(analysis.status):
        require_finite(
            get_new_row_labels(analysis.source, x_new), x_new=(rows, analysis.source.columns)
        )
    reductions = tuple(r and replace(r, layout=None) for r in analysis.reductions)
    return _scores(rows, reductions, analysis.location, analysis.directions, analysis.source.sizes)


@kernel("sizes")
def _scores(
    x: Array,
    reductions: tuple[Components | None, ...],
    location: Array,
    directions: Array,
    sizes: Sizes,
) -> Array:
    blocks = [
        project(r, part) if r else part for r, part in zip(reductions, split(x, sizes), strict=True)
    ]
    rows = jnp.concatenate(blocks, axis=-1)
    members = membership(tuple(block.shape[-1] for block in blocks)).astype(directions.dtype)
    centred = rows - jnp.broadcast_to(location, rows.shape)
    return jnp.einsum("...i,ik,ij->...kj", centred, members, directions)
