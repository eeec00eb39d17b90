"""Tell a cloud's returns from what drivers write where there was none."""

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float64

_SAMPLE = 700


@np.errstate(invalid="ignore")  # Any bytes may come, signalling NaNs too.
def is_return(xyz: Array) -> Bool:
    """Mark the (N, 3) points that are neither all zero, nor NaN, nor absurdly far."""
    return np.asarray((abs(xyz) < 1e12).all(1) & xyz.any(1))


@np.errstate(invalid="ignore")
def sample_returns(xyz: Array) -> Float64:
    """Return some hundreds of a cloud's returns. The stride is odd, so that it does not fall in with the beams."""
    sample = np.asarray(np.asarray(xyz)[:: 1 + 2 * (len(xyz) // (2 * _SAMPLE))], np.float64)
    return np.asarray(sample[is_return(sample)])
