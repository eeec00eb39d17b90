"""Vehicles with an inside. What rays reach through the windows changes as the sensor passes, and so seems to move."""

from random import Random

from uniflow_train.simulation.shapes import Shape, block, either_way, wheels
from uniflow_train.simulation.world import Solid
from uniflow_train.stores.categories import Category

_HOLLOW_SHARE = 0.75  # The others keep their tinted windows, or have none.
_PANEL_M = 0.1  # The thickness of doors and roofs.


def hollow(rng: Random, shape: Shape, speed: float) -> Shape:
    """Redraw most cars and buses with clear windows, pillars, seats and passengers."""
    maker = {Category.REGULAR_VEHICLE: _car, Category.BUS: _bus}.get(shape.category)
    if maker is None or rng.random() > _HOLLOW_SHARE:
        return shape
    return either_way(rng, shape._replace(solids=maker(rng, shape.length, shape.width, shape.height)))


def _car(rng: Random, length: float, width: float, height: float) -> list[Solid]:
    u = rng.uniform
    sill, waist = u(0.17, 0.33), min(height * u(0.58, 0.68), 1.25)
    rear = length * rng.choice((-0.47, u(-0.4, -0.28)))
    front = length * u(0.18, 0.3)
    middle, cabin = (front + rear) / 2, front - rear
    taper_x, taper_y = u(0.2, 0.45), u(0.08, 0.25)
    paint = rng.choice((u(0.005, 0.05), u(0.05, 0.6), u(0.05, 0.6)))
    bonnet = block((front + length / 2) / 2 - 0.15, 0, length / 2 - front + 0.3, width, sill, waist - u(0, 0.15))
    boot = block((rear - length / 2) / 2 + 0.15, 0, rear + length / 2 + 0.3, width, sill, waist)
    glass = block(middle, 0, cabin, width * 0.97, waist, height)._replace(taper_x=taper_x, taper_y=taper_y)
    shell = [
        *(end._replace(roundness=u(0.1, 0.4)) for end in (bonnet, boot)),
        block(middle, 0, cabin, width - _PANEL_M, sill, sill + 0.2),
        block(middle, 0, cabin * (1 - taper_x), width * (0.97 - taper_y), height - _PANEL_M, height),
        glass._replace(fill=rng.choice((0.0, u(0, 0.15), u(0, 0.5))), roundness=0.1),
    ]
    rake = cabin * taper_x / 2
    inside = [block(front - 0.3, 0, 0.5, width - 0.3, waist - 0.3, waist + 0.05)]
    for side in (-1, 1):
        shell.append(block(middle, side * (width - _PANEL_M) / 2, cabin, _PANEL_M, sill, waist))
        shell.append(block(front - 0.4, side * (width / 2 + 0.08), 0.1, 0.2, waist, waist + 0.13))
        for foot, back_m in ((front, rake), (middle, 0.0), (rear, -rake)):
            pillar = block(foot - back_m / 2, side * width * (0.46 - taper_y / 4), u(0.07, 0.22), 0.1, waist, height)
            shell.append(pillar._replace(pitch=min(max(back_m / (height - waist), -0.9), 0.9)))
        for row in (middle + 0.1, middle - u(0.7, 0.95)):
            inside += _seat(rng, row, side * width * 0.21, sill + 0.2, min(waist + 0.3, height - 0.15), 0.2)
    cloth = u(0.03, 0.4)
    return [
        *(solid._replace(reflectance=paint) for solid in shell),
        *(solid._replace(reflectance=cloth) for solid in inside),
        *wheels([-0.3 * length, 0.31 * length], width, u(0.29, 0.38)),
    ]


def _bus(rng: Random, length: float, width: float, height: float) -> list[Solid]:
    u = rng.uniform
    floor, sill, lintel = u(0.5, 0.9), u(1.1, 1.6), height - u(0.3, 0.7)
    bays = round(length / u(1.3, 2.2))
    pillar_m = u(0.08, 0.3)
    solids = [
        block(0, 0, length, width, 0.3, floor),
        block(0, 0, length, width, lintel, height)._replace(roundness=u(0, 0.15)),
        block(0, 0, length, width, sill, lintel)._replace(fill=rng.choice((u(0, 0.1), u(0, 0.6)))),
        block((_PANEL_M - length) / 2, 0, _PANEL_M, width, floor, rng.choice((sill, lintel))),
        block((length - _PANEL_M) / 2, 0, _PANEL_M, width, floor, sill),
        *wheels([0.5 * length - 2.3, -0.27 * length], width, 0.48),
    ]
    for side in (-1, 1):
        wall = side * (width - _PANEL_M) / 2
        solids.append(block(0, wall, length, _PANEL_M, floor, sill))
        for bay in range(bays + 1):
            solids.append(block((length - pillar_m) * (bay / bays - 0.5), wall, pillar_m, _PANEL_M, sill, lintel))
        for bay in range(bays):
            solids += _seat(rng, length * ((bay + 0.4) / bays - 0.5), side * width * 0.3, floor, sill + 0.45, 0.35)
    return solids


def _seat(rng: Random, x: float, y: float, floor: float, top: float, taken: float) -> list[Solid]:
    """A backrest with a headrest, and with the given chance a passenger."""
    solids = [
        block(x, y, 0.16, 0.5, floor, top - 0.22)._replace(pitch=0.25),
        block(x - 0.1, y, 0.12, 0.25, top - 0.2, top)._replace(roundness=0.6),
    ]
    if rng.random() < taken:
        solids.append(block(x + 0.15, y, 0.28, 0.42, floor + 0.1, top + 0.05)._replace(roundness=0.8, taper_y=0.5))
    return solids
