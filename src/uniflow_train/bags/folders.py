"""A folder of PCD, PLY or .bin files, as one LiDAR's scans."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from uniflow_core.common.errors import UniflowError
from uniflow_core.io.cloud import Cloud
from uniflow_train.bags.bag_files import is_bag_folder
from uniflow_train.bags.scans.pcd import read_pcd
from uniflow_train.bags.scans.ply import read_ply
from uniflow_train.bags.scans.poses import read_trajectory
from uniflow_train.bags.scans.raw import checked_width, read_bin
from uniflow_train.bags.scans.stamps import counted_stamps, listed_stamps, named_stamps, numbers_in
from uniflow_train.bags.writer import LIDAR_FRAME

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
        raise UniflowError(
            f"{scans[0].parent} holds both {scans[0].name} and {others[0][0].name}: "
            "keep one LiDAR's scans in it, with names that differ only in their numbers"
        )
    if strays := [path.name for series in others for path in series]:
        names = ", ".join(strays[:3]) + (f" and {len(strays) - 3} more" if len(strays) > 3 else "")
        warn(f"left out {names}, as the scans have names such as {scans[0].name}")
    return scans


class Folder:
    """Scans in the order of time, in the frame `lidar`, with their odometry if it is given."""

    def __init__(self, files: list[Path], options: FolderOptions) -> None:
        self._has_warned = False
        named_ns = named_stamps(files)
        keys = [[each] for each in named_ns] if named_ns else map(numbers_in, files)
        self.files = [path for _, path in sorted(zip(keys, files, strict=True))]
        if options.bin_floats and files[0].suffix.lower() != ".bin":
            raise UniflowError(f"{files[0]} is not a .bin file: leave out --bin-floats")
        self._width = checked_width(self.files, options.bin_floats) if files[0].suffix.lower() == ".bin" else 0
        trajectory = read_trajectory(options.poses, self._beside("calib.txt")) if options.poses else None

        listed = next(filter(None, map(self._beside, _TIME_FILES)), None)
        if listed and not options.rate_hz:
            self.stamps_ns, origin = listed_stamps(listed, len(files)), f"from {listed}"
        elif named_ns and not options.rate_hz:
            self.stamps_ns, origin = sorted(named_ns), "from the files' names"
        elif trajectory and trajectory.stamps_ns:
            if options.rate_hz:
                raise UniflowError(f"{options.poses} has times of its own: leave out --rate")
            self.stamps_ns, origin = trajectory.stamps_for(len(files)), f"from {options.poses}"
        else:
            self.stamps_ns, origin = counted_stamps(self.files, options.rate_hz)
        self.odometry = trajectory.stamped(self.stamps_ns) if trajectory else []
        self.choices = [f"stamps: {origin}", *([f"poses: {trajectory.origin}"] if trajectory else [])]

    def cloud(self, index: int, warn: Callable[[str], None]) -> Cloud:
        """Read one file. `warn` hears of the first that has malformed rows."""
        path = self.files[index]

        def warn_of_rows(line: str) -> None:
            if not self._has_warned:
                warn(f"{path} is malformed, and later scans may be: {line}")
            self._has_warned = True

        if self._width:
            columns, height = read_bin(path, self._width), 1
        elif path.suffix.lower() == ".pcd":
            columns, height = read_pcd(path, warn_of_rows)
        else:
            columns, height = read_ply(path, warn_of_rows), 1
        if not {*"xyz"} <= {name.lower() for name in columns}:
            raise UniflowError(f"the fields are {', '.join(columns) or 'none'}: save the scan with x, y and z")
        # Humble's and Jazzy's PointField has no 64-bit integers.
        columns = {name: each.astype(float) if each.itemsize == 8 else each for name, each in columns.items()}
        return Cloud.from_columns(self.stamps_ns[index], LIDAR_FRAME, columns, height)

    def _beside(self, name: str) -> Path | None:
        """Return a file in the scans' folder or the one above it, in any letter case."""
        folder = self.files[0].parent
        places = (folder, folder.parent if folder.name not in ("", "..") else folder / "..")
        return next((each for place in places for each in place.glob("*.[tT]*") if each.name.lower() == name), None)
