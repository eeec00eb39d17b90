"""Random places with their traffic: towns, motorways, country roads, open squares and halls."""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_train.simulation import shapes
from uniflow_train.simulation.motion import Motion, phases_of
from uniflow_train.simulation.places import Place
from uniflow_train.simulation.shapes import Shape, ShapeMaker
from uniflow_train.simulation.world import (
    BODY,
    SOLID,
    TERRAIN_HALF_WIDTH_M,
    TERRAIN_STEP_M,
    Solid,
    Terrain,
    World,
    collides,
)
from uniflow_train.stores.categories import Category

MAX_SPEED_M_S = 40.0
_VIEW_M = 80.0
_MAX_BODIES = 2000
_CORNERING_M_S2 = 5.0  # The most sideways acceleration that a driver accepts.
_NO_VEHICLES = (Category.BACKGROUND, Category.PEDESTRIAN, Category.DOG, Category.ANIMAL)


_LANES_EACH_WAY = {Place.TOWN: (1, 2), Place.MOTORWAY: (2, 4)}
_TRAFFIC_M_S = {
    Place.TOWN: (1, 17),
    Place.MOTORWAY: (12, 38),
    Place.COUNTRY: (8, 28),
    Place.SQUARE: (0.5, 6),
    Place.HALL: (0.2, 2.5),
}


class Conditions(NamedTuple):
    """What a world must suit."""

    duration_s: float
    headroom_m: float
    rain: float
    grade: float | None
    """The road's slope where the drive starts. This and the next two are drawn if None."""
    speed_m_s: float | None
    bend: float | None
    boxy: float
    is_fixed: bool = False
    """Whether the sensors stand beside the road, and do not drive on it."""
    highest_beam: float = 0.0
    """Its elevation, in radians."""
    traffic_m_s: tuple[float, float] | None = None


def _make_terrain(rng: Random, place: Place, road_half_width_m: float, grade: float | None) -> Terrain:
    u = rng.uniform
    at = np.arange(-TERRAIN_HALF_WIDTH_M, TERRAIN_HALF_WIDTH_M, TERRAIN_STEP_M)
    if place is Place.HALL:
        return Terrain(0 * at, 0 * at, 0 * at, 0.0, road_half_width_m, 0.0, 0.03)
    if grade is None:
        grade = rng.choice((0.0, u(-0.03, 0.03), u(-0.12, 0.12)))
    wave_m = u(25, 150)
    along = wave_m * grade * np.sin(at / wave_m) + u(0, 0.05) * np.sin(at / u(1.5, 6))
    across = -u(0, 0.025) * np.minimum(abs(at), road_half_width_m) + u(-0.02, 0.02) * at
    kerbs: Float64 = np.zeros_like(at)
    for side in (-1, 1):
        off_road = side * at - road_half_width_m
        if place is not Place.SQUARE and rng.random() < (0.25 if place is Place.TOWN else 0.75):
            across += u(-0.3, 0.45) * np.clip(off_road - u(1, 8), 0, u(2, 14))
        if rng.random() < (0.9 if place is Place.TOWN else 0.3):
            step = u(0.06, 0.2)
            kerbs += step * (np.clip(off_road / 0.1, 0, 1) - np.clip(off_road, 0, 1))
            across += step * np.clip(off_road, 0, 1)
    slope = (abs(np.diff(along)).max() + abs(np.diff(across)).max()) / TERRAIN_STEP_M
    bend = rng.choice((0.0, u(-1, 1) / (500 if place is Place.MOTORWAY else 150)))
    roughness_m = rng.choice((0.0, u(0, 0.15), u(0, 0.25 if place is Place.TOWN else 0.6)))
    return Terrain(along, across, across + kerbs, bend, road_half_width_m, roughness_m, float(slope) + 0.03)


class Layout:
    """Places bodies one by one, by distance along and across the road, skipping any that would collide."""

    def __init__(self, rng: Random, place: Place, conditions: Conditions) -> None:
        self.rng = rng
        self.place = place
        self.duration_s = conditions.duration_s
        self.conditions = conditions
        lane_m = rng.uniform(2.9, 3.8)
        count = rng.randint(*_LANES_EACH_WAY.get(place, (1, 1)))
        self.median_m = rng.uniform(0.6, 3) if place is Place.MOTORWAY else 0.0
        self.lanes = [side * (self.median_m + (i + 0.5) * lane_m) for side in (-1, 1) for i in range(count)]
        self.edge_m = self.median_m + count * lane_m + rng.choice((0.3, 2.2, 2.2))
        self.terrain = _make_terrain(rng, place, self.edge_m, conditions.grade)
        if conditions.bend is not None:
            self.terrain = self.terrain._replace(bend=conditions.bend)
        self.keep_side = rng.choice((-1, 1))
        self.lane_speeds = {lane: rng.uniform(*_TRAFFIC_M_S[place]) for lane in self.lanes}
        self.bodies = np.zeros(_MAX_BODIES, BODY)
        self.solids: list[Solid] = []
        self.count = 0
        self.drive_m = 0.0
        self.lined_sides: set[int] = set()
        """The sides of the road that need no more rows, which would hide what is there."""
        self.stray = 1.0
        """Scales the angle between traffic and its lane."""
        self.restyles: list[Callable[[Shape, float], Shape]] = []
        """Each may redraw any shape that is added, given its speed, within the same footprint."""

    def world(self) -> World:
        """Return what has been placed so far."""
        return World(self.terrain, self.bodies[: self.count], np.array(self.solids, SOLID))

    def add(
        self,
        shape: Shape,
        along: float,
        across: float,
        heading: float = 0.0,
        motion: float | Motion = 0.0,
        curvature: float | None = None,
    ) -> bool:
        """Add a body if it fits, with its heading relative to the road. Without a curvature it follows the road.

        Given only a speed, it may also accelerate a little.
        """
        if self.count == _MAX_BODIES:
            return False
        rng = self.rng
        conditions = self.conditions
        bend = self.terrain.bend
        speed = motion.speed_at(0) if isinstance(motion, Motion) else motion
        if curvature is None:
            curvature = bend * math.cos(heading)
        if conditions.traffic_m_s and speed and shape.category not in _NO_VEHICLES and not isinstance(motion, Motion):
            motion = rng.uniform(*conditions.traffic_m_s)
            curvature = float(np.clip(curvature, -_CORNERING_M_S2 / motion**2, _CORNERING_M_S2 / motion**2))
            speed = motion
        for restyle in self.restyles:
            shape = restyle(shape, speed)
        if conditions.boxy and shape.category not in _NO_VEHICLES and rng.random() < conditions.boxy:
            shape = shapes.bare_box(rng, shape)
        if conditions.rain and speed > 6 and shape.solids and shape.width > 1.5:
            shape = shapes.with_spray(rng, shape, conditions.rain * min(speed / 20, 1))
        phases = motion.phases() if isinstance(motion, Motion) else phases_of([(0, self._acceleration(shape, speed))])
        pose = (along, across + 0.5 * bend * along**2, heading + math.atan(bend * along))
        radius = max((_reach(solid) for solid in shape.solids), default=0.0)
        extent = (shape.length, shape.width, shape.height, radius, shape.altitude_m, shape.climb_m_s)
        span = (len(self.solids), len(self.solids) + len(shape.solids))
        self.bodies[self.count] = (*pose, speed, phases, curvature, *extent, shape.category, *span)
        candidate, others = self.bodies[self.count : self.count + 1], self.bodies[: self.count]
        if shape.length and collides(candidate, others, -0.1, self.duration_s + 0.1):
            return False
        self.solids += shape.solids
        self.count += 1
        return True

    def _acceleration(self, shape: Shape, speed: float) -> float:
        rng = self.rng
        nimble = shape.length > 1.6 and speed > 0
        acceleration = rng.choice((0.0, rng.gauss(0, 0.7), rng.uniform(-5, 2.5))) if nimble else 0.0
        return min(acceleration / max(self.duration_s, 1), (MAX_SPEED_M_S - speed) / (self.duration_s + 0.2))

    def somewhere(self, spread_m: float = _VIEW_M) -> float:
        """Draw a distance along the road, more often near the drive than far from it."""
        return self.rng.uniform(0, self.drive_m) + self.rng.triangular(-spread_m, spread_m)

    def several(self, most: float) -> range:
        """Draw how many of something there are; a longer drive meets more."""
        return range(round(self.rng.uniform(0.15, 1) * most * (1 + self.drive_m / _VIEW_M)))

    def add_ego(self) -> None:
        rng = self.rng
        lane = rng.choice([lane for lane in self.lanes if lane * self.keep_side > 0])
        speed = 0.0 if rng.random() < 0.12 else self.lane_speeds[lane]
        speed = speed if self.conditions.speed_m_s is None else self.conditions.speed_m_s
        turns = self.duration_s < 1.5 and speed < 10 and rng.random() < 0.35
        size = {Place.SQUARE: (1.4, 1.2), Place.HALL: (1.0, 0.8)}.get(self.place, (4.6, 2.0))
        curvature = rng.uniform(-1, 1) * min(0.15, 4 / max(speed, 1) ** 2) if turns else None
        if self.place is Place.HALL and turns:
            curvature = rng.uniform(-0.8, 0.8) / max(speed, 0.2)
        self.add(Shape([], *size), 0.0, lane, 0.0, speed, curvature)
        self.drive_m = speed * self.duration_s

    def add_mast(self) -> None:
        """Stand the ego on the verge, on the side that `keep_side` names."""
        self.add(Shape([], 1.0, 1.0), 0.0, self.keep_side * (self.edge_m + self.rng.uniform(0.3, 2)))

    def add_interior(self) -> None:
        """Walls and a ceiling around the ego, with shelves, clutter, people and slow machines between them."""
        rng = self.rng
        u = rng.uniform
        middle_m = float(self.bodies[0]["y"])
        ceiling_m = max(rng.choice((u(2.4, 3.5), u(3, 10))), self.conditions.headroom_m + 0.6)
        self.add(shapes.ceiling(rng, ceiling_m), 0.0, middle_m)
        back = -u(3, 35)
        front = self.drive_m + u(3, 35)
        right, left = (middle_m + side * rng.choice((u(1.2, 5), u(4, 25))) for side in (-1, 1))
        for across in (right, left):
            self.add(shapes.wall(front - back), (back + front) / 2, across)
        for along in (back - 0.2, front + 0.2):
            self.add(shapes.wall(left - right), along, (left + right) / 2, math.pi / 2)
        room = min((front - back) * (left - right) / 500, 1) + 0.2
        for _ in self.several(14 * room):
            self._add_party(rng.triangular(back, front, 0), u(right, left), u(-math.pi, math.pi))
        for maker, most, fastest in (
            (shapes.machine, 6, 3),
            (shapes.rack, 30, 0),
            (shapes.machine, 25, 0),
            (shapes.post, 20, 0),
        ):
            for _ in self.several(most * room):
                speed = fastest * u(0.1, 1)
                heading = rng.choice((0, math.pi / 2, u(-math.pi, math.pi)))
                shape = maker(rng, u(1, 10) if maker is shapes.rack else speed)
                self.add(shape, u(back, front), u(right, left), heading, speed, u(-0.2, 0.2))

    def add_roadside(self) -> None:
        """Line each side with barriers, buildings and parked cars."""
        rng = self.rng
        u = rng.uniform
        built_up = self.place in (Place.TOWN, Place.SQUARE)
        setback_m = u(8, 25) if self.place is Place.SQUARE else 0.0
        for side in (-1, 1):
            if side in self.lined_sides:
                continue
            if rng.random() < 0.7:
                self._add_row(shapes.barrier, side, self.edge_m + setback_m + rng.choice((0.1, u(0, 7))), u(0.4, 1))
            if rng.random() < (0.85 if built_up else 0.2):
                self._add_row(shapes.building, side, self.edge_m + setback_m + u(2.5, 14), u(0.5, 1))
            if built_up and rng.random() < 0.7:
                across = side * (self.edge_m + u(-1.1, 1))
                heading = rng.choice((0, 0, 0, u(0.8, 1.6)))
                along = -_VIEW_M * u(0.2, 0.8)
                taken = u(0.3, 0.95)
                for _ in self.several(22):
                    along += u(2.6, 3.4) if heading else u(5.2, 7)
                    if rng.random() < taken:
                        maker = shapes.truck if rng.random() < 0.06 else shapes.car
                        self.add(maker(rng, 0), along, across + u(-0.2, 0.2), heading + rng.gauss(0, 0.04))
        if self.median_m and rng.random() < 0.8:
            self._add_row(shapes.barrier, 1, -0.2, 1.0)
        if rng.random() < 0.15:
            self.add(shapes.bridge(rng, 2 * self.edge_m + 8), self.somewhere(), 0.0, math.pi / 2)

    def _add_row(self, maker: ShapeMaker, side: int, offset_m: float, coverage: float) -> None:
        """A row may repeat one shape all along, which leaves nothing to tell that it stands still."""
        rng = self.rng
        uniform = maker is shapes.barrier and rng.random() < 0.6
        along = -_VIEW_M - 15
        shape = maker(rng, rng.uniform(5, 14))
        while along < self.drive_m + _VIEW_M + 15:
            if not uniform:
                shape = maker(rng, rng.uniform(4, 18))
            if rng.random() < coverage + 0.3 * uniform:
                across = offset_m + shape.width / 2 + (0 if uniform else rng.uniform(0, 1.5))
                self.add(shape._replace(length=shape.length - 0.5), along + shape.length / 2, side * across)
            along += shape.length

    def add_traffic(self) -> None:
        rng = self.rng
        u = rng.uniform
        trucks = u(0, 0.4) if self.place is Place.MOTORWAY else u(0, 0.2)
        for lane, lane_speed in self.lane_speeds.items():
            heading = 0.0 if lane * self.keep_side > 0 else math.pi
            queue = rng.random() < 0.15
            for _ in self.several(9):
                speed = rng.choice((0, u(0, 3))) if queue else min(lane_speed * u(0.8, 1.2), MAX_SPEED_M_S)
                maker = rng.choices((shapes.truck, shapes.rider, shapes.car), (trucks, 0.1, 0.9 - trucks))[0]
                along = self.somewhere() - math.cos(heading) * speed * self.duration_s / 2
                shape = maker(rng, speed)
                across = lane + rng.gauss(0, 0.3)
                self.add(shape, along, across, heading + self.stray * rng.gauss(0, 0.02), speed)
        if self.place is Place.MOTORWAY:
            return
        for _ in self.several(9):
            speed = u(1.5, 9)
            side = rng.choice((-1, 1))
            across = side * (self.edge_m + u(-2.8, 1))
            heading = rng.choice((0, math.pi)) + rng.gauss(0, 0.08)
            self.add(shapes.rider(rng, speed), self.somewhere(45), across, heading, speed)
        for _ in self.several(8 if self.place is Place.COUNTRY else 26):
            across = rng.choice((-1, 1)) * (self.edge_m + u(0, 3.5))
            self._add_party(self.somewhere(50), across, rng.choice((0, math.pi)) + rng.gauss(0, 0.25))

    def _add_party(self, along: float, across: float, heading: float) -> None:
        """One to three people who stand, stroll, walk or run together."""
        rng = self.rng
        u = rng.uniform
        speed = rng.choices((0.0, u(0.3, 1.0), u(0.9, 1.9), u(1.9, 5)), (0.25, 0.15, 0.53, 0.07))[0]
        for i in range(rng.choice((1, 1, 1, 2, 2, 3))):
            pace, aside = speed * u(0.95, 1.05), i * u(0.6, 0.9)
            at = (along - aside * math.sin(heading) + i * u(-0.3, 0.3), across + aside * math.cos(heading))
            self.add(shapes.walker(rng, pace), *at, heading, pace, rng.gauss(0, 0.15) / max(self.duration_s, 1))

    def add_roamers(self) -> None:
        """Bodies on any heading: at junctions, in car parks, across the road."""
        rng = self.rng
        u = rng.uniform
        amount = {Place.SQUARE: 1.0, Place.TOWN: 0.45}.get(self.place, 0.15)
        for _ in self.several(30 * amount):
            self._add_party(self.somewhere(40), rng.triangular(-25, 25), u(-math.pi, math.pi))
        kinds = ((shapes.car, 25), (shapes.truck, 18), (shapes.rider, 12), (shapes.machine, 6), (shapes.animal, 6))
        for _ in self.several(45 * amount):
            maker, fastest = rng.choices(kinds, (0.5, 0.1, 0.2, 0.14, 0.06))[0]
            speed = rng.choice((0.0, u(0.3, 2.5), u(0.3, fastest / 2), u(0.3, fastest)))
            sharpest = min(0.06 if maker is shapes.truck else 0.18, _CORNERING_M_S2 / max(speed, 1) ** 2)
            at = (self.somewhere(55), rng.triangular(-35, 35), u(-math.pi, math.pi))
            self.add(maker(rng, speed), *at, speed, rng.choice((0.0, u(-sharpest, sharpest))))

    def add_scenery(self) -> None:
        rng = self.rng
        u = rng.uniform
        green = 1.0 if self.place in (Place.TOWN, Place.SQUARE) else 1.6
        kinds = ((shapes.tree, 40 * green), (shapes.bush, 70 * green), (shapes.post, 70), (shapes.machine, 25))
        for maker, most in kinds:
            for _ in self.several(most):
                across = rng.choice((-1, 1)) * (self.edge_m + rng.expovariate(1 / rng.choice((2, 12))))
                self.add(maker(rng, 0), self.somewhere(), across, u(-math.pi, math.pi))
        for _ in self.several(16):
            wall = rng.choice((shapes.barrier, shapes.barrier, shapes.building))
            across = rng.choice((-1, 1)) * (self.edge_m + u(4, 45))
            heading = rng.choice((math.pi / 2, u(0, math.pi)))
            self.add(wall(rng, u(2, 14)), self.somewhere(), across, heading)


def _reach(solid: Solid) -> float:
    """How far from its body's axis a solid can be."""
    lean = solid.half_z * (abs(solid.pitch) + 2 * solid.swing) + solid.hinge_m * solid.swing
    return math.hypot(abs(solid.x) + solid.half_x + lean, abs(solid.y) + solid.half_y)
