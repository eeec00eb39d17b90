"""The paper's networks on a store's sweeps, fed as their authors feed them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.models.paper.common import Clouds, PaperConfig, PaperNetwork
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.preprocess.ground import fit_ground
from uniflow_train.evaluation.predictors import Estimate
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation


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
    newest = scene.xyz(indices[0])
    lift = np.eye(4)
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
class PaperPredictor:
    """A `Predictor` that uses the store's own ground mask."""

    network: PaperNetwork

    def __call__(self, scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
        config = self.network.config
        clouds, rows, turn = paper_input(scene, range(index + stride, -1, -stride)[: config.frames], config, variation)
        with torch.no_grad():
            (result,) = self.network([clouds])
        share = scene.interval_s(index) * 1e9 / (scene.stamps_ns[index + stride] - scene.stamps_ns[index])
        inside, flow_m, classes = result.arrays()
        return Estimate.at(count, rows[inside], transform(turn.T * share, flow_m), classes)
