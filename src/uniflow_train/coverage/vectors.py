"""A Bag of Flow Vectors: sampling one from a stream of frames, and saving it. See docs/guides/coverage.md."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_train.recordings.damage import parsing

FORMAT_VERSION = 1
INTERVAL_S = 0.1
"""Every LiDAR's displacements are over this time, whatever its sweep rate."""
MOVING_M_S = 0.5
MOVING_IN_IMAGES = 0.002
"""Of half the crop's width: about half a pixel in 512."""

STORE, RECORDING, IMAGES = "store", "recording", "images"


@dataclass(frozen=True)
class Recipe:
    """What goes into a bag. Bags can be compared only if these agree."""

    points: str = "moving"
    """`moving` or `all`."""
    weighting: str = "vector"
    """`vector` or `frame`: which of the two count equally."""
    half_width_m: float | None = None
    """Of the bird's-eye square. None for images."""
    height: bool = False

    @property
    def speed_unit(self) -> float:
        """What a displacement of length 1 is: m/s for LiDAR, and half-widths for images."""
        return self.half_width_m / INTERVAL_S if self.half_width_m else 1.0

    @property
    def moving_speed(self) -> float:
        """The least speed that counts as moving, in that unit."""
        return MOVING_M_S if self.half_width_m else MOVING_IN_IMAGES


class Frame(NamedTuple):
    """One frame's labelled correspondences, inside the square or not. Rows with a NaN are unlabelled."""

    scene: str
    rows: Float32


@dataclass(frozen=True)
class VectorBag:
    """A sample of a dataset's vectors."""

    rows: Float32
    """(N, 4): x, y, dx and dy, in half-widths of the square from its centre. With height, x, y, z, dx, dy and dz."""
    weights: Float64
    """(N,): how much of the dataset each row stands for."""
    scenes: Array
    """(N,) numbers, which serve only to resample scenes."""
    recipe: Recipe
    kind: str = STORE
    origin: str = ""
    """The path that it was read from."""
    vectors: int = 0
    """How many the rows were sampled from."""
    top_speed: float = 0.0
    """Among all of those."""

    def __len__(self) -> int:
        return len(self.rows)

    def scene_count(self) -> int:
        """Return how many scenes its rows come from."""
        return int(np.count_nonzero(np.bincount(self.scenes)))

    def speeds(self) -> Float32:
        """Return each row's speed, in the recipe's unit."""
        return _speeds(self.rows, self.recipe)

    def subsampled(self, size: int, seed: int) -> "VectorBag":
        """Return at most this many of the rows, which together still stand for the whole dataset."""
        if len(self) <= size:
            return self
        kept, threshold = _highest(self.weights / (1 - np.random.default_rng(seed).random(len(self))), size)
        weights = np.maximum(self.weights[kept], threshold)
        return replace(self, rows=self.rows[kept], weights=weights, scenes=self.scenes[kept])


def collect(frames: Iterable[Frame], recipe: Recipe, size: int, seed: int) -> VectorBag:
    """Keep at most `size` vectors, in memory that does not grow with the dataset.

    This is priority sampling (Duffield et al., 2007): a row's priority is its weight over a random number, the highest
    are kept, and each then weighs at least the highest priority that was not.
    """
    rng = np.random.default_rng(seed)
    numbers = dict[str, int]()
    nothing = (np.empty((0, 6 if recipe.height else 4), np.float32), np.empty(0), np.empty(0, np.int32), np.empty(0))
    held: list[tuple[Array, ...]] = [nothing]
    count, vectors, threshold, top_speed = 0, 0, 0.0, 0.0
    for scene, rows in frames:
        speeds = _speeds(rows, recipe)
        is_used = np.isfinite(speeds) & (np.abs(rows[:, :2]) <= 1).all(axis=1)
        used = np.flatnonzero(is_used & (speeds >= recipe.moving_speed) if recipe.points == "moving" else is_used)
        if not len(used):
            continue
        vectors += len(used)
        top_speed = max(top_speed, float(speeds[used].max()))
        weight = 1 / len(used) if recipe.weighting == "frame" else 1.0
        priorities = weight / (1 - rng.random(len(used)))
        used = used[priorities > threshold]
        priorities = priorities[priorities > threshold]
        number = numbers.setdefault(scene, len(numbers))
        held.append((rows[used], np.full(len(used), weight), np.full(len(used), number, np.int32), priorities))
        count += len(used)
        if count > 2 * size or len(held) > 10_000:
            held, threshold = _pruned(held, size, threshold)
            count = len(held[0][0])
    ((rows, weights, scenes, _),), threshold = _pruned(held, size, threshold)
    weights = np.maximum(weights, threshold)
    return VectorBag(rows.astype(np.float32), weights, scenes, recipe, vectors=vectors, top_speed=top_speed)


def _speeds(rows: Float32, recipe: Recipe) -> Float32:
    moves = rows[:, rows.shape[1] // 2 :]
    return np.sqrt(np.einsum("ij,ij->i", moves, moves)) * np.float32(recipe.speed_unit)


def _pruned(held: list[tuple[Array, ...]], size: int, threshold: float) -> tuple[list[tuple[Array, ...]], float]:
    columns = [np.concatenate(parts) for parts in zip(*held, strict=True)]
    kept, highest_left = _highest(columns[-1], size)
    return [tuple(column[kept] for column in columns)], max(threshold, highest_left)


def _highest(priorities: Float64, size: int) -> tuple[Array, float]:
    """Return the rows of the `size` highest in their old order, and the highest of the rest."""
    if len(priorities) <= size:
        return np.arange(len(priorities)), 0.0
    order = np.argpartition(-priorities, size)
    return np.sort(order[:size]), float(priorities[order[size]])


def save(bag: VectorBag, path: Path) -> None:
    """Write a bag as a NumPy archive."""
    facts = {name: getattr(bag, name) for name in ("kind", "origin", "vectors", "top_speed")}
    about = json.dumps({"format_version": FORMAT_VERSION, "recipe": asdict(bag.recipe), **facts})
    with path.open("wb") as file:
        np.savez(file, bag_of_flow_vectors=about, rows=bag.rows, weights=bag.weights, scenes=bag.scenes)


def load(path: Path) -> VectorBag | None:
    """Read a saved bag, or return None if this NumPy archive is something else."""
    with parsing(path, "save it again"):
        if isinstance(archive := np.load(path), np.ndarray):  # A single array, whatever its file is called.
            return None
        with archive:
            if "bag_of_flow_vectors" not in archive:
                return None
            about = json.loads(archive["bag_of_flow_vectors"].item())
            if (version := about.pop("format_version")) > FORMAT_VERSION:
                raise UniflowError(f"{path} has bag format {version}, newer than {FORMAT_VERSION}: upgrade uniflow_ros")
            return VectorBag(
                archive["rows"], archive["weights"], archive["scenes"], Recipe(**about.pop("recipe")), **about
            )
