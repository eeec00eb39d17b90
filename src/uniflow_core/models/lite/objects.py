"""Grouping the points that may be moving into rigid objects."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Int32
from uniflow_core.common.jit import inline, serial
from uniflow_core.models.lite.features import SHIFT, SHIFT_X, SHIFT_Y, SIGMA, TO_CENTRE, TO_CENTRE_X, TO_CENTRE_Y
from uniflow_core.ops.pillars import CELL_M, HALF_WIDTH_M, Pillars

_CANDIDATE_LOGIT = -1.5  # A chance of 18% to move. The second stage was trained on points above it.
_LIKELY = 0.4  # A group with no point this likely to move is hardly ever found to, so only training measures it.
_MAX_OBJECTS = 512  # Bounds a sweep's time.
_MAX_PROBES = 80  # The points of an object that registration uses, as in training.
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
    cells, member_cell = np.unique(pillars.cell[members], return_inverse=True)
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
    order = np.lexsort((xyz[members, 2], member_cell, number[group]))
    order = order[number[group[order]] >= 0]
    members, member_object, belief = members[order], number[group[order]], belief[order]

    counts = np.bincount(member_object, minlength=len(kept))
    firsts, probe_counts = np.cumsum(counts) - counts, np.minimum(counts, _MAX_PROBES)
    probe_starts = np.concatenate([[0], np.cumsum(probe_counts)])
    probe_object = np.repeat(np.arange(len(kept)), probe_counts)
    rank = np.arange(len(probe_object)) - probe_starts[probe_object]
    probes = members[firsts[probe_object] + rank * counts[probe_object] // probe_counts[probe_object]]

    def mean(values: Float32) -> Float32:
        total = np.add.reduceat(belief[:, None], firsts)
        return np.ascontiguousarray(np.add.reduceat(values * belief[:, None], firsts) / total, np.float32)

    own = guesses[pillars.cell[members]]
    return Objects(
        members=members,
        member_object=member_object,
        member_starts=np.append(firsts, len(members)),
        probes=probes,
        probe_object=probe_object,
        probe_starts=probe_starts,
        centre_m=mean(xyz[members, :2]),
        shift_m=mean(own[:, SHIFT]),
        sigma_m=mean(own[:, SIGMA, None])[:, 0],
        left_out=left_out,
        left_out_objects=len(surplus),
    )


def _group(position_m: Float32, guesses: Float32) -> Int32:
    """Label the cells, joining any two that agree on their object's centre and on its shift."""
    vote_m = position_m + guesses[:, TO_CENTRE]
    reach_m = 0.25 + 0.12 * np.minimum(np.hypot(guesses[:, TO_CENTRE_X], guesses[:, TO_CENTRE_Y]), _MAX_VOTE_M)
    slack_m = 0.04 + 0.7 * guesses[:, SIGMA] + 0.1 * np.hypot(guesses[:, SHIFT_X], guesses[:, SHIFT_Y])
    return _link(np.ascontiguousarray(vote_m), reach_m, slack_m, guesses, np.argsort(vote_m[:, 0]))


@inline
def _root(parent: Int32, i: int) -> int:
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i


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
                    parent[_root(parent, i)] = _root(parent, j)
    for i in range(len(parent)):
        parent[i] = _root(parent, i)
    return parent
