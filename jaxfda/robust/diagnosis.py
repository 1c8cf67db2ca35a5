"""Words for a scatter that failed. This runs on the host, and only after a failure."""

import numpy as np
from jax import Array

from jaxfda._core.numerics import singular_below
from jaxfda._core.row_labels import NO_LABELS, RowLabels
from jaxfda._core.text import Names, name_columns
from jaxfda._validation.weights import explain_input
from jaxfda.robust.estimators import Estimator
from jaxfda.status import Status


def explain(
    status: Status,
    x: Array,
    weights: Array | None,
    names: Names,
    estimator: Estimator,
    inside: Array,
    row_labels: RowLabels = NO_LABELS,
) -> str:
    """Why `x` has no fit. `inside` marks the rows that the failed fit rested on."""
    if status not in (Status.TOO_FEW_ROWS, Status.EXACT_FIT):
        return explain_input(status, weights, row_labels, x=(x, names))
    counts = np.ones(len(x)) if weights is None else np.asarray(weights)
    kept = counts > 0
    rows, shares = np.asarray(x, float)[kept], counts[kept] / counts.sum()
    if status == Status.TOO_FEW_ROWS:
        return explain_too_few_rows(len(rows), rows.shape[1], estimator)
    rounding = np.sqrt(singular_below(x.dtype)) * 10
    return _exact_fit(rows, shares, names, estimator, np.asarray(inside)[kept], rounding)


def explain_too_few_rows(n: int, q: int, estimator: Estimator) -> str:
    reduce = "use fewer columns, or reduced blocks (n_components= in mslca.fit)"
    if not estimator.is_robust:
        return (
            f"too few rows: a covariance of {q} columns needs more than {q}, and has {n}; {reduce}"
        )
    lower = f"pass a breakdown below {1 - q / n:.2g}" if n > q else "no lower breakdown can help"
    return (
        f"too few rows: the fit needs n(1 − breakdown) > q, but has n = {n} rows of positive "
        f"weight, q = {q} and breakdown {estimator.breakdown:g}; {lower}; {reduce}"
    )


def _exact_fit(
    rows: np.ndarray,
    shares: np.ndarray,
    names: Names,
    estimator: Estimator,
    inside: np.ndarray,
    rounding: float,
) -> str:
    bulk = 1 - estimator.breakdown - 1e-9
    modes = np.array(
        [np.bincount(np.unique(v, return_inverse=True)[1], shares).max() for v in rows.T]
    )
    if (constant := np.flatnonzero(modes > 1 - 1e-9)).size:
        return f"exact fit: columns {name_columns(constant, names)} are constant; remove them"
    if (collinear := related_columns(rows, rounding)).size:
        return f"exact fit: columns {name_columns(collinear, names)} are collinear; remove one"
    remedy = "remove one of those columns, or lower the breakdown"
    if (tied := np.flatnonzero(modes > bulk + 2e-9)).size:
        return (
            f"exact fit: columns {name_columns(tied, names)} hold one value in "
            f"{modes[tied].min():.0%} of the rows or more; {remedy}"
        )
    if np.sort(shares)[::-1][: rows.shape[1]].sum() > bulk:
        return f"exact fit: {rows.shape[1]} rows, which share a hyperplane, hold most of the weight"
    related = related_columns(rows[inside], rounding) if inside.sum() > 1 else np.array([], int)
    columns = name_columns(related if related.size else range(rows.shape[1]), names)
    return (
        f"exact fit: more than {bulk:.0%} of the rows lie on one hyperplane, to the precision of "
        f"the data, in columns {columns}; {remedy}"
    )


def related_columns(rows: np.ndarray, rounding: float) -> np.ndarray:
    """The columns that take part in an exact linear relation of these rows."""
    centred = rows - np.median(rows, axis=0)
    spread = np.median(np.abs(centred), axis=0)
    centred /= np.where(spread > 0, spread, np.abs(centred).max(axis=0) + np.finfo(float).tiny)
    # Rows of unit size keep the same relations, and one far outlier can't pose as one.
    affine = np.column_stack([np.ones(len(rows)), centred])
    affine /= np.abs(affine).max(axis=1, keepdims=True)
    _, singular, directions = np.linalg.svd(affine, full_matrices=False)
    normals = directions[singular < rounding * singular[0], 1:]
    return np.flatnonzero(np.linalg.norm(normals, axis=0) > np.sqrt(rounding))
