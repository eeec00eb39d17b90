"""Placing bodies by where the ego will be."""

import math

from uniflow_train.simulation.layout import Layout
from uniflow_train.simulation.motion import Motion, accelerating
from uniflow_train.simulation.shapes import Shape


class Stage:
    """A layout that holds the ego, and what a hazard must know of its path."""

    def __init__(self, layout: Layout, script: Motion | None) -> None:
        """With a script, the ego follows it along the road, instead of moving as it was drawn."""
        ego = layout.bodies[0]
        self.layout = layout
        self.duration_s = layout.duration_s
        self.lane_m, self.ego_length_m, self.ego_width_m = (float(ego[name]) for name in ("y", "length", "width"))
        self.ego = script or accelerating(float(ego["speed"]), float(ego["phases"][0, 1]), self.duration_s + 1)
        if script:
            ego["speed"] = script.speed_at(0)
            ego["phases"] = script.phases()
            ego["curvature"] = layout.terrain.bend
            layout.drive_m = script.distance_at(self.duration_s)

    def moment(self) -> float:
        """Draw a time in the drive."""
        return self.layout.rng.uniform(0, self.duration_s)

    def times(self, count: int, every_s: float = 4.0) -> range:
        """Scale a count of passing events, of which a longer drive meets more."""
        return range(round(count * max(self.duration_s / every_s, 1)))

    def open_sides(self) -> list[int]:
        """Return, in random order, the sides of the ego with room on the road for another vehicle."""
        sides = [side for side in (-1, 1) if abs(self.lane_m + 3.5 * side) < self.layout.edge_m + 0.5]
        self.layout.rng.shuffle(sides)
        return sides

    def beside(self, shape: Shape, side: int, gap_m: float) -> float:
        """Return how far across the road a shape is when it leaves this gap to the ego."""
        return self.lane_m + side * (self.ego_width_m / 2 + gap_m + shape.width / 2)

    def direction(self, across: float) -> int:
        """Return 1 where traffic goes the ego's way, and -1 where it comes the other."""
        return 1 if across * self.layout.keep_side > 0 else -1

    def meet(
        self, shape: Shape, motion: Motion, time_s: float, ahead_m: float, across: float, direction: int = 1
    ) -> bool:
        """Add a body that follows the road and is this far ahead of the ego at the given time, if it fits."""
        along = self.ego.distance_at(time_s) + ahead_m - direction * motion.distance_at(time_s)
        return self.layout.add(shape, along, across, 0.0 if direction > 0 else math.pi, motion)
