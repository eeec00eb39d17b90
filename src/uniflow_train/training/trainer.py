"""A training run: resumable, in one process or on several machines."""

import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import lightning
import numba
import torch
from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import DDPStrategy

from uniflow_core.common.errors import printable
from uniflow_train.training import runs
from uniflow_train.training.config import TrainConfig
from uniflow_train.training.launchers import find_launch
from uniflow_train.training.mixture import Samples
from uniflow_train.training.networks import initial_network, synchronise_norms
from uniflow_train.training.objectives.objective import objective_for
from uniflow_train.training.runs import BEST, CHECKPOINT, WEIGHTS
from uniflow_train.training.schedule import Schedule
from uniflow_train.training.task import Task

_PRECISIONS: dict[str, Any] = {"float32": "32-true", "bfloat16": "bf16-mixed", "float16": "16-mixed"}


def train(config: TrainConfig, force: bool = False) -> Path | None:
    """Train, or carry on from the output's checkpoint unless `force`. The first process returns the last weights."""
    output = config.output
    config = config.model_copy(update={"output": runs.working_folder(output, force)})
    config, environment, threads = find_launch(config)
    torch.manual_seed(config.seed)
    network = initial_network(config)
    samples = Samples(config.mixture, objective_for(network.config), config.augmentation)
    schedule = Schedule.of(config, len(samples))
    done = 0 if force else runs.steps_done(config, schedule.steps)
    task = Task(network, samples, schedule, done)
    trainer = _trainer(config, environment, schedule.steps)
    if config.processes * config.machines > 1:
        synchronise_norms(network)
    if trainer.is_global_zero:
        if force:  # Those of an unfinished replacement would pass for this run's.
            for name in (CHECKPOINT, BEST):
                (config.output / name).unlink(missing_ok=True)
        _announce(samples, done, schedule.steps)
    torch.set_num_threads(threads)
    numba.set_num_threads(threads)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # Advice on loader workers and resuming mid-epoch.
        trainer.fit(task, ckpt_path=config.output / CHECKPOINT if done else None, weights_only=True)
    if not trainer.is_global_zero:
        return None
    if config.output != output:
        runs.replace_run(output)
    return output / WEIGHTS


def _announce(samples: Samples, done: int, steps: int) -> None:
    for store, size, chance in zip(samples.stores, samples.sizes, samples.chances, strict=True):
        print(f"{printable(str(store.path))}: {size:,} labelled sweeps, for {chance:.1%} of the samples")
    for line in samples.warnings():
        print(f"warning: {printable(line)}", file=sys.stderr)
    print(f"Resuming at step {done:,} of {steps:,}" if done else f"Starting, for {steps:,} steps", flush=True)


def _trainer(config: TrainConfig, environment: ClusterEnvironment, steps: int) -> lightning.Trainer:
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    is_shared = config.processes * config.machines > 1
    return lightning.Trainer(
        accelerator=config.accelerator,
        devices=config.processes,
        num_nodes=config.machines,
        strategy=DDPStrategy(broadcast_buffers=False) if is_shared else "auto",  # The norms share their statistics.
        plugins=[environment],
        default_root_dir=config.output,
        precision=_PRECISIONS[config.precision],
        max_steps=steps,
        max_epochs=-1,
        accumulate_grad_batches=config.accumulation,
        gradient_clip_val=config.clip_norm,
        use_distributed_sampler=False,
        logger=TensorBoardLogger(config.output, name=runs.LOGS, version="", default_hp_metric=False),
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=os.isatty(1),
        callbacks=[_Bar()] if os.isatty(1) else [],
    )


class _Bar(TQDMProgressBar):
    """One bar for the whole run. To Lightning that is a single epoch, whose start a resumed run never sees."""

    def on_train_start(self, *_: Any) -> None:
        super().on_train_start()
        bar = self.train_progress_bar
        batches = self.trainer.accumulate_grad_batches
        bar.total, bar.initial = self.trainer.max_steps * batches, self.trainer.global_step * batches

    def on_train_epoch_start(self, *_: Any) -> None:
        """Leave the epoch's number out."""
