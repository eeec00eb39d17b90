"""The least that a new network needs, in one file. test_extending.py adds its line to the registry."""

from dataclasses import dataclass

import numpy as np
import torch
from pydantic import BaseModel
from scipy.spatial import cKDTree

from uniflow_core.models.flow_model import Motion
from uniflow_core.models.network import Network
from uniflow_core.preprocess.prepared import InputSpec, flatten_window
from uniflow_train.stores.windows import read_window
from uniflow_train.training.objectives.objective import Objective, Sample

SPEC = InputSpec(range_m=40.0)


class ToyConfig(BaseModel):
    width: int = 16


class Toy(Network):
    """From the way to each point's nearest earlier neighbour, to the way to where it really was."""

    def __init__(self, config):
        super().__init__()
        self.config = config
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(3, config.width), torch.nn.Tanh(), torch.nn.Linear(config.width, 3)
        )

    def forward(self, window):
        newest, previous = flatten_window(window).points
        return self.layers(torch.from_numpy(previous[cKDTree(previous).query(newest)[1]] - newest))


class ToyModel:
    spec, has_classes, has_confidence = SPEC, False, False

    def __init__(self, network, range_m):
        self.network = network

    def estimate(self, window, forecast):
        interval_s = (window[0].stamp_ns - window[1].stamp_ns) / 1e9
        return Motion(-self.network(window).detach().numpy() / np.float32(interval_s))


@dataclass
class ToySample(Sample):
    window: list
    rows: np.ndarray
    shift_m: np.ndarray


class ToyObjective(Objective):
    history = 1

    def sample(self, scene, index, history, variation):
        window, kept = read_window(scene, [index, index + 1], SPEC, variation)
        shift_m = scene.flow_m(index, scene.xyz(index), scene.labels(index).total_flow_m)[kept]
        seen = window[0].rows >= 0
        return ToySample(scene.name, window, window[0].rows[seen], shift_m[seen] @ variation.turn[:3, :3].T)

    def losses(self, network, batch, settings):
        errors = [network(each.window)[each.rows] - torch.from_numpy(each.shift_m).float() for each in batch]
        return [{"error": error.norm(dim=1).mean()} for error in errors]
