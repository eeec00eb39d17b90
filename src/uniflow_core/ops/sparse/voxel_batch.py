"""Several clouds' voxels on one set of sites: by Numba on a CPU, and by tensor operations on a GPU."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uniflow_core.common.arrays import Array, Float32
from uniflow_core.ops.sparse.device_tables import DeviceSites
from uniflow_core.ops.sparse.tables import Shape, Sites
from uniflow_core.ops.sparse.voxels import Grid, voxelise
from uniflow_core.ops.transfer import constant, upload


class CloudVoxels(NamedTuple):
    """The n points of a cloud that lie in the grid, and the V voxels that they occupy, in no particular order."""

    rows: Tensor
    """(n,) ascending rows of the cloud."""
    voxel: Tensor
    """(n,) rows among the V."""
    features: Tensor
    """(n, 9), as in `Voxels`."""
    counts: Tensor
    """(V, 1): how many points each holds."""
    site: Tensor
    """(V,) rows of the sites."""


class Placement(NamedTuple):
    """Where clouds' voxels lie among sites. A voxel's key is `cell @ cell_strides`, plus its cloud's origin."""

    shape: Shape
    """Of the sites' grid."""
    cell_strides: Array
    origins: Sequence[int]


def voxelise_batch(
    clouds: Sequence[Float32], grid: Grid, placement: Placement, device: torch.device
) -> tuple[Sites, list[CloudVoxels]]:
    """Return the sites that any of some (N, 3) clouds occupies, and each cloud's voxels."""
    if device.type == "cpu":
        return voxelise_on_host(clouds, grid, placement)
    return voxelise_on_device(clouds, grid, placement, device)


def voxelise_on_host(clouds: Sequence[Float32], grid: Grid, placement: Placement) -> tuple[Sites, list[CloudVoxels]]:
    """Take the clouds one by one."""
    found = [voxelise(xyz, grid) for xyz in clouds]
    keys = [each.cells @ placement.cell_strides + origin for each, origin in zip(found, placement.origins, strict=True)]
    sites, rows = Sites.union(keys, placement.shape)
    arrays = (
        (each.rows, each.voxel, each.features, np.bincount(each.voxel).astype(np.float32)[:, None], own)
        for each, own in zip(found, rows, strict=True)
    )
    return sites, [CloudVoxels(*map(torch.from_numpy, each)) for each in arrays]


def voxelise_on_device(
    clouds: Sequence[Float32], grid: Grid, placement: Placement, device: torch.device
) -> tuple[Sites, list[CloudVoxels]]:
    """Take all the clouds at once, in one upload. Only counts come back."""
    cell_strides = placement.cell_strides.tolist()
    span = sum(size * stride for size, stride in zip(grid.shape, cell_strides, strict=True))  # Above any cell's key.
    bounds = np.cumsum([0, *map(len, clouds)]), np.arange(len(clouds) + 1) * span
    xyz, firsts, first_keys, origins = upload([clouds, [bounds[0]], [bounds[1]], [np.array(placement.origins)]], device)
    lower_m, voxel_m = (constant(each, device, torch.float32) for each in (grid.lower_m, grid.voxel_m))
    places = (xyz - lower_m) / voxel_m
    rows = ((places >= 0) & (places < constant(grid.shape, device))).all(1).nonzero()[:, 0]
    xyz = xyz[rows]
    cells = places[rows].long()
    cloud = torch.searchsorted(firsts[1:], rows, right=True)

    own_keys = (cells * constant(tuple(cell_strides), device)).sum(1) + cloud * span
    own_keys, voxel, counts = torch.unique(own_keys, return_inverse=True, return_counts=True)
    sums = xyz.new_zeros(len(counts), 3, dtype=torch.float64).index_add_(0, voxel, xyz.double())
    means, centres = (sums / counts[:, None]).float(), lower_m + (cells + 0.5) * voxel_m
    features = torch.cat([xyz, xyz - means[voxel], xyz - centres], 1)
    keys, site = torch.unique(own_keys % span + origins[own_keys // span], return_inverse=True)

    first_points, first_voxels = torch.searchsorted(rows, firsts), torch.searchsorted(own_keys, first_keys)
    points, voxels = torch.stack([first_points, first_voxels]).diff().tolist()
    by_point = (each.split(points) for each in (rows - firsts[cloud], voxel - first_voxels[cloud], features))
    by_voxel = (each.split(voxels) for each in (counts.float()[:, None], site))
    return DeviceSites(keys, placement.shape), [CloudVoxels(*each) for each in zip(*by_point, *by_voxel, strict=True)]
