"""ICP-Flow (Lin and Caesar, 2024): cluster both clouds together, and register each cluster rigidly. It uses no GPU."""

from collections.abc import Iterable
from itertools import product

import numpy as np

from uniflow_core.common.arrays import Array, Float32
from uniflow_core.common.errors import UniflowError, missing_module
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.baselines.icp_matching import MIN_POINTS, Match, Part, match
from uniflow_core.models.baselines.pairs import SEED, PairMethod
from uniflow_core.ops.se3 import pose_flow

_MAX_CLUSTERS = 200

Parts = dict[int, Part]
"""One cloud's share of each cluster, where that is enough to register."""


class IcpFlow(PairMethod):
    """Points of no cluster, or of one without a match, stand still."""

    summary = "ICP-Flow: HDBSCAN's clusters, each registered by a histogram's vote and ICP"
    why_not_live = "it clusters each pair of sweeps with HDBSCAN, for seconds on a CPU"

    def __init__(self, settings: EstimatorSettings) -> None:
        super().__init__(settings)
        try:
            from hdbscan import HDBSCAN
        except ModuleNotFoundError as error:
            raise UniflowError(missing_module(error, "for icp-flow, install uniflow_ros's `icp-flow` extra")) from None
        # More jobs would be processes, which take longer to start than they save.
        self._clusterer = HDBSCAN(min_cluster_size=MIN_POINTS, min_samples=MIN_POINTS, core_dist_n_jobs=1)

    def flow_m(self, source: Float32, target: Float32) -> Float32:
        flow_m = np.zeros_like(source)
        if min(len(source), len(target)) < MIN_POINTS:
            return flow_m
        own, others = np.split(self._cluster(np.vstack([source, target])), [len(source)])
        for cluster, found in match_clusters(source, own, target, others).items():
            flow_m[own == cluster] = pose_flow(found.target_from_source, source[own == cluster])
        return flow_m

    def _cluster(self, xyz: Float32) -> Array:
        """Return each point's cluster, or -1 if it is not in one of the largest."""
        labels = self._clusterer.fit_predict(xyz)
        largest = np.argsort(-np.bincount(labels[labels >= 0]), kind="stable")[:_MAX_CLUSTERS]
        return np.where(np.isin(labels, largest), labels, -1)


def match_clusters(source: Float32, own: Array, target: Float32, others: Array) -> dict[int, Match]:
    """Given each point's cluster, try each cluster's own two parts, and then every pair of the parts that are left."""
    rng = np.random.default_rng(SEED)
    sources, targets = _parts(source, own, rng), _parts(target, others, rng)
    matches = _best(sources, targets, ((cluster, cluster) for cluster in sources if cluster in targets))
    left = ([cluster for cluster in parts if cluster not in matches] for parts in (sources, targets))
    return matches | _best(sources, targets, ((a, b) for a, b in product(*left) if a != b))


def _parts(xyz: Float32, labels: Array, rng: np.random.Generator) -> Parts:
    large = np.flatnonzero(np.bincount(labels[labels >= 0]) >= MIN_POINTS).tolist()
    return {cluster: Part.of(xyz[labels == cluster], rng) for cluster in large}


def _best(sources: Parts, targets: Parts, pairs: Iterable[tuple[int, int]]) -> dict[int, Match]:
    best: dict[int, Match] = {}
    for a, b in pairs:
        found = match(sources[a], targets[b])
        if found and (a not in best or found.error_m < best[a].error_m):
            best[a] = found
    return best
