"""Tell a cloud's returns from what drivers write where there was none."""

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float64

MIN_SAMPLE = 50
"""Fewer points than this say nothing of a cloud."""

_SAMPLE = 700  # Points: about ten for every five degrees of a whole turn.


@np.errstate(invalid="ignore")  # Any bytes may come, signalling NaNs too.
def is_return(xyz: Array) -> Bool:
    """Mark the (N, 3) points that are neither all zero, nor NaN, nor absurdly far."""
    return np.asarray((abs(xyz) < 1e12).all(1) & xyz.any(1))


def sample_rows(count: int) -> Array:
    """Return some hundreds of a cloud's rows, in steps of the golden ratio, which fall in with no scan's period."""
    return np.arange(count) if count <= _SAMPLE else (np.arange(_SAMPLE) * 0.6180339887 % 1 * count).astype(int)


@np.errstate(invalid="ignore")
def sample_returns(xyz: Array) -> Float64:
    """Return the returns among those rows."""
    sample = np.asarray(xyz)[sample_rows(len(xyz))].astype(np.float64)
    return np.asarray(sample[is_return(sample)])
