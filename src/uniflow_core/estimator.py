"""From successive sweeps to each point's velocity."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from uniflow_core.arrays import Float32, Float64, Int32, UInt8
from uniflow_core.devices import resolve_device
from uniflow_core.errors import UniflowError
from uniflow_core.frames import GROUND, Frame, make_frame
from uniflow_core.jit import prange, threaded
from uniflow_core.models.architectures import ARCHITECTURES, architecture_of
from uniflow_core.models.runner import Motion
from uniflow_core.models.weights import load_model
from uniflow_core.poses import invert, levelling, transform
from uniflow_core.settings import EstimatorSettings
from uniflow_core.sparse.backends import resolve_backend
from uniflow_core.sparse.conv import freeze
from uniflow_core.sweeps import Flow, State, Sweep, check_size

_FAR_MOUNT_M = 10.0  # Axes further than this from the base are the world's, not a sensor's.


class _Step(NamedTuple):
    """One step's sweeps as a frame, and for each sweep its size and the pose that levelled it."""

    frame: Frame
    sweeps: list[tuple[int, Float64]]


class FlowEstimator:
    """Annotates each sweep from its neighbours in time. Use it from one thread at a time."""

    restart_cause: str
    """What kept the last step from being compared with earlier ones, if the input is to blame; else empty."""

    def __init__(self, model: str | Path | None = None, device: str = "auto", **settings: Any) -> None:
        """Load and warm up the model. docs/python.md lists the settings."""
        self._settings = EstimatorSettings.checked(model=str(model or ""), device=str(device), **settings)
        chosen = resolve_device(self._settings.device, self._settings.backend)
        self.device = str(chosen)
        self.backend = resolve_backend(self._settings.backend, chosen)
        if self._settings.precision == "float16" and chosen.type == "cpu":
            raise UniflowError("float16 needs a GPU: set precision to float32")
        loaded = load_model(model)
        self.model_path = loaded.path
        self._runner = ARCHITECTURES[architecture_of(loaded.network)].runner(loaded.network, self._settings.range_m)
        freeze(loaded.network.to(chosen), self.backend, getattr(torch, self._settings.precision))
        self.is_late, self.has_classes, self.history = (
            self._runner.is_late,
            self._runner.has_classes,
            self._runner.history,
        )
        self._frames: deque[Frame] = deque(maxlen=self.history + 1)
        self._held: _Step | None = None
        self._has_odometry = False
        self._warm_up()

    def step(self, *sweeps: Sweep) -> Flow | None:
        """Take the newest sweep of each LiDAR and return their flow, under the first one's stamp.

        A model that `is_late` returns the previous step's flow instead, and None at first.
        """
        step, frames = self._advance(sweeps)
        if self.is_late:
            held, self._held = self._held, step
            if held is None:
                return None
            step, frames = held, frames if len(frames) > 1 and frames[1] is held.frame else []
        if len(frames) < 2:
            return self._flow(step, None)
        with torch.inference_mode():
            return self._flow(step, self._runner.estimate(frames))

    def skip(self, *sweeps: Sweep) -> None:
        """Take sweeps into the history without running the network, to catch up and keep the interval short."""
        step, _ = self._advance(sweeps)
        self._held = step if self.is_late else None

    def reset(self) -> Flow | None:
        """Forget the earlier sweeps. Return the one that a late model still held, with only its ground known."""
        held, self._held = self._held, None
        self._frames.clear()
        return None if held is None else self._flow(held, None)

    def _advance(self, sweeps: Sequence[Sweep]) -> tuple[_Step, list[Frame]]:
        """Add the sweeps to the history. Return them, and the frames to compare, newest first."""
        step, has_odometry = self._prepare(sweeps), sweeps[0].odom_from_lidar is not None
        frame, history = step.frame, self._frames
        self.restart_cause = self._break_before(frame, has_odometry)
        if self.restart_cause:
            history.clear()
        self._has_odometry = has_odometry
        if not len(frame.xyz):
            return step, []
        earlier = [old for old in reversed(history) if frame.stamp_ns - old.stamp_ns >= self._runner.min_interval_ns]
        if history and not earlier and frame.stamp_ns == history[-1].stamp_ns:
            self.restart_cause = f"the stamp stays at {frame.stamp_ns / 1e9:.3f} s: have the driver stamp each sweep"
        if len(earlier) == len(history):
            history.append(frame)
        elif self.is_late:  # It is now the held sweep, so the next one must find it.
            history[-1] = frame
        return step, [frame, *earlier[: self.history]]

    def _break_before(self, frame: Frame, has_odometry: bool) -> str:
        if not self._frames:
            return ""
        gap_s = (frame.stamp_ns - self._frames[-1].stamp_ns) / 1e9
        if gap_s < 0:
            return f"the stamp went back by {-gap_s:.3f} s: unless a bag loops, check the driver's clock"
        if gap_s > self._settings.max_gap_s:
            return f"{gap_s:.3f} s passed between two sweeps: look for lost clouds, or raise max_gap_s"
        return "" if has_odometry == self._has_odometry else "only some sweeps have odometry: give it with all or none"

    def _prepare(self, sweeps: Sequence[Sweep]) -> _Step:
        if not sweeps:
            raise UniflowError("there is no sweep: give one per LiDAR")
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
        frame = make_frame(xyz, odom_from_level, int(first.stamp_ns), self._runner.range_m, self._runner.thins)
        return _Step(frame, [(len(part), pose) for part, pose in zip(parts, poses, strict=True)])

    def _flow(self, step: _Step, motion: Motion | None) -> Flow:
        """Spread the frame's motion over its sweeps' points, each in its own axes."""
        rows, start = step.frame.rows, 0
        velocity = np.full_like(step.frame.xyz, np.nan) if motion is None else motion.velocity
        classes = np.zeros(len(rows), np.uint8) if self.has_classes else None
        if motion is not None and motion.classes is not None:
            classes = np.append(motion.classes, np.zeros(2, np.uint8))[rows]  # The negative rows read the zeros.
        flow = Flow(step.frame.stamp_ns, np.empty((len(rows), 3), np.float32), np.empty(len(rows), np.uint8), classes)
        for size, pose in step.sweeps:
            own, start = slice(start, start + size), start + size
            turned = transform(invert(pose) * [1, 1, 1, 0], velocity)
            _spread(turned, rows[own], self._settings.moving_speed_m_s, flow.velocities[own], flow.states[own])
        return flow

    def _warm_up(self) -> None:
        """Compile the kernels, or load them from the cache, so that the first real sweep is on time."""
        rng = np.random.default_rng(0)
        road = rng.uniform((-20, -20, -1.5), (20, 20, -1.5), (4000, 3))
        box = rng.uniform((1, 1, -1.2), (3, 1.1, 0), (200, 3))
        for i in range(3):
            self.step(Sweep(np.vstack([road, box + (0.3 * i, 0, 0)]), i * 50_000_000))
        self.reset()


def _level_from_lidar(sweep: Sweep) -> Float64:
    """Turn the sensor's axes into the base's, whose x is forward as networks expect, or else just level them.

    A cloud in the world's frame is also moved to the base, around which its points lie.
    """
    if sweep.base_from_lidar is not None:
        pose = sweep.base_from_lidar.copy()
        if np.linalg.norm(pose[:3, 3]) < _FAR_MOUNT_M:
            pose[:3, 3] = 0
        return pose
    return np.eye(4) if sweep.odom_from_lidar is None else levelling(sweep.odom_from_lidar[2, :3])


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
