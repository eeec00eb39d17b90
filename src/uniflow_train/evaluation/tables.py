"""An evaluation's figures, for the terminal."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from uniflow_core.common.errors import printable

Figures = Mapping[str, float | None]
_WAYS = {
    "backwards": "Run backwards in time, as it looks back and labels look ahead",
    "forwards": "Run forwards in time, seeing the next sweep, without the tracker",
    "live": "Run as the node does, forwards in time with its tracker; what that leaves out counts as static",
    "total": "Not run, but read as total flow",
    "residual": "Not run, but read as flow without ego motion",
    "none": "Not run, as it says that nothing moves",
}
"""How flow comes to be scored, by the names in the JSON file. Different ways answer different questions."""


def _by_class(kind: str) -> Callable[[Any], Figures]:
    return lambda result: {
        "mean": result["bucketed"][kind],
        **{name: each[kind] for name, each in result["bucketed"]["classes"].items()},
    }


def _objects(result: Any) -> Figures:
    found = result["objects"]
    share = found["false_moving"]
    return {
        "moving_error": found["moving_error"],
        "static, cm": found["static_cm"],
        "false moving, %": share and 100 * share,
    }


def _semantic(result: Any) -> Figures:
    found = result["semantic"]
    return {"mIoU": found["miou"], "accuracy": found["accuracy"], **found["iou"]} if found else {}


SECTIONS: dict[str, Callable[[Any], Figures]] = {
    "Three-way EPE, m": lambda result: result["three_way"],
    "Dynamic bucket-normalised EPE": _by_class("dynamic"),
    "Static EPE, m": _by_class("static"),
    "Normalised EPE by speed, in m per frame": lambda result: result["speed"],
    "Dynamic EPE by range, m": lambda result: result["range"]["dynamic"],
    "Static EPE by range, m": lambda result: result["range"]["static"],
    "By object, within 35 m": _objects,
    "Semantic IoU": _semantic,
}


def matrix(report: dict[str, Any]) -> dict[str, dict[str, float | None]]:
    """Return the dynamic bucket-normalised error by model and store."""
    rows: dict[str, dict[str, float | None]] = {}
    for result in report["results"]:
        rows.setdefault(result["model"], {})[result["store"]] = result["bucketed"]["dynamic"]
    return rows


def print_report(report: dict[str, Any]) -> None:
    """Print each store's tables, the matrix if there are several stores, and what the figures depend on."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    rows = matrix(report)
    stores = {result["store"]: result["sweeps"] for result in report["results"]}
    for store, sweeps in stores.items():
        labels = ", model-labelled" * (store in report["model_labelled"])
        console.print(
            f"{printable(store)}: {sweeps:,} sweep{'s' * (sweeps > 1)}{labels}\n", style="bold", soft_wrap=True
        )
        for title, figures_of in SECTIONS.items():
            own = {each["model"]: figures_of(each) for each in report["results"] if each["store"] == store}
            if any(own.values()):
                console.print(_table(title, {model: figures for model, figures in own.items() if figures}, True))
    if len(stores) > 1:
        console.print(_table("Dynamic bucket-normalised EPE by store", rows, False))
    for line in _notes(report):
        console.print(printable(line), soft_wrap=True)


def _table(title: str, rows: Mapping[str, Figures], has_own_names: bool) -> Table:
    names = list(next(iter(rows.values())))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, caption=" ")
    table.add_column(Text(title), overflow="fold")
    for name in names:
        table.add_column(
            Text(name.replace("_", " ") if has_own_names else printable(name)), justify="right", overflow="fold"
        )
    for model, figures in rows.items():
        table.add_row(
            Text(printable(model)), *("-" if figures[name] is None else f"{figures[name]:.3f}" for name in names)
        )
    return table


def _notes(report: dict[str, Any]) -> Iterator[str]:
    convention, options = report["convention"], report["options"]
    yield f"Convention {convention['name']}: {convention['summary']}. Flow is in metres per frame of the store."
    if changed := [f"{name} {value}" for name, value in options.items() if value and (name, value) != ("every", 1)]:
        yield f"Options: {', '.join(changed)}."
    for way, words in _WAYS.items():
        if models := [model for model, own in report["ways"].items() if own == way]:
            yield f"{words}: {', '.join(models)}."
    for store, labellers in report["model_labelled"].items():
        for weights, sweeps in labellers.items():
            yield (
                f"In {store}, {sweeps:,} of the sweeps are model-labelled, by {weights}: "
                "their figures measure agreement with that model, not accuracy."
            )
