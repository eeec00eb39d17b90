"""The CPU time that `flow/predicted_occupancy` takes, from objects to grid, with everyone near the robot.

python benchmarks/occupancy.py
"""

import time

import numpy as np

from uniflow_core.common.settings import Settings
from uniflow_core.common.types import OBJECT
from uniflow_core.io.results import StampedObjects
from uniflow_core.prediction.occupancy import OccupancyPredictor

_KINDS = {"walkers": ((0.5, 0.5), 1.3), "cars": ((4.5, 1.8), 8.0)}  # Length and width in m, and speed in m/s.
_SPREAD_M = 10.0


def crowd(kind: str, count: int, rng: np.random.Generator) -> StampedObjects:
    objects = np.zeros(count, OBJECT)
    (objects["length"], objects["width"]), speed_m_s = _KINDS[kind]
    heading = rng.uniform(-np.pi, np.pi, count)
    objects["x"], objects["y"] = rng.uniform(-_SPREAD_M, _SPREAD_M, (2, count))
    objects["vx"], objects["vy"] = speed_m_s * np.cos(heading), speed_m_s * np.sin(heading)
    objects["qz"], objects["qw"] = np.sin(heading / 2), np.cos(heading / 2)
    objects["velocity_sigma"] = 0.2
    objects["confidence"] = 1
    return StampedObjects(0, "odom", objects)


def main() -> None:
    predictor = OccupancyPredictor()
    settings = Settings()
    rng = np.random.default_rng(0)
    for kind, count in (("walkers", 0), ("walkers", 3), ("walkers", 10), ("walkers", 30), ("cars", 10)):
        times_ms = []
        for _ in range(200):
            objects = crowd(kind, count, rng)
            start_s = time.thread_time()
            predictor.predict(objects, np.zeros(3), settings)
            times_ms.append(1e3 * (time.thread_time() - start_s))
        print(f"{count:3} {kind:8} median {np.median(times_ms):.2f} ms, 95% {np.percentile(times_ms, 95):.2f} ms")


if __name__ == "__main__":
    main()
