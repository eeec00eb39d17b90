"""A model's flow for a store's sweep."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from uniflow_core.common.arrays import Float32, UInt8
from uniflow_core.models.flow_model import NO_FORECAST, FlowModel
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation
from uniflow_train.stores.windows import read_window


class Estimate(NamedTuple):
    """For a sweep's N points. Ground, and whatever the model leaves out, stands still and is background."""

    flow_m: Float32
    """(N, 3) until the store's next sweep, without ego motion, in the sweep's axes."""
    classes: UInt8 | None = None


class Predictor(Protocol):
    """A model, fed as it was trained."""

    def __call__(self, scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
        """Estimate a sweep of `count` points from every `stride`-th sweep around it, of which the next must exist."""


def ego_motion(scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
    """Say that nothing moves."""
    return Estimate(np.zeros((count, 3), np.float32))


@dataclass(frozen=True)
class ModelPredictor:
    """Any `FlowModel`, on sweeps that are prepared as the node prepares them."""

    model: FlowModel
    has_weights: bool = True

    @property
    def is_reversed(self) -> bool:
        """Whether the model looks back, and so is shown the following sweeps as if they were the past."""
        return not self.model.spec.is_late

    def __call__(self, scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
        spec = self.model.spec
        indices = range(index, len(scene), stride) if self.is_reversed else range(index + stride, -1, -stride)
        sweeps, rows = read_window(scene, indices[: spec.history + 1], spec, variation)
        flow_m, classes = np.zeros((count, 3), np.float32), np.zeros(count, np.uint8)
        if len(sweeps[0].xyz) and len(sweeps[1].xyz):
            motion = self.model.estimate([sweep for sweep in sweeps if len(sweep.xyz)], NO_FORECAST)
            own_rows = sweeps[spec.is_late].rows
            seen = rows[own_rows >= 0]
            source = own_rows[own_rows >= 0]
            interval_s = -scene.interval_s(index) if self.is_reversed else scene.interval_s(index)
            velocity = motion.velocity.take(source, 0)
            # NaN marks a point that is left out. From a network, all NaN is a fault.
            if not (self.has_weights and np.isnan(velocity).all()):
                velocity[np.isnan(velocity)] = 0
            flow_m[seen] = velocity * interval_s
            if motion.classes is not None:
                classes[seen] = motion.classes[source]
        return Estimate(flow_m, classes if self.model.has_classes else None)
