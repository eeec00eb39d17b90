"""Points that are labelled with their groups."""

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.jit import serial


@serial
def renumber(labels: Array) -> tuple[Array, Array]:
    """Return the distinct labels, which are small and not negative, and each one's index among those."""
    most = -1
    for label in labels:
        most = max(most, label)
    index, distinct, count = np.zeros(most + 1, np.int64), np.empty(most + 1, np.int64), 0
    for label in labels:
        index[label] = 1
    for label in range(most + 1):
        is_used = index[label]
        distinct[count], index[label] = label, count
        count += is_used
    numbers = np.empty(len(labels), np.int64)
    for i, label in enumerate(labels):
        numbers[i] = index[label]
    return distinct[:count], numbers


@serial
def members(group: Array, sizes: Array) -> tuple[Array, Array]:
    """Sort points by their groups, whose sizes are known. Group g then has `order[starts[g] : starts[g + 1]]`."""
    order, starts = np.empty(len(group), np.int64), np.zeros(len(sizes) + 2, np.int64)
    for g, size in enumerate(sizes):
        starts[g + 2] = starts[g + 1] + size
    for i, g in enumerate(group):
        order[starts[g + 1]] = i
        starts[g + 1] += 1
    return order, starts[:-1]
