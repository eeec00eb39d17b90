"""The tracker's forecast as features of the cells that its boxes cover."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float32, Float64, Int32
from uniflow_core.common.jit import serial
from uniflow_core.models.flow_model import Forecast
from uniflow_core.ops.bits import bits_before
from uniflow_core.ops.pillars import BANDS, CELL_M, HALF_WIDTH_M, SIDE, Pillars, band_of, grid_index

FORECAST_FEATURES = 16
# A flag for each band up to the box's top comes first.
_SHIFT_X, _SHIFT_Y, _DIRECTION_X, _DIRECTION_Y, _SIGMA, _LENGTH, _TO_CENTRE_X, _TO_CENTRE_Y = range(
    BANDS, FORECAST_FEATURES
)
_MARGIN_M = 0.25  # Around a forecast box, as in training.


class CellForecast(NamedTuple):
    """A forecast on the pillar grid."""

    row: Int32
    """For each cell, its row among the features, or -1."""
    features: Float32
    """(M, FORECAST_FEATURES)."""


def on_cells(forecast: Forecast, pillars: Pillars, interval_s: float) -> CellForecast:
    """Describe each cell that lies in a box. Of several boxes, the one that it lies deepest in counts."""
    box = _boxes(pillars, forecast)
    cells = np.flatnonzero(box >= 0)
    row = np.full(len(box), -1, np.int32)
    row[cells] = np.arange(len(cells))
    features = _describe(forecast, interval_s)[box[cells]]
    place_m = (pillars.coordinates[cells] + 0.5) * CELL_M - HALF_WIDTH_M
    features[:, _TO_CENTRE_X:] = np.clip(forecast.centre_m[box[cells]] - place_m, -8, 8) / 2
    return CellForecast(row, features)


@serial
def _describe(forecast: Forecast, interval_s: float) -> Float32:
    features = np.zeros((len(forecast.heading), FORECAST_FEATURES), np.float32)
    for k in range(len(features)):
        features[k, : band_of(forecast.size_m[k, 2]) + 1] = 1
        shift_m: Float64 = -interval_s * forecast.velocity[k]
        length_m = math.hypot(shift_m[0], shift_m[1])
        for axis in range(2):  # As the network's head writes a shift, so that it can pass this one on.
            features[k, _SHIFT_X + axis] = math.copysign(math.sqrt(0.25 + 4 * abs(shift_m[axis])) - 0.5, shift_m[axis])
            features[k, _DIRECTION_X + axis] = 2 * shift_m[axis] / (length_m + 0.1)
        features[k, _SIGMA] = math.log(forecast.sigma_m_s[k] * interval_s / 0.04)
        features[k, _LENGTH] = 0.5 * math.log(length_m / 0.2 + 0.1)
    return features


@serial
def _boxes(pillars: Pillars, forecast: Forecast) -> Int32:
    """Return each cell's box, or -1."""
    box, outside = np.full(len(pillars.coordinates), -1, np.int32), np.ones(len(pillars.coordinates))
    for k in range(len(forecast.heading)):
        x, y = forecast.centre_m[k, 0], forecast.centre_m[k, 1]
        cosine, sine = math.cos(forecast.heading[k]), math.sin(forecast.heading[k])
        along_m, across_m = forecast.size_m[k, 0] / 2 + _MARGIN_M, forecast.size_m[k, 1] / 2 + _MARGIN_M
        reach_m = math.hypot(along_m, across_m)
        low, high = grid_index(y - reach_m), grid_index(y + reach_m)
        for row in range(grid_index(x - reach_m), grid_index(x + reach_m) + 1):
            first = bits_before(pillars.occupied, pillars.words_before, row * SIDE + low)
            for cell in range(first, bits_before(pillars.occupied, pillars.words_before, row * SIDE + high + 1)):
                dx = (row + 0.5) * CELL_M - HALF_WIDTH_M - x
                dy = (pillars.coordinates[cell, 1] + 0.5) * CELL_M - HALF_WIDTH_M - y
                share = max(abs(cosine * dx + sine * dy) / along_m, abs(cosine * dy - sine * dx) / across_m)
                if share < outside[cell]:
                    box[cell], outside[cell] = k, share
    return box
