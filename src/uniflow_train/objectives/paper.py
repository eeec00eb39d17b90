"""How the paper's networks are trained and evaluated: on the store's own ground mask, as their authors do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.models.paper.common import Clouds, PaperConfig, PaperNetwork
from uniflow_core.models.paper.model import set_range
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.ops.sparse.conv import SparseConv
from uniflow_core.preprocess.ground import fit_ground
from uniflow_train.datasets.categories import groups_of
from uniflow_train.datasets.store import Scene
from uniflow_train.objectives.objective import LossSettings, Objective
from uniflow_train.objectives.paper_losses import PaperSample, paper_losses
from uniflow_train.samples.variation import Variation
from uniflow_train.scoring.predictors import Estimate, Predictor

_ORIGIN_SLACK_M = 1.0


class PaperObjective(Objective[PaperConfig, PaperNetwork, PaperSample]):
    """For SSF, Flow4D and DeltaFlow."""

    sums_batch = True
    optional_parts = ("semantic_head",)

    @property
    def history(self) -> int:
        return self.config.frames - 1

    def sample(self, scene: Scene, index: int, history: int, variation: Variation) -> PaperSample:
        indices = range(index + 1, max(index - history, -1), -1)
        clouds, rows, turn = paper_input(scene, indices, self.config, variation)
        labels = scene.labels(index)
        flow_m = scene.flow_m(index, scene.xyz(index).take(rows, 0), labels.total_flow_m.take(rows, 0))
        return PaperSample(
            name=f"{scene.path}:{index}",
            clouds=clouds,
            flow_m=transform(turn, flow_m),
            is_valid=labels.is_valid[rows],
            group=groups_of(labels.category[rows]),
            track_id=labels.track_id[rows],
        )

    def losses(
        self, network: PaperNetwork, batch: Sequence[PaperSample], settings: LossSettings
    ) -> list[Mapping[str, Tensor]]:
        results = network([sample.clouds for sample in batch])
        return [paper_losses(result, sample, settings)._asdict() for result, sample in zip(results, batch, strict=True)]

    def initialise(self, network: PaperNetwork) -> None:
        """Start as in the authors' code."""
        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
            elif isinstance(layer, SparseConv):
                bound = layer.weight.shape[:2].numel() ** -0.5
                nn.init.uniform_(layer.weight, -bound, bound)

    def warning(self, scene: Scene) -> str:
        """Notice a store that reaches the network unshifted, with its origin far from what the weights will state."""
        if not scene.is_as_published:
            return ""
        height_m, stated_m = fit_ground(scene.xyz(0)).origin_height_m(), self.config.origin_height_m
        if abs(height_m - stated_m) <= _ORIGIN_SLACK_M:
            return ""
        return (
            f"is not shifted, and its origin is {height_m:.1f} m above the road, not {stated_m:g}: "
            "set model.origin_height_m, or use the default profile"
        )

    def predictor(self, network: PaperNetwork, range_m: float = 0.0) -> Predictor:
        set_range(network, range_m)
        return _PaperPredictor(network)


class PaperInput(NamedTuple):
    """A sample's clouds, and how the second relates to its sweep."""

    clouds: Clouds
    rows: Array
    """The sweep's points that it holds."""
    turn: Float64
    """From the sweep's axes to the clouds'."""


def paper_input(scene: Scene, indices: Sequence[int], config: PaperConfig, variation: Variation) -> PaperInput:
    """Return descending sweeps without the store's ground, in the first one's frame. The last fills any lack."""
    poses = [variation.pose(scene, index, indices[1]) for index in indices]
    newest, lift = scene.xyz(indices[0]), np.eye(4)
    lift[2, 3] = variation.lift_m
    if not scene.is_as_published:
        lift[2, 3] += fit_ground(newest).origin_height_m() - config.origin_height_m
    network_from_anchor = lift @ variation.turn @ invert(poses[0])
    clouds, rows = [], []
    for index, pose in zip(indices, poses, strict=True):
        xyz = newest if index == indices[0] else scene.xyz(index)
        kept = variation.rows(scene, index, len(xyz))
        rows.append(kept[~scene.ground(index)[kept]])
        clouds.append(variation.jitter(transform(network_from_anchor @ pose, xyz.take(rows[-1], 0))))
    clouds += clouds[-1:] * (config.frames - len(clouds))
    return PaperInput(clouds, rows[1], network_from_anchor @ poses[1] * [1, 1, 1, 0])


@dataclass(frozen=True)
class _PaperPredictor:
    network: PaperNetwork

    def __call__(self, scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
        config = self.network.config
        clouds, rows, turn = paper_input(scene, range(index + stride, -1, -stride)[: config.frames], config, variation)
        with torch.no_grad():
            (result,) = self.network([clouds])
        share = scene.interval_s(index) * 1e9 / (scene.stamps_ns[index + stride] - scene.stamps_ns[index])
        flow_m = np.zeros((count, 3), np.float32)
        inside, found_m, likeliest = result.arrays()
        flow_m[rows[inside]] = transform(turn.T * share, found_m)
        if likeliest is None:
            return Estimate(flow_m)
        classes = np.zeros(count, np.uint8)
        classes[rows[inside]] = likeliest
        return Estimate(flow_m, classes)
