"""The iterative shortcuts alone, since their fallback would hide a fault in them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxfda import Status, flr, simulate
from jaxfda.flr import reweighting, spectrum
from tests import samples
from tests.oracles import assert_close
from tests.samples import KEY

TECATOR = samples.tecator()
BROWNIAN = samples.curves(n=215, p=100)
WEIGHTS = np.asarray(simulate.bootstrap_weights(KEY, 20, 215))


@pytest.fixture(scope="module", autouse=True)
def no_fallback():
    """Whatever falls back on a full decomposition comes out as zeros."""

    def no_fit(shared, plan, weights):
        zeros = (jnp.zeros(shape) for shape in ((), plan.widths, 0))
        return reweighting.Solved(*zeros), jnp.int32(Status.OK)

    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reweighting, "_fit_one", no_fit)
        patch.setattr(
            spectrum, "all_pairs", lambda short, *_: (0 * short[:, 0], 0 * short[:, :100])
        )
        yield
    jax.clear_caches()


def slope_by_svd(x, y, weights, function, count=None):
    roots = np.sqrt(weights / weights.sum())
    left, singular, right = np.linalg.svd((x - roots**2 @ x) * roots[:, None] / 10, False)
    coordinates = function(singular**2) * singular * (roots * (y - roots**2 @ y) @ left)
    return 10 * coordinates[:count] @ right[:count]


@pytest.mark.parametrize(
    ("options", "function"),
    [
        ({"n_components": 5}, np.reciprocal),
        ({"n_components": 15}, np.reciprocal),
        ({"filter": flr.Ridge(1e-4)}, lambda values: 1 / (values + 1e-4)),
        ({"filter": flr.Tikhonov(1e-7)}, lambda values: values / (values**2 + 1e-7)),
    ],
)
def test_refits_of_slow_and_steep_spectra(options, function):
    for x, y in (BROWNIAN, TECATOR):
        for slope, weights in zip(flr.refit(x, y, WEIGHTS, **options).coef, WEIGHTS, strict=True):
            expected = slope_by_svd(x, y, weights, function, options.get("n_components"))
            assert_close(slope, expected, 1e-8)


def test_a_compiled_fit_with_a_fixed_count():
    slope = jax.jit(lambda x, y: flr.fit(x, y, n_components=4).coef)
    for x, y in (BROWNIAN, TECATOR):
        assert_close(slope(x, y), slope_by_svd(x, y, np.ones(215), np.reciprocal, 4))
