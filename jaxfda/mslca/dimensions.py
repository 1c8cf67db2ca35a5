"""The sequential test of how many canonical axes are real."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.intervals import bootstrap_status, explain_bootstrap
from jaxfda._core.results import Result, either, raise_if_failed, replace, spoil
from jaxfda._core.text import table
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.workers import Devices
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_count
from jaxfda.mslca.blocks import Blocks
from jaxfda.mslca.inputs import as_problem
from jaxfda.mslca.inversion import compute_axis_pvalues
from jaxfda.mslca.operator import Sizes
from jaxfda.mslca.resampling import Bootstrap, resample_problem, unlabelled
from jaxfda.mslca.significance import run_test
from jaxfda.robust.scatter import ScatterFit
from jaxfda.simulate.resampling import as_clusters

_SIGNIFICANCE_LEVEL = 0.05


class DimensionTest(Result):
    """Tests of ρⱼ ≤ 0 for the m axes that can be positive: q less the size of the largest block.

    Attributes:
        eigenvalues: ρ̂ (m,).
        pvalues: Of the hypothesis that fewer than j axes are real, for j = 1 to m. They ascend.
        n_significant: The number of p-values of at most 0.05. It is 0 for a failed fit.
        estimate: The `ScatterFit`.
        status: A `Status` code.
    """

    eigenvalues: Array
    pvalues: Array
    n_significant: Array
    estimate: ScatterFit

    def to_dict(self) -> dict[str, np.ndarray]:
        """Return the columns "axis", counted from 1, "eigenvalue" and "pvalue"."""
        if np.ndim(self.status):
            raise ValueError("this is a batch of results; index it with jax.tree.map first")
        return {
            "axis": np.arange(1, len(self.pvalues) + 1),
            "eigenvalue": np.asarray(self.eigenvalues),
            "pvalue": np.asarray(self.pvalues),
        }

    def _summary(self) -> str:
        return (
            f"Test of the number of real axes, on the {self.estimate.estimator}, "
            f"n = {float(self.estimate.n):g}\n"
            f"{self.n_significant} of {len(self.pvalues)} significant at {_SIGNIFICANCE_LEVEL:.0%}"
            f"{self.estimate.describe_minimum()}\n\n{table(self.to_dict())}"
        )


def test_dimensions(
    x: Data,
    blocks: Blocks = None,
    *,
    n_resamples: int = 999,
    clusters: Data | None = None,
    devices: Devices = None,
    **options: Any,
) -> DimensionTest:
    """Test how many axes have a positive eigenvalue: for two blocks, a canonical correlation.

    The first p-value is that of `test`. Each later one compares ρ̂ⱼ with the largest eigenvalue
    that the noise of the fast bootstrap gives the remaining axes.

    Args:
        x: As in `fit`.
        blocks: As in `fit`.
        n_resamples: The resamples for the later axes, at least 19. They draw from `key`.
        clusters: As in `bootstrap`.
        devices: Where an eager call runs, as in `simulate.replicate`.
        **options: The options of `fit`.

    Examples:
        >>> import numpy as np
        >>> from jaxfda import mslca
        >>> x = np.random.default_rng(0).normal(size=(200, 5))
        >>> x[:, 0] += x[:, 4]
        >>> int(mslca.test_dimensions(x, (2, 3)).n_significant)
        1
    """
    n_resamples = as_count(n_resamples, "n_resamples", least=19)
    problem = as_problem(x, blocks, **options)
    clusters = as_clusters(clusters, len(problem.x), problem.row_labels)
    key = problem.derive_key(1)
    resampled = resample_problem(key, problem, clusters, n_resamples, "fast", devices)
    first = run_test(problem, clusters, None, devices)
    stripped = replace(resampled, fit=unlabelled(resampled.fit))
    result = _test_dimensions(stripped, first.pvalue, first.status, problem.layout.sizes)
    raise_if_failed(result, lambda _: explain_bootstrap(resampled.status, 1 - _SIGNIFICANCE_LEVEL))
    return replace(result, estimate=first.estimate)


test_dimensions.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it


@kernel("sizes")
def _test_dimensions(
    resampled: Bootstrap, first_pvalue: Array, first_status: Array, sizes: Sizes
) -> DimensionTest:
    fit, axis_count = resampled.fit, sum(sizes) - max(sizes)
    assert fit.estimate is not None
    level = _SIGNIFICANCE_LEVEL
    status = either(first_status, bootstrap_status(fit.status, resampled.status, 1 - level, level))
    later = compute_axis_pvalues(lax.stop_gradient(resampled), axis_count, sizes)[1:]
    # An axis counts only if all earlier ones do, which holds the level over all of them.
    pvalues = lax.cummax(jnp.append(first_pvalue, later))
    eigenvalues, pvalues = spoil((fit.eigenvalues[:axis_count], pvalues), status)
    return DimensionTest(status, eigenvalues, pvalues, jnp.sum(pvalues <= level), fit.estimate)
