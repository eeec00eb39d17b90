"""A model's flow for a store's sweep."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from uniflow_core.common.arrays import Array, Float32, UInt8
from uniflow_core.models.flow_model import NO_FORECAST, FlowModel
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation
from uniflow_train.stores.windows import read_window


class Estimate(NamedTuple):
    """For a sweep's N points. Ground, and whatever the model leaves out, stands still and is background."""

    flow_m: Float32
    """(N, 3) until the store's next sweep, without ego motion, in the sweep's axes."""
    classes: UInt8 | None = None

    @classmethod
    def at(cls, count: int, rows: Array, flow_m: Array, classes: UInt8 | None = None) -> "Estimate":
        """Take the flow and the classes of some of the points."""
        all_flow_m = np.zeros((count, 3), np.float32)
        all_flow_m[rows] = flow_m
        if classes is None:
            return cls(all_flow_m)
        all_classes = np.zeros(count, np.uint8)
        all_classes[rows] = classes
        return cls(all_flow_m, all_classes)


class Predictor(Protocol):
    """A model, fed as it was trained."""

    def __call__(self, scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
        """Estimate a sweep of `count` points from every `stride`-th sweep around it, of which the next must exist."""


def ego_motion(scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
    """Say that nothing moves."""
    return Estimate(np.zeros((count, 3), np.float32))


@dataclass(frozen=True)
class ModelPredictor:
    """A `FlowModel` that looks back. It is shown the next sweeps, prepared as in the node, as if they were past."""

    model: FlowModel
    has_weights: bool = True

    def __call__(self, scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
        spec = self.model.spec
        sweeps, rows = read_window(scene, range(index, len(scene), stride)[: spec.history + 1], spec, variation)
        if not (len(sweeps[0].xyz) and len(sweeps[1].xyz)):
            classes = np.zeros(count, np.uint8) if self.model.has_classes else None
            return Estimate(np.zeros((count, 3), np.float32), classes)
        motion = self.model.estimate([sweep for sweep in sweeps if len(sweep.xyz)], NO_FORECAST)
        is_seen = sweeps[0].rows >= 0
        source = sweeps[0].rows[is_seen]
        velocity = motion.velocity.take(source, 0)
        # NaN marks a point that is left out. From a network, all NaN is a fault.
        if not (self.has_weights and np.isnan(velocity).all()):
            velocity[np.isnan(velocity)] = 0
        classes = None if motion.classes is None else motion.classes[source]
        return Estimate.at(count, rows[is_seen], -velocity * scene.interval_s(index), classes)
