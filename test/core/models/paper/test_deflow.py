"""DeFlow and DeFlow++ against vectors from their authors' code, and SeFlow's checkpoints."""

import numpy as np
import pytest
import torch

from published import checkpoint, description, parity_case
from uniflow_core import UniflowError
from uniflow_core.models.paper.deflow import DeFlow, DeFlowConfig
from uniflow_core.models.paper.model import PaperModel
from uniflow_core.models.weights import load_weights
from uniflow_core.ops.sparse.conv import Norm

SMALL = {"width": 4, "grid": {"voxel_m": (0.2, 0.2, 6), "lower_m": (-12.8, -6.4, -3), "upper_m": (12.8, 6.4, 3)}}


def edited(tmp_path, change):
    saved = checkpoint("deflow")
    change(saved["hyper_parameters"]["cfg"].model.target)
    torch.save(saved, tmp_path / "model.ckpt")
    return load_weights(tmp_path / "model.ckpt").network


def assert_flow(result, case, name="flow"):
    np.testing.assert_array_equal(result.rows, case["valid_idx"])
    np.testing.assert_allclose(result.flow_m, case[name], atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("name", ["deflow", "deflowpp"])
def test_flows_and_intermediates(published, name):
    network, (case, clouds), steps = load_weights(published(name)).network, parity_case(name), []
    for layer in (*network.decoder, network.output):
        layer.register_forward_hook(lambda _, arguments, output: steps.append((*arguments, output)))
    with torch.inference_mode():
        nothing, result = network([[cloud[:0] for cloud in clouds], clouds])

    (bottleneck, second, decoded), (_, first, _), (_, inputs, _), (_, output) = steps
    stages = {"input": inputs, "enc_first": first, "enc_second": second, "bottleneck": bottleneck}
    for stage, images in (stages | {"dec_first": decoded, "output": output}).items():
        features = images[1].numpy().transpose(1, 2, 0)[tuple(case[f"{stage}_coords"].T)]
        np.testing.assert_allclose(features[:, :8], case[f"{stage}_feats"], atol=1e-3, rtol=1e-3, err_msg=stage)
        np.testing.assert_allclose(features.mean(1), case[f"{stage}_mean"], atol=1e-3, rtol=1e-3, err_msg=stage)
    assert_flow(result, case)
    assert nothing.flow_m.shape == (0, 3)
    assert sum(weight.numel() for weight in network.parameters()) == description(name)["parameters"]


def test_seflows_checkpoint_takes_two_steps_of_the_gru(data, tmp_path):
    case, clouds = parity_case("deflow")
    with torch.inference_mode():
        (result,) = edited(tmp_path, lambda target: target.update(num_iters=2))([clouds])
    assert_flow(result, case, "flow_two_steps")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda target: target.pop("num_iters"), "lacks 'num_iters'"),
        (lambda target: target.update(decoder_option="linear"), "'linear' decoder"),
        (lambda target: target.update(point_cloud_range=[-10, -10, -3, 10, 10, 3]), "multiple of 8"),
    ],
)
def test_a_checkpoint_that_would_give_other_flow_is_refused(data, tmp_path, change, cause):
    with pytest.raises(UniflowError, match=cause):
        edited(tmp_path, change)


def test_evaluation_gives_what_training_gave_on_the_same_statistics(data):
    """The two modes apply the norms differently. Both frames are alike, since each has statistics of its own."""
    torch.manual_seed(0)
    network, cloud = DeFlow(DeFlowConfig(**SMALL)), parity_case("deflow")[1][1]
    for layer in network.modules():
        if isinstance(layer, Norm):
            layer.momentum = 1
    with torch.no_grad():
        (trained,), (evaluated,) = network([[cloud, cloud]]), network.eval()([[cloud, cloud]])
    assert trained.flow_m.std(0).min() > 1e-3
    np.testing.assert_allclose(evaluated.flow_m, trained.flow_m, atol=2e-4)


def test_another_range_still_fits_the_levels(data):
    network, (_, clouds) = DeFlow(DeFlowConfig(**SMALL)).eval(), parity_case("deflow")
    PaperModel(network, 7.0)
    assert network.config.grid.shape == (80, 80, 1)
    (result,) = network([clouds])
    assert 7 < abs(clouds[1][result.rows, :2]).max() <= 8
