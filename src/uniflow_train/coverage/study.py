"""Sources set against a target: every figure that the report shows."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from uniflow_core.common.arrays import Bool, Float32
from uniflow_train.coverage import compare
from uniflow_train.coverage.vectors import INTERVAL_S, RECORDING, STORE, VectorBag

FORMAT_VERSION = 1
LABELS = {STORE: "the store's labels", RECORDING: "model-labelled"}


@dataclass(frozen=True)
class Metric:
    """When two vectors count as alike."""

    displacement_weight: float
    epsilon: float


class Study:
    """Compares bags of one recipe. The sources are first subsampled to the smallest one's size."""

    def __init__(
        self, name: str, target: VectorBag, sources: Mapping[str, VectorBag], metric: Metric, seed: int
    ) -> None:
        self.name = name
        self.target = target
        self.sources = sources
        self.metric = metric
        self._seed = seed
        self.size = min(map(len, sources.values()))
        self._distances: dict[str, Float32] = {}
        own = compare.Neighbours(target, metric.displacement_weight)
        pairs = [self._compare(own, source, bag.subsampled(self.size, seed)) for source, bag in sources.items()]
        pairs.sort(key=lambda pair: pair["target_to_source"]["mean_distance"])
        self.pairs: list[dict[str, Any]] = [pair | {"rank": rank} for rank, pair in enumerate(pairs, 1)]
        nearest = np.minimum.reduce(list(self._distances.values()))
        self.together = compare.summarise(target, nearest, metric.epsilon, seed)
        self.is_covered: Bool = nearest <= metric.epsilon
        """For each of the target's rows: by any source."""
        stores = [source for source, bag in sources.items() if bag.kind == STORE] or list(sources)
        weights = compare.mixture(target, [self._distances[source] for source in stores], metric.epsilon)
        self.mixture = dict(zip(stores, weights.round(3).tolist(), strict=True))
        """Of the sources that can be trained on, if any can."""

    def _compare(self, own: compare.Neighbours, name: str, source: VectorBag) -> dict[str, Any]:
        other = compare.Neighbours(source, self.metric.displacement_weight)
        epsilon = self.metric.epsilon
        self._distances[name] = own.distances_to(other)
        return {
            "source": name,
            "target": self.name,
            "target_to_source": compare.summarise(self.target, self._distances[name], epsilon, self._seed),
            "source_to_target": compare.summarise(source, other.distances_to(own), epsilon, self._seed),
        }

    def as_json(self) -> dict[str, Any]:
        """Return the figures, with what they depend on."""
        recipe = self.target.recipe
        settings = {
            "interval_s": INTERVAL_S if recipe.half_width_m else None,
            "source_size": self.size,
            "seed": self._seed,
        }
        return {
            "format_version": FORMAT_VERSION,
            "options": asdict(recipe) | asdict(self.metric) | settings,
            "target": _describe(self.name, self.target),
            "sources": [_describe(*each) for each in self.sources.items()],
            "pairs": self.pairs,
            "target_to_all_sources": self.together,
            "mixture": self.mixture,
        }


def _describe(name: str, bag: VectorBag) -> dict[str, Any]:
    return {
        "name": name,
        "kind": bag.kind,
        "labels": LABELS.get(bag.kind, "the files' annotations"),
        "vectors": bag.vectors,
        "sampled": len(bag),
        "scenes": bag.scene_count(),
        "top_speed": bag.top_speed,
    }
