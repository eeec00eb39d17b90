"""Can each of the paper's networks learn at all? Overfit a crop of one real pair, on the CPU, through `train`.

python benchmarks/overfit.py STORE [--steps N] [RECIPE ...]

STORE's first two sweeps are used, as from `convert av2 --ground map`.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from uniflow_train.evaluation.evaluate import BASELINE, Setup, evaluate
from uniflow_train.stores.records import SourceSweep
from uniflow_train.stores.store import Scene, scene_paths
from uniflow_train.stores.writing import write_scene
from uniflow_train.training.config import read_config
from uniflow_train.training.trainer import train

RECIPES = Path(__file__).resolve().parents[1] / "config/paper"
CROP_M = ((-10, -5), (8, 9))
"""In Argoverse 2's test log, this holds a passing car, a creeping one, and parked ones."""


def crop(store: Path, folder: Path) -> None:
    sweeps = []
    with Scene(scene_paths(store)[0]) as scene:
        for index in range(2):
            xyz = scene.xyz(index)
            kept = ((xyz[:, :2] > CROP_M[0]) & (xyz[:, :2] < CROP_M[1])).all(axis=1)
            sweep = SourceSweep(scene.stamps_ns[index], xyz, scene.pose(index), ground=scene.ground(index)).select(kept)
            if index == 0:
                labels = scene.labels(0)
                sweep = replace(sweep, labels=type(labels)(*(column[kept] for column in vars(labels).values())))
            sweeps.append(sweep)
    folder.mkdir()
    write_scene(folder / "crop.h5", sweeps, "crop")


def overfit(store: Path, recipe: str, steps: int, settings: Sequence[str] = ()) -> list[float]:
    """Return the error on moving points, in metres, of saying that nothing moves and of the trained network."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        crop(store, folder / "crop")
        overrides = (
            f"{RECIPES}/overrides/no_augmentation.yaml",
            f"stores={folder}/crop",
            "validation_stores=[]",
            f"output={folder}/run",
            f"steps={steps}",
            "batch_size=1",
            "accelerator=cpu",
            "processes=1",
            "loader_workers=0",
            "learning_rate=2e-3",
            "schedule=linear",
            *settings,
        )
        weights = train(read_config(RECIPES / f"{recipe}.yaml", overrides))
        results = evaluate([folder / "crop"], [BASELINE, str(weights)], Setup())["results"]
    return [result["three_way"]["foreground_dynamic"] for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store", type=Path)
    parser.add_argument("recipes", nargs="*", default=["ssf", "flow4d", "flow4d_xl", "deltaflow"])
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_intermixed_args()
    for recipe in options.recipes:
        start_s = time.perf_counter()
        baseline_m, error_m = overfit(options.store, recipe, options.steps)
        share, seconds = np.divide(error_m, baseline_m), time.perf_counter() - start_s
        print(f"| {recipe} | {baseline_m:.3f} m | {error_m:.3f} m | {share:.1%} | {seconds:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
