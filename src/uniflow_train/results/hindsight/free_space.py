"""What other sweeps, seconds earlier or later, saw where a point is: free space, a surface, or nothing."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64, Int32, UInt8
from uniflow_core.common.jit import serial
from uniflow_core.ops.se3 import invert
from uniflow_core.ops.voxel_hash import find_key, new_slots, number_key, voxel_key_at
from uniflow_core.preprocess.visibility import Visibility, look, make_visibility
from uniflow_train.results.hindsight.chunk import Chunk
from uniflow_train.results.hindsight.linking import Sightings
from uniflow_train.results.hindsight.track import Track

_SPANS_S = (0.1, 0.3, 0.7, 1.5, 3.0)
_VOXEL_M = 0.25
_CLEAR_M = 0.3
_EMPTY, _MOVING, _STILL = range(3)


class Views(NamedTuple):
    """What V other sweeps saw at a sweep's M points. A place may be neither free nor occupied."""

    sweeps: Array
    """(V,) numbers in the chunk."""
    is_free: Bool
    """(M, V): its rays went through."""
    is_occupied: Bool
    """(M, V): it has a point there that was not seen to move."""
    is_hidden: Bool
    """(M, V): its rays ended before."""
    is_filled: Bool
    """(M, V): it has any point there."""


class Votes(NamedTuple):
    """For each of a track's points: what the sweeps saw at its place while the object was away."""

    free: Array
    occupied: Array
    in_view: Array
    filled: Array


def view_all(chunk: Chunk) -> list[Views]:
    """Ask, for each sweep, those around it."""
    steps = np.array(chunk.steps(_SPANS_S))
    keys = [_keys(pose, sweep.xyz) for pose, sweep in zip(chunk.poses, chunk.sweeps, strict=True)]
    tables = [
        _table(own, ~(ahead.is_moving & back.is_moving))
        for own, ahead, back in zip(keys, chunk.forward, chunk.backward, strict=True)
    ]
    views = []
    for number, sweep in enumerate(chunk.sweeps):
        others = np.setdiff1d(np.clip(number + np.append(steps, -steps), 0, len(chunk) - 1), number)
        poses = list(invert(chunk.poses[number]) @ chunk.poses[others])
        visibility = make_visibility([chunk.sweeps[other].images for other in others], poses, sweep.ground)
        is_free, is_hidden = _look_all(visibility, sweep.xyz)
        found = np.column_stack([_contents(keys[number], *tables[other]) for other in others])
        is_occupied = found == _STILL
        views.append(Views(others, is_free & ~is_occupied, is_occupied, is_hidden & ~is_occupied, found != _EMPTY))
    return views


def vote(chunk: Chunk, track: Track, views: list[Views], sightings: Sightings) -> Votes:
    """Count only the sweeps by which the object, as it is thought to move, has left each point's place."""
    votes = []
    for number, rows in sightings.items():
        own = views[number]
        sweep = number - track.first
        shift_m = _path_at(track, chunk.times_s[own.sweeps]) - track.path_m[sweep]
        along_m = (chunk.places_m[number][rows, None] * np.exp(-1j * np.angle(shift_m))).real
        is_left = along_m - along_m.min(0) + _CLEAR_M < abs(shift_m)
        votes.append(
            [
                (each & is_left).sum(1)
                for each in (own.is_free[rows], own.is_occupied[rows], ~own.is_hidden[rows], own.is_filled[rows])
            ]
        )
    return Votes(*np.concatenate(votes, axis=1))


def _path_at(track: Track, times_s: Array) -> Array:
    """Beyond its life, it keeps its velocity."""
    before_s, after_s = np.minimum(times_s - track.times_s[0], 0), np.maximum(times_s - track.times_s[-1], 0)
    within_m = np.interp(times_s, track.times_s, track.path_m)
    return np.asarray(within_m + before_s * track.velocity[0] + after_s * track.velocity[-1])


@serial
def _keys(pose: Float64, xyz: Float32) -> Array:
    keys = np.empty(len(xyz), np.int64)
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        u = pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3]
        v = pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3]
        w = pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3]
        keys[i] = voxel_key_at(u, v, w, _VOXEL_M)
    return keys


@serial
def _table(keys: Array, is_still: Bool) -> tuple[Int32, Array, UInt8]:
    """Return a hash table of a sweep's voxels, and what each holds."""
    slots = new_slots(len(keys))
    distinct = np.empty(len(keys), np.int64)
    count = 0
    contents = np.full(len(keys), _MOVING, np.uint8)
    for i in range(len(keys)):
        voxel = number_key(slots, distinct, count, keys[i])
        count += voxel == count
        if is_still[i]:
            contents[voxel] = _STILL
    return slots, distinct, contents


@serial
def _contents(keys: Array, slots: Int32, distinct: Array, contents: UInt8) -> UInt8:
    found = np.empty(len(keys), np.uint8)
    for i in range(len(keys)):
        voxel = find_key(slots, distinct, keys[i])
        found[i] = contents[voxel] if voxel >= 0 else _EMPTY
    return found


def _look_all(visibility: Visibility, xyz: Float32) -> tuple[Bool, Bool]:
    """Say for each point and each sweep whether that saw through its place, and whether it could not see it."""
    found = np.empty((len(visibility.starts) - 1, len(xyz), 2), np.float32)
    for sweep, own in enumerate(found):
        look(visibility, sweep, xyz, own)
    return found[..., 0].T > 0.5, found[..., 1].T > 0.5
