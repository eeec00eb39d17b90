"""Time the training loader on one core, and watch its memory over an epoch.

python benchmarks/loader.py STORE [--recipe config/paper/deltaflow.yaml]
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import psutil

from uniflow_train.stores.workers import use_one_thread
from uniflow_train.training.config import read_config
from uniflow_train.training.mixture import Mixture, Samples
from uniflow_train.training.objectives.objective import objective_for
from uniflow_train.training.objectives.paper_losses import PaperSample

PARTS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store", type=Path)
    parser.add_argument("--recipe", type=Path, default=Path(__file__).parents[1] / "config/paper/deltaflow.yaml")
    options = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    use_one_thread()
    config = read_config(options.recipe)
    samples = Samples(Mixture([options.store]), objective_for(config.model), config.augmentation)
    samples[0]  # Loads the compiled code.
    print("| Samples | Samples a second | Frames | Points in all | Memory, MB |\n|---|---|---|---|---|")
    for numbers in np.array_split(range(len(samples)), PARTS):
        start_s, points = time.perf_counter(), 0
        for number in numbers:
            sample = samples[number]
            assert isinstance(sample, PaperSample)
            points += sum(map(len, sample.clouds))
        rate, memory_mb = len(numbers) / (time.perf_counter() - start_s), psutil.Process().memory_info().rss / 1e6
        done = numbers[-1] + 1
        print(f"| {done:,} | {rate:.1f} | {len(sample.clouds)} | {points // len(numbers):,} | {memory_mb:.0f} |")


if __name__ == "__main__":
    main()
