"""What the pipeline needs from a method, whether or not that has weights."""

from typing import NamedTuple, Protocol

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64, Int32, UInt8
from uniflow_core.preprocess.prepared import InputSpec, Window

NO_OBJECT = -1


class Forecast(NamedTuple):
    """Where the tracker expects K objects in the sweep that is to be estimated, seen from above in its level frame."""

    centre_m: Float64
    """(K, 2)."""
    heading: Float64
    """(K,) radians: the direction of the box's length."""
    size_m: Float64
    """(K, 3): length, width, and the top's height above the ground."""
    velocity: Float64
    """(K, 2) m/s."""
    sigma_m_s: Float64
    """(K,): the standard deviation of each component of that."""


NO_FORECAST = Forecast(np.empty((0, 2)), np.empty(0), np.empty((0, 3)), np.empty((0, 2)), np.empty(0))


class Motion(NamedTuple):
    """The result for a prepared sweep's M points."""

    velocity: Float32
    """(M, 3) m/s in the sweep's level frame; NaN where not estimated."""
    classes: UInt8 | None = None
    confidence: Float32 | None = None
    objects: Int32 | None = None
    """(M,): the rigid object that each point was measured with, from 0, or NO_OBJECT. Every mover has one.

    From a model that gives none, moving points are clustered.
    """
    left_out: int = 0
    """How many likely movers are not estimated, because there were more than the model can measure."""
    stood_s: Float64 | None = None
    """(M,): for how long at least some of each point's surface has stood, from a model that knows."""

    def without(self, rows: Array) -> "Motion":
        """Return a copy in which some points are not estimated."""
        blanks, columns = {"velocity": np.nan, "classes": 0, "confidence": 0, "objects": NO_OBJECT}, {}
        for name, blank in blanks.items():
            if getattr(self, name) is not None:
                columns[name] = getattr(self, name).copy()
                columns[name][rows] = blank
        return self._replace(**columns)


class FlowModel(Protocol):
    """A method of scene flow. Gradients are left on, so that it may optimise at run time."""

    spec: InputSpec
    has_classes: bool
    has_confidence: bool

    def estimate(self, window: Window, forecast: Forecast) -> Motion:
        """Return the motion of the window's newest sweep, or if the spec `is_late`, of the one before.

        The forecast may be wrong, and may be ignored.
        """
