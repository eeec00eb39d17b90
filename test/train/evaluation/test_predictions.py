"""`evaluate` on flow that was predicted elsewhere, as the node runs a model, and on model-labelled stores."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from helpers import call, clouds_in, converted, read_scene, velocities_of
from natives import av2
from uniflow_core import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_train.evaluation.evaluate import Setup, evaluate, load_predictor
from uniflow_train.evaluation.predictions import Predictions
from uniflow_train.evaluation.sources import find_source
from uniflow_train.evaluation.sweeps import Options, estimates, scored_sweeps


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drive")
    av2.write(folder, av2.make_drive(5))
    converted("av2", folder, folder / "store")
    return folder / "store"


@pytest.fixture(scope="module")
def sweeps(store):
    found = read_scene(store / "log-0.h5")[1][:-1]
    for sweep in found:
        pose = sweep["ego_motion"].astype(float)
        sweep["residual"] = sweep["flow"] - (sweep["lidar"] @ pose[:3, :3].T + pose[:3, 3] - sweep["lidar"])
    return found


@pytest.fixture
def write(sweeps, tmp_path):
    """Save what a function makes of each sweep: an array, or several by name."""

    def written(make):
        (tmp_path / "flow/log-0").mkdir(parents=True)
        for sweep in sweeps:
            made, stem = make(sweep), tmp_path / f"flow/log-0/{sweep['key']}"
            np.savez(stem, **made) if isinstance(made, dict) else np.save(stem, made)
        return tmp_path / "flow"

    return written


def scored(store, folder, kind="residual"):
    return evaluate([store], [Predictions(find_source(folder), kind == "total")], Setup())


def above(sweep):
    return np.flatnonzero(~sweep["ground_mask"])


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("total", lambda s: s["flow"]),
        ("total", lambda s: s["flow"][above(s)].astype(np.float16)),
        ("total", lambda s: {"flow": s["flow"][above(s)[::-1]], "rows": above(s)[::-1].astype(np.uint32)}),
        ("residual", lambda s: np.asfortranarray(s["residual"].astype(">f8"))),
        ("residual", lambda s: {"arr_0": s["residual"][None]}),
        ("residual", lambda s: np.where(s["ground_mask"][:, None], np.nan, s["residual"])),
        ("residual", lambda s: {"flow": s["residual"][above(s)], "rows": ~s["ground_mask"][:, None], "more": [1]}),
    ],
)
def test_the_labels_score_nothing_however_they_are_saved(store, write, kind, make):
    report = scored(store, write(make), kind)
    assert report["results"][0]["three_way"]["mean"] < 5e-4
    assert (report["warnings"], list(report["ways"].values())) == ([], [kind])


def test_the_command_scores_predictions_beside_models_and_says_how_each_ran(store, write, tmp_path):
    folder = write(lambda s: {"flow": s["flow"][:0], "rows": np.arange(0)})  # What is left out stands still.
    given = ("--predictions", folder, "--flow", "Total", "--model", "ego-motion", "--model", "default", "--every", 9)
    output = call("evaluate", store, *given, "--json", tmp_path / "out.json").stdout
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["ways"] == {f"{folder}/": "total", "ego-motion": "none", "default": "backwards"}
    assert report["results"][0] | {"model": "ego-motion"} == report["results"][1]
    assert f"read as total flow: {folder}/." in output
    assert report["model_labelled"] == {}
    assert "model-labelled" not in output


def with_nan(sweep):
    return np.where(np.arange(len(sweep["flow"]))[:, None] == above(sweep)[0], np.nan, sweep["residual"])


@pytest.mark.parametrize(
    ("kind", "make", "cause"),
    [
        ("residual", lambda s: s["flow"], "pass --flow total"),
        ("total", lambda s: s["residual"], "pass --flow residual"),
        ("residual", lambda s: s["residual"][1:], r"rows, and its sweep has .* off the ground"),
        ("residual", lambda s: s["residual"].T, "transpose it"),
        ("residual", lambda s: s["residual"][:, :2], r"not \(points, 3\)"),
        ("residual", lambda s: s["residual"].astype(np.int16), "int16"),
        ("residual", with_nan, "NaN or infinite at 1 of"),
        ("residual", lambda s: s["residual"] + 1e300, "NaN or infinite"),
        ("residual", lambda s: np.array({"flow": 0}), "holds pickled objects"),
        ("residual", lambda s: {"a": s["flow"], "b": s["flow"]}, "holds a, b"),
        ("residual", lambda s: {"flow": s["flow"][:2], "rows": [1, 1]}, "repeats a point"),
        ("residual", lambda s: {"flow": s["flow"][:2], "rows": [-1, 1]}, "not there"),
        ("residual", lambda s: {"flow": s["flow"][:2], "rows": [0.0, 1.0]}, "float64"),
        ("residual", lambda s: {"flow": s["flow"][:2], "rows": [True, True]}, "a bool for each"),
        ("residual", lambda s: {"flow": s["flow"], "rows": above(s)}, "make them agree"),
    ],
)
def test_a_wrong_array_is_refused(store, write, kind, make, cause):
    with pytest.raises(UniflowError, match=cause):
        scored(store, write(make), kind)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), r"lacks 1 of the 4 sweeps, such as .*log-0/\d+\.npy:"),
        (lambda path: path.parent.rename(path.parent.with_name("log")), r"lacks 4 of .*it holds .*log/\d+\.npy"),
        (lambda path: shutil.rmtree(path.parents[1]), "does not exist"),
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "cannot read"),
        (lambda path: path.write_bytes(b""), "cannot read"),
        (lambda path: torch.save(torch.zeros(3), path), "holds .*data.pkl"),
        (lambda path: np.savez(path.with_suffix(""), np.load(path)), "remove one"),
    ],
)
def test_a_wrong_folder_is_refused(store, write, damage, cause):
    folder = write(lambda s: s["residual"])
    damage(max(folder.glob("*/*")))
    with pytest.raises(UniflowError, match=cause):
        scored(store, folder)


@pytest.mark.parametrize(
    ("make", "doubt"),
    [
        (lambda s: 10 * s["residual"], "10.0 times as far"),
        (lambda s: -s["residual"], "head elsewhere"),
        (lambda s: s["residual"][:, [1, 0, 2]] * (1, -1, 1), "head elsewhere"),
        (lambda s: s["lidar"] + s["residual"], "not positions"),
    ],
)
def test_flow_that_seems_to_mean_something_else_is_scored_with_a_warning(store, write, make, doubt):
    assert doubt in " ".join(scored(store, write(make))["warnings"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "needs --flow"),
        (("--flow", "total", "--flow", "residual"), "needs --flow"),
        (("--flow", "total", "--rate", 5), "leave them out with --predictions"),
        (("--flow", "total", "--live"), "add a --model"),
    ],
)
def test_options_that_would_not_apply_are_refused(store, tmp_path, arguments, cause):
    with pytest.raises(UniflowError, match=cause):
        call("evaluate", store, "--predictions", tmp_path, *arguments)


def test_two_scenes_of_one_name_cannot_share_predictions(store, write, tmp_path):
    stores = [store, shutil.copytree(store, tmp_path / "twin")]
    for folder in (write(above), save_layer(stores[1], "deflow", [])):
        with pytest.raises(UniflowError, match="one store at a time"):
            evaluate(stores, [Predictions(find_source(folder), False)], Setup())


def save_arrays(path, name, sweeps, make=lambda sweep: sweep["flow"]):
    with h5py.File(path, "a") as file:
        for sweep in sweeps:
            file.require_group(str(sweep["key"]))[name] = make(sweep)


def save_layer(store, name, *arguments):
    folder = store / "layers/pred" / name
    folder.mkdir(parents=True)
    save_arrays(folder / "log-0.h5", name, *arguments)
    return folder


@pytest.fixture
def own_store(store, tmp_path, monkeypatch):
    """Return a copy to save flow in, and work where no folder has a method's name."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(store, Path("val"))


@pytest.mark.parametrize("given", ["inside", "layer", "val/layers/pred/layer/"])
def test_the_labels_score_nothing_as_opensceneflow_saves_them(own_store, sweeps, given):
    save_arrays(own_store / "log-0.h5", "inside", sweeps)
    save_arrays(own_store / "log-0.h5", "layer", sweeps, lambda sweep: sweep["flow"] + 1)  # From an earlier run.
    save_layer(own_store, "layer", sweeps)
    call("evaluate", own_store, "--predictions", given, "--json", "out.json")
    report = json.loads(Path("out.json").read_text())
    (result,) = report["results"]
    errors = (result["three_way"]["mean"], result["bucketed"]["dynamic"], *result["objects"].values())
    assert errors == pytest.approx([0] * 5, abs=1e-5)
    assert (result["sweeps"], report["warnings"], list(report["ways"].values())) == (4, [], ["total"])


def test_saved_flow_is_printed_beside_a_model_of_the_same_name(own_store, sweeps):
    save_arrays(own_store / "log-0.h5", "ego-motion", sweeps, lambda sweep: 0.75 * sweep["residual"])
    given = ("--predictions", "ego-motion", "--flow", "residual", "--model", "ego-motion")
    printed = " ".join(call("evaluate", own_store, *given).stdout.split())
    heading, rows = printed.partition("By object")[2].split(" ego-motion (saved) ", 1)
    assert "moving error" in heading
    assert rows.startswith("0.250 0.000 0.000 ego-motion 1.000 0.000 0.000")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("deflo", "deflo is neither a folder nor an array .* one of deflow, half, residual, seflow$"),
        ("half", r"2 of the 4 sweeps have no array half, such as \d+ in val/layers/pred/half/log-0.h5"),
        ("seflow", r"1 of the 4 sweeps have no array seflow, such as \d+ in val/log-0.h5"),
        ("residual", "pass --flow residual"),
        ("pose", r"\d+/pose in val/log-0.h5 has shape \(4, 4\)"),
        ("group", "neither a folder nor an array"),
    ],
)
def test_saved_flow_that_cannot_be_scored_is_refused(own_store, sweeps, name, cause):
    scene = own_store / "log-0.h5"
    for whole in ("deflow", "half", "group/flow"):
        save_arrays(scene, whole, sweeps)
    save_arrays(scene, "seflow", sweeps[:3])
    save_arrays(scene, "residual", sweeps, lambda sweep: sweep["residual"])
    save_layer(own_store, "half", sweeps[2:])
    with pytest.raises(UniflowError, match=cause):
        call("evaluate", own_store, "--predictions", name)


def live_flows(predictor, store, options):
    return {index: each.flow_m for _, index, _, each in estimates(predictor, scored_sweeps(store, options), options)}


def test_a_live_run_gives_what_predict_gives_whichever_sweeps_are_scored(store, tmp_path):
    call("export-bag", store / "log-0.h5", "-o", tmp_path / "bag")
    call("predict", tmp_path / "bag", "-o", tmp_path / "flow")
    expected = [0.1 * np.nan_to_num(velocities_of(cloud)) for cloud in clouds_in(tmp_path / "flow")]
    predictor = load_predictor("default", Settings(), is_live=True)
    assert abs(expected[3]).max() > 0.3
    for options, numbers in ((Options(), [0, 1, 2, 3]), (Options(every=3), [0, 3])):
        flows = live_flows(predictor, store, options)
        assert list(flows) == numbers
        for index, flow_m in flows.items():
            np.testing.assert_allclose(flow_m, expected[index], atol=1e-3)


def test_a_live_run_of_a_late_model_follows_the_rate_and_the_beams(store, sweeps, drifting):
    predictor = load_predictor(str(drifting), Settings(range_m=12), is_live=True)
    flows = live_flows(predictor, store, Options(rate_hz=5, every_other_beam=True))
    assert list(flows) == [0, 1, 2]
    for index, flow_m in flows.items():
        length_m = np.linalg.norm(flow_m, axis=1)
        assert set(length_m.round(4)) == {0, np.float32(0.15)}
        assert not length_m[sweeps[index]["beam_id"] % 2 == 1].any()


def test_a_live_run_on_a_model_labelled_store_says_both(store, tmp_path):
    labelled = shutil.copytree(store, tmp_path / "labelled")
    with h5py.File(labelled / "log-0.h5", "r+") as file:
        file.attrs["labelled_by"] = "yard.safetensors"
    output = call("evaluate", store, labelled, "--live", "--every", 9, "--json", tmp_path / "out.json").stdout
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["ways"] == {"default": "live"}
    assert report["model_labelled"] == {str(labelled): {"yard.safetensors": 1}}
    for text in ("Run as the node does", f"{labelled}: 1 sweep, model-labelled", "model-labelled, by yard.safetensors"):
        assert text in output
    assert f"{store}: 1 sweep\n" in output
