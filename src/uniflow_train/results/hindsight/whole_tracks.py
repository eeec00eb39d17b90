"""One class and one size for each track, from all its sweeps, whichever chunks they fell in."""

from dataclasses import dataclass, field

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.types import OBJECT, PointClass
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking.classes import TYPICAL_SIZE_M, classify
from uniflow_core.tracking.objects import CENTRE, SIZE, VELOCITY, moved, vectors
from uniflow_train.results.hindsight.boxes import WAITS_M_S, headings_of
from uniflow_train.results.hindsight.sweep_results import SweepResult
from uniflow_train.results.track_summary import weighted_quantile

_SIZE_QUANTILE = 0.75  # Most views show only a part of an object, and a few take in a neighbour.
_SPEED_QUANTILE = 0.9  # Of the sweeps in which it moves: its top speed, without a bad sweep's.
_LEAST_SHARE = 2 / 3  # Of its class's typical size, as the smallest cars have. What seems smaller was seen in part.
_STRIDE_M = (0.8, 0.7)  # The length and width in which a walker's legs and arms swing.
_TRUNK_M = 0.2  # The radius of a walker's trunk.
_WALKS_M_S = 2.2  # A brisk walk.
_STILL_THERE = 0.5  # Of its points, which the box of an object that waits must hold.
_RANGE_NOISE_M = 0.1


@dataclass
class _Track:
    sightings: list[tuple[float, ...]] = field(default_factory=list)
    """Each one's length, width, top, bottom, speed and points, until the class and size are chosen."""
    kind: int = 0
    size_m: Float64 | None = None
    born_ns: int | None = None
    waiting: int = 0
    """How many of its records were added, and are not finished."""


class WholeTracks:
    """`add` each sweep's result, and `finish` the same sweeps in the same order, as much later as can be afforded."""

    def __init__(self) -> None:
        self._tracks: dict[int, _Track] = {}
        self._standing: dict[int, tuple[Array, Float64]] = {}
        """The first record and the sweep's pose, of each unfinished track that stood still when it was first found."""

    def add(self, sweep: PreparedSweep, result: SweepResult) -> None:
        """Learn from a sweep's objects."""
        _, ids, objects = result.tracked
        rows = np.flatnonzero(ids)
        bottoms_m = np.full(len(objects), np.inf)
        np.minimum.at(bottoms_m, np.searchsorted(objects["id"], ids[rows]), sweep.ground.height_above(sweep.xyz[rows]))
        speeds = np.linalg.norm(vectors(objects, VELOCITY), axis=1)
        sightings = np.column_stack([bottoms_m, speeds, objects["points"]])
        for row, number in enumerate(objects["id"].tolist()):
            if number not in self._tracks and speeds[row] < WAITS_M_S:
                self._standing[number] = objects[row : row + 1].copy(), sweep.odom_from_level
            track = self._tracks.setdefault(number, _Track())
            track.waiting += 1
            if track.size_m is None:
                track.sightings.append((*result.shapes_m[number], *sightings[row]))

    def finish(self, sweep: PreparedSweep, result: SweepResult) -> SweepResult:
        """Give a sweep's objects their class, size and age, and add those that wait to start."""
        _, ids, objects = result.tracked
        self._tracks = {number: track for number, track in self._tracks.items() if track.waiting}
        for number in objects["id"].tolist():
            self._tracks[number].waiting -= 1
            self._standing.pop(number, None)
        found = [self._find_waiting(sweep, ids, *each) for each in self._standing.values()]
        objects = np.sort(np.concatenate([objects, *found]), order="id")
        sizes_m = np.zeros((len(objects), 3))
        for row, number in enumerate(objects["id"].tolist()):
            track = self._tracks[number]
            if track.size_m is None:
                track.kind, track.size_m = _class_and_size(np.array(track.sightings))
                track.sightings.clear()
            track.born_ns = sweep.stamp_ns if track.born_ns is None else track.born_ns
            objects[["class", "age_s"]][row] = track.kind, (sweep.stamp_ns - track.born_ns) / 1e9
            sizes_m[row] = track.size_m
        _resize(objects, sizes_m)
        return result._replace(tracked=result.tracked._replace(objects=objects))

    def _find_waiting(self, sweep: PreparedSweep, ids: Array, first: Array, odom_from_level: Float64) -> Array:
        """Return a later track's record if its place is taken already, and give it the points there."""
        record = moved(first, invert(sweep.odom_from_level) @ odom_from_level)
        offset_m = sweep.xyz - vectors(record, CENTRE)
        flat_m = offset_m[:, :2] @ (1, 1j) / headings_of(record)
        local_m = np.column_stack([flat_m.real, flat_m.imag, offset_m[:, 2]])
        is_inside = (abs(local_m) < vectors(record, SIZE) / 2 + _RANGE_NOISE_M).all(1)
        if ids[is_inside].any() or is_inside.sum() <= _STILL_THERE * record["points"][0]:
            return np.zeros(0, OBJECT)
        ids[is_inside] = record["id"]
        record[[*VELOCITY, "yaw_rate"]] = 0
        return record


def _class_and_size(sightings: Float64) -> tuple[int, Float64]:
    *extents_m, bottoms_m, speeds, points = sightings.T
    seen_m = np.array([weighted_quantile(each, points, _SIZE_QUANTILE) for each in extents_m])
    top_speed = weighted_quantile(speeds, speeds >= WAITS_M_S, _SPEED_QUANTILE)
    kind = classify(seen_m, float(top_speed), float(bottoms_m.min()))
    typical_m = TYPICAL_SIZE_M[kind]
    if kind == PointClass.PEDESTRIAN:
        seen_m[:2] = np.maximum(seen_m[:2], _STRIDE_M)
    elif top_speed < _WALKS_M_S:  # It may be a group of people, whatever its size suggests.
        return int(kind), np.fmax(seen_m, TYPICAL_SIZE_M[PointClass.BACKGROUND])
    least_m = typical_m * (_LEAST_SHARE if kind else 1)
    return int(kind), np.where(seen_m >= least_m, seen_m, typical_m)


def _resize(objects: Array, sizes_m: Float64) -> None:
    """A box stays on the ground. The sides that face the sensor were seen, so it grows away from those."""
    headings = headings_of(objects)
    middle_m = (objects["x"] + 1j * objects["y"]) / headings
    slack_m = (sizes_m - vectors(objects, SIZE)) / 2
    room_m = np.maximum(slack_m[:, :2], 0)
    # A walker's limbs swing to both sides of what is seen. Only the far half of the trunk is missing.
    is_walker = objects["class"] == PointClass.PEDESTRIAN
    outwards = np.exp(1j * np.angle(middle_m[is_walker]))
    room_m[is_walker] = _TRUNK_M / 2 * abs(np.column_stack([outwards.real, outwards.imag]))
    shift_m = np.clip(np.column_stack([middle_m.real, middle_m.imag]), -room_m, room_m) @ (1, 1j) * headings
    objects["x"] += shift_m.real
    objects["y"] += shift_m.imag
    objects["z"] += slack_m[:, 2]
    objects["length"], objects["width"], objects["height"] = sizes_m.T
