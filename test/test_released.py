"""What earlier releases offered and wrote keeps working.

The first release wrote the files in test/support/released. Commit a00e5d9 wrote those in the folder of its name, from
six simulated sweeps of 2,000 points.
"""

import csv
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from safetensors.torch import load_file

import uniflow_core
from helpers import ROOT, call, clouds_in, points_of, read_scene, town_sweeps, velocities_of
from uniflow_core import FlowEstimator, State
from uniflow_core.models.weights import load_weights
from uniflow_core.preprocess.prepared import FlatWindow
from uniflow_ros.settings import NodeSettings
from uniflow_train.cli import app
from uniflow_train.coverage import vectors
from uniflow_train.stores.store import Scene
from uniflow_train.training import trainer
from uniflow_train.training.config import read_config

RELEASED = ROOT / "test/support/released"
LATER = RELEASED / "a00e5d9"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())


@pytest.fixture
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))


def test_every_command_option_and_parameter_is_still_there():
    commands = typer.main.get_command(app).commands
    for name, options in INTERFACE["commands"].items():
        assert set(options) <= {option for parameter in commands[name].params for option in parameter.opts}
    parameters = NodeSettings().model_dump()
    assert {name: parameters[name] for name in INTERFACE["parameters"]} == INTERFACE["parameters"]


def test_the_python_names_keep_their_order_and_values():
    assert set(INTERFACE["names"]) <= set(uniflow_core.__all__)
    for kind, names in INTERFACE["fields"].items():
        fields = dataclasses.fields(getattr(uniflow_core, kind))
        assert [field.name for field in fields[: len(names)]] == names
        assert all(field.default is not dataclasses.MISSING for field in fields[len(names) :])
    for kind, values in INTERFACE["values"].items():
        assert {name: getattr(uniflow_core, kind)[name] for name in values} == values


def test_its_store_opens_whole_and_scores_the_same(copied):
    (path,) = RELEASED.glob("store/*.h5")
    _, sweeps = read_scene(path)
    with Scene(path) as scene:
        assert (len(scene), scene.labelled()) == (3, [0, 1])
        for index, sweep in enumerate(sweeps[:2]):
            np.testing.assert_array_equal(scene.xyz(index), sweep["lidar"])
            np.testing.assert_array_equal(scene.labels(index).total_flow_m, sweep["flow"])
    assert call("evaluate", "store", "--model", "ego-motion", "--json", "again.json").exit_code == 0
    (found,), (expected,) = (
        json.loads(Path(name).read_text())["results"] for name in ("again.json", "evaluation.json")
    )
    assert found["three_way"] == pytest.approx(expected["three_way"])


def test_its_weights_compute_the_same_and_run():
    expected = np.load(RELEASED / "outputs.npz")
    with torch.no_grad():
        network = load_weights(RELEASED / "model.safetensors").network
        found = network(FlatWindow(tuple(expected["points"]), (0.0, 0.1), np.zeros(2)))
    np.testing.assert_allclose(found.logit, expected["logit"], atol=1e-4)
    np.testing.assert_allclose(found.guesses, expected["guesses"], atol=1e-4)
    estimator = FlowEstimator(RELEASED / "model.safetensors", "cpu")
    flows = [estimator.step(sweep) for sweep in town_sweeps()[0]]
    assert (estimator.is_late, estimator.history, estimator.has_confidence) == (False, 3, True)
    assert (flows[-1].states >= State.STATIC).sum() > 1000


def test_its_configuration_resumes_its_checkpoint(copied):
    shutil.copytree(".", "run", ignore=lambda _, names: set(names) - {"last.ckpt"})
    before = torch.load("run/last.ckpt")["state_dict"]["network.embed.weight"]
    overrides = ["steps=3", "model.confidence=false", "augmentation.ground_left=0", "validation_stores=[store]"]
    model = load_weights(trainer.train(read_config(RELEASED / "train.yaml", overrides)))
    assert model.training["step"] == 3
    assert 0 < (model.network.embed.weight - before).abs().max() < 0.01


def test_its_bag_of_flow_vectors_equals_one_made_now(copied):
    assert call("coverage", "vectors.npz", "--target", "store", "-o", "report", "--save-bags", "bags").exit_code == 0
    first, now = vectors.load(RELEASED / "vectors.npz"), vectors.load(Path("bags/released-store.npz"))
    assert len(first) > 1000
    assert first.recipe == now.recipe
    np.testing.assert_allclose(first.rows, now.rows, atol=1e-6)
    np.testing.assert_allclose(first.weights, now.weights)


def test_the_later_labelled_store_opens_whole_and_scores_the_same(copied):
    (path,) = LATER.glob("labelled/*.h5")
    attributes, sweeps = read_scene(path)
    with Scene(path) as scene:
        assert (len(scene), scene.labelled()) == (6, [0, 1, 2, 3, 4])
        for index, sweep in enumerate(sweeps):
            for name in sweep.keys() - {"key"}:
                np.testing.assert_array_equal(scene.column(index, name), sweep[name])
        for index in scene.labelled():
            np.testing.assert_array_equal(scene.labels(index).total_flow_m, sweeps[index]["flow"])
    assert attributes["labelled_by"] in call("info", "a00e5d9/labelled").stdout
    assert call("evaluate", "a00e5d9/labelled", "--model", "ego-motion", "--json", "again.json").exit_code == 0
    (found,) = json.loads(Path("again.json").read_text())["results"]
    (expected,) = json.loads((LATER / "evaluation.json").read_text())["results"]
    assert found["three_way"] == pytest.approx(expected["three_way"])


def test_the_later_flow_bag_exports_every_point_and_object(copied):
    assert call("export", "a00e5d9/flow_bag", "-o", "files", "--format", "npz").exit_code == 0
    clouds = clouds_in(LATER / "flow_bag")
    odometry = clouds_in(LATER / "flow_bag", "/flow/odometry")
    assert len(clouds) == 6
    for path, cloud, pose in zip(sorted(Path("files").glob("*.npz")), clouds, odometry, strict=True):
        exported, stored = np.load(path), points_of(cloud)
        for name in stored.dtype.names:
            assert exported["points"][name].tobytes() == stored[name].tobytes()
        assert np.isfinite(exported["odom_from_lidar"]).all()
        assert exported["stamp_ns"] == pose.header.stamp.sec * 10**9 + pose.header.stamp.nanosec

    found = list(csv.DictReader(Path("files/objects.csv").read_text().splitlines()))
    expected = list(csv.DictReader((LATER / "objects.csv").read_text().splitlines()))
    assert len(expected) > 40
    for row, stored in zip(found, expected, strict=True):
        assert row["frame_id"] == stored.pop("frame_id")
        numbers = {name: float(value) for name, value in stored.items()}
        assert {name: float(row[name]) for name in stored} == pytest.approx(numbers, abs=1e-4)


def test_the_later_shipped_weights_open_whole_and_find_the_same_motion(tmp_path):
    """The stages round the network may change, so the velocities need agree only within the model's own error."""
    weights = LATER / "default.safetensors"
    torch.testing.assert_close(load_weights(weights).network.state_dict(), load_file(weights), rtol=0, atol=0)

    bag = tmp_path / "again"
    assert call("predict", LATER / "flow_bag", "--topic", "/flow/points", "-o", bag, "--model", weights).exit_code == 0
    found = np.concatenate([velocities_of(cloud) for cloud in clouds_in(bag)])
    expected = np.concatenate([velocities_of(cloud) for cloud in clouds_in(LATER / "flow_bag")])
    speed = np.linalg.norm(expected, axis=1)
    is_moving = speed > 1
    assert is_moving.sum() > 1000
    assert np.median(np.linalg.norm(found - expected, axis=1)[is_moving] / speed[is_moving]) < 0.1
