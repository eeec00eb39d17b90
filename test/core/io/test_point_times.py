from dataclasses import replace

import numpy as np
import pytest

from robots import DRIVERS, Driver, layout
from uniflow_core import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.point_times import read_point_times

STAMP_NS = 1_700_000_000_250_000_000
XYZ = np.random.default_rng(0).uniform(1, 50, (4000, 3))
SCAN_S = np.linspace(0, 0.1, len(XYZ))


def read(driver, seconds=SCAN_S, stamp_ns=STAMP_NS, **settings):
    cloud, rows = driver.cloud(XYZ, stamp_ns, seconds)
    times, how = read_point_times(cloud, cloud.columns(*"xyz"), Settings(**settings))
    return None if times is None else times[rows], how


@pytest.mark.parametrize("name", [name for name, driver in DRIVERS.items() if driver.time])
@pytest.mark.parametrize("stamp_ns", [STAMP_NS, 300_000_000, 0])
@pytest.mark.parametrize("duration_s", [0.01, 0.05, 0.2])
def test_every_drivers_times_are_inferred_without_rescaling(name, stamp_ns, duration_s):
    seconds = (SCAN_S - 0.099 * (name == "velodyne")) * duration_s / 0.1
    times, how = read(DRIVERS[name], seconds, stamp_ns)
    np.testing.assert_allclose(times, seconds, atol=2e-6)
    assert f"field {DRIVERS[name].time[0]}," in how


WRAP_NS = 400_000_000 * 2**32 - 50_000_000  # The low half of a 64-bit time overflows during this scan.
SCAN_NS = np.rint(SCAN_S * 1e9).astype("i8")
HALVES = (WRAP_NS + SCAN_NS).view("u4").reshape(-1, 2)
WHOLE_S, REST_NS = (each.astype("u4") for each in np.divmod(WRAP_NS + SCAN_NS, 10**9))


@pytest.mark.parametrize(
    "fields",
    [
        {"timestamp": HALVES},
        {"timestamp_0": HALVES[:, 0], "timestamp_1": HALVES[:, 1]},
        {"timestamp": (WRAP_NS + SCAN_NS).astype("u8")},
        {"time": SCAN_NS},
        {"ts": SCAN_S.astype("f4")},
        {"lidar_sec": WHOLE_S, "lidar_nsec": REST_NS},
        {"lidar_sec": WHOLE_S * (SCAN_NS > 0), "lidar_nsec": REST_NS * (SCAN_NS > 0)},
        {"timestamp_s": WHOLE_S.astype("i4"), "timestamp_us": (REST_NS // 1000).astype("i4")},
        {"timestamp": HALVES.view("u1")},
        {"time_offset_ns": SCAN_NS.astype("i4")},
        {"timestamp": np.full(len(XYZ), WRAP_NS / 1e9), "time_offset_ns": SCAN_NS.astype("i4")},
    ],
    ids=" ".join,
)
def test_wide_split_and_rarer_fields_are_read(fields):
    cloud = Cloud.from_columns(WRAP_NS, "", dict(zip("xyz", XYZ.T, strict=True)) | fields)
    is_absolute = not {"time", "ts", "time_offset_ns"} & set(fields)
    cloud = replace(cloud, stamp_ns=WRAP_NS + 30_000_000 * is_absolute)
    seconds = read_point_times(cloud, cloud.columns(*"xyz"), Settings()).seconds
    np.testing.assert_allclose(seconds[1:], SCAN_S[1:] - 0.03 * is_absolute, atol=2e-6)
    is_unset = "lidar_sec" in fields and not fields["lidar_sec"][0]  # Then it has the earliest time that is set.
    assert seconds[0] == pytest.approx(SCAN_S[int(is_unset)] - 0.03 * is_absolute, abs=2e-6)


def test_a_cloud_without_times_says_so():
    assert read(DRIVERS["isaac"]) == (None, "not deskewed, as its points have no times")
    assert read(DRIVERS["ouster"], 0 * SCAN_S)[0] is None


def test_a_sensor_with_its_own_clock_starts_at_the_stamp_unless_told_otherwise():
    np.testing.assert_allclose(read(DRIVERS["hesai"], SCAN_S - 9000)[0], SCAN_S, atol=1e-6)
    np.testing.assert_allclose(
        read(DRIVERS["hesai"], SCAN_S - 9000, point_time_origin="Last")[0], SCAN_S - 0.1, atol=1e-6
    )


def test_the_field_and_the_unit_can_be_given():
    driver = Driver(layout(16, Zeit=("f4", 12)), time=("Zeit", 1e3, False))
    np.testing.assert_allclose(
        read(driver, SCAN_S / 100, point_time_field="Zeit", point_time_unit="ms")[0], SCAN_S / 100, atol=1e-9
    )


@pytest.mark.parametrize(
    ("name", "scale", "settings", "cause"),
    [
        ("velodyne", 10, {}, "runs from 0 to 1, which is no scan's duration"),
        ("ouster", 1, {"point_time_unit": "us"}, "no scan's duration in us"),
        ("ouster", 1, {"point_time_field": "when"}, "no field when.*one of x, y, z"),
        ("hesai", 1, {"point_time_origin": "stamp"}, "s from the stamp"),
    ],
)
def test_times_that_make_no_sense_are_explained(name, scale, settings, cause):
    with pytest.raises(UniflowError, match=cause):
        read(DRIVERS[name], SCAN_S * scale, **settings)


def test_absolute_times_in_float32_are_too_coarse():
    with pytest.raises(UniflowError, match="no scan's duration"):
        read(Driver(layout(16, time=("f4", 12)), time=("time", 1, True)), SCAN_S + 63.7)
