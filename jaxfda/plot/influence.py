"""The plot of an influence function."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxfda._validation.arrays import as_vector
from jaxfda.plot._axes import prepare_axes


def influence_surface(
    function: Callable[[np.ndarray], Any],
    q: int = 2,
    *,
    columns: tuple[int, int] = (0, 1),
    reach: float = 4.0,
    ax: Axes | None = None,
) -> Axes:
    """Contours of an influence function over a plane of two coordinates, with the others at zero.

    Args:
        function: From points (m, q) to one number each, such as
            `lambda x: influence.closed_form(x, scatter, blocks).eigenvalues[:, 0]`.
        q: The number of coordinates.
        columns: The two that vary.
        reach: They run from −reach to reach.
        ax: Where to draw.
    """
    if len(set(columns)) != 2 or not set(columns) <= set(range(q)):
        raise ValueError(f"columns must be two different positions below q = {q}, not {columns}")
    mesh = np.meshgrid(*[np.linspace(-reach, reach, 101)] * 2)
    points = np.zeros((mesh[0].size, q))
    points[:, columns] = np.reshape(mesh, (2, -1)).T
    values = np.reshape(
        as_vector(function(points), "the function's result", len(points)), mesh[0].shape
    )
    ax = prepare_axes(ax, *(f"x{column}" for column in columns))
    size = float(np.nanmax(np.abs(values))) or 1.0
    # An odd number of bands leaves zero inside the neutral one.
    contours = ax.contourf(*mesh, values, np.linspace(-size, size, 22), cmap="RdBu_r")
    ax.figure.colorbar(contours, ax=ax, label="influence", ticks=MaxNLocator(6, symmetric=True))
    ax.set_aspect("equal")
    return ax
