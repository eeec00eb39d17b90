"""Joining the two results of a cloud that was cut between two turns."""

from dataclasses import replace

import numpy as np

from uniflow_core.common.arrays import Float32
from uniflow_core.common.types import Flow
from uniflow_core.sync.records import PosedCloud, ReceivedCloud

_PER_POINT = ("velocities", "states", "classes", "confidence", "object_ids")


class Stitcher:
    """Keeps each sensor's last unfinished cloud."""

    def __init__(self) -> None:
        self._begun: dict[int, tuple[ReceivedCloud, Flow]] = {}

    def whole(self, posed: PosedCloud, xyz: Float32, flow: Flow) -> tuple[PosedCloud, Float32, Flow]:
        """Take a cloud as one turn saw it. Add what the turn before saw of it, unless that was skipped."""
        if posed.goes_on:
            self._begun[posed.received.sensor] = posed.received, flow
        if posed.rows is None or posed.goes_on:
            return posed, xyz, flow
        received, begun = self._begun.pop(posed.received.sensor, (None, flow))
        begun = begun if received is posed.received else flow
        columns = {
            name: np.where(posed.rows, getattr(flow, name).T, getattr(begun, name).T).T
            for name in _PER_POINT
            if getattr(flow, name) is not None
        }
        flow = replace(flow, **{name: np.ascontiguousarray(values) for name, values in columns.items()})
        return posed._replace(rows=None), posed.received.cloud.columns("x", "y", "z"), flow
