"""A scene from above, with axes in metres: the ground is light, and what stands on it is dark."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.errors import printable

_FIGURE_INCHES, _DPI = (12, 9), 100
_AXES = (0.07, 0.07, 0.91, 0.88)  # Left, bottom, width and height, as shares of the figure.
_ASPECT = _FIGURE_INCHES[0] * _AXES[2] / (_FIGURE_INCHES[1] * _AXES[3])
_CELLS_ACROSS = 540  # Two pixels each.
_MARGIN = 1.08
_LEAST_HALF_M = 1.0
_LAYER_M = 0.25  # A cell is the darker, the more layers of this height hold a point.
_BLACK_LAYERS = 8


def plan_axes(bounds_m: Float64, title: str) -> Axes:
    """Return a new figure's axes, which show at least the (2, 2) least and greatest x and y."""
    figure = Figure(_FIGURE_INCHES, _DPI)
    FigureCanvasAgg(figure)
    axes = figure.add_axes(_AXES)
    half_width_m = _MARGIN * max(*(np.ptp(bounds_m, axis=0) / 2 * (1, _ASPECT)), _LEAST_HALF_M)
    x_limits, y_limits = (bounds_m.mean(0) + np.outer((-1, 1), (half_width_m, half_width_m / _ASPECT))).T
    axes.set(xlim=x_limits, ylim=y_limits, xlabel="x (m)", ylabel="y (m)", autoscale_on=False)
    axes.set_title(printable(title), parse_math=False)
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.locator_params(nbins=14, steps=[1, 2, 5, 10])
    axes.grid(color="#4070a0", alpha=0.2, linewidth=0.6)
    return axes


def draw_scene(axes: Axes, xyz: Array) -> None:
    """Draw (N, 3) finite points."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    cell_m = (right - left) / _CELLS_ACROSS
    corner_m = np.floor(np.array([left, bottom]) / cell_m) * cell_m
    shape = np.ceil(((right, top) - corner_m) / cell_m).astype(int)
    xyz = xyz[((xyz[:, :2] >= corner_m) & (xyz[:, :2] < (right, top))).all(1)]

    cells = np.ravel_multi_index(((xyz[:, :2] - corner_m) // cell_m).astype(int).T, shape, mode="clip")
    layered = np.unique(cells + 1j * np.floor(xyz[:, 2] / _LAYER_M))
    layers = np.bincount(layered.real.astype(int), minlength=shape.prod()).reshape(shape)
    # A planar scan has one layer, which is then the darkest.
    darkness = np.minimum((layers + (layers > 0)) / (1 + np.clip(layers.max(), 1, _BLACK_LAYERS)), 1)
    right, top = corner_m + shape * cell_m
    extent = (corner_m[0], right, corner_m[1], top)
    axes.imshow(darkness.T, "Greys", vmin=0, vmax=1.25, origin="lower", extent=extent, aspect="auto")
