"""Joining the two results of a cloud that was cut between two turns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from uniflow_core.common.arrays import Array, Float32
from uniflow_core.common.types import Flow
from uniflow_core.health.self_check import Quality
from uniflow_core.stream.records import PosedCloud


def own_shares(quality: Quality | None, clouds: Sequence[PosedCloud]) -> Quality | None:
    """Leave the points of other turns out of a step's shares, in which they count as not estimated."""
    others = sum(np.count_nonzero(~posed.rows) for posed in clouds if posed.rows is not None)
    if quality is None or not others:
        return quality
    own = max(1 - others / sum(len(posed.received.cloud) for posed in clouds), 1e-9)
    ground, moving, unestimated = np.clip(
        np.divide((quality.ground, quality.moving, quality.unestimated + own - 1), own), 0, 1
    ).tolist()
    return quality._replace(ground=ground, moving=moving, unestimated=unestimated)


class Stitcher:
    """Keeps each sensor's last unfinished cloud."""

    def __init__(self) -> None:
        self._begun: dict[int, tuple[tuple[int, int, int], Flow]] = {}

    def whole(self, posed: PosedCloud, xyz: Float32, flow: Flow) -> tuple[PosedCloud, Float32, Flow]:
        """Take a cloud as one turn saw it. Add what the turn before saw of it, unless that was skipped."""
        if posed.goes_on:
            self._begun[posed.received.sensor] = posed.received.key, flow
        if posed.rows is None or posed.goes_on:
            return posed, xyz, flow
        key, begun = self._begun.pop(posed.received.sensor, (None, flow))
        begun = begun if key == posed.received.key else flow
        columns: dict[str, Any] = {
            name: np.ascontiguousarray(np.where(posed.rows, values.T, getattr(begun, name).T).T)
            for name, values in point_columns(flow).items()
        }
        flow = replace(flow, **columns)
        return posed._replace(rows=None), posed.received.cloud.columns("x", "y", "z"), flow


def part_of(flow: Flow, rows: slice, stamp_ns: int) -> Flow:
    """Return one cloud's share of a step's flow, without the objects and the pose."""
    return Flow(stamp_ns, **{name: values[rows] for name, values in point_columns(flow).items()})


def point_columns(flow: Flow) -> dict[str, Array]:
    """Return a flow's arrays that have a row for each point, by name."""
    names = ("velocities", "states", "classes", "confidence", "object_ids")
    return {name: values for name in names if (values := getattr(flow, name)) is not None}
