"""Settings for the tests and the docstring examples."""

import contextlib
import os

import jax
import matplotlib
import pytest

from jaxfda._runtime.routes import get_route, use_route

# The tests spend their time compiling, and their arrays are small.
jax.config.update("jax_disable_most_optimizations", True)
# Or the first process would take three quarters of a GPU's memory from the others.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def pin_route(request):
    """Under `jit` a kernel traces both routes, which only the tests marked `both_routes` need."""
    is_pinned = not request.node.get_closest_marker("both_routes")
    with use_route(get_route()) if is_pinned else contextlib.nullcontext():
        yield
