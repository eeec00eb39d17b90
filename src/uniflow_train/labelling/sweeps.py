"""Reviewed steps as a store's sweeps."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, UInt8
from uniflow_core.common.types import PointClass
from uniflow_core.ops.se3 import invert, make_pose, transform
from uniflow_core.preprocess.downsample import GROUND
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.preprocess.returns import is_return
from uniflow_core.tracking.contact import with_wheels
from uniflow_train.recordings.runner import Step, field_of
from uniflow_train.results.hindsight.steps import Reviewed
from uniflow_train.results.hindsight.sweep_results import SweepResult
from uniflow_train.stores.categories import Category
from uniflow_train.stores.records import FlowLabels, SourceSweep

_CATEGORIES = {
    PointClass.BACKGROUND: Category.ANIMAL,  # What moves, but is too low or too high up for a person.
    PointClass.CAR: Category.REGULAR_VEHICLE,
    PointClass.OTHER_VEHICLE: Category.LARGE_VEHICLE,
    PointClass.PEDESTRIAN: Category.PEDESTRIAN,
    PointClass.VRU: Category.BICYCLIST,
}
_MAX_TRACK_ID = 2**15 - 1
_MAX_RINGS = 4096


def scene_sweeps(steps: Iterable[Reviewed]) -> Iterator[SourceSweep]:
    """Take consecutive steps of one series. The scene's frame is level, on the ground under the primary LiDAR."""
    held: tuple[SourceSweep, Reviewed] | None = None
    height_m = None
    ranks: dict[int, Array] = {}
    for reviewed in steps:
        assert reviewed.sweep is not None
        height_m = reviewed.sweep.ground.origin_height_m() if height_m is None else height_m
        sweep = _unlabelled(reviewed.step, reviewed.sweep, height_m, ranks)
        if held:
            yield replace(held[0], labels=_labels(*held, sweep))
        held = sweep, reviewed
    if held:
        yield held[0]


def _unlabelled(step: Step, sweep: PreparedSweep, height_m: float, ranks: dict[int, Array]) -> SourceSweep:
    frame_from_level = make_pose((0, 0, height_m), (0, 0, 0, 1))
    kept = is_return(sweep.cloud.xyz.astype(float))
    sizes, mounts = zip(*sweep.cloud.parts, strict=True)
    intensity = field_of(step, "intensity")
    return SourceSweep(
        sweep.stamp_ns,
        transform(frame_from_level, sweep.cloud.xyz[kept]),
        sweep.odom_from_level @ invert(frame_from_level),
        intensity=None if intensity is None else intensity[kept],
        beam_id=_beam_ids(sweep, step, kept, ranks),
        sensor_id=np.repeat(np.arange(len(sizes), dtype=np.uint8), sizes)[kept],
        frame_from_sensor=frame_from_level @ np.array(mounts),
        ground=sweep.rows[kept] == GROUND,
    )


def _beam_ids(sweep: PreparedSweep, step: Step, kept: Bool, ranks: dict[int, Array]) -> Array | None:
    """Drivers number rings in any order, and a store by elevation. A sensor's first cloud puts its order in `ranks`."""
    ring = field_of(step, "ring")
    if ring is None or not ((ring[kept] >= 0) & (ring[kept] < _MAX_RINGS)).all():
        return None
    beam_id = np.where(kept, ring, 0).astype(np.int16)
    start = 0
    for posed, (size, level_from_lidar) in zip(step[0].parts, sweep.cloud.parts, strict=True):
        rows = start + np.flatnonzero(kept[start : start + size])
        sensor = posed.received.sensor
        start += size
        if len(rows):
            if sensor not in ranks:
                ranks[sensor] = _ranks(beam_id[rows], transform(invert(level_from_lidar), sweep.cloud.xyz[rows]))
            beam_id[rows] = ranks[sensor][beam_id[rows]]
    return beam_id[kept]


def _ranks(ring: Array, ray_m: Float32) -> Array:
    """A ring that has no return is put between its neighbours, or if it has a higher number than any, on top."""
    counts = np.bincount(ring)
    ranks = np.arange(_MAX_RINGS)
    seen = np.flatnonzero(counts)
    sines = np.bincount(ring, ray_m[:, 2] / np.linalg.norm(ray_m, axis=1))[seen] / counts[seen]
    ranks[: len(counts)] = np.interp(np.arange(len(counts)), seen, sines).argsort(kind="stable").argsort()
    return ranks


def _labels(source: SourceSweep, reviewed: Reviewed, following: SourceSweep) -> FlowLabels:
    sweep = reviewed.sweep
    result = reviewed.result
    quality = reviewed.step[0].quality
    assert sweep is not None
    assert result is not None
    ids = result.tracked.ids
    rows = with_wheels(sweep, np.flatnonzero(ids))[is_return(sweep.cloud.xyz.astype(float))]
    own = np.flatnonzero(rows >= 0)
    velocity = np.zeros_like(source.xyz)
    track_id = np.zeros(len(rows), np.int16)
    category = np.zeros(len(rows), np.uint8)
    velocity[own] = np.nan_to_num(result.onward)[rows[own]]
    category[own] = _categories(result)[rows[own]]
    track_id[own] = np.where(ids, (ids.astype(np.int64) - 1) % _MAX_TRACK_ID + 1, 0)[rows[own]]
    is_valid = rows == GROUND
    is_valid[own] = (np.isfinite(result.onward[:, 0]) & ~result.is_doubtful)[rows[own]]
    is_valid &= not (quality and quality.faults)
    moved = source.xyz + velocity * np.float32((following.stamp_ns - source.stamp_ns) / 1e9)
    total_flow_m = transform(invert(following.world_from_frame) @ source.world_from_frame, moved) - source.xyz
    return FlowLabels(total_flow_m, is_valid, category, track_id)


def _categories(result: SweepResult) -> UInt8:
    """Return each point's, from its object's class. Losses and metrics need one."""
    _, ids, objects = result.tracked
    categories = [Category.BACKGROUND, *(_CATEGORIES[each] for each in objects["class"])]
    return np.array(categories, np.uint8)[np.searchsorted(objects["id"], ids, "right")]
