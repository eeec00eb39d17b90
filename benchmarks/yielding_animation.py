"""Draw one encounter of yielding.py, without and with the grid.

python benchmarks/yielding_animation.py OUT.gif [--seed 0]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from PIL import Image

from encounters import BODY_RADIUS_M, GOAL_M, Encounter
from yielding import COSTMAP, SAMPLES, Moment, Perception, drive

_CYCLES_A_FRAME = 5
_FRAME_MS = 125  # Twice real time.
_COLOURS = 32


def draw(axes: Axes, title: str, encounter: Encounter, past: list[Moment]) -> None:
    now = past[-1]
    axes.clear()
    if now.grid:
        x_m, y_m, _ = now.grid.origin_m
        side_m = len(now.grid.values) * now.grid.cell_m
        extent = (x_m, x_m + side_m, y_m, y_m + side_m)
        shades = np.ma.masked_less(now.grid.values, 10) // 10
        axes.imshow(shades, "Oranges", vmin=0, vmax=14, origin="lower", extent=extent, interpolation="nearest")
    places_m = np.array([each.pose[:2] for each in past])
    contacts = 0
    for walker in encounter.walkers:
        centres_m = np.array([walker.centre_m(each.time_s) for each in past])
        is_hit = np.linalg.norm(centres_m - places_m, axis=1).min() < COSTMAP["robot_radius"] + BODY_RADIUS_M
        contacts += is_hit
        axes.add_patch(Circle(centres_m[-1], BODY_RADIUS_M, color="red" if is_hit else "dimgrey"))
    axes.plot(*places_m.T, color="tab:blue", linewidth=1)
    axes.plot(*now.plan_m.T, color="tab:blue", linewidth=1, linestyle=":")
    axes.add_patch(Circle(now.pose[:2], COSTMAP["robot_radius"], color="tab:blue"))
    axes.plot(*GOAL_M, "k+")
    axes.set(xlim=(-2, 10), ylim=(-2.4, 2.4), aspect="equal", xticks=[], yticks=[])
    axes.set_title(f"{title}: {now.time_s:.0f} s, contacts: {contacts}", loc="left", fontsize=11)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    setups = {"Without the grid": None, "With flow/predicted_occupancy": Perception()}
    drives = {title: list(drive(Encounter(arguments.seed), each, SAMPLES)) for title, each in setups.items()}
    canvas = FigureCanvasAgg(Figure((5.6, 5), dpi=100))
    panels = canvas.figure.subplots(2, gridspec_kw={"left": 0.02, "right": 0.98, "bottom": 0.01, "top": 0.94})
    frames = []
    for end in range(1, max(map(len, drives.values())) + _CYCLES_A_FRAME, _CYCLES_A_FRAME):
        for axes, (title, moments) in zip(panels, drives.items(), strict=True):
            draw(axes, title, Encounter(arguments.seed), moments[:end])
        canvas.draw()
        picture = Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB")
        frames.append(picture.quantize(_COLOURS, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE))
    frames[0].save(arguments.output, save_all=True, append_images=frames[1:], duration=_FRAME_MS, loop=0, optimize=True)


if __name__ == "__main__":
    main()
