"""The report's charts, as data addresses that need no other file."""

import base64
import io
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from uniflow_train.coverage.findings import Speeds
from uniflow_train.coverage.study import Study

_INK, _UNCOVERED = "#1c2430", "#e4572e"
PALETTE = ("#2a7ab9", "#2ba17c", "#9467bd", "#d9a400", "#17becf", "#8c564b", "#e377c2", "#7f7f7f")

_DOTS = 30_000
_ARROWS = 90
_ARROW_CELLS = 14


def speed_chart(speeds: Speeds, colours: Mapping[str, str]) -> str:
    """Draw the distributions of speed. The page has the legend, so that no name is ever drawn."""
    figure = Figure((10, 3.6), layout="constrained")
    axes = _plain(figure.subplots())
    axes.stairs(speeds.target, speeds.edges, fill=True, color="#ccd3dc")
    axes.stairs(speeds.uncovered, speeds.edges, fill=True, color=_UNCOVERED, alpha=0.55)
    for name, shares in speeds.sources.items():
        axes.plot((speeds.edges[:-1] + speeds.edges[1:]) / 2, shares, "o-", color=colours[name], markersize=4)
    axes.set(
        xlabel=f"speed, {speeds.unit}", ylabel="share of moving points", xlim=(0, speeds.edges[-1]), ylim=(0, None)
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _address(figure)


def map_chart(study: Study, speeds: Speeds) -> str:
    """Draw the target's vectors by place and by motion: covered ones in grey, the others by speed."""
    bag = study.target
    is_lidar = bool(study.target.recipe.half_width_m)
    shown = np.random.default_rng(0).permutation(len(bag))[:_DOTS]
    rows = bag.rows[shown]
    own = bag.speeds()[shown]
    is_covered = study.is_covered[shown]
    places = rows[:, :2] * (bag.recipe.half_width_m or 1)
    moves = rows[:, rows.shape[1] // 2 :][:, :2] * bag.recipe.speed_unit
    figure = Figure((10, 4.7), layout="constrained")
    scale = Normalize(0, speeds.edges[-1])
    both = [_plain(axes) for axes in figure.subplots(1, 2)]
    for axes, points, reach in zip(
        both, (places, moves), (bag.recipe.half_width_m or 1, speeds.edges[-1]), strict=True
    ):
        size = 3 if points is places else 9
        (x, y) = points.T
        rest = ~is_covered
        axes.scatter(x[is_covered], y[is_covered], size, "#c3cad4", linewidths=0)
        dots = axes.scatter(x[rest], y[rest], size, own[rest], cmap="plasma", norm=scale, linewidths=0)
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach) if is_lidar else (reach, -reach), aspect="equal")
    # One arrow for each of the fullest cells, from a real vector: an average could cancel opposite motions.
    lacking = np.flatnonzero(~is_covered & (own >= bag.recipe.moving_speed))
    cells = np.floor(rows[lacking, :2] * _ARROW_CELLS / 2) @ (1, 2 * _ARROW_CELLS)
    _, first, counts = np.unique(cells, return_index=True, return_counts=True)
    chosen = lacking[first[np.argsort(-counts)[:_ARROWS]]]
    if len(chosen):
        both[0].quiver(
            *places[chosen].T, *(moves[chosen].T / own[chosen]), angles="xy", scale=24, width=0.004, color=_INK
        )
    if is_lidar:
        both[0].plot(0, 0, ">", color=_INK, markersize=9)
        both[0].set(title="Where, from above", xlabel="metres ahead", ylabel="metres to the left")
        both[1].set(title="Which velocity", xlabel="m/s forwards", ylabel="m/s to the left")
    else:
        both[0].set(title="Where in the crop", xlabel="x", ylabel="y")
        both[1].set(title="Which displacement", xlabel="dx", ylabel="dy")
    figure.colorbar(dots, ax=both, shrink=0.8, label=f"speed where uncovered, {speeds.unit}")
    return _address(figure)


def _plain(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#edf0f4")
    axes.set_axisbelow(True)
    return axes


def _address(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=170)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
