"""Functional principal components, classical or robust."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.results import (
    Result,
    either,
    replace,
    spoil,
    static,
)
from jaxfda._core.row_labels import NO_LABELS, RowLabels
from jaxfda._core.text import table
from jaxfda._runtime.compiling import kernel
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_count, as_optional_key
from jaxfda.flr.data import Layout, Observations, Weighed, as_new_observations, as_observations
from jaxfda.flr.design import Design, build_design
from jaxfda.flr.filters import Truncation
from jaxfda.flr.fitting import design_status, eigenpairs, run_checked
from jaxfda.flr.regulariser import Regulariser
from jaxfda.flr.screening import outlying_curves
from jaxfda.flr.space import Space
from jaxfda.robust.loss import as_breakdown
from jaxfda.status import Status


class Components(Result):
    """The leading principal components of a sample of curves.

    Attributes:
        mean: The mean curve (p,).
        eigenvalues: λ (k,), descending.
        eigenfunctions: e on the grid, in columns (p, k), orthonormal in the curves' space.
        scores: ⟨x − mean, e⟩ (n, k). NaN for a row that isn't finite.
        explained: Each component's share of the variance (k,).
        outliers: The curves that a robust fit left out (n,).
        row_labels: The rows' labels. `row_labels[outliers]` gives the outlying curves'.
        status: A `Status` code.
    """

    mean: Array
    eigenvalues: Array
    eigenfunctions: Array
    scores: Array
    explained: Array
    outliers: Array
    space: Space
    projection: Array
    layout: Layout | None = static(default=None)
    row_labels: RowLabels = NO_LABELS

    def transform(self, x_new: Data) -> Array:
        """The scores (m, k) of new curves, or (k,) of one."""
        x, _ = as_new_observations(self.layout, x_new, None)  # type: ignore[arg-type]
        return project(replace(self, layout=None), x)

    def _summary(self) -> str:
        columns = {
            "component": 1 + np.arange(len(self.eigenvalues)),
            "eigenvalue": self.eigenvalues,
            "share": self.explained,
            "cumulative": np.cumsum(self.explained),
        }
        rows = np.flatnonzero(self.outliers)
        listed = self.row_labels.list_rows(rows, 20)
        left_out = f"\n\n{len(rows)} outlying curves: {listed}" if len(rows) else ""
        return (
            f"Principal components of {len(self.scores)} curves\n\n{table(columns, 20)}{left_out}"
        )


@kernel()
def project(found: Components, x: Array) -> Array:
    return found.space.embed(x - jnp.broadcast_to(found.mean, x.shape)) @ found.projection


def components(
    x: Data,
    n_components: int | None = None,
    *,
    grid: Data | None = None,
    weights: Data | None = None,
    sobolev: int = 0,
    robust: bool = False,
    breakdown: float = 0.5,
    key: Array | None = None,
) -> Components:
    """The eigenpairs of the curves' covariance operator, with divisor n.

    Args:
        x: As in `fit`.
        n_components: How many to return. By default all min(n, p), with zeros beyond the rank.
        grid: As in `fit`.
        weights: As in `fit`.
        sobolev: As in `fit`.
        robust: Whether to find the outlying curves first, and leave them out.
        breakdown: That of the S-estimator which finds them.
        key: Draws its starts. `None` is a fixed key.

    Examples:
        >>> import numpy as np
        >>> from jaxfda import flr
        >>> x = np.random.default_rng(0).normal(size=(100, 30)).cumsum(axis=1)
        >>> flr.components(x, 3).scores.shape
        (100, 3)
    """
    count = None if n_components is None else as_count(n_components, "n_components")
    data, layout = as_observations(x, None, grid, None, weights, sobolev)
    key, breakdown = as_optional_key(key), as_breakdown(breakdown)
    run = functools.partial(find_components, data, key, count, breakdown if robust else None)
    found = run_checked(run, data, layout, Regulariser(Truncation(), count))
    return replace(found, layout=layout, row_labels=data.row_labels)


def screened_design(
    data: Observations, key: Array | None, breakdown: float | None, intercept: bool = True
) -> tuple[Design, Weighed, Array]:
    """The design of the curves that aren't outlying, the whole sample, and which are outlying."""
    rows, sample = data.weigh()
    shares, outliers = sample.shares, jnp.zeros(len(data.x), bool)
    if breakdown is not None:
        outliers = outlying_curves(key, rows.z, shares, data.space.widths, breakdown)
        shares = jnp.where(outliers, 0, shares) / jnp.sum(shares, where=~outliers)
    return (
        build_design(rows, shares, data.space.widths, intercept),
        sample,
        outliers & sample.usable,
    )


@kernel("count", "breakdown")
def find_components(
    data: Observations, key: Array | None, count: int | None, breakdown: float | None
) -> tuple[Components, Array]:
    """The components, and all eigenvalues, which explain a failure."""
    design, sample, outliers = screened_design(data, key, breakdown)
    eigenvalues, eigenfunctions, signs = eigenpairs(data.space, design)
    asked = Regulariser(Truncation(), count)
    status = either(design_status(data, sample, design), asked.status(eigenvalues))
    kept = slice(len(eigenvalues) if count is None else min(count, len(eigenvalues)))
    found = Components(
        status=status,
        mean=data.space.restore(design.transform.curve_mean),
        eigenvalues=eigenvalues[kept],
        eigenfunctions=eigenfunctions[:, kept],
        scores=jnp.where(sample.usable[:, None], design.scores[:, kept] * signs[:, kept], jnp.nan),
        explained=eigenvalues[kept] / eigenvalues.sum(),
        outliers=outliers & (status == Status.OK),
        space=None,  # type: ignore[arg-type]
        projection=design.transform.projection[:, kept] * signs[:, kept],
    )
    return replace(spoil(found, status), space=data.space), eigenvalues
