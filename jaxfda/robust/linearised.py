"""A scatter linearised in its weights: the rows' influence, and the fast and robust bootstrap."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxfda._core.jacobians import weight_jacobian
from jaxfda._runtime import memory
from jaxfda._runtime.xla_workarounds import add_optimization_barrier
from jaxfda.linalg.exponential import exponential
from jaxfda.robust.estimators import Estimator, estimate
from jaxfda.robust.frames import Frame
from jaxfda.robust.refits import WarmStart
from jaxfda.robust.rows import pack, unpack


class Linearised(NamedTuple):
    """A fit, in the frame where its scatter is `variance` times the identity."""

    frame: Frame
    variance: Array
    influence: Array
    """The upper triangle of each row's influence on the scatter (n, q(q + 1)/2)."""

    def scatter_changes(self, packed: Array) -> Array:
        """Rows like those of `influence`, as matrices in the data's coordinates."""
        changes = jnp.moveaxis(unpack(packed.T), -1, 0)
        return self.frame.leave(changes[:, 0], changes)[1]

    def resampled_scatters(self, weights: Array) -> Array:
        """One linear step in log V for each row of weights (B, n), so each is positive definite."""
        shares = (weights / weights.sum(axis=1, keepdims=True)).astype(self.influence.dtype)
        # The full sample's own shares give no change.
        packed = add_optimization_barrier(shares @ self.influence) / self.variance
        scatters = self.variance * exponential(jnp.moveaxis(unpack(packed.T), -1, 0))
        return self.frame.leave(scatters[:, 0], scatters)[1]


def check_influence_memory(x: Array) -> None:
    n, q = x.shape
    needed = (3 * n * q**2 + 6 * q**4) * x.itemsize
    memory.check_memory(needed, f"the influence of {n:,} rows on {q} axes", "reduce the blocks")


def linearise(start: WarmStart, shares: Array, estimator: Estimator) -> Linearised:
    def packed_scatter(shares: Array) -> Array:
        return pack(estimate(start.z, shares[None], estimator, dense_jacobian=True).scatter[0])

    scatter, influence = weight_jacobian(packed_scatter, shares)
    return Linearised(start.frame, jnp.trace(unpack(scatter)) / start.z.shape[1], influence)
