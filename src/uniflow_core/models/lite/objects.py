"""Grouping the points that may be moving into rigid objects."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Int32
from uniflow_core.common.jit import serial
from uniflow_core.models.lite.features import SHIFT_X, SHIFT_Y, SIGMA, TO_CENTRE, TO_CENTRE_X, TO_CENTRE_Y
from uniflow_core.ops.labels import renumber
from uniflow_core.ops.pillars import CELL_M, HALF_WIDTH_M, Pillars
from uniflow_core.ops.union_find import root_of

_CANDIDATE_LOGIT = -1.5  # A chance of 18% to move. The second stage was trained on points above it.
_LIKELY = 0.4  # A group with no point this likely to move is hardly ever found to, so only training measures it.
_MAX_OBJECTS = 512  # Bounds a sweep's time.
_MAX_PROBES = 80  # The points of an object that registration uses, as in training.
_OVER_ALL_HEIGHTS_M = 256.0  # So that a height becomes a fraction, which orders only the points of one cell.
_MAX_VOTE_M = 12.0  # No point of a lorry is further from its centre.


class Objects(NamedTuple):
    """O objects, the M points of the newest sweep that belong to one, and P probes among those."""

    members: Array
    """(M,) rows of the newest sweep."""
    member_object: Array
    member_starts: Array
    """(O + 1,)."""
    probes: Array
    """(P,) rows of the newest sweep, grouped by object: the points that registration uses."""
    probe_object: Array
    probe_starts: Array
    """(O + 1,)."""
    centre_m: Float32
    """(O, 2)."""
    shift_m: Float32
    """(O, 2): the mean of the members' guesses."""
    sigma_m: Float32
    """(O,): the mean of their expected errors."""
    left_out: Array
    """The rows of likely movers for which there was no room among the objects."""
    left_out_objects: int


def find_objects(xyz: Float32, logit: Float32, guesses: Float32, pillars: Pillars, sample: int | None) -> Objects:
    """Group the newest sweep's likely movers. `sample` keeps at most that many groups, likely and unlikely alike."""
    members = np.flatnonzero(logit > _CANDIDATE_LOGIT)
    cells, member_cell = renumber(pillars.cell[members].astype(np.int64))
    position_m = ((pillars.coordinates[cells] + 0.5) * CELL_M - HALF_WIDTH_M).astype(np.float32)
    group = _group(position_m, guesses[cells])[member_cell]
    belief = 1 / (1 + np.exp(-logit[members]))
    mass = np.bincount(group, belief**2)
    kept = np.argsort(-mass, kind="stable")
    kept = kept[mass[kept] > 0.25]
    if not sample:
        kept = kept[np.bincount(group, belief > _LIKELY)[kept] > 0]
    kept, surplus = kept[:_MAX_OBJECTS], kept[_MAX_OBJECTS:]
    left_out = members[np.isin(group, surplus)] if len(surplus) else members[:0]
    if sample and len(kept) > sample:
        kept = kept[(np.arange(sample) * len(kept) + len(members) % len(kept)) // sample]
    number = np.full(len(mass), -1)
    number[kept] = np.arange(len(kept))
    # Ordered by cell within each object, so that evenly spaced probes cover it whatever the cloud's order.
    order = np.argsort(number[group] * len(cells) + member_cell + xyz[:, 2].take(members) / _OVER_ALL_HEIGHTS_M)
    order = order[number[group[order]] >= 0]
    members, member_object = members[order], number[group[order]]
    member_starts = np.searchsorted(member_object, np.arange(len(kept) + 1))
    described = _describe(xyz, guesses, pillars.cell, members, member_starts, belief[order])
    return Objects(members, member_object, member_starts, *described, left_out, len(surplus))


@serial
def _describe(
    xyz: Float32, guesses: Float32, cell: Int32, members: Array, starts: Array, belief: Float32
) -> tuple[Array, Array, Array, Float32, Float32, Float32]:
    """Return the fields of `Objects` from `probes` to `sigma_m`."""
    count = len(starts) - 1
    probes, probe_object = np.empty_like(members), np.empty_like(members)
    probe_starts = np.zeros_like(starts)
    centre_m, shift_m = np.zeros((count, 2), np.float32), np.zeros((count, 2), np.float32)
    sigma_m = np.zeros(count, np.float32)
    for o in range(count):
        size = starts[o + 1] - starts[o]
        taken = min(size, _MAX_PROBES)
        probe_starts[o + 1] = probe_starts[o] + taken
        for k in range(taken):
            probes[probe_starts[o] + k], probe_object[probe_starts[o] + k] = members[starts[o] + k * size // taken], o
        total = x = y = shift_x = shift_y = sigma = 0.0
        for i in range(starts[o], starts[o + 1]):
            row, own, weight = members[i], cell[members[i]], np.float64(belief[i])
            total, x, y = total + weight, x + weight * xyz[row, 0], y + weight * xyz[row, 1]
            shift_x, shift_y = shift_x + weight * guesses[own, SHIFT_X], shift_y + weight * guesses[own, SHIFT_Y]
            sigma += weight * guesses[own, SIGMA]
        centre_m[o, 0], centre_m[o, 1] = x / total, y / total
        shift_m[o, 0], shift_m[o, 1], sigma_m[o] = shift_x / total, shift_y / total, sigma / total
    return probes[: probe_starts[-1]], probe_object[: probe_starts[-1]], probe_starts, centre_m, shift_m, sigma_m


def _group(position_m: Float32, guesses: Float32) -> Int32:
    """Label the cells, joining any two that agree on their object's centre and on its shift."""
    vote_m = position_m + guesses[:, TO_CENTRE]
    reach_m = 0.25 + 0.12 * np.minimum(np.hypot(guesses[:, TO_CENTRE_X], guesses[:, TO_CENTRE_Y]), _MAX_VOTE_M)
    slack_m = 0.04 + 0.7 * guesses[:, SIGMA] + 0.1 * np.hypot(guesses[:, SHIFT_X], guesses[:, SHIFT_Y])
    return _link(np.ascontiguousarray(vote_m), reach_m, slack_m, guesses, np.argsort(vote_m[:, 0]))


@serial
def _link(vote_m: Float32, reach_m: Array, slack_m: Array, guesses: Float32, order: Array) -> Int32:
    parent = np.empty(len(order), np.int32)
    for i in range(len(order)):
        parent[i] = i
    for a in range(len(order)):
        i = order[a]
        for j in order[a + 1 :]:
            dx, dy = vote_m[j, 0] - vote_m[i, 0], vote_m[j, 1] - vote_m[i, 1]
            if dx > reach_m[i] + 0.25 + 0.12 * _MAX_VOTE_M:
                break
            if dx * dx + dy * dy < (reach_m[i] + reach_m[j]) ** 2:
                dx, dy = guesses[i, SHIFT_X] - guesses[j, SHIFT_X], guesses[i, SHIFT_Y] - guesses[j, SHIFT_Y]
                if math.sqrt(dx**2 + dy**2) < slack_m[i] + slack_m[j]:
                    parent[root_of(parent, i)] = root_of(parent, j)
    for i in range(len(parent)):
        parent[i] = root_of(parent, i)
    return parent
