"""Telling the scene's shapes from the scan's own.

A ring on a ceiling looks like a wall, and a column of points on a wall that the rays graze looks like a pole. Both
travel with the sensor, so in a corridor or a tunnel they would say that it stands. But a wall has points above each
other, and a pole does not have both nearer and further returns right beside it.
"""

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32
from uniflow_core.common.jit import inline, serial, single, unsigned

_BEARINGS = 512  # Each is 0.4 to 0.9 degrees wide, so the next column of any LiDAR lies within two.
_RINGS = 320  # Of range, each 2 to 3% wide: see `_cell`.
_NEXT_RINGS = 10  # The next column is sought up to this far off: a wall at 2 degrees to the rays needs as many.
_LAYER_M = 0.2  # A cell keeps one of 16 bits for each such layer of height, and these wrap round.


@inline
def _cell(x: float, y: float) -> tuple[int, int]:
    """Return a place's bearing and ring. A ratio stands in for the angle, and a float's bits for the logarithm."""
    side = y / (abs(x) + abs(y) + single(1e-6))
    quarters = single(1) + side if x >= single(0) else single(3) - side
    bits = np.float32(x * x + y * y + single(0.25)).view(np.int32)
    ring = min(int(bits >> 19) - 16 * 124, _RINGS - 1 - _NEXT_RINGS)
    return int(quarters * single(_BEARINGS / 4)) & _BEARINGS - 1, ring


@inline
def _layer_bit(z: float, above: int) -> int:
    return 1 << (int(z * single(1 / _LAYER_M) + single(4096)) + above & 15)


@serial
def read_pattern(probes: Float32, xyz: Float32) -> tuple[Bool, Bool]:
    """Mark those of a sweep's points that lie on something upright, and those whose rays graze a surface."""
    layers: Array = np.zeros((_BEARINGS, _RINGS), np.uint16)
    for i in range(len(xyz)):
        bearing, ring = _cell(xyz[i, 0], xyz[i, 1])
        layers[unsigned(bearing), unsigned(ring)] |= _layer_bit(xyz[i, 2], 0)
    is_upright, is_grazed = np.empty(len(probes), np.bool_), np.empty(len(probes), np.bool_)
    for p in range(len(probes)):
        bearing, ring = _cell(probes[p, 0], probes[p, 1])
        level = _layer_bit(probes[p, 2], -1) | _layer_bit(probes[p, 2], 0) | _layer_bit(probes[p, 2], 1)
        here = nearer = further = 0
        for beside in range(bearing - 2, bearing + 3):
            row = layers[beside & _BEARINGS - 1]
            here |= row[unsigned(ring)]
            for apart in range(2, _NEXT_RINGS + 1):
                nearer |= row[unsigned(ring - apart)]
                further |= row[unsigned(ring + apart)]
        is_upright[p] = here & ~level != 0
        is_grazed[p] = nearer != 0 and further != 0
    return is_upright, is_grazed
