"""Still things that seem to move: walls seen through gaps, and shops behind glass."""

import math
from collections.abc import Callable
from functools import partial
from random import Random

from uniflow_train.simulation import shapes
from uniflow_train.simulation.shapes import Shape, block
from uniflow_train.simulation.stage import Stage
from uniflow_train.simulation.world import MIRROR, Solid

_NARROWEST_GAP_M, _WIDEST_GAP_M = 0.2, 4.0


def add_gaps(stage: Stage) -> None:
    """On one side or both, a row with gaps in it, and a long plain wall well behind."""
    rng = stage.rng
    u = rng.uniform
    for side in rng.choice(((-1,), (1,), (-1, 1), (-1, 1))):
        row_m = stage.edge_m + rng.choice((u(0.3, 2), u(1, 8)))
        typical_m = _NARROWEST_GAP_M * (_WIDEST_GAP_M / _NARROWEST_GAP_M) ** rng.random()
        gap = partial(_gap, rng, typical_m, rng.choice((0.0, 0.4, 1.0)))
        row = rng.choice((_broken_wall, _broken_wall, _slats, _poles, _trunks, _parked))
        draw_next, depth_m = row(rng, gap)
        _line(stage, side * (row_m + depth_m / 2), 45, draw_next)
        behind_m = rng.choice((u(3, 12), u(3, 30)))
        facade = Shape([block(0, 0, 12.2, 0.3, -4, u(3, 12))._replace(reflectance=u(0.15, 0.7))], 11.5, 0.3)
        _line(stage, side * (row_m + depth_m + behind_m), 75, partial(_repeat, facade, 12.0))
        stage.lined_sides.add(side)


def add_glass(stage: Stage) -> None:
    """Shops near the road, whose panes rays cross or are mirrored by."""
    rng = stage.rng
    u = rng.uniform
    for side in rng.choice(((-1,), (1,), (-1, 1))):
        front_m = stage.edge_m + u(1.5, 7)
        along = u(-25, -8)
        while along < stage.drive_m + 15:
            shop = _shop(rng)
            heading = 0.0 if side > 0 else math.pi
            stage.add(shop, along + shop.length / 2, side * (front_m + shop.width / 2), heading)
            along += shop.length + rng.choice((0.5, u(0.5, 20)))


_Row = Callable[[], tuple[Shape, float]]
"""Draws a row's next shape, and the length that it takes up with the gap after it."""
_Gap = Callable[[], float]


def _line(stage: Stage, across: float, margin_m: float, draw_next: _Row) -> None:
    along = -margin_m - stage.rng.uniform(0, 10)
    while along < stage.drive_m + margin_m:
        shape, taken_m = draw_next()
        shortening = 1 / math.hypot(1, stage.terrain.bend * (along + taken_m / 2))
        stage.add(shape, along + shortening * shape.length / 2, across)
        along += shortening * taken_m


def _repeat(shape: Shape, taken_m: float) -> tuple[Shape, float]:
    return shape, taken_m


def _gap(rng: Random, typical_m: float, unevenness: float) -> float:
    return min(max(typical_m * math.exp(rng.gauss(0, unevenness)), _NARROWEST_GAP_M), _WIDEST_GAP_M)


def _broken_wall(rng: Random, gap: _Gap) -> tuple[_Row, float]:
    height = rng.uniform(1.8, 5)
    depth = rng.choice((0.1, rng.uniform(0.1, 0.8)))
    longest = rng.uniform(2, 12)

    def draw_next() -> tuple[Shape, float]:
        length = rng.uniform(1, longest)
        return Shape([block(0, 0, length, depth, -1, height)], length, depth), length + gap()

    return draw_next, depth


def _uprights(upright: Solid, gap: _Gap) -> tuple[_Row, float]:
    """A few uprights make one body, as each body has a cost."""
    width, depth = 2 * upright.half_x, 2 * upright.half_y

    def draw_next() -> tuple[Shape, float]:
        starts = [0.0]
        while starts[-1] < 2:
            starts.append(starts[-1] + width + gap())
        length = starts[-2] + width
        solids = [upright._replace(x=start + (width - length) / 2) for start in starts[:-1]]
        return Shape(solids, length, depth), starts[-1]

    return draw_next, depth


def _slats(rng: Random, gap: _Gap) -> tuple[_Row, float]:
    return _uprights(block(0, 0, rng.uniform(0.3, 1.5), 0.06, -0.5, rng.uniform(1.7, 3.2)), gap)


def _poles(rng: Random, gap: _Gap) -> tuple[_Row, float]:
    width = rng.uniform(0.12, 0.8)
    pole = block(0, 0, width, width, -0.5, rng.uniform(2, 7))
    return _uprights(pole._replace(roundness=rng.choice((0.0, 1.0)), column=True), gap)


def _trunks(rng: Random, gap: _Gap) -> tuple[_Row, float]:
    def draw_next() -> tuple[Shape, float]:
        width = rng.uniform(0.25, 1)
        trunk = block(0, rng.uniform(-0.2, 0.2), width, width, -0.5, rng.uniform(4, 9))
        trunk = trunk._replace(roundness=1.0, column=True, pitch=rng.uniform(-0.05, 0.05))
        return Shape([trunk], width, width), width + gap()

    return draw_next, 1.0


def _parked(rng: Random, gap: _Gap) -> tuple[_Row, float]:
    trucks = rng.choice((0.1, rng.uniform(0.2, 0.9)))

    def draw_next() -> tuple[Shape, float]:
        shape = shapes.truck(rng, 0) if rng.random() < trucks else shapes.car(rng, 0)
        return shape, shape.length + gap()

    return draw_next, 2.4


def _shop(rng: Random) -> Shape:
    """A room whose front, towards -y, is one pane or a row of windows. Rays that cross it find the furniture."""
    u = rng.uniform
    length, depth, top = u(5, 14), u(3, 9), u(3.5, 9)
    sill = rng.choice((u(0, 0.4), u(0.7, 1.2)))
    lintel = u(2.3, 3.3)
    front = 0.1 - depth / 2
    bays = rng.randint(1, 5)
    pier = rng.choice((u(0.06, 0.2), u(0.3, 1)))
    mirrored = rng.choice((u(0.05, 0.4), u(0.4, 1), 1.0))
    solids = [
        block(0, front, length, 0.2, -3, sill),
        block(0, 0, length, depth, lintel, top),
        *(block(length * (i / bays - 0.5), front, pier, 0.2, sill, lintel) for i in range(bays + 1)),
        block(0, front, length, 0.02, sill, lintel)._replace(fill=mirrored, reflectance=MIRROR),
        block(0, -front, length, 0.2, -3, lintel),
        *(block(end * length / 2, 0, 0.2, depth, -3, lintel) for end in (-1, 1)),
    ]
    for _ in range(rng.randint(0, 3)):
        solids.append(block(length * u(-0.35, 0.35), depth * u(-0.2, 0.3), u(0.3, 1.5), u(0.3, 1), -1, u(0.7, 2)))
    return Shape(solids, length, depth)
