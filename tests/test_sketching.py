"""Curves that a few components dominate, with no noise or faint noise."""

import jax
import numpy as np
import pytest

from jaxfda import flr
from jaxfda._runtime.routes import on_cpu
from jaxfda.flr import gram, sketching
from jaxfda.status import FitError
from tests.oracles import assert_close
from tests.test_flr import with_spectrum

SHAPES = [(140, 100), (100, 140)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rank", [1, 20, 45, 46, 47, 50, 51])
@pytest.mark.parametrize(("dtype", "decades"), [("f8", 9), ("f4", 2)])
def test_ranks_on_both_sides_of_the_sketchs_width_are_as_accurate_as_an_svd(
    dtype, decades, rank, shape
):
    singular = np.logspace(0, -decades, rank)
    x, _, functions = with_spectrum(singular, *shape)
    found = flr.components(x.astype(dtype))
    tolerance = 100 * np.finfo(dtype).eps / singular[-1]
    np.testing.assert_allclose(found.eigenvalues[:rank], singular**2, rtol=tolerance)
    assert not found.eigenvalues[rank:].any()
    cosines = np.abs(found.eigenfunctions[:, :rank].T @ functions) / shape[1]
    assert_close(cosines, np.eye(rank), tolerance)


@pytest.mark.skipif(not on_cpu(), reason="only a CPU takes this route")
def test_what_the_sketch_misses_is_found_in_full(record_calls):
    calls = record_calls((sketching, "_sketch"), (gram, "guided_pairs"))
    # Twin points make the first look underrate the rank.
    short = np.repeat(np.random.default_rng(0).normal(size=(60, 140)), 2, axis=0) / 130
    short[:20] += 1e-11 * np.random.default_rng(1).normal(size=(20, 140))
    expected = np.linalg.svd(short, compute_uv=False) ** 2
    values, _ = jax.jit(lambda short: sketching.all_pairs(short, np.array(1e-29), True))(short)
    np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-29)
    jax.effects_barrier()
    assert calls == {"_sketch", "guided_pairs"}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_component_just_above_rounding_is_kept(shape):
    least = 25 * np.finfo(float).eps
    found = flr.components(with_spectrum(np.array([1, 1e-3, least]), *shape)[0]).eigenvalues
    np.testing.assert_allclose(found[:4], [1, 1e-6, least**2, 0], rtol=0.1)


def with_faint_noise(level, shape):
    singular = np.append(np.logspace(0, np.log10(30 * level), 25), level * np.linspace(2, 1, 70))
    return singular, *with_spectrum(singular, *shape)


@pytest.mark.parametrize("shape", [*SHAPES, (300, 260)])
@pytest.mark.parametrize("level", [1e-6, 1e-8, 1e-10, 1e-12])
def test_faint_noise_is_as_accurate_as_an_svd(level, shape):
    singular, x, scores, functions = with_faint_noise(level, shape)
    fit = flr.fit(x, scores[:, :25].sum(axis=1), n_components=25)
    tolerance = 10 * np.finfo(float).eps / level
    np.testing.assert_allclose(fit.eigenvalues[:95], singular**2, rtol=tolerance)
    assert not fit.eigenvalues[95:].any()
    found = fit.eigenfunctions[:, :95]
    assert_close(found.T @ found / shape[1], np.eye(95), 1e-9)
    assert_close(fit.coef, functions[:, :25] @ (1 / singular[:25]), tolerance)


@pytest.mark.skipif(not on_cpu(), reason="only a CPU takes this route")
def test_each_spectrum_takes_its_own_route_and_a_batch_may_mix_them(record_calls):
    calls = record_calls((sketching, "_sketch"), (gram, "guided_pairs"), (gram, "_orthogonalise"))
    decompose = jax.jit(jax.vmap(lambda short: sketching.all_pairs(short, np.array(1e-29), True)))
    full = 1 / np.arange(1, 96)
    low, faint = np.where(full > 0.05, full, 0), with_faint_noise(1e-12, SHAPES[0])[0]
    for spectra, route in (
        ([low, low], {"_sketch"}),
        ([full, full], {"guided_pairs"}),
        ([faint, faint], {"_sketch", "guided_pairs"}),
        ([low, full], {"_sketch", "guided_pairs"}),
        ([full, faint], {"_sketch", "guided_pairs"}),
    ):
        batch = np.stack([with_spectrum(s, 140, 95)[0].T for s in spectra]) / np.sqrt(140 * 95)
        calls.clear()
        np.testing.assert_allclose(decompose(batch)[0], np.square(spectra), rtol=2e-3, atol=1e-29)
        jax.effects_barrier()
        assert calls == route


def test_constant_curves_are_refused():
    with pytest.raises(FitError, match="rank"):
        flr.fit(np.ones(SHAPES[0]), np.arange(140.0), n_components=1)
