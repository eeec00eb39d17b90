import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import numba
import pytest
import torch

import helpers
from helpers import DATA, ROOT
from published import checkpoint, drifting_checkpoint

# Set before any test imports rclpy, and inherited by every node that a test starts.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 80)
os.environ.setdefault("ROS_PYTHON_CHECK_FIELDS", "1")  # Humble always checks a message's fields.
os.environ.setdefault("TRITON_INTERPRET", "0" if torch.cuda.is_available() else "1")
# A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
    _require(request, "rclpy", "tf2_msgs", "vision_msgs", "people_msgs", "autoware_perception_msgs", "colcon_core")


@pytest.fixture(scope="session")
def triton(request):
    _require(request, "triton")


@pytest.fixture(scope="session")
def spconv(request):
    _require(request, "spconv")


@pytest.fixture(scope="session")
def two_threads(request):
    if numba.config.NUMBA_NUM_THREADS < 2:
        _lacking(request, "Numba has only one thread")


@pytest.fixture(scope="session")
def chromium(request):
    return shutil.which("chromium") or _lacking(request, "chromium is not on PATH")


@pytest.fixture(scope="session")
def oracle(request):
    """Return a function that runs a script of test/support/oracles beside the devkits, and returns what it prints."""
    python = Path(sys.prefix) / "devkits/bin/python"
    if not (python.parents[1] / ".installed").exists():
        _lacking(request, "the datasets' devkits are not installed; `make devkits` installs them")

    def run(script, *arguments):
        command = [python, ROOT / "test/support/oracles" / script, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"MPLBACKEND": "Agg"})
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="session")
def official(oracle, data, tmp_path_factory):
    """Return a folder with av2's own labels.npz, val-masks.zip and annotations for the real log."""
    folder = tmp_path_factory.mktemp("official")
    oracle("av2_labels.py", data / "native/av2", folder)
    return folder


@pytest.fixture(scope="session")
def native(tmp_path_factory):
    """Return a function from one of FORMS to a dataset's top folder, which tests must not change, and its drive."""

    from natives.forms import FORMS

    @cache
    def write(form):
        root, drive = tmp_path_factory.mktemp("native"), FORMS[form][0]()
        FORMS[form][1](root, drive)
        return root, drive

    return write


@pytest.fixture(scope="session")
def exported(request, native, tmp_path_factory):
    """Return a function from av2, the real log, or truckscenes to its scene and bag, made by the command line."""

    @cache
    def export(source):
        root = request.getfixturevalue("data") / "native/av2" if source == "av2" else native(source)[0]
        folder = tmp_path_factory.mktemp(source)
        assert helpers.call("convert", source, root, "-o", folder / "store").exit_code == 0
        (scene,) = folder.glob("store/*.h5")
        assert helpers.run("export-bag", scene, "-o", folder / "bag", "--truth").returncode == 0
        return scene, folder / "bag"

    return export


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
