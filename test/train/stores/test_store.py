"""Stores as OpenSceneFlow and UniFlow write them, and stores that cannot be read."""

import pickle

import h5py
import numpy as np
import pytest

from helpers import Bomb, clouds_in, converted, points_of, samples_of, velocities_of
from uniflow_core import State, UniflowError
from uniflow_core.models.lite.config import LiteConfig
from uniflow_train.cli.info import describe
from uniflow_train.results.view import view
from uniflow_train.stores.scene_bag import export_bag
from uniflow_train.stores.store import Scene


@pytest.fixture(scope="module")
def ours(native, tmp_path_factory):
    store = tmp_path_factory.mktemp("ours")
    return store, converted("aeva", native("aeva 2")[0], store)


def write_foreign(folder, sweeps, unit_ns=1000):
    """All of upstream's habits at once: no attributes, float32 poses, wide points, signed classes and no tracks."""
    with h5py.File(folder / "theirs.h5", "w") as file:
        for sweep in sweeps:
            group = file.create_group(str(sweep["key"] // unit_ns))
            group["lidar"] = np.column_stack([sweep["lidar"], sweep["intensity"]])
            group["pose"], group["ground_mask"] = sweep["pose"].astype(np.float32), sweep["ground_mask"]
            group["lidar_id"], group["lidar_center"] = sweep["lidar_id"].astype(np.float32), np.ones((4, 3))
            if "flow" in sweep:
                group.update({name: sweep[name] for name in ("flow", "flow_is_valid", "ego_motion")})
                group["flow_category_indices"] = sweep["flow_category_indices"].astype(np.int8)
    (folder / "index_eval.pkl").write_bytes(pickle.dumps([["theirs", str(sweeps[1]["key"] // unit_ns)]]))
    (folder / "._theirs.h5").write_bytes(b"macOS")
    return folder / "theirs.h5"


@pytest.mark.parametrize("unit_ns", [1, 100, 1000])
def test_a_foreign_store_gives_the_same_motion(ours, unit_ns, tmp_path):
    with Scene(write_foreign(tmp_path, ours[1], unit_ns)) as theirs, Scene(min(ours[0].glob("*.h5"))) as own:
        assert theirs.stamps_ns == own.stamps_ns
        expected, found = (scene.true_flow(1, scene.xyz(1)) for scene in (own, theirs))
    np.testing.assert_allclose(found.velocities, expected.velocities, atol=1e-3)
    rows, own_rows = dict(describe(tmp_path, pytest.fail)), dict(describe(ours[0], pytest.fail))
    assert (rows["scenes"], rows["to score"], rows["rate"]) == ("1 from OpenSceneFlow", "1 sweeps", "10 Hz")
    assert rows["all"] == own_rows["all"]


def test_a_foreign_store_can_be_drawn_exported_and_trained_on(ours, tmp_path):
    path, (first, *_) = write_foreign(tmp_path, ours[1]), ours[1]
    assert view(path, tmp_path / "labels.gif") == 3
    export_bag(path, tmp_path / "bag", truth=True)
    cloud = clouds_in(tmp_path / "bag", "/truth/points")[0]
    np.testing.assert_array_equal(points_of(cloud)["intensity"], first["intensity"])
    speeds = np.linalg.norm(velocities_of(cloud)[points_of(cloud)["flow_state"] == State.MOVING], axis=1)
    assert (speeds.min(), speeds.max()) == pytest.approx((1.4, 15), abs=0.3)
    assert np.linalg.norm(samples_of([tmp_path], LiteConfig())[0].shift_m, axis=1).max() == pytest.approx(1.5, abs=0.03)


def test_info_gives_the_share_of_points_by_class_and_speed(native, ours):
    drive, (store, sweeps) = native("aeva 2")[1], ours
    tracks = np.concatenate([drive.sweep(i).labels.track_id[~sweeps[i]["ground_mask"]] for i in range(3)])
    shares = np.bincount(tracks) / len(tracks)
    expected = {
        "car": (0, 0, shares[2], shares[1], 0, shares[1] + shares[2]),
        "pedestrian": (0, shares[3], 0, 0, 0, shares[3]),
        "other vehicle": (shares[4], 0, 0, 0, 0, 0),
    }
    rows = dict(describe(store, pytest.fail))
    assert rows["sweeps"] == "4, of which 3 labelled"
    for name, values in expected.items():
        assert rows[name].split() == [f"{value:.2%}" for value in values]


def test_an_index_cannot_run_code(ours, tmp_path):
    write_foreign(tmp_path, ours[1])
    (tmp_path / "index_eval.pkl").write_bytes(pickle.dumps([["theirs", Bomb(tmp_path / "ran")]]))
    with pytest.raises(UniflowError, match="would have to run"):
        describe(tmp_path, pytest.fail)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: file.attrs.update(format_version=2), "theirs.h5 has store format 2, newer than 1: upgrade"),
        (lambda file: file.clear(), "theirs.h5 has no sweeps"),
        (lambda file: file[min(file)].pop("lidar"), r"cannot read \d+/lidar in .*theirs.h5"),
    ],
)
def test_a_scene_that_cannot_be_read_is_named(ours, change, cause, tmp_path):
    with h5py.File(write_foreign(tmp_path, ours[1]), "r+") as file:
        change(file)
    with pytest.raises(UniflowError, match=cause):
        describe(tmp_path, pytest.fail)


def test_a_folder_of_stores_names_them(ours, tmp_path):
    (tmp_path / "val").symlink_to(ours[0])
    with pytest.raises(UniflowError, match=r"give one of its folders \(val\)"):
        describe(tmp_path, pytest.fail)
