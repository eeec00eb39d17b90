"""Tell a cloud's returns from what drivers write where there was none."""

import numpy as np

from uniflow_core.common.arrays import Bool, Float64


@np.errstate(invalid="ignore")  # Any bytes may come, signalling NaNs too.
def is_return(xyz: Float64) -> Bool:
    """Mark the (N, 3) points that are neither all zero, nor NaN, nor absurdly far."""
    return np.asarray((abs(xyz) < 1e12).all(1) & xyz.any(1))
