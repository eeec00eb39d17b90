"""Each dataset's box rules, on points placed by hand, and what `--profile paper` changes."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from helpers import converted, read_scene, residual_flow
from natives.drive import moved, pose_of
from uniflow_train.datasets.labeller import label
from uniflow_train.datasets.readers import aeva, av2, nuscenes, truckscenes, waymo
from uniflow_train.stores.records import Boxes, SourceSweep

SIZE_M = (4.0, 2.0, 1.5)
CORE = np.zeros((12, 3))


def labels_for(rule, xyz, travels_m, by_velocity=False):
    """Label points against boxes at the origin that travel along x. None is a box whose motion is unknown."""
    count, known = len(travels_m), [i for i, travel in enumerate(travels_m) if travel is not None]
    numbers = np.arange(1, count + 1)
    boxes = Boxes(np.tile(np.eye(4), (count, 1, 1)), np.tile(SIZE_M, (count, 1)), numbers, numbers)
    later = replace(boxes, frame_from_box=[pose_of((travels_m[i], 0, 0)) for i in known], track_id=numbers[known])
    if by_velocity:
        boxes, later = replace(boxes, velocity=np.outer(np.array(travels_m, float), (10, 0, 0))), None
    sweep = SourceSweep(0, np.asarray(xyz, np.float32), np.eye(4), boxes=boxes)
    return label(sweep, SourceSweep(10**8, sweep.xyz, np.eye(4), boxes=later), rule)


@pytest.mark.parametrize(
    ("rule", "travel_m", "size_m"),
    [
        (av2.DATASET.boxes, 2.0, (4.2, 2.2, 1.5)),
        (waymo.DATASET.boxes, 2.0, (4.2, 2.2, 1.5)),
        (aeva.DATASET.boxes, 2.0, (4.2, 2.2, 1.5)),
        (nuscenes.DATASET.boxes, 2.0, (4.4, 2.2, 1.65)),
        (truckscenes.DATASET.boxes, 2.0, (5.5, 2.2, 1.87)),
        # The paper's score, for the 12 points inside: their flows' norm along x, and zero along y and z, averaged.
        (av2.DATASET.paper.boxes, 0.025, SIZE_M),
        (av2.DATASET.paper.boxes, 0.9, (4.2 + 0.9 * 12**0.5 / 3 / 2, 2.2, 1.7)),
        (av2.DATASET.paper.boxes, 4.0, (6.2, 2.2, 1.7)),
    ],
)
def test_a_box_grows_to_its_datasets_size(rule, travel_m, size_m):
    faces = np.vstack([np.diag(size_m), -np.diag(size_m)]) / 2
    labels = labels_for(rule, np.vstack([0.998 * faces, 1.002 * faces, CORE]), [travel_m])
    np.testing.assert_array_equal(labels.track_id, [1] * 6 + [0] * 6 + [1] * 12)
    np.testing.assert_allclose(labels.total_flow_m, np.outer(labels.track_id, (travel_m, 0, 0)), atol=1e-6)


@pytest.mark.parametrize(("dataset", "by_velocity"), [(av2.DATASET, False), (truckscenes.DATASET, True)])
def test_unknown_motion_is_invalid_even_under_a_known_box(dataset, by_velocity):
    labels = labels_for(dataset.boxes, [*CORE, (9, 0, 0)], [None, 1.0], by_velocity)
    assert labels.is_valid.tolist() == [False] * 12 + [True]
    assert np.isfinite(labels.total_flow_m).all()


def test_nuscenes_distrusts_five_points_and_follows_the_faster_box():
    rule = nuscenes.DATASET.boxes
    assert not labels_for(rule, CORE[:5], [1.0], True).is_valid.any()
    labels = labels_for(rule, CORE[:6], [0.2, 1.0, 0.5], True)
    assert (labels.is_valid.all(), set(labels.category), set(labels.total_flow_m[:, 0])) == (True, {2}, {1})


@pytest.mark.parametrize("damage", ["lone", "gap"])
def test_a_track_without_a_near_neighbour_has_no_velocity(native, damage, tmp_path):
    shutil.copytree(native("nuscenes")[0], tmp_path / "in")
    path = tmp_path / "in/v1.0-trainval" / ("sample_annotation.json" if damage == "lone" else "sample.json")
    rows = json.loads(path.read_text())
    if damage == "lone":
        rows = [row for row in rows if row["sample_token"] == "sample-0"]
    else:
        rows[-1]["timestamp"] -= 1_100_000  # The first is now 1.55 s from the second, whose two gaps are under 3 s.
    path.write_text(json.dumps(rows))
    first, second, _ = (sweep for sweep in converted("nuscenes", tmp_path / "in", tmp_path / "out") if "flow" in sweep)
    assert (first["flow_instance_id"] > 0).sum() > 100
    np.testing.assert_array_equal(first["flow_is_valid"], first["flow_instance_id"] == 0)
    assert second["flow_is_valid"].mean() > 0.999


def both_profiles(source, root, tmp_path):
    """Return the first labelled sweep by default and as the paper has it, and the latter's frame and ground."""
    sweeps = [converted(source, root, tmp_path / profile, profile=profile) for profile in ("default", "paper")]
    attributes, _ = read_scene(min(tmp_path.glob("paper/*.h5")))
    return (
        *(next(sweep for sweep in each if "flow" in sweep) for each in sweeps),
        attributes["frame"],
        attributes["ground"],
    )


def test_the_paper_moves_only_argoverses_points_to_the_sensor(data, tmp_path):
    default, paper, *names = both_profiles("av2", data / "native/av2", tmp_path)
    assert names == ["sensor_points", "map"]
    np.testing.assert_allclose(
        moved(pose_of((1.35018, 0, 1.64042), yaw=-0.5827), paper["lidar"]), default["lidar"], atol=1e-3
    )
    np.testing.assert_array_equal(paper["pose"], default["pose"])
    assert 0.98 < (paper["flow"] == default["flow"]).all(axis=1).mean() < 1  # Only at the edges of boxes.
    assert (len(default["box_size"]), len(paper["box_size"])) == (71, 81)


def test_the_paper_raises_waymos_origin_and_limits_its_labels(native, tmp_path):
    default, paper, *names = both_profiles("waymo", native("waymo v2 near the origin")[0], tmp_path)
    assert names == ["raised_points", "linefit"]
    np.testing.assert_allclose(default["lidar"] - paper["lidar"] - (0, 0, 2.184), 0, atol=1e-5)
    np.testing.assert_array_equal(paper["pose"], default["pose"])
    np.testing.assert_allclose(residual_flow(paper), residual_flow(default), atol=2e-5)
    is_far = np.abs(paper["lidar"][:, :2]).max(axis=1) >= 50
    np.testing.assert_array_equal(paper["flow_is_valid"], ~paper["ground_mask"] & ~is_far)
    assert default["flow_is_valid"].all()
    assert (is_far & ~paper["ground_mask"]).any()


def test_the_paper_puts_all_of_nuscenes_in_the_sensors_frame(native, tmp_path):
    root, drive = native("nuscenes")
    default, paper, *names = both_profiles("nuscenes", root, tmp_path)
    mount = drive.rig[0].base_from_lidar
    assert names == ["sensor", "linefit"]
    np.testing.assert_allclose(moved(mount, paper["lidar"]), default["lidar"], atol=1e-4)
    np.testing.assert_allclose(paper["pose"], default["pose"] @ mount, rtol=0, atol=1e-6)
    np.testing.assert_allclose(mount @ paper["box_pose"], default["box_pose"], atol=1e-4)
    np.testing.assert_allclose(residual_flow(paper) @ mount[:3, :3].T, residual_flow(default), atol=1e-4)
    assert (paper["ground_mask"] == default["ground_mask"]).mean() > 0.8


@pytest.mark.parametrize("form", ["truckscenes", "aeva 2"])
def test_the_paper_changes_only_the_ground_of_the_others(native, form, tmp_path):
    default, paper, *names = both_profiles(form.split()[0], native(form)[0], tmp_path)
    assert names == ["vehicle", "linefit"]
    np.testing.assert_equal(paper | {"ground_mask": 0}, default | {"ground_mask": 0})
    assert (paper["ground_mask"] == default["ground_mask"]).mean() > 0.8


@pytest.mark.parametrize(
    ("dataset", "height_m", "range_m"), [(nuscenes, 1.85, 80), (waymo, 1.8, 80), (truckscenes, 0, 100)]
)
def test_the_papers_linefit_finds_the_road_out_to_its_range(dataset, height_m, range_m):
    from uniflow_train.datasets.linefit import segmenter

    radius_m, angle = (each.ravel() for each in np.meshgrid(np.arange(3.1, 120, 0.5), np.arange(0.001, 6.28, 0.01)))
    road = np.stack([radius_m * np.cos(angle), radius_m * np.sin(angle), -height_m + 0 * angle], 1).astype(np.float32)
    find = segmenter(dataset.DATASET.paper.linefit_m)
    assert find(road)[radius_m < range_m - 2].mean() > 0.99
    assert not find(road)[radius_m > range_m].any()
    assert not find(road + np.float32((0, 0, 0.5))).any()
