"""Whether clouds are raw or deskewed is found out, whatever their fields suggest."""

from dataclasses import replace

import numpy as np
import pytest

from box_world import CAR, Box, drive, outcome, pose, town
from uniflow_core import FlowEstimator

STREET = [*town(), Box(18, 3, CAR, -7)]


def weaving(time):
    """Straight at first, where the two cannot be told apart."""
    return pose(2 * time, z=1.8, yaw=12 * (1 - np.cos(4 * max(time - 0.3, 0))))


def without_times(scans):
    return [each._replace(sweep=replace(each.sweep, point_time_s=None)) for each in scans]


@pytest.fixture(scope="module")
def raw():
    return drive(STREET, weaving, 14, period_s=0.1)


@pytest.fixture(scope="module")
def deskewed():
    return drive(STREET, weaving, 14, period_s=0.1, is_deskewed=True)


def test_a_deskewed_cloud_that_keeps_its_times_is_not_deskewed_again(estimator, deskewed):
    found, expected = (outcome(estimator, scans, 7) for scans in (deskewed, without_times(deskewed)))
    assert not expected.warnings
    assert found.false_moving < expected.false_moving + 0.01


def test_a_raw_cloud_without_times_is_deskewed_by_guessed_ones_and_named(estimator, raw):
    skewed = outcome(FlowEstimator(device="cpu", deskew=False), raw, 7)
    found = outcome(estimator, without_times(raw), 7)
    assert skewed.false_moving > 0.1
    assert found.false_moving < skewed.false_moving / 4
    assert sum("have no point times" in line for line in found.warnings) == 1


def test_the_choice_follows_a_driver_that_changes(estimator, raw, deskewed):
    assert outcome(estimator, raw[:7] + deskewed[7:], 11).false_moving < 0.02
