"""Simulated drives in each native format convert back to their truth: turning, at UTM's coordinates."""

from itertools import pairwise

import numpy as np
import pytest

from helpers import converted, residual_flow
from natives import aeva, av2, token_tables, waymo
from natives.drive import moved
from uniflow_train.datasets.readers import truckscenes
from uniflow_train.stores.categories import groups_of

# How far points may be off: Argoverse 2 holds them in float16, and Waymo the pose of each in float32.
POINTS_M = {
    "av2": 0.04,
    "waymo v1": 0.3,
    "waymo v1 with flow": 0.3,
    "waymo v2": 0.3,
    "waymo v2 in reverse order": 0.3,
    "waymo v2 near the origin": 0.002,
    "nuscenes": 0.001,
    "truckscenes": 0.01,
    "aeva 1": 0.001,
    "aeva 2": 0.001,
}


def rows_of(form, sweep):
    return np.arange(len(sweep["lidar"])) if form == "av2" else sweep["intensity"].astype(int)


def check(form, drive, sweeps):
    """Compare every point, and return which of the drive's sweeps are labelled."""
    labelled = []
    for sweep, following in pairwise(sweeps):
        index, rows = drive.index_of(sweep["key"]), rows_of(form, sweep)
        true = drive.sweep(index)
        np.testing.assert_allclose(sweep["pose"], true.world_from_frame, rtol=0, atol=1e-6)
        assert np.linalg.norm(sweep["lidar"] - true.xyz[rows], axis=1).max() < POINTS_M[form]
        np.testing.assert_array_equal(sweep["beam_id"], true.beam_id[rows])
        if "flow" in sweep:
            labelled.append(index)
            flow_m = drive.flow_m(index, (following["key"] - sweep["key"]) / 1e9)[rows]
            next_from_this = np.linalg.inv(drive.sweep(drive.index_of(following["key"])).world_from_frame)
            total_m = moved(next_from_this @ true.world_from_frame, sweep["lidar"] + flow_m) - sweep["lidar"]
            valid = sweep["flow_is_valid"]
            assert valid.mean() > 0.999
            assert (np.linalg.norm(flow_m[valid], axis=1) > 0.05).sum() > 100
            assert np.linalg.norm(sweep["flow"] - total_m, axis=1)[valid].max() < 0.01
            groups = groups_of(true.labels.category[rows])
            if form.startswith("waymo"):
                groups[groups == 2] = 1  # It has one class for all vehicles.
            np.testing.assert_array_equal(groups_of(sweep["flow_category_indices"]), groups)
            pairs = set(zip(sweep["flow_instance_id"], true.labels.track_id[rows], strict=True))
            assert len(pairs) == len({ours for ours, _ in pairs}) == len({true for _, true in pairs})
    assert "flow" not in sweeps[-1]
    return labelled


@pytest.mark.parametrize("form", POINTS_M)
def test_every_point_gets_its_true_flow_within_a_centimetre(native, form, tmp_path):
    root, drive = native(form)
    sweeps = converted(form.split()[0], root, tmp_path)
    keyframes = {"nuscenes": token_tables.NUSCENES_KEYFRAMES, "truckscenes": token_tables.TRUCK_KEYFRAMES}
    assert check(form, drive, sweeps) == list(keyframes.get(form, range(3)))
    assert abs(sweeps[0]["pose"][1, 3]) > 5e6 or "origin" in form
    if form != "truckscenes":
        assert len(sweeps[0]["lidar"]) == len(drive.sweep(drive.index_of(sweeps[0]["key"])).xyz)


@pytest.mark.parametrize(
    ("form", "rate_hz", "kept"),
    [
        ("nuscenes", 20, range(25)),
        ("nuscenes", 10, [0, 2, 4, 7, 9, 11, 13, 16, 18, 20, 22, 24]),
        ("nuscenes", 5, [2, 6, 11, 15, 22]),
        ("nuscenes", 2, [2, 11, 22]),
        ("truckscenes", 5, [0, 2, 5, 7, 10]),
        ("truckscenes", 2, [0, 5, 10]),
        ("av2", 5, [0, 2]),
        ("aeva 2", 5, [0, 2]),
        ("waymo v2 near the origin", 5, [0, 2]),
    ],
)
def test_other_rates_keep_real_sweeps_and_label_the_longer_step(native, form, rate_hz, kept, tmp_path):
    root, drive = native(form)
    sweeps = converted(form.split()[0], root, tmp_path, rate_hz=rate_hz)
    assert [drive.index_of(sweep["key"]) for sweep in sweeps] == list(kept)
    assert check(form, drive, sweeps)


@pytest.mark.parametrize(("lidars", "sensors"), [((), [0, 1]), (["lidar_top_front, LIDAR_LEFT"], [0, 2])])
def test_truckscenes_merges_the_chosen_lidars_without_the_lorry(native, lidars, sensors, tmp_path):
    root, drive = native("truckscenes")
    sweeps = converted("truckscenes", root, tmp_path, lidars=lidars)
    true, raw, rows = drive.sweep(0), drive.sweep(0, False).xyz, rows_of("truckscenes", sweeps[0])
    is_own = (np.abs(raw[:, :2]) < (7, 2)).all(axis=1)
    assert is_own.any()
    np.testing.assert_array_equal(rows, np.flatnonzero(np.isin(true.sensor_id, sensors) & ~is_own))
    np.testing.assert_array_equal(np.take(sensors, sweeps[0]["lidar_id"]), true.sensor_id[rows])
    np.testing.assert_allclose(sweeps[0]["point_time"], true.point_time_s[rows], atol=2e-6)
    assert np.abs(sweeps[0]["lidar"] - true.xyz[rows]).max() < 0.01 < 1 < np.abs(raw - true.xyz)[rows].max()


def test_truckscenes_close_beams_are_told_apart_although_the_lasers_lie_off_the_origin():
    rng, degrees = np.random.default_rng(0), np.concatenate([np.arange(-20, -6), np.arange(-6, 2, 1 / 6), [3, 5]])
    beam, range_m = rng.integers(64, size=100_000), 3 * 50 ** rng.random(100_000)
    rays = np.stack([np.cos(np.radians(degrees)), 0 * degrees, np.sin(np.radians(degrees))], 1)[beam]
    assert (truckscenes._beams(rays * range_m[:, None] + (0, 0, 0.01)) == beam).mean() > 0.85


def test_waymos_own_flow_is_used_and_its_unknown_points_are_invalid(tmp_path):
    def edit(ranges, flow):
        flow[10, :, 2], flow[20, :, 3], ranges[30, :, 3] = 3, -1, 1

    waymo.write_v1(tmp_path / "in", waymo.make_drive(3), with_flow=True, edit=edit)
    sweep = converted("waymo", tmp_path / "in", tmp_path / "10")[0]
    np.testing.assert_allclose(residual_flow(sweep)[:, 2], 0.3 * (sweep["beam_id"] == 53), atol=0.005)
    np.testing.assert_array_equal(~sweep["flow_is_valid"], np.isin(sweep["beam_id"], (43, 33)))
    slower = converted("waymo", tmp_path / "in", tmp_path / "5", rate_hz=5)[0]
    assert np.abs(residual_flow(slower)[:, 2]).max() < 0.05


@pytest.mark.parametrize(
    ("source", "write"),
    [
        ("av2", lambda root: av2.write(root, av2.make_drive(2), "test")),
        ("aeva", lambda root: aeva.write(root, aeva.make_drive(2), "test")),
        (
            "nuscenes",
            lambda root: token_tables.write_nuscenes(root, token_tables.nuscenes_drive(), version="v1.0-test"),
        ),
        (
            "waymo",
            lambda root: (waymo.write_v2(root, waymo.make_drive(2), "testing") / "lidar_box/123_000.parquet").unlink(),
        ),
    ],
)
def test_a_test_split_has_no_labels_rather_than_still_ones(source, write, tmp_path):
    write(tmp_path / "in")
    sweeps = converted(source, tmp_path / "in", tmp_path / "out", split="test")
    assert len(sweeps) > 1
    assert not any("flow" in sweep for sweep in sweeps)
