"""Test the UniFlow paper's claims, and whether `coverage` predicts transfer, on simulated data.

python benchmarks/transfer_study.py FOLDER [--seeds N] [--steps N] [--scenes N]

The datasets differ only in their sensor and in the speeds of their traffic. Networks are trained for equal steps on
each, on their union, and on the union with the paper's augmentation. Run the command again to resume, or to add seeds.
transfer_findings.py analyses the results.
"""

import argparse
import json
import math
import sys
from itertools import product
from pathlib import Path

import numpy as np

from uniflow_core.ops.se3 import make_pose
from uniflow_train.cli import app
from uniflow_train.simulation.drive import DriveOptions
from uniflow_train.simulation.generate import simulate_store
from uniflow_train.simulation.places import Place
from uniflow_train.simulation.sensors import Lidar

CONFIG = Path(__file__).resolve().parents[1] / "config"


def spinning_lidar(beams: int, lowest_deg: float, highest_deg: float, height_m: float) -> Lidar:
    """Unlike `simulate --beams`, which draws a new unit for each scene, a dataset here has one sensor throughout."""
    return Lidar(
        base_from_lidar=make_pose((0, 0, height_m), (0, 0, 0, 1)),
        elevations=np.radians(np.linspace(lowest_deg, highest_deg, beams)),
        range_bias_m=np.zeros(beams),
        columns=512,
        first_azimuth=0.0,
        azimuth_span=2 * math.pi,
        shutter=1.0,
        repeats=False,
        wander=0.0,
        max_range_m=35.0,
        noise_m=0.02,
        dropout=0.02,
        strays=0.0,
    )


SENSORS = {
    "32": spinning_lidar(32, -25, 5, height_m=1.8),
    "64": spinning_lidar(64, -25, 3, height_m=2.2),
    "16": spinning_lidar(16, -20, 4, height_m=3.0),
}
UNSEEN_SENSOR = "16"
SPEEDS_M_S = {"slow": (1.0, 5.0), "medium": (5.0, 10.0), "fast": (10.0, 20.0)}
"""The paper's three lower bands, which end at 0.5, 1 and 2 m per frame."""

TARGETS = {f"{sensor}-{speeds}": (sensor, speeds) for sensor, speeds in product(SENSORS, SPEEDS_M_S)}
SOURCES = [name for name, (sensor, _) in TARGETS.items() if sensor != UNSEEN_SENSOR]
TRAININGS = [*SOURCES, "union", "augmented"]

TEST_SEEDS = range(5_000_000, 5_000_080)
"""Every test set has the same seeds, so that those with the same speeds show the same streets to each sensor."""
FIRST_TRAINING_SEED = 6_000_000

COVERAGE_VARIANTS = {
    "default": (),
    "weight-25": ("--displacement-weight", 25),
    "weight-400": ("--displacement-weight", 400),
    "by-frame": ("--weighting", "frame"),
}
BAG_SIZE = 30_000


def run(*arguments: object) -> None:
    """Run a verb in this process, since starting one takes as long as most of them."""
    app([str(each) for each in arguments], standalone_mode=False)
    sys.stdout.flush()


def simulate(store: Path, seeds: range) -> None:
    if not store.exists():
        sensor, speeds = TARGETS[store.name]
        options = DriveOptions(
            sweeps=2,
            place=Place.TOWN,
            rate_hz=10,
            compensated=True,
            rain=0,
            rig=(SENSORS[sensor],),
            traffic_m_s=SPEEDS_M_S[speeds],
        )
        simulate_store(store, seeds, options, workers=None)


def measure_coverage(folder: Path, variant: str) -> None:
    """The first report saves the sources' bags, and the others read those."""
    bags = folder / "bags" / variant
    for target in TARGETS:
        report = folder / "coverage" / variant / target
        if not report.exists():
            saved = [bags / f"train-{source}.npz" for source in SOURCES]
            sources = saved if all(map(Path.exists, saved)) else [folder / "train" / source for source in SOURCES]
            options = ("--size", BAG_SIZE, "--save-bags", bags, "--force", *COVERAGE_VARIANTS[variant])
            run("coverage", *sources, "--target", folder / "test" / target, "-o", report, *options)


def train_and_evaluate(folder: Path, training: str, seed: int, steps: int) -> None:
    scores = folder / "scores" / f"{training}-{seed}.json"
    if scores.exists():
        return
    output = folder / "runs" / scores.stem
    stores = [str(folder / "train" / source) for source in ([training] if training in SOURCES else SOURCES)]
    recipe = [CONFIG / "transfer_study.yaml"]
    if training == "augmented":
        recipe.append(CONFIG / "paper/parts/augmentation.yaml")
    run("train", *recipe, f"stores={json.dumps(stores)}", f"output={output}", f"seed={seed}", f"steps={steps}")
    tests = [folder / "test" / target for target in TARGETS]
    run("evaluate", *tests, "--model", output / "model.safetensors", "--device", "cpu", "--json", scores)


def check_same_size(folder: Path, size: dict[str, int]) -> None:
    """Runs of different sizes must not end up in one comparison."""
    path = folder / "size.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(size))
    if json.loads(path.read_text()) != size:
        sys.exit(f"{folder} was begun with {path.read_text()}: give the same, or another folder")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=4000, help="of each training run")
    parser.add_argument("--scenes", type=int, default=1600, help="in each training set; each is one pair of sweeps")
    options = parser.parse_args()
    folder = options.folder
    check_same_size(folder, {"steps": options.steps, "scenes": options.scenes})
    for number, source in enumerate(SOURCES):
        first = FIRST_TRAINING_SEED + number * options.scenes
        simulate(folder / "train" / source, range(first, first + options.scenes))
    for target in TARGETS:
        simulate(folder / "test" / target, TEST_SEEDS)
    for seed, training in product(range(options.seeds), TRAININGS):
        train_and_evaluate(folder, training, seed, options.steps)
    for variant in COVERAGE_VARIANTS:
        measure_coverage(folder, variant)


if __name__ == "__main__":
    main()
