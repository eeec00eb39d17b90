"""Checkpoints in the published layout, with real OmegaConf objects and the parity vectors' synthetic weights."""

import json
import math
import zlib
from collections import OrderedDict

import numpy as np
import torch
from omegaconf import OmegaConf

from helpers import DATA
from uniflow_core.ops.se3 import invert, transform

NETWORKS = ("ssf", "flow4d", "flow4d_xl", "deltaflow", "deflow", "deflowpp")
SUFFIXES = ("1", "0", "h1", "h2", "h3")  # Of the vectors' clouds and poses, newest first.


def description(name):
    return json.loads((DATA / "parity" / name / "keys.json").read_text())


def _tensor(key, shape, gain, is_dense):
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    u = np.random.default_rng(zlib.crc32(key.encode())).random(shape)
    if key.endswith("running_var"):
        values = 0.5 + u
    elif key.endswith(("running_mean", "bias")):
        values = 0.1 * (2 * u - 1)
    elif len(shape) == 1:
        values = 0.75 + 0.5 * u
    else:
        inputs, kernel = (shape[1], shape[2:]) if is_dense else (shape[-1], shape[1:-1])
        values = (2 * u - 1) * math.sqrt(3 * gain / (inputs * math.sqrt(math.prod(kernel))))
    return torch.from_numpy(values.astype(np.float32))


def checkpoint(name):
    """Return what `torch.save` is given."""
    keys = description(name)
    gain, is_dense = keys["recipe"]["gain"], name.startswith("deflow")
    return {
        "epoch": 3,
        "state_dict": OrderedDict(
            (each["key"], _tensor(each["key"], each["shape"], gain, is_dense)) for each in keys["state_dict"]
        ),
        "hparams_name": "kwargs",
        "hyper_parameters": {"cfg": OmegaConf.create(keys["hyper_parameters"]["cfg"]), "eval": False},
    }


def drifting_checkpoint(path, flow_m):
    """Save a DeltaFlow checkpoint that gives every point the same flow, so that the right velocity is known."""
    saved = checkpoint("deltaflow")
    saved["state_dict"]["model.flowdecoder.PPmodel_flow.3.weight"].zero_()
    saved["state_dict"]["model.flowdecoder.PPmodel_flow.3.bias"].copy_(torch.tensor(flow_m))
    torch.save(saved, path)
    return path


def parity_case(name):
    """Return the vectors, and their clouds in the newest one's frame, newest first."""
    case = np.load(DATA / "parity" / name / "case.npz")
    newest_from_world = invert(case["pose1"].astype(np.float64))
    suffixes = SUFFIXES[: {"ssf": 2, "deflow": 2, "deflowpp": 3}.get(name, 5)]
    return case, [transform(newest_from_world @ case[f"pose{s}"], case[f"pc{s}"]) for s in suffixes]
