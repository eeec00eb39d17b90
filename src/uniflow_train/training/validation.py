"""Validation during training: `evaluate`'s metrics on each store, shared among the processes."""

from functools import reduce
from operator import add
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from torch import distributed

from uniflow_core.common.errors import UniflowError
from uniflow_core.models.network import Network
from uniflow_train.evaluation.metrics import CONVENTIONS, Tally
from uniflow_train.evaluation.networks import predictor_for
from uniflow_train.evaluation.sweeps import Options, score, scored_sweeps
from uniflow_train.training.config import TrainConfig

Item = TypeVar("Item")


def gathered(item: Item) -> list[Item]:
    """Return every process's item."""
    if not distributed.is_initialized():
        return [item]
    items = [item] * distributed.get_world_size()
    distributed.all_gather_object(items, item)
    return items


class Validation:
    """Lists its sweeps at once, so that a bad store is named before training starts."""

    def __init__(self, config: TrainConfig) -> None:
        self._best_by = config.best_by
        self._convention = config.convention
        self._sweeps = {}
        for store in config.validation_stores:
            sweeps = scored_sweeps(store, Options())
            count = min(len(sweeps), config.validation_sweeps or len(sweeps))
            self._sweeps[str(store)] = [sweeps[i] for i in np.linspace(0, len(sweeps) - 1, count).astype(int)]

    def run(self, network: Network, rank: int, processes: int) -> dict[str, Any]:
        """Return figures over all the stores, each store's under `stores`, and under `score` the one to minimise."""
        if not self._sweeps:
            return {}
        predictor = predictor_for(network.eval())
        convention = CONVENTIONS[self._convention]
        own: list[Tally] | UniflowError
        try:
            own = [score(predictor, sweeps[rank::processes], convention, Options()) for sweeps in self._sweeps.values()]
        except UniflowError as error:
            own = error
        network.train()
        parts: list[Any] = gathered(own)
        for part in parts:
            if isinstance(part, UniflowError):  # In every process, or the others would wait.
                raise part
        tallies = {name: reduce(add, shares) for name, *shares in zip(self._sweeps, *parts, strict=True)}
        stores = {name: _figures(tally) for name, tally in tallies.items()}
        scores = [each[self._best_by] for each in stores.values() if self._best_by in each]
        return _figures(reduce(add, tallies.values())) | {"stores": stores, "score": fmean(scores) if scores else None}


def _figures(tally: Tally) -> dict[str, float]:
    report = tally.report()
    figures = {"dynamic": report["bucketed"]["dynamic"], "three_way": report["three_way"]["mean"], **report["objects"]}
    if report["semantic"]:
        figures["miou"] = report["semantic"]["miou"]
    return {name: value for name, value in figures.items() if value is not None}
