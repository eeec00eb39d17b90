"""ICP-Flow, NSFP, FastNSF, the shipped model and hindsight on the same real sweeps, for docs/reference/baselines.md.

python benchmarks/baselines.py CASE... [--sweeps N] [--cache DIR [--again METHOD...]] [--methods METHOD...]

A case is a folder with `bag` and `labels.npz`, whose `velocity_<stamp>` and `group_<stamp>` hold each point's truth
and class, or -1 where it is not scored. Times are CPU time, so set OMP_NUM_THREADS and NUMBA_NUM_THREADS to 1.
"""

import argparse
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scoring import MIN_CELL_POINTS, MOVING_M_S, normalised_error, still_figures, table
from uniflow_core import Flow, FlowEstimator, Sweep
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.models.registry import METHODS
from uniflow_train.recordings.messages import STATIC_TF_TOPIC, TF
from uniflow_train.recordings.reader import open_bag
from uniflow_train.results.predict import predict

TITLES = {
    "icp-flow": "ICP-Flow",
    "nsfp": "NSFP",
    "fastnsf": "FastNSF",
    "shipped": "Shipped model",
    "hindsight": "Hindsight",
}
LEAD_IN = 4
"""The sweeps before a sampled one that a baseline's ground and odometry settle on."""


class Estimate(NamedTuple):
    stamp_ns: int
    velocities: np.ndarray
    cpu_s: float


def sample(case: Path, count: int) -> list[int]:
    """Cut the sweeps in which something moves into equal stretches, and return the stamp in the middle of each."""
    labels = np.load(case / "labels.npz")

    def movers(stamp_ns: int) -> int:
        speed = np.linalg.norm(labels[f"velocity_{stamp_ns}"], axis=1)
        return np.count_nonzero((speed >= MOVING_M_S) & (labels[f"group_{stamp_ns}"] >= 0))

    stamps = [stamp_ns for stamp_ns in labels["stamps"].tolist() if movers(stamp_ns) >= MIN_CELL_POINTS]
    if not stamps:
        sys.exit(f"nothing moves in {case}: leave it out")
    return sorted({stamps[(2 * i + 1) * len(stamps) // (2 * count)] for i in range(count)})


def recorded(case: Path) -> Iterator[Sweep]:
    tree = TransformBuffer()
    with open_bag(case / "bag") as bag:
        for record in bag.read(bag.topics_of(TF)):
            tree.add(record.message, record.topic == STATIC_TF_TOPIC)
        for cloud in (Cloud.from_message(record.message) for record in bag.read([bag.cloud_topic(None)])):
            poses = (tree.find(frame, cloud.frame_id, cloud.stamp_ns) for frame in ("odom", "base_link"))
            yield Sweep(cloud.columns(*"xyz"), cloud.stamp_ns, *poses)


@cache
def warmed_up(model: str) -> FlowEstimator:
    return FlowEstimator(model, "cpu")


def run_baseline(method: str, case: Path, stamps: list[int]) -> Iterator[Estimate]:
    """Estimate only the sampled sweeps: a baseline remembers nothing, so the others would not help it."""
    estimator, earlier = warmed_up(method), deque(maxlen=LEAD_IN)
    for sweep in recorded(case):
        if sweep.stamp_ns in stamps:
            estimator.reset()
            for each in earlier:
                estimator.skip(each)
            start_s = time.process_time()
            yield Estimate(sweep.stamp_ns, estimator.step(sweep).velocities, time.process_time() - start_s)
        earlier.append(sweep)


def run_ours(method: str, case: Path, stamps: list[int]) -> Iterator[Estimate]:
    """Run `predict` on the whole bag. Its time, with reading and writing, is shared among all the sweeps."""
    warmed_up("")
    with tempfile.TemporaryDirectory() as folder:
        output, start_s = Path(folder) / "flow", time.process_time()
        clouds = predict(case / "bag", output, Settings(device="cpu"), hindsight=method == "hindsight").clouds
        cpu_s = (time.process_time() - start_s) / clouds
        with open_bag(output) as bag:
            for cloud in (Cloud.from_message(record.message) for record in bag.read(["/flow/points"])):
                if cloud.stamp_ns in stamps:
                    yield Estimate(cloud.stamp_ns, cloud.columns("flow_vx", "flow_vy", "flow_vz"), cpu_s)


def estimates(method: str, case: Path, stamps: list[int], folder: Path, again: bool) -> list[Estimate]:
    """Read a method's results from the folder, after adding those that it lacks."""
    paths = {stamp_ns: folder / method / case.name / f"{stamp_ns}.npz" for stamp_ns in stamps}
    if lacking := [stamp_ns for stamp_ns, path in paths.items() if again or not path.exists()]:
        for estimate in (run_baseline if method in METHODS else run_ours)(method, case, lacking):
            print(f"{method} on {case.name}: {estimate.cpu_s:.2f} s", file=sys.stderr)
            paths[estimate.stamp_ns].parent.mkdir(parents=True, exist_ok=True)
            np.savez_compressed(paths[estimate.stamp_ns], **estimate._asdict())
    return [Estimate(**np.load(path)) for path in paths.values()]


def figures(results: dict[Path, list[Estimate]]) -> list[float]:
    """Return a method's row: each case's moving error, the means over the cases, and the median time."""
    errors, stills = [], []
    for case, own in results.items():
        labels, parts = np.load(case / "labels.npz"), []
        for stamp_ns, velocities, _ in own:
            truth, group = (labels[f"{name}_{stamp_ns}"] for name in ("velocity", "group"))
            flow = Flow(stamp_ns, velocities, np.zeros(len(truth), np.uint8))
            parts.append(table(np.zeros_like(truth), truth, group, flow)[group >= 0])  # Range is not scored here.
        errors.append(normalised_error(np.concatenate(parts)))
        stills.append(still_figures(np.concatenate(parts)))
    times_s = [each.cpu_s for own in results.values() for each in own]
    return [*errors, np.mean(errors), *np.mean(stills, axis=0), np.median(times_s)]


def print_table(rows: dict[str, list[float]], cases: list[Path]) -> None:
    """Print Markdown, with a column for each method and the best of each line in bold."""
    lines = [(f"`{case.name}`", "{:.3f}") for case in cases]
    lines += [("Moving error, mean", "{:.3f}"), ("Static error, cm", "{:.2f}"), ("False moving", "{:.2%}")]
    lines += [("Seconds a sweep, median", "{:.3g}")]
    print("| |", " | ".join(TITLES[method] for method in rows), "|")
    print("|---" * (1 + len(rows)) + "|")
    for (name, style), values in zip(lines, zip(*rows.values(), strict=True), strict=True):
        cells, best = [style.format(value) for value in values], style.format(min(values))
        print(f"| {name} |", " | ".join(f"**{cell}**" if cell == best else cell for cell in cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--sweeps", type=int, default=1, help="how many of each case to score")
    parser.add_argument("--methods", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--cache", type=Path, help="keep each method's results here, and use those that are there")
    parser.add_argument("--again", nargs="+", choices=TITLES, default=[], help="run these although they are cached")
    given, rows = parser.parse_args(), {}
    samples = {case: sample(case, given.sweeps) for case in given.cases}
    with tempfile.TemporaryDirectory() as scratch:
        for method in given.methods:
            where = given.cache or Path(scratch), method in given.again
            rows[method] = figures({case: estimates(method, case, stamps, *where) for case, stamps in samples.items()})
    print_table(rows, given.cases)


if __name__ == "__main__":
    main()
