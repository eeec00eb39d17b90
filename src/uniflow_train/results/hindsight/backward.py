"""The model and its tracker, run from a chunk's last sweep to its first."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.flow_model import FlowModel
from uniflow_core.pipeline.motion_stage import MotionStage
from uniflow_core.preprocess.prepared import InputSpec, PreparedSweep, Window
from uniflow_train.results.hindsight.chunk import Pass


def run_backwards(
    sweeps: Sequence[PreparedSweep], model: FlowModel, settings: EstimatorSettings, last_id: int = 0
) -> list[Pass]:
    """Return a pass for each sweep, in their own order. Its ids count on from one."""
    stage = MotionStage(model, lists_candidates=True)
    passes = []
    mirrored = [replace(sweep, cloud=sweep.cloud._replace(stamp_ns=-sweep.stamp_ns)) for sweep in reversed(sweeps)]
    for number, sweep in enumerate(mirrored):
        measured, tracked = stage.estimate(sweep, _window(mirrored, number, model.spec), settings)
        found = Pass.of(sweep, measured, tracked, settings.moving_speed_m_s, -1)
        passes.append(found._replace(ids=found.ids + (found.ids > 0) * np.uint32(last_id)))
    return passes[::-1]


def _window(sweeps: Sequence[PreparedSweep], number: int, spec: InputSpec) -> Window:
    """Return what a model needs to estimate one of some sweeps, as the pipeline's history would."""
    newest = number + spec.is_late
    if newest == len(sweeps):
        return []
    recent = sweeps[max(newest - spec.history - 1, 0) : newest]
    earlier = [old for old in reversed(recent) if sweeps[newest].stamp_ns - old.stamp_ns >= spec.min_interval_ns]
    if not earlier or (spec.is_late and earlier[0] is not sweeps[number]):
        return []
    return [sweeps[newest], *earlier[: spec.history]]
