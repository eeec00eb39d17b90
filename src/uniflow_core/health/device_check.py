"""Opening a model on a device that works. A GPU must first give what the CPU gives."""

import timeit

import numpy as np

from uniflow_core.common.devices import CPU, find_device, find_fault, reject
from uniflow_core.common.errors import UniflowError, brief
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.health.trial_scene import trial_window
from uniflow_core.models.flow_model import NO_FORECAST, FlowModel, Motion
from uniflow_core.models.loading import Comparison, Runtime, open_model
from uniflow_core.models.registry import find_method
from uniflow_core.preprocess.prepared import Window

TOLERANCE_M_S = 0.05  # A tenth of the speed that counts as motion.

_CONFIDENCE_TOLERANCE = 0.02
_MIN_AGREEMENT = 0.99  # Rounding alone can tip a small object's result, or a point's.
_TIMED_S = 0.1  # A model is run again and again for so long, to time it.


def open_checked_model(settings: EstimatorSettings) -> tuple[FlowModel, Runtime]:
    """Open the model that the settings name. If the GPU fails or disagrees, `auto` ends on the CPU, with a warning.

    A method without weights is not compared, as one that optimises gives no result twice.
    """
    device = find_device(settings.device, settings.backend)
    fault = "" if device == CPU else find_fault(device)
    if device == CPU or (not fault and find_method(settings.model)):
        return open_model(settings)

    # The CPU comes first, so that a fault of the model's own is not laid to the GPU.
    cpu_settings = settings.model_copy(update={"device": "cpu", "backend": "auto", "precision": "float32"})
    reference, on_cpu = open_model(cpu_settings)
    comparison = None
    if not fault:
        window = trial_window(reference.spec)
        expected, cpu_s = _run(reference, window)
        try:
            model, runtime = open_model(settings)
            found, device_s = _run(model, window)
        except Exception as error:  # The driver's, Triton's and PyTorch's.
            if isinstance(error, UniflowError) and settings.device != "auto":
                raise
            fault = f"fails ({brief(error)})"
        else:
            comparison = Comparison(device, agreement(found, expected), len(found.velocity), device_s, cpu_s)
            if comparison.agreement >= _MIN_AGREEMENT:
                return model, runtime._replace(comparison=comparison)
            fault = f"disagrees with the CPU on {1 - comparison.agreement:.1%} of a test scene's points"
            fault += "" if settings.precision == "float32" else f", in {settings.precision}"
    reject(settings.device, device, fault)
    return reference, on_cpu._replace(comparison=comparison)


def agreement(found: Motion, expected: Motion) -> float:
    """Return the share of the points that get the same result within the tolerances, or that both leave out.

    Confidence counts, as the default model's registration finds plain velocities even after a U-Net that is wrong.
    """
    is_same = np.linalg.norm(found.velocity - expected.velocity, axis=1) <= TOLERANCE_M_S
    if found.confidence is not None and expected.confidence is not None:
        is_same &= np.abs(found.confidence - expected.confidence) <= _CONFIDENCE_TOLERANCE
    return float(np.mean(is_same | (np.isnan(found.velocity) & np.isnan(expected.velocity)).all(axis=1)))


def describe_check(runtime: Runtime) -> list[str]:
    """Return lines that say how a GPU compared with the CPU, if one did."""
    if runtime.comparison is None:
        return []
    device, share, points, device_s, cpu_s = runtime.comparison
    return [
        f"{device} agrees with the CPU within {TOLERANCE_M_S} m/s on {share:.2%} of a test scene's {points:,} points",
        f"The model takes {1e3 * device_s:.1f} ms there, and {1e3 * cpu_s:.1f} ms on the CPU",
    ]


def _run(model: FlowModel, window: Window) -> tuple[Motion, float]:
    """Return the result, and the best time in seconds once the kernels are compiled."""
    motion = model.estimate(window, NO_FORECAST)
    times_s = list[float]()
    while sum(times_s) < _TIMED_S:
        times_s.append(timeit.timeit(lambda: model.estimate(window, NO_FORECAST), number=1))
    return motion, min(times_s)
