"""KITTI's and TUM's pose files, as a LiDAR's odometry."""

import bisect
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from uniflow_core.common.arrays import Float64
from uniflow_core.common.errors import UniflowError, brief
from uniflow_core.ops.se3 import invert, make_pose
from uniflow_train.recordings.scans.names import SECOND_NS
from uniflow_train.recordings.scans.stamps import parse_stamp, text_rows

_TUM_VALUES = 8
_ROUNDING_NS = 10**6  # A pose this near a scan's stamp is that scan's.
_LEAST_TRAVEL_M = 0.3  # That shows which way the frame faces.


class Trajectory(NamedTuple):
    """(N, 4, 4) `odom_from_lidar`, with their stamps if the file has any."""

    path: Path
    poses: Float64
    stamps_ns: list[int]
    origin: str
    """How they were read."""

    def stamps_for(self, scans: int) -> list[int]:
        """Return the stamps, if any, for scans that have one pose each."""
        if len(self.poses) != scans:
            raise UniflowError(f"{self.path} has {len(self.poses)} poses for {scans} scans: give one for each scan")
        return self.stamps_ns

    def stamped(self, scans_ns: list[int]) -> list[tuple[int, Float64]]:
        """Return the poses on the clock of some scans."""
        if not self.stamps_ns:
            self.stamps_for(len(scans_ns))
            return list(zip(scans_ns, self.poses, strict=True))
        stamps_ns = [_snapped(stamp_ns, scans_ns) for stamp_ns in self.stamps_ns]
        if stamps_ns[0] > scans_ns[-1] or stamps_ns[-1] < scans_ns[0]:
            raise UniflowError(
                f"{self.path} covers {stamps_ns[0] / 1e9:.3f} to {stamps_ns[-1] / 1e9:.3f} s, but the scans "
                f"{scans_ns[0] / 1e9:.3f} to {scans_ns[-1] / 1e9:.3f} s: put both on one clock"
            )
        return list(zip(stamps_ns, self.poses, strict=True))


def interpolated(odometry: list[tuple[int, Float64]], stamps_ns: list[int]) -> Float64:
    """Return the (N, 4, 4) poses at some stamps, as TF would give them. Beyond its ends, they stand still."""
    known_ns, rows = np.unique([stamp_ns for stamp_ns, _ in odometry], return_index=True)
    known = np.array([odometry[row][1] for row in rows])
    poses = np.tile(known[0], (len(stamps_ns), 1, 1))
    if len(known) > 1:
        numbers = np.arange(len(known))
        places = np.interp(np.array(stamps_ns) - known_ns[0], known_ns - known_ns[0], numbers)
        poses[:, :3, :3] = Slerp(numbers, Rotation.from_matrix(known[:, :3, :3]))(places).as_matrix()
        poses[:, :3, 3] = np.column_stack([np.interp(places, numbers, axis) for axis in known[:, :3, 3].T])
    return poses


def read_trajectory(path: Path, calibration: Path | None, scans: int) -> Trajectory:
    """Read a pose file. KITTI's own are a camera's, and the `Tr` of its calib.txt leads from the LiDAR to that."""
    if not path.is_file():
        raise UniflowError(f"{path} is not a file: give --poses a KITTI or TUM pose file")
    poses, stamps_ns = _read_poses(path)
    name = f"{path}"
    if any(stamps_ns == [(first + number) * SECOND_NS for number in range(scans)] for first in (0, 1)):
        # As KISS-ICP's do, for a folder.
        stamps_ns = []
        name = f"{path}, whose times count the scans"
    travel_m = abs(np.einsum("nji,nj->ni", poses[:-1, :3, :3], np.diff(poses[:, :3, 3], axis=0)).sum(0))
    is_along_z = travel_m[2] > max(2 * np.hypot(*travel_m[:2]), _LEAST_TRAVEL_M)
    is_across_z = np.hypot(*travel_m[:2]) > max(2 * travel_m[2], _LEAST_TRAVEL_M)
    posed_from_lidar = _read_mount(calibration) if calibration else None
    if posed_from_lidar is None and is_along_z:
        raise UniflowError(
            f"the poses in {path} travel along their own z, as a camera's do: put a calib.txt with KITTI's line `Tr` "
            "beside the scans, or for a LiDAR's poses one with the line `Tr: 1 0 0 0 0 1 0 0 0 0 1 0`"
        )
    if posed_from_lidar is None or (is_across_z and abs(posed_from_lidar[2, 2]) < 0.5):  # No camera travels so.
        return Trajectory(path, poses, stamps_ns, f"the LiDAR's, from {name}")
    poses = invert(posed_from_lidar) @ poses @ posed_from_lidar
    return Trajectory(path, poses, stamps_ns, f"from {name}, moved to the LiDAR by {calibration}")


def _read_poses(path: Path) -> tuple[Float64, list[int]]:
    rows = [(number, _words(line)) for number, line in text_rows(path)]
    if not rows:
        raise UniflowError(f"{path} is empty: give --poses a KITTI or TUM pose file")
    poses = []
    stamps_ns = list[int]()
    for number, words in rows:
        try:
            if len(words) != len(rows[0][1]):
                raise ValueError(f"it has {len(words)} values, and the first has {len(rows[0][1])}")
            if len(words) == _TUM_VALUES:
                stamps_ns.append(parse_stamp(words[0]))
                if stamps_ns[-1] < max(stamps_ns[-2:]):
                    raise ValueError("its time is before the last")
            poses.append(_pose(words))
        except ValueError as error:
            raise UniflowError(
                f"line {number} of {path} is no pose ({brief(error)}): "
                "give KITTI's 12 values of a 3 x 4 matrix, or TUM's `seconds x y z qx qy qz qw`"
            ) from None
    return np.array(poses), stamps_ns


def _read_mount(path: Path) -> Float64 | None:
    for number, line in text_rows(path):
        key, *words = _words(line.replace(":", " ")) or [""]
        if key.lower() == "tr":
            try:
                return _matrix(_numbers(words))
            except ValueError as error:
                raise UniflowError(f"line {number} of {path} is no pose ({brief(error)}): give Tr 12 values") from None
    return None


def _words(line: str) -> list[str]:
    return re.findall(r"[^\s,;]+", line)


def _numbers(words: list[str]) -> Float64:
    values = np.array([float(word) for word in words])
    if not (abs(values) < 1e12).all():
        raise ValueError("a value is not finite, or too large")
    return values


def _pose(words: list[str]) -> Float64:
    if len(words) != _TUM_VALUES:
        return _matrix(_numbers(words))
    translation, quaternion = np.split(_numbers(words[1:]), [3])
    if abs(np.linalg.norm(quaternion) - 1) > 0.05:
        raise ValueError("its last four values are no unit quaternion")
    return make_pose(translation, quaternion)


def _matrix(values: Float64) -> Float64:
    if len(values) not in (12, 16):
        raise ValueError(f"it has {len(values)} values")
    pose = np.eye(4)
    pose.flat[: len(values)] = values
    rotation = pose[:3, :3]
    if abs(rotation @ rotation.T - np.eye(3)).max() > 0.02 or np.linalg.det(rotation) < 0 or pose[3, :3].any():
        raise ValueError("its matrix is not rigid")
    return pose


def _snapped(stamp_ns: int, scans_ns: list[int]) -> int:
    at = bisect.bisect_left(scans_ns, stamp_ns - _ROUNDING_NS)
    return scans_ns[at] if at < len(scans_ns) and scans_ns[at] <= stamp_ns + _ROUNDING_NS else stamp_ns
