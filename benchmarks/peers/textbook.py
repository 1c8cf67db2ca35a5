"""The textbook algorithms, written once for batches in `jax.numpy` or in PyTorch.

Batched `jax.numpy` calls are what plain `vmap` lowers to: every lane runs until the last converges.
"""


def loop_eagerly(condition, body, state):
    while condition(state):
        state = body(state)
    return state


class Textbook:
    """`xp` is the array module, and `loop` has the signature of `lax.while_loop`."""

    def __init__(self, xp, loop=loop_eagerly):
        self.xp, self.loop = xp, loop

    def squared_distances(self, x, location, scatter):
        centred = x - location[..., None, :]
        return (centred @ self.xp.linalg.inv(scatter) * centred).sum(-1)

    def rescale(self, squares, shares, c):
        """One fixed-point step toward the constraint, at breakdown 0.5."""
        slack = (1 - squares / c**2).clip(0)
        return 2 * (shares * (1 - slack**3)).sum(-1)

    def s_step(self, x, shares, c, location, scatter):
        squares = self.squared_distances(x, location, scatter)
        factor = self.rescale(squares, shares, c)
        weights = shares * (1 - squares / factor[..., None] / c**2).clip(0) ** 2
        weights = weights / weights.sum(-1)[..., None]
        location = (weights[..., None, :] @ x)[..., 0, :]
        centred = x - location[..., None, :]
        shape = (centred * weights[..., None]).mT @ centred
        size = (weights * squares).sum(-1) / factor / x.shape[-1]
        return location, shape / size[..., None, None]

    def converge(self, x, shares, c, location, scatter, tolerance=4e-10):
        def step(state):
            new_location, new_scatter = self.s_step(x, shares, c, *state[:2])
            return new_location, new_scatter, abs(new_scatter - state[1]).max(), state[3] + 1

        state = step((location, scatter, None, 0))
        return self.loop(lambda s: (s[2] > tolerance) & (s[3] < 500), step, state)[:2]

    def s_fit(self, x, subsets, c):
        """Fast-S on samples (B, n, q): two steps from each subset, then the best to convergence."""
        xp, shares, members = self.xp, 1 / x.shape[1], x[:, subsets]
        location = members.mean(-2)
        centred = members - location[..., None, :]
        scatter = centred.mT @ centred
        for _ in range(3):
            factor = self.rescale(self.squared_distances(x[:, None], location, scatter), shares, c)
            scatter = scatter * factor[..., None, None] ** 4
        for _ in range(2):
            location, scatter = self.s_step(x[:, None], shares, c, location, scatter)
        factor = self.rescale(self.squared_distances(x[:, None], location, scatter), shares, c)
        sizes = xp.nan_to_num(xp.linalg.slogdet(scatter * factor[..., None, None])[1], nan=1e9)
        best = xp.arange(len(x)), sizes.argmin(-1)
        return self.converge(x, shares, c, location[best], scatter[best], 1e-6)

    def components(self, x, shares, k):
        centred = x - shares[..., None, :] @ x
        values, vectors = self.xp.linalg.eigh((centred * shares[..., None]).mT @ centred)
        return centred, values[..., -k:], vectors[..., -k:]

    def slopes(self, x, y, shares, k):
        centred, values, vectors = self.components(x, shares, k)
        cross = (shares * y)[..., None, :] @ centred @ vectors
        return x.shape[-1] * (cross / values[..., None, :] @ vectors.mT)[..., 0, :]

    def wild(self, x, y, signs, k):
        shares = self.xp.ones_like(y) / len(y)
        centred, values, vectors = self.components(x, shares, k)
        scores = centred @ vectors
        coordinates = (shares * y) @ scores / values
        operator = scores * (shares * (y - y.mean() - scores @ coordinates))[:, None] / values
        return (coordinates + signs @ operator) @ (x.shape[-1] * vectors.mT)

    def choose_components(self, scores, y):
        """A mask of three more components than leave-one-out cross-validation picks."""
        xp, n = self.xp, y.shape[-1]
        centred = (y - y.mean(-1)[:, None])[..., None]
        fitted = (scores * (centred.mT @ scores) / n).cumsum(-1)
        errors = ((centred - fitted) / (1 - (1 + (scores**2).cumsum(-1)) / n)) ** 2
        return xp.arange(scores.shape[-1]) <= errors.mean(-2).argmin(-1)[:, None, None] + 3

    def covers(self, x, y, mean, k):
        """Whether the 95% HC3 interval covers `mean` at each sample's last curve.

        With `k=None`, cross-validation picks among the first n/4 components.
        """
        xp, n = self.xp, y.shape[-1]
        centred, values, vectors = self.components(x[:, :n], xp.ones_like(y) / n, k or n // 4)
        whitener = xp.flip(vectors / values[:, None] ** 0.5, (-1,))
        scores, new = centred @ whitener, (x[:, n:] - x[:, :n].mean(1)[:, None]) @ whitener
        if k is None:
            scores = scores * self.choose_components(scores, y)
        effects = (1 + (scores * new).sum(-1)) / n
        fitted = y.mean(-1)[:, None] + (scores @ (scores.mT @ y[..., None]))[..., 0] / n
        errors = (y - fitted) / (1 - (1 + (scores**2).sum(-1)) / n)
        return abs((effects * y).sum(-1) - mean) <= 1.96 * ((effects * errors) ** 2).sum(-1) ** 0.5
