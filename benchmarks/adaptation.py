"""What `adapt` and `label` are worth: learn from one part of a recording without its labels, and score the rest.

python benchmarks/adaptation.py FOLDER [DRIVE...] [--seeds N] [--steps N] [--student]

A DRIVE holds `bag` and `labels.npz`, as for benchmarks/baselines.py, and is cut in halves. A simulated sensor that the
shipped model handles badly is always tried. With --student, a narrow DeltaFlow learns from each first half's labels
instead. Run it again to resume.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from commands import run
from scoring import RANGE, normalised_error, still_figures, table
from simulated import NEAR_M, TRUCK, measure, shots
from uniflow_core import Flow, FlowEstimator
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.ops.se3 import invert, make_pose, transform
from uniflow_core.stream.records import ReceivedCloud
from uniflow_train.recordings import writer
from uniflow_train.recordings.recording import Reading, Transforms, open_recording
from uniflow_train.recordings.report import Report
from uniflow_train.recordings.runner import run as run_recording
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.layout import Place

STUDENT = Path(__file__).resolve().parents[1] / "config/student.yaml"
UNIT = replace(TRUCK[0], base_from_lidar=make_pose((0, 0, 1.0), (0, 0, 0, 1)), columns=900, noise_m=0.2)
"""Its ranges are six times as noisy as any that the shipped model was trained on."""
AWKWARD = DriveOptions(41, Place.SQUARE, rate_hz=10, rain=0, compensated=True, rig=(UNIT,))
ORDINARY = DriveOptions(11)
ADAPTING_SEEDS, AWKWARD_SEEDS, ORDINARY_SEEDS = (
    range(first, first + 12) for first in (4_100_000, 4_200_000, 4_300_000)
)

Scorer = Callable[[Path | None], np.ndarray]
"""From weights, or None for the shipped ones, to a table of points."""


def write_halves(bag: Path, halves: list[Path]) -> None:
    for number, half in enumerate(halves):
        with (
            open_recording(bag, Reading(Settings()), print) as recording,
            writer.staged_bag(half, force=True) as out,
        ):
            count = 0
            for event in recording.events:
                if isinstance(event, Transforms):
                    out.write_transforms(*event)
                elif isinstance(event, ReceivedCloud):
                    if 2 * count // recording.clouds == number:
                        out.write_cloud(recording.topics[0], event.time_ns, event.cloud)
                    count += 1


def write_drive(bag: Path, drive: Drive) -> None:
    mount = drive.rig[0].base_from_lidar
    with writer.staged_bag(bag, force=True) as out:
        for index, sweep in enumerate(drive):
            if not index:
                out.write_mount(sweep.stamp_ns, mount)
            columns = dict(zip("xyz", transform(invert(mount), sweep.xyz).T, strict=True))
            out.write_sweep(Cloud.from_columns(sweep.stamp_ns, writer.LIDAR_FRAME, columns), sweep.world_from_frame)


def score_recording(bag: Path, labels: Path, model: Path | None) -> np.ndarray:
    """Score every labelled sweep but the first, as the node would estimate it."""
    settings, report, truth, parts = Settings(model=str(model or "")), Report(), np.load(labels), []
    with open_recording(bag, Reading(settings), print) as recording:
        for number, (annotated,) in enumerate(run_recording(recording, settings, report).steps):
            if number and f"group_{annotated.cloud.stamp_ns}" in truth:
                group, velocity = (truth[f"{name}_{annotated.cloud.stamp_ns}"] for name in ("group", "velocity"))
                rows, flow = group >= 0, annotated.flow
                own = Flow(0, flow.velocities[rows], flow.states[rows])
                parts.append(table(annotated.xyz[rows], velocity[rows].astype(np.float32), group[rows], own))
    return np.concatenate(parts)


def score_simulation(seeds: Iterable[int], options: DriveOptions, model: Path | None) -> np.ndarray:
    rows, _ = measure(FlowEstimator(model), (shots(seed, options) for seed in seeds))
    return rows[rows[:, RANGE] < NEAR_M]


def cases(folder: Path, drives: list[Path]) -> Iterator[tuple[str, list[Path], Scorer]]:
    """Yield each one's name, the bags to learn from, and the way to score."""
    for drive in drives:
        halves = [folder / f"{drive.name}-{half}" for half in ("first", "second")]
        if not halves[1].exists():
            write_halves(drive / "bag", halves)
        yield drive.name, halves[:1], partial(score_recording, halves[1], drive / "labels.npz")
    bags = [folder / f"awkward-{seed}" for seed in ADAPTING_SEEDS]
    for bag, seed in zip(bags, ADAPTING_SEEDS, strict=True):
        if not bag.exists():
            write_drive(bag, Drive(seed, AWKWARD))
    yield "awkward", bags, partial(score_simulation, AWKWARD_SEEDS, AWKWARD)


def remembered(path: Path, work: Callable[[], object]) -> object:
    if not path.exists():
        path.write_text(json.dumps(work()))
    return json.loads(path.read_text())


def figures(scorer: Scorer, model: Path | None) -> str:
    rows = scorer(model)
    return f"{normalised_error(rows):.3f} ({still_figures(rows)[1]:.2%})"


def adapted(bags: list[Path], weights: Path, *options: object) -> str:
    start_s = time.monotonic()
    cost = run("adapt", *bags, "-o", weights, "--force", *options)
    return f"{cost.cpu_s / 60:.1f} | {(time.monotonic() - start_s) / 60:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("drives", type=Path, nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="by default, adapt's own or the student's")
    parser.add_argument("--student", action="store_true")
    given = parser.parse_intermixed_args()
    folder, ordinary = given.folder, partial(score_simulation, ORDINARY_SEEDS, ORDINARY)
    folder.mkdir(parents=True, exist_ok=True)
    if given.student:
        return teach(folder, list(islice(cases(folder, given.drives), len(given.drives))), given.steps)

    print("| Recording | Seed | Moving error (false moving) | In ordinary simulation | CPU minutes | Minutes |")
    before = remembered(folder / "ordinary.json", partial(figures, ordinary, None))
    for name, bags, scorer in cases(folder, given.drives):
        print(f"| {name} | before | {remembered(folder / f'{name}.json', partial(figures, scorer, None))} | {before} |")
        for seed in range(given.seeds):
            weights, options = folder / f"{name}-{seed}.safetensors", ["--seed", seed]
            options += ["--steps", given.steps] if given.steps else []
            cost = remembered(weights.with_suffix(".cost"), partial(adapted, bags, weights, *options))
            own = remembered(weights.with_suffix(".json"), partial(figures, scorer, weights))
            other = remembered(weights.with_suffix(".ordinary"), partial(figures, ordinary, weights))
            print(f"| {name} | {seed} | {own} | {other} | {cost} |", flush=True)
    return None


def teach(folder: Path, real: list[tuple[str, list[Path], Scorer]], steps: int | None) -> None:
    """Standing still scores 1."""
    for name, bags, scorer in real:
        store, output = folder / f"{name}-labelled", folder / f"{name}-student"
        run("label", *bags, "-o", store)
        settings = [f"stores={store}", f"output={output}", *([f"steps={steps}"] if steps else [])]
        cpu_s, _ = remembered(output.with_suffix(".cost"), partial(run, "train", STUDENT, *settings))
        print(
            f"| {name} | {figures(scorer, output / 'model.safetensors')} | {cpu_s / 60:.1f} CPU minutes |", flush=True
        )


if __name__ == "__main__":
    main()
