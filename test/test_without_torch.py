"""The robot's install has no PyTorch, nor anything else that an extra brings."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from helpers import town_drive
from uniflow_core.common import devices
from uniflow_core.models.paper.flow4d import Flow4D, Flow4DConfig
from uniflow_core.models.weights import DEFAULT_WEIGHTS, serialise
from uniflow_train.cli.demo import record_drive

ABSENT = ("torch", "huggingface_hub", "triton", "h5py", "lightning", "pyarrow", "jinja2", "threadpoolctl")
SCRIPT = """
import json, sys
from importlib.machinery import PathFinder

absent, commands = json.loads(sys.argv[1])
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in absent else find(name, *rest)
from uniflow_train.cli import main

endings = []
for command in commands:
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as ending:
        endings.append(ending.code or 0)
print(json.dumps(endings))
"""
WORKING = (
    "predict drive -o flow",
    "predict drive -o better --hindsight",
    "map drive -o map.pcd",
    "export flow -o files",
    "view flow -o flow.png",
    "info",
    "info mine.safetensors",
)
REFUSED = {
    "--device cuda": "device cuda",
    "--backend torch": "the torch back end",
    "--model nsfp": "nsfp",
    "--model paper.safetensors": "this network",
    "--model paper.ckpt": "a published checkpoint",
    "--model hf://lab/flow/model.safetensors": "a model from the hub",
}


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    """Run all the commands in one process, which starts once, and return each one's status or message."""
    folder = tmp_path_factory.mktemp("light")
    record_drive(town_drive(), folder / "drive")
    (folder / "mine.safetensors").write_bytes(DEFAULT_WEIGHTS.read_bytes())
    (folder / "paper.safetensors").write_bytes(serialise(Flow4D(Flow4DConfig(width=4)), {}))
    (folder / "paper.ckpt").touch()
    commands = [*WORKING, *(f"predict drive -o refused {options}" for options in REFUSED)]
    command = [sys.executable, "-c", SCRIPT, json.dumps([ABSENT, commands])]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not (folder / "refused").exists()
    return dict(zip([*WORKING, *REFUSED], json.loads(result.stdout.splitlines()[-1]), strict=True))


@pytest.mark.parametrize("command", WORKING)
def test_a_command_works(endings, command):
    assert endings[command] == 0


@pytest.mark.parametrize("options", REFUSED)
def test_what_needs_it_names_the_extra_in_one_line(endings, options):
    (line,) = endings[options].splitlines()
    assert line.endswith(f"for {REFUSED[options]}, install uniflow_ros there with its `networks` extra")


@pytest.mark.parametrize(("status", "expected"), [(0, True), (100, False), (None, False)])
def test_a_gpu_takes_a_driver_that_finds_one(monkeypatch, status, expected):
    def load(name):
        if status is None:
            raise OSError(f"{name}: cannot open shared object file")
        return SimpleNamespace(cuInit=lambda flags: status)

    monkeypatch.setattr(ctypes, "CDLL", load)
    monkeypatch.setattr(Path, "exists", lambda _: False)
    assert devices.has_gpu.__wrapped__() is expected
