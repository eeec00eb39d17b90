"""Whole objects: joining the parts of a vehicle, and parting a person from a neighbour or a wall."""

import math

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64, Int32
from uniflow_core.common.jit import serial
from uniflow_core.ops.labels import members
from uniflow_core.ops.union_find import root_of
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking import boxes
from uniflow_core.tracking.classes import RIDER_M, RUNS_M_S
from uniflow_core.tracking.detections import Detections, Movers, by_detection
from uniflow_core.tracking.free_space import FreeSpace, seen_through
from uniflow_core.tracking.tracks import lengths, set_xy, xy_of

_CAR_M, _LORRY_M = (6.0, 2.3), (19.0, 3.0)  # The greatest length and width, with mirrors and noise.
_LORRY_TOP_M = 2.3  # Only a lorry or a bus is both taller than this and longer than a car.
_TOUCHING_M = 0.4  # Nothing fast keeps so close to something else.
_COUPLING_M = 1.0  # Rays may pass through a gap this short, as between a cab and its trailer.
_MAX_GAP_M = 4.5  # A hidden stretch that could hold a car may as well lie between two vehicles.
_ALIKE_M_S, _ALIKE_SHARE = 0.4, 0.15  # By how much the parts' velocities differ: this, and this share of the speed.
_SURE = 0.1  # The model has less doubt than this of a part whose front or back it sees.
_GAP_SAMPLES = np.linspace(0.2, 0.8, 5)[:, None]  # Shares of the way across a gap, clear of both its ends.

_FEW_PEOPLE_POINTS = 1000  # A few people have no more.
_PERSON_POINTS, _PERSON_M, _PERSON_TALL_M = 8, 0.9, 0.7  # At least so many, at most so wide, and at least so tall.
_LEAVES_S = 0.5  # In this time anything that counts as moving has left a gap that rays can find.
_STRAY_SHARE = 0.02  # Of a still surface's points, which seem seen through at its edges.
_BETWEEN_PEOPLE_M = 0.22  # The points of one body are closer than this from above, as the trunk is over the legs.


def join(sweep: PreparedSweep, place_m: Float32, group: Array, found: Detections) -> Array:
    """Return for each group of points the one that it is a part of, which may be itself."""
    whole = np.arange(len(found.points))
    speed_m_s = lengths(found.velocity)
    could_drive = (speed_m_s > RUNS_M_S) | (found.radius_m > RIDER_M[0] / 4)
    if len(whole) < 2 or not could_drive.any():
        return whole
    hosts = np.flatnonzero(could_drive)
    hosts = hosts[np.argsort(-found.points[hosts], kind="stable")]
    is_tall = np.bincount(group, place_m[:, 2] > _LORRY_TOP_M) > 0
    apart_m = _apart_m(hosts, found, is_tall)
    has_parts = np.isfinite(apart_m).any(1)
    if not has_parts.any():
        return whole
    ahead = found.velocity / np.maximum(speed_m_s, 1e-6)[:, None]
    order, starts = members(group, found.points)
    for k, own_m in zip(hosts[has_parts], apart_m[has_parts], strict=True):
        if whole[k] != k:
            continue
        part = np.argsort(own_m, kind="stable")[: np.count_nonzero(np.isfinite(own_m))]
        joined = np.append(k, part[whole[part] == part])
        axes = np.array([[ahead[k, 0], -ahead[k, 1], 0], [ahead[k, 1], ahead[k, 0], 0], [0, 0, 1]])
        low_m, high_m = boxes.group_extents(place_m, order, starts, joined, ahead[k])
        for taken in _grow(sweep, axes, low_m, high_m, speed_m_s[k] > RUNS_M_S):
            whole[whole == joined[taken]] = k
    return whole


@serial
def _apart_m(hosts: Array, found: Detections, is_tall: Bool) -> Float64:
    """Return each host's distance from the smaller groups in its lane that move as it does, and else infinity."""
    apart_m = np.full((len(hosts), len(found.points)), np.inf)
    for row, host in enumerate(hosts):
        velocity = xy_of(found.velocity[host])
        speed_m_s = max(abs(velocity), 1e-6)
        to_lane = velocity.conjugate() / speed_m_s
        for part in range(len(found.points)):
            away_m = xy_of(found.centroid_m[part]) - xy_of(found.centroid_m[host])
            if part == host or found.points[part] > found.points[host] or abs((away_m * to_lane).imag) >= _LORRY_M[1]:
                continue
            own, doubt = xy_of(found.velocity[part]), 1 - min(found.confidence[part], found.confidence[host])
            is_alike = abs(own - velocity) < _ALIKE_M_S + (_ALIKE_SHARE + doubt) * speed_m_s
            # A tall vehicle's side looks the same when it slides along itself, so its speed may be far off.
            may_slide = doubt > _SURE and is_tall[part] and is_tall[host]
            if (is_alike or (may_slide and abs((own * to_lane).imag) < _ALIKE_M_S)) and abs(away_m) <= _LORRY_M[0]:
                apart_m[row, part] = abs(away_m)
    return apart_m


def _grow(sweep: PreparedSweep, axes: Float64, low_m: Float64, high_m: Float64, is_fast: bool) -> list[int]:
    """Take (P, 3) extents along, across and up. Return those that make one vehicle with the first."""
    taken: list[int] = []
    low, high = low_m[0], high_m[0]
    for part in range(1, len(low_m)):
        gap_m = float(lengths(np.maximum(np.maximum(low_m[part] - high, low - high_m[part]), 0)))
        if gap_m > _MAX_GAP_M:
            continue
        joint_low, joint_high = np.minimum(low, low_m[part]), np.maximum(high, high_m[part])
        own_m, joint_m = high - low, joint_high - joint_low
        is_touching = gap_m < _TOUCHING_M
        is_vehicle = own_m[0] > RIDER_M[0] or (is_fast and (own_m[1] > RIDER_M[1] or is_touching))
        is_tall = joint_high[2] > _LORRY_TOP_M
        goes_on_tall = is_tall and (gap_m < _COUPLING_M or min(high[2], high_m[part, 2]) > _LORRY_TOP_M)
        length_m = (_LORRY_M if goes_on_tall or is_touching else _CAR_M)[0]
        width_m = (_LORRY_M if is_tall else _CAR_M)[1]
        if not is_vehicle or joint_m[0] > max(length_m, own_m[0]) or joint_m[1] > max(width_m, own_m[1]):
            continue
        if gap_m > _COUPLING_M:
            middle_m = (low_m[part] + high_m[part]) / 2
            start_m, end_m = middle_m.clip(low, high), middle_m.copy()
            end_m[:2] = start_m[:2].clip(low_m[part, :2], high_m[part, :2])
            if seen_through(sweep, (start_m + _GAP_SAMPLES * (end_m - start_m)) @ axes.T).mean() > 0.5:
                continue
        taken.append(part)
        low, high = joint_low, joint_high
    return taken


def agree(movers: Movers, group: Array, groups: int) -> Movers:
    """Give all the detections in a group one velocity and one confidence. The surer ones count for much more."""
    velocity, confidence = movers.velocity.copy(), movers.confidence.copy()
    _agree(by_detection(movers), movers.detection, group, groups, velocity, confidence)
    return movers._replace(velocity=velocity, confidence=confidence)


@serial
def _agree(
    found: Detections, detection: Array, group: Array, groups: int, velocity: Float32, confidence: Float32
) -> None:
    weights, velocities, confidences = np.zeros(groups), np.zeros((groups, 2)), np.zeros(groups)
    for i, d in enumerate(detection):
        weight = 1 / (1.02 - found.confidence[d]) ** 2
        weights[group[i]] += weight
        confidences[group[i]] += weight * found.confidence[d]
        for axis in range(2):
            velocities[group[i], axis] += weight * found.velocity[d, axis]
    for i, d in enumerate(detection):
        confidence[i] += confidences[group[i]] / weights[group[i]] - found.confidence[d]
        for axis in range(2):
            velocity[i, axis] += velocities[group[i], axis] / weights[group[i]] - found.velocity[d, axis]


def taken_along(sweep: PreparedSweep, movers: Movers, free_space: FreeSpace) -> Array:
    """Return the indices of the movers that are a still surface, which the model measured with a person beside it."""
    taken, found = [np.empty(0, np.int64)], by_detection(movers)
    asked = np.flatnonzero(_is_more_than_a_person(found)[movers.detection])
    if not len(asked):
        return asked
    was_free, was_surface = free_space.before(sweep, sweep.xyz.take(movers.rows[asked], 0))
    detection, has_come = movers.detection[asked], was_free > 0.5
    has_both = np.bincount(detection, has_come) >= _PERSON_POINTS
    has_both &= np.bincount(detection, was_surface * ~has_come) > _PERSON_POINTS
    for k in np.flatnonzero(has_both):
        own = np.flatnonzero(detection == k)
        place_m, is_new = movers.place_m[asked[own]], has_come[own]
        off_m = lengths(place_m[:, :2] - _quantile(place_m[is_new, :2], 0.5))
        is_surface = ~is_new & (off_m > _PERSON_M / 3)
        if was_surface[own[is_surface]].sum() > _PERSON_POINTS and _quantile(off_m[is_new], 0.9) < _PERSON_M / 2:
            # A slow vehicle's side stays a surface too, but leaves free space behind it.
            left_m = place_m[is_surface] - np.append(found.velocity[k], 0) * _LEAVES_S
            if (seen_through(sweep, left_m) > 0.5).mean() < _STRAY_SHARE:
                taken.append(asked[own[is_surface]])
    return np.concatenate(taken)


def _quantile(values: Array, share: float) -> Array:
    """As NumPy's along the first axis, for two or more values, in a tenth of the time."""
    rank, fraction = divmod(share * (len(values) - 1), 1)
    below, above = np.sort(values, 0)[int(rank) : int(rank) + 2]
    return np.asarray(below + fraction * (above - below))


def part_people(movers: Movers) -> Movers:
    """Give each person a detection of their own, where one holds several with room between them."""
    found = by_detection(movers)
    are_few = (found.radius_m < 2 * _PERSON_M) & (found.points <= _FEW_PEOPLE_POINTS)
    detection, count = movers.detection.copy(), len(found.points)
    for k in np.flatnonzero(_is_more_than_a_person(found) & are_few):
        rows = np.flatnonzero(movers.detection == k)
        person, people = _people(movers.place_m.take(rows, 0))
        if people > 1:
            detection[rows] = np.where(person > 0, count + person - 1, k)
            count += people - 1
    return movers._replace(detection=detection)


def _is_more_than_a_person(found: Detections) -> Bool:
    is_large = (found.radius_m > _PERSON_M / 3) & (found.points >= 2 * _PERSON_POINTS)
    return np.asarray(is_large & (lengths(found.velocity) < RUNS_M_S))


@serial
def _people(place_m: Float32) -> tuple[Array, int]:
    """Return each point's person, and how many there are: none, unless each large piece has a person's size."""
    piece, person = _pieces(place_m), np.zeros(len(place_m), np.int64)
    sizes = np.bincount(piece)
    people = np.flatnonzero(sizes >= _PERSON_POINTS)
    centre_m = np.zeros((len(people), 2))
    for k, own in enumerate(people):
        low_m, high_m, height_m = np.full(3, np.inf), np.full(3, -np.inf), 0.0
        for i in range(len(place_m)):
            if piece[i] != own:
                continue
            set_xy(centre_m[k], xy_of(centre_m[k]) + xy_of(place_m[i]) / sizes[own])
            height_m += place_m[i, 2] / sizes[own]
            for axis in range(3):
                low_m[axis], high_m[axis] = min(low_m[axis], place_m[i, axis]), max(high_m[axis], place_m[i, axis])
        is_tall = min(high_m[2] - low_m[2], height_m) > _PERSON_TALL_M
        if not is_tall or abs(xy_of(high_m) - xy_of(low_m)) >= _PERSON_M * math.sqrt(2):
            return person, 0
    for i in range(len(place_m)):
        for k in range(1, len(people)):
            if abs(xy_of(place_m[i]) - xy_of(centre_m[k])) < abs(xy_of(place_m[i]) - xy_of(centre_m[person[i]])):
                person[i] = k
    return person, len(people) if np.count_nonzero(np.bincount(person)) == len(people) else 0


@serial
def _pieces(place_m: Float32) -> Int32:
    """Return for each point the first of those that it is joined to, as seen from above."""
    piece = np.arange(len(place_m)).astype(np.int32)
    for i in range(len(place_m)):
        for j in range(i):
            apart_m2 = (place_m[i, 0] - place_m[j, 0]) ** 2 + (place_m[i, 1] - place_m[j, 1]) ** 2
            if (apart_m2 <= _BETWEEN_PEOPLE_M**2) & (piece[j] != piece[i]):
                own, other = root_of(piece, i), root_of(piece, j)
                piece[max(own, other)] = piece[i] = piece[j] = min(own, other)
    for i in range(len(piece)):
        piece[i] = piece[piece[i]]  # A parent comes before its members, so it already names the root.
    return piece
