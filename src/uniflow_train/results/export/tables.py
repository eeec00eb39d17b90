"""The text files beside the sweeps: their times, poses and objects."""

import csv
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.errors import printable
from uniflow_core.common.types import OBJECT
from uniflow_core.ops.se3 import quaternion_of
from uniflow_core.tracking.objects import CENTRE, VELOCITY, vectors
from uniflow_train.recordings.flow_bag import FlowSweep

TIMES, KITTI_POSES, TUM_POSES, OBJECTS = CONTENTS = ("times.txt", "poses.txt", "poses_tum.txt", "objects.csv")

_FIELDS = ["id", *(name for name in OBJECT.names or () if name != "id")]
_HEADER = ["sweep", "stamp_ns", "frame_id", *_FIELDS, *(f"odom_{name}" for name in CENTRE + VELOCITY)]


class Tables:
    """Writes each sweep's lines as it comes."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._files = {
            name: stack.enter_context((folder / name).open("w", encoding="utf-8", newline="")) for name in CONTENTS
        }
        self._objects = csv.writer(self._files[OBJECTS])
        self._objects.writerow(_HEADER)
        self.sweeps = self.without_pose = self.without_objects = 0

    def add(self, sweep: FlowSweep) -> None:
        """Take the next sweep."""
        self.sweeps += 1
        seconds = "{}.{:09}".format(*divmod(sweep.cloud.stamp_ns, 10**9))
        print(seconds, file=self._files[TIMES])
        if (pose := sweep.flow.odom_from_lidar) is None:
            self.without_pose += 1
            print(*["nan"] * 12, file=self._files[KITTI_POSES])  # KITTI's format has a line for every scan.
        else:
            print(*pose[:3].ravel().tolist(), file=self._files[KITTI_POSES])
            print(seconds, *pose[:3, 3].tolist(), *quaternion_of(pose).tolist(), file=self._files[TUM_POSES])
        if sweep.flow.objects is None:
            self.without_objects += 1
        else:
            self._objects.writerows(_object_rows(sweep, sweep.flow.objects))


def _object_rows(sweep: FlowSweep, objects: Array) -> Iterable[list[object]]:
    pose = sweep.flow.odom_from_lidar
    in_odom = np.full((len(objects), 6), "", object)
    if pose is not None:
        centres, velocities = (vectors(objects, names) @ pose[:3, :3].T for names in (CENTRE, VELOCITY))
        in_odom[:] = np.hstack([centres + pose[:3, 3], velocities]).round(4)
    start = [sweep.number, sweep.cloud.stamp_ns, as_text(sweep.cloud.frame_id)]
    return ([*start, *(str(own[name]) for name in _FIELDS), *rest] for own, rest in zip(objects, in_odom, strict=True))


def as_text(name: str) -> str:
    """Return a name as a cell. A spreadsheet would run one that starts as a formula does."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
