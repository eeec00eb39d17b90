"""The text files beside the sweeps: their times, poses and objects."""

import csv
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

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
    """Writes each sweep's lines as it comes. A file that would say nothing is not made."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder = folder
        self._stack = stack
        self._files: dict[str, TextIO] = {}
        self.sweeps = self.without_pose = self.without_objects = 0

    def add(self, sweep: FlowSweep) -> None:
        """Take the next sweep."""
        seconds = "{}.{:09}".format(*divmod(sweep.cloud.stamp_ns, 10**9))
        print(seconds, file=self._file(TIMES))
        self._add_pose(seconds, sweep)
        if sweep.flow.objects is None:
            self.without_objects += 1
        else:
            self._objects.writerows(_object_rows(sweep, sweep.flow.objects))
        self.sweeps += 1

    def _add_pose(self, seconds: str, sweep: FlowSweep) -> None:
        """KITTI's format has a line for every scan, so an unknown pose needs one too."""
        pose = sweep.flow.odom_from_lidar
        unknown = " ".join(["nan"] * 12) + "\n"
        if pose is None:
            self.without_pose += 1
            if KITTI_POSES in self._files:
                self._file(KITTI_POSES).write(unknown)
            return
        if KITTI_POSES not in self._files:
            self._file(KITTI_POSES).write(unknown * self.without_pose)
        print(*pose[:3].ravel().tolist(), file=self._file(KITTI_POSES))
        print(seconds, *pose[:3, 3].tolist(), *quaternion_of(pose).tolist(), file=self._file(TUM_POSES))

    @cached_property
    def _objects(self) -> Any:
        writer = csv.writer(self._file(OBJECTS))
        writer.writerow(_HEADER)
        return writer

    def _file(self, name: str) -> TextIO:
        if name not in self._files:
            self._files[name] = self._stack.enter_context((self._folder / name).open("w", encoding="utf-8", newline=""))
        return self._files[name]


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
