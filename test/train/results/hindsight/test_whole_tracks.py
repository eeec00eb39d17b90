"""Hindsight's boxes, on a car that waits for longer than a chunk before and after it moves."""

from unittest import mock

import numpy as np
import pytest

import box_world
from box_world import CAR, Box, pose
from helpers import clouds_in, points_of
from robots import Shot, estimate, records
from uniflow_core.common.types import PointClass
from uniflow_core.tracking.objects import moved
from uniflow_train.results.hindsight import series


def test_a_car_has_one_id_class_and_size_from_the_first_sweep_to_the_last(tmp_path):
    speeds = np.r_[np.zeros(14), np.arange(1, 6), np.arange(6, 0, -1), np.zeros(17)]
    places_m = 6 + np.cumsum(speeds) / 10
    mount = pose(z=1.8, yaw=40)
    shots = []
    for number, x in enumerate(places_m):
        boxes = [Box(x, 4, CAR), Box(-8, -4, CAR), Box(0, 12, (30, 1, 4))]
        sweep = box_world.scan(boxes, lambda _: mount, number / 10).sweep
        shots.append(Shot(sweep.xyz, sweep.stamp_ns + 10**9, pose(), mount))
    with mock.patch.multiple(series, SWEEPS=8, MARGIN=4):
        _, bag = estimate(tmp_path, records(shots), hindsight=True)

    listed = [points_of(each) for each in clouds_in(bag, "/flow/objects")]
    assert [len(each) for each in listed] == [1] * len(shots)
    car = moved(np.concatenate(listed), mount)
    ((_, kind, *size_m),) = set(car[["id", "class", "length", "width", "height"]].tolist())
    assert kind == PointClass.CAR
    assert size_m == pytest.approx(CAR, abs=0.2)
    assert car["x"] == pytest.approx(places_m, abs=0.3)
    assert car["y"] == pytest.approx(4, abs=0.15)
    assert (abs(car["qz"]) < 0.03).all()
    assert car["points"].min() > 50
    assert car["age_s"] == pytest.approx(np.arange(len(shots)) / 10, abs=1e-3)
