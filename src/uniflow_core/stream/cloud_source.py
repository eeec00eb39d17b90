"""Decoding a posed cloud into a sweep. Its point times are read only if the front end asks for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.diagnostics import Issue, Reporter
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import Sweep, SweepSource
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.io.point_times import read_point_times
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.preprocess.world_frame import is_far_from_base
from uniflow_core.stream.records import PosedCloud


@dataclass(frozen=True)
class CloudDecoder:
    """What all of a stream's clouds are read with."""

    settings: Settings
    topics: Sequence[str]
    transforms: TransformBuffer
    reporter: Reporter

    def decode(self, posed: PosedCloud) -> "CloudSource":
        """Read a cloud's coordinates."""
        cloud, mount = posed.received.cloud, posed.base_from_lidar
        xyz: Array = cloud.columns("x", "y", "z")
        if len(cloud) and is_far_from_base(mount):
            xyz = np.stack([cloud.column(name).ravel() for name in "xyz"], 1, dtype=np.float64)  # Such as UTM's.
        if posed.rows is not None:
            xyz[~posed.rows] = np.nan
        sweep = Sweep(xyz, posed.start_ns, posed.odom_from_lidar, posed.base_from_lidar)
        return CloudSource(sweep, posed.primary_from_lidar, posed=posed, decoder=self)


@dataclass(frozen=True, kw_only=True)
class CloudSource(SweepSource):
    """A sweep that answers from its message and from TF."""

    posed: PosedCloud
    decoder: CloudDecoder
    has_rejoined: bool = False
    """Whether the step before lacked its sensor, so that there is nothing to compare its points with."""

    def point_times(self) -> Array | None:
        """Say how the times were read, or why they cannot be."""
        cloud, reporter = self.posed.received.cloud, self.decoder.reporter
        topic = self.decoder.topics[self.posed.received.sensor]
        if not len(cloud):
            return None
        if isinstance(cloud, ScanCloud):
            return cloud.columns("time")[:, 0] if cloud.has("time") else None
        try:
            xyz = self.sweep.xyz if self.posed.rows is None else cloud.columns("x", "y", "z")
            seconds, how = read_point_times(cloud, xyz, self.decoder.settings)
        except UniflowError as error:
            reporter.warn(Issue.NO_POINT_TIMES, f"{topic} is not deskewed, because {error}")
            return None
        reporter.choose(topic, how)
        return seconds

    def odom_from_lidar_after(self, seconds: float) -> Float64 | None:
        """No cloud waits for this, so the scan's end is often not covered."""
        if self.posed.odom_from_lidar is None:
            return None
        cloud, odom_frame = self.posed.received.cloud, self.decoder.settings.odom_frame
        return self.decoder.transforms.find(odom_frame, cloud.frame_id, cloud.stamp_ns + round(1e9 * seconds))
