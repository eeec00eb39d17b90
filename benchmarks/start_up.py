"""Time the node from its launch until it is ready: once with no kernel compiled, and then warm. It needs rclpy.

python benchmarks/start_up.py [--warm-starts N] [-- ROS arguments for the node]
"""

import argparse
import compileall
import os
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import uniflow_core
import uniflow_ros


def install(folder: Path) -> dict[str, str]:
    """Copy the packages as pip would leave them, and return an environment in which only that copy is found."""
    for package in (uniflow_core, uniflow_ros):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(package.__path__[0], folder / package.__name__, ignore=ignore)
    compileall.compile_dir(folder, quiet=1)
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    own = {"PYTHONPATH": path, "XDG_CACHE_HOME": str(folder / "cache"), "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    return {"ROS_DOMAIN_ID": "18"} | environment | own


def children_cpu_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def start(environment: dict[str, str], ros_arguments: list[str], is_shown: bool) -> tuple[float, float]:
    """Return the seconds until the node is ready, and the CPU seconds of it and its workers until it has ended."""
    command = [sys.executable, "-m", "uniflow_ros", "--ros-args", *ros_arguments]
    start_s, start_cpu_s, log = time.monotonic(), children_cpu_s(), []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as node:
        for line in node.stderr:
            wall_s = time.monotonic() - start_s
            log.append(line)
            if is_shown:
                print(f"{wall_s:5.1f} s  {line.partition(']: ')[2] or line}", end="", flush=True)
            if "ready on" in line:
                node.send_signal(signal.SIGINT)
                node.communicate()
                break
        else:
            sys.exit("".join(["the node did not start:\n", *log]))
    return wall_s, children_cpu_s() - start_cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ros_arguments", nargs="*", help="such as -- -p model:=FILE")
    parser.add_argument("--warm-starts", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        environment = install(Path(folder))
        wall_s, cpu_s = start(environment, given.ros_arguments, is_shown=True)
        size_mb = sum(path.stat().st_size for path in Path(folder).rglob("*.nbc")) / 1e6
        cores = len(os.sched_getaffinity(0))
        print(f"cold: {wall_s:.1f} s, and {cpu_s:.1f} s of CPU on {cores} cores; the cache holds {size_mb:.1f} MB")
        walls_s, cpus_s = zip(
            *(start(environment, given.ros_arguments, is_shown=False) for _ in range(given.warm_starts)), strict=True
        )
        print(
            f"warm: a median of {statistics.median(walls_s):.1f} s, from {min(walls_s):.1f} to {max(walls_s):.1f}, "
            f"and {statistics.median(cpus_s):.1f} s of CPU"
        )


if __name__ == "__main__":
    main()
