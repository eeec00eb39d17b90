"""Labelled windows from stores, prepared by the code that the node runs.

Labels point forward in time and the network looks back, so a window takes a scene's sweeps in reverse:
its "previous" frame is the next sweep, and the label is the shift that the network should give.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from torch.utils.data import Dataset

from uniflow_core.arrays import Array, Bool, Float32, Float64
from uniflow_core.errors import UniflowError
from uniflow_core.frames import Frame, Window, make_frame, make_window
from uniflow_core.models.lite.network import LiteConfig
from uniflow_core.poses import make_pose, transform
from uniflow_train.datasets.store import Scene, scene_paths
from uniflow_train.training.config import Augmentation

_NO_AUGMENTATION = Augmentation(turn=False, beam_dropout=0, short_history=0, pose_noise_m=0, pose_noise_deg=0)


@dataclass
class Sample:
    """A window, and the truth about the N points of its newest frame."""

    name: str
    window: Window
    shift_m: Float32
    """(N, 2)."""
    is_valid: Bool
    track_id: Array


def labelled_sweeps(stores: Sequence[Path]) -> list[tuple[Path, int]]:
    """List every scene and sweep that has labels."""
    found: list[tuple[Path, int]] = []
    for store in stores:
        before = len(found)
        for path in scene_paths(store):
            with Scene(path) as scene:
                found += [(path, index) for index in range(len(scene)) if scene.is_labelled(index)]
        if len(found) == before:
            raise UniflowError(f"the store {store} has no labelled sweep: give scenes of two sweeps or more")
    return found


class Samples(Dataset[Sample]):
    """Without augmentation, each sweep once. With it, number n is a draw that depends only on n and the seed."""

    def __init__(
        self, stores: Sequence[Path], model: LiteConfig, augmentation: Augmentation | None = None, seed: int = 0
    ) -> None:
        self._sweeps, self._model, self._augmentation, self._seed = labelled_sweeps(stores), model, augmentation, seed

    def __len__(self) -> int:
        return len(self._sweeps)

    def __getitem__(self, number: int) -> Sample:
        rng = np.random.default_rng((self._seed, number))
        path, index = self._sweeps[rng.integers(len(self)) if self._augmentation else number]
        with Scene(path) as scene:
            return self._read(scene, index, f"{path.name}:{index}", self._augmentation or _NO_AUGMENTATION, rng)

    def _read(self, scene: Scene, index: int, name: str, vary: Augmentation, rng: np.random.Generator) -> Sample:
        history = self._model.history
        if rng.random() < vary.short_history:
            history = int(rng.integers(1, history + 1) if rng.random() < 0.3 else 1)
        indices = sorted({index, index + 1, min(index + history, len(scene) - 1)})
        turned_from_vehicle = _random_turn(rng) if vary.turn else np.eye(4)
        every = int(rng.choice((2, 2, 3, 4))) if rng.random() < vary.beam_dropout else 1
        phase, drift = rng.integers(every), rng.random() ** 2
        frames: list[Frame] = []
        for i in indices:
            xyz, kept = scene.xyz(i), _kept_beams(scene, i, every, phase)
            pose = scene.pose(i) @ _pose_error(rng, vary, drift) @ turned_from_vehicle.T
            turned = transform(turned_from_vehicle, xyz[kept])
            frames.append(make_frame(turned, pose, scene.stamps_ns[i], self._model.range_m))
            if i == index:
                points = np.flatnonzero(frames[0].rows >= 0)
                source = np.empty(len(frames[0].xyz), np.int64)  # One of the sweep's points for each voxel.
                source[frames[0].rows[points]] = np.arange(len(xyz))[kept][points]
                labels = scene.labels(i)
                flow_m = scene.flow_m(i, xyz[source], labels.total_flow_m[source])
        shift_m = transform(turned_from_vehicle, flow_m)[:, :2]
        return Sample(name, make_window(frames), shift_m, labels.is_valid[source], labels.track_id[source])


def _kept_beams(scene: Scene, index: int, every: int, phase: np.int64) -> Bool | slice:
    """Select every n-th beam, unless that would leave fewer than about twelve."""
    beam_id = scene.beam_id(index) if every > 1 else None
    if beam_id is None or not len(beam_id) or beam_id.max() < 12 * every:
        return slice(None)
    return np.asarray(beam_id % every == phase)


def _random_turn(rng: np.random.Generator) -> Float64:
    """Return a turn about z, mirrored half of the time."""
    half = rng.uniform(0, math.pi)
    turn = make_pose((0, 0, 0), (0, 0, math.sin(half), math.cos(half)))
    turn[:, 1] *= rng.choice((-1, 1))
    return turn


def _pose_error(rng: np.random.Generator, vary: Augmentation, share: float) -> Float64:
    turn = Rotation.from_rotvec(rng.normal(0, share * vary.pose_noise_deg, 3), degrees=True)
    return make_pose(rng.normal(0, share * vary.pose_noise_m, 3), turn.as_quat())
