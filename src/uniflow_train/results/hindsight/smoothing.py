"""The likeliest path through measured displacements, by robust least squares over a track's whole life."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solveh_banded

from uniflow_core.common.arrays import Array, Float64

_ROUNDS = 6
_OUTLIER = 2.5  # Standard deviations at which a measurement counts half.
_MANOEUVRE = 1.5  # Those at which a change of motion starts to cost less than its square.
_ANCHOR = 1e-2
_STIFFEST = 1e4  # Stamps that come in bunches would otherwise leave the equations singular.


class Displacements(NamedTuple):
    """K measurements of how far an object went between two sweeps of its life."""

    start: Array
    end: Array
    """Later than the start."""
    shift_m: Float64
    """(K, 2)."""
    information: Float64
    """(K, 2, 2): the inverse of its covariance, which may be singular."""

    @classmethod
    def join(cls, *parts: "Displacements") -> "Displacements":
        """Return all of some measurements."""
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


class Agility(NamedTuple):
    """How far a kind of object's motion drifts by chance in one second."""

    velocity_m_s: float
    acceleration_m_s2: float


def smooth(times_s: Float64, measured: Displacements, agility: Agility, path_m: Float64) -> tuple[Float64, Float64]:
    """Improve an (N, 2) path. Return it, and how much each measurement was believed, from 0 to 1."""
    changes = _changes(times_s, agility)
    belief = np.ones(len(measured.start))
    for number in range(_ROUNDS):
        error_m = path_m[measured.end] - path_m[measured.start] - measured.shift_m
        surprise = np.einsum("ki,kij,kj->k", error_m, measured.information, error_m)
        tolerance = _OUTLIER * 2 ** max(0, 2 - number)  # At first the path may be what is wrong.
        belief = 1 / (1 + surprise / tolerance**2)
        equations = _Equations(len(times_s), max(int((measured.end - measured.start).max(initial=0)), 3))
        equations.add_displacements(measured, belief)
        for sweeps, factors in changes:
            size = np.linalg.norm(np.einsum("kn,kni->ki", factors, path_m[sweeps]), axis=1)
            equations.add_zeros(sweeps, factors * np.sqrt(_MANOEUVRE / np.maximum(size, _MANOEUVRE))[:, None])
        path_m = equations.solve()
    return path_m, belief


def _changes(times_s: Float64, agility: Agility) -> list[tuple[Array, Float64]]:
    """Return, for velocity and acceleration, the sums of places that give each change in standard deviations."""
    changes = []
    factors = np.ones((len(times_s), 1))
    for order, drift in enumerate((None, *agility), 1):
        span_s = (times_s[order:] - times_s[:-order])[:, None] / order
        factors = (np.pad(factors[1:], ((0, 0), (1, 0))) - np.pad(factors[:-1], ((0, 0), (0, 1)))) / span_s
        if drift:
            sweeps = np.arange(len(factors))[:, None] + np.arange(order + 1)
            scaled = factors * np.sqrt(span_s) / drift
            changes.append((sweeps, scaled / np.maximum(abs(scaled).max(1, keepdims=True) / _STIFFEST, 1)))
    return changes


class _Equations:
    """The lower bands of a path's normal equations. Unknown 2n is sweep n's x, and 2n + 1 its y."""

    def __init__(self, sweeps: int, reach: int) -> None:
        self._bands, self._right = np.zeros((2 * min(reach + 1, sweeps), 2 * sweeps)), np.zeros((sweeps, 2))
        self._bands[0] = 1e-9  # What nothing was measured of stands still.
        self._bands[0, :2] = _ANCHOR

    def add_displacements(self, measured: Displacements, belief: Float64) -> None:
        information = measured.information * belief[:, None, None]
        pull = np.einsum("kij,kj->ki", information, measured.shift_m)
        np.add.at(self._right, measured.end, pull)
        np.add.at(self._right, measured.start, -pull)
        down, across = np.indices((2, 2))
        start = 2 * measured.start[:, None, None]
        end = 2 * measured.end[:, None, None]
        for rows, columns, sign in ((start, start, 1), (end, end, 1), (end, start, -1)):
            self._add(rows + down, columns + across, sign * information)

    def add_zeros(self, sweeps: Array, factors: Float64) -> None:
        """Ask for some weighted sums of places to be zero."""
        rows, columns = np.broadcast_arrays(2 * sweeps[:, :, None], 2 * sweeps[:, None, :])
        for axis in range(2):
            self._add(rows + axis, columns + axis, factors[:, :, None] * factors[:, None, :])

    def solve(self) -> Float64:
        return np.asarray(solveh_banded(self._bands, self._right.ravel(), lower=True)).reshape(-1, 2)

    def _add(self, rows: Array, columns: Array, values: Float64) -> None:
        is_lower = rows >= columns
        cells = ((rows - columns) * self._bands.shape[1] + columns)[is_lower]
        self._bands += np.bincount(cells, values[is_lower], self._bands.size).reshape(self._bands.shape)
