"""The default network on a window of sweeps."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Arrays, Float32
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.jit import serial
from uniflow_core.models.flow_model import NO_OBJECT, Forecast, Motion
from uniflow_core.models.lite.config import LiteConfig
from uniflow_core.models.lite.measurement import Measurer
from uniflow_core.models.lite.objects import Objects, find_objects
from uniflow_core.models.lite.proposal import Proposer, RunUNet
from uniflow_core.ops.pillars import HALF_WIDTH_M, make_pillars
from uniflow_core.preprocess.ground import surface_z
from uniflow_core.preprocess.prepared import FlatWindow, Window, flatten_window

_SLOPE_BASE_M = 2.5  # The ground's slope is taken this far before and behind a point: over a car's length.
_SPRAYS_M_S = 6.0  # On an object fast enough to throw up spray,
_BELONGS = 0.8  # a point with under this share of the object's best confidence is left still.


class Shifts(NamedTuple):
    """The K points of the newest sweep that move."""

    rows: Array
    shift_m: Float32
    """(K, 2), to where they were in the previous sweep."""
    objects: Array
    confidence: Float32
    """For all the sweep's points."""
    candidates: Objects


class LiteModel:
    """Estimates the newest sweep. See `FlowModel`."""

    has_classes = False

    def __init__(self, config: LiteConfig, arrays: Arrays, range_m: float, unet: RunUNet | None = None) -> None:
        if range_m > HALF_WIDTH_M:
            raise UniflowError(f"range_m cannot be {range_m:g} with this model: give at most {HALF_WIDTH_M}")
        self.spec = config.input_spec(range_m)
        self.has_confidence = config.confidence
        self._propose = Proposer(config, arrays, unet)
        self._measure = Measurer(config, arrays)

    def estimate(self, window: Window, forecast: Forecast) -> Motion:
        """Compare the newest sweep with the previous one and the oldest."""
        sweep, previous = window[:2]
        # Training saw older sweeps at whole multiples of the interval; lost sweeps can leave others.
        interval_ns, most = sweep.stamp_ns - previous.stamp_ns, self.spec.history + 0.5
        older = [old for old in window if 1.45 < (sweep.stamp_ns - old.stamp_ns) / interval_ns < most]
        flat = flatten_window([sweep, previous, *older[-1:]], self.spec.visibility)
        movers, shift_m, owners, confidence, candidates = self._shifts(flat, forecast)
        velocity, objects = np.zeros((len(sweep.xyz), 3), np.float32), np.full(len(sweep.xyz), NO_OBJECT, np.int32)
        objects[movers] = owners
        _follow_ground(sweep.ground.nodes_m, sweep.xyz, movers, -shift_m / flat.ages_s[1], velocity)
        velocity[candidates.left_out], confidence[candidates.left_out] = np.nan, 0
        return Motion(velocity, None, confidence if self.has_confidence else None, objects, candidates.left_out_objects)

    def _shifts(self, window: FlatWindow, forecast: Forecast) -> Shifts:
        """Propose objects, measure them, and keep the points that are judged to move with them."""
        pillars = make_pillars(window.points)
        proposal = self._propose(pillars, window, forecast)
        objects = find_objects(window.points[0], proposal.logit, proposal.guesses, pillars, None)
        measured = self._measure(window, pillars, objects, proposal)
        is_moving, if_moving = measured.gate > 0, _chance(measured.trust_moving)
        if self.has_confidence:
            best = np.maximum.reduceat(if_moving, objects.member_starts[:-1])
            is_slow = np.hypot(*measured.shift_m.T) < _SPRAYS_M_S * window.ages_s[1]
            is_moving &= is_slow | (if_moving >= _BELONGS * best[objects.member_object])
        confidence = _chance(-proposal.logit)
        confidence[objects.members] = np.where(is_moving, if_moving, _chance(measured.trust_still))
        rows, owners = objects.members[is_moving], objects.member_object[is_moving]
        return Shifts(rows, measured.shift_m.compress(is_moving, 0), owners, confidence, objects)


@serial
def _follow_ground(ground_m: Float32, xyz: Float32, rows: Array, flat: Float32, velocity: Float32) -> None:
    """Write some rows' velocities. The network works in heights above the ground, so a mover climbs as that does."""
    for k, row in enumerate(rows):
        x, y, vx, vy = xyz[row, 0], xyz[row, 1], flat[k, 0], flat[k, 1]
        time_s = _SLOPE_BASE_M / (np.sqrt(vx * vx + vy * vy) + 1e-9)
        ahead_m = surface_z(ground_m, x + time_s * vx, y + time_s * vy)
        behind_m = surface_z(ground_m, x - time_s * vx, y - time_s * vy)
        velocity[row, 0], velocity[row, 1], velocity[row, 2] = vx, vy, (ahead_m - behind_m) / (2 * time_s)


def _chance(logits: Float32) -> Float32:
    return np.reciprocal(1 + np.exp(np.minimum(-logits, 30)))
