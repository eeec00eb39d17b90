"""A made-up scene that takes a pipeline through every compiled kernel."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uniflow_core.common.types import Sweep, SweepSource
from uniflow_core.ego_motion.icp import on_ground
from uniflow_core.ego_motion.known_movers import NO_MOVERS
from uniflow_core.ego_motion.scan_matching import ScanMatcher, probes_of
from uniflow_core.models.flow_model import NO_OBJECT, FlowModel, Motion
from uniflow_core.ops.se3 import make_pose
from uniflow_core.pipeline.point_flow import point_flow
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking import boxes
from uniflow_core.tracking.body import Body
from uniflow_core.tracking.detections import find_movers
from uniflow_core.tracking.tracker import Tracked, Tracker


def steps(is_planar: bool = False) -> Iterator[list[SweepSource]]:
    """Yield a few sweeps of a road, a wall and a moving board, or scans of the last two."""
    rng = np.random.default_rng(0)
    road = rng.uniform((-20, -20, -1.5), (20, 20, -1.5), (4000, 3))
    wall = rng.uniform((-20, 8, -1.2), (20, 8, 1), (500, 3))
    board = rng.uniform((1, 1, -1.2), (3, 1.1, 0), (200, 3))
    for i in range(3):
        xyz = np.vstack([road, wall, board + (0.3 * i, 0, 0)])
        xyz = xyz[len(road) :] * (1, 1, 0) if is_planar else xyz
        times_s = np.linspace(0, 0.05, len(xyz)) if i else None  # A cloud without them takes another kernel.
        yield [SweepSource(Sweep(xyz, i * 50_000_000, np.eye(4), point_time_s=times_s))]


def run_rare_stages(sweep: PreparedSweep, model: FlowModel) -> None:
    """Run what only a robot that drives, and an object that moves and then stops, would reach."""
    if sweep.is_planar:
        NO_MOVERS.contain(sweep, sweep.xyz)
    else:
        on_ground(sweep, sweep.xyz, sweep)
        matcher = ScanMatcher([sweep, sweep], probes_of(sweep))
        matcher.weigh(*(matcher.fit(start) for start in matcher.search(1)))
    point_flow(sweep, run_tracker(sweep), model, 1.0)


def run_tracker(sweep: PreparedSweep) -> Tracked:
    """Track the points that lie short of the wall as one object, and lose it."""
    tracker = Tracker()
    ahead = replace(_at(sweep, 10), odom_from_level=make_pose((1, 0, 0), (0, 0, 0, 1)))
    is_object = sweep.xyz[:, 1] < 4
    results = []
    for number, owner in enumerate((is_object, NO_OBJECT)):
        motion = Motion(np.full_like(sweep.xyz, 0.4), objects=np.full(len(sweep.xyz), owner, np.int32))
        movers = find_movers(sweep, motion, 1.0)
        Body().find(sweep, ahead, movers)
        tracker.forecast(_at(sweep, number), 0.1)
        results.append(tracker.update(sweep, motion, movers))
    rows = np.arange(1)
    boxes.group_extents(sweep.xyz, rows, np.arange(2), rows, np.ones(2))
    boxes.nearest(boxes.outlines(tracker.tracks, 0.0), sweep.xyz, 0.0)
    return results[0]


def _at(sweep: PreparedSweep, tenths: int) -> PreparedSweep:
    return replace(sweep, cloud=sweep.cloud._replace(stamp_ns=tenths * 10**8))
