"""Traffic that is hard to tell apart or to follow: close, slow, long, fast, or changing its speed."""

import math
from collections.abc import Callable
from random import Random

import numpy as np

from uniflow_train.simulation import shapes
from uniflow_train.simulation.articulated import long_vehicle, towing, tram_or_coach
from uniflow_train.simulation.motion import Motion, creeping, hard_change, steady
from uniflow_train.simulation.shapes import Shape
from uniflow_train.simulation.stage import Stage

_FASTEST_M_S = 45.0


def _vehicle(rng: Random) -> Shape:
    return shapes.truck(rng, 0) if rng.random() < 0.1 else shapes.car(rng, 0)


def _slightly(rng: Random) -> float:
    """Draw the difference in speed between neighbours."""
    return rng.choice((-1, 1)) * rng.choice((rng.uniform(0, 0.6), rng.uniform(0.3, 3)))


def add_companion(stage: Stage, motion: Motion) -> None:
    """A car in the next lane that moves as the caller says, and is level with the ego halfway through the drive."""
    shape = shapes.car(stage.rng, 0)
    if not stage.meet(shape, motion, stage.duration_s / 2, 0, stage.beside(shape, stage.open_sides()[0], 1.5)):
        raise ValueError("the companion would hit the ego: straighten the road or shorten the drive")


def add_side_by_side(stage: Stage) -> None:
    """Vehicles close beside the ego and near its speed, and pairs that are as close to each other."""
    rng = stage.rng
    u = rng.uniform
    for side in stage.open_sides():
        shape = _vehicle(rng)
        across = stage.beside(shape, side, u(0.3, 1.6))
        stage.meet(shape, stage.ego.faster(_slightly(rng)), stage.moment(), u(-5, 5), across)
    for _ in range(rng.randint(2, 4)):
        lane = rng.choice(stage.lanes)
        time_s = stage.moment()
        ahead_m = rng.choice((-1, 1)) * u(8, 35)
        direction = stage.direction(lane)
        first = _vehicle(rng)
        second = _vehicle(rng)
        motion = stage.ego.faster(u(0, 2)) if direction > 0 else steady(stage.lane_speeds[lane])
        inwards_m = -np.sign(lane) * ((first.width + second.width) / 2 + u(0.2, 1))
        if stage.meet(first, motion, time_s, ahead_m, lane, direction):
            stage.meet(second, motion.faster(_slightly(rng)), time_s, ahead_m + u(-3, 3), lane + inwards_m, direction)


def add_long_vehicles(stage: Stage) -> None:
    """An articulated truck or bus alongside, and at times one on either side."""
    rng = stage.rng
    u = rng.uniform
    for side in stage.open_sides()[: rng.choice((1, 1, 2))]:
        shape = long_vehicle(rng)
        motion = stage.ego.faster(rng.choice((_slightly(rng), u(-6, 8))))
        stage.meet(shape, motion, stage.moment(), shape.length * u(-0.6, 0.6), stage.beside(shape, side, u(0.5, 2.5)))


def add_buses_and_trailers(stage: Stage) -> None:
    """Long vehicles in plain view: in any lane, parked at the kerb, and turning across the road."""
    rng = stage.rng
    u = rng.uniform
    for _ in stage.times(rng.randint(3, 6)):
        shape = rng.choice((long_vehicle, towing, tram_or_coach, tram_or_coach))(rng)
        lane = rng.choice(stage.lanes)
        time_s = stage.moment()
        manner = rng.random()
        if manner < 0.55:
            motion = steady(stage.lane_speeds[lane] * u(0.7, 1.1))
            stage.meet(shape, motion, time_s, u(-35, 35), lane + u(-0.3, 0.3), stage.direction(lane))
        elif manner < 0.8:
            stage.meet(shape, steady(0), time_s, u(-35, 35), math.copysign(stage.edge_m + u(0, 4), lane))
        else:
            speed = u(1.5, 9)
            curvature = u(-1, 1) * min(0.09, 3 / speed**2)
            stage.add(shape, stage.somewhere(35), u(-20, 20), u(-math.pi, math.pi), steady(speed), curvature)


def add_close_passes(stage: Stage) -> None:
    """Cars that pass within arm's reach, either way."""
    rng = stage.rng
    u = rng.uniform
    for side in stage.open_sides():
        speed = u(3, 15)
        direction = rng.choice((-1, 1))
        for ahead_m in (u(-3, 3), *(u(-20, 20) for _ in stage.times(2))):
            shape = shapes.car(rng, speed)
            motion = steady(min(max(speed + u(-0.5, 0.5), 3), 15))
            stage.meet(shape, motion, stage.moment(), ahead_m, stage.beside(shape, side, u(0.4, 2)), direction)


def add_fast_traffic(stage: Stage) -> None:
    rng = stage.rng
    u = rng.uniform
    lanes = [lane for lane in stage.lanes if lane != stage.lane_m]
    for _ in stage.times(rng.randint(3, 6)):
        lane = rng.choice(lanes)
        speed = u(32, _FASTEST_M_S)
        shape = shapes.rider(rng, speed) if rng.random() < 0.12 else shapes.car(rng, speed)
        stage.meet(shape, steady(speed), stage.moment(), u(-45, 45), lane + u(-0.3, 0.3), stage.direction(lane))


def add_hard_braking(stage: Stage) -> None:
    rng = stage.rng
    u = rng.uniform
    for _ in stage.times(rng.randint(3, 6)):
        lane = rng.choice(stage.lanes)
        motion = hard_change(rng, stage.lane_speeds[lane], stage.duration_s)
        stage.meet(_vehicle(rng), motion, stage.moment(), u(-30, 30), lane + u(-0.3, 0.3), stage.direction(lane))


def add_queues(stage: Stage) -> None:
    """Creeping files beside the ego, and around it if it creeps too."""
    rng = stage.rng
    u = rng.uniform
    if max(stage.ego.speeds) <= 3:
        _add_egos_file(stage, rng.randint(2, 4), 2.5)
    for side in stage.open_sides()[: rng.choice((1, 2))]:
        shape = shapes.car(rng, 0)
        motion = creeping(rng, stage.duration_s)
        across = stage.beside(shape, side, u(0.6, 1.8))
        along = stage.ego.distance_at(stage.moment()) + u(-4, 4)
        stage.add(shape, along, across, 0.0, motion)
        wave_s = u(-1, 1)
        follow = rng.choice((_wave(motion, wave_s), lambda _: creeping(rng, stage.duration_s)))
        _add_file(stage, along, across, shape.length, motion, follow, rng.randint(2, 5), 2.5)


def add_stop_and_go(stage: Stage) -> None:
    """The vehicles that stop and pull away with the ego, one after another."""
    rng = stage.rng
    u = rng.uniform
    _add_egos_file(stage, rng.randint(1, 3), 4)
    for side in stage.open_sides()[:1]:
        shape = _vehicle(rng)
        motion = stage.ego.delayed(u(-1, 1))
        along = u(-6, 6)
        across = stage.beside(shape, side, u(0.8, 1.8))
        stage.add(shape, along, across, 0.0, motion)
        _add_file(stage, along, across, shape.length, motion, _wave(motion, u(-0.8, 0.8)), rng.randint(0, 2), 4)


def add_lasting_traffic(stage: Stage) -> None:
    """Vehicles that stay ahead of and behind the ego, and others that it meets at any time of a long drive."""
    rng = stage.rng
    u = rng.uniform
    _add_egos_file(stage, 1, 25)
    for lane, speed in stage.lane_speeds.items():
        for _ in stage.times(2):
            motion = steady(speed * u(0.95, 1.05))
            stage.meet(_vehicle(rng), motion, stage.moment(), u(-40, 40), lane + u(-0.3, 0.3), stage.direction(lane))


def _wave(motion: Motion, step_s: float) -> Callable[[int], Motion]:
    """Each vehicle in a file does what its neighbour does, a little earlier or later."""
    return lambda rank: motion.delayed(rank * step_s)


def _add_egos_file(stage: Stage, count: int, widest_gap_m: float) -> None:
    follow = _wave(stage.ego, stage.rng.uniform(-0.8, 0.8))
    _add_file(stage, 0.0, stage.lane_m, stage.ego_length_m, stage.ego, follow, count, widest_gap_m)


def _add_file(
    stage: Stage,
    along: float,
    across: float,
    length: float,
    motion: Motion,
    follow: Callable[[int], Motion],
    count: int,
    widest_gap_m: float,
) -> None:
    """Line up `count` vehicles at each end of one that is there, each as close as its motion lets it stay."""
    rng = stage.rng
    u = rng.uniform
    times_s = np.linspace(0, stage.duration_s + 0.1, 3 + round(2 * stage.duration_s))
    for end in (-1, 1):
        at = along
        last_length = length
        last = motion
        for rank in range(1, count + 1):
            shape = _vehicle(rng)
            own = follow(end * rank)
            closing_m = max(end * (last.distance_at(time_s) - own.distance_at(time_s)) for time_s in times_s)
            gap_m = u(0.2, 1) * widest_gap_m + closing_m
            at += end * ((last_length + shape.length) / 2 + gap_m)
            stage.add(shape, at, across + u(-0.2, 0.2), 0.0, own)
            last_length = shape.length
            last = own
