"""GPUs that fail, that disagree and that work. Where there is none, the torch back end on the CPU plays one."""

import warnings

import numpy as np
import pytest
import torch

from helpers import town_sweeps
from toy_method import OneShift
from uniflow_core import FlowEstimator, UniflowError
from uniflow_core.common import devices
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.health import device_check
from uniflow_core.health.device_check import describe_check, open_checked_model
from uniflow_core.health.trial_scene import trial_window
from uniflow_core.models import loading, registry
from uniflow_core.models.flow_model import NO_FORECAST
from uniflow_core.ops.sparse import torch_kernels

CONVOLVE = torch_kernels.convolve
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging consider..."


@pytest.fixture
def listed(monkeypatch):
    """PyTorch finds a GPU."""
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    devices.find_fault.cache_clear()
    yield
    devices.find_fault.cache_clear()


@pytest.fixture
def played(listed, monkeypatch):
    """It passes the first trial, and runs whatever `torch_kernels.convolve` is."""

    def open_model(settings):
        if settings.device == "cpu":
            return loading.open_model(settings)
        model, runtime = loading.open_model(settings.model_copy(update={"device": "cpu", "backend": "torch"}))
        return model, runtime._replace(device="cuda")

    monkeypatch.setattr(device_check, "find_fault", lambda _: "")
    monkeypatch.setattr(device_check, "open_model", open_model)


def fail(*_):
    raise RuntimeError(NO_KERNEL)


FAULTS = {
    "without kernels": (None, r"fails \(CUDA error: no kernel image"),
    "failing later": (fail, r"fails \(CUDA error: no kernel image"),
    "giving zeros": (lambda *given: 0 * CONVOLVE(*given), "disagrees with the CPU on"),
    "giving NaN": (lambda *given: torch.nan * CONVOLVE(*given), "disagrees with the CPU on"),
    "reading wrong rows": (lambda *given: CONVOLVE(*given).roll(1, 0), "disagrees with the CPU on"),
}


@pytest.fixture(params=FAULTS)
def cause(request, listed, monkeypatch):
    convolve, cause = FAULTS[request.param]
    if convolve:
        request.getfixturevalue("played")
        monkeypatch.setattr(torch_kernels, "convolve", convolve)
    else:
        to = torch.Tensor.to
        monkeypatch.setattr(torch.Tensor, "to", lambda *a, **k: fail() if "cuda" in str(a[1:]) else to(*a, **k))
    return cause


def test_auto_leaves_a_bad_gpu_for_the_cpu_with_one_warning(estimator, cause):
    with pytest.warns(RuntimeWarning, match=f"running on the CPU, because cuda {cause}") as caught:
        fallen = FlowEstimator()
    assert (fallen.device, fallen.backend, len(caught)) == ("cpu", "numba", 1)
    for sweep in town_sweeps()[0][:2]:
        np.testing.assert_array_equal(fallen.step(sweep).velocities, estimator.step(sweep).velocities)


def test_a_bad_gpu_that_was_named_is_refused_in_one_line(cause):
    with pytest.raises(UniflowError, match=f"^cuda:0 {cause}.*set device to cpu$"):
        open_checked_model(EstimatorSettings(device="cuda:0"))


@pytest.mark.parametrize("cause", ["without kernels"], indirect=True)
def test_what_only_a_gpu_can_do_does_not_stop_the_fall_back(cause):
    with pytest.warns(RuntimeWarning, match=cause):
        _, runtime = open_checked_model(EstimatorSettings(backend="triton", precision="float16"))
    assert runtime[:2] == ("cpu", "numba")
    with pytest.warns(RuntimeWarning, match=cause):
        assert devices.resolve_device("auto") == devices.CPU  # As `evaluate` and `info` ask.


def test_a_good_gpu_is_taken_in_silence_and_described(played):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        _, runtime = open_checked_model(EstimatorSettings())
    assert runtime.device == "cuda"
    assert runtime.comparison.agreement > 0.999
    agreed, timed = describe_check(runtime)
    assert agreed.startswith("cuda agrees with the CPU within 0.05 m/s on")
    assert timed.endswith("ms on the CPU")
    assert describe_check(open_checked_model(EstimatorSettings(device="cpu"))[1]) == []


def test_a_fault_of_the_models_own_is_not_laid_to_the_gpu(played):
    with pytest.raises(UniflowError, match=r"^there is no weights file"):
        open_checked_model(EstimatorSettings(model="absent.safetensors"))


def test_a_method_without_weights_is_not_run(played, monkeypatch):
    monkeypatch.setitem(registry.METHODS, "one-shift", OneShift)
    monkeypatch.setattr(OneShift, "estimate", fail)
    assert open_checked_model(EstimatorSettings(model="one-shift"))[1].device == "cuda"


def test_the_shipped_model_finds_the_trial_scenes_traffic():
    """Or two devices would agree on it whatever they did."""
    model, _ = loading.open_model(EstimatorSettings(device="cpu"))
    along = model.estimate(trial_window(model.spec), NO_FORECAST).velocity[:, 0]
    assert all(np.isclose(along, speed, atol=0.5).mean() > 0.01 for speed in (-9, -6, 12, 4, 0))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_real_gpu_passes(precision):
    _, runtime = open_checked_model(EstimatorSettings(device="cuda", precision=precision))
    assert runtime.comparison.agreement > 0.999
