"""Gauss-Jordan elimination of three normal equations, for use inside kernels."""

from uniflow_core.common.arrays import Float64
from uniflow_core.common.jit import inline


@inline
def eliminate(equations: Float64) -> None:
    """Make a positive definite (3, 4) system diagonal."""
    for a in range(3):
        for b in range(3):
            factor = equations[b, a] / equations[a, a] if b != a else 0.0
            for c in range(4):
                equations[b, c] -= factor * equations[a, c]
