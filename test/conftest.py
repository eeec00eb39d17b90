import importlib.util
import os

import pytest

from helpers import DATA

# Set before any test imports rclpy, and inherited by every node that a test starts.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 80)


def pytest_addoption(parser):
    parser.addoption("--require-all", action="store_true", help="fail, instead of skipping, without real data or ROS")


def _lacking(request, reason):
    (pytest.fail if request.config.getoption("--require-all") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data(request):
    if not DATA.is_dir():
        _lacking(request, f"the real recordings are not in {DATA}; set UNIFLOW_TEST_DATA")
    return DATA


@pytest.fixture(scope="session")
def ros(request):
    if not all(importlib.util.find_spec(name) for name in ("rclpy", "tf2_msgs", "colcon_core")):
        _lacking(request, "rclpy, tf2_msgs or colcon is not installed; `make test` installs them")


@pytest.fixture(scope="session")
def _shared_estimator():
    from uniflow_core import FlowEstimator

    return FlowEstimator(device="cpu")


@pytest.fixture
def estimator(_shared_estimator):
    _shared_estimator.reset()
    return _shared_estimator
