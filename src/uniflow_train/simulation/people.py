"""People as a near sensor sees them: with knees and elbows, in groups, and along walls."""

import math
from random import Random
from typing import Any

import numpy as np

from uniflow_train.simulation import shapes
from uniflow_train.simulation.motion import Motion, steady
from uniflow_train.simulation.shapes import Shape, block, either_way
from uniflow_train.simulation.stage import Stage
from uniflow_train.simulation.world import Solid
from uniflow_train.stores.categories import Category

_KNEE_LAG = 0.4  # Radians of the gait by which a shin or a forearm trails the limb above it.
_NEAR_M = 14.0  # Within this range, a sensor resolves limbs and the gaps between people.


def jointed(rng: Random, shape: Shape, speed: float) -> Shape:
    """Redraw a walker with two-part limbs and a trunk that surges with each step. One with a pram stays as it is."""
    if shape.category is not Category.PEDESTRIAN or shape.length > 1:
        return shape
    u = rng.uniform
    tall = shape.height
    girth = tall * u(0.85, 1.25)
    # Someone who stands still shifts their weight and moves their arms.
    stride = min(0.04 + 0.25 * speed, 0.6) * u(0.7, 1.25)
    gait: dict[str, Any] = {
        "swing_hz": u(0.6, 0.85) + 0.15 * speed,
        "roundness": u(0.6, 1),
        "column": rng.random() < 0.6,
    }
    phase = u(0, 2 * math.pi)
    trunk = block(0, 0, 0.14 * girth, 0.22 * girth, 0.49 * tall, 0.85 * tall)._replace(**gait)
    head = block(0.02, 0, 0.11 * tall, 0.095 * tall, 0.85 * tall, tall)._replace(roundness=0.9)
    solids = [trunk, head]
    if rng.random() < 0.3:  # A rucksack.
        solids.append(block(-0.11 * girth, 0, u(0.12, 0.3), 0.3, 0.55 * tall, 0.82 * tall)._replace(roundness=0.6))
    solids = [  # About a far hinge, a swing is a shift.
        solid._replace(swing=0.005 * stride, hinge_m=10.0, swing_hz=2 * gait["swing_hz"], swing_phase=2 * phase)
        for solid in solids
    ]
    for side in (-1, 1):
        own = phase + math.pi * (side > 0)
        thigh = block(0, side * 0.055 * girth, 0.1 * girth, 0.095 * girth, 0.26 * tall, 0.52 * tall)
        arm = block(0, side * 0.13 * girth, 0.055 * girth, 0.05 * girth, 0.63 * tall, 0.82 * tall)
        solids += _limb(thigh._replace(swing=stride, swing_phase=own, **gait))
        solids += _limb(arm._replace(swing=u(0, 0.15) + stride * u(0, 0.9), swing_phase=own + math.pi, **gait))
    cloth = u(0.02, 0.5)
    return either_way(rng, shape._replace(solids=[solid._replace(reflectance=cloth) for solid in solids]))


def _limb(upper: Solid) -> list[Solid]:
    """Add the thinner half that hangs from a thigh or an upper arm."""
    length = 2 * upper.half_z
    lower = upper._replace(z=upper.z - length, half_x=0.75 * upper.half_x, half_y=0.75 * upper.half_y)
    return [upper, lower._replace(hinge_m=length, swing_phase=upper.swing_phase - _KNEE_LAG)]


def add_crowds(stage: Stage) -> None:
    """Groups near the sensor, people who keep to a wall, and perhaps someone who walks with a slow robot."""
    rng = stage.rng
    u = rng.uniform
    for _ in stage.times(rng.randint(2, 4)):
        along = stage.ego.distance_at(stage.moment()) + u(-_NEAR_M, _NEAR_M)
        _add_group(stage, along, stage.lane_m + rng.triangular(-_NEAR_M, _NEAR_M), u(-math.pi, math.pi))
    _add_along_walls(stage)
    if 0.3 < stage.ego.speed_at(0) < 2.5 and rng.random() < 0.6:
        bearing = u(-math.pi, math.pi)
        apart_m = u(0.9, 3)
        shape = shapes.walker(rng, stage.ego.speed_at(0))
        across = stage.lane_m + apart_m * math.sin(bearing)
        stage.add(shape, apart_m * math.cos(bearing), across, 0.0, stage.ego.faster(u(-0.15, 0.15)))


def _add_group(stage: Stage, along: float, across: float, heading: float) -> None:
    """Two to nine people in loose rows. Most go the group's way, and the others stand or come towards it."""
    rng = stage.rng
    u = rng.uniform
    pace = rng.choice((u(0.5, 1.1), u(0.9, 1.7)))
    abreast = rng.randint(2, 4)
    for rank in range(rng.choice((2, 3, rng.randint(2, 9)))):
        row, column = divmod(rank, abreast)
        place = complex(row * u(0.9, 1.6) + u(-0.3, 0.3), column * u(0.7, 1.0)) * np.exp(1j * heading)
        manners = (pace * u(0.93, 1.07), 0.0), (0.0, u(0, 6)), (u(0.6, 1.6), math.pi)
        speed, turn = rng.choices(manners, (7, 1.5, 1.5))[0]
        shape = shapes.animal(rng, speed) if rng.random() < 0.05 else shapes.walker(rng, speed)
        stage.add(shape, along + place.real, across + place.imag, heading + turn, _pace(stage, speed), 0.0)


def _pace(stage: Stage, speed: float) -> Motion:
    """Most keep their speed. A few stop, or set off."""
    rng = stage.rng
    if rng.random() < 0.85:
        return steady(speed)
    start_s = stage.moment() - 0.4
    return Motion((start_s, start_s + rng.uniform(0.5, 1)), rng.choice(((speed, 0.0), (0.0, speed))))


def _add_along_walls(stage: Stage) -> None:
    """Put people within 0.3 m of the long still things nearest to the sensor, at the part that is nearest."""
    rng = stage.rng
    u = rng.uniform
    walls = stage.long_still_bodies()
    for _ in stage.times(rng.randint(3, 6)) if len(walls) else ():
        time_s = stage.moment()
        # Places in the plane are complex numbers here, and `seen_from` is in each wall's frame.
        centres, axes = walls["x"] + 1j * walls["y"], np.exp(1j * walls["yaw"])
        seen_from = (complex(stage.ego.distance_at(time_s), stage.lane_m) - centres) / axes
        foot = np.clip(seen_from.real + u(-8, 8), -walls["length"] / 2, walls["length"] / 2)
        k = rng.choice(np.argsort(abs(seen_from - foot))[:4].tolist())
        speed = u(0.5, 1.7)
        direction = rng.choice((-1, 1))
        shape = shapes.walker(rng, speed)
        aside_m = math.copysign((walls["width"][k] + shape.width) / 2 + u(0.02, 0.3), seen_from[k].imag)
        start = centres[k] + axes[k] * complex(foot[k] - direction * speed * time_s, aside_m)
        stage.add_at(shape, start.real, start.imag, walls["yaw"][k] + math.pi * (direction < 0), speed)
