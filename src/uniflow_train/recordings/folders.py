"""A folder of PCD, PLY or .bin files, as one LiDAR's scans."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.io.cloud import Cloud
from uniflow_train.recordings.bag_files import is_bag_folder
from uniflow_train.recordings.damage import parsing
from uniflow_train.recordings.scans.names import named_stamps, numbers_in, refuse_interleaved, two_series
from uniflow_train.recordings.scans.pcd import read_pcd, read_viewpoint
from uniflow_train.recordings.scans.ply import read_ply
from uniflow_train.recordings.scans.poses import interpolated, read_trajectory
from uniflow_train.recordings.scans.raw import checked_width, read_bin
from uniflow_train.recordings.scans.registered import are_registered, in_lidar_frame
from uniflow_train.recordings.scans.stamps import counted_stamps, listed_stamps
from uniflow_train.recordings.writer import LIDAR_FRAME

_SUFFIXES = (".pcd", ".ply", ".bin")
_PLACES = (".", "data", "velodyne", "velodyne_points/data")  # KITTI's raw drives and odometry sequences.
_TIME_FILES = ("timestamps.txt", "times.txt")


class FolderOptions(NamedTuple):
    """What scan files may not say themselves."""

    rate_hz: float | None = None
    bin_floats: int | None = None
    poses: Path | None = None


def scan_files(folder: Path, warn: Callable[[str], None]) -> list[Path]:
    """Return a folder's longest series of files whose names differ only in numbers; none for anything else."""
    if is_bag_folder(folder):
        return []
    places = [
        [each for each in sorted((folder / name).glob("[!.]*")) if each.suffix.lower() in _SUFFIXES and each.is_file()]
        for name in _PLACES
    ]
    by_pattern = defaultdict(list)
    for path in max(places, key=len):
        by_pattern[re.sub(r"\d+(\.\d+)?", "0", path.name.lower())].append(path)
    scans, *others = sorted(by_pattern.values(), key=len, reverse=True) or [[]]
    if others and 2 * len(others[0]) > len(scans):
        raise two_series(scans[0], others[0][0])
    if strays := [path.name for series in others for path in series]:
        names = ", ".join(strays[:3]) + (f" and {len(strays) - 3} more" if len(strays) > 3 else "")
        warn(f"left out {names}, as the scans have names such as {scans[0].name}")
    return scans


class Folder:
    """Scans in the order of time, in the frame `lidar`, with their odometry if it is given."""

    def __init__(self, files: list[Path], options: FolderOptions) -> None:
        self._has_warned = False
        named_ns = named_stamps(files)
        keys = zip(named_ns or [0] * len(files), map(numbers_in, files), files, strict=True)
        self.files = [path for *_, path in sorted(keys)]
        if named_ns:
            refuse_interleaved(self.files)
        if options.bin_floats and files[0].suffix.lower() != ".bin":
            raise UniflowError(f"{files[0]} is not a .bin file: leave out --bin-floats")
        self._width = checked_width(self.files, options.bin_floats) if files[0].suffix.lower() == ".bin" else 0
        trajectory = read_trajectory(options.poses, self._beside("calib.txt"), len(files)) if options.poses else None

        listed = next(filter(None, map(self._beside, _TIME_FILES)), None)
        if listed and not options.rate_hz:
            self.stamps_ns = listed_stamps(listed, len(files))
            origin = f"from {listed}"
        elif named_ns and not options.rate_hz:
            self.stamps_ns = sorted(named_ns)
            origin = "from the files' names"
        elif trajectory and trajectory.stamps_ns:
            if options.rate_hz:
                raise UniflowError(f"{options.poses} has times of its own: leave out --rate")
            self.stamps_ns = trajectory.stamps_for(len(files))
            origin = f"from {options.poses}"
        else:
            self.stamps_ns, origin = counted_stamps(self.files, options.rate_hz)
        self.odometry = trajectory.stamped(self.stamps_ns) if trajectory else []
        self.choices = [f"stamps: {origin}", *([f"poses: {trajectory.origin}"] if trajectory else [])]
        self._world_from_lidar: Float64 | None = None
        """Each scan's, if they were saved in the world's frame."""
        self._find_registration()

    def cloud(self, index: int, warn: Callable[[str], None]) -> Cloud:
        """Read one file. `warn` hears of the first that has malformed rows."""
        path = self.files[index]

        def warn_of_rows(line: str) -> None:
            if not self._has_warned:
                warn(f"{path} is malformed, and later scans may be: {line}")
            self._has_warned = True

        columns, height = read_scan(path, warn_of_rows, self._width)
        if self._world_from_lidar is not None:
            moved = in_lidar_frame(xyz_of(columns), self._world_from_lidar[index])
            columns.update(zip(_axes_of(columns), moved.T, strict=True))
        # Humble's and Jazzy's PointField has no 64-bit integers.
        columns = {name: each.astype(float) if each.itemsize == 8 else each for name, each in columns.items()}
        return Cloud.from_columns(self.stamps_ns[index], LIDAR_FRAME, columns, height)

    def _find_registration(self) -> None:
        """Scans in the world's frame have their poses in the given file, or else in their own VIEWPOINT."""
        if not (odometry := self.odometry or self._viewpoints()):
            return
        poses = interpolated(odometry, self.stamps_ns)
        if are_registered(self._saved_xyz, poses):
            self.choices += ["poses: from each file's VIEWPOINT"] * (not self.odometry)
            self.choices.append("points: moved back to the LiDAR's frame, because they were saved in the world's")
            self.odometry = odometry
            self._world_from_lidar = poses

    def _viewpoints(self) -> list[tuple[int, Float64]]:
        poses = map(read_viewpoint, self.files) if self.files[0].suffix.lower() == ".pcd" else ()
        return [(stamp_ns, pose) for stamp_ns, pose in zip(self.stamps_ns, poses, strict=False) if pose is not None]

    def _saved_xyz(self, index: int) -> Float64:
        try:
            return xyz_of(read_scan(self.files[index], lambda _: None, self._width)[0])
        except UniflowError:  # It is reported when its turn comes.
            return np.empty((0, 3))

    def _beside(self, name: str) -> Path | None:
        """Return a file in the scans' folder or the one above it, in any letter case."""
        folder = self.files[0].parent
        places = (folder, folder.parent if folder.name not in ("", "..") else folder / "..")
        return next((each for place in places for each in place.glob("*.[tT]*") if each.name.lower() == name), None)


def read_scan(path: Path, warn: Callable[[str], None], bin_floats: int = 0) -> tuple[dict[str, Array], int]:
    """Return a file's fields, among them x, y and z, and its height. Most errors leave it to the caller to name it."""
    with parsing(path, "copy or save it again"):
        if path.suffix.lower() == ".pcd":
            columns, height = read_pcd(path, warn)
        else:
            columns = read_bin(path, bin_floats) if bin_floats else read_ply(path, warn)
            height = 1
    if not all(_axes_of(columns)):
        raise UniflowError(f"the fields are {', '.join(columns) or 'none'}: save the scan with x, y and z")
    return columns, height


def _axes_of(columns: dict[str, Array]) -> list[str]:
    """Return the names of x, y and z, in any letter case. One that is missing is empty."""
    return [next((name for name in columns if name.lower() == axis), "") for axis in "xyz"]


def xyz_of(columns: dict[str, Array]) -> Float64:
    """Of a field with several elements, the first counts."""
    axes = [columns[name] for name in _axes_of(columns)]
    with np.errstate(invalid="ignore"):
        return np.column_stack([(axis if axis.ndim == 1 else axis[:, 0]).astype(np.float64) for axis in axes])
