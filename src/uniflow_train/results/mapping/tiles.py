"""A cube of a map: its voxels, and what hit each of them when."""

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64, Int32
from uniflow_core.common.jit import serial
from uniflow_core.ops.voxel_hash import new_slots, number_key, voxel_key

XYZ = slice(3)
INTENSITY = 3
HEIGHT = 4
VALUES = 5
"""A point's values: its place from the tile's corner, its intensity, and its height above the ground."""

VOXEL = np.dtype(
    [
        ("mean", np.float32, VALUES),  # Of its still points, if it has any.
        ("points", np.float32),  # The still ones.
        ("still", np.int32),  # How many sweeps had a still point in it.
        ("moving", np.int32),  # How many had a mover's.
        ("still_ms", np.int32),  # The last such sweeps' times, which count from 1.
        ("moving_ms", np.int32),
        ("swept_ms", np.int32),  # When a proved track's box last covered it.
    ]
)
_FIRST_ROOM = 255
_GROWTH = 0.25


class Tile:
    """Records of `VOXEL`, in the order in which they were first hit."""

    def __init__(self, corner_m: Float64) -> None:
        self.corner_m = corner_m
        self._count = 0
        self._voxels, self._keys, self._slots = np.zeros(0, VOXEL), np.zeros(0, np.int64), np.zeros(0, np.int32)

    @property
    def voxels(self) -> Array:
        """A view, which lasts until the next `add`."""
        return self._voxels[: self._count]

    def add(self, time_ms: int, cells: Array, values: Float32, is_mover: Bool) -> int:
        """Count points, given their (N, 3) voxel indices and (N, VALUES) values. Return how many voxels are new."""
        before = self._count
        done = 0
        while done < len(cells):
            if self._count == len(self._keys):
                self._grow()
            points = cells[done:], values[done:], is_mover[done:]
            self._count, taken = _add(self._slots, self._keys, self._voxels, self._count, time_ms, *points)
            done += taken
        return self._count - before

    def _grow(self) -> None:
        room = max(_FIRST_ROOM, int(_GROWTH * self._count))
        self._voxels = np.concatenate([self._voxels, np.zeros(room, VOXEL)])
        self._keys = np.concatenate([self._keys, np.zeros(room, np.int64)])
        self._slots = _slots_for(self._keys, self._count)


@serial
def _slots_for(keys: Array, count: int) -> Int32:
    slots = new_slots(len(keys))
    for number in range(count):
        number_key(slots, keys, number, keys[number])
    return slots


@serial
def _add(
    slots: Int32, keys: Array, voxels: Array, count: int, time_ms: int, cells: Array, values: Float32, is_mover: Bool
) -> tuple[int, int]:
    """Return the number of voxels, and how many points there was room for."""
    for i in range(len(cells)):
        if count == len(keys):
            return count, i
        number = number_key(slots, keys, count, voxel_key(cells[i, 0], cells[i, 1], cells[i, 2]))
        count += number == count
        voxel = voxels[number]
        if is_mover[i]:
            voxel["moving"] += voxel["moving_ms"] != time_ms
            voxel["moving_ms"] = time_ms
        else:
            voxel["still"] += voxel["still_ms"] != time_ms
            voxel["still_ms"] = time_ms
            voxel["points"] += 1
        if not (is_mover[i] and voxel["points"]):
            for k in range(VALUES):
                voxel["mean"][k] += (values[i, k] - voxel["mean"][k]) / max(voxel["points"], 1)
    return count, len(cells)
