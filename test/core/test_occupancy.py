"""The predicted grid."""

import numpy as np
import pytest

from helpers import town_drive
from robots import drive_shots, records
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import OBJECT
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.results import StampedObjects
from uniflow_core.ops.se3 import make_pose
from uniflow_core.prediction.occupancy import OccupancyPredictor
from uniflow_core.stream.flow_stream import FlowStream
from uniflow_core.stream.outputs import surroundings_of
from uniflow_core.stream.records import ReceivedCloud

WALKER = {"z": 0.85, "length": 0.5, "width": 0.5, "height": 1.7, "qw": 1, "velocity_sigma": 0.1, "confidence": 1}


def grid_of(*movers, robot=(0, 0, 0), predictor=None, **settings):
    objects = np.zeros(len(movers), OBJECT)
    for row, fields in enumerate(movers):
        for name, value in (WALKER | fields).items():
            objects[name][row] = value
    stamped = StampedObjects(1, "odom", objects)
    return (predictor or OccupancyPredictor()).predict(stamped, np.array(robot, float), Settings(**settings))


def at(grid, x, y):
    return int(grid.values[int((y - grid.origin_m[1]) / grid.cell_m), int((x - grid.origin_m[0]) / grid.cell_m)])


def test_a_crossing_is_costed_where_the_robot_would_meet_the_walker_and_not_where_they_are():
    walker = {"x": 1.5, "y": -3.6, "vy": 1.2}  # Both are at (1.5, 0) after 3 s.
    grid = grid_of(walker)
    assert at(grid, 1.5, 0) >= 95
    assert at(grid, 1.5, -3.6) == 0
    assert at(grid, 0, 0) < 10
    assert at(grid_of(walker | {"y": -0.5}), 1.5, 0) < 5  # Long gone by then,
    assert at(grid_of(walker | {"y": -0.5}, robot_speed_m_s=3), 1.5, 0) >= 95  # unless the robot is fast.
    assert at(grid_of(walker, prediction_horizon_s=1), 1.5, 0) == 0


def test_the_cost_falls_to_either_side_of_the_lane_of_someone_who_comes_from_behind():
    grid = grid_of({"x": -4, "y": 0.05, "vx": 1.3})
    for side in (1, -1):
        costs = [at(grid, 0.3, 0.05 + side * aside) for aside in (0, 0.2, 0.4, 0.8, 1.5)]
        assert costs[0] > 70
        assert (np.diff(costs) < 0).all()


def test_doubt_and_the_robots_radius_widen_a_mover_and_its_confidence_scales_it():
    standing = {"x": 2.05, "y": 0.05}
    edge = at(grid_of(standing), 2, 1.5)
    assert at(grid_of(standing | {"velocity_sigma": 0.5}), 2, 1.5) > edge + 20
    assert at(grid_of(standing, robot_radius_m=1), 2, 1.5) > edge + 20
    assert at(grid_of(standing | {"confidence": 0.5}), 2.05, 0.05) == 49
    assert grid_of(*[standing] * 50).values.max() == 98


def test_a_long_vehicle_is_costed_along_its_own_heading():
    grid = grid_of({"x": 5, "length": 10, "width": 2, "qz": np.sin(np.pi / 8), "qw": np.cos(np.pi / 8)})
    assert (at(grid, 8, 3), at(grid, 2, -3), at(grid, 8, -3)) == (98, 98, 0)


@pytest.mark.parametrize("fields", [{"z": 8}, {"x": 1e9, "vx": 1e6}, {"vx": np.nan}, {"confidence": 0}])
def test_what_cannot_be_in_the_way_costs_nothing(fields):
    assert not grid_of(fields).values.any()


def test_the_grid_surrounds_the_robot_and_seldom_moves():
    predictor, origins = OccupancyPredictor(), set()
    for x in 5e5 + np.arange(0, 20, 0.05) + np.tile((0.1, -0.1), 200):
        grid = grid_of({"x": x, "y": -70, "z": 30}, robot=(x, -70, 30), predictor=predictor)
        below_m = np.subtract((x, -70), grid.origin_m[:2])
        assert min(*below_m, *(np.multiply(grid.values.shape, grid.cell_m) - below_m)) >= 8
        assert at(grid, x, -70) >= 95
        origins.add(grid.origin_m)
    assert len(origins) <= 6


def test_with_icp_the_grid_still_lies_in_the_odometry_that_tf_gives_late():
    elsewhere = make_pose((40, -70, 0), (0, 0, 0.6, 0.8))
    shots = [
        each._replace(odom_from_base=elsewhere @ each.odom_from_base) for each in drive_shots(town_drive(11))[0][:3]
    ]
    stream = FlowStream(Settings(ego_motion="icp"))
    late = []
    for topic, time_ns, message in records(shots):
        if isinstance(message, Cloud):
            stream.put(ReceivedCloud(message, 0, time_ns))
            (step,) = stream.process(next(stream.ready(np.inf)))
            stream.transforms.add(late.pop(), False)
        elif topic == "/tf":
            late.append(message)
        else:
            stream.transforms.add(message, True)
    robot_m = surroundings_of(step, stream.settings).robot_m
    np.testing.assert_allclose(robot_m, shots[-1].odom_from_base[:3, 3], atol=0.1)
