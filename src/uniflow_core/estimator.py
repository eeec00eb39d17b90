"""From successive sweeps to each point's velocity."""

from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uniflow_core.arrays import Float32, Float64, Int32, UInt8
from uniflow_core.devices import resolve_device
from uniflow_core.errors import UniflowError
from uniflow_core.frames import GROUND, Frame, make_frame, make_window
from uniflow_core.jit import prange, threaded
from uniflow_core.models.weights import load_model
from uniflow_core.poses import invert, levelling, transform
from uniflow_core.settings import EstimatorSettings
from uniflow_core.sparse.conv import resolve_backend, set_backend
from uniflow_core.sweeps import Flow, State, Sweep, check_size

_MIN_INTERVAL_NS = 40_000_000  # Over less, noise would outweigh motion, so an earlier sweep is compared.
_SLOPE_BASE_M = 2.5


class FlowEstimator:
    """Annotates each new sweep from the ones before it. Use it from one thread at a time."""

    def __init__(self, model: str | Path | None = None, device: str = "auto", **settings: Any) -> None:
        """Load and warm up the model. `settings` are `backend`, `moving_speed_m_s`, `min_range_m` and `max_gap_s`."""
        self._settings = EstimatorSettings.checked(model=str(model or ""), device=str(device), **settings)
        chosen = resolve_device(self._settings.device, self._settings.backend)
        self.device = str(chosen)
        self.backend = resolve_backend(self._settings.backend, chosen)
        loaded = load_model(model)
        self.model_path = loaded.path
        self._network = loaded.network.to(chosen)
        set_backend(self._network, self.backend)
        self._history: deque[Frame] = deque(maxlen=self._network.config.history + 1)
        self._has_odometry = False
        self._warm_up()

    def reset(self) -> None:
        """Forget the earlier sweeps, as after a jump in odometry."""
        self._history.clear()

    def step(self, *sweeps: Sweep) -> Flow:
        """Estimate the motion in the newest sweep of each LiDAR. The first one's stamp is the step's."""
        if not sweeps:
            raise UniflowError("step() got no sweep: give one per LiDAR")
        check_size(sum(len(sweep.xyz) for sweep in sweeps))
        first = sweeps[0]
        level_from_first = _level_from_lidar(first)
        poses = [level_from_first, *(level_from_first @ _first_from_lidar(first, other) for other in sweeps[1:])]
        parts = [
            _level(pose, np.require(sweep.xyz, np.float32, ["C", "A", "W", "E"]), self._settings.min_range_m)
            for pose, sweep in zip(poses, sweeps, strict=True)
        ]
        odom_from_level = invert(level_from_first)
        if first.odom_from_lidar is not None:
            odom_from_level = first.odom_from_lidar @ odom_from_level
        xyz = parts[0] if len(parts) == 1 else np.concatenate(parts)
        frame = make_frame(xyz, odom_from_level, int(first.stamp_ns), self._network.config.range_m)
        velocity = self._velocity(frame, self._advance(frame, first.odom_from_lidar is not None))

        flow = Flow(frame.stamp_ns, np.empty((len(xyz), 3), np.float32), np.empty(len(xyz), np.uint8))
        start = 0
        for pose, part in zip(poses, parts, strict=True):
            own, start = slice(start, start + len(part)), start + len(part)
            turned = transform(invert(pose) * [1, 1, 1, 0], velocity)
            _spread(turned, frame.rows[own], self._settings.moving_speed_m_s, flow.velocities[own], flow.states[own])
        return flow

    def _advance(self, frame: Frame, has_odometry: bool) -> list[Frame]:
        """Add the frame to the history, and return the earlier frames to compare it with, newest first."""
        history = self._history
        gap_ns = frame.stamp_ns - history[-1].stamp_ns if history else 0
        if not 0 <= gap_ns <= self._settings.max_gap_s * 1e9 or has_odometry != self._has_odometry:
            history.clear()
        self._has_odometry = has_odometry
        earlier = [old for old in reversed(history) if frame.stamp_ns - old.stamp_ns >= _MIN_INTERVAL_NS]
        if len(frame.xyz) and len(earlier) == len(history):
            history.append(frame)
        # Training saw older frames at whole multiples of the interval; dropped sweeps can leave others.
        ratios = [(frame.stamp_ns - old.stamp_ns) / (frame.stamp_ns - earlier[0].stamp_ns) for old in earlier]
        limit = self._network.config.history + 0.5
        older = [old for old, ratio in zip(earlier, ratios, strict=True) if 1.45 < ratio < limit]
        return earlier[:1] + older[-1:]

    def _velocity(self, frame: Frame, earlier: list[Frame]) -> Float32:
        """Return the (M, 3) velocity of the frame's points, in its axes."""
        if not earlier or not len(frame.xyz):
            return np.full((len(frame.xyz), 3), np.nan, np.float32)
        window = make_window([frame, *earlier])
        with torch.inference_mode():
            shift_m = self._network(window).shift_m().cpu().numpy()
        velocity = np.zeros((len(shift_m), 3), np.float32)
        movers = np.flatnonzero(shift_m[:, 0] != 0)
        velocity[movers, :2] = -shift_m[movers] / window.ages_s[1]
        # The network works in heights above the ground, so a mover climbs as the ground under it does.
        speed = np.linalg.norm(velocity[movers], axis=1) + np.float32(1e-9)
        place, ahead = frame.xyz[movers], velocity[movers] * (_SLOPE_BASE_M / speed[:, None])
        rise_m = frame.ground.height_above(place - ahead) - frame.ground.height_above(place + ahead)
        velocity[movers, 2] = speed * rise_m / (2 * _SLOPE_BASE_M)
        return velocity

    def _warm_up(self) -> None:
        """Compile the kernels, or load them from the cache, so that the first real sweep is on time."""
        rng = np.random.default_rng(0)
        road = rng.uniform((-20, -20, -1.5), (20, 20, -1.5), (4000, 3))
        box = rng.uniform((5, 3, -1.2), (9, 3.1, 0), (500, 3))
        frames = [
            make_frame(
                _level(np.eye(4), np.vstack([road, box + (i, 0, 0)]).astype(np.float32), 0.5),
                np.eye(4),
                i * 10**8,
                50.0,
            )
            for i in (2, 1, 0)
        ]
        self._velocity(frames[0], frames[1:])
        self.step(Sweep(road, 0))
        self.reset()


def _level_from_lidar(sweep: Sweep) -> Float64:
    upright_from_lidar = sweep.odom_from_lidar if sweep.base_from_lidar is None else sweep.base_from_lidar
    return np.eye(4) if upright_from_lidar is None else levelling(upright_from_lidar[2, :3])


def _first_from_lidar(first: Sweep, other: Sweep) -> Float64:
    for name in ("odom_from_lidar", "base_from_lidar"):
        if getattr(first, name) is not None and getattr(other, name) is not None:
            return np.asarray(invert(getattr(first, name)) @ getattr(other, name))
    raise UniflowError("the sweeps cannot be joined: give every one an odom_from_lidar, or a base_from_lidar")


@threaded
def _level(pose: Float64, xyz: Float32, min_range_m: float) -> Float32:
    """Transform the points. Missing returns become NaN first, or their zeros would land on the sensor."""
    moved = np.empty((len(xyz), 3), np.float32)
    for i in prange(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        usable = min_range_m * min_range_m <= x * x + y * y + z * z < 1e8
        for k in range(3):
            moved[i, k] = pose[k, 0] * x + pose[k, 1] * y + pose[k, 2] * z + pose[k, 3] if usable else np.nan
    return moved


@threaded
def _spread(velocity: Float32, rows: Int32, moving_m_s: float, velocities: Float32, states: UInt8) -> None:
    """Give each of a sweep's points its voxel's velocity, and a state."""
    for i in prange(len(rows)):
        row = rows[i]
        x = y = z = np.float32(0 if row == GROUND else np.nan)
        if row >= 0:
            x, y, z = velocity[row, 0], velocity[row, 1], velocity[row, 2]
        velocities[i, 0], velocities[i, 1], velocities[i, 2] = x, y, z
        speed = np.sqrt(x * x + y * y + z * z)
        if row == GROUND:
            states[i] = State.GROUND.value
        elif speed >= moving_m_s:
            states[i] = State.MOVING.value
        else:
            states[i] = State.STATIC.value if speed < moving_m_s else State.NOT_ESTIMATED.value
