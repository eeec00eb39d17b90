"""How well one bag covers another, and which mixture of several covers it best."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from scipy.spatial import cKDTree

from uniflow_core.common.arrays import Float32, Float64
from uniflow_train.coverage.vectors import VectorBag

_RESAMPLINGS = 1000
_MIXING_STEPS = 300
_MIXING_ROWS = 50_000
_CHUNK = 500_000


class Neighbours:
    """A bag's rows in a k-d tree, with the displacements weighted."""

    def __init__(self, bag: VectorBag, displacement_weight: float) -> None:
        scale = np.repeat([1, displacement_weight], bag.rows.shape[1] // 2)
        # With SciPy's defaults, queries that fall between objects' tight clusters take twenty times as long.
        self._tree = cKDTree(bag.rows * scale, leafsize=32, balanced_tree=False, compact_nodes=False)

    def distances_to(self, other: "Neighbours") -> Float32:
        """Return how far each of these rows is from the nearest of the other's."""
        distances = np.empty(self._tree.n, np.float32)
        for start in range(0, len(distances), _CHUNK):
            rows = self._tree.indices[start : start + _CHUNK]  # In this order, queries visit what is in the cache.
            distances[rows] = other._tree.query(self._tree.data[rows], workers=numba.config.NUMBA_NUM_THREADS)[0]
        return distances


def summarise(bag: VectorBag, distances: Float32, epsilon: float, seed: int) -> dict[str, Any]:
    """Return the share of a bag within ε and its mean distance, with 95% intervals from resampling its scenes."""
    sums = np.stack([np.bincount(bag.scenes, bag.weights * each) for each in (1, distances <= epsilon, distances)], 1)
    sums = sums[sums[:, 0] > 0]
    rng = np.random.default_rng(seed)
    total, covered, distance = sums.sum(axis=0)
    intervals = [None, None]
    if len(sums) > 1:
        draws = np.array([sums[rng.integers(len(sums), size=len(sums))].sum(axis=0) for _ in range(_RESAMPLINGS)])
        intervals = np.percentile(draws[:, 1:] / draws[:, :1], (2.5, 97.5), axis=0).T.tolist()
    return {
        "coverage": float(covered / total),
        "mean_distance": float(distance / total),
        "coverage_interval": intervals[0],
        "mean_distance_interval": intervals[1],
    }


def mixture(target: VectorBag, distances: Sequence[Float32], epsilon: float) -> Float64:
    """Return the sources' weights under which the target's vectors are likeliest, by expectation maximisation.

    A source explains a vector by a kernel of its distance. The kernel's tail is heavy, so that where nothing covers a
    vector the nearest source still gains.
    """
    rows = slice(None, None, -(-len(target) // _MIXING_ROWS))
    closeness = (1 + (np.array([each[rows] for each in distances], np.float64) / epsilon) ** 2) ** -2
    shares = target.weights[rows] / target.weights[rows].sum()
    weights = np.full(len(distances), 1 / len(distances))
    for _ in range(_MIXING_STEPS):
        weights *= closeness @ (shares / (weights @ closeness))
    return weights
