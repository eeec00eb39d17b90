"""The metrics against av2 and the bucketed package, and by hand where those have none."""

import json
import pickle

import numpy as np
import pytest

from helpers import converted, read_scene, residual_flow
from natives.drive import moved, pose_of
from uniflow_core.common.settings import Settings
from uniflow_train.evaluation.evaluate import load_predictor
from uniflow_train.evaluation.metrics import CONVENTIONS, Scored, Tally
from uniflow_train.evaluation.predictors import Estimate
from uniflow_train.evaluation.sweeps import Options, estimates, score, scored_sweeps
from uniflow_train.stores.records import FlowLabels, SourceSweep
from uniflow_train.stores.writing import write_scene

NAMES = {
    "background": "BACKGROUND",
    "car": "CAR",
    "other_vehicle": "OTHER_VEHICLES",
    "pedestrian": "PEDESTRIAN",
    "vru": "WHEELED_VRU",
}


def noisy(store, seed):
    """Return a predictor that misses some motion, overshoots some, and invents some."""
    sweeps = read_scene(min(store.glob("*.h5")))[1]

    def predict(scene, index, count, *_):
        rng = np.random.default_rng((seed, index))
        flow_m = residual_flow(sweeps[index]) * rng.uniform(0, 1.4, (count, 1)) + rng.normal(0, 0.025, (count, 3))
        return Estimate(flow_m.astype(np.float32))

    return predict


def random_store(folder, seed):
    rng, sweeps = np.random.default_rng(seed), []
    poses = [pose_of(rng.normal(0, 2, 3) + (5e5, 5e6, 0), *rng.normal(0, 2, 3)) for _ in range(rng.integers(2, 5))]
    for index, pose in enumerate(poses):
        count = rng.integers(200, 2000)
        xyz = rng.uniform((-60, -60, -1), (60, 60, 4), (count, 3)).astype(np.float32)
        xyz[:4, 0] = (35, -35, 50, -50)
        flow_m = rng.normal(size=(count, 3)) * rng.choice((0, 0.02, 0.3, 2), (count, 1))
        total_m = moved(np.linalg.inv(poses[(index + 1) % len(poses)]) @ pose, xyz + flow_m) - xyz
        category = rng.choice([0, 0, 0, 19, *rng.integers(1, 31, 8)], count).astype(np.uint8)
        labels = FlowLabels(total_m.astype(np.float32), rng.random(count) < 0.9, category, category)
        sweeps.append(SourceSweep(index * 10**8, xyz, pose, labels, ground=rng.random(count) < 0.2))
    folder.mkdir()
    write_scene(folder / "scene.h5", sweeps, "test")
    return folder


def as_arrays(store, predictor):
    """Return each sweep's points off the ground, as lists: the devkits' NumPy cannot read this one's pickles."""
    sweeps, case = read_scene(min(store.glob("*.h5")))[1], []
    for _, index, _, estimate in estimates(predictor, scored_sweeps(store, Options()), Options()):
        sweep, xyz = sweeps[index], sweeps[index]["lidar"].astype(float)
        motion = np.linalg.inv(sweeps[index + 1]["pose"]) @ sweep["pose"]
        arrays = {"xyz": xyz, "rigid": moved(motion, xyz) - xyz, "found": moved(motion, xyz + estimate.flow_m) - xyz}
        arrays |= {
            "true": sweep["flow"],
            "category": sweep["flow_category_indices"],
            "is_valid": sweep["flow_is_valid"],
        }
        case.append({name: values[~sweep["ground_mask"]].tolist() for name, values in arrays.items()})
    return case


def test_real_and_random_cases_score_as_av2_and_the_bucketed_package_do(oracle, data, tmp_path):
    converted("av2", data / "native/av2", tmp_path / "real", ground="map")
    cases = [
        (tmp_path / "real", load_predictor("default", Settings())),
        (tmp_path / "real", noisy(tmp_path / "real", 0)),
    ]
    cases += [(store := random_store(tmp_path / str(seed), seed), noisy(store, seed)) for seed in range(20)]
    (tmp_path / "cases.pkl").write_bytes(pickle.dumps([as_arrays(*case) for case in cases]))
    results = json.loads(oracle("metrics.py", tmp_path / "cases.pkl"))
    for (store, predictor), theirs in zip(cases, results, strict=True):
        places = scored_sweeps(store, Options())
        av2, bucketed = (
            score(predictor, places, CONVENTIONS[name], Options()).report() for name in ("av2", "bucketed")
        )
        keys = ("EPE 3-Way Average", "EPE/Foreground/Dynamic", "EPE/Foreground/Static", "EPE/Background/Static")
        pairs = list(zip(av2["three_way"].values(), map(theirs["av2"].get, (*keys, "Dynamic IoU")), strict=True))
        (static, dynamic), (background, _) = theirs["three_way"]["FOREGROUND"], theirs["three_way"]["BACKGROUND"]
        pairs += zip(list(bucketed["three_way"].values())[1:4], (dynamic, static, background), strict=True)
        for column, kind in enumerate(("static", "dynamic")):
            expected = [theirs["bucketed"][name][column] for name in NAMES.values()]
            for ours in (av2["bucketed"], bucketed["bucketed"]):
                pairs += zip((ours["classes"][name][kind] for name in NAMES), expected, strict=True)
                pairs.append((ours[kind], np.nanmean(expected)))
        np.testing.assert_allclose(*np.array(pairs, float).T, rtol=0, atol=1e-6)


def report(convention, *sweeps):
    """Score sweeps given as rows of x, y, class, true length, error, and perhaps ground, mask and estimated class."""
    total = Tally(CONVENTIONS[convention])
    for rows in sweeps:
        x, y, category, length, error, *rest = np.array(rows, float).T
        ground, mask, classes = [*rest, None, None, None][:3]
        total += Tally.of(
            Scored(
                np.stack([x, y, 0 * x], 1), error, length, length - error, category.astype(np.uint8), category,
                0 * x > 0 if ground is None else ground > 0, None if mask is None else mask > 0,
                None if classes is None else classes.astype(np.uint8), 0.1,
            ),
            total.convention,
        )  # fmt: skip
    return total.report()


def test_opensceneflow_takes_a_disc_and_counts_an_empty_sweep_as_perfect():
    first, second = [(1, 0, 19, 1, 0.4), (2, 0, 19, 1, 0.2), (30, 30, 19, 1, 0.9)], [(1, 0, 0, 0, 0.01)]
    assert report("av2", first, second)["three_way"]["foreground_dynamic"] == pytest.approx(0.5)
    assert report("av2", first, second)["three_way"]["mean"] is None
    for name in ("opensceneflow", "uniflow"):
        assert report(name, first, second)["three_way"] == pytest.approx(
            {"mean": 0.155 / 3, "foreground_dynamic": 0.15, "foreground_static": 0, "background_static": 0.005}
            | {"dynamic_iou": 0.5}
        )


def test_uniflows_buckets_go_on_to_four_metres_and_hold_no_moving_background():
    rows = [(1, 0, 19, 2.1, 0.21), (1, 0, 19, 3.9, 1.95), (1, 0, 0, 1, 1)]
    assert report("opensceneflow", rows)["bucketed"]["dynamic"] == pytest.approx(2.16 / 6)
    assert report("uniflow", rows)["bucketed"]["dynamic"] == pytest.approx(0.3)
    assert report("bucketed", rows)["bucketed"]["dynamic"] == pytest.approx((2.16 / 6 + 1) / 2)


def test_uniflows_speed_summary_mixes_in_metres_and_loses_a_bucket():
    rows = [(1, 0, 19, 0, 0.02), (1, 0, 19, 0.2, 0.1), (1, 0, 19, 0.51, 0.51), (1, 0, 17, 3, 0.3), (1, 0, 19, 5, 1.5)]
    assert report("av2", rows)["speed"] == pytest.approx({"0-0.5": 0.5, "0.5-1": 1, "1-2": None, "2+": 0.2})
    assert report("uniflow", rows)["speed"] == pytest.approx({"0-0.5": 0.26, "0.5-1": None, "1-2": None, "2+": 0.2})


def test_ranges_have_their_own_threshold_and_uniflows_ignore_masks_and_ground():
    rows = [
        (10, 0, 0, 0.13, 0.1, 0, 1),
        (35, 0, 19, 0.14, 0.2, 0, 1),
        (80, 0, 19, 1, 0.6, 0, 0),
        (9, 0, 0, 0, 0.3, 1, 1),
    ]
    masked, whole = (report(name, rows)["range"] for name in ("opensceneflow", "uniflow"))
    assert (masked["static"]["0-35"], masked["dynamic"]["35-50"], masked["dynamic"]["75-100"]) == (0.1, 0.2, None)
    assert (whole["static"]["0-35"], whole["dynamic"]["75-100"], whole["dynamic"]["mean"]) == (0.2, 0.6, 0.4)
    assert report("uniflow", rows)["three_way"]["background_static"] == 0.3  # It trusts the mask over the ground.
    assert report("opensceneflow", rows)["three_way"]["background_static"] == 0


def test_semantic_figures_leave_out_signs_and_absent_classes():
    pairs = [(19, 1), (19, 1), (19, 0), (25, 1), (17, 3), (0, 0), (21, 1)]
    semantic = report("av2", [(1, 0, category, 0, 0, 0, 1, called) for category, called in pairs])["semantic"]
    assert semantic["iou"] == {"background": 0.5, "car": 0.5, "other_vehicle": 0, "pedestrian": 1, "vru": None}
    assert (semantic["miou"], semantic["accuracy"]) == pytest.approx((0.5, 4 / 6))
