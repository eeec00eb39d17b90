"""What the baselines share: they take two cropped clouds, and give the first one's flow."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from uniflow_core.common.arrays import Float32, Float64
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.flow_model import Forecast, Motion
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.preprocess.prepared import InputSpec, PreparedSweep, Window

SEED = 0  # Of every pair's random draws, so that its flow does not depend on what ran before.
_REACH_M, _HALF_HEIGHT_M = 51.2, 3.0
_ORIGIN_HEIGHT_M = 2.0  # Above the road, as on the roofs of the datasets that the methods were made for.


class PairMethod(ABC):
    """A `FlowModel` that lays the newest sweep on the one before, and remembers nothing.

    The methods do not care which way time runs, so none need be a sweep late.
    """

    has_classes = has_confidence = False
    summary: ClassVar[str]
    why_not_live: ClassVar[str]

    def __init__(self, settings: EstimatorSettings) -> None:
        reach_m = settings.range_m or _REACH_M
        self._half_box_m = np.array([reach_m, reach_m, _HALF_HEIGHT_M], np.float32)
        self.spec = InputSpec(range_m=reach_m * 2**0.5, downsample=False)

    @abstractmethod
    def flow_m(self, source: Float32, target: Float32) -> Float32:
        """Return the (N, 3) flow that lays N points on others. Both are in one frame, and neither is empty."""

    def estimate(self, window: Window, forecast: Forecast) -> Motion:
        """Crop each sweep in its own frame, and work in the other sweep's."""
        sweep, other = window[:2]
        own, others = (transform(_lift(each), each.xyz) for each in (sweep, other))
        is_own, is_other = ((abs(xyz) <= self._half_box_m).all(axis=1) for xyz in (own, others))
        velocity = np.full_like(sweep.xyz, np.nan)
        if is_own.any() and is_other.any():
            other_from_level = _lift(other) @ invert(other.odom_from_level) @ sweep.odom_from_level
            flow_m = self.flow_m(transform(other_from_level, sweep.xyz[is_own]), others[is_other])
            velocity[is_own] = flow_m @ other_from_level[:3, :3] * (1e9 / (other.stamp_ns - sweep.stamp_ns))
        return Motion(velocity)


def _lift(sweep: PreparedSweep) -> Float64:
    pose = np.eye(4)
    pose[2, 3] = sweep.ground.origin_height_m() - _ORIGIN_HEIGHT_M
    return pose
