"""Time `convert` on one core, and watch its memory as the number of scenes grows.

python benchmarks/convert.py LOG [--sweeps N] [--scenes N N ...]

LOG is an Argoverse 2 sensor log, of any length. Its clouds are repeated under the stamps of its annotations, to make
logs of full length.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import psutil
from pyarrow import feather


def make_logs(log: Path, split: Path, scenes: int, sweeps: int) -> int:
    """Link the log's files into new logs, and return how many sweeps those have in all."""
    stamps_ns = sorted(set(feather.read_table(log / "annotations.feather")["timestamp_ns"].to_pylist()))[:sweeps]
    for number in range(scenes):
        folder = split / f"log-{number}"
        (folder / "sensors/lidar").mkdir(parents=True)
        for entry in log.iterdir():
            if entry.name != "sensors":
                (folder / entry.name).symlink_to(entry)
        for stamp_ns, cloud in zip(stamps_ns, cycle(sorted(log.glob("sensors/lidar/*.feather")))):
            (folder / f"sensors/lidar/{stamp_ns}.feather").symlink_to(cloud)
    return scenes * len(stamps_ns)


def measure(root: Path, store: Path, ground: str) -> tuple[float, float]:
    """Return the whole command's seconds, and the peak megabytes of all its processes together."""
    command = [sys.executable, "-m", "uniflow_train", "convert", "av2", root, "-o", store, "--ground", ground]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([*command, "--workers", "1"], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.05)
    if process.returncode:
        sys.exit("convert failed")
    return time.perf_counter() - start, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--sweeps", type=int, default=156)
    parser.add_argument("--scenes", type=int, nargs="+", default=[2, 16])
    parser.add_argument("--ground", default="node")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("| Scenes | Sweeps | Seconds | Sweeps a second | Peak, MB | Store, MB |\n|---|---|---|---|---|---|")
    for scenes in arguments.scenes:
        with tempfile.TemporaryDirectory() as folder:
            root, store = Path(folder) / "val", Path(folder) / "store"
            sweeps = make_logs(arguments.log.resolve(), root, scenes, arguments.sweeps)
            seconds, peak_mb = measure(root, store, arguments.ground)
            size_mb = sum(path.stat().st_size for path in store.iterdir()) / 1e6
        print(f"| {scenes} | {sweeps:,} | {seconds:.0f} | {sweeps / seconds:.1f} | {peak_mb:.0f} | {size_mb:,.0f} |")


if __name__ == "__main__":
    main()
