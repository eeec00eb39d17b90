"""Whole objects: joining the parts of a vehicle, and parting a person from a neighbour or a wall."""

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking import boxes
from uniflow_core.tracking.classes import RIDER_M, RUNS_M_S
from uniflow_core.tracking.detections import Detections, Movers, summarise
from uniflow_core.tracking.free_space import FreeSpace, seen_through
from uniflow_core.tracking.tracks import lengths

_CAR_M, _LORRY_M = (6.0, 2.3), (19.0, 3.0)  # The greatest length and width, with mirrors and noise.
_LORRY_TOP_M = 2.3  # Only a lorry or a bus is both taller than this and longer than a car.
_TOUCHING_M = 0.4  # Nothing fast keeps so close to something else.
_COUPLING_M = 1.0  # Rays may pass through a gap this short, as between a cab and its trailer.
_MAX_GAP_M = 4.5  # A hidden stretch that could hold a car may as well lie between two vehicles.
_ALIKE_M_S, _ALIKE_SHARE = 0.4, 0.15  # By how much the parts' velocities differ: this, and this share of the speed.
_SURE = 0.1  # The model has less doubt than this of a part whose front or back it sees.
_GAP_SAMPLES = np.linspace(0.2, 0.8, 5)[:, None]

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
    host, part = _neighbours(hosts, found, is_tall)
    if not len(host):
        return whole
    ahead = found.velocity / np.maximum(speed_m_s, 1e-6)[:, None]
    order = np.argsort(group, kind="stable")
    starts = np.append(0, np.cumsum(found.points))
    for k in dict.fromkeys(host.tolist()):
        if whole[k] != k:
            continue
        members = np.append(k, part[(host == k) & (whole[part] == part)])
        axes = np.array([[ahead[k, 0], -ahead[k, 1], 0], [ahead[k, 1], ahead[k, 0], 0], [0, 0, 1]])
        low_m, high_m = boxes.group_extents(place_m, order, starts, members, ahead[k])
        for taken in _grow(sweep, axes, low_m, high_m, speed_m_s[k] > RUNS_M_S):
            whole[whole == members[taken]] = k
    return whole


def _neighbours(hosts: Array, found: Detections, is_tall: Bool) -> tuple[Array, Array]:
    """Pair each host with the smaller groups in its lane that move as it does."""
    near = cKDTree(found.centroid_m[hosts]).sparse_distance_matrix(
        cKDTree(found.centroid_m), _LORRY_M[0], output_type="ndarray"
    )
    near = near[np.lexsort((near["v"], near["i"]))]
    host, part = hosts[near["i"]], near["j"]
    velocity, apart_m = found.velocity[host], found.centroid_m[part] - found.centroid_m[host]
    speed_m_s = np.maximum(lengths(velocity), 1e-6)
    is_in_lane = abs(velocity[:, 0] * apart_m[:, 1] - velocity[:, 1] * apart_m[:, 0]) < _LORRY_M[1] * speed_m_s
    doubt = 1 - np.minimum(found.confidence[part], found.confidence[host])
    is_alike = lengths(found.velocity[part] - velocity) < _ALIKE_M_S + (_ALIKE_SHARE + doubt) * speed_m_s
    # A tall vehicle's side looks the same when it slides along itself, so its speed may be far off.
    across_m_s = abs(velocity[:, 0] * found.velocity[part, 1] - velocity[:, 1] * found.velocity[part, 0]) / speed_m_s
    is_alike |= (across_m_s < _ALIKE_M_S) & (doubt > _SURE) & is_tall[part] & is_tall[host]
    is_kept = is_in_lane & is_alike & (found.points[part] <= found.points[host]) & (part != host)
    return host[is_kept], part[is_kept]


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
    found = summarise(movers, movers.detection, movers.detection.max(initial=-1) + 1)
    weight = (1 / (1.02 - found.confidence) ** 2)[movers.detection]
    own = np.column_stack([found.velocity, found.confidence])[movers.detection]
    sums = np.column_stack([np.bincount(group, weight * each, groups) for each in own.T])
    change = ((sums / np.bincount(group, weight, groups)[:, None])[group] - own).astype(np.float32)
    velocity = movers.velocity.copy()
    velocity[:, :2] += change[:, :2]
    return movers._replace(velocity=velocity, confidence=movers.confidence + change[:, 2])


def taken_along(sweep: PreparedSweep, movers: Movers, found: Detections, free_space: FreeSpace) -> Array:
    """Return the indices of the movers that are a still surface, which the model measured with a person beside it."""
    taken = [np.empty(0, np.int64)]
    could_be = (lengths(found.velocity) < RUNS_M_S) & (found.radius_m > _PERSON_M / 3)
    for k in np.flatnonzero(could_be & (found.points >= 2 * _PERSON_POINTS)):
        own = np.flatnonzero(movers.detection == k)
        place_m = movers.place_m[own]
        was_free, was_surface = free_space.before(sweep, sweep.xyz[movers.rows[own]])
        is_new = was_free > 0.5
        if is_new.sum() < _PERSON_POINTS:
            continue
        off_m = lengths(place_m - np.median(place_m[is_new], 0))
        is_surface = ~is_new & (off_m > _PERSON_M / 3)
        if np.quantile(off_m[is_new], 0.9) < _PERSON_M / 2 and was_surface[is_surface].sum() > _PERSON_POINTS:
            # A slow vehicle's side stays a surface too, but leaves free space behind it.
            left_m = place_m[is_surface] - np.append(found.velocity[k], 0) * _LEAVES_S
            if (seen_through(sweep, left_m) > 0.5).mean() < _STRAY_SHARE:
                taken.append(own[is_surface])
    return np.concatenate(taken)


def part_people(movers: Movers, found: Detections) -> Movers:
    """Give each person a detection of their own, where one holds several with room between them."""
    could_be_several = (lengths(found.velocity) < RUNS_M_S) & (found.points >= 2 * _PERSON_POINTS)
    could_be_several &= (found.radius_m > _PERSON_M / 3) & (found.radius_m < 2 * _PERSON_M)
    detection, count = movers.detection.copy(), len(found.points)
    for k in np.flatnonzero(could_be_several):
        rows = np.flatnonzero(movers.detection == k)
        place_m = movers.place_m[rows]
        if len(rows) > 1000:  # More than a few people have.
            continue
        a, b = cKDTree(place_m[:, :2]).query_pairs(_BETWEEN_PEOPLE_M, output_type="ndarray").T
        piece = connected_components(coo_matrix((np.ones(len(a)), (a, b)), (len(rows),) * 2), directed=False)[1]
        pieces = [place_m[piece == each] for each in np.flatnonzero(np.bincount(piece) >= _PERSON_POINTS)]
        if len(pieces) < 2 or sum(map(len, pieces)) < 0.8 * len(rows):
            continue
        size_m = np.array([np.ptp(each, axis=0) for each in pieces])
        centre_m = np.array([each.mean(0) for each in pieces])
        if (lengths(size_m) < _PERSON_M * np.sqrt(2)).all() and (size_m[:, 2] > _PERSON_TALL_M).all():
            person = lengths(place_m[:, None] - centre_m).argmin(1)
            if np.bincount(person, minlength=len(pieces)).all() and (centre_m[:, 2] > _PERSON_TALL_M).all():
                detection[rows] = np.where(person > 0, count + person - 1, k)
                count += len(pieces) - 1
    return movers._replace(detection=detection)
