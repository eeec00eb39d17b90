"""An unbroken series of sweeps of any length, reviewed in chunks that overlap."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import OBJECT
from uniflow_core.models.flow_model import FlowModel
from uniflow_core.preprocess.prepared import PreparedSweep, prepare_sweep
from uniflow_train.results.hindsight.backward import run_backwards
from uniflow_train.results.hindsight.boxes import headings_of
from uniflow_train.results.hindsight.chunk import Chunk, Pass
from uniflow_train.results.hindsight.review import review
from uniflow_train.results.hindsight.sweep_results import SweepResult, sweep_results
from uniflow_train.results.hindsight.track import Track

SWEEPS = 150
MARGIN = 30
"""How many sweeps are settled at a time, and how many more on each side are looked at for that."""


_CLOUD_STRIDE = 7  # The whole cloud is most of a sweep's memory. Only the slope of its lowest beam is read again.


class Series:
    """`add` each sweep, and `finish`. Together they return one result for each, in order."""

    def __init__(self, model: FlowModel, settings: EstimatorSettings, new_ids: Iterator[int]) -> None:
        self._model = model
        self._settings = settings
        self._new_ids = new_ids
        self._sweeps: list[PreparedSweep] = []
        self._forward: list[Pass] = []
        self._backward: list[Pass] = []
        self._given: list[Array] = []
        """The ids of the points of the first sweeps, which are settled."""
        self._last = np.zeros(0, OBJECT)
        """The objects of the last of those."""

    def __len__(self) -> int:
        return len(self._sweeps)

    def add(self, sweep: PreparedSweep, forward: Pass) -> list[SweepResult]:
        """Take a sweep that has points, with what the pipeline found for it."""
        images = sweep.images
        if not images:
            spec = self._model.spec._replace(visibility=True)
            images = prepare_sweep(sweep.cloud, sweep.odom_from_level, spec, sweep.ground).images
        cloud = sweep.cloud._replace(xyz=sweep.cloud.xyz[::_CLOUD_STRIDE].copy())
        self._sweeps.append(replace(sweep, cloud=cloud, rows=sweep.rows[:0].copy(), images=images))
        self._forward.append(forward)
        return self._settle(len(self) - MARGIN) if len(self) >= len(self._given) + SWEEPS + MARGIN else []

    def finish(self) -> list[SweepResult]:
        """Settle the rest. A series needs two sweeps."""
        return self._settle(len(self))

    def _settle(self, end: int) -> list[SweepResult]:
        start = len(self._given)
        last_id = max((int(each.ids.max()) for each in self._backward), default=0)
        backward = self._backward + run_backwards(self._sweeps[start:], self._model, self._settings, last_id)
        chunk = Chunk(self._sweeps, self._forward, backward)
        found = review(chunk, self._given)
        ids = self._identify(found.movers)
        headings = dict(
            zip(self._last["id"].tolist(), headings_of(self._last) * chunk.headings[start - 1], strict=True)
        )
        settled = sweep_results(chunk, found, ids, range(start, end), headings)
        self._last = settled[-1].tracked.objects

        kept = max(end - MARGIN, 0)
        self._given = (self._given + [each.tracked.ids for each in settled])[kept:]
        self._sweeps = self._sweeps[kept:]
        self._forward = self._forward[kept:]
        self._backward = backward[kept:end]
        return settled

    def _identify(self, movers: list[Track]) -> list[int]:
        """Each id of the settled sweeps goes to the track that has most of its points. The others get new ones."""
        shared = Counter[tuple[int, int]]()
        for index, track in enumerate(movers):
            for number, given in enumerate(self._given):
                if number in track.sightings:
                    shared.update((index, each) for each in np.sort(given[track.sightings[number]]).tolist() if each)
        ids: dict[int, int] = {}
        for (index, each), _ in shared.most_common():
            if index not in ids and each not in ids.values():
                ids[index] = each
        for index in sorted(range(len(movers)), key=lambda index: min(movers[index].sightings)):
            ids[index] = ids.get(index) or next(self._new_ids)
        return [ids[index] for index in range(len(movers))]
