"""The geometry of a batch of windows, which is worked out on the host, as tensors on the network's device.

Cells, points, objects and probes are numbered through the whole batch, so each layer runs once for all of it.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np
import torch
from torch import Tensor

from uniflow_core.common.arrays import Array, Float32, Int32
from uniflow_core.models.flow_model import Forecast
from uniflow_core.models.lite.features import cell_features, ray_features, window_context
from uniflow_core.models.lite.forecast import on_cells
from uniflow_core.models.lite.matching import Matcher, Matches
from uniflow_core.models.lite.objects import find_objects
from uniflow_core.models.lite.search import find_starts
from uniflow_core.ops.pillars import BANDS, SIDE, SWEEPS, make_pillars
from uniflow_core.ops.sparse.device_tables import DeviceSites
from uniflow_core.ops.sparse.tables import Sites, key_strides
from uniflow_core.ops.transfer import download, staging, upload
from uniflow_core.preprocess.prepared import FlatWindow

Result = TypeVar("Result")

_GRID = (SIDE, SIDE)
_TILE = 1024  # Cells whose features stay in the cache.


class Cells(NamedTuple):
    """A batch's C cells, and the N points of its newest sweeps."""

    sites: Sites
    features: Tensor
    """(C, features)."""
    cell: Tensor
    """(N,)."""
    bin: Tensor
    """(N,): the cell times BANDS, plus the band."""
    height_m: Tensor


class Groups(NamedTuple):
    """A batch's O objects, with their M members and P probes. See `Objects`."""

    members: Tensor
    member_object: Tensor
    arm_m: Tensor
    """(M, 2) from the object's centre."""
    probes: Tensor
    probe_object: Tensor
    probe_rays: Tensor
    """(P, RAY_FEATURES), at rest."""
    probe_counts: Tensor
    shift_m: Tensor
    sigma_m: Tensor
    has_older: Tensor
    """(O,): 1 if the object's window has a third sweep, else 0."""
    starts_m: Tensor
    start_features: Tensor


class Batch:
    """Ask for `cells`, then for `groups`, and then for any matches and ray features."""

    def __init__(self, windows: Sequence[FlatWindow], device: torch.device) -> None:
        self._device = device
        self._samples = self._each(_Sample, windows)
        self._first_cells = _firsts(len(each.pillars.coordinates) for each in self._samples)
        self._first_points = _firsts(len(each.xyz) for each in self._samples)

    def cells(self, forecasts: Sequence[Forecast], width: int) -> Cells:
        """Describe every cell, in that many features."""
        features = staging((self._first_cells[-1], width), torch.float32, self._device)
        shares = _shares(features.numpy(), self._first_cells)
        points = self._each(_Sample.describe, self._samples, forecasts, shares, self._first_cells[:-1])
        keys = [cell_keys(each.pillars.coordinates, number) for number, each in enumerate(self._samples)]
        all_keys, *columns = upload([keys, *zip(*points, strict=True)], self._device)
        return Cells(cell_sites(all_keys), features.to(self._device, non_blocking=True), *columns)

    def groups(self, logit: Tensor, guesses: Tensor, most: int | None) -> Groups:
        """Find each window's objects, or a sample of at most so many, and where their registration could start."""
        logits, own = _shares(download(logit), self._first_points), _shares(download(guesses), self._first_cells)
        self._each(_Sample.group, self._samples, logits, own, [most] * len(logits))
        self._first_objects = _firsts(len(each.objects.sigma_m) for each in self._samples)
        self._first_members = _firsts(len(each.objects.members) for each in self._samples)
        parts = self._each(_Sample.columns, self._samples, self._first_points[:-1], self._first_objects[:-1])
        return Groups(*upload([*zip(*parts, strict=True)], self._device))

    def match(self, motion: Tensor) -> tuple[Tensor, ...]:
        """Return the `Matches` of (O, 3) motions. Where a window lacks a sweep, they are zero."""
        matches = self._each(_Sample.match, self._samples, _shares(download(motion), self._first_objects))
        return tuple(upload([*zip(*matches, strict=True)], self._device, axis=1))

    def member_rays(self, shift_m: Tensor) -> Tensor:
        """Return (M, 2 * RAY_FEATURES): for each member at rest, and if it kept up its (M, 2) shift."""
        rays = self._each(_Sample.member_rays, self._samples, _shares(download(shift_m), self._first_members))
        return upload([rays], self._device)[0]

    def _each(self, function: Callable[..., Result], *columns: Sequence[Any]) -> list[Result]:
        """A CPU's cores share each window's work. Beside a GPU, which waits meanwhile, they take a window each."""
        threads = numba.get_num_threads()
        if self._device.type == "cpu" or numba.threading_layer() == "workqueue":  # That one serves one thread only.
            return list(map(function, *columns))
        return list(_pool(threads).map(function, *columns))


def cell_keys(coordinates: Int32, sample: int = 0) -> Array:
    """Return the keys of a window's cells among a batch's sites."""
    by_sample, by_row, _ = key_strides(_GRID)
    return sample * by_sample + coordinates[:, 0].astype(np.int64) * by_row + coordinates[:, 1]


def cell_sites(keys: Tensor) -> Sites:
    """Return cells as the U-Net takes them, with their tables made wherever the keys are."""
    return Sites(keys.numpy(), _GRID) if keys.is_cpu else DeviceSites(keys, _GRID)


class _Sample:
    """One window's part of the work."""

    def __init__(self, window: FlatWindow) -> None:
        self._window, self._ratios = window, np.array(window.ages_s[1:]) / window.ages_s[1]
        self.xyz, self.pillars = window.points[0], make_pillars(window.points)

    def describe(self, forecast: Forecast, features: Float32, first_cell: int) -> tuple[Array, ...]:
        """Fill in the cells' features, and return the points' columns of `Cells`."""
        window, pillars, count = self._window, self.pillars, len(self.xyz)
        expected, context = on_cells(forecast, pillars, window.ages_s[1]), window_context(window)
        for first in range(0, len(features), _TILE):
            last = min(first + _TILE, len(features))
            features[first:last] = cell_features(pillars, window.visibility, expected, context, first, last)
        cell = pillars.cell[:count].astype(np.int64) + first_cell
        return cell, cell * BANDS + pillars.band[:count], self.xyz[:, 2]

    def group(self, logit: Float32, guesses: Float32, most: int | None) -> None:
        self.objects = find_objects(self.xyz, logit, guesses, self.pillars, most)
        self._probes, self._members = self.xyz[self.objects.probes], self.xyz[self.objects.members]
        self._matcher = Matcher(self._probes, self.objects, self.pillars, self._window)

    def columns(self, first_point: int, first_object: int) -> tuple[Array, ...]:
        """Return the columns of `Groups`."""
        objects = self.objects
        return (
            objects.members + first_point,
            objects.member_object + first_object,
            self._members[:, :2] - objects.centre_m[objects.member_object],
            objects.probes + first_point,
            objects.probe_object + first_object,
            self._rays(self._probes),
            np.diff(objects.probe_starts).astype(np.float32),
            objects.shift_m,
            objects.sigma_m,
            np.full_like(objects.sigma_m, len(self._ratios) > 1),
            *find_starts(self._probes, objects, self.pillars, self._window.ages_s),
        )

    def match(self, motion: Float32) -> Matches:
        matches = self._matcher.match(motion)
        if len(self._ratios) == SWEEPS - 1:
            return matches
        return Matches(*(np.concatenate([each, np.zeros_like(each)]) for each in matches))

    def member_rays(self, shift_m: Float32) -> Float32:
        return np.hstack([self._rays(self._members), self._rays(self._members, shift_m)])

    def _rays(self, xyz: Float32, shift_m: Float32 | None = None) -> Float32:
        shift_m = np.zeros((len(xyz), 2), np.float32) if shift_m is None else shift_m
        return ray_features(self._window.visibility, xyz, shift_m, self._ratios)


def _firsts(sizes: Iterable[int]) -> list[int]:
    """Return where each window's rows begin, and where the last one's end."""
    return np.cumsum([0, *sizes]).tolist()


def _shares(rows: Array, firsts: Sequence[int]) -> list[Array]:
    return np.split(rows, firsts[1:-1])


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "batch", numba.set_num_threads, (1,))
