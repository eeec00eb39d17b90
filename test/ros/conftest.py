import shutil
import subprocess
import sys

import pytest
from numba.core.caching import UserProvidedCacheLocator

from helpers import ROOT
from uniflow_core.common import kernel_folders


@pytest.fixture(scope="session")
def install(ros, _shared_estimator, tmp_path_factory):
    """Build the package in a fresh colcon workspace, and return its install folder."""
    workspace = tmp_path_factory.mktemp("workspace")
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "data", "runs", "demo", "build", "install")
    shutil.copytree(ROOT, workspace / "src" / "uniflow_ros", ignore=unwanted)
    subprocess.run([sys.executable, "-m", "colcon", "build"], cwd=workspace, check=True)
    (core,) = workspace.glob("install/**/uniflow_core")
    share_kernels(ROOT / "src/uniflow_core", core)
    return workspace / "install"


def share_kernels(source, copy):
    """Spare the node compiling what the checkout has compiled. Numba names each folder after its source's place."""
    target = copy / "__pycache__/kernels"
    for module in copy.rglob("__init__.py"):
        original = source / module.relative_to(copy)
        old, new = (UserProvidedCacheLocator.get_suitable_cache_subpath(str(each)) for each in (original, module))
        for folder in kernel_folders._root().glob(f"*/{old}"):
            shared = target / folder.parent.name
            with kernel_folders.locked(folder.parent / "checksum"):
                shutil.copytree(folder, shared / new)
            (shared / "checksum").write_text(kernel_folders._checksum(shared))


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
