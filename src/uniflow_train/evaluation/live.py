"""A model on a store's sweeps as the node runs it: forwards in time, through the whole pipeline."""

from pathlib import Path

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import Flow, Sweep, SweepSource
from uniflow_core.ops.se3 import make_pose
from uniflow_core.pipeline.pipeline import Pipeline
from uniflow_train.evaluation.predictors import Estimate
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation

_GAP_INTERVALS = 1.5  # At a low rate, the usual interval must not count as a gap.


class LivePredictor:
    """A `Predictor` that plays each scene from its start, so that the tracker also sees the sweeps that are not scored.

    It plays each sweep once if they are asked for in order.
    """

    def __init__(self, settings: EstimatorSettings) -> None:
        self._settings, self._players = settings, [_Player(settings)]

    def __call__(self, scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
        # Showing every n-th sweep makes n interleaved recordings of a scene.
        self._players += [_Player(self._settings) for _ in range(len(self._players), stride)]
        flow = self._players[index % stride].play_to(scene, index, stride, variation)
        rows, flow_m = variation.rows(scene, index, count), np.zeros((count, 3), np.float32)
        flow_m[rows] = np.nan_to_num(flow.velocities, posinf=np.inf, neginf=-np.inf) * scene.interval_s(index)
        if flow.classes is None:
            return Estimate(flow_m)
        classes = np.zeros(count, np.uint8)
        classes[rows] = flow.classes
        return Estimate(flow_m, classes)


class _Player:
    def __init__(self, settings: EstimatorSettings) -> None:
        self._settings, self._pipeline = settings, Pipeline(settings)
        self._path: Path | None = None
        self._next = 0

    def play_to(self, scene: Scene, index: int, stride: int, variation: Variation) -> Flow:
        last = index + stride * self._pipeline.model.spec.is_late
        if scene.path != self._path or last < self._next:
            max_gap_s = max(self._settings.max_gap_s, _GAP_INTERVALS * stride / scene.rate_hz)
            self._pipeline.retune(self._settings.model_copy(update={"max_gap_s": max_gap_s}))
            self._pipeline.reset()
            self._path, self._next = scene.path, index % stride
        for number in range(self._next, last + 1, stride):
            flow = self._pipeline.step([SweepSource(_sweep(scene, number, variation))]).flow
        self._next = last + stride
        assert flow is not None
        return flow


def _sweep(scene: Scene, index: int, variation: Variation) -> Sweep:
    """As `export-bag` writes it: one cloud in the vehicle's axes, seen from the first LiDAR."""
    mounts = None if scene.is_foreign else scene.column(0, "lidar_center")
    sensor_m: Array = np.zeros(3, np.float32) if mounts is None else mounts[0, :3, 3].astype(np.float32)
    xyz, base_from_lidar = scene.xyz(index), make_pose(sensor_m, (0, 0, 0, 1))
    odom_from_lidar = make_pose(-scene.pose(0)[:3, 3], (0, 0, 0, 1)) @ scene.pose(index) @ base_from_lidar
    shown = xyz[variation.rows(scene, index, len(xyz))] - sensor_m
    return Sweep(shown, scene.stamps_ns[index], odom_from_lidar, base_from_lidar)
