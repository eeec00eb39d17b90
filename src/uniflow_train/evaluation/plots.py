"""An evaluation's figures as pictures."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uniflow_core.common.errors import printable
from uniflow_train.evaluation.tables import SECTIONS, Figures, matrix

CONTENTS = ("matrix.png", "store-*.png")
_DRAWN = [title for title in SECTIONS if title.startswith(("Three", "Dynamic", "Normalised"))]


def draw(report: dict[str, Any], folder: Path) -> None:
    """Write the matrix, and for the n-th store its breakdowns as store-n.png."""
    folder.mkdir()
    rows = matrix(report)
    note = f"convention {report['convention']['name']}; lower is better"
    labels = dict.fromkeys(report["model_labelled"], ", model-labelled")
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        _matrix(rows, labels, note).savefig(folder / "matrix.png", dpi=120)
        for number, store in enumerate(next(iter(rows.values())), 1):
            results = [result for result in report["results"] if result["store"] == store]
            figure = Figure((12, 7.5), layout="constrained")
            for axes, title in zip(figure.subplots(2, 2).flat, _DRAWN, strict=True):
                _bars(axes, title, [SECTIONS[title](result) for result in results])
            figure.suptitle(f"{printable(store)}{labels.get(store, '')} ({note})")
            figure.legend(axes.containers, [*map(printable, rows)], loc="outside lower center", ncols=2, frameon=False)
            figure.savefig(folder / f"store-{number}.png", dpi=120)


def _bars(axes: Axes, title: str, by_model: list[Figures]) -> None:
    names = [name for name in by_model[0] if name != "dynamic_iou"]
    width = 0.8 / len(by_model)
    for number, figures in enumerate(by_model):
        heights = np.array([figures[name] for name in names], float)
        axes.bar(np.arange(len(names)) - 0.4 + (number + 0.5) * width, heights, width)
    axes.set_xticks(range(len(names)), [name.replace("_", "\n") for name in names])
    axes.set(title=title, xlim=(-0.5, len(names) - 0.5))


def _matrix(rows: dict[str, dict[str, float | None]], labels: dict[str, str], note: str) -> Figure:
    stores = list(next(iter(rows.values())))
    values = np.array([list(row.values()) for row in rows.values()], float)
    label_inches = 0.09 * max(map(len, rows))
    figure = Figure((max(7, 1 + label_inches + 1.2 * len(stores)), 2.2 + 0.6 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(values, cmap="YlOrRd", vmin=0, vmax=1.2, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        ink = "white" if value > 0.75 else "black"
        axes.text(column, row, "-" if np.isnan(value) else f"{value:.3f}", ha="center", va="center", color=ink)
    columns = [printable(store) + labels.get(store, "") for store in stores]
    axes.set_xticks(range(len(stores)), columns, rotation=20, ha="right")
    axes.set_yticks(range(len(rows)), [*map(printable, rows)])
    figure.suptitle(f"Dynamic bucket-normalised EPE ({note})")
    return figure
