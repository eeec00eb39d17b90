"""No ego motion: a fixed sensor."""

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.ego_motion.odometry import OdometrySource
from uniflow_core.ego_motion.source import Prediction


class FixedSource(OdometrySource):
    """Odometry that never moves and is never corrected. The clouds can only show that it is wrong."""

    name = "none"
    is_moving = False

    def __init__(self) -> None:
        super().__init__(refines=False)

    def predict(self, measured: Float64 | None, interval_s: float | None) -> Prediction:
        return super().predict(np.eye(4), interval_s)
