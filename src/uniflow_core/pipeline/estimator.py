"""The pipeline's public face in Python."""

from pathlib import Path
from typing import Any

from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import Flow, Sweep, SweepSource
from uniflow_core.pipeline.pipeline import Pipeline


class FlowEstimator:
    """Annotates each sweep from its neighbours in time. Use it from one thread at a time."""

    def __init__(self, model: str | Path | None = None, device: str = "auto", **settings: Any) -> None:
        """Load and warm up the model. docs/reference/python.md lists the settings."""
        self._pipeline = Pipeline(EstimatorSettings.checked(model=str(model or ""), device=str(device), **settings))
        loaded, runtime = self._pipeline.model, self._pipeline.runtime
        self.device, self.backend, self.model_path = runtime.device, runtime.backend, runtime.path
        self.is_late, self.history = loaded.spec.is_late, loaded.spec.history
        self.has_classes, self.has_confidence = loaded.has_classes, loaded.has_confidence
        self.restart_cause = ""
        """What kept the last step from being compared with earlier ones, if the input is to blame; else empty."""
        self.warnings: tuple[str, ...] = ()
        """Why the last step's result is implausible, each with a remedy."""

    def step(self, *sweeps: Sweep) -> Flow | None:
        """Take the newest sweep of each LiDAR and return their flow, under the first one's stamp.

        A model that `is_late` returns the previous step's flow instead, and None at first.
        """
        result = self._pipeline.step([SweepSource(sweep) for sweep in sweeps])
        self.restart_cause = result.restart_cause
        self.warnings = tuple(result.quality.warnings.values()) if result.quality else ()
        return result.flow

    def skip(self, *sweeps: Sweep) -> None:
        """Take sweeps into the history without running the network, to catch up and keep the interval short."""
        self.restart_cause = self._pipeline.skip([SweepSource(sweep) for sweep in sweeps])

    def reset(self) -> Flow | None:
        """Forget the earlier sweeps. Return the one that a late model still held, with only its ground known."""
        return self._pipeline.reset()
