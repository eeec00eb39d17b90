"""A new network, or a method without weights, takes one file and one line."""

import json

import numpy as np
import pytest

from helpers import call, clouds_in, town_sweeps, velocities_of
from toy_method import OneShift
from toy_network import Toy, ToyConfig, ToyModel
from uniflow_core import FlowEstimator, State, Sweep
from uniflow_core.models.registry import ARCHITECTURES, METHODS, Architecture
from uniflow_core.models.weights import load_weights
from uniflow_train.simulation.drive import DriveOptions
from uniflow_train.simulation.generate import simulate_store
from uniflow_train.simulation.layout import Place


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("stores") / "town"
    simulate_store(path, range(1), DriveOptions(sweeps=3, place=Place.TOWN, beams=16, rate_hz=10), workers=1)
    return path


def error_of(model, store, folder):
    assert call("evaluate", store, "--model", model, "--json", folder / "scores.json", "--force").exit_code == 0
    return json.loads((folder / "scores.json").read_text())["results"][0]["three_way"]["mean"]


def predicted(model, store, folder):
    assert call("export-bag", next(store.glob("*.h5")), "-o", folder / "bag").exit_code == 0
    assert call("predict", folder / "bag", "-o", folder / "flow", "--model", model).exit_code == 0
    return velocities_of(clouds_in(folder / "flow")[-1])


def test_a_new_network_trains_is_evaluated_and_runs(store, tmp_path, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "toy", Architecture(Toy, ToyConfig, ToyModel, "toy_network:ToyObjective"))

    errors = []
    for steps in (1, 25):
        output = tmp_path / f"run-{steps}"
        text = f"{{stores: [{store}], output: {output}, architecture: toy, model: {{width: 8}}, steps: {steps}}}"
        (tmp_path / "toy.yaml").write_text(text)
        assert call("train", tmp_path / "toy.yaml", "batch_size=1", "learning_rate=0.03").exit_code == 0
        errors.append(error_of(output / "model.safetensors", store, tmp_path))
    weights = output / "model.safetensors"
    assert errors[1] < 0.8 * errors[0]
    assert load_weights(weights).network.config == ToyConfig(width=8)
    assert np.nanmax(predicted(weights, store, tmp_path)) > 0
    estimator = FlowEstimator(weights, "cpu")
    assert [estimator.step(sweep) for sweep in town_sweeps()[0]][-1].states.max() == State.MOVING


def test_a_method_without_weights_is_evaluated_and_runs(store, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "one-shift", OneShift)

    assert error_of("one-shift", store, tmp_path) != error_of("ego-motion", store, tmp_path)
    assert np.nanmax(abs(predicted("one-shift", store, tmp_path))) > 0
    rng, estimator = np.random.default_rng(0), FlowEstimator("One_Shift", ego_motion="none")
    road, box = rng.uniform((-20, -20, -1.5), (20, 20, -1.5), (9000, 3)), rng.uniform((5, 1, -1), (7, 2, 0), (300, 3))
    for i in range(2):
        flow = estimator.step(Sweep(np.vstack([road, box + (0.4 * i, 0, 0)]), i * 10**8))
    assert estimator.model_path is None
    np.testing.assert_allclose(flow.velocities[len(road) :].mean(0), (4, 0, 0), atol=0.05)
