"""The arguments that every function of data here shares, with wide blocks reduced to scores."""

from typing import Any, NamedTuple

import jax
from jax import Array

from jaxfda._core.results import either, first_failure
from jaxfda._core.row_labels import NO_LABELS, RowLabels
from jaxfda._core.text import labels
from jaxfda._runtime.keys import derive_key
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_optional_key
from jaxfda._validation.parts import join_columns, per_part
from jaxfda._validation.weights import as_weights, explain_input
from jaxfda.flr.principal import Components, components
from jaxfda.mslca.blocks import Blocks, Layout, align_blocks, as_blocks
from jaxfda.robust.diagnosis import explain
from jaxfda.robust.estimators import Estimator
from jaxfda.robust.scatter import ScatterFit, as_rows, require_rows
from jaxfda.robust.search import SEARCH_STREAM_COUNT
from jaxfda.status import FitError, Status


def inference_status(status: Array, estimate: ScatterFit | None) -> Array:
    """A fit's status, unless its weights sum to too little for a test or a bootstrap."""
    assert estimate is not None
    has_no_df = estimate.n * (1 - estimate.estimator.breakdown) <= len(estimate.location)
    return either(status, first_failure((has_no_df, Status.TOO_FEW_ROWS)))


class Problem(NamedTuple):
    """The matrix to analyse, and how."""

    x: Array
    weights: Array | None
    key: Array | None
    estimator: Estimator
    layout: Layout
    """Of `x`, in which a reduced block is its scores."""
    source: Layout
    """Of the user's data."""
    reductions: tuple[Components | None, ...]
    row_labels: RowLabels = NO_LABELS

    @property
    def arrays(self) -> tuple[Array, Array | None, Array | None, tuple[Array, ...]]:
        """The kernels' traced arguments. The last are the statuses of the reductions."""
        return self.x, self.weights, self.key, tuple(r.status for r in self.reductions if r)

    def derive_key(self, stream: int) -> Array:
        """A key that is independent of the search's."""
        key = jax.random.key(0) if self.key is None else self.key
        return derive_key(key, SEARCH_STREAM_COUNT + stream)

    def explain(self, status: Status, inside: Array) -> str:
        return explain(
            status,
            self.x,
            self.weights,
            self.layout.columns,
            self.estimator,
            inside,
            self.row_labels,
        )


def as_problem(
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
) -> Problem:
    """The arguments of `fit`, checked."""
    choice = Estimator.of(estimator, breakdown, efficiency, minimum)
    row_labels, (x, weights) = align_blocks(x, blocks, weights=weights)
    rows, source = as_blocks(x, blocks)
    weights, key = as_weights(weights, len(rows)), as_optional_key(key)
    counts = per_part(n_components, "n_components", source.blocks, len(source.sizes), ndim=0)
    grids = per_part(grid, "grid", source.blocks, len(source.sizes), ndim=1)
    n_unused = sum(k is None and g is not None for k, g in zip(counts, grids, strict=True))
    is_shared = all(points is grid for points in grids) and any(k is not None for k in counts)
    if n_unused and not is_shared:
        raise ValueError("a block with a grid is reduced to components, so it needs n_components")
    if all(count is None for count in counts):
        rows, unreduced = as_rows(rows), (None,) * len(counts)
        require_rows(rows, weights, key, choice)
        return Problem(rows, weights, key, choice, source, source, unreduced, row_labels)

    def reduce(title: str, columns: slice, count: Any, points: Any) -> Components | None:
        if count is None:
            return None
        options: dict[str, Any] = {"robust": choice.is_robust, "breakdown": breakdown, "key": key}
        try:
            return components(rows[:, columns], count, grid=points, weights=weights, **options)
        except FitError as error:
            if error.status == Status.NON_FINITE:
                message = explain_input(error.status, weights, row_labels, x=(rows, source.columns))
                raise FitError(message, error.status) from None
            raise FitError(f"in {title}: {error}", error.status) from None

    each_block = zip(source.block_labels, source.slices, counts, grids, strict=True)
    reductions = tuple(reduce(*block) for block in each_block)
    parts: list[Array] = []
    names: list[str] = []
    for title, columns, found in zip(source.block_labels, source.slices, reductions, strict=True):
        parts.append(rows[:, columns] if found is None else found.scores)
        own = labels(source.columns, rows.shape[1])[columns]
        names += own if found is None else [f"{title} PC{j + 1}" for j in range(parts[-1].shape[1])]
    layout = Layout(tuple(part.shape[1] for part in parts), source.blocks, tuple(names))
    return Problem(
        as_rows(join_columns(parts, "x")),
        weights,
        key,
        choice,
        layout,
        source,
        reductions,
        row_labels,
    )
