"""Consecutive sweeps in one frame, each with what was estimated for it forwards and backwards in time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.models.flow_model import Motion
from uniflow_core.ops.se3 import invert, rotation_to_z, transform
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking.detections import find_movers
from uniflow_core.tracking.tracker import Tracked

_MIN_INTERVAL_S = 1e-3  # A stamp may be repeated.


class Pass(NamedTuple):
    """What one direction of time found for a sweep's M points. Velocities point forwards in time."""

    velocity: Float32
    """(M, 3), as the model measured it; NaN where it did not."""
    is_moving: Bool
    confidence: Float32
    ids: Array
    """The tracker's; 0 for none."""
    classes: Array | None

    @classmethod
    def of(
        cls, sweep: PreparedSweep, measured: Motion, tracked: Tracked, moving_speed_m_s: float, direction: int
    ) -> "Pass":
        """Take a pipeline's result. `direction` is -1 if that ran backwards."""
        movers = find_movers(sweep, measured, moving_speed_m_s)
        is_moving = np.zeros(len(sweep.xyz), np.bool_)
        confidence = np.ones(len(sweep.xyz), np.float32) if measured.confidence is None else measured.confidence.copy()
        is_moving[movers.rows] = True
        confidence[movers.rows] = movers.confidence
        velocity = measured.velocity * np.float32(direction)
        return cls(velocity, is_moving, confidence, tracked.ids, measured.classes)

    @property
    def is_estimated(self) -> Bool:
        """Which points have a velocity."""
        return np.isfinite(self.velocity[:, 0])


class Chunk:
    """Places are complex numbers, x + iy as seen from above, so that a turn is a product."""

    def __init__(self, sweeps: Sequence[PreparedSweep], forward: Sequence[Pass], backward: Sequence[Pass]) -> None:
        self.sweeps = sweeps
        self.forward = forward
        self.backward = backward
        intervals_s = np.diff([sweep.stamp_ns for sweep in sweeps]) / 1e9
        self.times_s = np.append(0, np.cumsum(np.maximum(intervals_s, _MIN_INTERVAL_S)))
        self.interval_s = max(float(np.median(intervals_s)), _MIN_INTERVAL_S)
        """The median one."""
        self.poses = _upright_poses(sweeps)
        """Each sweep's `chunk_from_level`."""
        self.headings = np.exp(1j * np.arctan2(self.poses[:, 1, 0], self.poses[:, 0, 0]))
        """The turn from each sweep's level frame."""
        self.places_m = [as_complex(transform(pose, sweep.xyz)) for pose, sweep in zip(self.poses, sweeps, strict=True)]
        self.heights_m = [sweep.ground.height_above(sweep.xyz) for sweep in sweeps]
        self.is_estimated = [_is_estimated(*passes) for passes in zip(forward, backward, strict=True)]

    def __len__(self) -> int:
        return len(self.sweeps)

    def steps(self, spans_s: Sequence[float]) -> list[int]:
        """Return the distinct numbers of sweeps that some spans of time come to."""
        return sorted({max(1, round(span_s / self.interval_s)) for span_s in spans_s})


def as_complex(vectors: Array) -> Array:
    """Return the x and y of some vectors as complex numbers."""
    return np.asarray(vectors[..., 0] + 1j * vectors[..., 1])


def as_pairs(numbers: Array) -> Array:
    """Undo `as_complex`."""
    return np.stack([numbers.real, numbers.imag], -1)


def _upright_poses(sweeps: Sequence[PreparedSweep]) -> Float64:
    """The frame is at the middle sweep, so that float32 holds the points, with the sweeps' mean up as its z."""
    poses = invert(sweeps[len(sweeps) // 2].odom_from_level) @ np.array([sweep.odom_from_level for sweep in sweeps])
    up = poses[:, :3, 2].mean(0)
    return np.asarray(rotation_to_z(up / np.linalg.norm(up)) @ poses)


def _is_estimated(forward: Pass, backward: Pass) -> Bool:
    """What one direction left out of a sweep that it did estimate is the robot's body, or beyond the model's grid."""
    answers = [each.is_estimated for each in (forward, backward) if each.is_estimated.any()]
    return np.logical_and.reduce(answers) if answers else forward.is_estimated
