"""DeltaFlow (Zhang et al., 2025): a sparse residual U-Net over the decayed differences between frames."""

from collections.abc import Sequence
from itertools import cycle
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from uniflow_core.models.paper.common import (
    Clouds,
    MeanEncoder,
    PaperConfig,
    PaperNetwork,
    PointFlow,
    PointHead,
    semantic_head,
)
from uniflow_core.ops.sparse.conv import SparseConv
from uniflow_core.ops.sparse.tables import Table, key_strides
from uniflow_core.ops.sparse.voxel_batch import Placement
from uniflow_core.ops.sparse.voxels import Grid

LEVELS = 4

_NEAR, _SAME, _POOL = (3, 3, 3), (1, 1, 1), (2, 2, 2)


class DeltaFlowConfig(PaperConfig):
    """The released geometry and widths by default."""

    grid: Grid = Grid(voxel_m=(0.15, 0.15, 0.15), lower_m=(-38.4, -38.4, -3), upper_m=(38.4, 38.4, 3))
    widths: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = Field(
        (16, 32, 64, 128, 256, 256, 128, 64, 32, 16), min_length=10, max_length=10
    )
    """Of the point encoder, the stem, the four stages down and the four up."""
    blocks: tuple[Annotated[int, Field(ge=1, le=16)], ...] = Field((2,) * 8, min_length=8, max_length=8)
    decay: float = Field(0.4, ge=0, le=1)
    gru_head: bool = False
    """DeFlow's head: one GRU step mixes the point's feature into its voxel's."""


def _unit(inputs: int, outputs: int, offsets: int) -> SparseConv:
    return SparseConv(inputs, outputs, offsets, bias=False, norm_eps=1e-5)


class Residual(nn.Module):
    """Two convolutions, added to the input or to its projection."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = _unit(inputs, outputs, 27), _unit(outputs, outputs, 27)
        self.shortcut = SparseConv(inputs, outputs, 1, slope=1.0, norm_eps=1e-5) if inputs != outputs else None

    def forward(self, features: Tensor, near: Table, same: Table) -> Tensor:
        """Take the level's tables, three sites wide and one."""
        return self.second(
            self.first(features, near), near, self.shortcut(features, same) if self.shortcut else features
        )


class Gru(nn.Module):
    """Updates each point's copy of its voxel's feature."""

    def __init__(self, state: int, inputs: int) -> None:
        super().__init__()
        self.update, self.reset, self.candidate = (nn.Linear(state + inputs, state) for _ in range(3))

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        """Take one step."""
        both = torch.cat([state, inputs], 1)
        update, reset = self.update(both).sigmoid(), self.reset(both).sigmoid()
        return (1 - update) * state + update * self.candidate(torch.cat([reset * state, inputs], 1)).tanh()


class DeltaFlow(PaperNetwork):
    """However many frames there are, the backbone sees one three-dimensional tensor."""

    config: DeltaFlowConfig

    def __init__(self, config: DeltaFlowConfig) -> None:
        super().__init__()
        self.config = config
        w = config.widths

        def stage(step: int, inputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                Residual(w[step + 2] if i else inputs, w[step + 2]) for i in range(config.blocks[step])
            )

        self.point_encoder = MeanEncoder(w[0])
        self.stem = nn.ModuleList([_unit(w[0], w[1], 27), _unit(w[1], w[1], 27)])
        # All four are listed from the finest level, so the way up is in reverse.
        self.down = nn.ModuleList(_unit(w[i + 1], w[i + 1], 8) for i in range(LEVELS))
        self.encoder = nn.ModuleList(stage(i, w[i + 1]) for i in range(LEVELS))
        self.up = nn.ModuleList(_unit(w[8 - i], w[9 - i], 8) for i in range(LEVELS))
        self.decoder = nn.ModuleList(stage(7 - i, w[9 - i] + w[i + 1]) for i in range(LEVELS))
        self.gru = Gru(w[9], w[0]) if config.gru_head else None
        self.head = PointHead(w[9] + w[0], 32, 3, nn.GELU if config.gru_head else nn.ReLU)
        self.classifier = semantic_head(config, w[9] + w[0])

    def forward(self, batch: Sequence[Clouds]) -> list[PointFlow]:
        """Estimate the flow of each sample's second cloud."""
        grid, frames = self.config.grid, self.config.frames
        # The mean of decay^k * (newest - k-th earlier), as one factor per frame.
        factors = [-(self.config.decay**k) / (frames - 1) for k in range(frames - 1)]
        strides = key_strides(grid.shape)
        origins = [sample * strides[0] for sample in range(len(batch)) for _ in range(frames)]
        sites, clouds = self.voxelise(self.every_cloud(batch), Placement(grid.shape, strides[1:], origins))
        features = clouds[0].features.new_zeros(len(sites), self.config.widths[0])
        wanted = []
        for voxels, (age, factor) in zip(clouds, cycle(enumerate([-sum(factors), *factors]))):
            points, means = self.point_encoder(voxels)
            features.index_add_(0, voxels.site, factor * means)
            if age == 1:
                wanted.append((voxels, points))
        near = sites.submanifold(_NEAR)
        for layer in self.stem:
            features = layer(features, near)
        features = self._descend(features, near, sites.submanifold(_SAME), 0)

        results = []
        for voxels, points in wanted:
            state = features.index_select(0, voxels.site.take(voxels.voxel)).float()
            read = torch.cat([self.gru(state, points) if self.gru else state, points], 1)
            results.append(self.read_out(voxels.rows, [read]))
        return results

    def _descend(self, features: Tensor, near: Table, same: Table, level: int) -> Tensor:
        """Go down from a level and come back. An odd grid's last slab feeds nothing, as in the published network."""
        down = near.source.strided(_POOL, _POOL)
        coarse = self.down[level](features, down)
        tables = (down.target.submanifold(_NEAR), down.target.submanifold(_SAME))
        for block in self.encoder[level].children():
            coarse = block(coarse, *tables)
        if level + 1 < LEVELS:
            coarse = self._descend(coarse, *tables, level + 1)
        features = torch.cat([self.up[level](coarse, down.inverse()), features], 1)
        for block in self.decoder[level].children():
            features = block(features, near, same)
        return features
