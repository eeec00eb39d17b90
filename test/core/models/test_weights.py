import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from helpers import ROOT
from uniflow_core import UniflowError
from uniflow_core.models.lite.config import LiteConfig, weight_shapes
from uniflow_core.models.lite.network import Lite
from uniflow_core.models.weights import DEFAULT_WEIGHTS, load_weights, serialise


def test_a_file_describes_its_own_network(tmp_path):
    network = Lite(LiteConfig(widths=(16, 24), steps=1, range_m=60))
    (tmp_path / "small.safetensors").write_bytes(serialise(network, {"step": 3}))
    model = load_weights(tmp_path / "small.safetensors")
    assert (model.network.config, model.training) == (network.config, {"step": 3})
    torch.testing.assert_close(model.network.state_dict(), network.state_dict())


@pytest.mark.parametrize("options", [{}, {"widths": (24,), "steps": 1, "memory": True, "confidence": True}])
def test_the_shapes_that_are_checked_are_the_networks(options):
    network = Lite(LiteConfig(**options))
    assert weight_shapes(network.config) == {name: array.shape for name, array in network.arrays().items()}


def test_the_shipped_model_is_small_and_reaches_far():
    assert DEFAULT_WEIGHTS.stat().st_size <= 10e6
    assert load_weights().network.config.range_m >= 50


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda tensors, metadata: tensors.pop("head.bias"), "damaged.*head.bias"),
        (lambda tensors, metadata: tensors.update({"head.bias": torch.zeros(2)}), "damaged.*head.bias"),
        (lambda tensors, metadata: tensors.update(surplus=torch.zeros(2)), "damaged.*surplus"),
        (lambda tensors, metadata: tensors["head.bias"].fill_(torch.nan), "not finite"),
        (lambda tensors, metadata: metadata.pop("format_version"), "does not describe"),
        (lambda tensors, metadata: metadata.update(format_version="2"), "upgrade"),
        (lambda tensors, metadata: metadata.update(architecture="other"), "'other'"),
        (lambda tensors, metadata: metadata.update(config="{"), "damaged"),
        (lambda tensors, metadata: metadata.update(config='{"novel": 1}'), "novel.*upgrade"),
    ],
)
def test_wrong_contents_are_named_in_one_line(tmp_path, damage, cause):
    with safe_open(DEFAULT_WEIGHTS, "pt") as file:
        tensors, metadata = {name: t.clone() for name, t in load_file(DEFAULT_WEIGHTS).items()}, file.metadata()
    damage(tensors, metadata)
    save_file(tensors, tmp_path / "model.safetensors", metadata)
    with pytest.raises(UniflowError, match=cause) as error:
        load_weights(tmp_path / "model.safetensors")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("size", [0, 100, 1_000_000])
def test_a_cut_off_file_is_damaged(tmp_path, size):
    (tmp_path / "model.safetensors").write_bytes(DEFAULT_WEIGHTS.read_bytes()[:size])
    with pytest.raises(UniflowError, match="damaged"):
        load_weights(tmp_path / "model.safetensors")


def test_another_kind_of_file_is_not_called_damaged():
    with pytest.raises(UniflowError, match="is no weights file"):
        load_weights(ROOT / "docs/demo.png")
