"""The default network on a batch, against the same samples one at a time."""

import pickle
from contextlib import nullcontext
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

from helpers import samples_of
from played_gpu import PlayedGpu
from uniflow_core import UniflowError
from uniflow_core.models.weights import load_weights
from uniflow_core.ops.transfer import constant
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.layout import Place
from uniflow_train.stores.augmentation import Augmentation
from uniflow_train.stores.writing import write_scene
from uniflow_train.training.batches import SharedBatch
from uniflow_train.training.objectives.lite import LiteObjective
from uniflow_train.training.objectives.objective import LossSettings


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    """Windows of three sweeps and of two, and one without a point."""
    path, shape = tmp_path_factory.mktemp("stores") / "town.h5", load_weights().network.config
    options = DriveOptions(sweeps=5, place=Place.TOWN, beams=32, rate_hz=10, compensated=True)
    write_scene(path, Drive(0, options), "simulation")
    samples = samples_of([path], shape.model_copy(update={"range_m": 30}), Augmentation(tracked=0.5, short_history=0.4))
    batch = [samples[number] for number in range(4)]
    assert {len(sample.window.points) for sample in batch} == {2, 3}
    window = replace(batch[0].window, points=tuple(xyz[:0] for xyz in batch[0].window.points))
    labels = {name: getattr(batch[0], name)[:0] for name in ("shift_m", "is_valid", "track_id")}
    return [batch[0], replace(batch[0], window=window, **labels), *batch[1:]]


def losses_and_gradient(batches, device="cpu", is_played=False):
    network = load_weights().network.train().to(device)
    for layer in network.unet.modules():
        layer.backend = "torch" if is_played else "auto"
    objective = LiteObjective(network.config)
    rows = [row for batch in batches for row in objective.losses(network, batch, LossSettings())]
    table = torch.stack([torch.stack([*row.values()]) for row in rows])
    table.sum().backward()
    return table.detach().cpu(), torch.cat([weight.grad.flatten() for weight in network.parameters()]).cpu()


@pytest.fixture(scope="module")
def one_by_one(batch):
    return losses_and_gradient([[sample] for sample in batch])


@pytest.mark.parametrize("device", ["cpu", "played", "cuda"])
def test_a_batch_gives_the_losses_and_the_gradient_of_its_samples(batch, one_by_one, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    with PlayedGpu() if device == "played" else nullcontext():
        losses, gradient = losses_and_gradient([batch], device.replace("played", "cuda"), device == "played")
    constant.cache_clear()
    expected, expected_gradient = one_by_one
    assert not losses[1].any()
    assert expected.abs().sum(0).all()
    torch.testing.assert_close(losses, expected, atol=1e-4, rtol=1e-2)
    assert (gradient - expected_gradient).norm() < 1e-2 * expected_gradient.norm()


def test_a_shared_batch_arrives_whole_and_its_arrays_pass_the_pipe_by(batch):
    message = ForkingPickler.dumps(SharedBatch([*batch, UniflowError("damaged")]))
    *arrived, error = pickle.loads(message).samples
    assert len(message) < 20_000 < batch[0].shift_m.nbytes
    assert str(error) == "damaged"
    for found, sent in zip(arrived, batch, strict=True):
        np.testing.assert_equal(*((s.window.points, s.window.visibility, s.forecast, s.targets) for s in (found, sent)))
        assert found.window.points[0].flags.writeable


def test_a_lack_of_shared_memory_is_named(batch, monkeypatch):
    def full(_):
        raise RuntimeError("unable to allocate shared memory(shm) for file: No space left on device (28)")

    monkeypatch.setattr(torch.Tensor, "share_memory_", full)
    (error,) = pickle.loads(pickle.dumps(SharedBatch(batch))).samples
    assert isinstance(error, UniflowError)
    assert "--shm-size" in str(error)
