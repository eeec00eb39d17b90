"""The one path from clouds and transforms to annotated clouds. The node and `predict` both drive it."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import numpy as np

from uniflow_core.annotation import annotate
from uniflow_core.arrays import Float32, Float64
from uniflow_core.clouds import Cloud
from uniflow_core.estimator import FlowEstimator
from uniflow_core.settings import EstimatorSettings, Settings
from uniflow_core.sweeps import Flow, Sweep
from uniflow_core.transforms import TransformBuffer, TransformError


class Placement(NamedTuple):
    """Where a cloud's sensor was, as `Sweep` takes it."""

    odom_from_lidar: Float64 | None
    base_from_lidar: Float64 | None


class Annotated(NamedTuple):
    """A cloud with its flow fields, and the same points and flow as arrays."""

    cloud: Cloud
    xyz: Float32
    flow: Flow


class Trouble(Enum):
    """What can spoil a cloud's result without stopping it."""

    NO_HISTORY = "no_history"
    NO_BASE = "no_base"


class FlowStream:
    """Fill `transforms`, `place` each cloud once its transform is there, then `process` it."""

    def __init__(self, settings: Settings, warn: Callable[[Trouble, str], None] = lambda *_: None) -> None:
        """`warn` hears of each processed cloud's troubles, with their cause and remedy."""
        self._settings, self._warn = settings, warn
        self.transforms = TransformBuffer()
        self.estimator = FlowEstimator(**settings.model_dump(include=set(EstimatorSettings.model_fields)))
        self._frame_id = ""
        self._held: list[tuple[Cloud, Float32]] = []  # Those whose flow has not come yet: one at most between calls.
        self.process(Cloud(0, "", 0, 0, (), 0, 0, np.empty(0, np.uint8)), None)  # Warms the encoder up.

    def place(self, cloud: Cloud) -> Placement:
        """Look the sensor up at the cloud's stamp, or raise TransformError."""
        settings = self._settings
        if settings.ego_motion == "none":
            upright = self._optional(settings.base_frame, cloud)
            return Placement(None, self._optional(settings.odom_frame, cloud) if upright is None else upright)
        odom_from_lidar = self.transforms.lookup(settings.odom_frame, cloud.frame_id, cloud.stamp_ns)
        return Placement(odom_from_lidar, self._optional(settings.base_frame, cloud))

    def process(self, cloud: Cloud, placement: Placement | None) -> list[Annotated]:
        """Take the next cloud, and return the clouds that are now annotated: this one, or for a late model the last.

        Without a placement, none of its points is estimated.
        """
        last_frame_id, xyz = self._frame_id, cloud.columns("x", "y", "z")
        done = self._follow(cloud)
        if placement is None:
            done += self.finish() if self._held else []
            classes = np.zeros(len(xyz), np.uint8) if self.estimator.has_classes else None
            flow = Flow(cloud.stamp_ns, np.full_like(xyz, np.nan), np.zeros(len(xyz), np.uint8), classes)
            return [*done, Annotated(annotate(cloud, flow), xyz, flow)]
        result = self.estimator.step(Sweep(xyz, cloud.stamp_ns, *placement))
        self._held.append((cloud, xyz))
        self._check(placement, last_frame_id)
        return done + self._release(result)

    def skip(self, cloud: Cloud, placement: Placement) -> None:
        """Take a cloud into the history only. A late model now holds it in place of the last."""
        self._follow(cloud)
        xyz = cloud.columns("x", "y", "z")
        self.estimator.skip(Sweep(xyz, cloud.stamp_ns, *placement))
        self._held = [(cloud, xyz)] if self.estimator.is_late else []

    def finish(self) -> list[Annotated]:
        """Forget the history, and return the cloud that a late model still held."""
        return self._release(self.estimator.reset())

    def reset(self) -> None:
        """Forget everything but the transforms, as after a failure."""
        self.estimator.reset()
        self._held.clear()

    def _check(self, placement: Placement, last_frame_id: str) -> None:
        if last_frame_id not in ("", self._frame_id):
            change = f"the frame id changed from {last_frame_id!r} to {self._frame_id!r}"
            self._warn(Trouble.NO_HISTORY, f"{change}: give each LiDAR a topic of its own")
        elif self.estimator.restart_cause:
            self._warn(Trouble.NO_HISTORY, self.estimator.restart_cause)
        base = self._settings.base_frame
        if placement.base_from_lidar is None and base not in ("", Settings().base_frame):
            self._warn(Trouble.NO_BASE, f"TF does not join {self._frame_id!r} to base_frame {base!r}: check its name")

    def _release(self, flow: Flow | None) -> list[Annotated]:
        if flow is None:
            return []
        cloud, xyz = self._held.pop(0)
        return [Annotated(annotate(cloud, flow), xyz, flow)]

    def _follow(self, cloud: Cloud) -> list[Annotated]:
        """Start afresh if the cloud is from another sensor, which sees other surfaces."""
        frame_id = cloud.frame_id.lstrip("/")
        if not len(cloud) or frame_id == self._frame_id:
            return []
        self._frame_id = frame_id
        return self.finish()

    def _optional(self, frame: str, cloud: Cloud) -> Float64 | None:
        try:
            return self.transforms.lookup(frame, cloud.frame_id, cloud.stamp_ns)
        except TransformError:
            return None
