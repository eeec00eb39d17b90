"""paths.png: the paths by class, over the static scene, with the counting lines."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from PIL import Image

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.errors import printable
from uniflow_core.common.types import CLASS_NAMES
from uniflow_core.ops.voxel_hash import number_voxels
from uniflow_train.results.plan import draw_scene, plan_axes
from uniflow_train.results.track_summary import class_of
from uniflow_train.results.tracks.lines import DIRECTIONS, Line

# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = dict(zip(CLASS_NAMES.values(), ("#0072b2", "#cc79a7", "#d55e00", "#009e73", "#e69f00"), strict=True))
_FINEST_M = 0.025
_MOST_VOXELS = 300_000  # About one for each cell of the picture.
_SCENE_SHARE = 0.8  # The picture shows all the paths, and this much of the scene along each axis.


class Backdrop:
    """One point for each voxel of the static scene. The voxels grow as needed, so that memory does not."""

    def __init__(self) -> None:
        self._voxel_m = _FINEST_M
        self._origin_m: Float64 | None = None
        self._xyz = np.empty((0, 3), np.float32)
        self._paths_m = np.empty((0, 2))
        """The bounds of the paths, and of the sensor's own."""

    def add_points(self, xyz: Float64) -> None:
        """Take static points in the odometry's frame."""
        if not len(xyz):
            return
        self._origin_m = xyz[0].copy() if self._origin_m is None else self._origin_m
        self._xyz = np.vstack([self._xyz, (xyz - self._origin_m).astype(np.float32)])
        while len(kept := number_voxels(self._xyz, self._voxel_m)[0]) > _MOST_VOXELS:
            self._voxel_m *= 2**0.5
        self._xyz = self._xyz[kept]

    def add_places(self, xyz: Float64) -> None:
        """Take places that the picture must show."""
        places_m = np.vstack([self._paths_m, xyz[:, :2]])
        self._paths_m = np.array([places_m.min(0), places_m.max(0)])

    def axes(self, lines: Sequence[Line], title: str) -> Axes:
        """Draw the scene into a new figure."""
        xyz = self._xyz + (0 if self._origin_m is None else self._origin_m)
        shown_m = [*self._paths_m, *((end.real, end.imag) for line in lines for end in (line.start_m, line.end_m))]
        if len(xyz):
            shown_m += [*np.quantile(xyz[:, :2], (0.5 - _SCENE_SHARE / 2, 0.5 + _SCENE_SHARE / 2), axis=0)]
        axes = plan_axes(np.array([np.min(shown_m, 0), np.max(shown_m, 0)]), title)
        draw_scene(axes, xyz)
        return axes


def draw_paths(
    path: Path, backdrop: Backdrop, tracks: Iterable[Array], classes: Mapping[str, int], lines: Sequence[Line]
) -> None:
    """Paint each track's records of `SIGHTING` straight onto the canvas, so that the figure holds none of them."""
    axes = backdrop.axes(lines, "Paths in the odometry's frame. A dot marks where each one ends")
    axes.figure.canvas.draw()
    (pen,) = axes.plot([], [], linewidth=1.3, alpha=0.8, marker="o", markersize=3.5, markevery=[-1])
    for track in tracks:
        pen.set(data=track["odom_m"][:, :2].T, color=_COLOURS[CLASS_NAMES[class_of(track["object"])]])
        axes.draw_artist(pen)
    for artist in [*(each for line in lines for each in _line_artists(axes, line)), *_legend(axes, classes, lines)]:
        axes.draw_artist(artist)
    pixels = np.asarray(axes.figure.canvas.buffer_rgba())  # type: ignore[attr-defined]
    Image.fromarray(pixels).convert("RGB").save(path)


def _line_artists(axes: Axes, line: Line) -> list[Artist]:
    start, middle, end = ((each.real, each.imag) for each in np.linspace(line.start_m, line.end_m, 3))
    right = (line.end_m - line.start_m) / abs(line.end_m - line.start_m) * -1j
    arrow = {"arrowstyle": "<|-", "color": "black", "shrinkA": 0, "shrinkB": 0}
    plate = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    return [
        *axes.plot(*zip(start, end, strict=True), color="black", linewidth=2),
        axes.annotate("", middle, (20 * right.real, 20 * right.imag), textcoords="offset points", arrowprops=arrow),
        axes.annotate(
            printable(line.name), end, (0, 6), textcoords="offset points", ha="center", bbox=plate, parse_math=False
        ),
    ]


def _legend(axes: Axes, classes: Mapping[str, int], lines: Sequence[Line]) -> list[Artist]:
    entries = [
        Line2D([], [], color=colour, label=f"{name} ({classes[name]:,})")
        for name, colour in _COLOURS.items()
        if name in classes
    ]
    if lines:
        entries.append(Line2D([], [], color="black", marker=">", linewidth=1, label=DIRECTIONS[0]))
    return [axes.legend(handles=entries, loc="upper right")] if entries else []
