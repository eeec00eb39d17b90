"""Whole runs of the paper's networks: the recipes, several machines, and resuming."""

import os
import runpy
import shutil
import socket
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import watched_training
from helpers import ROOT, converted, run, town_sweeps
from uniflow_core import FlowEstimator, UniflowError
from uniflow_core.models.weights import load_weights
from uniflow_train.evaluation.evaluate import Setup, evaluate
from uniflow_train.training import task
from uniflow_train.training.config import read_config
from uniflow_train.training.launchers import find_launch
from uniflow_train.training.trainer import train

PAPER = ROOT / "config/paper"
ON_CPU = ("accelerator=cpu", "processes=1", "loader_workers=0", "batch_size=1", "validation_sweeps=3")
NARROW = {
    "ssf": ("model.grid={lower_m: [-16, -16, -3], upper_m: [16, 16, 3]}",),
    "flow4d": ("model.width=4",),
    "deflow": ("model.width=2", "model.grid={lower_m: [-16, -16, -3], upper_m: [16, 16, 3]}"),
    "deflowpp": ("model.width=2", "model.grid={lower_m: [-16, -16, -3], upper_m: [16, 16, 3]}"),
    "deltaflow": ("model.widths=[8,8,8,8,8,8,8,8,8,8]", "model.blocks=[1,1,1,1,1,1,1,1]"),
}
ONE_STORE = ("stores=data/av2/train", "validation_stores=data/av2/val")


@pytest.fixture(scope="module")
def store(native, tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    converted("aeva", native("aeva 2")[0], path)
    return path


@pytest.fixture(autouse=True)
def _in_a_project(store, tmp_path, monkeypatch):
    """Work in a folder that has every store that the recipes name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for dataset in ("av2", "waymo", "nuscenes", "truckscenes"):
        (tmp_path / "data" / dataset).mkdir(parents=True)
        for split in ("train", "val", "train-5hz"):
            (tmp_path / "data" / dataset / split).symlink_to(store)
    yield
    shutil.rmtree(tmp_path / "runs", ignore_errors=True)  # SSF's checkpoint has half a gigabyte.


def arguments(*overrides, recipe="deltaflow"):
    return PAPER / f"{recipe}.yaml", [*ON_CPU, *NARROW[recipe.split("_")[0]], *map(str, overrides)]


def trained(*overrides, recipe="deltaflow"):
    return train(read_config(*arguments(*overrides, recipe=recipe)))


def tensors(path):
    return load_weights(path).network.state_dict()


VARIANTS = {"union": ["no_augmentation"], "waymo": ["no_augmentation", "waymo_only"]}
VARIANT_RECIPES = sorted(path for variant in VARIANTS for path in PAPER.glob(f"*_{variant}.yaml"))
STEPPED = sorted({*PAPER.glob("*.yaml"), *PAPER.glob("overrides/*")} - set(VARIANT_RECIPES))


@pytest.mark.parametrize("path", VARIANT_RECIPES, ids=lambda path: path.stem)
def test_a_variant_is_its_networks_recipe_with_overrides_that_take_a_step(path, monkeypatch):
    monkeypatch.chdir(PAPER)  # In the mock project, all stores are one folder.
    network, variant = path.stem.split("_")
    overrides = [f"{PAPER}/overrides/{name}.yaml" for name in VARIANTS[variant]]
    ignored = {"output": True, "augmentation": {"beam_steps", "height_shift_m"}}  # Unused at a share of 0.
    expected = read_config(PAPER / f"{network}.yaml", overrides)
    assert read_config(path).model_dump(exclude=ignored) == expected.model_dump(exclude=ignored)


@pytest.mark.parametrize("path", STEPPED, ids=lambda path: path.stem)
def test_every_recipe_and_override_takes_a_step(path):
    overrides, recipe = ([], path.stem) if path.parent == PAPER else ([path], "deltaflow")
    model = load_weights(trained(*overrides, "steps=1", "validation_sweeps=1", recipe=recipe))
    assert (model.training["step"], model.network.config.origin_height_m) == (1, 2)
    assert np.isfinite(model.training["validation"]["score"])
    heads = [layer for name, layer in model.network.named_modules() if name in ("head.out", "head.2", "classifier.out")]
    assert all(layer.bias.any() for layer in heads)  # They started at zero.
    assert len(heads) == 1 + (path.stem == "semantic_head")


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("ssf", ()),
        ("flow4d", ("model.width=8",)),
        ("deltaflow", NARROW["deltaflow"]),
    ],
)
def test_each_network_overfits_a_crop_of_the_real_pair(data, recipe, settings, tmp_path):
    converted("av2", data / "native/av2", tmp_path / "real", ground="map")
    overfit = runpy.run_path(ROOT / "benchmarks/overfit.py")["overfit"]
    baseline_m, error_m = overfit(tmp_path / "real", recipe, 40, ("learning_rate=5e-3", *settings))
    assert error_m < baseline_m / 4


def test_two_machines_share_the_samples_and_agree_with_one_process(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    path, overrides = arguments(*ONE_STORE, "steps=4", "model.semantic_head=true", "output=run")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    job = [watched_training.__file__, "train", path, *overrides]
    machines = [subprocess.Popen([*launcher, f"--node-rank={rank}", *job]) for rank in range(2)]
    try:
        assert [machine.wait(300) for machine in machines] == [0, 0]
    finally:
        for machine in machines:
            machine.terminate()

    first, second = (torch.load(f"rank-{rank}.pt") for rank in range(2))
    assert len({*first["seen"], *second["seen"]}) == 8
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    torch.testing.assert_close(first["weights"], tensors("run/model.safetensors"), rtol=0, atol=0)
    results, variance = watched_training.norm_results([slice(sum(counts)) for counts in watched_training.ROWS])
    joined = [torch.cat(parts) for parts in zip(first["norm"][0], second["norm"][0], strict=True)]
    torch.testing.assert_close([*joined, second["norm"][1]], [*results, variance], rtol=1e-3, atol=1e-3)

    record = load_weights("run/model.safetensors").training
    (alone,) = evaluate([tmp_path / "data/av2/val"], ["run/model.safetensors"], Setup(convention="uniflow"))["results"]
    expected = {"dynamic": alone["bucketed"]["dynamic"], "three_way": alone["three_way"]["mean"], **alone["objects"]}
    expected["miou"] = alone["semantic"]["miou"]
    assert record["validation"]["stores"]["data/av2/val"] == pytest.approx(expected, rel=1e-4)
    assert record["config"]["machines"] == 2


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(tmp_path):
    settings = (*ONE_STORE, "epochs=6", "samples_per_epoch=8", "accumulation=2", "checkpoint_steps=5", "loss=deltaflow")
    path, overrides = arguments(*settings, "output=parts")
    process = subprocess.Popen([sys.executable, "-m", "uniflow_train", "train", path, *overrides])
    while not (tmp_path / "parts/last.ckpt").exists():
        assert process.poll() is None
        time.sleep(0.01)
    time.sleep(0.2)
    process.kill()
    assert process.wait() == -9
    assert "Resuming at step" in run("train", path, *overrides, "loader_workers=1").stdout
    trained(*settings, "output=whole")
    for name in ("model.safetensors", "best.safetensors"):
        torch.testing.assert_close(tensors(f"parts/{name}"), tensors(f"whole/{name}"), rtol=0, atol=0)


def test_the_best_weights_are_kept_across_a_resumption_and_logged(monkeypatch):
    scores = iter((0.5, 0.2, 0.4, 0.3))
    monkeypatch.setattr(
        task.Validation, "run", lambda *_: {"score": (s := next(scores)), "stores": {"a": {"dynamic": s}}}
    )
    trained("steps=2", "checkpoint_steps=1", "output=run")
    trained("steps=4", "checkpoint_steps=1", "output=run")
    assert [load_weights(f"run/{name}.safetensors").training["step"] for name in ("best", "model")] == [2, 4]
    log = EventAccumulator("run/tensorboard").Reload()
    logged = {each.step: each.value for each in log.Scalars("validation a/dynamic")}
    assert logged == pytest.approx({1: 0.5, 2: 0.2, 3: 0.4, 4: 0.3})
    assert log.Scalars("loss/speed_bands")[-1].value > 0


def test_a_terminal_gets_a_bar_and_each_validation(monkeypatch, capsys):
    monkeypatch.setattr(os, "isatty", lambda _: True)
    trained(*ONE_STORE, "steps=2", "checkpoint_steps=1")
    printed = capsys.readouterr().out
    assert "Training: 100%" in printed
    assert printed.count("data/av2/val: dynamic") == 2


def test_accumulating_two_batches_equals_one_of_twice_the_size():
    """The default network has no batch statistics, and averages over its batch."""
    lite = (ROOT / "config/train_default.yaml", [*ON_CPU, *ONE_STORE, "steps=2", "optimiser=adam"])
    both = [
        tensors(train(read_config(lite[0], [*lite[1], f"{key}=2", f"output={key}"])))
        for key in ("accumulation", "batch_size")
    ]
    torch.testing.assert_close(*both, rtol=0, atol=1e-4)


@pytest.mark.parametrize("start", ["default", "deltaflow", "flow4d", "ssf"])
def test_any_model_can_be_fine_tuned_in_mixed_precision_and_then_runs_in_the_node(published, start, tmp_path):
    model = "default" if start == "default" else published(start)
    text = (
        f"initial_weights: {model}\noutput: runs\nsteps: 1\nprecision: bfloat16\nlearning_rate: 1e-4\noptimiser: adam\n"
    )
    (tmp_path / "c.yaml").write_text(
        text + f"architecture: {start}\nmodel: {{semantic_head: true}}" * (start == "flow4d")
    )
    weights = train(read_config(tmp_path / "c.yaml", [*ON_CPU, ONE_STORE[0]]))
    before, after = (dict(load_weights(each).network.named_parameters()) for each in (model, weights))
    assert 0 < max((after[name] - value).abs().max() for name, value in before.items()) < 2e-4
    estimator = FlowEstimator(weights)
    flow = [estimator.step(sweep) for sweep in town_sweeps()[0][:2]][-1]
    assert (flow.classes is not None) == (start == "flow4d")
    assert np.isfinite(flow.velocities).mean() > 0.5


def test_a_damaged_scene_stops_every_process_with_its_name(store, tmp_path):
    with h5py.File(shutil.copytree(store, tmp_path / "damaged") / "sequence-0.h5", "r+") as file:
        del file[min(file)]["flow_is_valid"]
    path, overrides = arguments("stores=damaged", "validation_stores=[]", "steps=20", "processes=2")
    result = run("train", path, *overrides)
    assert result.returncode
    assert "flow_is_valid in damaged/sequence-0.h5" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_damaged_validation_scene_costs_no_steps_and_the_run_resumes_at_another_rate(store, tmp_path):
    with h5py.File(shutil.copytree(store, tmp_path / "damaged") / "sequence-0.h5", "r+") as file:
        del file[min(file)]["flow_is_valid"]
    with pytest.raises(UniflowError, match="flow_is_valid in damaged"):
        trained("steps=2", "output=run", "validation_stores=damaged")
    before = load_weights("run/model.safetensors").network.head.out.bias
    after = load_weights(trained("steps=4", "output=run", "learning_rate=1e-7")).network.head.out.bias
    assert 0 < (after - before).abs().max() < 1e-6 < before.abs().max()


def test_the_counts_come_from_srun_but_not_from_a_batch_job_of_one_task(monkeypatch):
    config = read_config(*arguments("processes=8"))
    monkeypatch.setattr(os, "environ", os.environ | {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "0"})
    launch = find_launch(config)
    assert (launch.config.processes, launch.environment.creates_processes_externally) == (8, False)
    os.environ |= {"SLURM_NTASKS": "6", "SLURM_STEP_NUM_TASKS": "6", "SLURM_STEP_NUM_NODES": "2"}
    launch = find_launch(config)
    assert (launch.config.processes, launch.config.machines, launch.environment.world_size()) == (3, 2, 6)


def test_weights_that_diverge_are_not_saved(monkeypatch):
    trained("steps=1", "output=run")
    monkeypatch.setattr(
        task.Task, "on_before_optimizer_step", lambda self, _: self.network.head.out.bias.grad.fill_(np.nan)
    )
    with pytest.raises(UniflowError, match="weights are not finite after step 2"):
        trained("steps=2", "output=run")
    assert load_weights("run/model.safetensors").training["step"] == torch.load("run/last.ckpt")["global_step"] == 1


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("validation_stores=absent", "absent does not exist"),
        ("initial_weights=default", "is a lite model"),
        ("precision=float16", "needs a GPU"),
        ("machines=2", "torchrun"),
    ],
)
def test_a_mistake_is_named_before_training_starts(override, cause, tmp_path):
    with pytest.raises(UniflowError, match=cause):
        trained(override)
    assert not (tmp_path / "runs").exists()
