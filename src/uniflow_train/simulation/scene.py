"""Put one drive's world together from its place's ordinary contents and its hazards."""

from collections.abc import Callable, Mapping
from functools import partial
from random import Random

import numpy as np

from uniflow_train.simulation import air, faint_movers, frontage, interiors, people, shapes, traffic
from uniflow_train.simulation.hazards import Hazard
from uniflow_train.simulation.layout import Conditions
from uniflow_train.simulation.motion import Motion, creeping, hard_change, steady, stop_and_go
from uniflow_train.simulation.places import Place
from uniflow_train.simulation.stage import Stage
from uniflow_train.simulation.world import World

Streams = Mapping[Hazard, Random]
"""A scene's hazards, each with its own random stream."""

# Whatever is placed first keeps its room, so the rare and the exacting lead.
_BEFORE_THE_ROADSIDE = {
    Hazard.OCCLUSION: faint_movers.add_occlusions,
    Hazard.LONG_VEHICLES: traffic.add_long_vehicles,
    Hazard.BUSES_AND_TRAILERS: traffic.add_buses_and_trailers,
    Hazard.CLOSE_PASS: traffic.add_close_passes,
    Hazard.SIDE_BY_SIDE: traffic.add_side_by_side,
    Hazard.QUEUE: traffic.add_queues,
    Hazard.STOP_AND_GO: traffic.add_stop_and_go,
    Hazard.FAST_TRAFFIC: traffic.add_fast_traffic,
    Hazard.HARD_BRAKING: traffic.add_hard_braking,
    Hazard.LASTING_TRAFFIC: traffic.add_lasting_traffic,
    Hazard.GLASS: frontage.add_glass,
    Hazard.GAPS: frontage.add_gaps,
}
_RESTYLES = {Hazard.INTERIORS: interiors.hollow, Hazard.JOINTED_LIMBS: people.jointed, Hazard.WIND: shapes.in_wind}
_OFF_LANE_M = 0.3


def make_world(rng: Random, place: Place, conditions: Conditions, streams: Streams, companion: Motion | None) -> World:
    """Draw a world for one drive."""
    stage = Stage(rng, place, conditions)
    stage.restyles = [partial(restyle, streams[kind]) for kind, restyle in _RESTYLES.items() if kind in streams]
    if place is Place.HALL:
        stage.add_interior()
        _add(stage, streams, {Hazard.CROWDS: people.add_crowds})
        return stage.world()
    if not conditions.is_fixed and (motion := _ego_motion(stage, streams)):
        stage.script_ego(motion)
    if Hazard.LASTING_TRAFFIC in streams:
        _keep_to_lanes(stage)
    if companion:
        traffic.add_companion(stage, companion)
    _add(stage, streams, _BEFORE_THE_ROADSIDE)
    stage.add_roadside()
    _add(stage, streams, {Hazard.CLOSE_WALKERS: faint_movers.add_close_walkers, Hazard.CROWDS: people.add_crowds})
    stage.add_traffic()
    stage.add_roamers()
    stage.add_scenery()
    _add(stage, streams, {Hazard.FAR_MOVERS: faint_movers.add_far_movers})
    _add(stage, streams, {Hazard.FLYERS: air.add_flyers, Hazard.WIRES: air.add_wires})
    return stage.world()


def _add(stage: Stage, streams: Streams, builders: Mapping[Hazard, Callable[[Stage], None]]) -> None:
    """Each hazard draws from its own stream, so that the rest of the scene stays as it is."""
    own = stage.rng
    for kind, build in builders.items():
        if kind in streams:
            stage.rng = streams[kind]
            build(stage)
    stage.rng = own


def _ego_motion(stage: Stage, streams: Streams) -> Motion | None:
    """Return the motion that the hazards ask of the ego, if any. It starts at a given speed whatever they ask."""
    duration_s = stage.duration_s
    given_m_s = stage.conditions.speed_m_s
    lane_m_s = stage.lane_speeds[stage.lane_m]
    if rng := streams.get(Hazard.STOP_AND_GO):
        if given_m_s is None:
            return stop_and_go(rng, rng.uniform(3, min(max(lane_m_s, 4), 14)), duration_s)
        motion = stop_and_go(rng, given_m_s, duration_s)
        return motion.delayed(max(-motion.times_s[0], 0))
    if given_m_s is not None:
        return None
    if rng := streams.get(Hazard.CLOSE_PASS):
        return steady(rng.choice((0.0, rng.uniform(0.2, 2.5))))
    if (rng := streams.get(Hazard.QUEUE)) and rng.random() < 0.6:
        return creeping(rng, duration_s)
    if (rng := streams.get(Hazard.HARD_BRAKING)) and rng.random() < 0.4:
        return hard_change(rng, lane_m_s, duration_s)
    return None


def _keep_to_lanes(stage: Stage) -> None:
    """Bodies follow circles and the road a parabola. After a distance d, the two are bend^3 * d^4 / 8 apart."""
    travel_m = max(stage.drive_m, max(stage.lane_speeds.values()) * stage.duration_s) + 40
    stage.stray = min(_OFF_LANE_M / (0.02 * travel_m), 1)
    if stage.conditions.bend is None:
        sharpest = (8 * _OFF_LANE_M / travel_m**4) ** (1 / 3)
        bend = float(np.clip(stage.terrain.bend, -sharpest, sharpest))
        stage.terrain = stage.terrain._replace(bend=bend)
        stage.bodies[0]["curvature"] = bend
