"""Random road users and scenery, each a list of solids around its own origin."""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from uniflow_train.simulation.world import Solid
from uniflow_train.stores.categories import Category


class Shape(NamedTuple):
    """An object with its footprint. Scenery's footprint is only what others must not enter."""

    solids: list[Solid]
    length: float
    width: float
    category: Category = Category.BACKGROUND
    altitude_m: float = 0.0
    climb_m_s: float = 0.0

    @property
    def height(self) -> float:
        """The top of its highest solid."""
        return max((solid.z + solid.half_z for solid in self.solids), default=0.0)


ShapeMaker = Callable[[Random, float], Shape]
"""Draws a shape for a body that moves at the given speed in m/s."""


def block(x: float, y: float, length: float, width: float, bottom: float, top: float) -> Solid:
    """An upright box between two heights."""
    return Solid(x, y, (bottom + top) / 2, length / 2, width / 2, (top - bottom) / 2)


def wheels(xs: list[float], width: float, radius: float) -> list[Solid]:
    """A pair of wheels at each of the axles."""
    sides = (width / 2 - 0.12, 0.12 - width / 2)
    return [Solid(x, y, radius, radius, 0.11, radius, 0.6, reflectance=0.1) for x in xs for y in sides]


def either_way(rng: Random, shape: Shape) -> Shape:
    """Face backwards half the time: the default model trains on reversed time and must not mind."""
    if rng.random() < 0.5:
        return shape
    return shape._replace(solids=[solid._replace(x=-solid.x, pitch=-solid.pitch) for solid in shape.solids])


def car(rng: Random, speed: float) -> Shape:
    """A saloon, hatchback, SUV or van, with glass that rays may cross and paint that may be black."""
    u = rng.uniform
    van = rng.random() < 0.25
    length, width = (u(4.4, 6.5), u(1.8, 2.1)) if van else (u(3.2, 5.3), u(1.55, 2.0))
    height = u(1.85, 2.7) if van else u(1.3, 1.9)
    waist = u(1.0, 1.3) if van else height * u(0.56, 0.66)
    cabin = length * (u(0.78, 0.9) if van else u(0.5, 0.8))
    back = -(length - cabin) / 2 * (0.97 if van else u(0.1, 0.97))
    paint = rng.choice((u(0.005, 0.05), u(0.05, 0.6), u(0.05, 0.6)))
    glass = rng.choice((1.0, u(0.3, 1.0))) if van else u(0.05, 0.8)
    taper_x = u(0.05, 0.2) if van else u(0.2, 0.5)
    taper_y = u(0.05, 0.28)
    solids = [
        block(0, 0, length, width, u(0.15, 0.35), waist)._replace(
            roundness=u(0.15, 0.6), column=rng.random() < 0.3, taper_x=u(0, 0.08), pitch=u(-0.03, 0), reflectance=paint
        ),
        block(back, 0, cabin, width * 0.96, waist - 0.1, height)._replace(
            roundness=u(0.1, 0.5), taper_x=taper_x, taper_y=taper_y, fill=glass, reflectance=paint
        ),
        block(back, 0, cabin * (1 - taper_x), width * (0.94 - taper_y), height - 0.1, height)._replace(
            roundness=0.4, reflectance=paint
        ),
        block(back, 0, cabin * 0.55, width * 0.8, waist - 0.1, height - 0.15)._replace(leaf_m=0.2, fill=u(0.05, 0.3)),
        block(back, 0, 0.14, width * 0.88, waist, height - 0.1)._replace(taper_y=taper_y * 0.7),
        block(back + cabin * 0.36, 0, 0.12, width + 0.3, waist, waist + 0.12),
        *wheels([-0.3 * length, 0.31 * length], width, u(0.29, 0.38)),
    ]
    return either_way(rng, Shape(solids, length, width, Category.REGULAR_VEHICLE))


def truck(rng: Random, speed: float) -> Shape:
    """A bus, or a cab with a box, a tank or an open load."""
    u = rng.uniform
    length, width, height = u(6.0, 17.0), u(2.2, 2.6), u(2.7, 4.0)
    solids = wheels([0.5 * length - 1.3, -0.25 * length, -0.25 * length - 1.2], width, 0.5)
    if rng.random() < 0.3:
        solids += [
            block(0, 0, length, width, 0.3, 1.4)._replace(roundness=0.05),
            block(0, 0, length, width, 1.4, height - 0.4)._replace(fill=u(0.2, 1.0)),
            block(0, 0, length, width, height - 0.4, height)._replace(roundness=0.15),
            block(0, 0, length - 0.3, width - 0.1, 1.4, 2.3)._replace(leaf_m=0.3, fill=0.25),
        ]
        return Shape(solids, length, width, Category.BUS)
    cab, gap = u(1.7, 2.4), u(0.1, 1.0)
    load = block(-(cab + gap) / 2, 0, length - cab - gap, width, u(0.9, 1.3), rng.choice((height, height, u(1.6, 2.5))))
    solids += [
        block((length - cab) / 2, 0, cab, width - 0.1, 0.4, u(2.2, height))._replace(roundness=0.2, taper_x=u(0, 0.2)),
        block(0, 0, length - 0.2, width * u(0.4, 0.95), u(0.35, 0.6), 1.2)._replace(leaf_m=0.3, fill=u(0.3, 1.0)),
        rng.choice((load, load, load._replace(roundness=0.5), load._replace(leaf_m=0.4, fill=0.6))),
    ]
    return either_way(rng, Shape(solids, length, width, Category.BOX_TRUCK if length < 10 else Category.TRUCK))


def _person(rng: Random, hip: float, scale: float, stride: float, step_hz: float, lean: float) -> list[Solid]:
    u = rng.uniform
    girth = u(0.85, 1.35) * scale
    phase = u(0, 2 * math.pi)
    cloth = u(0.02, 0.5)
    forward = -math.sin(lean) * 0.3 * scale
    torso_z = hip + 0.27 * scale * math.cos(lean)
    rise = math.cos(lean) * scale
    solids = [
        Solid(forward, 0, torso_z, 0.13 * girth, 0.19 * girth, 0.35 * scale, u(0.6, 0.9), pitch=lean),
        Solid(2.2 * forward, 0, hip + 0.7 * rise, 0.1 * scale, 0.085 * scale, 0.125 * scale, 0.95),
    ]
    arm_swing = stride * u(0, 1)
    for side, offset in ((1, 0.0), (-1, math.pi)):
        leg = Solid(0, side * 0.09 * girth, hip - 0.42 * scale, 0.08 * girth, 0.075 * girth, 0.45 * scale, 0.7)
        arm = Solid(1.5 * forward, side * 0.23 * girth, torso_z - 0.03, 0.05 * girth, 0.05 * girth, 0.3 * scale, 0.7)
        solids += [
            leg._replace(swing=stride, swing_hz=step_hz, swing_phase=phase + offset),
            arm._replace(pitch=-1.5 * lean, swing=arm_swing, swing_hz=step_hz, swing_phase=phase - offset + math.pi),
        ]
    if rng.random() < 0.35:
        bag = (rng.choice((-0.2, 0.2)), 0.0, torso_z) if rng.random() < 0.5 else (0.0, 0.3, hip - 0.2)
        solids.append(Solid(*bag, u(0.08, 0.2), u(0.08, 0.16), u(0.12, 0.25), 0.6))
    return [solid._replace(reflectance=cloth) for solid in solids]


def walker(rng: Random, speed: float) -> Shape:
    """An adult or a child whose limbs swing with the pace, sometimes in a coat or behind a pram."""
    u = rng.uniform
    scale = u(0.88, 1.12) if rng.random() < 0.9 else u(0.55, 0.88)
    stride = min(0.03 + 0.24 * speed, 0.55) * u(0.6, 1.2)
    solids = _person(rng, 0.88 * scale, scale, stride, u(0.6, 0.85) + 0.15 * speed, u(-0.15, 0.03))
    length = 0.5
    if rng.random() < 0.15:
        solids.append(Solid(0, 0, 0.8 * scale, 0.19, 0.24, 0.35 * scale, 0.9, True, 0.25, 0.2))
    if rng.random() < 0.08:
        solids.append(block(0.75, 0, 0.8, 0.5, 0.1, u(0.7, 1.1))._replace(roundness=0.5, leaf_m=0.1, fill=0.6))
        length = 1.5
    return either_way(rng, Shape(solids, length, 0.55, Category.PEDESTRIAN))


def rider(rng: Random, speed: float) -> Shape:
    """A cyclist, a scooter rider or a motorcyclist."""
    u = rng.uniform
    motor = speed > 12 or rng.random() < 0.2
    length = u(1.8, 2.3) if motor else u(1.2, 1.85)
    solids = _person(rng, u(0.8, 1.05), u(0.9, 1.1), 0.25 * (speed > 0 and not motor), u(0.7, 1.5), u(-0.8, -0.05))
    for x in (length / 2 - 0.33, 0.33 - length / 2):
        solids.append(Solid(x, 0, 0.34, 0.34, 0.08 if motor else 0.03, 0.34, 0.8, fill=1.0 if motor else u(0.2, 0.7)))
    frame = block(0, 0, length * 0.75, 0.5 if motor else 0.1, 0.3, u(0.85, 1.1))
    solids += [
        frame._replace(roundness=0.7) if motor else frame._replace(leaf_m=0.08, fill=0.3),
        block(0.3 * length, 0, 0.06, 0.6, 1.0, 1.07),
    ]
    return either_way(rng, Shape(solids, length, 0.7, Category.MOTORCYCLIST if motor else Category.BICYCLIST))


def animal(rng: Random, speed: float) -> Shape:
    """A four-legged animal, from a dog to a horse."""
    size = rng.choice((rng.uniform(0.5, 0.9), rng.uniform(0.5, 1.7)))
    solids = [
        Solid(0, 0, 0.75 * size, 0.6 * size, 0.18 * size, 0.24 * size, 0.8),
        Solid(0.65 * size, 0, 1.05 * size, 0.2 * size, 0.1 * size, 0.16 * size, 0.9),
    ]
    for i, (x, y) in enumerate(((0.4, 0.1), (0.4, -0.1), (-0.4, -0.1), (-0.4, 0.1))):
        leg = Solid(x * size, y * size, 0.3 * size, 0.05 * size, 0.05 * size, 0.3 * size)
        solids.append(leg._replace(swing=min(0.3 * speed, 0.5), swing_hz=1.8, swing_phase=i * math.pi))
    return either_way(rng, Shape(solids, 1.5 * size, 0.4 * size, Category.DOG))


def machine(rng: Random, speed: float) -> Shape:
    """A heap of solids: a robot or a forklift if it moves, so that outline alone decides nothing."""
    u = rng.uniform
    length, width, height = u(0.4, 3.0), u(0.4, 1.6), u(0.6, 2.4)
    solids = [block(0, 0, length, width, 0.05, height * u(0.4, 1.0))._replace(roundness=u(0, 0.8), taper_x=u(0, 0.4))]
    for _ in range(rng.randrange(4)):
        part = block(
            length * u(-0.3, 0.3), width * u(-0.3, 0.3), length * u(0.1, 0.4), width * u(0.1, 0.4), 0.2, height
        )
        solids.append(part._replace(roundness=u(0, 1), column=rng.random() < 0.5))
    return Shape(solids, length, width, Category.WHEELED_DEVICE if speed else Category.BACKGROUND)


def bare_box(rng: Random, shape: Shape) -> Shape:
    """A box of the same size, as trailers, shuttles and carts are. From the side, only its ends show that it moves."""
    top = shape.height
    return shape._replace(solids=[block(0, 0, shape.length, shape.width, top * rng.uniform(0.03, 0.35), top)])


def _foliage(rng: Random, solid: Solid) -> Solid:
    u = rng.uniform
    sway_m = rng.choice((0.0, u(0, 0.05)))
    return solid._replace(
        leaf_m=u(0.05, 0.22),
        fill=rng.choice((u(0.02, 0.15), u(0.1, 0.5))),
        swing=sway_m / (2 * solid.half_z),
        swing_hz=u(0.3, 1.5),
        swing_phase=u(0, 2 * math.pi),
    )


def in_wind(rng: Random, shape: Shape, speed: float) -> Shape:
    """Make a shape's foliage sway as a whole, by up to 12 cm, and its leaves flutter."""
    u = rng.uniform
    hinge_m = 10.0  # Far enough for the foliage to shift, and hardly turn.

    def blown(solid: Solid) -> Solid:
        swing = u(0, 0.12) / (solid.half_z + hinge_m)
        return solid._replace(swing=swing, swing_hz=u(0.2, 0.7), hinge_m=hinge_m, flutter=rng.choice((u(0, 1), 1.0)))

    return shape._replace(solids=[blown(each) if each.leaf_m and each.swing_hz else each for each in shape.solids])


def bush(rng: Random, speed: float) -> Shape:
    """A shrub or a patch of tall weeds."""
    u = rng.uniform
    radius = u(0.2, 1.6)
    height = rng.choice((u(0.3, 0.9), u(0.6, 2.6)))
    solids = []
    for _ in range(rng.randint(1, 4)):
        x, y, top = radius * u(-0.6, 0.6), radius * u(-0.6, 0.6), height * u(0.6, 1.0)
        solids.append(_foliage(rng, Solid(x, y, 0.4 * top, radius * u(0.5, 1), radius * u(0.5, 1), 0.6 * top, 0.9)))
    return Shape(solids, 1.5 * radius, 1.5 * radius)


def tree(rng: Random, speed: float) -> Shape:
    """A trunk under a crown, which may overhang the traffic."""
    u = rng.uniform
    trunk, clear, radius = u(0.05, 0.4), u(1.2, 4.5), u(0.8, 3.5)
    solids = [Solid(0, 0, clear / 2, trunk, trunk, clear / 2 + 1, 1.0, True, pitch=u(-0.12, 0.12))]
    for _ in range(rng.randint(1, 3)):
        half = radius * u(0.6, 1.4)
        crown = Solid(radius * u(-0.5, 0.5), radius * u(-0.5, 0.5), clear + half, radius * u(0.6, 1), radius, half, 1.0)
        solids.append(_foliage(rng, crown)._replace(leaf_m=u(0.12, 0.3), fill=u(0.02, 0.25)))
    return Shape(solids, 2 * trunk, 2 * trunk)


def post(rng: Random, speed: float) -> Shape:
    """A bollard, a bin, a sign or a lamp post."""
    u = rng.uniform
    short = rng.random() < 0.45
    radius, height = (u(0.04, 0.35), u(0.5, 1.9)) if short else (u(0.025, 0.16), u(2.0, 9.0))
    solids = [Solid(0, 0, height / 2 - 0.2, radius, radius, height / 2 + 0.2, rng.choice((0.0, 1.0, 1.0)), True)]
    if rng.random() < 0.5:
        reach = u(0.3, 1.0) if height < 5 else u(1.0, 5.0)
        head = block(0, reach * u(0, 0.5), u(0.04, 0.3), reach, height - u(0.1, 0.45) * min(height, 2), height)
        solids.append(head._replace(reflectance=1.0))
    return Shape(solids, 2 * radius, 2 * radius)


def barrier(rng: Random, length: float) -> Shape:
    """A length of wall, hedge, fence or guard rail."""
    u = rng.uniform
    kind = rng.choice(("wall", "wall", "hedge", "hedge", "fence", "railing", "guard rail"))
    width = {"wall": u(0.15, 0.6), "hedge": u(0.5, 2.0)}.get(kind, 0.08)
    height = rng.choice((u(0.4, 1.3), u(1, 3)))
    panel = block(0, 0, length, width, -1.0, height)
    if kind == "wall":
        return Shape([panel._replace(taper_y=rng.choice((0, u(0, 0.6))))], length, width)
    if kind == "hedge":
        return Shape([_foliage(rng, panel._replace(roundness=u(0, 0.4)))], length, width)
    if kind == "fence":
        solids = [panel._replace(leaf_m=0.06, fill=u(0.05, 0.6))]
    elif kind == "railing":
        height = u(0.8, 1.3)
        solids = [block(0, 0, length, 0.05, z - 0.05, z) for z in (height, height / 2)]
    else:
        height = u(0.65, 0.9)
        solids = [block(0, 0, length, 0.1, height - 0.32, height)]
    posts = max(2, min(round(length / u(1.0, 3.5)), 12))
    solids += [block(length * (i / posts - 0.5), 0, 0.09, 0.09, -0.5, height) for i in range(posts)]
    return Shape(solids, length, width)


def building(rng: Random, length: float) -> Shape:
    """A facade, with pillars or a pitched roof, windows that rays enter, and an awning."""
    u = rng.uniform
    depth, height = u(3.0, 10.0), u(2.5, 14.0)
    glazed = rng.random() < 0.3
    solids = [block(0, 0, length, depth, -3.0, height)._replace(fill=u(0.2, 0.9) if glazed else 1.0)]
    if glazed:
        solids.append(block(0, 0, length - 0.3, depth - 0.3, -1.0, height)._replace(leaf_m=0.6, fill=0.3))
    if rng.random() < 0.6:
        count = rng.randint(2, 7)
        width = u(0.2, 1.2)
        proud = u(0.1, 0.9)
        solids += [block(length * ((i + 0.5) / count - 0.5), 0, width, depth + proud, -3, height) for i in range(count)]
    elif height < 8:  # Rings slide along a pitched roof as the sensor passes.
        solids.append(block(0, 0, length, depth + 0.6, height, height + 0.4 * depth)._replace(taper_y=0.98))
    if rng.random() < 0.25:
        z = u(2.3, 4.0)
        solids.append(block(0, 0, length * u(0.3, 1), depth + u(1, 5), z, z + u(0.1, 0.6)))
    return Shape(solids, length, depth)


def bridge(rng: Random, length: float) -> Shape:
    """A deck or a gantry overhead, which blocks nobody."""
    z = rng.uniform(4.2, 6.5)
    return Shape([block(0, 0, length, rng.uniform(0.5, 12), z, z + rng.uniform(0.6, 2))], 0.0, 0.0)


def wall(length: float) -> Shape:
    """A bare wall that reaches any ceiling."""
    return Shape([block(0, 0, length, 0.15, -0.5, 10)], length, 0.15)


def rack(rng: Random, length: float) -> Shape:
    """A partition, a row of desks or a loaded shelf."""
    u = rng.uniform
    kind = rng.random()
    depth = u(0.4, 1.4)
    height = rng.choice((u(0.7, 1.2), u(1.6, 5)))
    if kind < 0.4:
        return wall(length)
    solids = [
        block(0, 0, length, depth, z - 0.06, z) for z in (height, height * 2 / 3, height / 3)[: 1 + 2 * (height > 1.5)]
    ]
    solids.append(block(0, 0, length, depth, 0, height + 0.3)._replace(leaf_m=u(0.2, 0.6), fill=u(0.1, 0.7)))
    return Shape(solids, length, depth)


def ceiling(rng: Random, height: float) -> Shape:
    """A ceiling over everything, bare or with joists."""
    solids = [block(0, 0, 120, 120, height, height + 0.3)]
    pitch = rng.uniform(2, 6)
    if rng.random() < 0.5:
        solids += [block(pitch * i, 0, 0.3, 100, height - 0.3, height) for i in range(-6, 7)]
    return Shape(solids, 0.0, 0.0)


def with_spray(rng: Random, shape: Shape, wetness: float) -> Shape:
    """Add the plume that tyres throw up: at either end, as the default model trains on reversed time."""
    u = rng.uniform
    reach = wetness * u(3, 14)
    top = min(u(0.8, 2.2), shape.height)
    plume = block(rng.choice((-1, 1)) * (shape.length + reach - 2) / 2, 0, reach + 2, shape.width + u(0, 1.2), 0, top)
    return shape._replace(solids=[*shape.solids, plume._replace(roundness=0.5, mist=wetness * u(0.01, 0.12))])
