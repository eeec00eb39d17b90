"""The one path from clouds and transforms to annotated clouds. The node and `predict` both drive it."""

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


class FlowStream:
    """Fill `transforms`, `place` each cloud once its transform is there, then `process` it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.transforms = TransformBuffer()
        self.estimator = FlowEstimator(**settings.model_dump(include=set(EstimatorSettings.model_fields)))
        self._frame_id = ""
        self.process(Cloud(0, "", 0, 0, (), 0, 0, np.empty(0, np.uint8)), Placement(None, None))  # Warms the encoder.

    def place(self, cloud: Cloud) -> Placement:
        """Look the sensor up at the cloud's stamp, or raise TransformError."""
        settings = self._settings
        if settings.ego_motion == "none":
            upright = self._optional(settings.base_frame, cloud)
            return Placement(None, self._optional(settings.odom_frame, cloud) if upright is None else upright)
        odom_from_lidar = self.transforms.lookup(settings.odom_frame, cloud.frame_id, cloud.stamp_ns)
        return Placement(odom_from_lidar, self._optional(settings.base_frame, cloud))

    def process(self, cloud: Cloud, placement: Placement | None) -> Annotated:
        """Annotate the next cloud. Without a placement, none of its points is estimated."""
        xyz = cloud.columns("x", "y", "z")
        if placement is None:
            flow = Flow(cloud.stamp_ns, np.full_like(xyz, np.nan), np.zeros(len(xyz), np.uint8))
        else:
            if len(cloud) and cloud.frame_id.lstrip("/") != self._frame_id:  # Another sensor sees other surfaces.
                self._frame_id = cloud.frame_id.lstrip("/")
                self.estimator.reset()
            flow = self.estimator.step(Sweep(xyz, cloud.stamp_ns, *placement))
        return Annotated(annotate(cloud, flow), xyz, flow)

    def _optional(self, frame: str, cloud: Cloud) -> Float64 | None:
        try:
            return self.transforms.lookup(frame, cloud.frame_id, cloud.stamp_ns)
        except TransformError:
            return None
