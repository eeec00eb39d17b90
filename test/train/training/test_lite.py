import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

from helpers import ROOT, run, samples_of
from uniflow_core import FlowEstimator, UniflowError
from uniflow_core.models.lite.config import LiteConfig
from uniflow_core.models.lite.measurement import Measurer
from uniflow_core.models.lite.network import Lite
from uniflow_core.models.lite.objects import find_objects
from uniflow_core.models.lite.proposal import Proposal, Proposer
from uniflow_core.models.weights import load_weights
from uniflow_core.ops.pillars import make_pillars
from uniflow_train.simulation.drive import DriveOptions
from uniflow_train.simulation.generate import simulate_store
from uniflow_train.simulation.layout import Place
from uniflow_train.stores.augmentation import Augmentation
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation
from uniflow_train.training import trainer
from uniflow_train.training.config import TrainConfig
from uniflow_train.training.networks import initial_network
from uniflow_train.training.objectives import lite
from uniflow_train.training.objectives.lite_losses import lite_losses
from uniflow_train.training.optimiser import _orthogonalise

SMALL = LiteConfig(widths=(16, 32, 32), steps=1, range_m=30)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("stores") / "town"
    simulate_store(path, range(1), DriveOptions(sweeps=3, place=Place.TOWN, beams=32, rate_hz=10, compensated=True))
    return path


def test_an_augmented_label_leads_to_the_previous_frame(store):
    samples = samples_of([store], SMALL, Augmentation(pose_noise_m=0, pose_noise_deg=0))
    for number in range(6):
        sample = samples[number]
        fast = np.linalg.norm(sample.shift_m, axis=1) > 0.3
        tree, xyz = cKDTree(sample.window.points[1]), sample.window.points[0][fast]
        shifted = xyz + np.pad(sample.shift_m[fast], ((0, 0), (0, 1)))
        assert fast.sum() > 20
        assert tree.query(shifted)[0].mean() < 0.6 * tree.query(xyz)[0].mean()


def test_training_lowers_the_loss_and_gives_a_file_that_the_estimator_loads(store, tmp_path):
    config = TrainConfig(
        stores=[store], validation_stores=[store], output=tmp_path, model=SMALL, steps=120, batch_size=1,
        checkpoint_steps=60, learning_rate=5e-3, augmentation=Augmentation(turn=False),
    )  # fmt: skip
    weights, sample = trainer.train(config), samples_of([store], SMALL)[0]
    model = load_weights(weights)
    torch.manual_seed(config.seed)  # For the weights that the run began with.
    before, after = (lite_losses(network(sample.window), [sample]).sum() for network in (Lite(SMALL), model.network))
    assert after < 0.6 * before
    assert model.training["validation"]["step"] == 120
    assert FlowEstimator(weights).model_path == weights
    with pytest.raises(UniflowError, match="finished at step 120"):
        trainer.train(config)
    with pytest.raises(UniflowError, match="another `seed`"):
        trainer.train(config.model_copy(update={"seed": 1}))


@pytest.mark.parametrize("validates", [True, False])
def test_a_run_that_fails_resumes_to_the_same_weights(store, tmp_path, monkeypatch, validates):
    values = {
        "stores": [store],
        "validation_stores": [store] * validates,
        "model": SMALL,
        "steps": 6,
        "checkpoint_steps": 3,
    }
    whole = trainer.train(TrainConfig(output=tmp_path / "whole", batch_size=1, **values))
    calls = iter(range(99))

    def failing(prediction, batch):
        return lite_losses(prediction, batch) * (torch.nan if next(calls) == 4 else 1)

    config = TrainConfig(output=tmp_path / "parts", batch_size=1, **values)
    monkeypatch.setattr(lite, "lite_losses", failing)
    with pytest.raises(UniflowError, match=r"not finite on .*00000000-town\.h5"):
        trainer.train(config)
    assert load_weights(tmp_path / "parts" / trainer.WEIGHTS).training["step"] == 3
    resumed = trainer.train(config)
    torch.testing.assert_close(load_weights(resumed).network.state_dict(), load_weights(whole).network.state_dict())


def test_the_command_trains_in_two_processes(store, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    text = (
        f"stores: [{store}]\nvalidation_stores: [{store}]\noutput: run\nsteps: 2\ncheckpoint_steps: 1\nprocesses: 2\n"
    )
    (tmp_path / "config.yaml").write_text(text)
    result = run("train", "config.yaml", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert load_weights(tmp_path / "run" / trainer.WEIGHTS).training["step"] == 2


@pytest.fixture(params=[None, SMALL, LiteConfig(widths=(24, 136), steps=2, confidence=True)])
def network(request):
    if request.param is None:
        return load_weights().network
    torch.manual_seed(0)
    network = Lite(request.param).eval()
    with torch.no_grad():
        for parameter in network.parameters():  # Some layers start at zero.
            parameter += 0.02 * torch.randn_like(parameter)
        network.gate.bias += 3
        network.head.bias[:8] += 1.5  # So that an untrained network has candidates.
    return network


@pytest.fixture(params=[0, 1], ids=["three sweeps", "two sweeps"])
def sample(request, store, network):
    """With a forecast, for a network that reads one."""
    shape, variation = SMALL.model_copy(update={"memory": network.config.memory}), Variation(is_tracked=True)
    with Scene(next(store.glob("*.h5"))) as scene:
        return lite.LiteObjective(shape).sample(scene, request.param, shape.history, variation)


@torch.no_grad()
def test_inference_proposes_what_training_does(network, sample):
    window, forecast = sample.window, sample.forecast
    propose = Proposer(network.config, network.arrays())
    expected, found = network(window, forecast), propose(make_pillars(window.points), window, forecast)
    assert bool(len(forecast.heading)) == network.config.memory
    np.testing.assert_allclose(found.logit, expected.logit, atol=1e-4)
    np.testing.assert_allclose(found.guesses, expected.guesses, atol=1e-4)
    np.testing.assert_allclose(found.hidden, expected.hidden, atol=1e-4)


@torch.no_grad()
def test_inference_measures_what_training_does(network, sample):
    """Both start from training's proposal: the search rounds guesses to a grid, so their last bits can move a start."""
    window = sample.window
    expected, pillars = network(window, sample.forecast), make_pillars(window.points)
    proposal = Proposal(expected.hidden.numpy(), expected.logit.numpy(), expected.guesses.numpy())
    objects = find_objects(window.points[0], proposal.logit, proposal.guesses, pillars, None)
    found = Measurer(network.config, network.arrays())(window, pillars, objects, proposal)
    np.testing.assert_array_equal(objects.members, expected.members)
    assert (found.gate > 0).sum() > 100
    assert np.isclose(found.shift_m, expected.shifts_m[-1], atol=2e-3).mean() > 0.995
    assert ((found.gate > 0) == (expected.gate > 0).numpy()).mean() > 0.995
    if network.config.confidence:
        confidence = torch.from_numpy(np.c_[found.trust_moving, found.trust_still]).sigmoid()
        assert np.isclose(confidence, expected.trust.sigmoid(), atol=0.01).mean() > 0.99


@torch.no_grad()
def test_a_network_that_gains_memory_computes_what_it_did(store):
    released = ROOT / "test/support/released/model.safetensors"
    config = TrainConfig(stores=[store], output="unused", initial_weights=released, model={"memory": True})
    before, after = load_weights(released).network, initial_network(config).eval()
    blind, seeing = (samples_of([store], each.config, Augmentation(tracked=1))[0] for each in (before, after))
    assert after.config.memory
    torch.testing.assert_close(after(seeing.window, seeing.forecast).guesses, before(blind.window).guesses)


def test_a_sample_can_keep_a_patch_of_ground(store):
    plain, left = (samples_of([store], SMALL, Augmentation(ground_left=share)) for share in (0, 1))
    assert sum(len(left[n].shift_m) - len(plain[n].shift_m) for n in range(4)) > 1000


def test_orthogonalising_evens_out_the_singular_values_of_each_matrix_by_itself():
    torch.manual_seed(0)
    shapes = ((576, 64), (48, 149), (48, 48), (64, 200))
    matrices = [10.0**i * torch.randn(shape) * torch.linspace(0.1, 1, shape[1]) for i, shape in enumerate(shapes)]
    matrices[2] = torch.linalg.qr(matrices[2]).Q * torch.linspace(0.1, 1, 48)
    for matrix, found in zip(matrices, _orthogonalise(matrices), strict=True):
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        values = left.T @ found @ right.T
        assert 0.6 < values.diag().min() <= values.diag().max() < 1.25
        torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
