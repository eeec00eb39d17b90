"""Flow4D (Kim et al., 2025): a sparse U-Net over space and time. Flow4D-XL is three times as wide."""

from collections.abc import Sequence

import numpy as np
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
from uniflow_core.ops.sparse.tables import Sites, Table, key_strides
from uniflow_core.ops.sparse.voxel_batch import Placement
from uniflow_core.ops.sparse.voxels import Grid

_KERNELS = ((3, 3, 3, 1), (1, 1, 1, 3), (1, 1, 1, 1))  # Over x, y, z and t: in space, in time, and to fuse.
_POOLS = ((2, 2, 2, 1), (2, 2, 2, 1), (2, 2, 2, 1), (2, 2, 1, 1))
# Each block's input, middle and output width, in multiples of the network's width; finest level first.
_ENCODER = (((1, 1, 1), (1, 1, 2)), ((2, 2, 2), (2, 2, 4)), *[((4, 4, 4), (4, 4, 4))] * 3)
_DECODER = ((4, 2, 1), (8, 4, 4), (8, 8, 4), (8, 8, 4))


class Flow4DConfig(PaperConfig):
    """The released geometry by default."""

    grid: Grid = Grid(voxel_m=(0.2, 0.2, 0.2), lower_m=(-51.2, -51.2, -3.2), upper_m=(51.2, 51.2, 3.2))
    width: int = Field(16, ge=1, le=256)


class Round(nn.Module):
    """Convolves in space and in time side by side, and fuses both with the input."""

    def __init__(self, inputs: int, middle: int, outputs: int) -> None:
        super().__init__()
        self.spatial, self.temporal, self.fusion = (
            SparseConv(*shape, slope=0.01, bias=False, norm_eps=1e-5)
            for shape in ((inputs, middle, 27), (inputs, middle, 3), (2 * middle + inputs, outputs, 1))
        )

    def forward(self, tables: Sequence[Table], *parts: Tensor) -> Tensor:
        """Take the level's table for each of `_KERNELS`, and features that stand side by side."""
        space, time, same = tables
        return self.fusion((self.spatial(parts, space), self.temporal(parts, time), *parts), same)


class Flow4D(PaperNetwork):
    """Every frame's voxels form one four-dimensional tensor, oldest first."""

    config: Flow4DConfig

    def __init__(self, config: Flow4DConfig) -> None:
        super().__init__()
        self.config = config
        m = config.width

        def rounds(*blocks: tuple[int, int, int]) -> nn.ModuleList:
            widths = [each for a, b, c in blocks for each in ((a, b, b), (b, b, c))]
            return nn.ModuleList(Round(a * m, b * m, c * m) for a, b, c in widths)

        def resampling(inputs: int, outputs: int, pool: tuple[int, ...]) -> SparseConv:
            return SparseConv(inputs * m, outputs * m, int(np.prod(pool)), slope=1.0, bias=False)

        skips = [(blocks[-1][-1], pool) for blocks, pool in zip(_ENCODER, _POOLS, strict=False)]
        self.point_encoder = MeanEncoder(m)
        self.encoder = nn.ModuleList(rounds(*blocks) for blocks in _ENCODER)
        self.down = nn.ModuleList(resampling(width, width, pool) for width, pool in skips)
        self.up = nn.ModuleList(resampling(4, width, pool) for width, pool in skips)
        self.decoder = nn.ModuleList(rounds(block) for block in _DECODER)
        self.head = PointHead(2 * m, max(32, m), 3)
        self.classifier = semantic_head(config, 2 * m)

    def forward(self, batch: Sequence[Clouds]) -> list[PointFlow]:
        """Estimate the flow of each sample's second cloud."""
        grid, frames = self.config.grid, self.config.frames
        shape = (*grid.shape, frames)
        strides = key_strides(shape)
        voxel_features = []
        wanted = []
        origins = [sample * strides[0] + frames - 1 - age for sample in range(len(batch)) for age in range(frames)]
        sites, clouds = self.voxelise(self.every_cloud(batch), Placement(shape, strides[1:4], origins))
        for number, voxels in enumerate(clouds):
            points, means = self.point_encoder(voxels)
            voxel_features.append(means)
            if number % frames == 1:
                wanted.append((voxels, points))
        features, rows = torch.cat(voxel_features), torch.cat([voxels.site for voxels in clouds])
        features = self._level(torch.empty_like(features).index_copy_(0, rows, features), sites, 0)

        results = []
        for voxels, points in wanted:
            read = torch.cat([features.index_select(0, voxels.site.take(voxels.voxel)).float(), points], 1)
            results.append(self.read_out(voxels.rows, [read]))
        return results

    def _level(self, features: Tensor, sites: Sites, level: int) -> Tensor:
        tables = [sites.submanifold(kernel) for kernel in _KERNELS]
        for layer in self.encoder[level].children():
            features = layer(tables, features)
        if level < len(_POOLS):
            down = sites.strided(_POOLS[level], _POOLS[level])
            coarse = self._level(self.down[level](features, down), down.target, level + 1)
            first, second = self.decoder[level].children()
            features = first(tables, self.up[level](coarse, down.inverse()), features)
            features = second(tables, features)
        return features
