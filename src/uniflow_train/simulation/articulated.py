"""Long vehicles, whose plain sides show no motion to a sensor alongside."""

from random import Random

from uniflow_train.simulation.shapes import Shape, block, car, either_way, wheels
from uniflow_train.stores.categories import Category


def long_vehicle(rng: Random) -> Shape:
    """An articulated bus or a tractor with a trailer. Either moves as one rigid body."""
    length, width = rng.uniform(12, 19), rng.uniform(2.4, 2.6)
    maker = _bus if rng.random() < 0.35 else _truck
    return either_way(rng, maker(rng, length, width))


def tram_or_coach(rng: Random) -> Shape:
    """One body of 8 to 15 m with flush sides, whose windows return every ray."""
    u = rng.uniform
    length, width = u(8, 15), u(2.3, 2.65)
    top = u(2.7, 3.8)
    body = block(0, 0, length, width, u(0.2, 0.5), top)
    solids = [body._replace(roundness=rng.choice((0, u(0, 0.2))), taper_x=rng.choice((0, u(0, 0.08))))]
    solids += wheels([length * u(0.25, 0.36), -length * u(0.2, 0.33)], width, u(0.35, 0.52))
    for _ in range(rng.randint(0, 2)):  # Air conditioners and batteries.
        solids.append(block(length * u(-0.3, 0.3), 0, u(1, 3), width * 0.7, top, top + u(0.15, 0.4)))
    return either_way(rng, Shape(solids, length, width, Category.BUS))


def towing(rng: Random) -> Shape:
    """A car with a caravan, a horsebox or a flat trailer. The two move as one rigid body."""
    u = rng.uniform
    tractor = car(rng, 0)
    drawbar_m, trailer_m = u(0.7, 1.5), u(2, 7)
    length, width = tractor.length + drawbar_m + trailer_m, max(tractor.width, u(1.6, 2.4))
    middle = (trailer_m - length) / 2
    load = block(middle, 0, trailer_m, width, u(0.35, 0.6), rng.choice((u(0.8, 1.3), u(1.8, 2.9))))
    solids = [
        *(solid._replace(x=solid.x + (length - tractor.length) / 2) for solid in tractor.solids),
        block(middle + (trailer_m + drawbar_m) / 2, 0, drawbar_m + 0.3, 0.15, 0.4, 0.5),
        load._replace(roundness=rng.choice((0, u(0, 0.4)))),
        *wheels([middle], width, 0.32),
    ]
    return either_way(rng, Shape(solids, length, width, Category.VEHICULAR_TRAILER))


def _bus(rng: Random, length: float, width: float) -> Shape:
    u = rng.uniform
    height = u(2.9, 3.4)
    sill = u(1.1, 1.5)
    glass = rng.choice((1.0, u(0.2, 1)))
    joint = -length * u(0.05, 0.15)
    bellows = u(0.8, 1.6)
    solids = wheels([length / 2 - 2.6, joint + 2, 2.8 - length / 2], width, 0.48)
    solids.append(block(joint, 0, bellows, width - 0.25, 0.4, height - 0.1))
    for rear, front in ((-length / 2, joint - bellows / 2), (joint + bellows / 2, length / 2)):
        section = ((rear + front) / 2, 0, front - rear, width)
        solids += [
            block(*section, 0.3, sill),
            block(*section, sill, height - 0.5)._replace(fill=glass),
            block(*section, height - 0.5, height),
        ]
    return Shape(solids, length, width, Category.ARTICULATED_BUS)


def _truck(rng: Random, length: float, width: float) -> Shape:
    u = rng.uniform
    cab, gap, height = u(2, 3), u(0.3, 1.2), u(3.4, 4.1)
    middle = -(cab + gap) / 2
    trailer = length - cab - gap
    axles = [length / 2 - 1.3, length / 2 - 5, *(2 + 1.3 * i - length / 2 for i in range(rng.randint(1, 3)))]
    solids = [
        block((length - cab) / 2, 0, cab, width - 0.1, 0.4, u(2.9, height))._replace(roundness=0.15),
        block(length / 2 - 3, 0, 5.8, width * 0.8, 0.45, 1.1),
        block(middle, 0, trailer, width, u(1, 1.3), height)._replace(roundness=rng.choice((0, 0, 0, 0.4))),
        *wheels(axles, width, 0.5),
    ]
    if rng.random() < 0.5:  # Side skirts hide the last landmarks between the axles.
        solids.append(block(middle, 0, trailer * u(0.4, 0.9), width, 0.35, 1.3))
    return Shape(solids, length, width, Category.TRUCK)
