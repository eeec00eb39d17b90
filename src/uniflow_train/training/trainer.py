"""A training run: resumable, in one process or several."""

import logging
import os
import warnings
from pathlib import Path
from typing import Any

import lightning
import numba
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor
from torch.utils.data import DataLoader

from uniflow_core.errors import UniflowError
from uniflow_core.models.lite.network import Lite
from uniflow_core.models.weights import load_model, serialise
from uniflow_train.output import staged
from uniflow_train.training.config import TrainConfig
from uniflow_train.training.losses import error_sums, lite_losses
from uniflow_train.training.optimiser import Muon
from uniflow_train.training.samples import Sample, Samples

WEIGHTS, CHECKPOINT = "model.safetensors", "last.ckpt"
CHECKPOINT_VERSION = 1
_METRICS = ("moving_error", "static_cm", "false_moving")
_FREE_ON_RESUME = {"output", "steps", "checkpoint_steps", "accelerator", "loader_workers"}


def train(config: TrainConfig, force: bool = False) -> Path | None:
    """Train, or carry on from the output's checkpoint unless `force`. The first process returns the weights file."""
    if config.accelerator == "cuda" and torch.cuda.device_count() < config.processes:
        raise UniflowError(f"PyTorch finds {torch.cuda.device_count()} GPUs: lower `processes`, or use accelerator cpu")
    checkpoint = config.output / CHECKPOINT
    done = 0 if force else _steps_done(config)
    torch.manual_seed(config.seed)
    task = _Task(config, done)
    threads = max(1, numba.config.NUMBA_NUM_THREADS // config.processes)
    torch.set_num_threads(threads)
    numba.set_num_threads(threads)
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    trainer = lightning.Trainer(
        accelerator=config.accelerator,
        devices=config.processes,
        strategy="ddp" if config.processes > 1 else "auto",
        max_steps=config.steps,
        max_epochs=-1,
        val_check_interval=config.checkpoint_steps,
        check_val_every_n_epoch=None,
        limit_val_batches=None if config.validation_stores else 0,
        num_sanity_val_steps=0,
        gradient_clip_val=5.0,
        use_distributed_sampler=False,
        logger=TensorBoardLogger(config.output, name="tensorboard", version="", default_hp_metric=False),
        log_every_n_steps=min(20, config.steps),
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=os.isatty(1),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # Advice on loader workers and resuming mid-epoch.
        trainer.fit(task, ckpt_path=checkpoint if done else None, weights_only=True)
    return config.output / WEIGHTS if trainer.is_global_zero else None


def _steps_done(config: TrainConfig) -> int:
    """Return how far the run in the output folder has come, if this configuration can continue it."""
    path, remedy = config.output / CHECKPOINT, "choose another output, or pass --force to start again"
    if not path.exists():
        if (config.output / WEIGHTS).exists():
            raise UniflowError(f"{config.output} holds weights but no checkpoint: {remedy}")
        return 0
    try:
        saved = torch.load(path, "cpu", weights_only=True)
        version, before, done = saved["format_version"], saved["config"], int(saved["global_step"])
    except Exception:  # Damage surfaces as almost any kind of error.
        raise UniflowError(f"the checkpoint {path} is damaged: {remedy}") from None
    if version > CHECKPOINT_VERSION:
        raise UniflowError(f"{path} has checkpoint format {version}: upgrade uniflow_ros to resume it")
    earlier = TrainConfig.model_validate(before)
    for name in TrainConfig.model_fields.keys() - _FREE_ON_RESUME:
        if getattr(earlier, name) != getattr(config, name):
            raise UniflowError(f"{config.output} holds a run with another `{name}`: {remedy}")
    if done >= config.steps:
        raise UniflowError(f"the run in {config.output} finished at step {done}: raise `steps`, {remedy}")
    return done


class _Task(lightning.LightningModule):
    def __init__(self, config: TrainConfig, done: int) -> None:
        super().__init__()
        self.config, self._done = config, done
        self.network = load_model(config.initial_weights).network if config.initial_weights else Lite(config.model)
        if not isinstance(self.network, Lite):
            raise UniflowError(f"{config.initial_weights} is not a `lite` model: `train` takes only that architecture")
        self.network.train()
        self._samples = Samples(config.stores, self.network.config, config.augmentation, config.seed)
        self._held_out = Samples(config.validation_stores, self.network.config)
        self._sums: list[Tensor] = []
        self._figures: dict[str, float] = {}

    def train_dataloader(self) -> DataLoader[Sample]:
        per_step = self.config.batch_size * self.trainer.world_size
        first = self._done * per_step + self.global_rank
        numbers = range(first, first + self.config.steps * per_step, self.trainer.world_size)
        return self._loader(self._samples, numbers, self.config.batch_size)

    def val_dataloader(self) -> DataLoader[Sample]:
        return self._loader(self._held_out, range(self.global_rank, len(self._held_out), self.trainer.world_size), 1)

    def _loader(self, samples: Samples, numbers: range, batch_size: int) -> DataLoader[Sample]:
        workers = self.config.loader_workers
        context = "spawn" if workers else None  # A fork cannot use OpenMP once its parent has.
        return DataLoader(
            samples,
            batch_size,
            sampler=numbers,
            num_workers=workers,
            collate_fn=_Batch,
            multiprocessing_context=context,
        )

    def training_step(self, batch: "_Batch", _: int) -> Tensor:
        losses = [lite_losses(self.network(sample.window), sample) for sample in batch.samples]
        terms = torch.stack([torch.stack(terms) for terms in losses]).mean(0)
        if not terms.isfinite().all():
            names = ", ".join(sample.name for sample in batch.samples)
            raise UniflowError(f"the loss is not finite on {names}: check those scenes, or lower `learning_rate`")
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.log_dict({f"loss/{name}": term for name, term in zip(losses[0]._fields, terms, strict=True)})
        return terms.sum()

    def on_train_batch_end(self, *_: Any) -> None:
        if not self.config.validation_stores and self.global_step % self.config.checkpoint_steps == 0:
            self._save()

    def validation_step(self, batch: "_Batch", _: int) -> None:
        self._sums += [error_sums(self.network(sample.window), sample) for sample in batch.samples]

    def on_validation_epoch_end(self) -> None:
        own = sum(self._sums, torch.zeros(len(_METRICS), 2, device=self.device))
        sums = self.trainer.strategy.reduce(own, reduce_op="sum")
        self._sums.clear()
        figures = dict(zip(_METRICS, (sums[:, 0] / sums[:, 1].clamp(min=1)).tolist(), strict=True))
        self.log_dict({f"validation/{name}": value for name, value in figures.items()})
        self.print(f"step {self.global_step}:", *(f"{name} {value:.4f}" for name, value in figures.items()), flush=True)
        self._figures = figures | {"step": self.global_step}

    def on_validation_end(self) -> None:
        self._save()

    def on_train_end(self) -> None:
        self._save()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(format_version=CHECKPOINT_VERSION, config=self.config.model_dump(mode="json"))

    def _save(self) -> None:
        self.trainer.save_checkpoint(self.config.output / CHECKPOINT, weights_only=False)
        if self.trainer.is_global_zero:
            record = {
                "config": self.config.model_dump(mode="json"),
                "step": self.global_step,
                "validation": self._figures,
            }
            with staged(self.config.output / WEIGHTS, force=True) as draft:
                draft.write_bytes(serialise(self.network, record))

    def configure_optimizers(self) -> Any:
        optimiser = Muon(self.network.parameters(), self.config.learning_rate, self.config.weight_decay)
        steps = self.config.steps
        warm_up = min(200, steps / 10)
        # Level until half way, so that `steps` can be changed until then without changing the past.
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / warm_up, 1, 0.01 + 2 * (1 - step / steps))
        )
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class _Batch:
    """Samples of unequal size. Not a list, which Lightning would search for tensors to move."""

    def __init__(self, samples: list[Sample]) -> None:
        self.samples = samples
