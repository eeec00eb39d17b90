"""Telling a ceiling from a floor. Each is a wide plane with nothing behind it, but things stand only on the floor."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32

TEST_PERIOD_S = 1.0
"""Telling which way is up is too costly for every sweep, so it is tested no more often than this."""

_POINTS = 10_000  # Enough to show a room's furniture.
_ROOM_M = 25.0  # Indoors, three quarters of the plan in view are nearer.
_CELL_M = 0.4  # Of the plan: a chair, or a person.
_BEARINGS = 180  # In each, the furthest return is taken for the wall.
_PLANE_M = 0.2  # What is nearer to the floor or the ceiling is part of it.
_PERSON_M2 = 1.5  # One walker measures a little more, and a door's lintel less.
_BEAM_M = 1.1  # People and shelves are taller than this, and beams and lamps hang less far.
_WIDE = 0.2  # A floor covers at least this share of the plan in view, and the tops of trees do not.
_TABLE_M = 0.8  # Something that comes this near to either may stand on it, as a table does.


class Side(NamedTuple):
    """The square metres of upright things that reach only one side of a room: its bottom, or its top."""

    all_m2: float = 0.0
    tall_m2: float = 0.0
    """Of those that stand out from it by more than a ceiling's beams and lamps do."""
    is_plane: bool = False
    """Whether that side is wide and flat enough to be a floor."""


class Furniture(NamedTuple):
    """What is in a room besides its walls."""

    bottom: Side
    top: Side

    def hangs(self, least_m2: float = _PERSON_M2) -> bool:
        """Say whether the room is clearly upside down."""
        return self.top.is_plane and self.top.tall_m2 > 3 * self.bottom.all_m2 + least_m2

    def may_hang(self) -> bool:
        """Say whether all that there is hangs. It may be beams under a ceiling, or desks on a floor."""
        return self.top.is_plane and self.top.all_m2 > 3 * self.bottom.all_m2 + _PERSON_M2

    def stands(self) -> bool:
        """Say whether the room is more likely the right way up than not."""
        return self.bottom.tall_m2 > _PERSON_M2 / 2 and self.bottom.all_m2 > 1.2 * self.top.all_m2


def is_indoors(xyz: Float32) -> bool:
    """Say whether most of the plan that (N, 3) level points cover is as near as in a room. NaN is missing."""
    cells = _square_metres(_sample(xyz))
    return bool(np.count_nonzero(abs(cells) < _ROOM_M) > 3 * np.count_nonzero(abs(cells) >= _ROOM_M))


def find_furniture(xyz: Float32) -> Furniture:
    """Measure what is in front of the walls among (N, 3) level points, NaN where missing."""
    xyz = _sample(xyz)
    if not len(xyz):
        return Furniture(Side(), Side())
    z_m = xyz[:, 2]
    range_m = np.hypot(xyz[:, 0], xyz[:, 1])
    bottom_m, top_m = np.quantile(z_m, (0.01, 0.99))
    bearing = (np.arctan2(xyz[:, 1], xyz[:, 0]) * _BEARINGS // (2 * np.pi)).astype(int) % _BEARINGS
    wall_m = np.zeros(_BEARINGS, np.float32)
    np.maximum.at(wall_m, bearing, range_m)
    is_thing = (range_m < 0.85 * wall_m[bearing] - _CELL_M) & (bottom_m + _PLANE_M < z_m) & (z_m < top_m - _PLANE_M)
    cells, cell = np.unique(_as_complex(xyz[is_thing, :2] // _CELL_M), return_inverse=True)
    low_m = np.full(len(cells), np.inf, np.float32)
    high_m = np.full(len(cells), -np.inf, np.float32)
    np.minimum.at(low_m, cell, z_m[is_thing])
    np.maximum.at(high_m, cell, z_m[is_thing])
    at_bottom = low_m < bottom_m + _TABLE_M
    at_top = high_m > top_m - _TABLE_M
    area_m2 = _CELL_M * (high_m - low_m)
    plan_m2 = len(_square_metres(xyz))

    def side(is_own: Bool, plane_m: float, reach_m: Float32) -> Side:
        # Walls and crowns that end there cover much of the plan too, but they go on towards the room's middle.
        off_m = abs(z_m - plane_m)
        on_plane, beside = (_square_metres(xyz[abs(off_m - each) < _PLANE_M]) for each in (0, 2 * _PLANE_M))
        is_wide = len(np.setdiff1d(on_plane, beside)) > _WIDE * plan_m2
        return Side(float(area_m2[is_own].sum()), float(area_m2[is_own & (reach_m > _BEAM_M)].sum()), is_wide)

    return Furniture(
        side(at_bottom & ~at_top, bottom_m, high_m - bottom_m), side(at_top & ~at_bottom, top_m, top_m - low_m)
    )


def _square_metres(xyz: Float32) -> Array:
    """Return the places in the plan over which some points are spread."""
    return np.unique(_as_complex(np.round(xyz[:, :2])))


def _as_complex(xy: Float32) -> Array:
    """A product with (1, 1j) would wake BLAS's threads, which then spin against Numba's for several sweeps."""
    return np.asarray(xy[:, 0] + 1j * xy[:, 1])


def _sample(xyz: Float32) -> Float32:
    xyz = xyz[:: 1 + 2 * (len(xyz) // (2 * _POINTS))]
    return np.asarray(xyz[np.isfinite(xyz[:, 0])])
