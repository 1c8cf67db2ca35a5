"""Summaries of a study that are updated block by block, in constant memory."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.results import Record, static
from jaxfda._core.text import entry_names, flatten, table
from jaxfda._runtime import memory
from jaxfda._runtime.programs import Closure
from jaxfda._runtime.tracing import is_compiling, is_key, is_traced
from jaxfda._runtime.workers import Devices
from jaxfda.simulate.moments import Moments
from jaxfda.simulate.runner import Interrupted, Runner

MAX_PRINTED_EDGES = 4


class ReplicateRange(NamedTuple):
    """The replicates from `start` up to `stop` of the key with this digest."""

    key_digest: str
    start: int
    stop: int


class ReplicateRanges(tuple[ReplicateRange, ...]):
    """An empty pytree, so that summaries of different keys still have one structure."""


_NO_RANGES = ReplicateRanges()
jax.tree_util.register_pytree_node(ReplicateRanges, lambda _: ((), None), lambda *_: _NO_RANGES)


class Summary(Record):
    """Running statistics of each entry of a study's output.

    Each array attribute is a pytree like one output of `fn`. A value that isn't finite is a
    failure: it is counted, and left out of the rest. The mean of a boolean is its rate.

    Attributes:
        n: The number of replicates.
        count: How many were finite.
        mean: Their mean.
        squares: Their sum of squared deviations.
        below: How many were at most each of the `edges`, on a last axis.
        edges: The ascending cut-offs of `rate` and `histogram`.
        ranges: The keys and numbers of the replicates, by which `merge` finds an overlap.
    """

    n: int
    count: Any
    mean: Any
    squares: Any
    below: Any
    edges: tuple[float, ...] = static()
    ranges: ReplicateRanges = _NO_RANGES

    @property
    def n_failed(self) -> Any:
        """How many values weren't finite."""
        return jax.tree.map(lambda count: self.n - count, self.count)

    @property
    def variance(self) -> Any:
        """The variance across replicates."""
        return jax.tree.map(lambda s, count: _divide_or_nan(s, count - 1), self.squares, self.count)

    @property
    def mean_error(self) -> Any:
        """The Monte Carlo standard error of `mean`."""
        return jax.tree.map(
            lambda v, count: np.sqrt(_divide_or_nan(v, count)), self.variance, self.count
        )

    @property
    def rate(self) -> Any:
        """The fraction of values at most each edge: for p-values, the rejection rates."""
        return jax.tree.map(_compute_rate, self.below, self.count)

    @property
    def rate_error(self) -> Any:
        """The Monte Carlo standard error of `rate`."""
        return jax.tree.map(_compute_rate_error, self.below, self.count)

    @property
    def histogram(self) -> Any:
        """The counts in (−∞, e₀], (e₀, e₁], ..., (e_last, ∞), on a last axis."""
        return jax.tree.map(
            lambda below, count: np.diff(below, prepend=0, append=count[..., None]),
            self.below,
            self.count,
        )

    @property
    def histogram_error(self) -> Any:
        """The Monte Carlo standard error of each count of `histogram`."""
        return jax.tree.map(
            lambda bins, count: _compute_rate_error(bins, count) * count[..., None],
            self.histogram,
            self.count,
        )

    def merge(self, other: Self) -> "Summary":
        """Combine the summaries of two disjoint sets of replicates, as after resuming a study.

        Raises:
            ValueError: If they share a replicate, which would understate the Monte Carlo error.
        """
        if other.edges != self.edges or entry_names(other.mean) != entry_names(self.mean):
            raise ValueError("only summaries with the same outputs and edges can be merged")
        if other is self and self.n:
            raise ValueError("the replicates overlap: a summary can't be merged with itself")
        for first, second in itertools.product(self.ranges, other.ranges):
            start, stop = max(first.start, second.start), min(first.stop, second.stop)
            if first.key_digest == second.key_digest and start < stop:
                raise ValueError(
                    f"the replicates overlap: both summaries hold numbers {start} to {stop - 1} of "
                    f"one key; go on with start={max(first.stop, second.stop)}, or use another key"
                )
        moments = self._get_moments().merge(other._get_moments())
        return _from_moments(moments, self.mean, self.edges, self.ranges + other.ranges)

    def _get_moments(self) -> Moments:
        count, mean, squares = map(flatten, (self.count, self.mean, self.squares))
        below = flatten(self.below).reshape(len(count), len(self.edges))
        return Moments(self.n, count, mean, squares, below)

    def to_dict(self) -> dict[str, list[Any]]:
        """Return columns for a pandas or polars frame, with a row for each entry of the output.

        They are "output", "count", "n_failed", "mean" and "mean_error", and for an edge such as
        0.05, "rate_0.05" and "rate_0.05_error".
        """
        names = entry_names(self.mean)
        statistics = [*map(flatten, (self.count, self.n_failed, self.mean, self.mean_error))]
        rates = np.stack([flatten(self.rate), flatten(self.rate_error)], axis=-1)
        statistics += list(rates.reshape(len(names), 2 * len(self.edges)).T)
        columns = [names, *(column.tolist() for column in statistics)]
        return dict(zip(name_columns(self.edges), columns, strict=True))

    def __str__(self) -> str:
        statistics = {"mean": self.mean, "MC error": self.mean_error, "variance": self.variance}
        columns = {
            "": entry_names(self.mean),
            **{name: flatten(x) for name, x in statistics.items()},
        }
        columns["failed"] = flatten(self.n_failed)
        if 0 < len(self.edges) <= MAX_PRINTED_EDGES:
            rates = flatten(self.rate).reshape(-1, len(self.edges)).T
            columns |= {f"≤ {edge:g}": rate for edge, rate in zip(self.edges, rates, strict=True)}
        return f"{self.n:,} replicates\n\n{table(columns)}"


def _divide_or_nan(numerator: Any, denominator: Any) -> Any:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _compute_rate(part: Any, count: Any) -> Any:
    return _divide_or_nan(part, count[..., None])


def _compute_rate_error(part: Any, count: Any) -> Any:
    rate = _compute_rate(part, count)
    return np.sqrt(_compute_rate(rate * (1 - rate), count))


def name_rate_columns(edge: float) -> tuple[str, str]:
    """Name the columns of a rate and of its error."""
    name = f"rate_{edge:.15g}"
    return name, f"{name}_error"


def name_columns(edges: Sequence[float]) -> list[str]:
    """Name the columns of `Summary.to_dict`."""
    rates = itertools.chain.from_iterable(map(name_rate_columns, edges))
    return ["output", "count", "n_failed", "mean", "mean_error", *rates]


def _from_moments(
    moments: Moments, like: Any, edges: tuple[float, ...], ranges: tuple[ReplicateRange, ...]
) -> Summary:
    """Arrange the entries as the pytree `like`."""
    leaves, structure = jax.tree.flatten(like)
    ends = np.cumsum([np.size(leaf) for leaf in leaves])[:-1]

    def unflatten(entries: np.ndarray) -> Any:
        parts = zip(np.split(entries, ends), leaves, strict=True)
        return jax.tree.unflatten(
            structure,
            [part.reshape(np.shape(leaf) + entries.shape[1:])[()] for part, leaf in parts],
        )

    count, mean, squares, below = map(unflatten, moments[1:])
    return Summary(moments.n, count, mean, squares, below, edges, ReplicateRanges(ranges))


def build_summary(
    runner: Runner, edges: tuple[float, ...], closure: Closure, moments: Moments
) -> Summary:
    """Build the summary of the first `moments.n` of the runner's replicates."""
    start = runner.indices.start
    ranges = (ReplicateRange(runner.key_digest, start, start + moments.n),)
    return _from_moments(moments, closure.program.output_shapes, edges, ranges)


def as_edges(edges: Sequence[float]) -> tuple[float, ...]:
    values = np.atleast_1d(np.asarray(edges, float))
    if values.ndim > 1 or not (np.all(np.diff(values) > 0) and np.isfinite(values).all()):
        raise ValueError(f"edges must be finite and strictly ascending, not {edges!r}")
    if len(set(map(name_rate_columns, values))) < len(values):
        raise ValueError("edges must differ within their first 15 digits")
    return tuple(values.tolist())


def trace_for_summary(runner: Runner, fn: Callable[[Array], Any]) -> Closure:
    """Trace `fn`, and check that its outputs can be summarized."""
    closure = runner.trace(fn)
    if is_compiling() or is_traced(runner.key, closure.constants):
        raise TypeError("a summary is kept on the host; inside a JAX transform, use replicate")
    leaves = jax.tree.leaves(closure.program.output_shapes)
    is_real = not any(is_key(x) or jnp.issubdtype(x.dtype, jnp.complexfloating) for x in leaves)
    if not is_real or not any(leaf.size for leaf in leaves):
        raise TypeError("fn must return real numbers or booleans for a summary")
    return closure


def create_moments(closure: Closure, edges: tuple[float, ...]) -> Moments:
    """Create the moments of no replicates."""
    entry_count = sum(leaf.size for leaf in jax.tree.leaves(closure.program.output_shapes))
    work = f"a summary of {entry_count:,} outputs at {len(edges):,} edges"
    memory.check_host_memory(32 * entry_count * (3 + len(edges)), work, "use fewer of either")
    return Moments.create_empty(entry_count, len(edges))


def summarize(
    fn: Callable[[Array], Any],
    key: Array,
    n: int,
    *,
    edges: Sequence[float] = (),
    start: int = 0,
    batch_size: int | None = None,
    devices: Devices = None,
    progress: bool | None = None,
) -> Summary:
    """Run the replicates of `replicate`, but keep only their summary, reduced on the device.

    For rejection rates, return the p-value and pass the levels as `edges`: a failed fit's NaN is
    then counted as a failure, where `pvalue < 0.05` would count it as an acceptance.

    Args:
        fn: As in `replicate`, like every argument but `edges`.
        key: The study's key.
        n: The number of replicates.
        edges: Ascending cut-offs, for `Summary.rate` and `Summary.histogram`.
        start: The number of the first replicate.
        batch_size: The replicates that a device takes at a time.
        devices: Where to run.
        progress: Whether to show a progress bar.

    Raises:
        Interrupted: On Ctrl-C. Its `results` can be merged with the summary of the rest.

    Examples:
        >>> import jax
        >>> from jaxfda import simulate
        >>> summary = simulate.summarize(jax.random.uniform, jax.random.key(0), 10**5, edges=[0.05])
        >>> summary.mean.round(2).item(), summary.rate.round(2).item()
        (0.5, 0.05)
    """
    runner, edges = Runner(fn, key, n, start, batch_size, devices), as_edges(edges)
    with runner.workers.activate():
        closure = trace_for_summary(runner, fn)
        moments, chunks = create_moments(closure, edges), runner.compute_moments(closure, edges)
        try:
            with runner.show_progress(progress, n) as advance, contextlib.closing(chunks):
                for chunk in chunks:
                    moments = moments.merge(chunk)
                    advance(chunk.n)
        except KeyboardInterrupt:
            summary = build_summary(runner, edges, closure, moments)
            raise Interrupted(summary, runner.indices.start + moments.n) from None
        return build_summary(runner, edges, closure, moments)
