"""From a window of prepared sweeps to tracked motion: the model, the robot's own body, and the tracker."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from uniflow_core.common.arrays import Bool, Float32
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.by_site import estimate_by_site
from uniflow_core.models.flow_model import FlowModel, Forecast, Motion
from uniflow_core.models.lite.focus import Focus
from uniflow_core.preprocess.prepared import PreparedSweep, Window, counterpart
from uniflow_core.tracking.body import Body
from uniflow_core.tracking.detections import find_movers
from uniflow_core.tracking.tracker import Tracked, Tracker

RunModel = Callable[[Window, Forecast], Motion]
ModelHook = Callable[[RunModel, int, Window, Forecast], Motion]
"""Runs the model for the window's sweep of some index. It may change what the model sees, and what comes of that."""


def unchanged(run: RunModel, _: int, window: Window, forecast: Forecast) -> Motion:
    """The `ModelHook` that changes nothing."""
    return run(window, forecast)


class MotionStage:
    """Holds all that is remembered of earlier motion, so stages may share a model."""

    def __init__(self, model: FlowModel, hook: ModelHook = unchanged, lists_candidates: bool = False) -> None:
        self._model = model
        self._hook = hook
        self._tracker = Tracker(lists_candidates)
        self.reset()

    def use(self, model: FlowModel) -> None:
        """Start a new series with another model."""
        self._model = model
        self.reset()

    def reset(self) -> None:
        """Start a new series. Ids count on."""
        self._tracker.reset()
        self._body = Body()
        self._focus_by_site = defaultdict[int, Focus](lambda: Focus(self._model))

    def estimate(
        self,
        sweep: PreparedSweep,
        window: Window,
        settings: EstimatorSettings,
        unmatched: Bool | None = None,
        point_time_s: Float32 | None = None,
    ) -> tuple[Motion, Tracked]:
        """Return the model's own estimate for one of a window's sweeps, and what the tracker makes of it.

        `unmatched` marks points of the cloud that cannot be estimated. With an empty window, none can.
        """
        if not window:
            unknown = Tracked.unknown(sweep)
            return unknown.motion, unknown
        index = window.index(sweep)
        other = counterpart(window, sweep)
        forecast = self._tracker.forecast(sweep, abs(sweep.stamp_ns - other.stamp_ns) / 1e9)
        if other.stamp_ns < sweep.stamp_ns:
            self._tracker.free_space.add(other)
        run = partial(estimate_by_site, self._estimate_at, self._model.spec.range_m, index)
        motion = self._hook(run, index, window, forecast)
        if unmatched is not None:
            rows = np.setdiff1d(sweep.rows[unmatched], sweep.rows[~unmatched])
            motion = motion.without(rows[rows >= 0])
        movers = find_movers(sweep, motion, settings.moving_speed_m_s)
        if not (sweep.is_planar or any(settings.body_box_m)) and len(own := self._body.find(sweep, other, movers)):
            motion = motion.without(own)
            movers = find_movers(sweep, motion, settings.moving_speed_m_s)
            self._tracker.dismiss(sweep.ground.flatten(sweep.xyz[own]), movers)
        return motion, self._tracker.update(sweep, motion, movers, settings.moving_speed_m_s, point_time_s)

    def _estimate_at(self, site: int, window: Window, forecast: Forecast) -> Motion:
        return self._focus_by_site[site].estimate(window, forecast, self._body.known)
