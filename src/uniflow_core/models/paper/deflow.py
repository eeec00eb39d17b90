"""DeFlow (Zhang et al., 2024): a dense U-Net over pillars, with a GRU that tells a pillar's points apart.

With three frames it is DeFlow++. SeFlow and SeFlow++ are the same two networks, trained without labels.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor, nn
from torch.nn.functional import conv2d, gelu, interpolate

from uniflow_core.models.paper.common import (
    Clouds,
    MeanEncoder,
    PaperConfig,
    PaperNetwork,
    PointFlow,
    in_runs,
    semantic_head,
)
from uniflow_core.models.paper.deltaflow import Gru
from uniflow_core.ops.sparse.conv import Norm
from uniflow_core.ops.sparse.voxel_batch import CloudVoxels, Placement
from uniflow_core.ops.sparse.voxels import Grid

UNITS = (4, 6, 6)
"""Of each of the encoder's levels."""


class DeFlowConfig(PaperConfig):
    """DeFlow as released, by default."""

    coarsest_cell: ClassVar[int] = 2 ** len(UNITS)

    grid: Grid = Grid(voxel_m=(0.2, 0.2, 6), lower_m=(-51.2, -51.2, -3), upper_m=(51.2, 51.2, 3))
    frames: int = Field(2, ge=2, le=3)
    width: int = Field(32, ge=2, le=256)
    """Of a frame's pillar features. Every other width is a multiple of it."""
    gru_steps: int = Field(4, ge=1, le=32)
    """4 for DeFlow; 2 for DeFlow++, SeFlow and SeFlow++."""

    @field_validator("grid")
    @classmethod
    def _fits_the_levels(cls, grid: Grid) -> Grid:
        if grid.shape[2] != 1 or any(side % cls.coarsest_cell for side in grid.shape[:2]):
            raise ValueError(f"DeFlow's grid must be one cell tall, with sides of a multiple of {cls.coarsest_cell}")
        return grid


class Unit(nn.Module):
    """A convolution, a norm and GELU, on images whose channels are last in memory."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(inputs, outputs, 3, stride, padding=1), Norm(outputs)

    def forward(self, images: Tensor) -> Tensor:
        """In evaluation the norm is folded into the convolution."""
        if self.norm.training:
            cells = self.conv(images).permute(0, 2, 3, 1)
            return gelu(self.norm(cells.flatten(0, 2))).view(cells.shape).permute(0, 3, 1, 2)
        scale, shift = self.norm.affine_map()
        assert self.conv.bias is not None
        weight, bias = self.conv.weight * scale[:, None, None, None], self.conv.bias * scale + shift
        return gelu(conv2d(images, weight, bias, self.conv.stride, padding=1))


class UpStep(nn.Module):
    """Doubles the resolution and joins the encoder's images. It has no activation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.coarse, self.skip = nn.Conv2d(2 * width, width, 1), nn.Conv2d(width, width, 1)
        self.merge = nn.Sequential(nn.Conv2d(2 * width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1))

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        """Return images of the size of `skip`."""
        enlarged = interpolate(self.coarse(coarse), scale_factor=2, mode="bilinear")
        return self.merge(torch.cat([enlarged, self.skip(skip)], 1))


class DeFlow(PaperNetwork):
    """One encoder reads each frame, and the decoder reads them side by side, the oldest first."""

    config: DeFlowConfig

    def __init__(self, config: DeFlowConfig) -> None:
        super().__init__()
        self.config = config
        joined = config.frames * config.width
        self.point_encoder = MeanEncoder(config.width)
        self.encoder = nn.ModuleList()
        for level, units in enumerate(UNITS):
            inputs, outputs = config.width << level, config.width << level + 1
            further = (Unit(outputs, outputs, 1) for _ in range(units - 1))
            self.encoder.append(nn.Sequential(Unit(inputs, outputs, 2), *further))
        self.decoder = nn.ModuleList(UpStep(joined << level) for level in reversed(range(len(UNITS))))
        self.output = nn.Conv2d(joined, joined, 3, padding=1)
        self.offset_encoder = nn.Linear(3, joined)
        self.gru = Gru(2 * joined, joined)
        self.head = nn.Sequential(nn.Linear(3 * joined, joined // 2), nn.GELU(), nn.Linear(joined // 2, 3))
        self.classifier = semantic_head(config, 3 * joined)

    def forward(self, batch: Sequence[Clouds]) -> list[PointFlow]:
        """Estimate the flow of each sample's second cloud."""
        frames = self._frames(batch)
        images = [self._images(frame) for frame in frames]
        skips = [torch.cat(images, 1)]
        for level in self.encoder:
            images = [level(each) for each in images]
            skips.append(torch.cat(images, 1))
        inputs = skips[0]
        decoded = skips.pop()
        for step in self.decoder:
            decoded = step(decoded, skips.pop())
        return [self._read(*each) for each in zip(inputs, self.output(decoded), frames[-2], strict=True)]

    def _frames(self, batch: Sequence[Clouds]) -> list[list[CloudVoxels]]:
        """Return each frame of each sample, the oldest first. A voxel's `site` is its place in a flattened image."""
        count = self.config.frames
        columns, rows, _ = self.config.grid.shape
        clouds = self.every_cloud(batch)
        sites, found = self.voxelise(clouds, Placement((rows * columns,), np.array([1, columns, 0]), [0] * len(clouds)))
        places = sites.keys_on(found[0].site.device)
        return [[each._replace(site=places[each.site]) for each in found[age::count]] for age in reversed(range(count))]

    def _images(self, frame: Sequence[CloudVoxels]) -> Tensor:
        """Return one frame of each sample as (samples, width, y, x), zero at empty pillars."""
        columns, rows, _ = self.config.grid.shape
        cells = self.point_encoder.norm.weight.new_zeros(len(frame), rows * columns, self.config.width)
        for sample, voxels in enumerate(frame):
            cells[sample, voxels.site] = self.point_encoder(voxels)[1]
        return cells.view(-1, rows, columns, self.config.width).permute(0, 3, 1, 2)

    def _read(self, inputs: Tensor, outputs: Tensor, voxels: CloudVoxels) -> PointFlow:
        """Apply the heads to one sample's points."""
        pillars = voxels.site
        states = torch.cat([image.flatten(1).T.index_select(0, pillars).float() for image in (inputs, outputs)], 1)
        runs = in_runs(self, 4 * self.offset_encoder.out_features, voxels.voxel, voxels.features[:, 6:])
        return self.read_out(voxels.rows, (self._refined(states.index_select(0, rows), own) for rows, own in runs))

    def _refined(self, state: Tensor, offsets_m: Tensor) -> Tensor:
        offset = self.offset_encoder(offsets_m)
        for _ in range(self.config.gru_steps):
            state = self.gru(state, offset)
        return torch.cat([state, offset], 1)
