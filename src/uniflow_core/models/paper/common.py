"""What the paper's networks share: their inputs and outputs, their geometry, and their point encoder and head."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from uniflow_core.common.arrays import Array, Float32, UInt8
from uniflow_core.common.types import PointClass
from uniflow_core.models.network import Network
from uniflow_core.ops.sparse.conv import Norm
from uniflow_core.ops.sparse.tables import Sites
from uniflow_core.ops.sparse.voxel_batch import CloudVoxels, Placement, voxelise_batch
from uniflow_core.ops.sparse.voxels import POINT_FEATURES, Grid
from uniflow_core.ops.transfer import download

Clouds = Sequence[Float32]
"""One sample's (N, 3) clouds without ground, newest first, all in the newest one's frame. Flow is for the second."""

_RUN_VALUES = 2**19  # Features that stay in a CPU's cache.


class PointFlow(NamedTuple):
    """One sample's result, for the n points of its second cloud that lie in the grid."""

    rows: Tensor
    flow_m: Tensor
    """(n, 3) until the newest cloud, without ego motion, in the newest cloud's axes."""
    class_logits: Tensor | None
    """(n, len(PointClass)), if the network has a semantic head."""

    def arrays(self) -> tuple[Array, Float32, UInt8 | None]:
        """Return the rows, the flow, and each point's likeliest class if there are logits, in one download."""
        labels = [self.rows] if self.class_logits is None else [self.rows, self.class_logits.argmax(1)]
        bits = self.flow_m.float().flatten().view(torch.int32)
        values = download(torch.cat([bits, *(each.int() for each in labels)]))
        count = len(self.rows)
        flow_m, rows, classes = np.split(values, [3 * count, 4 * count])
        return rows, flow_m.view(np.float32).reshape(count, 3), classes.astype(np.uint8) if labels[1:] else None


class PaperConfig(BaseModel):
    """The geometry that a network was trained with."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    coarsest_cell: ClassVar[int] = 16
    """In voxels. A grid that grows by another amount would shift the pooling."""

    grid: Grid
    frames: int = Field(5, ge=2, le=32)
    origin_height_m: float = 2.0
    """How far above the road the frame's origin is."""
    semantic_head: bool = False


class PaperNetwork(Network):
    """Maps a batch of `Clouds` to a list of `PointFlow`."""

    config: PaperConfig
    head: nn.Module
    classifier: nn.Module | None

    def read_out(self, rows: Tensor, runs: Iterable[Tensor]) -> PointFlow:
        """Apply the heads to a sample's points, whose features may come in several runs."""
        flows, logits = [], []
        for features in runs:
            flows.append(self.head(features))
            logits += [self.classifier(features)] if self.classifier else []
        return PointFlow(rows, torch.cat(flows), torch.cat(logits) if logits else None)

    def voxelise(self, clouds: Sequence[Float32], placement: Placement) -> tuple[Sites, list[CloudVoxels]]:
        """Sort clouds into the grid, on the network's device."""
        return voxelise_batch(clouds, self.config.grid, placement, next(self.parameters()).device)

    def every_cloud(self, batch: Sequence[Clouds]) -> list[Float32]:
        """Return the samples' clouds, one sample after another."""
        return [xyz for clouds in batch for _, xyz in zip(range(self.config.frames), clouds, strict=True)]


class MeanEncoder(nn.Module):
    """Encodes each point, and averages the points of each voxel. In training its norm sees one cloud at a time."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(POINT_FEATURES, width, bias=False), Norm(width, 1e-3)

    def forward(self, voxels: CloudVoxels) -> tuple[Tensor, Tensor]:
        """Return the (n, width) point features and the (V, width) voxel features."""
        points = torch.relu_(linear_norm(voxels.features, self.linear, self.norm)).float()
        sums = points.new_zeros(len(voxels.counts), points.shape[1]).index_add_(0, voxels.voxel, points)
        return points, sums / voxels.counts


class PointHead(nn.Module):
    """Reads each point's voxel and its own feature. In training its norm sees one sample at a time."""

    def __init__(self, inputs: int, hidden: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, hidden), Norm(hidden)
        self.activation, self.out = activation(), nn.Linear(hidden, outputs)

    def forward(self, features: Tensor) -> Tensor:
        """Map (n, inputs) to (n, outputs)."""
        return self.out(self.activation(linear_norm(features, self.linear, self.norm)))


def semantic_head(config: PaperConfig, inputs: int) -> PointHead | None:
    """Return the optional head that classifies each point from what the flow head reads."""
    return PointHead(inputs, 32, len(PointClass)) if config.semantic_head else None


def in_runs(module: nn.Module, width: int, rows: Tensor, values: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
    """Cut points into runs whose features stay in a CPU's cache. In training, norms must see them all at once."""
    is_whole = module.training or torch.is_grad_enabled() or not values.is_cpu
    size = max(len(rows), 1) if is_whole else _RUN_VALUES // width
    return zip(rows.split(size), values.split(size), strict=True)  # type: ignore[no-untyped-call]


def linear_norm(features: Tensor, linear: nn.Linear, norm: Norm) -> Tensor:
    """Apply a linear layer and its norm; in evaluation as one pass over the points."""
    if norm.training:
        return norm(linear(features))
    scale, shift = norm.affine_map()
    return torch.addmm(shift if linear.bias is None else shift + linear.bias * scale, features, linear.weight.T * scale)
