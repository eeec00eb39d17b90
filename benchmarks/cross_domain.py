"""The UniFlow paper's finding at small scale, on simulated data: does a union transfer better than one dataset?

python benchmarks/cross_domain.py FOLDER [--jobs N] [--seeds N] [KEY=VALUE ...]

It simulates four datasets, trains five networks for equal steps with each seed, and scores each on each dataset.
Run it again to resume. Settings such as steps=100 go to every run.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

CONFIG = Path(__file__).resolve().parents[1] / "config"
DATASETS = {"square": (16, 1.0), "town": (32, 1.8), "country": (64, 2.2), "motorway": (128, 3.2)}
"""Each place's beams, and its sensor's height in metres."""
UNSEEN = "motorway"
SCENES = {"train": 200, "val": 40}


def run(folder: Path, *arguments: object, **environment: str) -> None:
    command = [sys.executable, "-m", "uniflow_train", *map(str, arguments)]
    if subprocess.run(command, cwd=folder, env=os.environ | environment).returncode:
        sys.exit(f"uniflow_train {arguments[0]} failed")


def simulate(folder: Path) -> None:
    for number, (place, (beams, height_m)) in enumerate(DATASETS.items()):
        for offset, (split, scenes) in enumerate(SCENES.items()):
            if (place, split) != (UNSEEN, "train") and not (folder / place / split).exists():
                sensor = ("--beams", beams, "--height-m", height_m, "--rate", 10, "--rain", 0)
                drives = ("--scenes", scenes, "--sweeps", 4, "--seed", 5_000_000 + 10_000 * number + 5_000 * offset)
                run(folder, "simulate", "-o", f"{place}/{split}", "--place", place, *sensor, *drives)


def print_matrix(results: list[dict], names: list[str]) -> None:
    """Each cell is the mean over the seeds, and half their range."""
    print("| Trained on |", " | ".join(DATASETS), "| Mean |\n" + "|---" * (len(DATASETS) + 2) + "|")
    for name in names:
        errors = [each["bucketed"]["dynamic"] for each in results if each["model"].startswith(f"{name}-")]
        by_seed = np.reshape(errors, (-1, len(DATASETS)))
        columns = [*by_seed.T, by_seed.mean(1)]
        print(f"| {name} |", " | ".join(f"{own.mean():.3f} ± {np.ptp(own) / 2:.3f}" for own in columns), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, each on one core")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_intermixed_args()
    folder, seen = options.folder, [place for place in DATASETS if place != UNSEEN]
    folder.mkdir(parents=True, exist_ok=True)
    simulate(folder)
    union = f"stores=[{', '.join(f'{place}/train' for place in seen)}]"
    mixtures: dict[str, list[object]] = {place: [f"stores={place}/train"] for place in seen}
    mixtures |= {"union": [union], "augmented": [union, CONFIG / "paper/parts/augmentation.yaml"]}
    runs = {f"{name}-{seed}": [*own, f"seed={seed}"] for seed in range(options.seeds) for name, own in mixtures.items()}

    def train(name: str) -> None:
        if not (folder / f"{name}.safetensors").exists():
            settings = (f"output=runs/{name}", *runs[name], *options.settings)
            run(folder, "train", CONFIG / "cross_domain.yaml", *settings, OMP_NUM_THREADS="1", NUMBA_NUM_THREADS="1")
            (folder / f"{name}.safetensors").symlink_to(f"runs/{name}/model.safetensors")

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(train, runs))
    models = [part for name in runs for part in ("--model", f"{name}.safetensors")]
    outputs = ("--json", "matrix.json", "--plots", "plots", "--force")
    run(folder, "evaluate", *(f"{place}/val" for place in DATASETS), *models, *outputs)
    print_matrix(json.loads((folder / "matrix.json").read_text())["results"], list(mixtures))


if __name__ == "__main__":
    main()
