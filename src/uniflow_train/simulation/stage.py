"""Placing bodies by where the ego will be."""

import math
from random import Random

from uniflow_core.common.arrays import Array
from uniflow_train.simulation.layout import Conditions, Layout
from uniflow_train.simulation.motion import Motion, accelerating, steady
from uniflow_train.simulation.places import Place
from uniflow_train.simulation.shapes import Shape

_EVENTS_S = 4.0  # A count of passing events is for a drive up to this long.


class Stage(Layout):
    """A layout that holds the ego, and what a hazard must know of its path."""

    def __init__(self, rng: Random, place: Place, conditions: Conditions) -> None:
        super().__init__(rng, place, conditions)
        if conditions.is_fixed:
            self.add_mast()
        else:
            self.add_ego()
        ego = self.bodies[0]
        self.lane_m, self.ego_length_m, self.ego_width_m = (float(ego[name]) for name in ("y", "length", "width"))
        self.ego = accelerating(float(ego["speed"]), float(ego["phases"][0, 1]), self.duration_s + 1)

    def script_ego(self, motion: Motion) -> None:
        """Have the ego follow the road with this motion, instead of moving as it was drawn."""
        self.ego = motion
        self.bodies[0]["speed"] = motion.speed_at(0)
        self.bodies[0]["phases"] = motion.phases()
        self.bodies[0]["curvature"] = self.terrain.bend
        self.drive_m = motion.distance_at(self.duration_s)

    def moment(self) -> float:
        """Draw a time in the drive."""
        return self.rng.uniform(0, self.duration_s)

    def times(self, count: int) -> range:
        """Scale a count of passing events, of which a longer drive meets more."""
        return range(round(count * max(self.duration_s / _EVENTS_S, 1)))

    def open_sides(self) -> list[int]:
        """Return, in random order, the sides of the ego with room on the road for another vehicle."""
        sides = [side for side in (-1, 1) if abs(self.lane_m + 3.5 * side) < self.edge_m + 0.5]
        self.rng.shuffle(sides)
        return sides

    def beside(self, shape: Shape, side: int, gap_m: float) -> float:
        """Return how far across the road a shape is when it leaves this gap to the ego."""
        return self.lane_m + side * (self.ego_width_m / 2 + gap_m + shape.width / 2)

    def direction(self, across: float) -> int:
        """Return 1 where traffic goes the ego's way, and -1 where it comes the other."""
        return 1 if across * self.keep_side > 0 else -1

    def meet(
        self, shape: Shape, motion: Motion, time_s: float, ahead_m: float, across: float, direction: int = 1
    ) -> bool:
        """Add a body that follows the road and is this far ahead of the ego at the given time, if it fits."""
        along = self.ego.distance_at(time_s) + ahead_m - direction * motion.distance_at(time_s)
        return self.add(shape, along, across, 0.0 if direction > 0 else math.pi, motion)

    def add_at(self, shape: Shape, x: float, y: float, yaw: float, speed: float) -> bool:
        """Add a body that goes straight on from a pose in the world's frame, if it fits."""
        bend = self.terrain.bend
        return self.add(shape, x, y - 0.5 * bend * x**2, yaw - math.atan(bend * x), steady(speed), 0.0)

    def long_still_bodies(self) -> Array:
        """Return the walls, parked cars and the like that people may walk along."""
        bodies = self.bodies[1 : self.count]
        return bodies[(bodies["speed"] == 0) & ~bodies["phases"].any(axis=(1, 2)) & (bodies["length"] > 3)]
