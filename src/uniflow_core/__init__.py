"""LiDAR scene flow without ROS. The names below are the whole public interface; see docs/reference/python.md."""

from typing import TYPE_CHECKING, Any

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.types import Flow, PointClass, State, Sweep

if TYPE_CHECKING:
    from uniflow_core.stream.estimator import FlowEstimator

__version__ = "0.1.0"
__all__ = ["Flow", "FlowEstimator", "PointClass", "State", "Sweep", "UniflowError"]


def __getattr__(name: str) -> Any:
    """Import the estimator on first use, as Numba and SciPy take a second to load."""
    if name != "FlowEstimator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from uniflow_core.stream.estimator import FlowEstimator

    return FlowEstimator
