"""`evaluate` on stores: the command, what each model is shown, and the leaderboards' archives."""

import io
import json
import pickle
import shutil
from zipfile import ZipFile

import h5py
import numpy as np
import pytest
from PIL import Image
from pyarrow import feather

from helpers import call, converted, read_scene, residual_flow, run
from natives import av2
from uniflow_core import FlowEstimator, State, Sweep, UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.models.paper.deltaflow import DeltaFlowConfig
from uniflow_train.evaluation.evaluate import Outputs, Setup, evaluate, load_predictor, submit
from uniflow_train.evaluation.leaderboard import submitted_sweeps
from uniflow_train.evaluation.sweeps import Options, estimates, scored_sweeps
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation
from uniflow_train.training.objectives.paper import paper_input


@pytest.fixture(scope="module")
def real(data, tmp_path_factory):
    store = tmp_path_factory.mktemp("real") / "[red]av2 $x^$"
    converted("av2", data / "native/av2", store, ground="map")
    return store


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drive")
    av2.write(folder, av2.make_drive(7))
    converted("av2", folder, folder / "store")
    return folder / "store"


def test_the_command_gives_the_matrix_as_tables_json_and_plots(real, drive, tmp_path):
    outputs = ("--json", tmp_path / "out.json", "--plots", tmp_path / "plots")
    result = run("evaluate", real, drive, "--model", "ego-motion", "--model", "default", *outputs)
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads((tmp_path / "out.json").read_text())
    results = {(each["model"], each["store"]): each for each in report["results"]}
    baseline, default = (
        results[name, str(real)]["three_way"]["foreground_dynamic"] for name in ("ego-motion", "default")
    )
    assert round(baseline, 3) == 0.674
    assert default < baseline / 2
    assert (results["default", str(drive)]["sweeps"], report["convention"]["name"]) == (6, "av2")
    assert results["default", str(drive)]["bucketed"]["dynamic"] < 0.3
    for text in ("0.674", f"{real}: 1 sweep", "EPE by store", "Convention av2", "labels look ahead: default."):
        assert text in result.stdout
    assert sorted(path.name for path in tmp_path.glob("plots/*")) == ["matrix.png", "store-1.png", "store-2.png"]
    assert Image.open(tmp_path / "plots/matrix.png").convert("L").getextrema()[0] < 50


def flows(store, model, options=Options(), range_m=0):  # noqa: B008
    found = estimates(load_predictor(str(model), Settings(range_m=range_m)), scored_sweeps(store, options), options)
    return {index: estimate.flow_m for _, index, _, estimate in found}


def test_a_paper_network_gives_on_a_store_what_it_gives_in_the_node(drive, published):
    sweeps, estimator = read_scene(drive / "log-0.h5")[1], FlowEstimator(published("deltaflow"))
    live = [estimator.step(Sweep(each["lidar"], each["key"], each["pose"], np.eye(4))) for each in sweeps][1:]
    for index, flow_m in flows(drive, published("deltaflow"), Options(every=4)).items():
        assert np.abs(flow_m[live[index].states > State.GROUND]).mean() > 0.01
        np.testing.assert_allclose(flow_m, 0.1 * np.nan_to_num(live[index].velocities), atol=0.02)


def test_the_options_change_what_the_model_sees(drive, drifting):
    sweep = read_scene(drive / "log-0.h5")[1][0]
    plain, slower, sparse, wide = (
        np.linalg.norm(flows(drive, drifting, options, range_m)[0], axis=1)
        for options, range_m in (
            (Options(None, False, 9), 0),
            (Options(5, False, 9), 0),
            (Options(None, True, 9), 0),
            (Options(None, False, 9), 76.8),
        )
    )
    assert set(plain.round(4)) == {0, np.float32(0.3)}
    assert set(slower.round(4)) == {0, np.float32(0.15)}  # Its step now spans two of the store's.
    np.testing.assert_array_equal(sparse > 0, (plain > 0) & (sweep["beam_id"] % 2 == 0))
    reach_m = np.abs(sweep["lidar"][:, :2]).max(axis=1)
    assert reach_m[plain > 0].max() < 41 < 45 < reach_m[wide > 0].max()


@pytest.mark.parametrize("options", [Options(rate_hz=5), Options(every_other_beam=True)])
def test_the_default_model_copes_with_less(drive, options):
    (result,) = evaluate([drive], ["default"], Setup(options=options))["results"]
    assert result["sweeps"] == (5 if options.rate_hz else 6)
    assert result["bucketed"]["dynamic"] < 0.4


def test_only_our_own_frame_is_moved_to_roof_height(data, real, tmp_path):
    converted("av2", data / "native/av2", tmp_path, profile="paper")
    lifts_m = []
    for store in (real, tmp_path):
        with Scene(min(store.glob("*.h5"))) as scene:
            clouds, _, _ = paper_input(scene, (1, 0), DeltaFlowConfig(), Variation())
            lifts_m.append(np.mean(clouds[0][:, 2] - scene.xyz(1)[~scene.ground(1), 2]))
    assert lifts_m == [pytest.approx(0.36 - 2, abs=0.03), pytest.approx(0, abs=1e-5)]
    assert len(clouds) == 5


def test_an_evaluation_index_chooses_the_sweeps(drive, tmp_path):
    store, sweeps = shutil.copytree(drive, tmp_path / "store"), read_scene(drive / "log-0.h5")[1]
    (store / "index_eval.pkl").write_bytes(pickle.dumps([["log-0", str(sweeps[i]["key"])] for i in (4, 2)]))
    assert [place.number for place in scored_sweeps(store, Options())] == [2, 4]


def test_av2_reads_and_scores_the_version_1_archive(oracle, official, data, tmp_path):
    converted("av2", data / "native/av2", tmp_path / "store", ground="map", masks=official / "val-masks.zip")
    assert call("evaluate", tmp_path / "store", "--submit", tmp_path / "v1.zip", "--leaderboard", 1).exit_code == 0
    theirs = json.loads(oracle("av2_archive.py", official, tmp_path / "v1.zip"))
    ours = evaluate([tmp_path / "store"], ["default"], Setup())["results"][0]["three_way"]
    assert theirs["EPE/Foreground/Dynamic"] == pytest.approx(ours["foreground_dynamic"], abs=1e-3)
    assert theirs["EPE 3-Way Average"] == pytest.approx(ours["mean"], abs=1e-3)
    assert theirs["Dynamic IoU"] == pytest.approx(ours["dynamic_iou"], abs=1e-3)


def assert_is_near_the_residual(table, sweep):
    flow_m = np.stack([table[f"flow_t{axis}_m"].to_numpy() for axis in "xyz"], 1)
    true_m = residual_flow(sweep) @ sweep["ego_motion"][:3, :3].T
    assert flow_m.dtype == np.float16
    assert np.linalg.norm(flow_m - true_m, axis=1).sum() < 0.4 * np.linalg.norm(true_m, axis=1).sum()


def test_a_version_2_archive_holds_every_fifth_sweeps_residual_and_needs_no_labels(drive, tmp_path):
    store, sweeps = shutil.copytree(drive, tmp_path / "store"), read_scene(drive / "log-0.h5")[1]
    with h5py.File(store / "log-0.h5", "r+") as file:
        for group in file.values():
            group.pop("flow", None)
    submit([store], ["default"], Setup(), tmp_path / "out.zip", 2, True, False)
    archive = ZipFile(tmp_path / "out.zip")
    assert archive.namelist() == ["metadata.json", "log-0/0000000000.feather", "log-0/0000000005.feather"]
    table = feather.read_table(io.BytesIO(archive.read("log-0/0000000005.feather")))
    assert_is_near_the_residual(table, sweeps[5])
    assert json.loads(archive.read("metadata.json")) == {"Is Supervised?": True}
    assert all(table["is_valid"].to_pylist())
    assert len(submitted_sweeps(store, 3)) == 6  # Without an index, version 3 takes every sweep that has a next.
    with pytest.raises(UniflowError, match="no labelled sweep"):
        evaluate([store], ["default"], Setup())


@pytest.fixture
def challenge(drive, tmp_path):
    """Return a test split in OpenSceneFlow's layout, with no labels, numbered sweeps, and an index of two of them."""
    store = tmp_path / "test"
    store.mkdir()
    with h5py.File(store / "a1.h5", "w") as file:
        for number, sweep in enumerate(read_scene(drive / "log-0.h5")[1]):
            for name in ("lidar", "pose", "ground_mask"):
                file[f"{number:06d}/{name}"] = sweep[name]
    (store / "index_eval.pkl").write_bytes(pickle.dumps([("a1", "000000"), ("a1", "000003")]))
    return store


def test_an_archive_is_of_version_3_and_holds_the_indexed_sweeps_under_their_own_names(drive, challenge, tmp_path):
    sweeps = read_scene(drive / "log-0.h5")[1]
    assert "Wrote 2 sweeps" in call("evaluate", challenge, "--submit", tmp_path / "out.zip").stdout
    archive = ZipFile(tmp_path / "out.zip")
    assert archive.namelist() == ["a1/000000.feather", "a1/000003.feather"]
    table = feather.read_table(io.BytesIO(archive.read("a1/000003.feather")))
    assert table.column_names == ["flow_tx_m", "flow_ty_m", "flow_tz_m"]
    assert_is_near_the_residual(table, sweeps[3])


def test_no_archive_is_made_of_an_incomplete_download(challenge, tmp_path):
    (challenge / "index_eval.pkl").write_bytes(pickle.dumps([("a1", "000003"), ("b2", "000003")]))
    with pytest.raises(UniflowError, match=r"lacks 1 of the 2 scenes in its index_eval.pkl, such as b2\.h5"):
        call("evaluate", challenge, "--submit", tmp_path / "out.zip")
    assert not (tmp_path / "out.zip").exists()


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (
            lambda store, out: evaluate([store, out / "absent"], ["default"], Setup(), Outputs(out / "a")),
            "absent does not exist",
        ),
        (lambda store, out: evaluate([store], ["default", "no.ckpt"], Setup(), Outputs(out / "a")), "no weights file"),
        (
            lambda store, out: evaluate([store], ["default"], Setup(options=Options(4)), Outputs(out / "a")),
            "--rate that divides",
        ),
        (
            lambda store, out: evaluate([store], ["default"], Setup(options=Options(20)), Outputs(out / "a")),
            "has 10 sweeps",
        ),
        (lambda store, out: evaluate([store], ["default"], Setup(), Outputs(store / "log-0.h5")), "replace an input"),
        (lambda store, out: submit([store], ["default"], Setup(), out / "a", 1, True, False), "--masks"),
        (
            lambda store, out: submit([store], ["default", "ego-motion"], Setup(), out / "a", 3, True, False),
            "one --model",
        ),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(drive, attempt, cause, tmp_path):
    with pytest.raises(UniflowError, match=cause):
        attempt(drive, tmp_path)
    assert not any(tmp_path.iterdir())


def test_earlier_figures_are_kept_without_force(drive, tmp_path):
    (figures := tmp_path / "a.json").write_text("earlier")
    with pytest.raises(UniflowError, match="--force"):
        evaluate([drive], ["default"], Setup(), Outputs(figures))
    assert figures.read_text() == "earlier"
