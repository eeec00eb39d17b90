"""Mixtures and augmentation."""

import shutil
from collections import Counter

import numpy as np
import pytest
from scipy.spatial import cKDTree

from helpers import ROOT, converted, samples_of
from natives.drive import HOVER_M
from uniflow_core import UniflowError
from uniflow_core.models.paper.deltaflow import DeltaFlowConfig
from uniflow_train.stores.augmentation import Augmentation, Store
from uniflow_train.training.config import read_config
from uniflow_train.training.objectives.paper import PaperObjective

MODEL = DeltaFlowConfig(frames=3)
NONE = {"turn": False, "beam_dropout": 0, "short_history": 0, "pose_noise_m": 0, "pose_noise_deg": 0}


@pytest.fixture(scope="module")
def stores(native, tmp_path_factory):
    """Return stores of one scene and of four, each scene with three labelled sweeps."""
    folder = tmp_path_factory.mktemp("stores")
    converted("aeva", native("aeva 2")[0], folder / "small")
    (folder / "large").mkdir()
    for number in range(4):
        shutil.copy(folder / "small/sequence-0.h5", folder / f"large/{number}.h5")
    return folder / "small", folder / "large"


def draws(monkeypatch, stores, count, augmentation=None, **options):
    """Return the scene, sweep and variation of some samples, without reading their points."""
    monkeypatch.setattr(PaperObjective, "sample", lambda _, scene, index, __, variation: (scene.path, index, variation))
    samples = samples_of(stores, MODEL, augmentation or Augmentation(), **options)
    return [samples[number] for number in range(count)]


@pytest.mark.parametrize(("weights", "share"), [("proportional", 0.2), ("uniform", 0.5), ([90, 10], 0.9), ([0, 1], 0)])
def test_stores_are_drawn_by_their_weights(stores, monkeypatch, weights, share):
    found = Counter((path, index) for path, index, _ in draws(monkeypatch, stores, 1000, weights=weights))
    small = sum(count for (path, _), count in found.items() if path.parent == stores[0])
    assert (small / 1000, len(found)) == (pytest.approx(share, abs=0.04), 15 if share else 12)


def test_a_smaller_share_of_the_scenes_lies_within_a_larger(stores, monkeypatch):
    kept = [{path for path, *_ in draws(monkeypatch, stores[1:], 60, scene_fraction=f)} for f in (0.01, 0.6, 0.75)]
    assert list(map(len, kept)) == [1, 2, 3]
    assert kept[0] < kept[1] < kept[2]


def test_the_papers_augmentation_has_its_probabilities_and_spares_a_store_its_beams(stores, monkeypatch):
    paper = read_config(ROOT / "config/paper/deltaflow.yaml").augmentation
    found = draws(monkeypatch, [Store(path=stores[0], beam_dropout=False), stores[1]], 1500, paper)
    assert {each.beam_step for path, _, each in found if path.parent == stores[0]} == {1}
    beams = Counter((each.beam_step, each.beam_phase) for path, _, each in found if path.parent == stores[1])
    assert {key: count / beams.total() for key, count in beams.items()} == pytest.approx(
        {(1, 0): 0.65, (2, 0): 0.175, (2, 1): 0.175}, abs=0.04
    )
    lifts_m = np.array([each.lift_m for *_, each in found])
    assert (np.mean(lifts_m != 0), lifts_m.min(), lifts_m.max()) == pytest.approx((0.8, -0.5, 2), abs=0.04)
    assert np.mean([each.turn.diagonal() < 0 for *_, each in found], 0) == pytest.approx([0.2, 0.2, 0, 0], abs=0.04)


def varied(store, **changes):
    """Return one sweep's sample without augmentation, and with these changes."""
    sample = samples_of([store], MODEL, Augmentation(**NONE | changes))[2]
    return samples_of([store], MODEL)[int(sample.name[-1])], sample


def test_height_flip_and_jitter_move_every_cloud_alike(stores):
    plain, sample = varied(stores[0], height_shift=1, height_shift_m=(1.5, 1.5), flip=1, jitter_m=0.01)
    for before, after in zip(plain.clouds, sample.clouds, strict=True):
        noise_m = after - (before * (-1, -1, 1) + (0, 0, 1.5))
        assert (noise_m.mean(), noise_m.std()) == pytest.approx((0, 0.01), abs=5e-4)
    np.testing.assert_allclose(sample.flow_m, plain.flow_m * (-1, -1, 1), atol=1e-6)
    assert plain.clouds[0][:, 2].min() == pytest.approx(HOVER_M - 2, abs=0.1)  # The road is 2 m under the origin.


def test_a_turned_and_thinned_sample_keeps_its_labels(stores):
    plain, sample = varied(stores[0], turn=True, beam_dropout=1, beam_steps=[2])
    assert [len(a) / len(b) for a, b in zip(sample.clouds, plain.clouds, strict=True)] == pytest.approx(
        [0.5] * 3, abs=0.05
    )
    fast = np.linalg.norm(sample.flow_m, axis=1) > 0.3
    assert set(sample.group[fast]) == {1, 4}
    tree, xyz = cKDTree(sample.clouds[0]), sample.clouds[1][fast]
    assert tree.query(xyz + sample.flow_m[fast])[0].mean() < 0.5 * tree.query(xyz)[0].mean()


def test_an_unshifted_store_whose_origin_is_on_the_road_is_warned_of(stores, native, tmp_path):
    for name in ("truckscenes", "nuscenes"):
        converted(name, native(name)[0], tmp_path / name, profile="paper", ground="node", rate_hz=2)
    (line,) = samples_of([stores[0], tmp_path / "nuscenes", tmp_path / "truckscenes"], MODEL).warnings()
    assert "truckscenes is not shifted" in line


def test_a_missing_empty_or_unlabelled_store_is_named(stores, data, tmp_path):
    converted("nuscenes", data / "native/nuscenes/t4_one_frame", tmp_path / "bare")
    (tmp_path / "empty").mkdir()
    for name, cause in (("absent", "does not exist"), ("empty", "holds no"), ("bare", "has no labelled sweep")):
        with pytest.raises(UniflowError, match=f"{name} {cause}"):
            samples_of([stores[0], tmp_path / name], MODEL)
