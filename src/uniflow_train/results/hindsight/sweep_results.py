"""Each sweep's share of a review: its points' velocities and doubts, and its objects."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.types import OBJECT
from uniflow_core.models.flow_model import NO_OBJECT, Motion
from uniflow_core.ops.se3 import invert
from uniflow_core.tracking.tracker import Tracked
from uniflow_train.results.hindsight.boxes import Boxes, fit_boxes
from uniflow_train.results.hindsight.chunk import Chunk, as_pairs
from uniflow_train.results.hindsight.review import Review
from uniflow_train.results.hindsight.track import Track

_STANDS_M_S = 0.15
_SURE = 0.5
_STAYED = 0.3  # A point of an unproved track is static if this share of the other sweeps have one there.
_SEEN_THROUGH = 3  # By this many sweeps, a static point may be a missed mover's.
_SIGMA_M_S, _SIGMA_SHARE = 0.08, 0.3


class SweepResult(NamedTuple):
    """The result for a prepared sweep's M points."""

    tracked: Tracked
    """As the pipeline gives it: velocities are those since the previous sweep, or in the first until the next."""
    onward: Float32
    """(M, 3) m/s until the next sweep."""
    is_doubtful: Bool
    shapes_m: dict[int, Float64]
    """By id, the `shape_m` of the boxes."""


def sweep_results(
    chunk: Chunk, found: Review, ids: Sequence[int], numbers: range, headings: Mapping[int, complex]
) -> list[SweepResult]:
    """Return the results for some of a chunk's sweeps, given the movers' ids and any earlier headings."""
    results = {number: _static(chunk, found, number) for number in numbers}
    records: dict[int, list[Array]] = {number: [] for number in numbers}
    for track in found.unproved:
        for number in track.sightings.keys() & results:
            rows = track.sightings[number]
            results[number].is_doubtful[rows] = found.views[number].is_occupied[rows].mean(1) < _STAYED
    for index, (track, track_id) in enumerate(zip(found.movers, ids, strict=True)):
        boxes = fit_boxes(track, headings.get(track_id, 0))
        objects = _objects(chunk, track, boxes)
        objects["id"] = track_id
        for number in range(max(min(track.sightings), numbers.start), min(max(track.sightings) + 1, numbers.stop)):
            records[number].append(objects[number - track.first])
            results[number].shapes_m[track_id] = boxes.shape_m[number - track.first]
            if number in track.sightings:
                _give_motion(chunk, track, number, results[number], index, track_id)
    return [
        result._replace(tracked=result.tracked._replace(objects=np.sort(np.array(records[number], OBJECT), order="id")))
        for number, result in results.items()
    ]


def _static(chunk: Chunk, found: Review, number: int) -> SweepResult:
    """Start from a sweep in which nothing moves."""
    passes = (chunk.forward[number], chunk.backward[number])
    is_estimated = chunk.is_estimated[number]
    views = found.views[number]
    velocity = np.zeros((len(is_estimated), 3), np.float32)
    velocity[~is_estimated] = np.nan
    answers = [each for each in passes if each.is_estimated.any()] or passes
    confidence = np.mean([np.where(each.is_moving, 1 - each.confidence, each.confidence) for each in answers], 0)
    # What fooled the model has most to teach it, so only a place that was never seen occupied is in doubt.
    is_doubtful = (views.is_free.sum(1) >= _SEEN_THROUGH) & ~views.is_occupied.any(1) & ~found.is_refuted[number]
    motion = Motion(
        velocity, answers[0].classes, confidence * is_estimated, np.full(len(velocity), NO_OBJECT, np.int32)
    )
    return SweepResult(
        Tracked(motion, np.zeros(len(velocity), np.uint32), np.zeros(0, OBJECT)), velocity.copy(), is_doubtful, {}
    )


def _give_motion(chunk: Chunk, track: Track, number: int, result: SweepResult, index: int, track_id: int) -> None:
    rows = track.sightings[number]
    sweep = number - track.first
    motion = result.tracked.motion
    assert motion.confidence is not None
    assert motion.objects is not None
    for lead, velocities in enumerate((motion.velocity, result.onward)):
        flat = track.velocity_at(sweep, chunk.places_m[number][rows], lead) / chunk.headings[number]
        speed = abs(flat.mean())
        velocities[rows] = np.column_stack([as_pairs(flat), track.climb[sweep] * abs(flat)]) * (speed >= _STANDS_M_S)
    motion.confidence[rows] = _confidence(track)[sweep]
    motion.objects[rows] = index
    result.tracked.ids[rows] = track_id
    result.is_doubtful[rows] = track.agreement[sweep] < _SURE


def _confidence(track: Track) -> Float64:
    return np.asarray(np.sqrt(track.confidence * track.agreement))


def _objects(chunk: Chunk, track: Track, boxes: Boxes) -> Array:
    """Return a record for each sweep of a life, in that sweep's level frame."""
    objects = np.zeros(len(track.life), OBJECT)
    centre_m, heading, size_m, _ = boxes
    turns = chunk.headings[track.life]
    confidence = _confidence(track)
    velocity = np.array([track.velocity_at(sweep, place_m, 0) for sweep, place_m in enumerate(centre_m)]) / turns
    velocity *= abs(velocity) >= _STANDS_M_S
    for sweep, number in enumerate(track.life):
        pose = chunk.poses[number]
        ground = chunk.sweeps[number].ground
        x, y, _ = (invert(pose) @ (centre_m[sweep].real, centre_m[sweep].imag, pose[2, 3], 1))[:3]
        z = -ground.height_above(np.array([[x, y, -size_m[sweep, 2] / 2]], np.float32))[0]
        objects[["x", "y", "z"]][sweep] = x, y, z
    yaw = np.angle(heading / turns)
    objects["qz"], objects["qw"] = np.sin(yaw / 2), np.cos(yaw / 2)
    objects["length"], objects["width"], objects["height"] = size_m.T
    objects["vx"] = velocity.real
    objects["vy"] = velocity.imag
    objects["vz"] = track.climb * abs(velocity)
    objects["yaw_rate"] = track.yaw_rate
    objects["points"] = track.counts
    objects["confidence"] = confidence
    objects["velocity_sigma"] = _SIGMA_M_S + _SIGMA_SHARE * (1 - confidence) * np.maximum(abs(velocity), 1)
    return objects
