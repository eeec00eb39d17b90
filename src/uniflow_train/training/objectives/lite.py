"""How the default network is trained."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from uniflow_core.models.flow_model import NO_FORECAST
from uniflow_core.models.lite.config import LiteConfig
from uniflow_core.models.lite.network import Lite
from uniflow_core.ops.se3 import transform
from uniflow_core.preprocess.prepared import flatten_window
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation
from uniflow_train.stores.windows import read_window
from uniflow_train.training.objectives.forecasts import imperfect_forecast
from uniflow_train.training.objectives.lite_losses import TERMS, LiteSample, lite_losses
from uniflow_train.training.objectives.objective import LossSettings, Objective


class LiteObjective(Objective[LiteConfig, Lite, LiteSample]):
    """Samples run backwards in time, as `read_window` explains."""

    optional_parts = ("memory",)

    @property
    def history(self) -> int:
        return self.config.history

    def sample(self, scene: Scene, index: int, history: int, variation: Variation) -> LiteSample:
        indices = sorted({index, index + 1, min(index + history, len(scene) - 1)})
        sweeps, rows = read_window(scene, indices, self.config.input_spec(), variation)
        used = np.flatnonzero(sweeps[0].rows >= 0)
        source = np.empty(len(sweeps[0].xyz), np.int64)  # One of the sweep's points for each voxel.
        source[sweeps[0].rows[used]] = rows[used]
        labels = scene.labels(index)
        flow_m = scene.flow_m(index, scene.xyz(index).take(source, 0), labels.total_flow_m.take(source, 0))
        window = flatten_window(sweeps, self.config.memory)
        shift_m = transform(variation.turn, flow_m)[:, :2].copy()
        track_id = labels.track_id[source]
        interval_s = window.ages_s[1]
        forecast = NO_FORECAST
        if variation.is_tracked and self.config.memory:
            velocity = -shift_m / np.float32(interval_s)
            forecast = imperfect_forecast(window.points[0], velocity, track_id, interval_s, variation.rng)
        return LiteSample(f"{scene.path}:{index}", window, shift_m, labels.is_valid[source], track_id, forecast)

    def losses(self, network: Lite, batch: Sequence[LiteSample], settings: LossSettings) -> list[Mapping[str, Tensor]]:
        prediction = network.predict([sample.window for sample in batch], [sample.forecast for sample in batch])
        return [dict(zip(TERMS, row.unbind(), strict=True)) for row in lite_losses(prediction, batch).unbind()]
