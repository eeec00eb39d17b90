"""What a study says about speeds and places, as figures and as sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from matplotlib.ticker import MaxNLocator

from uniflow_core.common.arrays import Bool, Float64
from uniflow_train.coverage.study import Study
from uniflow_train.coverage.vectors import RECORDING, VectorBag

_LACKING, _WORTH_SAYING = 0.1, 0.02  # A speed is missing if it is this much rarer, and holds this much of the target.
_FEW_SCENES, _FEW_SOURCE_SCENES, _FEW_VECTORS = 5, 20, 1000


@dataclass(frozen=True)
class Speeds:
    """Each bag's moving vectors in bands of speed, as shares. The last band has no upper end."""

    edges: Float64
    unit: str
    target: Float64
    uncovered: Float64
    sources: dict[str, Float64]

    @classmethod
    def of(cls, study: Study) -> "Speeds":
        """Choose round bands that reach all but the fastest thousandth of each bag."""
        recipe = study.target.recipe
        bags = (study.target, *study.sources.values())
        top = max(4 * recipe.moving_speed, *(float(np.quantile(bag.speeds(), 0.999)) for bag in bags))
        edges = np.asarray(MaxNLocator(20, steps=[1, 2, 2.5, 5, 10]).tick_values(0, top)).clip(recipe.moving_speed)
        edges = np.unique(edges)

        def shares(bag: VectorBag, part: Bool | bool = True) -> Float64:
            band = np.digitize(bag.speeds(), edges[:-1])
            whole, own = (np.bincount(band, bag.weights * each, len(edges))[1:] for each in (True, part))
            return own / (whole.sum() or 1)

        sources = {name: shares(bag) for name, bag in study.sources.items()}
        unit = "m/s" if recipe.half_width_m else "half-widths"
        return cls(edges, unit, shares(study.target), shares(study.target, ~study.is_covered), sources)

    def missing(self, source: Float64) -> list[dict[str, float]]:
        """Return the spans of speed that the target has and a source all but lacks."""
        spans = []
        for is_lacking, run in groupby(range(len(source)), lambda band: source[band] <= _LACKING * self.target[band]):
            bands = [band for band in run if self.target[band] > 0]
            if is_lacking and self.target[bands].sum() >= _WORTH_SAYING:
                ends = {"from": self.edges[bands[0]], "to": self.edges[bands[-1] + 1]}
                spans.append(ends | {"target_share": self.target[bands].sum(), "source_share": source[bands].sum()})
        return spans


def percent(share: float) -> str:
    """Round a share, but never to all or nothing."""
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def sentences(study: Study, speeds: Speeds) -> list[str]:
    """Return what a reader should know, most important first."""
    lines = [*_overall(study), *_about_speeds(study, speeds), *_about_places(study), *_cautions(study)]
    return [line[0].upper() + line[1:] if line.startswith(("under 1%", "over 99%")) else line for line in lines]


def _overall(study: Study) -> Iterator[str]:
    best = study.pairs[0]
    things = "moving points" if study.target.recipe.points == "moving" else "points"
    covers = f"“{best['source']}” covers {percent(best['target_to_source']['coverage'])} of the target's {things}"
    if len(study.pairs) == 1:
        yield f"{covers}."
        return
    first, second = (pair["target_to_source"]["mean_distance_interval"] for pair in study.pairs[:2])
    is_close = first and first[1] >= second[0]
    rank = f"is not clearly nearer than “{study.pairs[1]['source']}”" if is_close else "lies nearest"
    yield f"{covers}, and {rank}. All the sources together cover {percent(study.together['coverage'])}."


def _about_speeds(study: Study, speeds: Speeds) -> Iterator[str]:
    target = study.target
    own = study.target.speeds()
    top = max(bag.top_speed for bag in study.sources.values())
    moving = target.weights[own >= target.recipe.moving_speed].sum()
    if faster := target.weights[own > max(top, target.recipe.moving_speed)].sum():
        yield (
            f"{percent(faster / moving)} of the target's moving points are faster than anything in the sources, "
            f"whose top speed is {top:.3g} {speeds.unit}."
        )
    missing = {
        pair["source"]: spans for pair in study.pairs if (spans := speeds.missing(speeds.sources[pair["source"]]))
    }
    for source, spans in missing.items():
        bands = " and ".join(f"{span['from']:g} to {span['to']:g}" for span in spans)
        theirs, its = (percent(sum(span[share] for span in spans)) for share in ("target_share", "source_share"))
        yield (
            f"“{source}” is missing speeds of {bands} {speeds.unit}: they are {theirs} of the target's moving points, "
            f"and {its} of its own."
        )
    if moving and not missing:
        yield "No speed that is common in the target is missing from any source."


def _about_places(study: Study) -> Iterator[str]:
    target = study.target
    uncovered = target.weights * ~study.is_covered
    if uncovered.sum() < _WORTH_SAYING * target.weights.sum():
        return
    x, y = target.rows[:, target.rows.shape[1] // 2 :].T[:2]
    names = ("forwards", "to the left", "backwards", "to the right")
    if not target.recipe.half_width_m:
        names = ("to the right", "downwards", "to the left", "upwards")
    quarter = np.rint(np.arctan2(y, x) / (np.pi / 2)).astype(int) % 4
    shares = np.bincount(quarter, uncovered * (target.speeds() >= target.recipe.moving_speed), 4) / uncovered.sum()
    if shares.max() >= 0.4:
        yield f"Of what no source covers, {percent(shares.max())} moves {names[shares.argmax()]}."


def _cautions(study: Study) -> Iterator[str]:
    for name, bag in {study.name: study.target, **study.sources}.items():
        if bag.kind == RECORDING:
            yield f"The motion in “{name}” is model-labelled: whatever the model missed or invented is so here too."
    if (scenes := study.target.scene_count()) < _FEW_SCENES:
        cause = "there is no interval" if scenes == 1 else "the intervals are too narrow"
        yield f"The target has only {scenes} scene{'s' * (scenes > 1)}, so {cause}."
    if few := [f"“{name}”" for name, bag in study.sources.items() if bag.scene_count() < _FEW_SOURCE_SCENES]:
        yield (
            f"With under {_FEW_SOURCE_SCENES} scenes in {', '.join(few)}, the figures describe those scenes "
            "and not their kind of place: others like them could rank differently."
        )
    if study.size < min(_FEW_VECTORS, max(map(len, study.sources.values()))):
        yield f"One source has only {study.size:,} vectors, and the others were subsampled to match: try without it."
