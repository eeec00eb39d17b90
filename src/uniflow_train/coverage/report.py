"""A study as index.html, coverage.json and mixture.yaml."""

import json
from importlib.resources import files
from itertools import cycle
from pathlib import Path
from typing import Any

import jinja2
import yaml

from uniflow_train.coverage import charts
from uniflow_train.coverage.findings import Speeds, sentences
from uniflow_train.coverage.study import Study
from uniflow_train.coverage.vectors import INTERVAL_S, STORE

PAGE, FIGURES, FRAGMENT = CONTENTS = ("index.html", "coverage.json", "mixture.yaml")


def write_report(study: Study, folder: Path) -> dict[str, Any]:
    """Write the three files into a new folder, and return what coverage.json holds."""
    speeds = Speeds.of(study)
    figures = study.as_json()
    figures["pairs"] = [
        pair | {"missing_speeds": speeds.missing(speeds.sources[pair["source"]])} for pair in study.pairs
    ]
    figures["findings"] = sentences(study, speeds)
    figures["speeds"] = {
        "unit": speeds.unit,
        **{name: getattr(speeds, name).tolist() for name in ("edges", "target", "uncovered")},
        "sources": {name: shares.tolist() for name, shares in speeds.sources.items()},
    }
    folder.mkdir()
    (folder / FIGURES).write_text(json.dumps(figures, indent=2) + "\n")
    stores = [study.sources[name].origin for name in study.mixture if study.sources[name].kind == STORE]
    if stores:
        fragment = yaml.safe_dump({"stores": stores, "weights": list(study.mixture.values())})
        (folder / FRAGMENT).write_text(f"# A heuristic mixture, from `uniflow_train coverage`.\n{fragment}")
    colours = dict(zip((pair["source"] for pair in study.pairs), cycle(charts.PALETTE)))
    template = jinja2.Template(files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        figures,
        colours=colours,
        speed_chart=charts.speed_chart(speeds, colours),
        map_chart=charts.map_chart(study, speeds),
        has_fragment=bool(stores),
        reach=_reach(study),
        settings=_settings(study, figures["options"]["seed"]),
    )
    (folder / PAGE).write_text(page, "utf-8")
    return figures


def _reach(study: Study) -> str:
    """Say what ε means for LiDAR."""
    recipe = study.target.recipe
    epsilon = study.metric.epsilon
    if not recipe.half_width_m:
        return ""
    speed = epsilon / study.metric.displacement_weight * recipe.speed_unit
    return f"{epsilon * recipe.half_width_m:.3g} m at the same velocity, or {speed:.3g} m/s at the same place"


def _settings(study: Study, seed: int) -> str:
    recipe = study.target.recipe
    square = "in each image's central square"
    if recipe.half_width_m:
        square = (
            f"off the ground and within {recipe.half_width_m:g} m in x and y, {'with' if recipe.height else 'without'} "
            f"height, and over {INTERVAL_S:g} s whatever the sweep rate"
        )
    return (
        f"{recipe.points.capitalize()} points, {square}. Every {recipe.weighting} counts equally. Displacement weighs "
        f"{study.metric.displacement_weight:g} times position, and ε is {study.metric.epsilon:g} half-widths. "
        f"Each source is subsampled to {study.size:,} vectors, so that none wins by its size. The seed is {seed}."
    )
