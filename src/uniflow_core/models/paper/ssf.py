"""SSF (Khoche et al., 2025): a sparse U-Net over the pillars of two frames.

Its grid is one cell tall, so this is the two-dimensional network that the published three-dimensional one equals.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor, nn
from torch.nn.functional import pad

from uniflow_core.models.paper.common import (
    Clouds,
    PaperConfig,
    PaperNetwork,
    PointFlow,
    in_runs,
    linear_norm,
    semantic_head,
)
from uniflow_core.ops.sparse.conv import Norm, SparseConv
from uniflow_core.ops.sparse.tables import Table, key_strides
from uniflow_core.ops.sparse.voxel_batch import CloudVoxels, Placement
from uniflow_core.ops.sparse.voxels import POINT_FEATURES, Grid

_EPS = 1e-3
_LEVELS = ((128, 1), (128, 2), (128, 2), (128, 3), (256, 3), (256, 3))  # Width, and encoder units.
_NEAR = (3, 3)  # Over y and x.


class SsfConfig(PaperConfig):
    """The released geometry by default."""

    coarsest_cell: ClassVar[int] = 32

    grid: Grid = Grid(voxel_m=(0.2, 0.2, 6), lower_m=(-51.2, -51.2, -3), upper_m=(51.2, 51.2, 3))
    frames: int = Field(2, ge=2, le=2)
    offsets_by_pillar_rank: bool = False
    """The published network's quirk: a point in the r-th pillar is given the r-th point's offset, not its own."""

    @field_validator("grid")
    @classmethod
    def _one_cell_tall(cls, grid: Grid) -> Grid:
        if grid.shape[2] != 1:
            raise ValueError("SSF's grid must be one cell tall")
        return grid


def _unit(inputs: int, outputs: int) -> SparseConv:
    return SparseConv(inputs, outputs, 9, bias=False, norm_eps=_EPS)


class PillarEncoder(nn.Module):
    """Two point layers, each followed by the maximum over the pillar."""

    def __init__(self) -> None:
        super().__init__()
        self.linears = nn.ModuleList(nn.Linear(inputs, 32, bias=False) for inputs in (POINT_FEATURES, 64))
        self.norms = nn.ModuleList(Norm(32, _EPS) for _ in range(2))

    def forward(self, features: Tensor, pillar: Tensor, count: int) -> Tensor:
        """Return (count, 32) features, zero for pillars without points."""

        def layer(index: int, rows: Tensor, inputs: Tensor, maxima: Tensor) -> Tensor:
            points = torch.relu_(linear_norm(inputs, self.linears[index], self.norms[index]))  # type: ignore[arg-type]
            maxima.scatter_reduce_(0, rows[:, None].expand(-1, 32), points.float(), "amax")
            return points

        first, second = features.new_zeros(count, 32), features.new_zeros(count, 32)
        runs = [(rows, layer(0, rows, own, first)) for rows, own in in_runs(self, 32, pillar, features)]
        for rows, points in runs:
            layer(1, rows, torch.cat([points, first.index_select(0, rows)], 1), second)
        return second


class Level(nn.Module):
    """One resolution, on the way down and on the way up."""

    def __init__(self, inputs: int, width: int, units: int, outputs: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(_unit(width if i else inputs, width) for i in range(units))
        self.lateral = nn.ModuleList(_unit(width, width) for _ in range(2))
        self.merge, self.up = _unit(2 * width, width), _unit(width, outputs)

    def encode(self, features: Tensor, down: Table, near: Table) -> Tensor:
        """Come from the finer level."""
        for index, unit in enumerate(self.encoder):
            features = unit(features, near if index else down)
        return features

    def decode(self, coarse: Tensor, encoded: Tensor, near: Table, up: Table) -> Tensor:
        """Go back to the finer level."""
        both = (coarse, self.lateral[1](self.lateral[0](encoded, near), near, encoded))
        paired = torch.cat([part[:, 0::2] + part[:, 1::2] for part in both], 1)
        return self.up(paired.add_(self.merge(both, near)), up)


class Ssf(PaperNetwork):
    """Both frames' pillar features lie side by side on the union of their pillars."""

    config: SsfConfig

    def __init__(self, config: SsfConfig) -> None:
        super().__init__()
        self.config = config
        self.point_encoder = PillarEncoder()
        self.stem = _unit(64, 64)
        finer = [64, *(width for width, _ in _LEVELS)]
        self.levels = nn.ModuleList(
            Level(a, w, units, max(a, 128)) for a, (w, units) in zip(finer, _LEVELS, strict=False)
        )
        self.offset_encoder = nn.Linear(3, 64)
        self.head = nn.Sequential(nn.Linear(256, 32), nn.GELU(), nn.Linear(32, 3))
        self.classifier = semantic_head(config, 256)

    def forward(self, batch: Sequence[Clouds]) -> list[PointFlow]:
        """Estimate the flow of each sample's second cloud."""
        grid = self.config.grid
        count = len(batch)
        shape = grid.shape[1::-1]
        strides = key_strides(shape)
        origins = [sample * int(strides[0]) for sample in range(count)]
        placement = Placement(shape, np.array([strides[2], strides[1], 0]), 2 * origins)
        sites, clouds = self.voxelise([sample[age] for age in (1, 0) for sample in batch], placement)
        pillars = [each.site.take(each.voxel) for each in clouds]
        sides = []
        for part in (slice(count), slice(count, None)):
            points = torch.cat([each.features for each in clouds[part]])
            sides.append(self.point_encoder(points, torch.cat(pillars[part]), len(sites)))
        inputs = torch.cat(sides, 1)
        near = sites.submanifold(_NEAR)
        outputs = self._level(self.stem(inputs, near), near, near, 0)
        features = torch.cat([inputs, outputs.to(inputs.dtype)], 1)
        firsts = [(sites.keys_on(features.device) < origin).sum() for origin in origins]
        return [self._read(features, *each) for each in zip(clouds, pillars, firsts, strict=False)]

    def _level(self, features: Tensor, down: Table, near: Table, index: int) -> Tensor:
        level = self.levels[index]
        assert isinstance(level, Level)
        coarse = encoded = level.encode(features, down, near)
        if index + 1 < len(self.levels):
            further = near.source.strided(_NEAR, (2, 2), (1, 1))
            coarse = self._level(encoded, further, further.target.submanifold(_NEAR), index + 1)
        return level.decode(coarse, encoded, near, down.inverse() if index else near)

    def _read(self, features: Tensor, voxels: CloudVoxels, pillar: Tensor, first_pillar: Tensor) -> PointFlow:
        """Apply the heads to one sample, once per pillar if the quirk makes a pillar's points all alike."""
        offsets = voxels.features[:, 6:]
        is_by_pillar = self.config.offsets_by_pillar_rank
        if is_by_pillar:
            pillar = voxels.site
            offsets = pad(offsets, (0, 0, 0, 1)).index_select(0, (pillar - first_pillar).clamp(max=len(offsets)))
        runs = in_runs(self, 256, pillar, offsets)
        joined = (torch.cat([features.index_select(0, rows), self.offset_encoder(own)], 1) for rows, own in runs)
        rows, flow_m, logits = self.read_out(voxels.rows, joined)
        if is_by_pillar:
            flow_m = flow_m.index_select(0, voxels.voxel)
            logits = None if logits is None else logits.index_select(0, voxels.voxel)
        return PointFlow(rows, flow_m, logits)
