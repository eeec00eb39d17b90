"""One set of tracks from those that were followed forwards and those that were followed backwards.

The forward tracks are kept as they are, since joining all that overlap would make one object of a crowd. A backward
track adds its points to the forward one that it runs with, and joins one that ended to one that started later.
"""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_train.results.hindsight.chunk import Chunk, as_complex

Sightings = dict[int, Array]
"""An object's rows in each of the sweeps that have some, by the sweep's number in the chunk."""

_MIN_SHARE = 0.25  # Of a backward track's points, which a forward one must hold for them to be the same thing.
_MAX_GAP_S = 1.0
_MEETS_M = 0.3
_MIN_FIT = 0.5
_END_POINTS = 100
_ALIKE_M_S, _ALIKE_SHARE = 0.6, 0.25


def link(chunk: Chunk) -> list[Sightings]:
    """Return the objects. No point is in two."""
    forward = _tracks([each.ids * known for each, known in zip(chunk.forward, chunk.is_estimated, strict=True)])
    backward = _tracks([each.ids * known for each, known in zip(chunk.backward, chunk.is_estimated, strict=True)])
    hosts = {number: _hosts(chunk, sightings) for number, sightings in backward.items()}
    first_part = _continuations(forward, list(hosts.values()))

    objects: defaultdict[int, Sightings] = defaultdict(dict)
    for number, sightings in forward.items():
        objects[first_part[number]] |= sightings
    for number, sightings in backward.items():
        met = np.array(list(hosts[number]))
        for sweep, rows in sightings.items():
            if not len(free := rows[chunk.forward[sweep].ids[rows] == 0]):
                continue
            owner = first_part[hosts[number][met[abs(met - sweep).argmin()]]] if len(met) else -number
            if sweep not in hosts[number] and sweep in objects[owner]:  # Its host is elsewhere just now.
                owner = -number
            objects[owner][sweep] = np.append(objects[owner].get(sweep, free[:0]), free)
    return _stitched(chunk, [dict(sorted(sightings.items())) for sightings in objects.values() if sightings])


class _End(NamedTuple):
    """A track's first or last sighting."""

    time_s: float
    place_m: Array
    velocity: complex


def _stitched(chunk: Chunk, tracks: list[Sightings]) -> list[Sightings]:
    """Join each track to one that ended just before, if that one's points were on their way to where it starts."""
    joined: list[Sightings] = []
    ends: list[_End] = []
    for sightings in sorted(tracks, key=min):
        start, end = (_end(chunk, sightings, sweep) for sweep in (min(sightings), max(sightings)))
        fits = [_fit(earlier, start) for earlier in ends]
        if max(fits, default=0) >= _MIN_FIT:
            best = int(np.argmax(fits))
            joined[best] = joined[best] | sightings
            ends[best] = end
        else:
            joined.append(sightings)
            ends.append(end)
    return joined


def _end(chunk: Chunk, sightings: Sightings, sweep: int) -> _End:
    rows = sightings[sweep]
    passes = (chunk.forward[sweep], chunk.backward[sweep])
    moving = np.concatenate([each.velocity[rows[each.is_moving[rows]]] for each in passes])
    velocity = as_complex(moving).sum() / max(len(moving), 1) * chunk.headings[sweep]
    return _End(chunk.times_s[sweep], chunk.places_m[sweep][rows[:: 1 + len(rows) // _END_POINTS]], velocity)


def _fit(end: _End, start: _End) -> float:
    """Return the share of the points, of either, that meet the other's."""
    gap_s = start.time_s - end.time_s
    velocity = (start.velocity + end.velocity) / 2
    if not 0 < gap_s <= _MAX_GAP_S or abs(start.velocity - end.velocity) > _ALIKE_M_S + _ALIKE_SHARE * abs(velocity):
        return 0.0
    meets = (
        abs(end.place_m[:, None] + velocity * gap_s - start.place_m) < _MEETS_M + _ALIKE_SHARE * abs(velocity) * gap_s
    )
    return float(max(meets.any(0).mean(), meets.any(1).mean()))


def grouped(rows: Array, keys: Array) -> dict[int, Array]:
    """Return the rows that have each key, in the order of the keys."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(rows[order], starts)[1:], strict=True))


def _tracks(ids: list[Array]) -> dict[int, Sightings]:
    tracks: defaultdict[int, Sightings] = defaultdict(dict)
    for sweep, own in enumerate(ids):
        rows = np.flatnonzero(own)
        for number, part in grouped(rows, own[rows]).items():
            tracks[number][sweep] = part
    return tracks


def _hosts(chunk: Chunk, sightings: Sightings) -> dict[int, int]:
    """Return, by sweep, the forward track that holds most of a backward track's points."""
    hosts = {}
    for sweep, rows in sightings.items():
        ids = chunk.forward[sweep].ids[rows]
        numbers, counts = np.unique(ids[ids > 0], return_counts=True)
        if len(numbers) and counts.max() >= _MIN_SHARE * len(rows):
            hosts[sweep] = int(numbers[counts.argmax()])
    return hosts


def _continuations(forward: dict[int, Sightings], all_hosts: list[dict[int, int]]) -> dict[int, int]:
    """Return, for each forward track, the first of those that it continues, or itself."""
    earlier: dict[int, int] = {}
    for hosts in all_hosts:
        for before, after in pairwise(hosts.values()):
            if max(forward[before]) < min(forward[after]) and after not in earlier and before not in earlier.values():
                earlier[after] = before
    first_part: dict[int, int] = {}
    for number in sorted(forward, key=lambda number: min(forward[number])):
        first_part[number] = first_part[earlier[number]] if number in earlier else number
    return first_part
