"""From both directions' estimates of a chunk to the objects that really moved in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool
from uniflow_train.results.hindsight import free_space
from uniflow_train.results.hindsight.chunk import Chunk, as_complex
from uniflow_train.results.hindsight.free_space import Views, Votes
from uniflow_train.results.hindsight.linking import Sightings, grouped, link
from uniflow_train.results.hindsight.shape import BASELINES_S, Shape, centroid_shifts
from uniflow_train.results.hindsight.track import Track

_REGISTRATIONS = 2
_WENT_M, _WENT_M_S = 0.5, 0.3  # It must get this far, or in a short life go this fast,
_LARGE_M = 1.0  # and more so if its radius is larger than this: a long side seems to slide along itself.
_WITNESSES = 3
_MOSTLY = 1.5
_FREE = 0.25
_OCCUPIED = 0.25  # Of the views of a static surface. In the others, the beams fall beside the place.
_RING_M, _RING_SHARE = 0.35, 0.4
_ON_SHAPE_M = 0.15
_NEAR_M = 0.5
_REFUTING_VOTES, _STATIC_VOTES = 4, 3  # For a whole track, and for one of its points.
_FOUND_AGAIN = 0.3  # Of its typical points, which must fit its shape in a sweep where it had none.


class Review(NamedTuple):
    """What came of a chunk."""

    movers: list[Track]
    unproved: list[Track]
    """What neither went anywhere, nor was shown to be part of the static scene."""
    views: list[Views]
    is_refuted: list[Bool]
    """For each sweep: the points that were tracked, and shown to be static."""


def review(chunk: Chunk, given: Sequence[Array] = ()) -> Review:
    """Link, smooth, register and judge every track. `given` has the ids of the first sweeps, if those are settled."""
    views = free_space.view_all(chunk)
    steps = chunk.steps(BASELINES_S)
    movers, unproved = list[Track](), list[Track]()
    is_refuted = [np.zeros_like(each) for each in chunk.is_estimated]
    for sightings in link(chunk):
        track = Track(chunk, sightings)
        votes = free_space.vote(chunk, track, views, sightings)
        total = Votes(*(each.sum() for each in votes))
        # A lasting ghost is called moving wherever it stands. One point's place may also be filled by a follower.
        if _stays(total._replace(occupied=total.filled), _REFUTING_VOTES) or _is_ring(chunk, track):
            for number, rows in sightings.items():
                is_refuted[number][rows] = True
            continue
        if (is_static := _stays(votes, _STATIC_VOTES)).any():
            if not (sightings := _without(track, is_static)):
                continue
            track = Track(chunk, sightings)
        for _ in range(_REGISTRATIONS * (len(sightings) > 1)):
            track.fit(Shape(track).register(steps), centroid_shifts(track, steps))
        has_moved = _went_somewhere(track) and _is_witnessed(track, total)
        (movers if has_moved or _moved_earlier(track, given) else unproved).append(track)

    is_free = [each.copy() for each in chunk.is_estimated]
    for track in movers:
        for number, rows in track.sightings.items():
            is_free[number][rows] = False
    for track in sorted(movers, key=lambda track: -len(track.points.rows)):
        _complete(chunk, track, views, is_free)
    return Review(movers, unproved, views, is_refuted)


def _moved_earlier(track: Track, given: Sequence[Array]) -> bool:
    """A mover may wait for longer than a chunk."""
    ids = [own[track.sightings[number]] for number, own in enumerate(given) if number in track.sightings]
    return bool(ids) and bool(np.mean(np.concatenate(ids) > 0) > 0.5)


def _went_somewhere(track: Track) -> bool:
    seen = np.flatnonzero(track.counts)
    path_m = track.path_m[max(seen[0] - 1, 0) : seen[-1] + 2]
    moving_s = np.ptp(track.times_s[max(seen[0] - 1, 0) : seen[-1] + 2])
    needed_m = min(_WENT_M, _WENT_M_S * moving_s) * max(1, np.median(track.radius_m[seen]) / _LARGE_M)
    return bool(np.hypot(np.ptp(path_m.real), np.ptp(path_m.imag)) >= needed_m)


def _is_witnessed(track: Track, votes: Votes) -> bool:
    """One sweep's match may be chance. What the model mostly left still needs free space to prove it."""
    is_under_way = abs(track.velocity) >= _WENT_M_S
    moving = track.moving[is_under_way].sum()
    still = track.still[is_under_way].sum()
    left_space = votes.free >= max(_REFUTING_VOTES, 2 * votes.occupied, _FREE * votes.in_view)
    return bool(
        track.directions.sum() >= min(_WITNESSES, len(track.life) - 1) and (left_space or moving > _MOSTLY * still)
    )


def _is_ring(chunk: Chunk, track: Track) -> bool:
    """Where a beam meets the ground, what is left of that travels with the sensor, and leaves free space behind."""
    if np.median(track.points.height_m) > _RING_M:
        return False
    seen = np.flatnonzero(track.counts)
    sensor_m = as_complex(chunk.poses[track.life, :2, 3])
    pace = np.gradient(sensor_m, track.times_s)[seen]
    # Only the part towards the sensor shows, as a ring slides along itself unseen.
    outwards = np.exp(1j * np.angle(track.centroid_m - sensor_m))[seen]
    closing = ((track.velocity[seen] - pace) / outwards).real
    return bool(np.median(abs(closing)) < _RING_SHARE * np.median(abs(pace)))


def _stays(votes: Votes, enough: int) -> Array:
    """Say whether something is still there when it should have left."""
    return np.asarray(
        (votes.occupied >= enough) & (votes.occupied > np.maximum(2 * votes.free, _OCCUPIED * votes.in_view))
    )


def _without(track: Track, is_dropped: Array) -> Sightings:
    return grouped(track.points.rows[~is_dropped], track.points.sweep[~is_dropped] + track.first)


def _complete(chunk: Chunk, track: Track, views: list[Views], is_free: list[Array]) -> None:
    """Give a track the points that were missed, but lie on its shape and not on anything that stayed behind."""
    reach_m = abs(track.points.place_m - track.centre_m[track.points.sweep]).max() + _NEAR_M
    shape = Shape(track)
    sightings = dict(track.sightings)
    typical = np.median(track.counts[track.counts > 0])
    for number, centre_m in zip(track.life, track.centre_m, strict=True):
        places_m = chunk.places_m[number]
        rows = np.flatnonzero(is_free[number] & (np.abs(places_m - complex(centre_m)) < reach_m))
        sweep = np.full(len(rows), number - track.first)
        rows = rows[shape.holds(sweep, places_m[rows], chunk.heights_m[number][rows], _ON_SHAPE_M)]
        if not len(rows):
            continue
        own = sightings.get(number, rows[:0])
        free, occupied, *_ = (
            each[len(own) :] for each in free_space.vote(chunk, track, views, {number: np.append(own, rows)})
        )
        ever_free = views[number].is_free[rows].sum(1)
        ever_occupied = views[number].is_occupied[rows].sum(1)
        is_proved = ever_free.sum() > ever_occupied.sum()
        rows = rows[(free >= occupied) & (ever_occupied < len(views[number].sweeps) / 2)]
        if len(rows) and (len(rows) <= len(own) or (is_proved and len(own) + len(rows) >= _FOUND_AGAIN * typical)):
            sightings[number] = np.append(own, rows)
            is_free[number][rows] = False
    track.set_points(dict(sorted(sightings.items())))
