"""`UNet` for inference on the Numba back end. Tensors and general tables would cost half as much as its products."""

import numpy as np

from uniflow_core.common.arrays import Arrays, Float32, Int32
from uniflow_core.common.jit import serial, unsigned
from uniflow_core.models.lite.config import LiteConfig
from uniflow_core.ops.pillars import SIDE
from uniflow_core.ops.sparse.rectified import RectifiedConvolution


class DirectUNet:
    """Holds a copy of the weights."""

    def __init__(self, config: LiteConfig, arrays: Arrays) -> None:
        def copies(part: str, levels: int) -> list[RectifiedConvolution]:
            names = (f"unet.{part}.{level}" for level in range(levels))
            return [RectifiedConvolution(arrays[f"{name}.weight"], arrays[f"{name}.bias"]) for name in names]

        self._first, self._second = (copies(part, len(config.widths)) for part in ("first", "second"))
        self._down, self._up, self._merge = (copies(part, len(config.widths) - 1) for part in ("down", "up", "merge"))
        self._rows = np.full((SIDE + 2, SIDE + 2), -1, np.int32)
        """For each place, its cell's row. The kernels leave it as they found it, which is cheaper than filling it."""

    def __call__(self, features: Float32, coordinates: Int32, level: int = 0) -> Float32:
        """As `UNet.forward`, given the cells' places."""
        near = _neighbours(coordinates, self._rows)
        features = self._second[level](self._first[level](features, near), near, features)
        if level < len(self._down):
            coarse, down, up = _halve(coordinates, self._rows)
            features = self._up[level](self(self._down[level](features, down), coarse, level + 1), up, features)
            features = self._merge[level](features, near, features)
        return features


@serial
def _neighbours(coordinates: Int32, rows: Int32) -> Int32:
    """Return the rows of the nine cells around each."""
    near = np.empty((len(coordinates), 9), np.int32)
    for i in range(len(coordinates)):
        rows[coordinates[i, 0] + 1, coordinates[i, 1] + 1] = i
    for i in range(len(coordinates)):
        for k in range(9):
            near[i, k] = rows[unsigned(coordinates[i, 0] + k // 3), unsigned(coordinates[i, 1] + k % 3)]
    for i in range(len(coordinates)):
        rows[coordinates[i, 0] + 1, coordinates[i, 1] + 1] = -1
    return near


@serial
def _halve(coordinates: Int32, rows: Int32) -> tuple[Int32, Int32, Int32]:
    """Return the coarser cells, the rows of the four that each holds, and the inverse of that."""
    coarse, count = np.empty_like(coordinates), 0
    down, up = np.full((len(coordinates), 4), -1, np.int32), np.full((len(coordinates), 4), -1, np.int32)
    for i in range(len(coordinates)):
        x, y, k = coordinates[i, 0] >> 1, coordinates[i, 1] >> 1, 2 * (coordinates[i, 0] & 1) + (coordinates[i, 1] & 1)
        if rows[x, y] < 0:
            rows[x, y], coarse[count, 0], coarse[count, 1] = count, x, y
            count += 1
        down[rows[x, y], k], up[i, k] = i, rows[x, y]
    for i in range(count):
        rows[coarse[i, 0], coarse[i, 1]] = -1
    return coarse[:count], down[:count], up
