"""Whether a cloud is in its sensor's frame or in the world's, as SLAM systems publish it."""

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.common.types import Sweep
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.returns import sample_returns

_ROBOT_M = 10.0  # Nearer to the base than this, it makes no difference.
_NEARER = 1.25  # How much nearer to the base than to the origin a world frame's points lie, at the least.
# A LiDAR high up may look down on the base, and its points then lie nearer to that too, but not by as much as this.
_MAST_M, _NEARER_THAN_MAST = 3.0, 4.0


def is_far_from_base(base_from_lidar: Float64 | None) -> bool:
    """Say whether a cloud with this mount might be in the world's frame."""
    return base_from_lidar is not None and bool(np.linalg.norm(base_from_lidar[:3, 3]) >= _ROBOT_M)


def viewpoint_m(sweep: Sweep) -> Float64:
    """Return where in its frame a cloud was seen from: the origin, unless its points clearly lie around the base."""
    if sweep.base_from_lidar is None or not is_far_from_base(sweep.base_from_lidar):
        return np.zeros(3)
    base_m = invert(sweep.base_from_lidar)[:3, 3]
    xyz = sample_returns(sweep.xyz)
    if not len(xyz):
        return np.zeros(3)
    from_origin, from_base = (np.log1p(np.linalg.norm(arms, axis=1)).mean() for arms in (xyz, xyz - base_m))
    least = _NEARER_THAN_MAST if sweep.base_from_lidar[2, 3] > _MAST_M else _NEARER
    return base_m if from_origin - from_base > np.log(least) else np.zeros(3)
