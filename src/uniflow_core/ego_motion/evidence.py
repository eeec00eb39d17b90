"""Which of two poses of the sensor the scene supports.

Any rigid mover supports a pose in which it stands still, and a near truck or a crowd has more points than the world
behind it. What marks the world is that it is spread all over the view, and rises above people and cars. So the scene is
divided into places of about a vehicle's size, each place has one vote, and a pose is supported as far as its voters are
tall and far apart.
"""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.jit import serial, unsigned
from uniflow_core.preprocess.prepared import PreparedSweep

_PLACES_ACROSS_VIEW = 8  # A place's radius is the view's over this: a vehicle outdoors, and a door in a corridor.
_QUORUM = 0.5  # Probes. A place that has this many for a pose, and none against it, casts half a vote.
_COLUMN_STEP = 0.007  # Radians. A lone column of points lies where the rays do, so its bearing is no surer than this.
_NO_VOTE = -1
_VIEW_POINTS = 10_000  # A sample that shows the view's radius.
_CLEAR_PLACES = 3.0  # A vehicle ahead and one behind must not outvote the user's odometry.
_CLEAR_RATIO = 3.0  # Of the two supports. Foliage and scan patterns lend even a wrong pose up to a fifth as much.
_WALK_M = 0.1  # A walker's way in one sweep. Poses that differ by much less are hardly a mover's and the world's.


class Evidence(NamedTuple):
    """What speaks for one pose and against another."""

    places: float
    """The sum of the votes."""
    radius: float
    """The voters' root mean square distance from their middle, in radii of a place."""
    support: float
    """Their moment of inertia, with the square of its height as a voter's mass."""

    def outweighs(self, other: "Evidence") -> bool:
        """Choose between two poses that were both found by matching. A few far places may agree by chance."""
        return self.support * self.places**2 > other.support * other.places**2

    def is_unopposed(self, other: "Evidence") -> bool:
        """Say whether a whole vote is for this pose, and less than one for the other."""
        return self.places > 1 > other.places and self.support > _CLEAR_RATIO * other.support

    def refutes(self, other: "Evidence", apart_m: float) -> bool:
        """Say whether this is enough to give up a pose that the user stated, or that is simpler.

        The further apart the two poses are, the more it takes.
        """
        is_scene_wide = self.places >= _CLEAR_PLACES and self.radius >= 1
        ratio = 1 + (_CLEAR_RATIO - 1) * min(apart_m / _WALK_M, 1)
        return is_scene_wide and self.support > ratio * other.support


class Ballot:
    """A sweep's P probes, grouped into places."""

    def __init__(
        self, sweep: PreparedSweep, probes: Float32, heights_m: Float32, is_upright: Bool, is_column: Bool
    ) -> None:
        self._radius_m = _view_radius_m(sweep.cloud.xyz) / _PLACES_ACROSS_VIEW
        self._probes = probes
        self._masses = heights_m**2
        self._place = np.where(is_upright, _places(probes, self._radius_m), _NO_VOTE)
        self._slack = is_column * np.float32(_COLUMN_STEP)

    def count(self, slides: tuple[Float64, Float64], holds: tuple[Float32, Float32]) -> tuple[Evidence, Evidence]:
        """Return the evidence for each of two slides, given how each probe holds them: see `Fit`."""
        sums = _count(self._probes, self._masses, self._slack, self._place, slides[0] - slides[1], *holds)
        first, second = (
            Evidence(places, radius_m / self._radius_m, support) for places, radius_m, support in sums.tolist()
        )
        return first, second


@serial
def _view_radius_m(xyz: Float32) -> float:
    """Return the range within which 19 in 20 of a cloud's points lie, its ground too, in whole metres up to 100."""
    counts = np.zeros(102, np.int32)
    for i in range(0, len(xyz), 1 + 2 * (len(xyz) // (2 * _VIEW_POINTS))):  # An odd stride meets every beam.
        range_m = np.sqrt(xyz[i, 0] ** 2 + xyz[i, 1] ** 2)
        counts[unsigned(int(range_m) + 1 if range_m < 100 else 101 * (range_m >= 100))] += 1
    within = np.cumsum(counts[1:])  # The first counts what is missing.
    return float(np.argmax(within >= 0.95 * within[-1]) + 1)


@serial
def _places(probes: Float32, radius_m: float) -> Array:
    """Return for each probe the row of the first one that is within a radius and starts a place."""
    place = np.empty(len(probes), np.int64)
    leaders = np.empty(len(probes), np.int64)
    count = 0
    for p in range(len(probes)):
        place[p] = p
        for leader in leaders[:count]:
            if (probes[p, 0] - probes[leader, 0]) ** 2 + (probes[p, 1] - probes[leader, 1]) ** 2 < radius_m**2:
                place[p] = leader
                break
        leaders[count] = p
        count += place[p] == p
    return place


@serial
def _count(
    probes: Float32, masses: Float32, slack: Float32, place: Array, apart: Float64, first: Float32, second: Float32
) -> Float64:
    """Return each slide's votes, their radius in metres, and their moment of inertia."""
    lead, total, mass = np.zeros(len(probes)), np.zeros(len(probes)), np.zeros(len(probes))
    for p in range(len(probes)):
        if place[p] == _NO_VOTE:
            continue
        # Only a surface that faces the way in which the slides differ can tell them apart.
        x, y = np.float64(probes[p, 0]), np.float64(probes[p, 1])
        dx = apart[0, 0] * x + apart[0, 1] * y + apart[0, 3]
        dy = apart[1, 0] * x + apart[1, 1] * y + apart[1, 3]
        squared = dx * dx + dy * dy + 1e-12
        unseen = min(max((x * dy - y * dx) / (x * x + y * y + 1e-12), -slack[p]), slack[p])
        dx, dy = dx + unseen * y, dy - unseen * x
        xx, xy, yy = dx * dx, 2 * dx * dy, dy * dy
        for_first = (xx * first[p, 0] + xy * first[p, 1] + yy * first[p, 2]) / squared
        for_second = (xx * second[p, 0] + xy * second[p, 1] + yy * second[p, 2]) / squared
        lead[place[p]] += for_first - for_second
        total[place[p]] += for_first + for_second
        mass[place[p]] += (for_first + for_second) * masses[p]
    moments = np.zeros((2, 2, 4))  # By slide, and by votes or masses: the sums of 1, x, y and the range squared.
    for p in range(len(probes)):
        if total[p] > 0:
            vote = abs(lead[p]) / (total[p] + _QUORUM)
            side = int(lead[p] < 0)
            x, y = np.float64(probes[p, 0]), np.float64(probes[p, 1])
            for k, value in enumerate((1.0, x, y, x * x + y * y)):
                moments[side, 0, k] += vote * value
                moments[side, 1, k] += vote**2 * value * mass[p] / total[p]  # Faint votes are mostly chance.
    sums = np.empty((2, 3))
    for side in range(2):
        votes = moments[side, 0, 0]
        sums[side, 0] = votes
        sums[side, 1] = np.sqrt(_inertia(moments[side, 0]) / (votes + 1e-9))
        sums[side, 2] = _inertia(moments[side, 1])
    return sums


@serial
def _inertia(moments: Float64) -> float:
    return float(max(moments[3] - (moments[1] ** 2 + moments[2] ** 2) / (moments[0] + 1e-9), 0.0))
