"""Reading the unified store: a folder of HDF5 scenes in OpenSceneFlow's layout. See docs/reference/formats.md."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.errors import UniflowError, brief
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import Flow, State
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.preprocess.ground import ground_mask
from uniflow_train.stores.records import FlowLabels

FORMAT_VERSION = 1
CONTENTS = ("*.h5", "index_*.pkl")
FOREIGN = "OpenSceneFlow"
"""The source of a scene that another project wrote."""

_PER_POINT = ("lidar", "flow", "flow_is_valid", "flow_category_indices", "flow_instance_id", "ground_mask")
# Its converters differ, and none says which unit it uses. The last takes sweeps that are only numbered to be at 10 Hz.
_FOREIGN_UNITS_NS = (1, 1000, 100, 10**6, 10**8)


class DamagedSceneError(UniflowError):
    """A scene's own bytes are at fault, so writing it again is the remedy."""


def find_scenes(folder: Path) -> list[Path]:
    """Return a folder's scene files in order, without the hidden twins that macOS leaves on other disks."""
    return sorted(folder.glob("[!.]*.h5"))


def scene_paths(store: Path) -> list[Path]:
    """Return a store's scene files, of which there must be some. One scene serves as a store."""
    if store.is_file():
        return [store]
    if paths := find_scenes(store):
        return paths
    if inner := sorted({path.parent.name for path in store.glob("*/*.h5")}):
        raise UniflowError(f"the store {store} holds no .h5 scenes: give one of its folders ({', '.join(inner)})")
    cause = "holds no .h5 scenes" if store.exists() else "does not exist"
    raise UniflowError(f"the store {store} {cause}: check the path, or make one with `convert` or `simulate`")


class Scene:
    """One open scene file, ours or OpenSceneFlow's. Sweeps are numbered from 0 in time order."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.stem
        with self._reading("the scene"):
            self._file = h5py.File(path, "r")
            self.attributes: dict[str, Any] = dict(self._file.attrs)
            self.keys: list[str] = sorted((name for name in self._file if name.isdecimal()), key=int)
            """The sweeps' names in the file."""
        if (version := self.attributes.get("format_version", 0)) > FORMAT_VERSION:
            self._file.close()
            raise UniflowError(f"{path} has store format {version}, newer than {FORMAT_VERSION}: upgrade uniflow_ros")
        if not self.keys:
            self._file.close()
            raise DamagedSceneError(
                f"{path} has no sweeps, which are groups named by their stamps: give a store's scene"
            )
        self.is_foreign = not version
        self.is_as_published = self.is_foreign or self.attributes.get("profile") == "paper"
        """Whether its origin is where the paper's code has it, so that the paper's networks take it unshifted."""
        self.source = FOREIGN if self.is_foreign else str(self.attributes.get("source", "unknown"))
        self.labelled_by = str(self.attributes.get("labelled_by", ""))
        """The weights whose estimate its labels are, if it is model-labelled; else empty."""
        stamps = [int(key) for key in self.keys]
        unit_ns = _unit_ns(stamps) if self.is_foreign else 1
        self.stamps_ns = [stamp * unit_ns for stamp in stamps]

    def __enter__(self) -> "Scene":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self.keys)

    def has(self, index: int, name: str) -> bool:
        """Say whether a sweep has one of the layout's datasets."""
        key = f"{self.keys[index]}/{name}"
        with self._reading(f"{key} in"):
            return key in self._file

    def column(self, index: int, name: str) -> Any:
        """Return one of the layout's datasets, or None if the sweep lacks it."""
        return self._read(index, name) if self.has(index, name) else None

    def shapes(self, index: int) -> dict[str, tuple[int, ...]]:
        """Return the shape of each of a sweep's datasets, including those that other programs have added."""
        with self._reading("the scene"):
            sweep = self._file[self.keys[index]]
            return {name: item.shape for name in sweep if isinstance(item := sweep[name], h5py.Dataset)}

    def _read(self, index: int, name: str) -> Any:
        key = f"{self.keys[index]}/{name}"
        with self._reading(f"{key} in"):
            return self._file[key][()]

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        """h5py raises several kinds of error for one cause, and only their text always has the system's number."""
        try:
            yield
        except (OSError, RuntimeError, KeyError) as error:
            start = f"cannot read {part} {self.path}"
            match = re.search(r"errno = (\d+)", str(error))
            if number := int(match[1]) if match else getattr(error, "errno", None):
                remedy = "check its permissions, its path and its disk, and that no program is writing it"
                raise UniflowError(f"{start} ({os.strerror(number)}): {remedy}") from None
            if "signature not found" in str(error) and self.path.suffix.lower() != ".h5":
                raise UniflowError(f"{self.path} is no HDF5 file: give a store, or one of its .h5 scenes") from None
            raise DamagedSceneError(f"{start} ({brief(error)}): write the scene again") from None

    def is_labelled(self, index: int) -> bool:
        """Say whether the sweep has flow, and a next sweep that the flow leads to."""
        return index + 1 < len(self) and self.has(index, "flow")

    def labelled(self) -> list[int]:
        """Return the labelled sweeps' numbers."""
        return [index for index in range(len(self)) if self.is_labelled(index)]

    def xyz(self, index: int) -> Float32:
        """Return the sweep's (N, 3) points in its z-up frame."""
        return np.ascontiguousarray(self._read(index, "lidar")[:, :3], np.float32)

    def pose(self, index: int) -> Float64:
        """Return `world_from_vehicle`."""
        return np.asarray(self._read(index, "pose"), np.float64)

    def next_from_this(self, index: int) -> Float64:
        """Return the ego motion until the next sweep. A foreign scene's own is finer than its float32 poses."""
        if self.is_foreign and self.has(index, "ego_motion"):
            return np.asarray(self._read(index, "ego_motion"), np.float64)
        return invert(self.pose(index + 1)) @ self.pose(index)

    def ground(self, index: int) -> Bool:
        """Return which points are ground."""
        stored = self.column(index, "ground_mask")
        return ground_mask(self.xyz(index)) if stored is None else np.asarray(stored, bool).reshape(-1)

    def eval_mask(self, index: int) -> Bool | None:
        """Return which points a leaderboard scores, if it scores this sweep."""
        stored = self.column(index, "eval_mask")
        return None if stored is None else np.asarray(stored, bool).reshape(-1)

    def intensity(self, index: int) -> Array | None:
        """Return each point's intensity in its source's units. OpenSceneFlow keeps it beside x, y and z."""
        stored = self.column(index, "intensity")
        if stored is None and (points := self._read(index, "lidar")).shape[1] > 3:
            return points[:, 3]
        return stored

    def beam_id(self, index: int) -> Array | None:
        """Return each point's beam, if the source had them."""
        return self.column(index, "beam_id")

    def labels(self, index: int) -> FlowLabels:
        """Return a labelled sweep's labels."""
        category = self._read(index, "flow_category_indices")
        track_id = self.column(index, "flow_instance_id")
        labels = FlowLabels(
            np.asarray(self._read(index, "flow"), np.float32),
            np.asarray(self._read(index, "flow_is_valid"), bool),
            category.astype(np.uint8),
            np.zeros(len(category), np.int16) if track_id is None else track_id,
        )
        self._check_lengths(index)
        return labels

    def _check_lengths(self, index: int) -> None:
        with self._reading("the scene"):
            sweep = self._file[self.keys[index]]
            shapes = {name: sweep[name].shape for name in _PER_POINT if name in sweep}
        for name, shape in shapes.items():
            if shape[:1] != shapes.get("lidar", shape)[:1] or (name == "flow" and shape[1:] != (3,)):
                raise UniflowError(
                    f"{self.keys[index]}/{name} in {self.path} has shape {shape}, and its lidar {shapes.get('lidar')}: "
                    "write the scene again, with a row for each point"
                )

    @property
    def rate_hz(self) -> float:
        """The median number of sweeps a second, given two or more."""
        return float(self.attributes.get("rate_hz") or 1e9 / np.median(np.diff(self.stamps_ns)))

    def interval_s(self, index: int) -> float:
        """Return the time from this sweep to the next."""
        return (self.stamps_ns[index + 1] - self.stamps_ns[index]) / 1e9

    def flow_m(self, index: int, xyz: Float32, total_flow_m: Float32) -> Float32:
        """Remove ego motion from some of a sweep's total flow, leaving flow in the sweep's own axes."""
        return transform(invert(self.next_from_this(index)), xyz + total_flow_m) - xyz

    def velocities(self, index: int, xyz: Float32, labels: FlowLabels) -> Float32:
        """Return all of a labelled sweep's points' m/s over ground.

        Where the points are in another frame than the poses, the background seems to drift in a turn. That is removed.
        """
        flow_m = self.flow_m(index, xyz, labels.total_flow_m)
        if self.is_as_published and len(background := np.flatnonzero(labels.category == 0)[::16]):
            flow_m -= np.nanmedian(flow_m[background], axis=0)
        return flow_m / np.float32(self.interval_s(index))

    def true_flow(self, index: int, xyz: Float32) -> Flow:
        """Return a labelled sweep's labels as the node would publish them, given its points."""
        labels = self.labels(index)
        velocities = self.velocities(index, xyz, labels)
        is_moving = np.linalg.norm(velocities, axis=1) >= Settings().moving_speed_m_s
        kinds = (State.NOT_ESTIMATED, State.MOVING, State.GROUND)
        states = np.select([~labels.is_valid, is_moving, self.ground(index)], kinds, State.STATIC).astype(np.uint8)
        velocities[states == State.GROUND] = 0
        velocities[states == State.NOT_ESTIMATED] = np.nan
        return Flow(self.stamps_ns[index], velocities, states)


def _unit_ns(stamps: Sequence[int]) -> int:
    """Return the unit that puts the sweeps between 2 and 50 Hz."""
    interval = np.median(np.diff(stamps)) if len(stamps) > 1 else 0
    return next((unit for unit in _FOREIGN_UNITS_NS if 2e7 <= interval * unit < 6e8), 1)
