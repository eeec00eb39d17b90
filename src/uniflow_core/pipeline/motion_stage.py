"""From a window of prepared sweeps to tracked motion: the model, the robot's own body, and the tracker."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Bool
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.by_site import estimate_by_site
from uniflow_core.models.flow_model import FlowModel, Forecast, Motion
from uniflow_core.pipeline.focus import Focus
from uniflow_core.preprocess.prepared import PreparedSweep, Window, counterpart
from uniflow_core.tracking.body import Body
from uniflow_core.tracking.detections import find_movers
from uniflow_core.tracking.tracker import Tracked, Tracker


class Workings(NamedTuple):
    """What a step's flow was made from, for the offline tools that go on from there."""

    sweep: PreparedSweep
    measured: Motion
    """The model's own estimate, without the robot's body."""
    tracked: Tracked
    window: Window
    """Empty if there was nothing to compare the sweep with."""


class MotionStage:
    """Holds all that is remembered of earlier motion, so stages may share a model."""

    def __init__(self, model: FlowModel) -> None:
        self._model, self._tracker = model, Tracker()
        self.reset()

    def reset(self) -> None:
        """Start a new series. Ids count on."""
        self._tracker.reset()
        self._body = Body()
        self._focus = defaultdict[int, Focus](lambda: Focus(self._model))
        """One for each site."""

    def estimate(
        self, sweep: PreparedSweep, window: Window, settings: EstimatorSettings, unmatched: Bool | None = None
    ) -> Workings:
        """Take what a `History` made due. `unmatched` marks points of the cloud that cannot be estimated."""
        if not window:
            unknown = Tracked.unknown(sweep)
            return Workings(sweep, unknown.motion, unknown, window)
        other = counterpart(window, sweep)
        forecast = self._tracker.forecast(sweep, abs(sweep.stamp_ns - other.stamp_ns) / 1e9)
        motion = estimate_by_site(self._estimate_at, sweep, window, forecast, self._model.spec.range_m)
        if unmatched is not None:
            rows = np.setdiff1d(sweep.rows[unmatched], sweep.rows[~unmatched])
            motion = motion.without(rows[rows >= 0])
        movers = find_movers(sweep, motion, settings.moving_speed_m_s)
        if not any(settings.body_box_m) and len(own := self._body.find(sweep, other, movers)):
            motion = motion.without(own)
            movers = find_movers(sweep, motion, settings.moving_speed_m_s)
            self._tracker.dismiss(sweep.ground.flatten(np.eye(4), sweep.xyz[own]), movers)
        return Workings(sweep, motion, self._tracker.update(sweep, motion, movers), window)

    def _estimate_at(self, site: int, window: Window, forecast: Forecast) -> Motion:
        return self._focus[site].estimate(window, forecast, self._body)
