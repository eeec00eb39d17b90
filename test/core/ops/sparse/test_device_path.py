"""The voxels and tables that a GPU makes, against Numba's. The same code runs on CPU tensors."""

import numpy as np
import pytest
import torch

from uniflow_core.ops.sparse.device_tables import DeviceSites
from uniflow_core.ops.sparse.tables import Sites, key_strides
from uniflow_core.ops.sparse.voxel_batch import Placement, voxelise_on_device, voxelise_on_host
from uniflow_core.ops.sparse.voxels import Grid
from uniflow_core.ops.transfer import download, upload

GRID = Grid(voxel_m=(0.15, 0.2, 0.3), lower_m=(-3, -2, -1.5), upper_m=(3, 2.6, 1.2))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """A tensor that is made without naming its device lands on `meta`, and fails as it would beside a GPU's."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    with torch.device("meta"):
        yield torch.device(request.param)


def assert_same_table(found, expected, device):
    assert (found.kind, found.target.shape) == (expected.kind, expected.target.shape)
    np.testing.assert_array_equal(found.target.keys, expected.target.keys)
    np.testing.assert_array_equal(found.reads, expected.reads)
    np.testing.assert_array_equal(found.feeds, expected.feeds)
    for backwards in (False, True):
        rows = found.by_offset(backwards, device)
        assert rows.is_contiguous()
        torch.testing.assert_close(rows, expected.by_offset(backwards, device))


@pytest.mark.parametrize("dimensions", [2, 3, 4])
@pytest.mark.parametrize("fill", [0, 0.003, 0.3, 1])
def test_every_kind_of_table_equals_numbas(device, dimensions, fill):
    for seed in range(12):
        rng = np.random.default_rng([seed, dimensions])
        shape = tuple(rng.integers(3, (0, 0, 24, 9, 6)[dimensions], dimensions).tolist())
        keys = np.argwhere(rng.random((3, *shape)) < fill) @ key_strides(shape)
        both = DeviceSites(torch.from_numpy(keys).to(device), shape), Sites(keys, shape)
        kernel = tuple(rng.choice((1, 3, 3, 5), dimensions).tolist())
        choices = np.array([(2, 2, 0), (3, 2, 1), (3, 2, 0), (2, 3, 0), (1, 1, 0), (3, 1, 1)])
        geometry = [*map(tuple, choices[rng.integers(len(choices), size=dimensions)].T.tolist())]
        down = [sites.strided(*geometry) for sites in both]
        assert_same_table(*(sites.submanifold(kernel) for sites in both), device)
        assert_same_table(*(sites.submanifold((1,) * dimensions) for sites in both), device)
        assert_same_table(*down, device)
        assert_same_table(*(table.inverse() for table in down), device)
        assert_same_table(*(table.target.submanifold(kernel) for table in down), device)


@pytest.mark.parametrize("sizes", [(3000, 0, 1, 2000), (0, 0, 0, 0), (0, 50, 50, 0)])
@pytest.mark.parametrize("has_time", [False, True])
def test_voxels_equal_numbas_also_on_faces_and_outside(device, sizes, has_time):
    rng = np.random.default_rng(0)
    clouds = [rng.normal(0, 1.3, (size, 3)).astype(np.float32) for size in sizes]
    for cloud in clouds:
        cloud[1::3] = np.round(cloud[1::3] / GRID.voxel_m) * GRID.voxel_m
        cloud[2::50, 0], cloud[5::50, 1], cloud[8::50, 2] = np.nan, -np.inf, 3e38
    shape = (*GRID.shape, 2) if has_time else GRID.shape
    strides = key_strides(shape)
    placement = Placement(shape, strides[1:4], [i // 2 * strides[0] + i % 2 * has_time for i in range(4)])
    sites, found = voxelise_on_device(clouds, GRID, placement, device)
    expected_sites, expected = voxelise_on_host(clouds, GRID, placement)
    np.testing.assert_array_equal(sites.keys, expected_sites.keys)
    for ours, numbas in zip(found, expected, strict=True):
        by_point = [(v.rows, v.site[v.voxel], v.counts[v.voxel], v.features) for v in (ours, numbas)]
        assert ours.site.shape == numbas.site.shape
        torch.testing.assert_close(*by_point, atol=3e-7, rtol=0, check_device=False)


def test_arrays_of_any_type_and_size_travel_together(device):
    rng = np.random.default_rng(0)
    kinds = ((bool, (3,)), (np.float32, (2, 3)), (np.uint8, ()), (np.int64, (0,)), (np.int32, ()))
    columns = [[(9 * rng.random((2, n, *rest))).astype(kind) for n in (5, 0, 2)] for kind, rest in kinds]
    for column, tensor in zip(columns, upload(columns, device, axis=1), strict=True):
        np.testing.assert_array_equal(download(tensor), np.concatenate(column, 1), strict=True)
