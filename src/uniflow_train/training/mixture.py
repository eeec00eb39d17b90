"""Labelled samples from a mixture of stores."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from uniflow_core.common.arrays import Array
from uniflow_core.common.errors import UniflowError
from uniflow_train.progress import progress
from uniflow_train.stores.augmentation import Augmentation, Store
from uniflow_train.stores.store import Scene, scene_paths
from uniflow_train.stores.variation import Variation
from uniflow_train.training.objectives.objective import Objective, Sample


class Mixture(NamedTuple):
    """Stores and how they are drawn from, as in the training configuration."""

    stores: Sequence[Path | Store]
    weights: str | Sequence[float] = "proportional"
    scene_fraction: float = 1.0
    seed: int = 0


class Samples(Dataset[Sample]):
    """Without augmentation, each labelled sweep once. With it, number n is a draw that depends only on n and the seed.

    A draw takes a store, and then one of its sweeps, with replacement.
    """

    def __init__(
        self, mixture: Mixture, objective: Objective[Any, Any, Any], augmentation: Augmentation | None = None
    ) -> None:
        self.stores = [Store.model_validate(store) for store in mixture.stores]
        self._objective = objective
        self._augmentation = augmentation
        self._seed = mixture.seed
        self._paths: list[Path] = []
        parts = [self._list(store.path, mixture.scene_fraction) for store in self.stores]
        self._sweeps = np.concatenate(parts)  # One array, as every worker gets a copy.
        self.sizes = np.array([len(part) for part in parts])
        named = {"proportional": self.sizes, "uniform": np.ones(len(parts))}
        weights = named[mixture.weights] if isinstance(mixture.weights, str) else mixture.weights
        self.chances = np.divide(weights, np.sum(weights))
        self._is_proportional = mixture.weights == "proportional"

    def _list(self, store: Path, fraction: float) -> Array:
        """Return rows of scene and sweep. A smaller fraction's scenes are among a larger one's."""
        paths = scene_paths(store)
        found = []
        order = np.random.default_rng(self._seed).permutation(len(paths))
        kept = sorted(order[: max(1, int(fraction * len(paths) + 1e-9))])
        for number in progress(kept, f"Listing {store}"):
            with Scene(paths[number]) as scene:
                found += [(len(self._paths), index) for index in scene.labelled()]
            self._paths.append(paths[number])
        if not found:
            raise UniflowError(f"the store {store} has no labelled sweep: give a split that has labels")
        return np.array(found, np.int32)

    def warnings(self) -> Iterator[str]:
        """Name the stores that do not suit the network, judging by each one's first scene."""
        for store, first in zip(self.stores, self.sizes.cumsum() - self.sizes, strict=True):
            scene_number, _ = self._sweeps[first]
            with Scene(self._paths[scene_number]) as scene:
                if line := self._objective.warning(scene):
                    yield f"{store.path} {line}"

    def __len__(self) -> int:
        return len(self._sweeps)

    def __getitem__(self, number: int) -> Sample:
        history = self._objective.history
        variation = Variation()
        if vary := self._augmentation:
            rng = np.random.default_rng((self._seed, number))
            number, store = self._draw(rng)
            if rng.random() < vary.short_history:
                history = int(rng.integers(1, history + 1) if rng.random() < 0.3 else 1)
            variation = Variation.draw(vary, rng, store.beam_dropout)
        scene_number, index = self._sweeps[number].tolist()
        with Scene(self._paths[scene_number]) as scene:
            return self._objective.sample(scene, index, history, variation)

    def _draw(self, rng: np.random.Generator) -> tuple[int, Store]:
        ends = self.sizes.cumsum()
        if self._is_proportional:
            number = int(rng.integers(len(self)))
        else:
            chosen = rng.choice(len(ends), p=self.chances)
            number = int(rng.integers(ends[chosen] - self.sizes[chosen], ends[chosen]))
        return number, self.stores[np.searchsorted(ends, number, "right")]
