"""LiDAR scene flow without ROS. The names below are the whole public interface; see docs/reference/python.md."""

import os
from typing import TYPE_CHECKING, Any

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.types import Flow, PointClass, State, Sweep

if TYPE_CHECKING:
    from uniflow_core.stream.estimator import FlowEstimator

__version__ = "0.1.0"
__all__ = ["Flow", "FlowEstimator", "PointClass", "State", "Sweep", "UniflowError"]

# OpenMP's idle threads would spin for milliseconds, on cores that `side_by_side` and the robot's other programs need.
# So many spins take about 0.1 ms, which bridges the gap between two layers. OpenMP reads this once, as it is loaded.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def __getattr__(name: str) -> Any:
    """Import the estimator on first use, as Numba and SciPy take a second to load."""
    if name != "FlowEstimator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from uniflow_core.stream.estimator import FlowEstimator

    return FlowEstimator
