"""A map or any other single file of points, for `view` and `info`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from uniflow_core.common.arrays import Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.preprocess.returns import is_return
from uniflow_train.recordings.bag_files import METADATA
from uniflow_train.recordings.folders import read_scan, xyz_of
from uniflow_train.results.mapping import occupancy_grid
from uniflow_train.results.plan import draw_scene, plan_axes

_STRAY_SHARE = 0.002  # Of the points, at each end of each axis, which need not be in the picture.


def is_point_file(path: Path) -> bool:
    """Say whether a path names a PCD or PLY file."""
    return path.suffix.lower() in (".pcd", ".ply") and not path.is_dir()


def is_grid_file(path: Path) -> bool:
    """Say whether a path names an occupancy grid."""
    return path.suffix.lower() in occupancy_grid.SUFFIXES and path.name != METADATA and not path.is_dir()


def read_points(path: Path, warn: Callable[[str], None]) -> tuple[list[str], Float64]:
    """Return the names of a PCD or PLY file's fields, and its points without the missing returns."""
    if not path.exists():
        raise UniflowError(f"{path} does not exist: check the path")
    try:
        columns = read_scan(path, warn)[0]
    except UniflowError as error:
        raise UniflowError(f"in {path} {error}") from None
    xyz = xyz_of(columns)
    return list(columns), xyz[is_return(xyz)]


def describe_map(path: Path, warn: Callable[[str], None]) -> list[tuple[str, object]]:
    """Return labelled facts about a file of points or a grid."""
    if is_grid_file(path):
        grid = occupancy_grid.read_grid(path)
        rows: list[tuple[str, object]] = [("grid", grid.summary())]
        places_m = _corners_m(grid)
    else:
        fields, places_m = read_points(path, warn)
        rows = [("points", f"{len(places_m):,}"), ("fields", " ".join(fields))]
    spans = zip("xyz", places_m.T if len(places_m) else (), strict=False)
    return rows + [(axis, f"{values.min():.2f} to {values.max():.2f} m") for axis, values in spans]


def draw_map(path: Path, range_m: float | None, warn: Callable[[str], None]) -> Axes:
    """Draw a file of points or a grid from above: all of it, or `range_m` to each side of its middle."""
    if is_grid_file(path):
        grid = occupancy_grid.read_grid(path)
        axes = plan_axes(_narrowed(_corners_m(grid), range_m), f"{path.name}: {grid.summary()}")
        axes.set_facecolor(str(occupancy_grid.UNKNOWN / 255))
        (left, bottom), (right, top) = _corners_m(grid)
        extent = (left, right, bottom, top)
        axes.imshow(grid.greys.T, "gray", vmin=0, vmax=255, origin="lower", extent=extent, aspect="auto")
        return axes
    _, xyz = read_points(path, warn)
    if not len(xyz):
        raise UniflowError(f"{path} has no points to draw: give another file")
    bounds_m = np.quantile(xyz[:, :2], (_STRAY_SHARE, 1 - _STRAY_SHARE), axis=0)
    axes = plan_axes(_narrowed(bounds_m, range_m), f"{path.name}: {len(xyz):,} points")
    draw_scene(axes, xyz)
    return axes


def _corners_m(grid: occupancy_grid.Grid) -> Float64:
    return np.array([grid.corner_m, grid.corner_m + np.multiply(grid.greys.shape, grid.cell_m)])


def _narrowed(bounds_m: Float64, range_m: float | None) -> Float64:
    return bounds_m if range_m is None else np.asarray(bounds_m.mean(0) + np.outer((-1, 1), (range_m, 0)))
