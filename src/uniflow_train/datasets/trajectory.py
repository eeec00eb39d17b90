"""A vehicle's path between its recorded poses, for removing its motion from a scan."""

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.ops.se3 import invert

_KNOTS = 33
_REACH_S = 0.3  # How far beyond either end the path is continued: a scan starts or ends outside it.
_BASE_S = 0.04  # Continuing from poses closer than this would magnify their noise.


class Trajectory:
    """Straight and evenly turning between poses."""

    def __init__(self, stamps_ns: Array, world_from_vehicle: Float64) -> None:
        stamps_ns, first = np.unique(stamps_ns, return_index=True)
        self._start_ns = int(stamps_ns[0])
        self._poses = world_from_vehicle[first]
        self._times_s = (stamps_ns - self._start_ns) / 1e9

    def deskew(self, xyz: Float32, stamp_ns: int, offsets_s: Float64, world_from_frame: Float64) -> Float32:
        """Move (N, 3) points, each in the vehicle's frame at its offset from the stamp, into one frame."""
        if not len(xyz):
            return xyz
        knots_s = np.linspace(offsets_s.min(), offsets_s.max() + 1e-6, _KNOTS)
        poses = invert(world_from_frame) @ self._at(knots_s + (stamp_ns - self._start_ns) / 1e9)
        # The two poses around a point are so close that blending their entries does not shrink it.
        own = make_interp_spline(knots_s, poses[:, :3], k=1)(offsets_s).astype(np.float32)
        return np.einsum("nij,nj->ni", own[:, :, :3], xyz) + own[:, :, 3]

    def _at(self, times_s: Float64) -> Float64:
        known_s = self._times_s
        last = len(self._times_s) - 1
        if not -_REACH_S < times_s[0] <= times_s[-1] < known_s[-1] + _REACH_S:
            raise ValueError("its points' times lie outside the scene's poses")
        after = np.searchsorted(known_s, times_s)
        early, late = after == 0, after > last
        before = np.where(late, np.searchsorted(known_s, known_s[-1] - _BASE_S, "right") - 1, after - 1).clip(0)
        after = np.where(early, np.searchsorted(known_s, _BASE_S), after).clip(max=last)
        share = ((times_s - known_s[before]) / np.maximum(known_s[after] - known_s[before], 1e-9))[:, None]
        start, end = self._poses[before], self._poses[after]
        turn = Rotation.from_matrix(start[:, :3, :3].transpose(0, 2, 1) @ end[:, :3, :3]).as_rotvec()
        poses = start.copy()
        poses[:, :3, :3] = start[:, :3, :3] @ Rotation.from_rotvec(share * turn * (after > before)[:, None]).as_matrix()
        poses[:, :3, 3] += share * (end - start)[:, :3, 3]
        return poses
