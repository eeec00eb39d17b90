"""A cloud on its way to the pipeline: received, and then posed."""

from typing import NamedTuple

from uniflow_core.common.arrays import Bool, Float64
from uniflow_core.io.cloud import Cloud

CAPACITY = 64
"""No stage keeps more of a sensor's clouds waiting. It bounds the memory and the wait."""


class ReceivedCloud(NamedTuple):
    """A cloud, the number of its sensor, and when it came: on a steady clock, or a bag's."""

    cloud: Cloud
    sensor: int
    time_ns: int

    @property
    def key(self) -> tuple[int, int, int]:
        """What tells it from other clouds, even as a copy."""
        return self.sensor, self.time_ns, self.cloud.stamp_ns


class Origin(NamedTuple):
    """What must stay the same for two clouds to be compared, or to be sectors of one turn."""

    sensor: int
    frame_id: str
    has_odometry: bool


class PosedCloud(NamedTuple):
    """A cloud, and where its sensor was."""

    received: ReceivedCloud
    odom_from_lidar: Float64 | None
    base_from_lidar: Float64 | None
    primary_from_lidar: Float64 | None = None
    is_published: bool = False
    """Whether it went out by itself, before it was known to be a turn's first sector."""
    lateness_ns: int = 0
    """From the start of its turn to its stamp, if it stands in for a first sector that was lost."""
    turn_ns: int | None = None
    """If sectors shift from turn to turn, its turn's time. These lie whole periods apart."""
    rows: Bool | None = None
    """The points that belong to this turn, if the cloud was cut between two."""
    goes_on: bool = False
    """Whether the others belong to the next turn, with which the cloud is then published."""

    @property
    def origin(self) -> Origin:
        """Where it and its pose come from."""
        return Origin(self.received.sensor, self.received.cloud.frame_id.lstrip("/"), self.odom_from_lidar is not None)

    @property
    def start_ns(self) -> int:
        """Its sweep's stamp."""
        return self.received.cloud.stamp_ns - self.lateness_ns

    @property
    def is_due(self) -> bool:
        """Whether it is published or counted with this step. A sector can be in two."""
        return not (self.is_published or self.goes_on)
