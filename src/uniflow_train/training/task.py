"""What Lightning runs: batches, losses, validation and saving, for any network."""

import sys
from typing import Any

import lightning
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from uniflow_core.common.errors import UniflowError, printable
from uniflow_core.models.network import Network
from uniflow_core.models.weights import serialise
from uniflow_train.output import staged
from uniflow_train.stores.workers import use_one_thread
from uniflow_train.training import runs
from uniflow_train.training.batches import Batch, SharedBatch
from uniflow_train.training.config import TrainConfig
from uniflow_train.training.mixture import Samples
from uniflow_train.training.networks import hasten_norms
from uniflow_train.training.objectives.objective import objective_for
from uniflow_train.training.optimiser import Muon
from uniflow_train.training.schedule import Schedule
from uniflow_train.training.validation import Validation, gathered

_LOG_STEPS = 20


class Task(lightning.LightningModule):
    """A run from step `done` on."""

    def __init__(self, network: Network, samples: Samples, schedule: Schedule, done: int) -> None:
        super().__init__()
        self.network = network.train()
        self.config = schedule.config
        self._samples = samples
        self._schedule = schedule
        self._validation = Validation(self.config)
        self._objective = objective_for(network.config)
        self._done = self._seen_step = done
        self._best: float | None = None

    def train_dataloader(self) -> DataLoader[Any]:
        """Number the samples through the whole run and all its processes, so that resuming draws the same ones."""
        config = self.config
        processes = self.trainer.world_size
        per_step = config.batch_size * config.accumulation * processes
        first = self._done * per_step + self.global_rank
        return DataLoader(
            _Unraised(self._samples),
            config.batch_size,
            sampler=range(first, first + self._schedule.steps * per_step, processes),
            num_workers=config.loader_workers,
            collate_fn=SharedBatch if config.loader_workers and config.accelerator == "cuda" else Batch,
            worker_init_fn=_start_loader,
            multiprocessing_context="spawn" if config.loader_workers else None,  # A fork cannot use OpenMP.
        )

    def training_step(self, batch: Batch | SharedBatch, _: int) -> Tensor:
        samples = batch.samples
        self._stop_together([str(sample) for sample in samples if isinstance(sample, UniflowError)], "{}")
        if self.config.initial_weights is None:
            hasten_norms(self.network, self.global_step)
        losses = self._objective.losses(self.network, samples, self.config.loss_settings)
        table = torch.stack([torch.stack(list(terms.values())) for terms in losses])
        broken = [samples[row].name for row in torch.nonzero(~table.isfinite().all(1))[:, 0].tolist()]
        self._stop_together(broken, "the loss is not finite on {}: check those scenes, or lower `learning_rate`")
        terms = table.sum(0) if self._objective.sums_batch else table.mean(0)
        if (self.global_step + 1) % min(_LOG_STEPS, self._schedule.steps) == 0:
            values = {f"loss/{name}": value for name, value in zip(losses[0], terms.tolist(), strict=True)}
            rate = self.config.learning_rate * self._schedule.share(self.global_step)
            self._record(values | {"learning_rate": rate}, self.global_step + 1)
        self.log("loss", terms.sum().detach(), prog_bar=True, logger=False, batch_size=len(samples))
        return terms.sum()

    def _stop_together(self, causes: list[str], line: str) -> None:
        """Raise in every process if any has a cause, or the others would wait for it."""
        if self.trainer.strategy.reduce_boolean_decision(bool(causes), all=False):
            raise UniflowError(line.format(", ".join(cause for each in gathered(causes) for cause in each)))

    def on_train_batch_end(self, *_: Any) -> None:
        step = self.global_step
        has_stepped = self.global_step != self._seen_step
        self._seen_step = step
        if has_stepped and (step % self.config.checkpoint_steps == 0 or step == self._schedule.steps):
            if not all(tensor.isfinite().all() for tensor in self.network.state_dict().values()):
                raise UniflowError(f"the weights are not finite after step {step}: lower `learning_rate`")
            try:
                figures = self._validate()
            except UniflowError:  # A damaged validation scene must not cost the steps since the last checkpoint.
                self._save({})
                raise
            self._save(figures)

    def _validate(self) -> dict[str, Any]:
        figures = self._validation.run(self.network, self.global_rank, self.trainer.world_size)
        for store, own in figures.get("stores", {}).items():
            self.print(f"step {self.global_step}, {printable(str(store))}:", *(f"{k} {v:.4f}" for k, v in own.items()))
            sys.stdout.flush()
            self._record({f"validation {store}/{name}": value for name, value in own.items()}, self.global_step)
        overall = {f"validation/{name}": value for name, value in figures.items() if isinstance(value, float)}
        self._record(overall, self.global_step)
        return figures and figures | {"step": self.global_step}

    def _record(self, values: dict[str, float], step: int) -> None:
        assert isinstance(self.logger, TensorBoardLogger)
        self.logger.log_metrics(values, step)

    def _save(self, figures: dict[str, Any]) -> None:
        """The checkpoint takes its place last, so that whatever a killed run has not written, its resumption writes."""
        folder = self.config.output
        score = figures.get("score")
        is_best = score is not None and (self._best is None or score < self._best)
        self._best = score if is_best else self._best
        self.trainer.save_checkpoint(folder / runs.DRAFT, weights_only=False)
        if self.trainer.is_global_zero:
            record = {"config": self.config.model_dump(mode="json"), "step": self.global_step, "validation": figures}
            contents = serialise(self.network, record)
            for name in (runs.WEIGHTS, runs.BEST)[: 1 + is_best]:
                with staged(folder / name, force=True) as draft:
                    draft.write_bytes(contents)
            (folder / runs.DRAFT).replace(folder / runs.CHECKPOINT)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        config = self.config.model_dump(mode="json")
        checkpoint.update(format_version=runs.CHECKPOINT_VERSION, config=config, best=self._best)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Follow this run's rate, and keep the best score unless it was measured another way."""
        earlier = TrainConfig.model_validate(checkpoint["config"])
        (scheduler,) = checkpoint["lr_schedulers"]
        is_comparable = all(getattr(earlier, name) == getattr(self.config, name) for name in runs.VALIDATION_SETTINGS)
        self._best = checkpoint.get("best") if is_comparable else None
        rate = self.config.learning_rate
        scheduler["base_lrs"] = [rate] * len(scheduler["base_lrs"])
        for group in checkpoint["optimizer_states"][0]["param_groups"]:
            group.update(initial_lr=rate, lr=rate * self._schedule.share(self._done))

    def configure_optimizers(self) -> Any:
        config = self.config
        parameters = list(self.network.parameters())
        optimiser: torch.optim.Optimizer
        if config.optimiser == "muon":
            optimiser = Muon(parameters, config.learning_rate, config.weight_decay)
        else:
            matrices = {"params": [each for each in parameters if each.ndim > 1], "weight_decay": config.weight_decay}
            vectors = {"params": [each for each in parameters if each.ndim <= 1], "weight_decay": 0}
            optimiser = torch.optim.AdamW([matrices, vectors], config.learning_rate)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: self._schedule.share(step))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


class _Unraised(Dataset[Any]):
    """Returns a damaged scene's error, which a worker would wrap in a traceback and only one process would see."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples

    def __getitem__(self, number: int) -> Any:
        try:
            return self._samples[number]
        except UniflowError as error:
            return error


def _start_loader(_: int) -> None:
    use_one_thread()
