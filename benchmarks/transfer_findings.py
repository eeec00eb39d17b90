"""Analyse the folder that transfer_study.py wrote, print its tables, and draw FOLDER/transfer.png.

python benchmarks/transfer_findings.py FOLDER

The error is the dynamic bucket-normalised EPE, and all intervals are of 95%. A claim holds if its interval lies above
zero. Another default for `coverage` is clearly better if, chosen on one sensor's sources, the interval of its gain on
the other sensor's sources lies above zero, both ways round.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from transfer_study import COVERAGE_VARIANTS, SOURCES, SPEEDS_M_S, TARGETS, TRAININGS, UNSEEN_SENSOR
from uniflow_core.common.arrays import Float64
from uniflow_train.coverage import vectors

RESAMPLINGS = 2000
HISTOGRAM_EDGES_M_S = np.arange(41)
DEFAULT = "Mean distance, default"
HISTOGRAM = "Histogram of speeds"


def read_errors(folder: Path) -> Float64:
    """Return the errors by seed, training and target, for the seeds that are complete."""

    def errors_of(path: Path) -> list[float]:
        results = {Path(each["store"]).name: each for each in json.loads(path.read_text())["results"]}
        return [results[target]["bucketed"]["dynamic"] for target in TARGETS]

    seeds = ([folder / "scores" / f"{training}-{seed}.json" for training in TRAININGS] for seed in count())
    complete = takewhile(lambda paths: all(map(Path.exists, paths)), seeds)
    return np.array([[errors_of(path) for path in paths] for paths in complete])


def mean_of(pairs: Sequence[tuple[str, str]]) -> Float64:
    """Return the weights, by training and target, that average the errors of these pairs."""
    weights = np.zeros((len(TRAININGS), len(TARGETS)))
    for training, target in pairs:
        weights[TRAININGS.index(training), list(TARGETS).index(target)] = 1 / len(pairs)
    return weights


def claims(errors: Float64, speeds: Sequence[str]) -> dict[str, Float64]:
    """Return each comparison as weights on the errors, over the targets that have these speeds."""
    targets = [target for target, (_, own) in TARGETS.items() if own in speeds]
    seen = [target for target in targets if target in SOURCES]
    unseen = [target for target in targets if TARGETS[target][0] == UNSEEN_SENSOR]

    def differing(in_sensor: bool, in_speeds: bool) -> Float64:
        pairs = [(source, target) for source in SOURCES for target in seen]
        wanted = [in_sensor, in_speeds]
        return mean_of([(a, b) for a, b in pairs if (np.array(TARGETS[a]) != TARGETS[b]).tolist() == wanted])

    on_unseen = {training: mean_of([(training, target) for target in unseen]) for training in TRAININGS}
    singles = [on_unseen[source] for source in SOURCES]
    best_single = min(singles, key=lambda weights: (weights * errors).sum())
    return {
        "Cost of unseen speeds": differing(False, True) - differing(False, False),
        "Cost of an unseen sensor": differing(True, False) - differing(False, False),
        "Claim 1: the first cost minus the second": differing(False, True) - differing(True, False),
        "Gain of the union over the average single dataset": np.mean(singles, axis=0) - on_unseen["union"],
        "Claim 2: gain of the union over the best single dataset": best_single - on_unseen["union"],
        "Claim 3: further gain from augmentation": on_unseen["union"] - on_unseen["augmented"],
    }


def with_interval(errors: Float64, weights: Float64) -> str:
    """Student's interval for the noise of training. With few seeds, the variance is pooled over all the trainings."""
    seeds = len(errors)
    value = (weights * errors).sum() / seeds
    if seeds < 2:
        return f"{value:+.3f}"
    variance = (errors @ weights.T).var(axis=0, ddof=1).mean(axis=0).sum() / seeds
    return f"{value:+.3f} ± {stats.t.ppf(0.975, len(TRAININGS) * (seeds - 1)) * variance**0.5:.3f}"


def read_predictors(folder: Path) -> dict[str, Float64]:
    """Return each measure of how unlike a target a source is, by source and target."""

    def reported(variant: str, figure: str) -> Float64:
        columns = []
        for target in TARGETS:
            pairs = json.loads((folder / "coverage" / variant / target / "coverage.json").read_text())["pairs"]
            by_source = {Path(pair["source"]).stem.removeprefix("train-"): pair for pair in pairs}
            columns.append([by_source[source]["target_to_source"][figure] for source in SOURCES])
        return np.transpose(columns)

    def histogram(name: str) -> Float64:
        bag = vectors.load(folder / "bags/default" / f"{name}.npz")
        return np.histogram(bag.speeds(), HISTOGRAM_EDGES_M_S, weights=bag.weights)[0] / bag.weights.sum()

    sources = np.array([histogram(f"train-{source}") for source in SOURCES])
    targets = np.array([histogram(f"test-{target}") for target in TARGETS])
    return {
        **{f"Mean distance, {variant}": reported(variant, "mean_distance") for variant in COVERAGE_VARIANTS},
        "Share not covered, default": 1 - reported("default", "coverage"),
        HISTOGRAM: 1 - np.minimum(sources[:, None], targets).sum(axis=2),
    }


def pooled(predictor: Float64, errors: Float64) -> float:
    return stats.spearmanr(predictor.ravel(), errors.ravel()).statistic


def within_targets(predictor: Float64, errors: Float64) -> float:
    """Some targets are harder for every source. That says nothing about which source to choose, so it is removed."""
    return pooled(predictor - predictor.mean(axis=0), errors - errors.mean(axis=0))


def gain(predictor: Float64, other: Float64, errors: Float64) -> float:
    return within_targets(predictor, errors) - within_targets(other, errors)


def resampled(statistic: Callable[..., float], *tables: Float64) -> str:
    """Pairs that share a source or a target are not independent, so whole sources and targets are resampled."""
    rng = np.random.default_rng(0)
    draws = []
    while len(draws) < RESAMPLINGS:
        sources, targets = (rng.integers(size, size=size) for size in tables[0].shape)
        if np.ptp(sources):
            draws.append(statistic(*(table[np.ix_(sources, targets)] for table in tables)))
    low, high = np.percentile(draws, (2.5, 97.5))
    return f"{statistic(*tables):.2f} ({low:.2f} to {high:.2f})"


def print_table(heading: Sequence[str], rows: dict[str, list[str]]) -> None:
    print(f"\n| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


def print_claims(errors: Float64) -> None:
    columns = [claims(errors, speeds) for speeds in (list(SPEEDS_M_S), *([each] for each in SPEEDS_M_S))]
    rows = {name: [with_interval(errors, column[name]) for column in columns] for name in columns[0]}
    print_table(["Difference in error", "all", *SPEEDS_M_S], rows)


def print_predictors(predictors: dict[str, Float64], errors: Float64) -> None:
    rows = {
        name: [
            resampled(pooled, predictor, errors),
            resampled(within_targets, predictor, errors),
            resampled(gain, predictor, predictors[HISTOGRAM], errors),
        ]
        for name, predictor in predictors.items()
    }
    print_table(["Spearman's correlation with the error", "pooled", "within targets", "over the histogram"], rows)
    variants = [name for name in predictors if name.startswith("Mean distance")]
    sensors = np.array([TARGETS[source][0] for source in SOURCES])
    for sensor in np.unique(sensors):
        own = sensors == sensor
        best = max(variants, key=lambda name: within_targets(predictors[name][own], errors[own]))
        held_out = resampled(gain, predictors[best][~own], predictors[DEFAULT][~own], errors[~own])
        print(f"\nBest on the {sensor}-beam sources: {best}. Its gain over the default on the others: {held_out}")


def draw(errors: Float64, predictors: dict[str, Float64], path: Path) -> None:
    figure = Figure(figsize=(11, 5.2), layout="constrained")
    figure.suptitle("Simulated data: dynamic bucket-normalised EPE of a narrow DeltaFlow (lower is better)")
    axes = figure.subplot_mosaic([["matrix", DEFAULT], ["matrix", HISTOGRAM]], width_ratios=(2, 1))
    matrix = axes["matrix"]
    matrix.imshow(errors, cmap="Oranges", vmax=1.25 * errors.max(), aspect="auto")
    for (row, column), error in np.ndenumerate(errors):
        weight = "bold" if error == errors[:, column].min() else "normal"
        matrix.text(column, row, f"{error:.2f}", ha="center", va="center", weight=weight)
    matrix.set_xticks(range(len(TARGETS)), [name.replace("-", "\n") for name in TARGETS])
    matrix.set_yticks(range(len(TRAININGS)), [name.replace("-", " beams, ") for name in TRAININGS])
    matrix.set(
        xlabel=f"Tested on: beams and speeds (no network is trained on {UNSEEN_SENSOR} beams)", ylabel="Trained on"
    )
    singles = errors[: len(SOURCES)]
    for name, label in ((DEFAULT, "Mean distance of flow vectors"), (HISTOGRAM, "Difference of speed histograms")):
        axes[name].scatter(predictors[name] - predictors[name].mean(axis=0), singles - singles.mean(axis=0), s=12)
        axes[name].set(xlabel=label, ylabel="Error")
    axes[DEFAULT].set_title("Each pair, minus its target's mean", size=10)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    errors = read_errors(folder)
    if not len(errors):
        parser.error(f"{folder} holds no complete seed: let transfer_study.py run on")
    means = errors.mean(axis=0)
    print(f"Seeds: {len(errors)}. Error of each source on its own domain: {means.diagonal()[: len(SOURCES)].round(3)}")
    predictors = read_predictors(folder)
    print_claims(errors)
    print_predictors(predictors, means[: len(SOURCES)])
    draw(means, predictors, folder / "transfer.png")


if __name__ == "__main__":
    main()
