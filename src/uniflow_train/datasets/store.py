"""The unified store: a folder of HDF5 scenes in OpenSceneFlow's layout. See docs/formats.md."""

import pickle
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Any

import h5py
import numpy as np

from uniflow_core.arrays import Array, Bool, Float32, Float64
from uniflow_core.errors import UniflowError
from uniflow_core.ground import ground_mask
from uniflow_core.poses import invert, transform
from uniflow_train.datasets.records import FlowLabels, SourceSweep

FORMAT_VERSION = 1
CONTENTS = ("*.h5", "index_*.pkl")


def write_scene(path: Path, sweeps: Iterable[SourceSweep], source: str) -> None:
    """Write consecutive sweeps as one scene, with the node's own ground mask."""
    with h5py.File(path, "w-") as file:
        file.attrs.update(format_version=FORMAT_VERSION, source=source, frame="vehicle")
        previous: SourceSweep | None = None
        for sweep in sweeps:
            group = file.create_group(str(sweep.stamp_ns))
            for name, values in _columns(sweep).items():
                if values is not None:
                    group[name] = values
            if previous is not None:
                next_from_this = invert(sweep.world_from_frame) @ previous.world_from_frame
                file[str(previous.stamp_ns)]["ego_motion"] = next_from_this.astype(np.float32)
            previous = sweep


def _columns(sweep: SourceSweep) -> dict[str, Array | None]:
    columns: dict[str, Array | None] = {
        "lidar": sweep.xyz,
        "pose": sweep.world_from_frame,
        "ground_mask": ground_mask(sweep.xyz),
        "intensity": sweep.intensity,
        "beam_id": sweep.beam_id,
        "lidar_id": sweep.sensor_id,
        "point_time": sweep.point_time_s,
    }
    if labels := sweep.labels:
        columns |= {
            "flow": labels.total_flow_m,
            "flow_is_valid": labels.is_valid,
            "flow_category_indices": labels.category,
            "flow_instance_id": labels.track_id.astype(np.int16),
        }
    if boxes := sweep.boxes:
        columns |= {
            "box_pose": boxes.frame_from_box.astype(np.float32),
            "box_size": boxes.size_m,
            "box_category": boxes.category,
            "box_track_id": boxes.track_id.astype(np.int16),
        }
    return columns


def write_index(store: Path) -> None:
    """List every sweep and every labelled sweep, in the files that OpenSceneFlow's tools read."""
    total, labelled = [], []
    for path in scene_paths(store):
        with Scene(path) as scene:
            for index, stamp_ns in enumerate(scene.stamps_ns):
                total.append([path.stem, str(stamp_ns)])
                if scene.is_labelled(index):
                    labelled.append(total[-1])
    (store / "index_total.pkl").write_bytes(pickle.dumps(total, protocol=4))
    (store / "index_flow.pkl").write_bytes(pickle.dumps(labelled, protocol=4))


def scene_paths(store: Path) -> list[Path]:
    """Return a store's scene files in order."""
    paths = sorted(store.glob("*.h5"))
    if not paths:
        cause = "holds no .h5 scenes" if store.exists() else "does not exist"
        raise UniflowError(f"the store {store} {cause}: check the path, or make one with `uniflow_train simulate`")
    return paths


class Scene:
    """One open scene file. Sweeps are numbered from 0 in time order."""

    def __init__(self, path: Path) -> None:
        try:
            self._file = h5py.File(path, "r")
        except OSError as error:
            raise UniflowError(f"cannot open the scene {path} ({error}): check the path, or write it again") from None
        version = self._file.attrs.get("format_version")
        if version != FORMAT_VERSION:
            self._file.close()
            if version is None:
                raise UniflowError(f"{path} has no format version: give a scene that uniflow_train wrote")
            raise UniflowError(f"{path} has store format {version}, newer than {FORMAT_VERSION}: upgrade uniflow_ros")
        self.source = str(self._file.attrs["source"])
        self.stamps_ns = sorted(int(name) for name in self._file)

    def __enter__(self) -> "Scene":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self.stamps_ns)

    def _read(self, index: int, name: str) -> Any:
        return self._file[f"{self.stamps_ns[index]}/{name}"][()]

    def is_labelled(self, index: int) -> bool:
        """Say whether the sweep has flow, and a next sweep that the flow leads to."""
        return index + 1 < len(self) and f"{self.stamps_ns[index]}/flow" in self._file

    def xyz(self, index: int) -> Float32:
        """Return the sweep's (N, 3) points in the vehicle frame."""
        return np.ascontiguousarray(self._read(index, "lidar")[:, :3], np.float32)

    def pose(self, index: int) -> Float64:
        """Return `world_from_vehicle`."""
        return np.asarray(self._read(index, "pose"), np.float64)

    def ground(self, index: int) -> Bool:
        """Return which points are ground."""
        return np.asarray(self._read(index, "ground_mask"), bool)

    def beam_id(self, index: int) -> Array | None:
        """Return each point's beam, if the source had them."""
        return self._read(index, "beam_id") if f"{self.stamps_ns[index]}/beam_id" in self._file else None

    def labels(self, index: int) -> FlowLabels:
        """Return a labelled sweep's labels."""
        names = ("flow", "flow_is_valid", "flow_category_indices", "flow_instance_id")
        return FlowLabels(*(self._read(index, name) for name in names))

    def interval_s(self, index: int) -> float:
        """Return the time from this sweep to the next."""
        return (self.stamps_ns[index + 1] - self.stamps_ns[index]) / 1e9

    def flow_m(self, index: int, xyz: Float32, total_flow_m: Float32) -> Float32:
        """Remove ego motion from some of a sweep's total flow, leaving flow in the sweep's own axes."""
        return transform(invert(self.pose(index)) @ self.pose(index + 1), xyz + total_flow_m) - xyz
