"""From a dataset through `convert` and `export-bag` into `predict`."""

import numpy as np
import pytest
import yaml

from helpers import call, clouds_in, points_of, read_bag, read_scene, velocities_of
from uniflow_core import State, UniflowError
from uniflow_core.common.settings import Settings
from uniflow_train.results.predict import predict
from uniflow_train.stores.scene_bag import export_bag


def test_the_bag_holds_the_scenes_points_near_odoms_origin(exported, native):
    scene, bag = exported("truckscenes")
    (_, sweeps), drive, records = read_scene(scene), native("truckscenes")[1], read_bag(bag)
    (mount,), poses = ([m.transforms[0] for name, *_, m in records if name == topic] for topic in ("/tf_static", "/tf"))
    assert [(each.header.frame_id, each.child_frame_id) for each in (poses[0], mount)] == [
        ("odom", "base_link"),
        ("base_link", "lidar"),
    ]
    for sweep, cloud, pose in zip(sweeps, clouds_in(bag, "/points"), poses, strict=True):
        points = points_of(cloud)
        assert cloud.header.stamp == pose.header.stamp
        assert cloud.header.stamp.sec * 10**9 + cloud.header.stamp.nanosec == sweep["key"]
        for number, axis in enumerate("xyz"):
            in_base = points[axis] + getattr(mount.transform.translation, axis)
            np.testing.assert_allclose(in_base, sweep["lidar"][:, number], atol=1e-5)
            travel_m = sweep["pose"][number, 3] - sweeps[0]["pose"][number, 3]
            assert getattr(pose.transform.translation, axis) == pytest.approx(travel_m, abs=1e-6)
        np.testing.assert_equal([points["intensity"], points["ring"]], [sweep["intensity"], sweep["beam_id"]])
        assert points.dtype["ring"] == np.uint16

    truths = clouds_in(bag, "/truth/points")
    assert len(truths) == 3
    points = points_of(truths[1])
    expected, known = 10 * drive.flow_m(5, 0.1)[points["intensity"].astype(int)], points["flow_state"] > 0
    np.testing.assert_allclose(velocities_of(truths[1])[known], expected[known], atol=0.01)
    np.testing.assert_array_equal(points["flow_state"][known] == State.MOVING, expected[known].any(axis=1))

    metadata = yaml.safe_load((bag / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    offers = {t["topic_metadata"]["name"]: t["topic_metadata"] for t in metadata["topics_with_message_count"]}
    assert (metadata["version"], metadata["storage_identifier"]) == (8, "sqlite3")
    assert yaml.safe_load(offers["/tf_static"]["offered_qos_profiles"])[0]["durability"] == 1  # Transient-local.


def test_predict_finds_the_lorrys_movers(exported, tmp_path):
    _, bag = exported("truckscenes")
    assert call("predict", bag, "-o", tmp_path / "out").exit_code == 0  # /truth/points is not taken for a sensor.
    estimate, truth = clouds_in(tmp_path / "out")[5], clouds_in(bag, "/truth/points")[1]
    errors, states = (
        np.linalg.norm(velocities_of(estimate) - velocities_of(truth), axis=1),
        points_of(truth)["flow_state"],
    )
    assert errors[states == State.MOVING].mean() < 0.3 * points_of(truth)["flow_speed"][states == State.MOVING].mean()
    assert errors[states == State.STATIC].mean() < 0.1


@pytest.fixture(scope="module")
def real_movers(exported, tmp_path_factory):
    """The labels are on the first sweep and the estimate on the second, so only their spread can be compared."""
    (_, bag), output = exported("av2"), tmp_path_factory.mktemp("av2") / "out"
    predict(bag, output, Settings())
    truth, estimate = points_of(clouds_in(bag, "/truth/points")[0]), points_of(clouds_in(output)[1])
    assert np.isnan(truth["flow_vx"]).sum() == (truth["flow_state"] == State.NOT_ESTIMATED).sum() > 0
    return [each[each["flow_state"] == State.MOVING] for each in (truth, estimate)]


def test_predict_gives_the_real_log_the_movers_of_its_labels(real_movers):
    true, found = real_movers
    assert len(found) == pytest.approx(len(true), rel=0.25)
    assert np.median(found["flow_vx"]) == pytest.approx(np.median(true["flow_vx"]), rel=0.25)


@pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="the shipped model reads the near car, which two LiDARs see out of phase, too slow",
)
def test_predict_gives_the_real_logs_near_car_its_speed(real_movers):
    true, found = real_movers
    assert np.median(found["flow_vx"]) == pytest.approx(np.median(true["flow_vx"]), abs=1)


def test_a_store_or_an_existing_bag_is_refused(exported, tmp_path):
    scene, bag = exported("truckscenes")
    with pytest.raises(UniflowError, match=f"such as .*{scene.name}"):
        export_bag(scene.parent, tmp_path / "bag")
    with pytest.raises(UniflowError, match="--force"):
        export_bag(scene, bag)
