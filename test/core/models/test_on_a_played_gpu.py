"""What travels between the host and a GPU, and that no tensor is left on the wrong side."""

import numpy as np
import pytest
import torch

from played_gpu import CUDA, PlayedGpu
from uniflow_core.health.trial_scene import trial_window
from uniflow_core.models.flow_model import NO_FORECAST
from uniflow_core.models.registry import ARCHITECTURES
from uniflow_core.models.weights import load_weights
from uniflow_core.ops.sparse.conv import SparseConv, freeze
from uniflow_core.ops.transfer import constant
from uniflow_train.evaluation.networks import predictor_for
from uniflow_train.training.objectives.objective import LossSettings, objective_for
from uniflow_train.training.objectives.paper_losses import PaperSample
from uniflow_train.training.optimiser import Muon

SHAPES = {
    "ssf": {"offsets_by_pillar_rank": True},
    "flow4d": {"width": 4},
    "deltaflow": {"widths": (16,) * 10, "blocks": (1,) * 8, "gru_head": True},
    "deflow": {"width": 4},
}
MOST_COUNTS = 27  # A download of no more is a list of sizes: the clouds', or the torch back end's pairs'.


@pytest.fixture(autouse=True)
def _forget_constants():
    constant.cache_clear()
    yield
    constant.cache_clear()


def fresh(name):
    torch.manual_seed(0)
    if name == "lite":
        return load_weights().network
    architecture = ARCHITECTURES[name]
    return architecture.network(architecture.config(semantic_head=True, **SHAPES[name]))


def test_the_played_gpu_is_as_strict_as_a_real_one():
    with PlayedGpu() as gpu:
        here, there = torch.ones(3), torch.arange(3.0).to("cuda") * 2
        assert (there[1:].device, there.new_zeros(2).device, here.device.type) == (CUDA, CUDA, "cpu")
        for misuse in (lambda: here + there, lambda: torch.cat([there, here]), there.numpy):
            with pytest.raises((RuntimeError, TypeError), match="cuda:0"):
                misuse()
        assert (there.cpu() + here).tolist() == [1, 3, 5]
    assert (gpu.uploads, gpu.downloads) == ([3], [3])


@pytest.mark.parametrize("name", ["lite", *SHAPES])
def test_a_sweep_is_one_upload_and_one_download_and_gives_the_cpus_result(name):
    network = fresh(name).eval()
    model = ARCHITECTURES[name].model(network, 10)
    window = trial_window(model.spec._replace(range_m=12))
    expected = model.estimate(window, NO_FORECAST)
    with PlayedGpu() as gpu:
        freeze(network.to(CUDA), "torch")
        model.estimate(window, NO_FORECAST)  # Uploads the constants.
        gpu.uploads, gpu.downloads = [], []
        found = model.estimate(window, NO_FORECAST)
    assert (len(gpu.uploads), sum(size > MOST_COUNTS for size in gpu.downloads)) == (1, 1)
    assert np.nanmax(np.abs(expected.velocity)) > 0.5
    np.testing.assert_allclose(found.velocity, expected.velocity, atol=0.01, rtol=1e-3)


@pytest.mark.parametrize("name", SHAPES)
def test_training_the_papers_networks_downloads_nothing_but_counts(name):
    rng, network, settings = np.random.default_rng(0), fresh(name), LossSettings("deltaflow")
    objective = objective_for(network.config)
    predictor_for(network, 5)  # Shrinks the grid.

    def sample():
        clouds = [rng.normal(0, 2, (300, 3)).astype(np.float32) for _ in range(network.config.frames)]
        kinds = rng.integers(0, 5, 300)
        return PaperSample("", clouds, clouds[0] / 20, kinds > 0, kinds.astype(np.uint8), kinds)

    def losses(batch):
        return torch.stack([torch.stack([*row.values()]) for row in objective.losses(network, batch, settings)])

    batch = [sample(), sample()]
    expected = losses(batch)
    for layer in network.modules():
        if isinstance(layer, SparseConv):
            layer.backend = "torch"
    with PlayedGpu() as gpu:
        network.to(CUDA)
        found = losses(batch)
        found.sum().backward()
        Muon(network.parameters(), 1e-3, 0).step()
    assert max(gpu.downloads) <= MOST_COUNTS
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
