"""Flow that was predicted elsewhere: checking a sweep's array, and matching its rows to the points."""

from dataclasses import dataclass

import numpy as np

from uniflow_core.common.arrays import Array, Float32
from uniflow_core.common.errors import UniflowError
from uniflow_core.ops.se3 import pose_flow
from uniflow_core.preprocess.returns import is_return
from uniflow_train.evaluation.predictors import Estimate
from uniflow_train.evaluation.sources import ROWS, Saved, Source
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation


@dataclass(frozen=True)
class Predictions:
    """A `Predictor` that reads saved flow."""

    source: Source
    is_total: bool
    """Whether the flow includes the ego motion's."""

    def __call__(self, scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
        xyz = scene.xyz(index)
        next_from_this = scene.next_from_this(index)
        rows, given_m = self.read(scene, index, xyz)
        flow_m = given_m - self.is_total * pose_flow(next_from_this, xyz[rows])
        return Estimate.at(count, rows, flow_m @ next_from_this[:3, :3])

    def read(self, scene: Scene, index: int, xyz: Float32) -> tuple[Array, Float32]:
        """Return the rows that a sweep's file speaks of, and their (n, 3) flow as it has it, in the next sweep's axes.

        Ground, and points without a position, may be NaN there, and are then left out.
        """
        saved = self.source.load(scene, index)
        flow_m = _checked(saved)
        is_ground = scene.ground(index)
        if saved.rows is None:
            subsets = {"off the ground": ~is_ground, "in the official mask": scene.eval_mask(index)}
            rows = _rows_by_count(saved.place, len(flow_m), len(xyz), subsets)
        else:
            rows = _listed_rows(saved.place, saved.rows, len(flow_m), len(xyz))
        is_finite = np.isfinite(flow_m).all(axis=1)
        has_place = is_return(xyz[rows].astype(float))
        if broken := np.count_nonzero(~is_finite & has_place & ~is_ground[rows]):
            raise UniflowError(
                f"{saved.place} is NaN or infinite at {broken:,} of the points off the ground: "
                f"to have them count as static, leave them out, and list the others as `{ROWS}` in an .npz"
            )
        return rows[is_finite & has_place], flow_m[is_finite & has_place]


def _checked(saved: Saved) -> Float32:
    """Return the (n, 3) flow."""
    place, flow, _ = saved
    flow = flow[0] if flow.ndim == 3 and len(flow) == 1 else flow  # A batch of one.
    if flow.ndim != 2 or flow.shape[1] != 3:
        remedy = "transpose it" if flow.ndim == 2 and len(flow) == 3 else "give one row of x, y and z for each point"
        raise UniflowError(f"{place} has shape {flow.shape}, not (points, 3): {remedy}")
    if flow.dtype.kind != "f":
        raise UniflowError(f"{place} holds {flow.dtype} values: give metres as float16, float32 or float64")
    with np.errstate(over="ignore"):
        return flow.astype(np.float32)


def _rows_by_count(place: str, given: int, count: int, subsets: dict[str, Array | None]) -> Array:
    """Tell by their number which points a file is for."""
    if given == count:
        return np.arange(count)
    known = {name: np.flatnonzero(mask) for name, mask in subsets.items() if mask is not None}
    fitting = [rows for rows in known.values() if len(rows) == given]
    if not fitting or not np.array_equal(fitting[0], fitting[-1]):
        counts = ", ".join(f"{len(rows):,} {name}" for name, rows in known.items())
        raise UniflowError(
            f"{place} has {given:,} rows, and its sweep has {count:,} points ({counts}): "
            f"give every point's flow, or say which they are with `{ROWS}` in an .npz"
        )
    return fitting[0]


def _listed_rows(place: str, listed: Array, given: int, count: int) -> Array:
    remedy = f"give distinct indices from 0 to {count - 1:,}, or a bool for each of the sweep's points"
    listed = np.atleast_1d(np.squeeze(listed))
    if listed.ndim != 1 or listed.dtype.kind not in "biu" or (listed.dtype == bool and len(listed) != count):
        raise UniflowError(f"`{ROWS}` in {place} is {listed.dtype} of shape {listed.shape}: {remedy}")
    rows = np.flatnonzero(listed) if listed.dtype == bool else listed.astype(np.int64)
    if ((rows < 0) | (rows >= count)).any() or len(np.unique(rows)) < len(rows):
        raise UniflowError(f"`{ROWS}` in {place} repeats a point, or names one that is not there: {remedy}")
    if len(rows) != given:
        raise UniflowError(f"{place} has flow for {given:,} points, and `{ROWS}` names {len(rows):,}: make them agree")
    return rows
