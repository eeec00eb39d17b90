import shutil
import subprocess
import sys

import pytest

from helpers import ROOT


@pytest.fixture(scope="session")
def install(ros, tmp_path_factory):
    """Build the package in a fresh colcon workspace, and return its install folder."""
    workspace = tmp_path_factory.mktemp("workspace")
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "data", "runs", "demo", "build", "install")
    shutil.copytree(ROOT, workspace / "src" / "uniflow_ros", ignore=unwanted)
    subprocess.run([sys.executable, "-m", "colcon", "build"], cwd=workspace, check=True)
    (core,) = workspace.glob("install/**/uniflow_core")
    share_kernels(ROOT / "src/uniflow_core", core)
    return workspace / "install"


def share_kernels(source, copy):
    """Spare the node compiling what the checkout has compiled."""
    for module in copy.rglob("*.py"):
        original = source / module.relative_to(copy)
        (module.parent / "__pycache__").mkdir(exist_ok=True)
        for kernel in original.parent.glob(f"__pycache__/{module.stem}.*.nbc"):
            shutil.copy(kernel, module.parent / "__pycache__")


@pytest.fixture
def start(install, tmp_path):
    """Return a function that starts the node with some ROS arguments, and connects to it."""
    from live import Session

    sessions = []

    def start(*arguments, **options):
        sessions.append(Session(install, tmp_path / "node.log", *arguments, **options))
        sessions[-1].connect()
        return sessions[-1]

    yield start
    for session in sessions:
        session.close()
