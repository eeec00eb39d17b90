"""Play bags through the pipeline on the CPU and on a GPU, and compare their velocities and their times.

python benchmarks/gpu.py BAG... [--models M...] [--precisions P...] [--device D] [--backend B] [--sweeps N] [--rounds N]

Each BAG has one cloud topic, and TF from `odom`. Times are medians, of the best round. Agreement is among the points
that either device estimates, so the ground does not count; and then among those that either finds to move.
"""

import argparse
import gc
import time
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch

from stages import read
from uniflow_core import Flow, State, Sweep
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import SweepSource
from uniflow_core.health.device_check import TOLERANCE_M_S
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.pipeline.pipeline import Pipeline
from uniflow_core.stream.scheduler import Scheduler
from uniflow_train.recordings import messages


def read_sweeps(bag: Path, count: int) -> list[Sweep]:
    transforms, sweeps = TransformBuffer(), []
    for raw in read(bag, transforms, 1)[:count]:
        cloud = Cloud.from_message(messages.decode(raw, messages.CLOUD))
        pose = transforms.lookup("odom", cloud.frame_id, cloud.stamp_ns)
        sweeps.append(Sweep(cloud.columns("x", "y", "z"), cloud.stamp_ns, pose))
    return sweeps


def play(pipeline: Pipeline, drives: list[list[Sweep]], rounds: int) -> tuple[list[Flow], float, float]:
    """Return the flows, and the milliseconds of the model's estimate and of the whole step."""
    model, estimates_s, medians_s = pipeline.model, [], []
    estimate = model.estimate

    def timed(*arguments: Any) -> Any:
        start_s = time.perf_counter()
        motion = estimate(*arguments)
        estimates_s.append(time.perf_counter() - start_s)
        return motion

    model.estimate = timed
    scheduler = Scheduler(pipeline)
    for _ in range(rounds):
        results, steps_s = [], []
        estimates_s.clear()
        for sweeps in drives:
            scheduler.reset()
            for sweep in sweeps:
                start_s = time.perf_counter()
                results.append(scheduler.step([SweepSource(sweep)]))
                steps_s.append(time.perf_counter() - start_s)
        medians_s.append((np.median(estimates_s), np.median(steps_s)))
    del model.estimate
    return [result.flow for result in results if result], *1e3 * np.min(medians_s, axis=0)


def agreement(found: list[Flow], expected: list[Flow]) -> tuple[float, float]:
    """Return the shares of the estimated points, and of the moving ones, that agree."""
    pairs = list(zip(found, expected, strict=True))
    states = np.concatenate([np.maximum(a.states, b.states) for a, b in pairs])
    is_near = np.concatenate([np.linalg.norm(a.velocities - b.velocities, axis=1) <= TOLERANCE_M_S for a, b in pairs])
    return is_near[states > State.GROUND].mean(), is_near[states > State.STATIC].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bags", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", default=["default"])
    parser.add_argument("--precisions", nargs="+", default=["float32", "float16"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--sweeps", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    drives = [read_sweeps(bag, options.sweeps) for bag in options.bags]
    name = options.device if options.device == "cpu" else torch.cuda.get_device_name(options.device)
    print(f"{name}, {numba.get_num_threads()} threads, {sum(map(len, drives))} sweeps")
    print("| Model | Runs on | Model, ms | Step, ms | Points that agree | Moving points |\n|---|---|---|---|---|---|")
    gc.freeze()  # As the node does.
    for model in options.models:
        label, on_cpu = Path(model).stem, Pipeline(EstimatorSettings(model=model, device="cpu"))
        expected, model_ms, step_ms = play(on_cpu, drives, 1 if on_cpu.model.spec.is_late else options.rounds)
        print(f"| {label} | CPU | {model_ms:.1f} | {step_ms:.1f} | | |", flush=True)
        for precision in options.precisions:
            chosen = {"device": options.device, "backend": options.backend, "precision": precision}
            pipeline = Pipeline(EstimatorSettings(model=model, **chosen))
            found, model_ms, step_ms = play(pipeline, drives, options.rounds)
            shares = " | ".join(f"{share:.3%}" for share in agreement(found, expected))
            runs_on = f"{pipeline.runtime.backend}, {precision}"
            print(f"| {label} | {runs_on} | {model_ms:.1f} | {step_ms:.1f} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
