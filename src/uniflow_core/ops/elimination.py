"""Gauss-Jordan elimination of three normal equations."""

from uniflow_core.common.arrays import Float64
from uniflow_core.common.jit import inline


@inline
def eliminate(equations: Float64) -> tuple[float, float, float]:
    """Make a positive definite (3, 4) system diagonal, and return its solution."""
    for a in range(3):
        for b in range(3):
            factor = equations[b, a] / equations[a, a] if b != a else 0.0
            for c in range(4):
                equations[b, c] -= factor * equations[a, c]
    return equations[0, 3] / equations[0, 0], equations[1, 3] / equations[1, 1], equations[2, 3] / equations[2, 2]
