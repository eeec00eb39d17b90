"""Checkpoints in the published layout, with real OmegaConf objects and the parity vectors' synthetic weights."""

import json
import math
import zlib
from collections import OrderedDict

import numpy as np
import torch
from omegaconf import OmegaConf

from helpers import DATA

NETWORKS = ("ssf", "flow4d", "flow4d_xl", "deltaflow")


def description(name):
    return json.loads((DATA / "parity" / name / "keys.json").read_text())


def _tensor(key, shape, gain):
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
        values = (2 * u - 1) * math.sqrt(3 * gain / (shape[-1] * math.sqrt(math.prod(shape[1:-1]))))
    return torch.from_numpy(values.astype(np.float32))


def checkpoint(name):
    """Return what `torch.save` is given."""
    keys = description(name)
    gain = keys["recipe"]["gain"]
    return {
        "epoch": 3,
        "state_dict": OrderedDict(
            (each["key"], _tensor(each["key"], each["shape"], gain)) for each in keys["state_dict"]
        ),
        "hparams_name": "kwargs",
        "hyper_parameters": {"cfg": OmegaConf.create(keys["hyper_parameters"]["cfg"]), "eval": False},
    }
