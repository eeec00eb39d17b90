"""The pipeline's public face in Python."""

from pathlib import Path
from typing import Any

from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import Flow, Sweep, SweepSource
from uniflow_core.pipeline.pipeline import Pipeline
from uniflow_core.stream.scheduler import Scheduler


class FlowEstimator:
    """Annotates each sweep from its neighbours in time. Use it from one thread at a time."""

    def __init__(self, model: str | Path | None = None, device: str = "auto", **settings: Any) -> None:
        """Load and warm up the model. docs/reference/python.md lists the settings."""
        pipeline = Pipeline(EstimatorSettings.checked(model=str(model or ""), device=str(device), **settings))
        self._scheduler = Scheduler(pipeline)
        self.device = pipeline.runtime.device
        self.backend = pipeline.runtime.backend
        self.model_path = pipeline.runtime.path
        self._pipeline = pipeline
        self._describe_model()
        self.warnings: tuple[str, ...] = ()
        """What is wrong with the last step's input, each with a remedy."""

    @property
    def restart_cause(self) -> str:
        """What kept the last step from being compared with earlier ones, if the input is to blame; else empty."""
        return str(self._scheduler.restart_cause or "")

    def step(self, *sweeps: Sweep) -> Flow | None:
        """Take the newest sweep of each LiDAR and return their flow, under the first one's stamp.

        A model that `is_late` returns the previous step's flow instead, and None at first.
        """
        result = self._scheduler.step([SweepSource(sweep) for sweep in sweeps])
        self._describe_model()
        self.warnings = tuple(result.quality.warnings.values()) if result and result.quality else ()
        return result.flow if result else None

    def skip(self, *sweeps: Sweep) -> None:
        """Take sweeps into the history without running the network, to catch up and keep the interval short."""
        self._scheduler.add([SweepSource(sweep) for sweep in sweeps])

    def reset(self) -> Flow | None:
        """Forget the earlier sweeps. Return the one that a late model still held, with only its ground known."""
        held = self._scheduler.reset()
        return held.flow if held else None

    def _describe_model(self) -> None:
        """A flat sweep brings in the planar model."""
        model = self._pipeline.model
        self.is_late = model.spec.is_late
        self.history = model.spec.history
        self.has_classes = model.has_classes
        self.has_confidence = model.has_confidence
