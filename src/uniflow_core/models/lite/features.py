"""What the U-Net reads of each cell of the pillar grid, and what it guesses."""

import math

import numpy as np

from uniflow_core.common.arrays import Float32, Float64
from uniflow_core.common.jit import serial, single, unsigned
from uniflow_core.models.lite.forecast import FORECAST_FEATURES, CellForecast
from uniflow_core.ops.pillars import BANDS, CELL_M, HALF_WIDTH_M, SWEEPS, Pillars, bin_index
from uniflow_core.preprocess.prepared import FlatWindow
from uniflow_core.preprocess.visibility import Visibility, lift, look

GUESSES = 5
# Columns of a cell's guesses: its shift, the expected error of that, and the way to its object's centre.
SHIFT_X, SHIFT_Y, SIGMA, TO_CENTRE_X, TO_CENTRE_Y = range(GUESSES)
SHIFT, TO_CENTRE = slice(SHIFT_X, SHIFT_Y + 1), slice(TO_CENTRE_X, TO_CENTRE_Y + 1)

# A cell's features start with where it is and the window's context. Each band follows.
_BEARING_X, _BEARING_Y, _RANGE, _CONTEXT = range(4)
_FIRST_BAND = _CONTEXT + 5
# A band has a bin for each sweep, then each earlier centroid's x and y from the newest, and a flag.
_BIN_COLUMNS = 4
_COUNT, _CENTROID_X, _CENTROID_Y, _CENTROID_Z = range(_BIN_COLUMNS)
_CENTROID_SHIFTS = SWEEPS * _BIN_COLUMNS
_ONLY_NEWEST = _CENTROID_SHIFTS + 2 * (SWEEPS - 1)
_BAND_COLUMNS = _ONLY_NEWEST + 1
FEATURES = _FIRST_BAND + BANDS * _BAND_COLUMNS

RAY_FEATURES = 2 * (SWEEPS - 1)
"""For each earlier sweep: whether it saw through a place, and whether it could not see it."""
# With memory, each band also has those for its newest points, and the newest sweep's for its earlier points.
_BAND_RAY_FEATURES = 2 * RAY_FEATURES
_FORECAST = FEATURES + BANDS * _BAND_RAY_FEATURES
MEMORY_FEATURES = BANDS * _BAND_RAY_FEATURES + FORECAST_FEATURES

_BAND_MIDDLES_M = (0.4, 0.725, 1.075, 1.425, 1.85, 2.5, 3.6, 5.5)
_BAND_HEIGHTS_M = (0.3, 0.35, 0.35, 0.35, 0.5, 0.8, 1.4, 2.4)


def window_context(window: FlatWindow) -> Float64:
    """Return the features that all cells share: how the sensor moved, and how old the earlier sweeps are."""
    interval_s = window.ages_s[1]
    older = window.ages_s[2] / interval_s if len(window.ages_s) > 2 else 0.0
    context = np.array([*window.ego_shift_m, math.log(interval_s / 0.1), older > 0, max(older - 2, 0)])
    return np.clip(context, -8, 8)


@serial
def cell_features(
    pillars: Pillars, visibility: Visibility, forecast: CellForecast, context: Float64, first: int, last: int
) -> Float32:
    """Return FEATURES for each of a range of cells, and then MEMORY_FEATURES unless the window is blind."""
    features = np.zeros((last - first, FEATURES + MEMORY_FEATURES * (len(visibility.starts) > 0)), np.float32)
    for cell in range(first, last):
        row = features[cell - first]
        x = (pillars.coordinates[cell, 0] + 0.5) * CELL_M - HALF_WIDTH_M
        y = (pillars.coordinates[cell, 1] + 0.5) * CELL_M - HALF_WIDTH_M
        range_m = math.sqrt(x * x + y * y)
        row[_BEARING_X], row[_BEARING_Y] = x / range_m, y / range_m
        row[_RANGE] = math.log((range_m + 2) / 20)
        for k in range(len(context)):
            row[_CONTEXT + k] = 0.5 * context[k]
        if len(visibility.starts) and forecast.row[cell] >= 0:
            for k in range(FORECAST_FEATURES):
                row[_FORECAST + k] = forecast.features[forecast.row[cell], k]
    _describe_bins(pillars, first, features)
    for seen in range(len(visibility.starts) - 1):
        _describe_rays(pillars, visibility, seen, first, features)
    return features


@serial
def ray_features(visibility: Visibility, xyz: Float32, shift_m: Float32, ratios: Float64) -> Float32:
    """Return (N, RAY_FEATURES) for the places where N points were, if they kept up (N, 2) shifts. Zeros if blind."""
    rays = np.zeros((len(xyz), RAY_FEATURES), np.float32)
    for r in range(len(visibility.starts) - 2):
        places = xyz.copy()
        for i in range(len(xyz)):
            places[i, 0] += ratios[r] * shift_m[i, 0]
            places[i, 1] += ratios[r] * shift_m[i, 1]
        lift(visibility, places)
        look(visibility, r + 1, places, rays[:, 2 * r :])
    return rays


@serial
def _describe_rays(pillars: Pillars, visibility: Visibility, seen: int, first: int, features: Float32) -> None:
    """Average over each bin what the earlier sweeps saw at the newest one's points, or the newest at an earlier's."""
    starts, cells, width = pillars.starts, len(pillars.coordinates), features.shape[1]
    count = 0
    for band in range(BANDS):
        base = bin_index(cells, seen, band, first)
        count += starts[base + len(features)] - starts[base]
    places, shares, columns = np.empty((count, 3), np.float32), np.empty(count, np.float32), np.empty(count, np.uint64)
    k = unsigned(0)
    for band in range(BANDS):
        base = bin_index(cells, seen, band, first)
        for i in range(unsigned(starts[base]), unsigned(starts[base + len(features)])):
            c = pillars.cell[unsigned(pillars.source[i])] - first
            places[k, 0], places[k, 1], places[k, 2] = pillars.points[i, 0], pillars.points[i, 1], pillars.points[i, 2]
            shares[k] = single(1) / single(starts[unsigned(base + c + 1)] - starts[unsigned(base + c)])
            columns[k] = c * width + FEATURES + band * _BAND_RAY_FEATURES
            k += unsigned(1)
    lift(visibility, places)
    found = np.empty((count, 2), np.float32)
    for seer in range(1 if seen else len(visibility.starts) - 1):
        if seer != seen:
            look(visibility, seer, places, found)
            own = features.ravel()[RAY_FEATURES * (seen > 0) + 2 * (seen + seer - 1) :]
            for i in range(count):
                own[columns[i]] += found[i, 0] * shares[i]
                own[columns[i] + unsigned(1)] += found[i, 1] * shares[i]


@serial
def _describe_bins(pillars: Pillars, first: int, features: Float32) -> None:
    coordinates, starts, points = pillars.coordinates, pillars.starts, pillars.points
    for band in range(BANDS):
        at = _FIRST_BAND + band * _BAND_COLUMNS
        middle_m, per_m = _BAND_MIDDLES_M[band], 2 / _BAND_HEIGHTS_M[band]
        for sweep in range(SWEEPS):
            own, base = at + _BIN_COLUMNS * sweep, bin_index(len(coordinates), sweep, band, first)
            for c in range(len(features) if starts[base + len(features)] > starts[base] else 0):
                low, high = starts[unsigned(base + c)], starts[unsigned(base + c + 1)]
                if low == high:
                    continue
                dx = dy = dz = 0.0
                for i in range(unsigned(low), unsigned(high)):
                    dx, dy, dz = dx + points[i, 0], dy + points[i, 1], dz + points[i, 2]
                share = 1 / (high - low)
                x = single(2.5 * ((dx * share + HALF_WIDTH_M) / CELL_M - coordinates[first + c, 0] - 0.5))
                y = single(2.5 * ((dy * share + HALF_WIDTH_M) / CELL_M - coordinates[first + c, 1] - 0.5))
                features[c, own + _COUNT] = 0.5 + 0.35 * math.sqrt(high - low)
                features[c, own + _CENTROID_X], features[c, own + _CENTROID_Y] = x, y
                features[c, own + _CENTROID_Z] = min(max((dz * share - middle_m) * per_m, -2), 2)
                features[c, at + _ONLY_NEWEST] = sweep == 0
                if sweep and features[c, at + _COUNT]:  # A linear layer could not mask this difference by itself.
                    shift = at + _CENTROID_SHIFTS + 2 * (sweep - 1)
                    features[c, shift] = 2 * (x - features[c, at + _CENTROID_X])
                    features[c, shift + 1] = 2 * (y - features[c, at + _CENTROID_Y])
