"""The one path from sweeps to flow. The node, `predict` and `FlowEstimator` all drive it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from uniflow_core.common.arrays import Bool
from uniflow_core.common.diagnostics import Choice
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import Flow, SweepSource
from uniflow_core.ego_motion.known_movers import KnownMovers
from uniflow_core.health.device_check import open_checked_model
from uniflow_core.health.self_check import Quality, SelfCheck, Step
from uniflow_core.io.results import Odometry
from uniflow_core.pipeline import warm_up
from uniflow_core.pipeline.compiling import compiling
from uniflow_core.pipeline.frontend import Frontend, Prepared
from uniflow_core.pipeline.history import History
from uniflow_core.pipeline.motion_stage import MotionStage
from uniflow_core.pipeline.motion_stage import Workings as Workings
from uniflow_core.pipeline.odometer import Odometer
from uniflow_core.pipeline.point_flow import point_flow
from uniflow_core.pipeline.retiming import RetimedModel
from uniflow_core.tracking.tracker import Tracked


class Result(NamedTuple):
    """What a step gives."""

    flow: Flow | None
    """The step's own. From a late model it is the previous step's, and None at first."""
    quality: Quality | None
    odometry: Odometry | None
    """The primary LiDAR's, at that flow's stamp."""
    restart_cause: str
    """What kept the step from being compared with earlier ones, if the input is to blame; else empty."""
    workings: Workings | None = None


class Pipeline:
    """Use it from one thread at a time. Only `retune` may come from another."""

    def __init__(self, settings: EstimatorSettings) -> None:
        with compiling(settings):
            self.model, self.runtime = open_checked_model(settings)
            self._frontend, self._history = Frontend(settings, self.model.spec), History(self.model.spec)
            self.retimed = RetimedModel(self.model)
            self._motion, self._self_check = MotionStage(self.retimed), SelfCheck()
            self._odometer, self._odometry = Odometer(), deque[Odometry](maxlen=1 + self.model.spec.is_late)
            self._warm_up()

    def step(self, sources: Sequence[SweepSource], unmatched: Bool | None = None) -> Result:
        """Take the newest sweep of each LiDAR, the primary's first.

        `unmatched` marks the points, of the step that is due, whose LiDAR the step before lacked.
        """
        # Deskew and level the points, remove the ground, downsample, and find the sensor's pose.
        prepared = self._prepare(sources)

        # Choose the earlier sweeps to compare with.
        sweep, window, restart_cause = self._history.add(prepared)
        if sweep is None:
            return Result(None, None, None, restart_cause)

        # Estimate the motion of the points that are left, and follow the objects among them.
        workings = self._motion.estimate(sweep, window, self._frontend.settings, unmatched)
        tracked = workings.tracked
        self._frontend.movers = KnownMovers(tracked.objects, sweep.stamp_ns, sweep.odom_from_level)

        # Hand the result back to every point, in its own LiDAR's axes.
        flow = point_flow(sweep, tracked, self.model, self._frontend.settings.moving_speed_m_s)

        # Ask whether it is plausible.
        step = Step(sources, prepared.ego, prepared.has_guessed_times, sweep, window, workings.measured)
        flow, quality = self._self_check.judge(step, flow)

        odometry = self._odometry[0]
        flow = replace(flow, odom_from_lidar=odometry.odom_from_child)
        return Result(flow, quality, odometry, restart_cause, workings)

    def skip(self, sources: Sequence[SweepSource]) -> str:
        """Take a step into the history without running the model, and return its `restart_cause`."""
        return self._history.add(self._prepare(sources)).restart_cause

    def reset(self, keeps_origin: bool = False) -> Flow | None:
        """Forget the earlier steps. Return the one that a late model still held, with only its ground known.

        Poses without odometry start again from the origin, unless `keeps_origin`.
        """
        held, moving_speed_m_s = self._history.clear(), self._frontend.settings.moving_speed_m_s
        self._frontend.reset()
        self._start_series()
        self._odometer = self._odometer if keeps_origin else Odometer()
        if held is None:
            return None
        flow = point_flow(held, Tracked.unknown(held), self.model, moving_speed_m_s)
        return replace(flow, odom_from_lidar=self._odometry[-1].odom_from_child)

    def retune(self, settings: EstimatorSettings) -> None:
        """Take settings that differ only in those that are `TUNABLE`."""
        self._frontend.settings = settings

    def choices(self) -> list[Choice]:
        """Return what has been inferred from the sweeps."""
        return self._frontend.choices()

    def _prepare(self, sources: Sequence[SweepSource]) -> Prepared:
        prepared = self._frontend.prepare(sources)
        if prepared.restart_cause:
            self._start_series()
        self._odometry.append(self._odometer.follow(prepared, sources[0].sweep, self._frontend.ego_source))
        return prepared

    def _start_series(self) -> None:
        self._motion.reset()
        self._odometer.restart()
        self._self_check = SelfCheck()

    def _warm_up(self) -> None:
        """Compile the kernels, or load them from the cache, so that the first real sweep is on time."""
        for sources in warm_up.steps():
            self.step(sources)
        warm_up.run_rare_stages(self._frontend.prepare(sources).sweep, self.model)
        self.reset()
        self._motion = MotionStage(self.retimed)  # So that ids count from 1.
