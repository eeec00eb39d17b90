"""The one path from whole, decoded sweeps to flow."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Bool
from uniflow_core.common.diagnostics import Choice, Restart, RestartCause
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import Flow, SweepSource
from uniflow_core.ego_motion.known_movers import KnownMovers
from uniflow_core.health.device_check import open_checked_model
from uniflow_core.health.self_check import Quality, SelfCheck, Symptoms
from uniflow_core.io.results import Odometry
from uniflow_core.models.flow_model import FlowModel, Motion
from uniflow_core.models.loading import Runtime
from uniflow_core.models.planar.model import PLANAR, PlanarModel, is_planar
from uniflow_core.ops.se3 import pose_of
from uniflow_core.pipeline import warm_up
from uniflow_core.pipeline.compiling import compiling
from uniflow_core.pipeline.frontend import Prepared, frontend_for
from uniflow_core.pipeline.history import History
from uniflow_core.pipeline.motion_stage import ModelHook, MotionStage, unchanged
from uniflow_core.pipeline.odometer import Odometer
from uniflow_core.pipeline.point_flow import point_flow
from uniflow_core.preprocess.planar import is_flat
from uniflow_core.preprocess.prepared import Window
from uniflow_core.tracking.objects import moved
from uniflow_core.tracking.tracker import Tracked

_ON_CPU = Runtime("cpu", "numba", None)


class Step(NamedTuple):
    """The newest sweep of each LiDAR, prepared and placed."""

    sources: Sequence[SweepSource]
    prepared: Prepared
    odometry: Odometry
    """The primary LiDAR's, at its stamp."""
    window: Window
    """Its sweep and the earlier ones. Empty if there are none to compare it with."""
    restart_cause: RestartCause | None
    """Why there are none, if the input is to blame."""


class Intermediates(NamedTuple):
    """What a step's flow was made from, for the offline tools that go on from there."""

    prepared: Prepared
    measured: Motion
    """The model's own estimate, without the robot's body."""
    tracked: Tracked
    is_estimated: bool
    has_history: bool
    """Whether the step goes on from the one before it."""


class Result(NamedTuple):
    """What a step gives."""

    flow: Flow
    quality: Quality | None
    """None if the step was not judged."""
    odometry: Odometry
    intermediates: Intermediates


class Pipeline:
    """Use it from one thread at a time. Only `retune` may come from another."""

    def __init__(self, settings: EstimatorSettings, hook: ModelHook = unchanged) -> None:
        with compiling(settings):
            self._planar = PlanarModel(settings.range_m)
            self.model, self.runtime = (self._planar, _ON_CPU) if is_planar(settings) else open_checked_model(settings)
            self._named = self.model
            """The one that the settings name. `model` is the one that suits the present input."""
            self._frontend = frontend_for(settings, self.model.spec)
            self._history = History(self.model.spec)
            self._motion = MotionStage(self.model, hook)
            self._self_check = SelfCheck()
            self._odometer = Odometer()
            # Compile the kernels, or load them from the cache, so that the first real sweep is on time.
            for sources in warm_up.steps(self.model.spec.is_planar):
                step = self.add(sources)
                self.estimate(step, step)
            warm_up.run_rare_stages(step.prepared.sweep, self.model)
            self.reset()
            self._motion = MotionStage(self.model, hook)  # So that ids count from 1.

    def add(self, sources: Sequence[SweepSource]) -> Step:
        """Take the newest sweep of each LiDAR, the primary's first, into the history."""
        has_switched = self._use(self.model_for(sources))

        # Deskew and level the points, remove the ground, downsample, and find the sensor's pose.
        prepared = self._frontend.prepare(sources)
        if prepared.restart_cause:
            self._start_series()
        odometry = self._odometer.follow(prepared, sources[0].sweep, self._frontend.ego_source)

        # Choose the earlier sweeps to compare with.
        window, restart_cause = self._history.add(prepared)
        restart_cause = RestartCause(Restart.OTHER_MODEL) if has_switched else restart_cause
        return Step(sources, prepared, odometry, window, restart_cause)

    def model_for(self, sources: Sequence[SweepSource]) -> FlowModel:
        """Return the planar model if all of a step's sweeps are flat, and otherwise the one that the settings name."""
        if self._named is self._planar:
            return self._planar
        flat = [is_flat(np.asarray(source.sweep.xyz)) for source in sources]
        return self._named if False in flat else self._planar if True in flat else self.model

    def estimate(self, step: Step, newest: Step, unmatched: Bool | None = None) -> Result:
        """Return a step's flow, from the newest step's window. `unmatched` marks points that cannot be estimated."""
        sweep = step.prepared.sweep
        window = newest.window if sweep in newest.window[:2] else []

        # Estimate the motion of the points that are left, and follow the objects among them.
        measured, tracked = self._motion.estimate(
            sweep, window, self._frontend.settings, unmatched, step.prepared.point_time_s
        )
        self._frontend.movers = KnownMovers(tracked.objects, sweep.stamp_ns, sweep.odom_from_level)

        # Hand the result back to every point, in its own LiDAR's axes.
        result = self._result(step, measured, tracked, bool(window))

        # Ask whether it is plausible.
        found = newest.prepared
        symptoms = Symptoms(newest.sources, found.ego, found.has_guessed_times, sweep, window, measured)
        flow, quality = self._self_check.judge(symptoms, result.flow)
        return result._replace(flow=flow, quality=quality)

    def unestimated(self, step: Step) -> Result:
        """Return a step with only its ground known."""
        unknown = Tracked.unknown(step.prepared.sweep)
        return self._result(step, unknown.motion, unknown, is_estimated=False)

    def reset(self, keeps_origin: bool = False) -> None:
        """Forget the earlier steps. Poses without odometry start again from the origin, unless `keeps_origin`."""
        self._history.clear()
        self._frontend.reset()
        self._start_series()
        if not keeps_origin:
            self._odometer = Odometer()

    def retune(self, settings: EstimatorSettings) -> None:
        """Take settings that differ only in those that are `TUNABLE`."""
        self._frontend.settings = settings

    def choices(self) -> list[Choice]:
        """Return what has been inferred from the sweeps."""
        planar = [Choice("model", PLANAR, "the input is a planar scan")] * (self.model is self._planar)
        return planar + self._frontend.choices()

    def _use(self, model: FlowModel) -> bool:
        """Start afresh if the model is another. Say whether that costs any history."""
        if model is self.model:
            return False
        had_history = bool(len(self._history))
        self.model = model
        self._frontend = frontend_for(self._frontend.settings, model.spec)
        self._history = History(model.spec)
        self._motion.use(model)
        self._start_series()
        return had_history

    def _result(self, step: Step, measured: Motion, tracked: Tracked, is_estimated: bool) -> Result:
        flow = point_flow(step.prepared.sweep, tracked, self.model, self._frontend.settings.moving_speed_m_s)
        if step.prepared.delay_s and flow.objects is not None:  # The sweep's frame is that of its points' mean time.
            stamped_from_mean = pose_of(-step.odometry.twist * step.prepared.delay_s)
            flow = replace(flow, objects=moved(flow.objects, stamped_from_mean))
        flow = replace(flow, odom_from_lidar=step.odometry.odom_from_child)
        intermediates = Intermediates(step.prepared, measured, tracked, is_estimated, bool(step.window))
        return Result(flow, None, step.odometry, intermediates)

    def _start_series(self) -> None:
        self._motion.reset()
        self._odometer.restart()
        self._self_check = SelfCheck()
