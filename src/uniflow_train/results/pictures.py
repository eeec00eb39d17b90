"""Bird's-eye pictures of flow and tracks, with a colour key."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from PIL import Image

from uniflow_core.common.arrays import Array, Float32, Float64, UInt8
from uniflow_core.common.errors import printable
from uniflow_core.common.types import CLASS_NAMES, OBJECT, Flow, PointClass, State
from uniflow_core.io.flow_fields import FULL_COLOUR_M_S, colours
from uniflow_core.ops.se3 import make_pose
from uniflow_core.preprocess.returns import is_return
from uniflow_core.tracking.detections import cluster
from uniflow_core.tracking.objects import CENTRE, ORIENTATION, SIZE, VELOCITY, vectors

BACKGROUND = (16, 18, 22)
ARROW_S = 0.5
"""An arrow shows this much of a track's travel."""

_WIDTH = 1200
_HEIGHT = 800
_DPI = 100
_INK, _FAINT_INK = "#e8e8e8", "#606060"
_SHOWN_SHARE = 0.93  # Of the points. The others are far and sparse, or were seen through a window.
_MARGIN = 1.15
_LEAST_RANGE_M = 2.0
_MAX_TRACKS = 60
_MAX_LABELS = 14
_CORNERS = np.array([(1, 1, 0), (1, -1, 0), (-1, -1, 0), (-1, 1, 0), (1, 1, 0)]) / 2


class Shot(NamedTuple):
    """One sweep to draw."""

    title: str
    xyz: Float32
    flow: Flow


def fitting_range_m(shot: Shot) -> float:
    """Return the half width at which a picture shows nearly all of a sweep's points."""
    xyz = shot.xyz[is_return(shot.xyz)]
    needed_m = np.maximum(abs(xyz[:, 0]), abs(xyz[:, 1]) * _WIDTH / _HEIGHT)
    return max(_MARGIN * float(np.quantile(needed_m, _SHOWN_SHARE)) if len(xyz) else 0, _LEAST_RANGE_M)


def draw(shot: Shot, range_m: float) -> Image.Image:
    """Draw a sweep from above, in its own axes, out to `range_m` along x."""
    figure = Figure((_WIDTH / _DPI, _HEIGHT / _DPI), _DPI)
    canvas = FigureCanvasAgg(figure)
    axes = figure.add_axes((0, 0, 1, 1))
    half_m = range_m * _HEIGHT / _WIDTH
    axes.imshow(_raster(shot, range_m), extent=(-range_m, range_m, -half_m, half_m), interpolation="nearest")
    axes.set_autoscale_on(False)
    axes.set_axis_off()
    axes.plot(0, 0, "+", color=_INK, markersize=10)
    _draw_tracks(axes, tracks_of(shot), range_m, half_m)
    plate = {"facecolor": np.divide(BACKGROUND, 255), "edgecolor": "none"}
    figure.text(0.012, 0.968, printable(shot.title), color=_INK, size=11, parse_math=False, bbox=plate)
    _draw_key(figure.add_axes((0, 0, 0.3, 0.21), facecolor=plate["facecolor"], xticks=[], yticks=[]))
    bar_m = 10 ** np.floor(np.log10(range_m / 2))
    right, low = 0.96 * range_m, -0.95 * half_m
    axes.plot((right - bar_m, right), (low, low), color=_INK)
    axes.text(right - bar_m / 2, low + 0.03 * half_m, f"{bar_m:g} m", color=_INK, size=9, ha="center", bbox=plate)
    canvas.draw()  # type: ignore[no-untyped-call]
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]


def _raster(shot: Shot, range_m: float) -> UInt8:
    """Paint the points, movers last and larger."""
    image = np.full((_HEIGHT, _WIDTH, 3), BACKGROUND, np.uint8)
    with np.errstate(over="ignore"):
        place = shot.xyz[:, 1::-1] * (-1, 1) * (_WIDTH / 2 / range_m) + (_HEIGHT / 2, _WIDTH / 2)
    inside = ((place >= 1) & (place < (_HEIGHT - 1, _WIDTH - 1))).all(axis=1)
    rgb = colours(shot.flow.velocities, shot.flow.states)
    for state, offsets in (
        (State.GROUND, [0]),
        (State.NOT_ESTIMATED, [0]),
        (State.STATIC, [0]),
        (State.MOVING, [-1, 0, 1]),
    ):
        chosen = inside & (shot.flow.states == state.value)
        rows, columns = place[chosen].astype(int).T
        for down in offsets:
            for across in offsets:
                image[rows + down, columns + across] = rgb[chosen]
    return image


def tracks_of(shot: Shot) -> Array:
    """Return a sweep's records of `OBJECT`. Without any, its groups of moving points stand in, with no size."""
    if shot.flow.objects is not None:
        return shot.flow.objects
    moving = shot.flow.states == State.MOVING.value
    xyz = shot.xyz[moving]
    velocities = shot.flow.velocities[moving]
    ids = shot.flow.object_ids
    group = cluster(xyz, velocities) + 1 if ids is None else ids[moving]
    numbers, sizes = np.unique(group[group > 0], return_counts=True)
    tracks = np.zeros(len(numbers), OBJECT)
    tracks["id"] = 0 if ids is None else numbers
    tracks["points"] = sizes
    tracks["qw"] = 1
    for name, values in zip(CENTRE + VELOCITY, np.hstack([xyz, velocities]).T, strict=True):
        tracks[name] = np.bincount(np.searchsorted(numbers, group[group > 0]), values[group > 0]) / sizes
    return tracks


def label_of(track: Array) -> str:
    """Return a track's id and class, if it has them, and its speed."""
    kind = f" {CLASS_NAMES[PointClass(int(track['class']))].replace('_', ' ')}" if track["class"] else ""
    speed = f"{math.hypot(*(track[name] for name in VELOCITY)):.1f} m/s"
    return f"#{track['id']}{kind}  {speed}" if track["id"] else speed


def _draw_tracks(axes: Axes, tracks: Array, range_m: float, half_m: float) -> None:
    """Draw the largest in view, with a label wherever there is room. A track that is unseen is faint."""
    tracks = tracks[(np.abs(vectors(tracks, CENTRE)[:, :2]) <= (range_m, half_m)).all(axis=1)]
    tracks = tracks[np.argsort(-tracks["points"].astype(int), kind="stable")[:_MAX_TRACKS]]
    labelled: list[Float64] = []
    columns = (vectors(tracks, names) for names in (CENTRE, ORIENTATION, SIZE, VELOCITY))
    for track, centre, orientation, size, velocity in zip(tracks, *columns, strict=True):
        x, y, _ = (centre + (_CORNERS * size) @ make_pose(centre, orientation)[:3, :3].T).T
        ink = _INK if track["points"] else _FAINT_INK
        axes.plot(x, y, color=ink, linewidth=0.8)
        if np.hypot(*velocity[:2]) * ARROW_S > (head := range_m / 90) / 2:
            shaft = ARROW_S * velocity[:2]
            axes.arrow(*centre[:2], *shaft, color=ink, linewidth=0.8, head_width=head, head_length=head)
        place = np.array([centre[0], y.max()])
        is_crowded = any((np.abs(place - other) < (range_m / 4, range_m / 30)).all() for other in labelled)
        if len(labelled) < _MAX_LABELS and not is_crowded:
            labelled.append(place)
            offset = (0, 5 if size.any() else 13)
            label = label_of(track)
            text = axes.annotate(
                label, tuple(place), offset, textcoords="offset points", color=ink, size=9, ha="center"
            )
            text.set_path_effects([withStroke(linewidth=3, foreground=np.divide(BACKGROUND, 255))])


def _draw_key(axes: Axes) -> None:
    """Draw the colour wheel, with the greys beside it."""
    vx, vy = np.meshgrid(np.linspace(-1, 1, 128), np.linspace(1, -1, 128))
    wheel = np.stack([vx, vy, 0 * vx], axis=-1).reshape(-1, 3).astype(np.float32) * FULL_COLOUR_M_S
    rgb = colours(wheel, np.full(len(wheel), State.MOVING, np.uint8)).reshape(*vx.shape, 3)
    rgb[np.hypot(vx, vy) > 1] = BACKGROUND
    axes.imshow(rgb, extent=(-1, 1, -1, 1), aspect="auto")
    axes.set(xlim=(-1.25, 4.96), ylim=(-1.3, 1.6))
    axes.spines[:].set_visible(False)
    axes.text(1.06, 0, "+x", color=_INK, size=9, va="center")
    axes.text(0, 1.1, "+y", color=_INK, size=9, ha="center")
    lines = f"hue: direction of travel\nrim: {FULL_COLOUR_M_S:g} m/s or more\narrow: {ARROW_S:g} s of travel"
    axes.text(1.8, 0.25, lines, color=_INK, size=9, linespacing=1.5)
    for row, state in enumerate((State.STATIC, State.GROUND, State.NOT_ESTIMATED)):
        grey = colours(wheel[:1], np.array([state], np.uint8))[0] / 255
        axes.plot(1.9, -0.2 - 0.38 * row, "s", color=grey)
        axes.text(2.15, -0.2 - 0.38 * row, state.name.lower().replace("_", " "), color=_INK, size=9, va="center")
