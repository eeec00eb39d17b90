"""An occupancy grid, as the YAML file and the image that Nav2's map server loads."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from PIL import Image

from uniflow_core.common.arrays import Float64, UInt8
from uniflow_core.common.errors import UniflowError, brief
from uniflow_train.results.mapping.free_space import FreeSpace

SUFFIXES = (".yaml", ".yml")
OCCUPIED, UNKNOWN, FREE = 0, 205, 254
"""The greys that ROS's map savers write."""

_THRESHOLDS = {"occupied_thresh": 0.65, "free_thresh": 0.196}  # At Nav2's own 0.25, the grey 205 would load as free.
# A ray in a scanner's plane cannot pass an obstacle, though it may graze a cell that holds a part of one.
_PLANAR_HIT_SHARE = 0.1
# A 3D LiDAR's rays often pass over or under one. Its hits count if they are not rare, or are too many for strays.
_SURE_HITS = 3


class Grid(NamedTuple):
    """Its greys are indexed by x and then by y."""

    greys: UInt8
    corner_m: Float64
    cell_m: float

    def summary(self) -> str:
        """Say how large it is, and what it holds."""
        occupied, free = (np.count_nonzero(self.greys == grey) for grey in (OCCUPIED, FREE))
        size = " x ".join(f"{cells:,}" for cells in self.greys.shape)
        return f"{size} cells of {self.cell_m:g} m ({occupied:,} occupied, {free:,} free)"


def make_grid(space: FreeSpace, obstacles_m: Float64, is_planar: bool) -> Grid:
    """Join the free space and the static map's obstacles. The grid is cut to what is known."""
    greys = np.where(space.passes > 0, np.uint8(FREE), np.uint8(UNKNOWN))
    cells = np.floor(obstacles_m[:, :2] / space.cell_m).astype(np.int64) - space.corner
    x, y = np.clip(cells, 0, np.array(greys.shape) - 1).T
    hits = space.hits[x, y]
    is_solid = (hits >= _PLANAR_HIT_SHARE * space.passes[x, y]) | ((hits >= _SURE_HITS) & (not is_planar))
    greys[x[is_solid], y[is_solid]] = OCCUPIED
    along_x, along_y = (np.flatnonzero((greys != UNKNOWN).any(axis)) for axis in (1, 0))
    corner_m = (space.corner + (along_x[0], along_y[0])) * space.cell_m
    return Grid(greys[along_x[0] : along_x[-1] + 1, along_y[0] : along_y[-1] + 1], corner_m, space.cell_m)


def write_grid(path: Path, image: Path, grid: Grid) -> None:
    """Write the two files, which are meant for one folder. The image's top row has the greatest y."""
    Image.fromarray(grid.greys.T[::-1]).save(image, "PPM")
    origin = [*grid.corner_m.round(6).tolist(), 0.0]
    fields = {"image": image.name, "mode": "trinary", "resolution": grid.cell_m, "origin": origin, "negate": 0}
    text = yaml.safe_dump(fields | _THRESHOLDS, sort_keys=False, default_flow_style=None, allow_unicode=True)
    path.write_text(text, encoding="utf-8")


def read_grid(path: Path) -> Grid:
    """Read a map as the map server does in its trinary mode."""
    try:
        fields = yaml.safe_load(path.read_bytes())
        with Image.open(path.parent / fields["image"]) as image:
            lightness = np.asarray(image.convert("L"))[::-1].T
        occupancy = np.arange(256) / 255 if fields["negate"] else 1 - np.arange(256) / 255
        is_known = [occupancy > float(fields["occupied_thresh"]), occupancy < float(fields["free_thresh"])]
        greys = np.select(is_known, [OCCUPIED, FREE], UNKNOWN).astype(np.uint8)[lightness]
        x, y, yaw = map(float, fields["origin"])
        if yaw or not 0 < float(fields["resolution"]) < np.inf or not np.isfinite([x, y]).all():
            raise ValueError("its origin is turned, or its origin or resolution is impossible")
        return Grid(greys, np.array([x, y]), float(fields["resolution"]))
    except (yaml.YAMLError, LookupError, TypeError, ValueError, Image.DecompressionBombError) as error:
        raise UniflowError(f"{path} is no occupancy grid ({brief(error)}): give one that `map` wrote") from None
