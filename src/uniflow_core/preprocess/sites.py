"""LiDARs that stand far apart, as on poles along a road.

The ground's fit and every model work around one sensor. So each group of LiDARs is a site, and each place belongs to
the site that is nearest to it. A robot's LiDARs are all one site.
"""

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.preprocess.ground import GroundPrior, GroundSurface, fit_ground
from uniflow_core.preprocess.ground_cells import HALF_WIDTH_M

MAX_APART_M = 500.0
"""From the primary LiDAR. The sites share one grid of the ground, which grows with the square of this."""

VEHICLE_M = 20.0  # No road vehicle is longer.


def find_sites(viewpoints_m: Float64) -> Float64:
    """Group (L, 3) LiDARs, and return (S, 3) whole metres from the first to the first of each group."""
    if len(viewpoints_m) == 1:
        return np.zeros((1, 3))
    sites_m = [np.zeros(3)]
    for offset_m in viewpoints_m[1:] - viewpoints_m[0]:
        if (apart_m := np.linalg.norm(offset_m)) > MAX_APART_M:
            raise UniflowError(
                f"two LiDARs are {apart_m:,.0f} m apart, above the limit of {MAX_APART_M:g} m: "
                "check their mounts in TF, or estimate each by itself"
            )
        if all(np.linalg.norm(offset_m - site_m) > VEHICLE_M for site_m in sites_m):
            sites_m.append(offset_m.round())
    return np.array(sites_m)


def ranges_m(sites_m: Float64, xyz: Array) -> Float32:
    """Return (S, N): each point's distance from each site, along the ground."""
    return np.array([np.hypot(xyz[:, 0] - x, xyz[:, 1] - y) for x, y, _ in sites_m.tolist()], np.float32)


def fit_ground_at(sites_m: Float64, xyz: Float32, prior: GroundPrior | None = None) -> GroundSurface:
    """Fit the ground around each site, as `fit_ground` does around one, and join the surfaces."""
    if len(sites_m) == 1:
        return fit_ground(xyz, prior)
    half_m = HALF_WIDTH_M + int(abs(sites_m[:, :2]).max())
    nodes_m = np.zeros((2 * half_m + 1,) * 2, np.float32)
    nearest_m = np.full_like(nodes_m, np.inf)
    along_m = np.arange(-HALF_WIDTH_M, HALF_WIDTH_M + 1, dtype=np.float32)
    range_m = np.hypot(along_m[:, None], along_m)
    for site_m in sites_m:
        level_from_site = np.eye(4)
        level_from_site[:3, 3] = site_m
        own_prior = prior and prior._replace(previous_from_this=prior.previous_from_this @ level_from_site)
        own_m = fit_ground(xyz - site_m.astype(np.float32), own_prior).nodes_m + np.float32(site_m[2])
        row, column = site_m[:2].astype(int) + half_m - HALF_WIDTH_M
        window = np.s_[row : row + len(own_m), column : column + len(own_m)]
        np.copyto(nodes_m[window], own_m, where=range_m < nearest_m[window])
        np.minimum(nearest_m[window], range_m, out=nearest_m[window])
    return GroundSurface(nodes_m)
