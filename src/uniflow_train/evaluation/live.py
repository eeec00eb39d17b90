"""A model on a store's sweeps as the node runs it: forwards in time, with its tracker."""

from collections.abc import Iterator

import numpy as np

from uniflow_core.common.settings import EstimatorSettings, Settings
from uniflow_core.common.types import Flow
from uniflow_core.models.loading import open_model
from uniflow_train.evaluation.predictors import Estimate
from uniflow_train.recordings.report import Report
from uniflow_train.recordings.runner import run
from uniflow_train.stores.scene_bag import as_recording
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation

_GAP_INTERVALS = 1.5  # At a low rate, the normal interval must not count as a gap.


class LivePredictor:
    """A `Predictor` that plays each scene from its start, so that the tracker also sees the sweeps that are not scored.

    The sweeps of an open scene must be asked for in order.
    """

    def __init__(self, settings: EstimatorSettings) -> None:
        open_model(settings)  # So that bad weights are named before anything is scored.
        self._settings = settings
        self._scene: Scene | None = None
        self._flows: dict[int, Iterator[Flow]] = {}

    def __call__(self, scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
        if scene is not self._scene:
            # Showing every n-th sweep makes n interleaved recordings of a scene.
            self._flows = {first: self._play(scene, first, stride, variation) for first in range(stride)}
            self._scene = scene
        flow = next(each for each in self._flows[index % stride] if each.stamp_ns == scene.stamps_ns[index])
        flow_m = np.nan_to_num(flow.velocities, posinf=np.inf, neginf=-np.inf) * scene.interval_s(index)
        return Estimate.at(count, variation.rows(scene, index, count), flow_m, flow.classes)

    def _play(self, scene: Scene, first: int, stride: int, variation: Variation) -> Iterator[Flow]:
        max_gap_s = max(self._settings.max_gap_s, _GAP_INTERVALS * stride / scene.rate_hz)
        settings = Settings(**self._settings.model_dump() | {"max_gap_s": max_gap_s})
        recording = as_recording(scene, range(first, len(scene), stride), variation)
        for step in run(recording, settings, Report(), is_quiet=True).steps:
            yield from (each.flow for each in step)
