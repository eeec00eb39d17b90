"""Count the samples that `train` takes a second, and how busy it keeps a GPU.

python benchmarks/training.py CONFIG [OVERRIDE...] [--steps N]

The run is one process's, without validation, into a temporary folder. Its first third is not counted: kernels compile
then, and the loader runs ahead. On a GPU it needs `pip install nvidia-ml-py`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from uniflow_train.training.config import read_config
from uniflow_train.training.trainer import train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--steps", type=int, default=90)
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        short = f"steps={options.steps}", f"checkpoint_steps={options.steps}", "validation_stores=[]", "processes=1"
        config = read_config(options.config, [*options.overrides, *short, f"output={folder}/run"])
        is_gpu, marks = config.accelerator == "cuda", []

        def mark(*_: object) -> None:
            marks.append((time.perf_counter(), torch.cuda.utilization() if is_gpu else 0))

        with register_optimizer_step_post_hook(mark):
            train(config)
    times_s, busy = np.array(marks[len(marks) // 3 :]).T
    rate = config.batch_size * config.accumulation / np.diff(times_s).mean()
    line = f"{config.architecture}, {config.precision}, batches of {config.batch_size}: {rate:.1f} samples a second"
    if is_gpu:
        memory_gb = torch.cuda.max_memory_allocated() / 1e9
        line += f", {torch.cuda.get_device_name()} {busy.mean():.0f}% busy, {memory_gb:.1f} GB"
    print(line)


if __name__ == "__main__":
    main()
