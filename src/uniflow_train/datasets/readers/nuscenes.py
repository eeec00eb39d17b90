"""nuScenes."""

from functools import partial

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.ops.se3 import transform
from uniflow_train.datasets.labeller import BoxRule
from uniflow_train.datasets.readers import common
from uniflow_train.datasets.readers.token_tables import (
    CATEGORIES,
    Annotations,
    Release,
    Scan,
    SceneTables,
    read_split,
)
from uniflow_train.datasets.sources import Dataset, Paper, Pending, Request, SourceScene, Split
from uniflow_train.stores.records import SourceSweep

_CHANNEL = "LIDAR_TOP"
_BODY_M = (0.865, 2.042)  # Half the car's extent in the sensor's frame, whose y is forward.

# The official validation scenes, by number. They are here because the devkit cannot be installed beside NumPy 2.
_VAL_SPANS = (
    (3, 3), (12, 18), (35, 36), (38, 39), (92, 110), (221, 221), (268, 278), (329, 332), (344, 346), (519, 524),
    (552, 565), (625, 627), (629, 630), (632, 638), (770, 771), (775, 775), (777, 778), (780, 784), (794, 800),
    (802, 802), (904, 917), (919, 931), (962, 963), (966, 969), (971, 972), (1059, 1073),
)  # fmt: skip
_VAL = {f"scene-{number:04d}" for first, last in _VAL_SPANS for number in range(first, last + 1)}
_MINI_VAL = {"scene-0103", "scene-0916"}


def is_held_out(scene: str, is_mini: bool) -> bool:
    """Say whether a scene is in the official validation split."""
    return scene in (_MINI_VAL if is_mini else _VAL)


def find(request: Request) -> Split:
    """Read the tables under the dataset's top folder, or in one version's."""
    name, scenes = read_split(request, Release("nuScenes", [_CHANNEL], CATEGORIES, is_held_out))
    return Split(name, [SourceScene(tables.name, partial(_open, tables)) for tables in scenes])


def _open(tables: SceneTables) -> list[Pending]:
    read = partial(_sweep, tables, Annotations(tables))
    return [Pending(partial(read, scan), scan.keyframe_us is not None) for scan in tables.channel(_CHANNEL)]


def _sweep(tables: SceneTables, annotations: Annotations, scan: Scan) -> SourceSweep:
    (pose, mount) = scan.poses()
    path = tables.root / scan.filename
    with common.reading(path):
        points = np.frombuffer(path.read_bytes(), "<f4").reshape(-1, 5)
        if not len(points):
            raise ValueError("it is empty")
    points = points[(np.abs(points[:, :2]) >= _BODY_M).any(axis=1)]
    return SourceSweep(
        1000 * scan.stamp_us,
        transform(mount, np.ascontiguousarray(points[:, :3])),
        pose,
        boxes=annotations.boxes(scan, pose),
        intensity=points[:, 3],
        beam_id=points[:, 4].astype(np.uint8),  # Its rings already ascend.
        frame_from_sensor=mount[None],
    )


def _grow(size_m: Float64, _: float) -> Float64:
    return 1.1 * size_m


DATASET = Dataset(
    "nuScenes", find, BoxRule(_grow, min_points=6, faster_wins=True), Paper("sensor", linefit_m=(1.85, 80)), rate_hz=20
)
