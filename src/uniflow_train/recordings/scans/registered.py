"""Scans that were saved in the world's frame, as SLAM systems and map-cleaning benchmarks do. No file says so."""

from collections.abc import Callable, Iterator

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.returns import is_return

_PAIRS = 4  # Of scans that are compared.
_TRAVEL_M, _LEVER_M = 2.0, 10.0  # Between a pair's poses. A turn counts by how far it moves a point at that range.
_CELL_M = 0.4
_UPRIGHT_M = 0.5
_CLEARLY = 1.3
_FEWEST_CELLS = 20
_FAR_M = 50.0  # From the origin, for a scan's middle.


def are_registered(read_xyz: Callable[[int], Float64], poses: Float64) -> bool:
    """Say whether scans line up as they are, and not once their (N, 4, 4) `world_from_lidar` have moved them.

    Those of a sensor that stood still line up either way. They are registered if they lie with it, far from the origin.
    """
    pairs = set(_pairs(poses))
    matches = np.zeros(2)
    for pair in pairs:
        saved = [_returns(read_xyz(index)) for index in pair]
        posed = [xyz @ poses[index, :3, :3].T + poses[index, :3, 3] for xyz, index in zip(saved, pair, strict=True)]
        matches += [len(np.intersect1d(_upright_cells(one), _upright_cells(other))) for one, other in (saved, posed)]
    if pairs:
        return bool(matches[0] > _CLEARLY * matches[1] + _FEWEST_CELLS)
    pose = poses[len(poses) // 2]
    if np.linalg.norm(pose[:3, 3]) < _FAR_M / 2 or not len(xyz := _returns(read_xyz(len(poses) // 2))):
        return False
    middle_m = np.median(xyz, axis=0)
    return bool(np.linalg.norm(middle_m) > max(_FAR_M, 2 * np.linalg.norm(middle_m - pose[:3, 3])))


def in_lidar_frame(xyz: Float64, world_from_lidar: Float64) -> Float32:
    """Undo a scan's registration. Missing returns stay as they are."""
    moved = xyz.copy()
    rows = is_return(xyz)
    moved[rows] = (moved[rows] - world_from_lidar[:3, 3]) @ world_from_lidar[:3, :3]
    with np.errstate(over="ignore", invalid="ignore"):
        return moved.astype(np.float32)


def _pairs(poses: Float64) -> Iterator[tuple[int, int]]:
    """Yield scans from all along the way, each with the nearest in time that was taken from elsewhere."""
    numbers = np.arange(len(poses))
    for first in np.linspace(0, len(poses) - 1, _PAIRS).astype(int).tolist():
        steps = (invert(poses[first]) @ poses - np.eye(4))[:, :3]
        travel_m = np.linalg.norm(steps[:, :, 3], axis=1) + _LEVER_M * np.linalg.norm(steps[:, :, 0], axis=1)
        if len(others := numbers[travel_m >= _TRAVEL_M]):
            yield first, int(others[abs(others - first).argmin()])


def _upright_cells(xyz: Float64) -> Array:
    """Return the places of walls, trunks and poles. The ground's rings travel with the sensor, and would mislead."""
    cells, rows = np.unique((xyz[:, :2] // _CELL_M) @ (1, 1j), return_inverse=True)
    low_m, high_m = np.full(len(cells), np.inf), np.full(len(cells), -np.inf)
    np.minimum.at(low_m, rows, xyz[:, 2])
    np.maximum.at(high_m, rows, xyz[:, 2])
    return np.asarray(cells[high_m - low_m > _UPRIGHT_M])


def _returns(xyz: Float64) -> Float64:
    return np.asarray(xyz[is_return(xyz)])
