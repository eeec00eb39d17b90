"""Running a model around each of several LiDARs that stand far apart."""

from collections.abc import Callable

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.models.flow_model import NO_OBJECT, Forecast, Motion
from uniflow_core.preprocess.prepared import Window, centred_on
from uniflow_core.preprocess.sites import VEHICLE_M, find_sites, ranges_m


def estimate_by_site(
    estimate: Callable[[int, Window, Forecast], Motion], range_m: float, index: int, window: Window, forecast: Forecast
) -> Motion:
    """Give each point of `window[index]` the result from its nearest site. `estimate` takes a site's number."""
    sweep = window[index]
    sites_m = find_sites(sweep.cloud.viewpoints_m)
    if len(sites_m) == 1 or sweep.is_planar:
        return estimate(0, window, forecast)
    ranges = {each: ranges_m(sites_m, each.xyz) for each in window}
    nearest_site = ranges[sweep].argmin(0)
    joined: dict[str, Array] = {"velocity": np.full_like(sweep.xyz, np.nan)}
    left_out = 0
    for site, site_m in enumerate(sites_m):
        # A site's view goes on past its border, so that a vehicle there is whole.
        shown = {each: own[site] < np.minimum(own.min(0) + 2 * VEHICLE_M, range_m) for each, own in ranges.items()}
        if not all(shown[each].any() for each in window[:2]):
            continue
        views = [centred_on(each, site_m, shown[each]) for each in window if shown[each].any()]
        motion = estimate(site, views, forecast._replace(centre_m=forecast.centre_m - site_m[:2]))
        if motion.objects is not None and "objects" in joined:
            later = motion.objects + joined["objects"].max() + 1
            motion = motion._replace(objects=np.where(motion.objects == NO_OBJECT, motion.objects, later))
        left_out += motion.left_out
        rows = np.flatnonzero(shown[sweep])
        is_own = nearest_site[rows] == site
        for name, values in motion._asdict().items():
            if isinstance(values, np.ndarray):
                blank = np.full(len(sweep.xyz), NO_OBJECT if name == "objects" else 0, values.dtype)
                joined.setdefault(name, blank)[rows[is_own]] = values[is_own]
    return Motion(**joined, left_out=left_out)
