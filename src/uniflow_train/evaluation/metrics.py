"""Scene-flow metrics, under each implementation's conventions. docs/guides/evaluation.md defines them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64, UInt8
from uniflow_core.common.types import PointClass
from uniflow_train.stores.categories import NO_GROUP, groups_of

DYNAMIC_M = 0.05
SPEEDS_M = (0, 0.5, 1, 2, np.inf)
RANGES_M = (0, 35, 50, 75, 100, np.inf)

_BUCKET_M = 0.04
_NEAR_M = 35
_FAR_M = 50
_WALKING_M = 0.14  # By range, this is dynamic: 1.4 m/s at 10 Hz.
_MOVING_M_S = 0.5
_OBJECT_POINTS = 10
_GROUPS = [group.name.lower() for group in PointClass]

Region = Literal["disc", "square", "wide square"]


@dataclass(frozen=True)
class Convention:
    """The choices on which the implementations differ."""

    summary: str
    three_way_region: Region = "square"
    bucket_region: Region = "square"
    by_sweep: bool = False
    """Average the three-way errors over sweeps, an empty group counting as 0, rather than over points."""
    foreground_is_groups: bool = False
    background_is_static: bool = False
    top_bucket_m: float = 2.0
    mask_replaces_ground: bool = False
    ranges_keep_ground: bool = False
    speeds_from_buckets: bool = False


_OPENSCENEFLOW = Convention(
    "scored within a radius of 35 m; three-way EPE averaged over sweeps; buckets up to 2 m per frame",
    "disc",
    "disc",
    by_sweep=True,
    background_is_static=True,
)
CONVENTIONS = {
    "av2": Convention(
        "three-way EPE over all points within 50 m in x and y; buckets up to 2 m per frame, within 35 m in x and y",
        "wide square",
        mask_replaces_ground=True,
    ),
    "bucketed": Convention(
        "three-way EPE and buckets over all points within 35 m in x and y; foreground is the four class groups",
        foreground_is_groups=True,
    ),
    "opensceneflow": _OPENSCENEFLOW,
    "uniflow": replace(
        _OPENSCENEFLOW,
        summary="as opensceneflow, but with buckets up to 4 m per frame, and with the ground in the EPE by range",
        top_bucket_m=4.0,
        mask_replaces_ground=True,
        ranges_keep_ground=True,
        speeds_from_buckets=True,
    ),
}
DEFAULT_CONVENTION = "av2"


class Scored(NamedTuple):
    """One sweep's N valid points."""

    xyz: Float32
    error_m: Float64
    length_m: Float64
    """Of the true flow, without ego motion."""
    estimate_m: Float64
    """The length of the estimated flow."""
    category: UInt8
    track_id: Array
    is_ground: Bool
    in_mask: Bool | None
    classes: UInt8 | None
    interval_s: float


@dataclass
class Tally:
    """Sums over sweeps, which can be added to another's."""

    convention: Convention
    sums: dict[str, Float64] = field(default_factory=dict)

    def __add__(self, other: "Tally") -> "Tally":
        names = self.sums.keys() | other.sums.keys()
        return Tally(self.convention, {name: self.sums.get(name, 0) + other.sums.get(name, 0) for name in names})  # type: ignore[misc]

    @classmethod
    def of(cls, sweep: Scored, convention: Convention) -> "Tally":
        """Count one sweep."""
        counted = ~sweep.is_ground
        if sweep.in_mask is not None:
            counted = sweep.in_mask & (counted | convention.mask_replaces_ground)
        group = groups_of(sweep.category).astype(np.int64)
        flat = sweep.xyz[:, :2].astype(np.float64)
        side_m = np.abs(flat).max(axis=1, initial=0)
        radius_m = np.linalg.norm(flat, axis=1)
        regions = {"disc": radius_m <= _NEAR_M, "square": side_m < _NEAR_M, "wide square": side_m <= _FAR_M}
        near = counted & regions[convention.bucket_region] & (group != NO_GROUP)
        sums = {
            "sweeps": np.ones(1),
            **_three_way(sweep, counted & regions[convention.three_way_region], group, convention),
            **_buckets(sweep, near, group, convention),
            "ranges": _ranges(sweep, counted | convention.ranges_keep_ground),
            "objects": _objects(sweep, ~sweep.is_ground & regions["disc"]),
        }
        if sweep.classes is not None:
            sums["confusion"] = _sums((NO_GROUP, NO_GROUP), near, (group, sweep.classes))[0]
        return cls(convention, sums)

    def report(self) -> dict[str, Any]:
        """Return the figures. One for which there were no points is None."""
        (counts, errors), (hits, union) = self.sums["three_way"], self.sums["dynamic"]
        (background, _), (static, dynamic) = _ratio(errors, counts)
        three_way = {"foreground_dynamic": dynamic, "foreground_static": static, "background_static": background}
        ranges = _ratio(self.sums["ranges"][1], self.sums["ranges"][0])
        totals, numbers = self.sums["objects"].T
        return _plain(
            {
                "sweeps": int(self.sums["sweeps"][0]),
                "three_way": {"mean": np.mean([*three_way.values()]), **three_way, "dynamic_iou": _ratio(hits, union)},
                "bucketed": self._bucketed(),
                "speed": dict(zip(_bands(SPEEDS_M), self._speeds(), strict=True)),
                "range": {
                    name: {"mean": _mean(row), **dict(zip(_bands(RANGES_M), row, strict=True))}
                    for name, row in zip(("static", "dynamic"), ranges, strict=True)
                },
                "semantic": self._semantic() if "confusion" in self.sums else None,
                "objects": dict(
                    zip(("moving_error", "static_cm", "false_moving"), _ratio(totals, numbers), strict=True)
                ),
            }
        )

    def _bucket_scores(self) -> Float64:
        """By group and bucket: metres in the first bucket, and a share of the true length in the others."""
        counts, errors, lengths = self.sums["buckets"]
        return _ratio(errors, np.column_stack([counts[:, 0], lengths[:, 1:]]))

    def _bucketed(self) -> dict[str, Any]:
        scores = self._bucket_scores()
        classes = {
            name: {"dynamic": _mean(row[1:]), "static": row[0]} for name, row in zip(_GROUPS, scores, strict=True)
        }
        overall = {kind: _mean([each[kind] for each in classes.values()]) for kind in ("dynamic", "static")}
        return {**overall, "classes": classes}

    def _speeds(self) -> list[float]:
        if not self.convention.speeds_from_buckets:
            _, errors, lengths = self.sums["speeds"]
            return [_mean(band) for band in _ratio(errors, lengths).T]
        edges = _edges(self.convention)
        counts = self.sums["buckets"][0]
        weighted = np.nan_to_num(self._bucket_scores()) * counts
        bands = ((edges[:-1] >= low) & (edges[1:] <= high) for low, high in pairwise(SPEEDS_M))
        return [float(_ratio(weighted[:, band].sum(), counts[:, band].sum())) for band in bands]

    def _semantic(self) -> dict[str, Any]:
        confusion = self.sums["confusion"]
        hits = confusion.diagonal()
        iou = _ratio(hits, confusion.sum(0) + confusion.sum(1) - hits)
        accuracy = _ratio(hits.sum(), confusion.sum())
        return {"miou": _mean(iou[1:]), "accuracy": accuracy, "iou": dict(zip(_GROUPS, iou, strict=True))}


def _three_way(sweep: Scored, counted: Bool, group: Array, convention: Convention) -> dict[str, Float64]:
    if convention.foreground_is_groups:
        counted = counted & (group != NO_GROUP)
    is_dynamic, is_called = sweep.length_m >= DYNAMIC_M, sweep.estimate_m >= DYNAMIC_M
    sums = _sums((2, 2), counted, (sweep.category > 0, is_dynamic), sweep.error_m)
    dynamic = np.array([(counted & is_dynamic & is_called).sum(), (counted & (is_dynamic | is_called)).sum()], float)
    if convention.by_sweep:
        sums = np.stack([np.ones((2, 2)), np.nan_to_num(_ratio(sums[1], sums[0]))])
        dynamic = np.array([dynamic[0] / max(dynamic[1], 1), 1])
    return {"three_way": sums, "dynamic": dynamic}


def _buckets(sweep: Scored, counted: Bool, group: Array, convention: Convention) -> dict[str, Float64]:
    edges = _edges(convention)
    values = (sweep.error_m, sweep.length_m)
    bucket, band = np.digitize(sweep.length_m, edges[1:-1]), np.digitize(sweep.length_m, SPEEDS_M[1:-1])
    if convention.background_is_static:
        bucket[group == PointClass.BACKGROUND] = 0
    return {
        "buckets": _sums((NO_GROUP, len(edges) - 1), counted, (group, bucket), *values),
        "speeds": _sums((NO_GROUP, len(SPEEDS_M) - 1), counted & (bucket > 0), (group, band), *values),
    }


def _ranges(sweep: Scored, counted: Bool) -> Float64:
    band = np.digitize(np.linalg.norm(sweep.xyz, axis=1), RANGES_M[1:-1])
    return _sums((2, len(RANGES_M) - 1), counted, (sweep.length_m >= _WALKING_M, band), sweep.error_m)


def _objects(sweep: Scored, counted: Bool) -> Float64:
    """Return sums and counts of: each mover's relative error, others' error in cm per 0.1 s, and false movers."""
    limit_m = _MOVING_M_S * sweep.interval_s
    moving, still = counted & (sweep.length_m >= limit_m), counted & (sweep.length_m < limit_m)
    _, track, sizes = np.unique(sweep.track_id[moving], return_inverse=True, return_counts=True)
    movers = np.bincount(track, sweep.error_m[moving]) / np.bincount(track, sweep.length_m[moving])
    others = (10 * sweep.error_m[still] / sweep.interval_s, sweep.estimate_m[still] >= limit_m)
    return np.array([(values.sum(), len(values)) for values in (movers[sizes >= _OBJECT_POINTS], *others)], float)


def _sums(shape: tuple[int, int], counted: Bool, place: tuple[Array, Array], *values: Array) -> Float64:
    """Return a table of how many points lie at each place, and one more for the sum of each of their values."""
    cells = (place[0].astype(np.int64) * shape[1] + place[1])[counted]
    tables = [np.bincount(cells, weights, shape[0] * shape[1]) for weights in (None, *(v[counted] for v in values))]
    return np.array(tables, np.float64).reshape(-1, *shape)


def _edges(convention: Convention) -> Float64:
    return np.append(np.linspace(0, convention.top_bucket_m, round(convention.top_bucket_m / _BUCKET_M) + 1), np.inf)


def _bands(edges: Iterable[float]) -> list[str]:
    return [f"{low:g}+" if high == np.inf else f"{low:g}-{high:g}" for low, high in pairwise(edges)]


def _ratio(above: Any, below: Any) -> Any:
    return above / np.where(below > 0, below, np.nan)


def _mean(values: Any) -> float:
    known = [value for value in values if not np.isnan(value)]
    return float(np.mean(known)) if known else np.nan


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if value is None or isinstance(value, int):
        return value
    return None if np.isnan(value) else float(value)
