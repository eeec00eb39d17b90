"""The four networks against vectors from their authors' code."""

from functools import partial

import numpy as np
import pytest
import torch

from published import parity_case
from uniflow_core.models.weights import load_weights
from uniflow_core.ops.sparse import voxel_batch
from uniflow_core.ops.sparse.backends import joined
from uniflow_core.ops.sparse.conv import freeze

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
STAGES = ("input", "enc_first", "enc_second", "bottleneck", "dec_first", "output")
_FLOW4D = ("encoder.0.0.spatial", *(f"encoder.{i}.3.fusion" for i in (0, 1, 4)), "up.3", "decoder.0.1.fusion")
LAYERS = {
    "ssf": ("stem", "levels.0.encoder.0", "levels.1.encoder.1", "levels.5.encoder.2", "levels.5.up", "levels.0.up"),
    "flow4d": _FLOW4D,
    "flow4d_xl": _FLOW4D,
    "deltaflow": ("stem.0", "stem.1", "encoder.0.1.second", "encoder.3.1.second", "up.3", "decoder.0.1.second"),
}


def assert_flow(result, rows, flow):
    np.testing.assert_array_equal(result.rows.cpu(), rows)
    np.testing.assert_allclose(result.flow_m.cpu(), flow, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize(
    ("backend", "device"),
    [
        *((backend, "cpu") for backend in ("numba", "torch", "spconv")),
        ("numba", "cpu, by the device's code"),
        *(pytest.param(backend, "cuda", marks=NEEDS_GPU) for backend in ("triton", "torch")),
    ],
)
@pytest.mark.parametrize("name", LAYERS)
def test_flows_and_intermediates(request, monkeypatch, published, name, backend, device):
    if device not in ("cpu", "cuda"):
        device = torch.device("cpu")
        monkeypatch.setattr(voxel_batch, "voxelise_on_host", partial(voxel_batch.voxelise_on_device, device=device))
    if backend == "spconv":
        request.getfixturevalue("spconv")
    network, (case, clouds), seen = load_weights(published(name)).network, parity_case(name), {}
    freeze(network.to(device), backend)
    for stage, layer in zip(STAGES, LAYERS[name], strict=True):

        def record(_, arguments, output, stage=stage):
            features, table = joined(arguments[0]), arguments[1]
            seen[stage] = (table.target.coordinates[:, 1:], (features if stage == "input" else output).cpu().clone())

        network.get_submodule(layer).register_forward_hook(record)
    with torch.inference_mode():
        (result,) = network([clouds])

    for stage in STAGES:
        coordinates, features = seen[stage]
        np.testing.assert_array_equal(coordinates, case[f"{stage}_coords"][:, name == "ssf" :], stage)
        np.testing.assert_allclose(features[:, :8], case[f"{stage}_feats"], atol=1e-3, rtol=1e-3, err_msg=stage)
        np.testing.assert_allclose(features.mean(1), case[f"{stage}_mean"], atol=1e-3, rtol=1e-3, err_msg=stage)
    assert_flow(result, case["valid_idx"], case["flow"])


def test_ssf_with_fewer_points_than_pillars(published):
    case, (newest, cloud) = parity_case("ssf")
    with torch.inference_mode():
        (result,) = load_weights(published("ssf")).network([[newest, cloud[::8].copy()]])
    assert_flow(result, case["thin_valid_idx"], case["thin_flow"])


@pytest.mark.parametrize("name", ["ssf", "flow4d", "deltaflow"])
def test_a_sample_does_not_depend_on_its_batch(published, name):
    case, clouds = parity_case(name)
    others = [[cloud[::2] + np.float32(0.3) for cloud in clouds], [cloud[:0] for cloud in clouds]]
    with torch.inference_mode():
        _, nothing, result = load_weights(published(name)).network([*others, clouds])
    assert nothing.flow_m.shape == (0, 3)
    assert_flow(result, case["valid_idx"], case["flow"])
