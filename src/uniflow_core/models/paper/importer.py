"""Published checkpoints into our networks. Their names, weight layouts and quirks stay in this file."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import first_problem
from uniflow_core.models.paper.common import PaperNetwork
from uniflow_core.models.paper.deflow import UNITS, DeFlow, DeFlowConfig
from uniflow_core.models.paper.deltaflow import LEVELS, DeltaFlow, DeltaFlowConfig
from uniflow_core.models.paper.flow4d import Flow4D, Flow4DConfig
from uniflow_core.models.paper.ssf import Ssf, SsfConfig
from uniflow_core.models.paper.unpickling import read_checkpoint
from uniflow_core.ops.sparse.conv import SparseConv

Names = Iterator[tuple[str, str]]
"""Each of our layers' names, and the checkpoint's for it."""

_FLOW4D_ENCODER = "embedder_4D.feature_net"
_DEFLOW_FRAMES = {"deflow": 2, "deflowpp": 3}  # SeFlow's and SeFlow++'s checkpoints go by these names too.


def import_checkpoint(path: Path) -> PaperNetwork:
    """Build the network that a checkpoint describes, with its weights."""
    settings, tensors = read_checkpoint(path)
    try:
        network, names = _build(path, settings, tensors)
    except (KeyError, ValidationError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_problem(error)
        raise UniflowError(
            f"{path} has a configuration that cannot be built ({cause}): give a checkpoint as OpenSceneFlow saves it"
        ) from None
    state = {}
    for ours, theirs in names:
        layer = network.get_submodule(ours)
        for leaf, expected in (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)):
            key = f"{theirs}.{leaf}"
            if key not in tensors:
                raise UniflowError(f"{path} lacks the weights model.{key}: give a checkpoint of an unchanged network")
            found = tensors.pop(key)
            converted = _convert(found, layer, leaf, is_flat=isinstance(network, Ssf))
            if converted.shape != expected.shape:
                raise UniflowError(
                    f"{path} has the wrong shape {tuple(found.shape)} for model.{key}: "
                    "give a checkpoint whose configuration matches its weights"
                )
            state[f"{ours}.{leaf}"] = converted
    if tensors:
        raise UniflowError(f"{path} has unknown weights, such as model.{min(tensors)}: give an unchanged network's")
    network.load_state_dict(state)
    return network


def _build(path: Path, settings: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[PaperNetwork, Names]:
    name = str(settings["model"]["name"]).lower()
    if name not in ("ssf", "flow4d", "deltaflow", *_DEFLOW_FRAMES):
        raise UniflowError(
            f"{path} holds the unknown architecture {name!r}: "
            "give an SSF, Flow4D, DeltaFlow, DeFlow or DeFlow++ checkpoint"
        )
    target = settings["model"]["target"]
    given = settings | target
    box = given["point_cloud_range"]
    values: dict[str, Any] = {"grid": {"voxel_m": given["voxel_size"], "lower_m": box[:3], "upper_m": box[3:]}}
    if name == "ssf":
        ssf = Ssf(SsfConfig.model_validate(values | {"offsets_by_pillar_rank": True}))
        return ssf, _ssf_names(ssf)
    if name in _DEFLOW_FRAMES:
        if (decoder := target.get("decoder_option", "gru")) != "gru":
            raise UniflowError(f"{path} has DeFlow's {decoder!r} decoder: give a checkpoint with decoder_option gru")
        # No weight's shape tells the GRU's steps, and a wrong number gives wrong flow, so there is no default.
        values |= {"frames": _DEFLOW_FRAMES[name], "gru_steps": given["num_iters"]}
        return DeFlow(DeFlowConfig.model_validate(values)), _deflow_names()
    values["frames"] = given.get("num_frames", 2)
    if name == "flow4d":
        values["width"] = len(tensors[f"{_FLOW4D_ENCODER}.pfn_layers.0.0.weight"])
        return Flow4D(Flow4DConfig.model_validate(values)), _flow4d_names()
    values |= {
        "widths": target["planes"],
        "blocks": target["num_layer"][:8],
        "decay": target.get("decay_factor", 1.0),
        "gru_head": target.get("decoder_option") == "deflow",
    }
    deltaflow = DeltaFlow(DeltaFlowConfig.model_validate(values))
    return deltaflow, _deltaflow_names(deltaflow)


def _convert(found: Tensor, layer: nn.Module, leaf: str, is_flat: bool) -> Tensor:
    """Turn spconv's (out, *kernel, in) into (K, in, out), and a pointwise Conv1d's weight into a matrix."""
    if leaf != "weight" or found.ndim < 3 or isinstance(layer, nn.Conv2d):
        return found
    if not isinstance(layer, SparseConv):
        return found.squeeze(2)
    if is_flat:  # In a grid one cell tall, only the kernel's middle z slice is ever used.
        found = found.select(1, found.shape[1] // 2)
    outputs, inputs = found.shape[0], found.shape[-1]
    if math.prod(found.shape[1:-1]) == 1:  # spconv reads these numbers as (in, out): a reshape, not a transpose.
        return found.reshape(1, inputs, outputs)
    return torch.movedim(found.reshape(outputs, -1, inputs), 0, 2)


def _unit(ours: str, container: str, index: int = 0) -> Names:
    """Name a convolution and the norm that follows it in a numbered container."""
    yield ours, f"{container}.{index}"
    yield f"{ours}.norm", f"{container}.{index + 1}"


def _mean_encoder(encoder: str) -> Names:
    yield "point_encoder.linear", f"{encoder}.pfn_layers.0.0"
    yield "point_encoder.norm", f"{encoder}.pfn_layers.0.1"


def _gru(theirs: str) -> Names:
    gates = {"update": "z", "reset": "r", "candidate": "q"}
    yield from ((f"gru.{gate}", f"{theirs}.conv{letter}") for gate, letter in gates.items())


def _offset_head() -> Names:
    yield from (("offset_encoder", "head.offset_encoder"), ("head.0", "head.decoder.0"), ("head.2", "head.decoder.2"))


def _encoder_and_head(encoder: str, head: str) -> Names:
    yield from _mean_encoder(encoder)
    yield from (("head.linear", f"{head}.0"), ("head.norm", f"{head}.1"), ("head.out", f"{head}.3"))


def _flow4d_names() -> Names:
    def block(ours: str, first_round: int, theirs: str) -> Names:
        for i in (1, 2):
            for unit, norm in (("spatial", "s"), ("temporal", "t"), ("fusion", "fusion")):
                yield f"{ours}.{first_round + i - 1}.{unit}", f"network_4D.STDB_{theirs}.{unit}_conv_{i}"
                yield f"{ours}.{first_round + i - 1}.{unit}.norm", f"network_4D.STDB_{theirs}.bn_{norm}_{i}"

    yield from _encoder_and_head(_FLOW4D_ENCODER, "pointhead_3D.PPmodel_flow")
    for level in range(5):
        yield from block(f"encoder.{level}", 0, f"{level + 1}_1_1")
        yield from block(f"encoder.{level}", 2, f"{level + 1}_1_2")
    for level in range(4):
        yield f"down.{level}", f"network_4D.STDB_{level + 1}_1_2.pool"
        yield f"up.{level}", f"network_4D.up_subm_{level + 2}"
        yield from block(f"decoder.{level}", 0, f"{level + 1}_2_1")


def _deltaflow_names(network: DeltaFlow) -> Names:
    def blocks(ours: str, theirs: str, first: int) -> Names:
        for i, block in enumerate(network.get_submodule(ours).children()):
            yield from _unit(f"{ours}.{i}.first", f"{theirs}.{first + i}.net")
            yield from _unit(f"{ours}.{i}.second", f"{theirs}.{first + i}.net", 3)
            if block.shortcut is not None:
                yield from _unit(f"{ours}.{i}.shortcut", f"{theirs}.{first + i}.downsample")

    yield from _encoder_and_head(
        "pc2voxel.feature_net", "flowdecoder." + ("decoder" if network.gru else "PPmodel_flow")
    )
    if network.gru:
        yield from _gru("flowdecoder.gru")
    for i in range(2):
        yield from _unit(f"stem.{i}", "backbone.conv_input", 3 * i)
    for level in range(LEVELS):
        stage, up = f"backbone.stage{level + 1}", f"backbone.up{LEVELS - level}"
        yield from _unit(f"down.{level}", f"{stage}.0.net")
        yield from blocks(f"encoder.{level}", stage, 1)
        yield from _unit(f"up.{level}", f"{up}.0.net")
        yield from blocks(f"decoder.{level}", f"{up}.1", 0)


def _ssf_names(network: Ssf) -> Names:
    for i in range(2):
        yield f"point_encoder.linears.{i}", f"voxel_encoder.vfe_layers.{i}.linear"
        yield f"point_encoder.norms.{i}", f"voxel_encoder.vfe_layers.{i}.norm"
    yield from _unit("stem", "backbone.conv_input")
    for index in range(len(network.levels)):
        ours, number = f"levels.{index}", index + 1
        for i, _ in enumerate(network.get_submodule(f"{ours}.encoder").children()):
            yield from _unit(f"{ours}.encoder.{i}", f"backbone.encoder_layers.encoder_layer{number}.{i}")
        for i in range(2):
            yield f"{ours}.lateral.{i}", f"backbone.lateral_layer{number}.conv{i + 1}"
            yield f"{ours}.lateral.{i}.norm", f"backbone.lateral_layer{number}.bn{i + 1}"
        yield from _unit(f"{ours}.merge", f"backbone.merge_layer{number}")
        yield from _unit(f"{ours}.up", f"backbone.upsample_layer{number}")
    yield from _offset_head()


def _deflow_names() -> Names:
    yield from _mean_encoder("embedder.feature_net")
    up_step = {"coarse": "u1_u2.0", "skip": "u3", "merge.0": "u4_u5.0", "merge.1": "u4_u5.1"}
    for level, units in enumerate(UNITS):
        for i in range(units):
            yield f"encoder.{level}.{i}.conv", f"backbone.encoder_step_{level + 1}.{i}.conv"
            yield f"encoder.{level}.{i}.norm", f"backbone.encoder_step_{level + 1}.{i}.batchnorm"
        for ours, theirs in up_step.items():
            yield f"decoder.{level}.{ours}", f"backbone.decoder_step{level + 1}.{theirs}"
    yield "output", "backbone.decoder_step4"
    yield from _gru("head.gru")
    yield from _offset_head()
