"""A simulation study over a design of factors."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxfda._runtime.fingerprints import digest_array, digest_text
from jaxfda._runtime.programs import Closure
from jaxfda._runtime.routes import on_cpu, use_route
from jaxfda._runtime.workers import Devices
from jaxfda.simulate.checkpoints import CellId, Checkpoint
from jaxfda.simulate.designs import (
    Cell,
    Design,
    expand_design,
    format_cell,
    list_factors,
    parse_cell,
    tabulate_factor,
)
from jaxfda.simulate.runner import Interrupted, Runner
from jaxfda.simulate.study_result import StudyResult
from jaxfda.simulate.summaries import (
    as_edges,
    build_summary,
    create_moments,
    name_columns,
    trace_for_summary,
)

type StudyFunction = Callable[..., Any]


def run_study(
    fn: StudyFunction,
    key: Array,
    n: int,
    *,
    design: Design,
    edges: Sequence[float] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    devices: Devices = None,
    progress: bool | None = None,
) -> StudyResult:
    """Summarize `n` replicates of `fn(key, **cell)` in each cell of a design.

    Replicate i gets `jax.random.fold_in(key, i)` in every cell, so cells share their random
    numbers. `fn` receives the factors as Python values. Cells that differ only in the values of
    floats or arrays share one compiled program.

    Args:
        fn: A pure JAX function from a key and the factors to a pytree of real numbers or booleans.
        key: The study's key.
        n: The number of replicates in each cell.
        design: A dict of lists, which are crossed, or a list of dicts.
        edges: Ascending cut-offs for rates, as in `summarize`.
        checkpoint: A file that is saved every few seconds. The same call then goes on from it,
            also with a higher `n` or more cells.
        batch_size: As in `replicate`.
        devices: As in `replicate`.
        progress: As in `replicate`. One bar covers the design.

    Raises:
        Interrupted: On Ctrl-C. It holds the table of the finished replicates.
        ValueError: If `checkpoint` is damaged, or is from another key, `edges` or function.

    Examples:
        >>> import jax
        >>> from jaxfda import simulate
        >>> def draw(key, shift):
        ...     return shift + jax.random.uniform(key)
        >>> study = simulate.run_study(draw, jax.random.key(0), 10**5, design={"shift": [0, 2]})
        >>> [round(mean, 2) for mean in study.to_dict()["mean"]]
        [0.5, 2.5]
    """
    runner = Runner(fn, key, n, 0, batch_size, devices)
    cells, edges, n = expand_design(design), as_edges(edges), len(runner.indices)
    factors = tuple(list_factors(cells))
    if reserved := sorted(set(factors) & set(name_columns(edges))):
        raise ValueError(f"the table has its own column {reserved[0]!r}; rename that factor")

    with runner.workers.activate(), contextlib.ExitStack() as stack:
        store = None
        if checkpoint is not None:
            store = Checkpoint(checkpoint, runner.key_digest, edges, runner.workers)
        closures = _trace_cells(runner, fn, cells)
        moments = [create_moments(closure, edges) for closure in closures]
        if store:
            ids = _identify_cells(runner, fn, cells, closures if on_cpu() else None)
            _check_function(store, ids, runner, fn)
            stored = [store.resume_cell(cell_id, n) for cell_id in ids]
            moments = [old or empty for old, empty in zip(stored, moments, strict=True)]
            stack.enter_context(store.autosave())

        def build_result() -> StudyResult:
            summaries = map(functools.partial(build_summary, runner, edges), closures, moments)
            levels = tuple(tabulate_factor(cells, name) for name in factors)
            return StudyResult(tuple(summaries), factors, levels)

        finished_count = sum(part.n for part in moments)
        bar = runner.show_progress(progress, n * len(cells), finished_count)
        advance = stack.enter_context(bar)
        try:
            for index, closure in enumerate(closures):
                chunks = runner.compute_moments(closure, edges, moments[index].n)
                with contextlib.closing(chunks):
                    for chunk in chunks:
                        moments[index] = moments[index].merge(chunk)
                        advance(chunk.n)
                        if store:
                            store.update_cell(ids[index], moments[index])
        except KeyboardInterrupt:
            raise Interrupted(build_result()) from None
        return build_result()


def _trace_cells(runner: Runner, fn: StudyFunction, cells: Sequence[Cell]) -> list[Closure]:
    """Trace every cell before any runs, so that a mistake in the last one shows at once."""
    closures, unique = [], dict[Any, Any]()
    for cell in cells:
        try:
            program, constants = trace_for_summary(runner, functools.partial(fn, **cell))
        except Exception as error:
            error.add_note(f"in the design's cell {format_cell(cell)}")
            raise
        # Each trace copies the NumPy arrays that it reads, so keep one of each.
        constants = [
            unique.setdefault(digest_array(x), x) if isinstance(x, np.ndarray) else x
            for x in constants
        ]
        closures.append(Closure(unique.setdefault(program, program), constants))
    return closures


def _identify_cells(
    runner: Runner, fn: StudyFunction, cells: Sequence[Cell], cpu_closures: list[Closure] | None
) -> list[CellId]:
    """Digest each cell's program on the CPU's route, so that any device can resume it."""
    with use_route("cpu"):
        closures = cpu_closures or _trace_cells(runner, fn, cells)
    arrays = {id(x): x for closure in closures for x in closure.constants}
    digests = {address: digest_array(x) for address, x in arrays.items()}

    def digest_closure(closure: Closure) -> str:
        parts = closure.program.fingerprint.digest, str(closure.program.output_structure)
        return digest_text(repr([*parts, *(digests[id(x)] for x in closure.constants)]))

    return list(map(CellId, map(format_cell, cells), map(digest_closure, closures)))


def _check_function(store: Checkpoint, ids: list[CellId], runner: Runner, fn: Any) -> None:
    """Refuse a checkpoint in whose cells `fn` computes something else than was stored."""
    known, factors = set(ids), {cell_id.factors for cell_id in ids}
    compared = [cell_id for cell_id in store.cells if cell_id.factors in factors]
    if not compared:
        # With no cell in common, a stored one is traced. Another function may fail in any way.
        parsed = ((cell_id, parse_cell(cell_id.factors)) for cell_id in store.cells)
        for cell_id, cell in itertools.islice((p for p in parsed if p[1] is not None), 1):
            compared = [cell_id]
            with contextlib.suppress(Exception):
                known = set(_identify_cells(runner, fn, [cell or {}], None))
    matched = {cell_id.factors for cell_id in compared if cell_id in known}
    if changed := [cell_id.factors for cell_id in compared if cell_id.factors not in matched]:
        raise store.create_error(
            f"was written by another function: in the cell {changed[0]}, fn differs in its code, "
            "in the values that it reads, or in the version of jaxfda or JAX that it calls"
        )
