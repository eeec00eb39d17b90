"""Movers that are easy to miss: close to something still, far away, or hidden for a while."""

import math

import numpy as np

from uniflow_train.simulation import shapes
from uniflow_train.simulation.motion import steady
from uniflow_train.simulation.raycast import NOTHING, cast_singly
from uniflow_train.simulation.shapes import Shape, block
from uniflow_train.simulation.stage import Stage
from uniflow_train.simulation.world import poses_at

_FAR_M = (30.0, 80.0)
_SIGHT_LINES = 80


def add_close_walkers(stage: Stage) -> None:
    """People who brush past walls, parked cars and each other."""
    rng = stage.rng
    u = rng.uniform
    for _ in stage.times(3):
        host = shapes.car(rng, 0) if rng.random() < 0.5 else shapes.barrier(rng, u(4, 12))
        stage.add(host, stage.somewhere(25), rng.choice((-1, 1)) * (stage.edge_m + u(0.5, 3)))
    bodies = stage.long_still_bodies()
    across = bodies["y"] - 0.5 * stage.terrain.bend * bodies["x"] ** 2
    turn = bodies["yaw"] - np.arctan(stage.terrain.bend * bodies["x"])
    is_near = (abs(bodies["x"] - stage.drive_m / 2) < stage.drive_m / 2 + 25) & (abs(across) < stage.edge_m + 12)
    hosts = np.flatnonzero(is_near & (abs(np.sin(turn)) < 0.1)).tolist()
    for index in rng.choices(hosts, k=len(stage.times(rng.randint(4, 9)))) if hosts else ():
        body = bodies[index]
        towards = math.copysign(1, stage.lane_m - across[index])
        edge_m = across[index] + towards * body["width"] / 2
        _add_file_of_walkers(stage, body["x"] + body["length"] * u(-0.5, 0.5), edge_m, towards)


def _add_file_of_walkers(stage: Stage, along: float, edge_m: float, towards: float) -> None:
    """One to three people abreast, from an edge outwards, each with a pace and a direction of their own."""
    rng = stage.rng
    u = rng.uniform
    time_s = stage.moment()
    direction = rng.choice((-1, 1))
    for _ in range(rng.choice((1, 1, 2, 3))):
        speed = rng.choice((u(0.4, 1.2), u(0.6, 1.8)))
        shape = shapes.walker(rng, speed)
        edge_m += towards * (u(0.03, 0.4) + shape.width)
        start = along - direction * speed * time_s + u(-0.4, 0.4)
        stage.add(shape, start, edge_m - towards * shape.width / 2, math.pi * (direction < 0), steady(speed))
        direction *= rng.choice((1, 1, -1))


def add_occlusions(stage: Stage) -> None:
    """Movers that pass behind a hoarding just long enough to hide them for about a second."""
    rng = stage.rng
    u = rng.uniform
    for _ in stage.times(2):
        side = rng.choice((-1, 1))
        direction = rng.choice((-1, 1))
        time_s = stage.duration_s * u(0.25, 0.75)
        maker, speed = rng.choice(((shapes.walker, u(0.8, 2)), (shapes.rider, u(3, 8)), (shapes.car, u(3, 14))))
        mover = maker(rng, speed)
        screen_m = side * (stage.edge_m + u(0.2, 1))
        mover_m = screen_m + side * u(1.5, 4)
        share = (screen_m - stage.lane_m) / (mover_m - stage.lane_m)
        sweeping_m_s = abs((1 - share) * stage.ego.speed_at(time_s) + share * direction * speed)
        length = min(sweeping_m_s * u(0.6, 1.4) + share * mover.length, 20)
        if stage.meet(Shape([block(0, 0, length, 0.2, -1, u(2.8, 4))], length, 0.2), steady(0), time_s, 0, screen_m):
            stage.meet(mover, steady(speed), time_s, 0, mover_m, direction)


def add_far_movers(stage: Stage) -> None:
    """People and vehicles on any heading, at far places to which the finished scene leaves a clear view."""
    rng = stage.rng
    u = rng.uniform
    wanted = len(stage.times(rng.randint(4, 10)))
    kinds = ((shapes.walker, 0.6, 2), (shapes.rider, 2, 8), (shapes.car, 1, 20), (shapes.truck, 1, 15))
    for x, y, time_s in _far_places_in_view(stage):
        maker, slowest, fastest = rng.choices(kinds, (0.45, 0.1, 0.38, 0.07))[0]
        speed = u(slowest, fastest)
        yaw = rng.choice((0, math.pi, u(-math.pi, math.pi)))
        x, y = x - speed * time_s * math.cos(yaw), y - speed * time_s * math.sin(yaw)
        wanted -= stage.add_at(maker(rng, speed), x, y, yaw, speed)
        if not wanted:
            return


def _far_places_in_view(stage: Stage) -> list[tuple[float, float, float]]:
    """Return world x and y, and a time at which the ego sees a person's chest there."""
    rng = stage.rng
    world = stage.world()
    times_s = np.array([stage.moment() for _ in range(_SIGHT_LINES)])
    range_m = np.array([rng.uniform(*_FAR_M) for _ in times_s])
    # Half look along the road, which is all that a street leaves open.
    bearing = np.array([rng.choice((0, math.pi)) + rng.gauss(0, rng.choice((0.15, 1.5))) for _ in times_s])
    eyes = poses_at(world.terrain, world.bodies, np.zeros(_SIGHT_LINES, np.int64), times_s)[:, :3, 3] + (0, 0, 1.8)
    x, y = eyes[:, 0] + range_m * np.cos(bearing), eyes[:, 1] + range_m * np.sin(bearing)
    rays_m = np.stack([x, y, world.terrain.heights(x, y) + 1.1], axis=1) - eyes
    hits = cast_singly(world, eyes, rays_m / np.linalg.norm(rays_m, axis=1, keepdims=True), times_s, _FAR_M[1])
    is_clear = (hits.body == NOTHING) | (hits.range_m > range_m)
    return list(zip(x[is_clear], y[is_clear], times_s[is_clear], strict=True))
