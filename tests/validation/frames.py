"""The shared samples as labelled frames."""

import numpy as np
import pandas as pd
import xarray as xr

from tests import samples
from tests.samples import N, P

X, Y = samples.curves()
ROWS = samples.rows(n_outliers=3)
INDEX = pd.Index(["Chad", "Peru", "Fiji", *(f"country {i}" for i in range(3, N))])
CURVES = pd.DataFrame(X, INDEX)
RESPONSES = pd.Series(Y, INDEX)
TABLE = pd.DataFrame(ROWS, INDEX, list("abcd"))
WEIGHTS = pd.Series(samples.counts(), INDEX)
CLUSTERS = pd.Series(np.arange(N) // 2, INDEX)
WAVELENGTHS = 850 + 2 * np.arange(P)
SPECTRA = xr.DataArray(X, {"sample": INDEX, "wavelength": WAVELENGTHS})
ORDER = np.random.default_rng(0).permutation(N)


def shuffle_rows(data):
    return data.iloc[ORDER]


def to_xarray(series):
    return xr.DataArray(series.to_numpy(), {"sample": series.index})
