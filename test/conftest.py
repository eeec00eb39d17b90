import importlib.util
import os
from functools import cache

import pytest
import torch

from helpers import DATA
from published import checkpoint, drifting_checkpoint

# Set before any test imports rclpy, and inherited by every node that a test starts.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 80)
os.environ.setdefault("TRITON_INTERPRET", "0" if torch.cuda.is_available() else "1")


def pytest_addoption(parser):
    parser.addoption(
        "--require-all", action="store_true", help="fail, instead of skipping, without real data, ROS or a back end"
    )


def _lacking(request, reason):
    (pytest.fail if request.config.getoption("--require-all") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data(request):
    if not DATA.is_dir():
        _lacking(request, f"the real recordings are not in {DATA}; set UNIFLOW_TEST_DATA")
    return DATA


def _require(request, *modules):
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        _lacking(request, f"{missing[0]} is not installed; `make test` installs it")


@pytest.fixture(scope="session")
def ros(request):
    _require(request, "rclpy", "tf2_msgs", "colcon_core")


@pytest.fixture(scope="session")
def triton(request):
    _require(request, "triton")


@pytest.fixture(scope="session")
def spconv(request):
    _require(request, "spconv")


@pytest.fixture(scope="session")
def published(data, tmp_path_factory):
    """Return a function from a network's name to a checkpoint of it, in the published layout."""

    @cache
    def path_of(name):
        path = tmp_path_factory.mktemp(name) / f"{name}.ckpt"
        torch.save(checkpoint(name), path)
        return path

    return path_of


@pytest.fixture(scope="session")
def drifting(data, tmp_path_factory):
    """Return a DeltaFlow checkpoint whose flow is always 0.3 m along the next sweep's x."""
    return drifting_checkpoint(tmp_path_factory.mktemp("drifting") / "deltaflow.ckpt", (0.3, 0, 0))


@pytest.fixture(scope="session")
def _shared_estimator():
    from uniflow_core import FlowEstimator

    return FlowEstimator(device="cpu")


@pytest.fixture
def estimator(_shared_estimator):
    _shared_estimator.reset()
    return _shared_estimator
