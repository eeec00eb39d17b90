"""What the map makes of tracks, on a street of a road, a wall, a post and one car."""

import numpy as np
import pytest

from uniflow_core import UniflowError
from uniflow_core.common.types import OBJECT
from uniflow_train.results.mapping import static_map
from uniflow_train.results.mapping.static_map import StaticMap
from uniflow_train.results.mapping.sweeps import MapSweep


def grid(x, y, z):
    """Return points 0.2 m apart, in the middle of their voxels."""
    axes = (np.arange(low, high, 0.2) + 0.1 for low, high in (x, y, z))
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)


ROAD = grid((-20, 40), (-2, 2), (0, 0.1)) - (0, 0, 0.08)
WALL, POST = grid((-20, 40), (5, 5.1), (0.2, 2)), grid((10, 10.1), (0.8, 0.9), (0.2, 1.4))
STREET = np.vstack([ROAD, WALL, POST])
CAR = grid((-2, 2), (-0.8, 0.8), (0.2, 1.6))
CAR = CAR[(abs(CAR[:, 0]) > 1.8) | (abs(CAR[:, 1]) > 0.6)]


def track(x, y, speed, size=(4, 1.9, 1.6), is_seen=True):
    objects = np.zeros(1, OBJECT)
    values = dict(zip(("length", "width", "height"), size, strict=True))
    for name, value in dict(id=7, x=x, y=y, z=size[2] / 2, qw=1, vx=speed, points=is_seen, **values).items():
        objects[name] = value
    return objects


def mapped(sweeps, origin_m=(0, 0, 0)):
    """Map (still points, movers' points, objects) at 10 Hz."""
    result = StaticMap(0.2)
    for number, (still, movers, objects) in enumerate(sweeps):
        xyz = np.vstack([still, movers]).astype(np.float32)
        is_mover = np.arange(len(xyz)) >= len(still)
        result.add(MapSweep(number * 10**8, np.array(origin_m, float), xyz, is_mover, xyz[:, 2], None, objects))
    return result.finish().xyz - origin_m


def with_car(places_m, is_tracked, is_reported=None):
    """Where the car is not tracked, its points pass for still ones."""
    speeds = np.gradient(places_m) * 10
    for number, (x, speed) in enumerate(zip(places_m, speeds, strict=True)):
        car, is_seen = CAR + (x, 0, 0), is_tracked(number)
        objects = track(x, 0, speed, is_seen=is_seen)[: int((is_reported or is_tracked)(number))]
        yield (STREET, car, objects) if is_seen else (np.vstack([STREET, car]), car[:0], objects)


def cells(xyz):
    return set(map(tuple, np.floor(xyz / 0.2).astype(int).tolist()))


DRIVES = np.arange(-12, 30, 0.6)
LEAVES = np.r_[np.zeros(100), np.arange(0, 25, 0.5)]


@pytest.mark.parametrize(
    ("places_m", "is_tracked", "is_reported"),
    [
        (DRIVES, lambda _: True, None),
        (LEAVES, lambda n: n > 102, None),
        (np.r_[np.arange(-15, 0, 0.5), np.zeros(400)], lambda _: True, None),
        (DRIVES, lambda n: n > 8, None),
        (DRIVES, lambda n: not 30 < n < 42, lambda _: True),
        (np.tile(np.r_[DRIVES, DRIVES[::-1]], 3), lambda n: n % 50 != 49, lambda _: True),
    ],
    ids=["passes", "was parked", "waits", "is found late", "is missed for a while", "goes to and fro"],
)
def test_only_the_street_is_left_of_a_car_that(places_m, is_tracked, is_reported):
    sweeps = [*with_car(places_m, is_tracked, is_reported), (STREET, CAR[:0], np.zeros(0, OBJECT))]
    assert cells(mapped(sweeps)) == cells(STREET)


def test_a_car_that_never_moves_stays():
    assert cells(mapped(with_car(np.zeros(5), lambda _: False))) == cells(np.vstack([STREET, CAR]))


def test_the_road_stays_under_a_track_though_it_is_not_seen_again():
    sweeps = [(STREET if n == 0 else WALL, *rest) for n, (_, *rest) in enumerate(with_car(DRIVES, lambda _: True))]
    assert cells(ROAD) <= cells(mapped(sweeps))


def test_a_false_track_along_a_wall_leaves_no_hole():
    sweeps = [(STREET, CAR[:0], np.zeros(0, OBJECT))] * 20
    for x in np.arange(0, 12, 0.6):
        is_false = (abs(STREET[:, 0] - x) < 1) & (STREET[:, 1] > 4)
        sweeps.append((STREET[~is_false], STREET[is_false], track(x, 5.1, 6, (2, 0.3, 2))))
    assert cells(mapped(sweeps)) == cells(STREET)


def test_utm_coordinates_cost_no_precision():
    xyz = mapped(with_car(LEAVES, lambda n: n > 102), (690_000, 5_330_000, 500))
    np.testing.assert_allclose(*(np.unique(each.round(3), axis=0) for each in (xyz, STREET)), atol=1e-3)


def test_a_map_that_outgrows_its_limit_is_refused(monkeypatch):
    monkeypatch.setattr(static_map, "MAX_VOXELS", len(STREET) + 2 * len(CAR))
    mapped(with_car(np.zeros(30), lambda _: False))
    with pytest.raises(UniflowError, match=r"limit of [\d,]+ voxels: raise --voxel-m"):
        mapped(with_car(DRIVES, lambda _: False))
