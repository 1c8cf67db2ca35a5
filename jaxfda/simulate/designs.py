"""A study's design: its cells, and their factors as table columns."""

import ast
import itertools
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import jax
import numpy as np

from jaxfda._runtime.fingerprints import format_without_addresses
from jaxfda._runtime.tracing import is_key

type Cell = dict[str, Any]
type Design = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]

_MAX_CELLS = 10**6


def expand_design(design: Design) -> list[Cell]:
    """List the cells. The last factor of a crossed design varies fastest."""
    if isinstance(design, Mapping):
        levels = [_as_levels(name, values) for name, values in design.items()]
        if (count := np.prod([len(values) for values in levels], dtype=float)) > _MAX_CELLS:
            raise ValueError(f"design has {count:,.0f} cells, and the limit is {_MAX_CELLS:,}")
        cells = [dict(zip(design, values, strict=True)) for values in itertools.product(*levels)]
    else:
        rows = list(design) if isinstance(design, Iterable) else [design]
        if not all(isinstance(row, Mapping) for row in rows):
            raise TypeError(
                "design must be a dict of lists, such as {'n': [50, 100]}, or a list of dicts; "
                "for a pandas frame, pass design.to_dict('records')"
            )
        cells = [{name: _as_level(value) for name, value in row.items()} for row in rows]
    if not cells:
        raise ValueError("design has no cells")
    if invalid := [name for name in list_factors(cells) if not isinstance(name, str)]:
        raise TypeError(f"factors are keyword arguments of fn, so {invalid[0]!r} must be a string")
    return cells


def _as_levels(name: str, values: Any) -> list[Any]:
    is_scalar = not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    if is_scalar or isinstance(values, str | bytes | Mapping | Set):
        raise TypeError(f"design[{name!r}] must be a list of values, not {values!r}")
    if not (levels := [_as_level(value) for value in values]):
        raise ValueError(f"design[{name!r}] has no values")
    return levels


def _as_level(value: Any) -> Any:
    """Convert an array's scalar to Python's, so that `np.arange` and a list give the same cells."""
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0
    return value.item() if is_scalar and not is_key(value) else value


def list_factors(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(name for cell in cells for name in cell))


def format_cell(cell: Cell) -> str:
    """Format a cell as a dict literal, in a form that is the same in every process."""
    return format_without_addresses(dict(sorted(cell.items())))


def parse_cell(text: str) -> Cell | None:
    """Invert `format_cell`, or return `None` for a cell that holds more than literals."""
    try:
        cell: Cell = ast.literal_eval(re.sub(r"(?<=[ (-])inf(?=[,)}])", "1e999", text))
    except (ValueError, SyntaxError):
        return None
    return cell if format_cell(cell) == text else None


def tabulate_factor(cells: Sequence[Cell], name: str) -> tuple[Any, ...]:
    """Return a factor's value in each cell, as a column of one type that data frames accept.

    Values other than numbers, strings, `None` and tuples of integers become their names.
    """
    values = [cell.get(name) for cell in cells]
    present = [value for value in values if value is not None]
    if any(all(type(value) is kind for value in present) for kind in (bool, int, str)):
        return tuple(values)
    if all(isinstance(value, numbers.Real) for value in present):
        return tuple(None if value is None else float(value) for value in values)
    if all(type(value) is tuple and all(type(x) is int for x in value) for value in present):
        return tuple(values)
    names = _name_distinctly(present)
    return tuple(None if value is None else names[id(value)] for value in values)


def _name_distinctly(values: Sequence[Any]) -> dict[int, str]:
    """Name each value, by its `id`. Different values of one name, such as lambdas, are numbered."""
    identities: dict[str, list[Any]] = {}
    described = {id(value): _describe_level(value) for value in values}
    for name, identity in described.values():
        if identity not in identities.setdefault(name, []):
            identities[name].append(identity)
    return {
        key: f"{name} #{identities[name].index(identity) + 1}" if identities[name][1:] else name
        for key, (name, identity) in described.items()
    }


def _describe_level(value: Any) -> tuple[str, Any]:
    """Return a short name, and a value that differs between different levels of that name."""
    if isinstance(value, np.ndarray | jax.Array):
        entries = np.asarray(jax.random.key_data(value) if is_key(value) else value).tolist()
        return str(entries) if value.size <= 4 else f"array{list(value.shape)}", entries
    if isinstance(value, str):
        return value, repr(value)
    return getattr(value, "__name__", None) or format_without_addresses(value), repr(value)
