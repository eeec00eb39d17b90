"""Time `coverage` on two saved bags, both ways and with its report, at a million vectors each and at ten million.

python benchmarks/coverage_speed.py SOURCE TARGET

Each is a store, or a saved bag, with ten million moving points or more.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (10**6, 10**7)
SAVE = """
import sys
from pathlib import Path
from uniflow_train.coverage import inputs, vectors
source, path, size = sys.argv[1:]
bag = inputs.Input(Path(source)).read(vectors.Recipe(half_width_m=50.0), inputs.Reading(int(size)))
vectors.save(bag, Path(path))
sys.exit(f"{source} has only {len(bag):,} moving points" if len(bag) < int(size) else 0)
"""
"""Run apart, as a child's peak memory starts from its parent's."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", type=Path, nargs=2)
    datasets = parser.parse_args().datasets
    print("| Vectors in each bag | Seconds | Peak, MB |\n|---|---|---|")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for dataset, name in zip(datasets, ("source.npz", "target.npz"), strict=True):
                subprocess.run([sys.executable, "-c", SAVE, dataset, Path(folder) / name, str(size)], check=True)
            arguments = ["coverage", "source.npz", "--target", "target.npz", "-o", "out", "--size", str(size)]
            start_s = time.perf_counter()
            command = [sys.executable, "-m", "uniflow_train", *arguments]
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit("coverage failed")
            print(f"| {size:,} | {time.perf_counter() - start_s:.1f} | {usage.ru_maxrss / 1e3:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
