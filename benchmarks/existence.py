"""The calibration of the tracks' existence probability on simulated drives, and the fitting of its weights.

python benchmarks/existence.py [--drives N] [--fit]

--fit overwrites the shipped weights. The tracks depend on the weights, so fit twice after changing the model.
"""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import torch
from safetensors.numpy import save_file

from uniflow_core import FlowEstimator, Sweep
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.tracking import existence
from uniflow_core.tracking.free_space import FreeSpace
from uniflow_train.progress import progress
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.hazards import Hazard

FITTING_SEED, CHECKING_SEED = 6_000_000, 7_000_000
SWEEPS = 40
MOVING_M_S = 0.25  # Half the speed from which points are reported as moving.
MEMBERS = 3  # One network's verdict on a doubtful track changes with its seed.
HIDDEN = 24
STEPS = 2000
BATCH = 2048
DECAY = 2e-5


class Samples:
    """The inputs of every sighting of a track, whether its points move, and whether it is their object's main track."""

    def __init__(self) -> None:
        self._inputs: list[np.ndarray] = []
        self._labels: list[np.ndarray] = []
        self.mover = np.zeros(0, int)
        """For each point of the cloud that is being estimated, the true mover that it lies on, or 0."""

    @contextmanager
    def recording(self) -> Iterator[None]:
        observe = existence.observe

        def record(tracks: np.ndarray, seen: existence.Sighting, free_space: FreeSpace) -> None:
            observe(tracks, seen, free_space)
            mover = np.zeros(len(seen.sweep.xyz) + 2, int)  # Ground and unused points go to the last two.
            mover[seen.sweep.rows] = self.mover
            shared = np.zeros((len(tracks), mover.max() + 1))
            np.add.at(shared, (seen.owner, mover[seen.movers.rows]), 1)
            if len(tracks):
                own, is_seen = shared.argmax(1), seen.found.points > 0
                self._inputs.append(existence.inputs(tracks)[is_seen])
                self._labels.append(np.column_stack([own > 0, shared.argmax(0)[own] == np.arange(len(own))])[is_seen])

        with patch.object(existence, "observe", record):
            yield

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.vstack(self._inputs), np.vstack(self._labels)


def options_of(seed: int) -> DriveOptions:
    """Every drive has hazards. A third have the simulator's variety, a quarter wires, and a fifth a fixed sensor."""
    wires = frozenset([Hazard.WIRES] * (seed % 4 == 0))
    return DriveOptions(
        SWEEPS + 1, hazards=1, compensated=False, forced_hazards=wires, variety=seed % 3 == 0, fixed=seed % 5 == 0
    )


def collect(seeds: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
    estimator, samples = FlowEstimator(), Samples()
    with samples.recording():
        for seed in seeds:
            options = options_of(seed)
            drive = Drive(seed, options)
            estimator.reset()
            for index in range(SWEEPS):
                source = drive.sweep(index)
                is_moving = np.linalg.norm(drive.velocities(index, source), axis=1) > MOVING_M_S
                samples.mover = (source.labels.track_id * is_moving)[np.argsort(source.sensor_id, kind="stable")]
                sweeps = []
                for unit, mount in enumerate(source.frame_from_sensor):
                    own = source.sensor_id == unit
                    xyz, pose = transform(invert(mount), source.xyz[own]), source.world_from_frame @ mount
                    sweeps.append(Sweep(xyz, source.stamp_ns, pose, mount, source.point_time_s[own]))
                estimator.step(*sweeps)
    return samples.arrays()


def without_rays(inputs: np.ndarray) -> np.ndarray:
    blind = inputs.copy()
    blind[:, existence.FROM_RAYS] = 0
    return blind


def fit(inputs: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Return the weights that `existence.probabilities` takes: several networks side by side, their logits averaged."""
    members = [fit_one(inputs, labels, seed) for seed in range(MEMBERS)]
    weights = {name: np.hstack([each[name] for each in members]) for name in ("read", "read_bias")}
    weights["judge"] = np.vstack([each["judge"] for each in members]) / MEMBERS
    return weights | {name: np.mean([each[name] for each in members], 0) for name in ("linear", "linear_bias")}


def fit_one(inputs: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    torch.manual_seed(seed)
    inputs = np.vstack([inputs, without_rays(inputs)])
    mean, spread = inputs.mean(0), inputs.std(0)
    scaled = torch.tensor((inputs - mean) / spread, dtype=torch.float32)
    truth = torch.tensor(np.vstack([labels, labels]), dtype=torch.float32)
    counted = torch.column_stack([torch.ones(len(truth)), truth[:, 0]])  # Only movers have a main track.
    counted /= torch.tensor(np.exp(inputs[:, :1] / 2))  # The first sightings decide whether a track is listed.
    signs = torch.tensor([*existence.INPUTS.values()])
    linear, read, judge = (
        torch.nn.Linear(len(signs), 2),
        torch.nn.Linear(len(signs), HIDDEN),
        torch.nn.Linear(HIDDEN, 2),
    )
    groups = [{"params": linear.parameters()}, {"params": [*read.parameters(), judge.weight], "weight_decay": DECAY}]
    optimizer = torch.optim.Adam(groups, 0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(truth), (BATCH,))
        logits = linear(scaled[rows]) + read(scaled[rows]).tanh() @ judge.weight.T
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, truth[rows], counted[rows]).backward()
        optimizer.step()
        schedule.step()
        with torch.no_grad():
            for layer in (linear, read):
                layer.weight[layer.weight * signs < 0] = 0
            judge.weight.clamp_(min=0)
    weights = {"judge": judge.weight.detach().double().numpy().T.copy()}
    for name, layer in (("linear", linear), ("read", read)):
        matrix = (layer.weight.detach().numpy() / spread).T.copy()
        weights |= {name: matrix, f"{name}_bias": layer.bias.detach().numpy() - mean @ matrix}
    return weights


def report(inputs: np.ndarray, labels: np.ndarray, weights: dict[str, np.ndarray]) -> None:
    exists = labels.all(1)
    for name, rows in (("with range images", inputs), ("without", without_rays(inputs))):
        said = existence.probabilities(rows, weights).prod(1)
        print(f"{name}: {len(said):,} sightings, Brier score {np.mean((said - exists) ** 2):.4f}")
        for low, high in pairwise((0, 0.05, 0.2, 0.5, 0.8, 0.95, 1)):
            if (own := (low < said) & (said <= high)).any():
                print(
                    f"  {low:4} to {high:4}: {own.sum():6,}, said {said[own].mean():.3f}, true {exists[own].mean():.3f}"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--drives", type=int, help="90 to fit, and 20 to check")
    parser.add_argument("--fit", action="store_true")
    given = parser.parse_args()
    first, drives = (FITTING_SEED, given.drives or 90) if given.fit else (CHECKING_SEED, given.drives or 20)
    inputs, labels = collect(progress(range(first, first + drives), "Drives", drives))
    weights = existence.WEIGHTS
    if given.fit:
        weights = fit(inputs, labels)
        save_file(weights, existence.WEIGHTS_FILE)
    report(inputs, labels, weights)


if __name__ == "__main__":
    main()
