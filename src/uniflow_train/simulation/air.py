"""Things in the air: drones and birds, and the lamps and cables that hang as high and stay where they are."""

import math
from random import Random

from uniflow_train.simulation.motion import steady
from uniflow_train.simulation.shapes import Shape, block, either_way
from uniflow_train.simulation.stage import Stage
from uniflow_train.simulation.world import Solid
from uniflow_train.stores.categories import Category

_LOWEST_M = 1.0
_SPAN_M = 14.0  # Of straight cable, which is short enough to follow a bend.
_FLYER = Category.ANIMAL  # The stores' classes have none for a drone, and this one is in no scored group.


def add_flyers(stage: Stage) -> None:
    """Fill the air that the upper beams scan."""
    conditions = stage.conditions
    rng = stage.rng
    u = rng.uniform
    for _ in stage.times(rng.randint(10, 20)):
        time_s = stage.moment()
        range_m = u(4, 28)
        bearing = u(-math.pi, math.pi)
        heading = u(-math.pi, math.pi)
        elevation = rng.triangular(-0.15, conditions.highest_beam, conditions.highest_beam)
        altitude_m = max(conditions.headroom_m + range_m * math.tan(elevation) - 0.3, u(_LOWEST_M, 2))
        maker = rng.choices((_drone, _bird, _hanging), (0.55, 0.15, 0.3))[0]
        speed = 0.0 if maker is _hanging or rng.random() < 0.1 else rng.choice((u(0.7, 5), u(2, 14)))
        climb_m_s = rng.choice((0.0, 0.0, speed * u(-0.2, 0.2)))
        climb_m_s = max(climb_m_s, (_LOWEST_M - altitude_m) / stage.duration_s)
        along = stage.ego.distance_at(time_s) + range_m * math.cos(bearing) - speed * time_s * math.cos(heading)
        across = stage.lane_m + range_m * math.sin(bearing) - speed * time_s * math.sin(heading)
        shape = maker(rng)._replace(altitude_m=altitude_m, climb_m_s=climb_m_s)
        stage.add(shape, along, across, heading, steady(speed), rng.choice((0.0, u(-0.05, 0.05))))


def add_wires(stage: Stage) -> None:
    """String cables and rails along the road. Where a beam grazes one, a spot seems to travel with the sensor."""
    u = stage.rng.uniform
    for side in (-1, 1):
        cables = []
        for _ in range(stage.rng.randint(1, 4)):
            thick_m, up_m = u(0.02, 0.08), u(0, 2.5)
            cables.append(block(0, u(-1, 1), _SPAN_M, thick_m, up_m, up_m + thick_m))
        bottom_m = u(0.3, 0.9)
        rail = [block(0, 0, _SPAN_M, u(0.04, 0.15), bottom_m, bottom_m + u(0.08, 0.4))]
        rail += [block(x * _SPAN_M, 0.1, 0.1, 0.1, 0, bottom_m) for x in (-0.375, -0.125, 0.125, 0.375)]
        spans = [
            (Shape(cables, _SPAN_M - 1, 2.0, altitude_m=u(4, 7)), side * u(0, stage.edge_m + 5)),
            (Shape(rail, _SPAN_M - 1, 0.1), stage.lane_m + side * stage.rng.choice((1.75, 5.25))),
        ]
        for span, across in spans:
            for number in range(-3, round(stage.drive_m / _SPAN_M) + 4):
                stage.add(span, number * _SPAN_M, across)


def _drone(rng: Random) -> Shape:
    """A hull with four rotors on arms, or with a guard all round, and perhaps a load."""
    u = rng.uniform
    span = u(0.35, 1.5)
    hull_m, top = span * u(0.25, 0.6), span * u(0.25, 0.55)
    solids = [block(0, 0, hull_m * u(1, 1.5), hull_m, top * 0.35, top)._replace(roundness=u(0, 1))]
    if rng.random() < 0.35:
        solids.append(block(0, 0, span, span * u(0.6, 1), top * u(0.4, 0.8), top)._replace(roundness=u(0, 1)))
    else:
        blades = u(0.1, 0.9)
        solids += [block(0, 0, *sides, top * 0.7, top * 0.85) for sides in ((0.7 * span, 0.06), (0.06, 0.7 * span))]
        for x, y in ((0.32, 0), (-0.32, 0), (0, 0.32), (0, -0.32)):
            rotor = block(x * span, y * span, 0.36 * span, 0.36 * span, top * 0.8, top)
            solids.append(rotor._replace(fill=blades, roundness=1.0, column=True))
    if rng.random() < 0.6:
        solids.append(block(0, 0, hull_m * u(0.4, 1), hull_m * u(0.4, 1), 0, top * 0.4))
    return Shape(solids, span, span, _FLYER)


def _bird(rng: Random) -> Shape:
    """From a crow to a goose, with wings that beat."""
    u = rng.uniform
    length = u(0.35, 0.9)
    span = min(length * u(1.5, 2.2), 1.5)
    body = Solid(0, 0, 0.2 * length, length / 2, 0.17 * length, 0.17 * length, 1.0)
    wings = Solid(0, 0, 0.25 * length, 0.22 * length, span / 2, 0.03, 0.8, swing=u(0.2, 0.8), swing_hz=u(2, 5))
    return either_way(rng, Shape([body, wings], length, span, _FLYER))


def _hanging(rng: Random) -> Shape:
    """A lamp, a signal or a sign, on a cable that may be too thin to return a ray."""
    u = rng.uniform
    length, width, top = u(0.2, 1.2), u(0.1, 0.8), u(0.15, 1.1)
    cable_m = rng.choice((0.004, u(0.01, 0.08)))
    solids = [
        block(0, 0, length, width, 0, top)._replace(roundness=rng.choice((0, u(0, 1)))),
        block(0, 0, u(6, 20), cable_m, top, top + cable_m),
    ]
    return Shape(solids, length, width)
