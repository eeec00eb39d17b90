"""How many processes a run has, and who starts them: the run itself, torchrun, or SLURM's srun."""

import os
from typing import NamedTuple

import numba
import torch
from lightning.fabric.plugins.environments import cluster_environment, lightning, slurm, torchelastic

from uniflow_core.common.errors import UniflowError
from uniflow_train.training.config import TrainConfig


class Launch(NamedTuple):
    """The configuration with the launcher's counts, and this process's share of the cores."""

    config: TrainConfig
    environment: cluster_environment.ClusterEnvironment
    threads: int


def find_launch(config: TrainConfig) -> Launch:
    """Lightning is not left to guess: in a SLURM job of one task it would train in one process, whatever was asked."""
    environment: cluster_environment.ClusterEnvironment = lightning.LightningEnvironment()
    processes = config.processes
    machines = config.machines
    is_bound = False
    if torch.distributed.is_torchelastic_launched():
        processes = int(os.environ["LOCAL_WORLD_SIZE"])
        machines = int(os.environ["WORLD_SIZE"]) // processes
        environment = torchelastic.TorchElasticEnvironment()
    elif (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        machines = int(os.environ["SLURM_STEP_NUM_NODES"])
        is_bound = True
        processes = int(os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(tasks // machines)))
        environment = slurm.SLURMEnvironment(auto_requeue=False)  # A requeued job resumes like any other.
    elif machines > 1 and "NODE_RANK" not in os.environ:
        raise UniflowError(f"`machines` is {machines}, but no launcher started this: use torchrun or srun")
    if config.accelerator == "cuda" and torch.cuda.device_count() < processes:
        raise UniflowError(
            f"the run has {processes} processes a machine, and PyTorch finds {torch.cuda.device_count()} GPUs: "
            "let each see them all, lower `processes`, or pass accelerator=cpu processes=1"
        )
    if config.accelerator == "cpu" and config.precision == "float16":
        raise UniflowError("float16 needs a GPU: set `precision` to bfloat16 or float32")
    threads = max(1, numba.config.NUMBA_NUM_THREADS // (1 if is_bound else processes))
    return Launch(config.model_copy(update={"processes": processes, "machines": machines}), environment, threads)
