"""CPU time per planar scan of 1,000 rays, with three movers in view: NUMBA_NUM_THREADS=1 python benchmarks/planar.py"""

import sys
import time
from pathlib import Path

import numpy as np

from uniflow_core import FlowEstimator

sys.path.append(str(Path(__file__).parents[1] / "test/support"))
from planar_world import Cart, Scanner, Walker, World, driving, standing

MOVERS = [Walker(4 + 2.5j, -1.1), Walker(-3 - 2.2j, 1.2 + 0.1j), Cart(-3 + 1.6j, 0.9)]
CASES = {"driving, with TF": (driving, True), "driving, without": (driving, False), "fixed": (standing, True)}


def main() -> None:
    estimator = FlowEstimator("planar")
    for name, (path, has_tf) in CASES.items():
        sweeps = [World(MOVERS, path).sweep(Scanner(1000), number, has_tf) for number in range(80)]
        times_ms = []
        for _ in range(3):
            estimator.reset()
            for sweep in sweeps:
                start_s = time.thread_time()
                estimator.step(sweep)
                times_ms.append(1e3 * (time.thread_time() - start_s))
        print(f"{name}: median {np.median(times_ms):.2f} ms, 95th percentile {np.quantile(times_ms, 0.95):.2f} ms")


if __name__ == "__main__":
    main()
