"""One class and one size for a track whose sightings may differ in them."""

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.types import PointClass
from uniflow_core.tracking.objects import SIZE, vectors


def class_of(objects: Array) -> PointClass:
    """Return the class that a track's records of `OBJECT` had while most of it was seen."""
    is_known = np.isin(objects["class"], list(PointClass))
    return PointClass(int(np.bincount(objects["class"] * is_known, objects["points"]).argmax()))


def size_of(objects: Array) -> Float64:
    """Return the median length, width and height, weighted by the points that were seen."""
    return np.array([weighted_quantile(each, objects["points"], 0.5) for each in vectors(objects, SIZE).T])


def weighted_quantile(values: Array, weights: Array, share: float) -> float:
    """Return the value under which a share of the weight lies."""
    order = np.argsort(values)
    below = np.cumsum(weights[order], dtype=float)
    return float(values[order[np.searchsorted(below, share * below[-1])]])
