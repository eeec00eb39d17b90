"""Sweeps as models see them: deskewed, levelled, without ground, and perhaps downsampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Bool, Float32, Float64, Int32
from uniflow_core.common.side_by_side import side_by_side
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.downsample import GROUND, UNUSED, classify_points, select_points
from uniflow_core.preprocess.ground import GroundSurface
from uniflow_core.preprocess.scan_image import Outline
from uniflow_core.preprocess.sites import MAX_APART_M, find_sites, fit_ground_at, ranges_m
from uniflow_core.preprocess.visibility import BLIND, RangeImage, Visibility, make_visibility, range_image

MIN_POINTS = 10  # A cloud with fewer is as good as empty, and the next must not be compared with it.


class InputSpec(NamedTuple):
    """How a model wants its sweeps."""

    range_m: float
    """Points further away are left out."""
    history: int = 1
    """How many earlier sweeps it reads, at most."""
    min_interval_ns: int = 40_000_000
    """Sweeps nearer in time than this are passed over, as noise would outweigh the motion between them."""
    downsample: bool = True
    """Whether it takes one centroid per 0.1 m voxel, and not every point."""
    refine_odometry: bool = True
    """Whether the poses may be corrected by scan matching, if the setting of that name asks for it too."""
    ground_prior: bool = True
    """Whether the previous sweep's ground may guide this one's."""
    is_late: bool = False
    """Whether it estimates the sweep before the newest."""
    visibility: bool = False
    """Whether it reads the sweeps' range images."""
    may_be_cropped: bool = False
    """Whether it may be given only parts of the sweeps' `xyz`. It must then ask for range images, not be late, read no
    `rows`, and give objects and confidence."""
    is_planar: bool = False
    """Whether it takes planar scans, with their `outline`, and every return of them."""


class LidarPart(NamedTuple):
    """One LiDAR's share of a step's points."""

    size: int
    level_from_lidar: Float64


class LevelCloud(NamedTuple):
    """All the LiDARs' N points, deskewed, in the level frame: at the primary LiDAR, with z up."""

    xyz: Float32
    """(N, 3), one LiDAR after another; NaN where missing or masked."""
    stamp_ns: int
    parts: tuple[LidarPart, ...]
    viewpoints_m: Float64
    """(L, 3): where each part was seen from."""

    @classmethod
    def of(cls, xyz: Float32, stamp_ns: int) -> "LevelCloud":
        """Wrap one LiDAR's points that are level already."""
        return cls(xyz, stamp_ns, (LidarPart(len(xyz), np.eye(4)),), np.zeros((1, 3)))


@dataclass(frozen=True, eq=False)
class PreparedSweep:
    """A cloud, its ground, the M points that a model sees of it, and its pose."""

    cloud: LevelCloud
    ground: GroundSurface
    xyz: Float32
    """(M, 3) in the level frame."""
    rows: Int32
    """(N,): for each point of the cloud, its row in `xyz`, or UNUSED or GROUND."""
    odom_from_level: Float64
    images: tuple[RangeImage, ...] = ()
    """One for each LiDAR, if the model reads them."""
    outline: Outline | None = None
    """What planar scanners saw of the M points."""

    @property
    def is_planar(self) -> bool:
        """Whether it comes from planar scanners. Its ground is then assumed, and nothing is known of any height."""
        return self.outline is not None

    @property
    def stamp_ns(self) -> int:
        """The primary LiDAR's stamp."""
        return self.cloud.stamp_ns

    @property
    def level_from_lidar(self) -> Float64:
        """The pose that levelled the primary LiDAR."""
        return self.cloud.parts[0].level_from_lidar


Window = Sequence[PreparedSweep]
"""The sweeps that a model compares: two or more, newest first, and none empty."""


def counterpart(window: Window, sweep: PreparedSweep) -> PreparedSweep:
    """Return the other of a window's two newest sweeps."""
    return window[1] if sweep is window[0] else window[0]


@dataclass(frozen=True)
class FlatWindow:
    """Two or three sweeps in the newest one's axes, as if the ground were flat."""

    points: tuple[Float32, ...]
    """Per sweep, newest first, (M, 3): x, y, and height above the ground."""
    ages_s: tuple[float, ...]
    ego_shift_m: Float64
    """(2,): where the sensor was in the previous sweep."""
    visibility: Visibility = BLIND


def prepare_sweep(
    cloud: LevelCloud, odom_from_level: Float64, spec: InputSpec, ground: GroundSurface | None = None
) -> PreparedSweep:
    """Find the ground, unless it is given, and keep the points above it."""
    sites_m = find_sites(cloud.viewpoints_m)
    ground = ground or fit_ground_at(sites_m, cloud.xyz)
    select = partial(_select, cloud.xyz, ground, sites_m, spec)
    if spec.visibility:
        selected, images = side_by_side(select, partial(_range_images, cloud, ground))
    else:
        selected, images = select(), ()
    rows, xyz = selected
    if len(xyz) < MIN_POINTS and np.count_nonzero(rows != UNUSED) < MIN_POINTS:
        xyz = xyz[:0]
        rows = np.full_like(rows, UNUSED)
    return PreparedSweep(cloud, ground, xyz, rows, odom_from_level, images)


def _select(xyz: Float32, ground: GroundSurface, sites_m: Float64, spec: InputSpec) -> tuple[Int32, Float32]:
    """Return a prepared sweep's `rows` and `xyz`."""
    height_m = ground.height_above(xyz)
    range_m = spec.range_m
    if len(sites_m) > 1:
        height_m[~(ranges_m(sites_m, xyz).min(0) < range_m)] = np.nan
        range_m += 2 * MAX_APART_M
    rows, kept = classify_points(xyz, height_m, range_m)
    return rows, select_points(xyz, rows, kept, spec.downsample)


def _range_images(cloud: LevelCloud, ground: GroundSurface) -> tuple[RangeImage, ...]:
    images = []
    start = 0
    for (size, _), origin_m in zip(cloud.parts, cloud.viewpoints_m, strict=True):
        images.append(range_image(cloud.xyz[start : start + size], origin_m, ground))
        start += size
    return tuple(images)


def centred_on(sweep: PreparedSweep, site_m: Float64, is_kept: Bool) -> PreparedSweep:
    """Return some of a sweep's M points as a sweep of their own, whose level frame is at another site."""
    level_from_site = np.eye(4)
    level_from_site[:3, 3] = site_m
    shift_m = site_m.astype(np.float32)
    parts = tuple(LidarPart(size, invert(level_from_site) @ pose) for size, pose in sweep.cloud.parts)
    new_rows = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, UNUSED), (GROUND, UNUSED)).astype(np.int32)
    return PreparedSweep(
        LevelCloud(sweep.cloud.xyz - shift_m, sweep.stamp_ns, parts, sweep.cloud.viewpoints_m - site_m),
        sweep.ground.centred_on(site_m),
        sweep.xyz[is_kept] - shift_m,
        new_rows[sweep.rows],  # GROUND and UNUSED count from the end.
        sweep.odom_from_level @ level_from_site,
        tuple(image._replace(viewpoint_m=image.viewpoint_m - site_m) for image in sweep.images),
    )


def flatten_window(window: Window, with_visibility: bool = False) -> FlatWindow:
    """Remove the ego motion from two or three sweeps. Time may run either way."""
    newest = window[0]
    poses = [invert(newest.odom_from_level) @ sweep.odom_from_level for sweep in window]
    points = tuple(newest.ground.flatten(sweep.xyz, pose) for pose, sweep in zip(poses, window, strict=True))
    ages_s = tuple(abs(newest.stamp_ns - sweep.stamp_ns) / 1e9 for sweep in window)
    visibility = make_visibility([sweep.images for sweep in window], poses, newest.ground) if with_visibility else BLIND
    return FlatWindow(points, ages_s, poses[1][:2, 3], visibility)
