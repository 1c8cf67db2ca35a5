"""The faster forms of simple operations equal the plain ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxfda._core.numerics import plus_vanishing
from jaxfda._runtime import xla_workarounds
from tests.oracles import assert_close


@pytest.mark.parametrize("on_cpu", [True, False])
@pytest.mark.parametrize("count", [1, 17])
def test_map_running_sums(count, on_cpu, monkeypatch):
    monkeypatch.setattr(xla_workarounds, "on_cpu", lambda: on_cpu)
    a = np.random.default_rng(0).normal(size=(count, 3))
    found = xla_workarounds.map_running_sums(lambda s: s[0] * s[1], lambda row: (row, row**2), a)
    assert_close(found, a.cumsum(axis=0) * (a**2).cumsum(axis=0), 1e-14)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("width", [1, 2, 3, 1001])
def test_finite_rows_tells_the_largest_numbers_from_infinities(dtype, width):
    a = np.full((6, width), np.finfo(dtype).max, dtype)
    a[1], a[2, -1], a[3, 0], a[5] = -a[1], np.nan, -np.inf, 0
    a[4, 0], a[4, -1] = -np.inf, np.inf
    np.testing.assert_array_equal(
        jax.jit(xla_workarounds.finite_rows)(a), np.isfinite(a).all(axis=1)
    )


def test_a_vanishing_term_keeps_two_derivatives():
    def total(add, x):
        return jnp.sin(add(x, x**3 - jax.lax.stop_gradient(x**3)))

    def two_derivatives(add):
        slope = jax.grad(lambda x: total(add, x))
        return jax.vmap(jax.value_and_grad(slope))(np.array([0.3, 1.7]))

    assert_close(two_derivatives(plus_vanishing), two_derivatives(jnp.add), 1e-14)
