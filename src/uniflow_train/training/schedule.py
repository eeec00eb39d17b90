"""How long a run is, and its learning rate at each step."""

import math
from dataclasses import dataclass

from uniflow_train.training.config import TrainConfig

_MAX_WARM_UP_STEPS = 200


@dataclass(frozen=True)
class Schedule:
    """A run of `units`, each of `unit_steps` at one rate: epochs if the configuration counts those, else steps."""

    config: TrainConfig
    units: int
    unit_steps: int

    @classmethod
    def of(cls, config: TrainConfig, samples: int) -> "Schedule":
        """Lay a run out, given how many samples its stores hold."""
        if config.epochs is None:
            return cls(config, config.steps, 1)
        per_step = config.batch_size * config.accumulation * config.processes * config.machines
        return cls(config, config.epochs, math.ceil((config.samples_per_epoch or samples) / per_step))

    @property
    def steps(self) -> int:
        """The run's optimiser steps."""
        return self.units * self.unit_steps

    def share(self, step: int) -> float:
        """Return the share of the peak rate at a step, counted from 0."""
        at = step // self.unit_steps
        warm_up = self.config.warm_up
        warm = min(_MAX_WARM_UP_STEPS / self.unit_steps, self.units / 10) if warm_up is None else warm_up * self.units
        rising = min((at + 1) / warm, 1) if warm else 1
        if self.config.schedule == "linear":  # Level until half way, so that the length can be changed until then.
            return min(rising, 0.01 + 2 * (1 - at / self.units))
        if self.config.schedule == "constant" or at < warm:
            return rising
        return 0.1 + 0.45 * (1 + math.cos(math.pi * (at - warm) / (self.units - warm)))
