"""Sparse convolution by spconv, with its own neighbour search, behind our interface."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from spconv.pytorch import SparseConvTensor
from spconv.pytorch.conv import SparseConvolution
from torch import Tensor
from torch.func import functional_call

from uniflow_core.common.errors import UniflowError
from uniflow_core.ops.sparse import torch_kernels
from uniflow_core.ops.sparse.backends import Features, joined
from uniflow_core.ops.sparse.tables import Shape, Table, key_strides


@dataclass
class _Rules:
    """spconv's tensor around a table's input, which keeps its pairs, and for a strided table around its output."""

    source: Any
    target: Any = None
    order: Any = None
    """spconv's row for each of our target rows."""


def pack(weight: Tensor) -> Tensor:
    """Keep the shape (K, in, out), over memory in spconv's order (out, K, in)."""
    return weight if len(weight) == 1 else weight.permute(2, 0, 1).contiguous().permute(1, 2, 0)


def convolve(
    features: Features, weight: Tensor, bias: Tensor, table: Table, skip: Tensor | None, slope: float
) -> Tensor:
    """See `backends.Backend`."""
    features = joined(features).to(weight.dtype)
    if not len(table.source) or not len(table.target):  # spconv refuses these.
        return torch_kernels.convolve(features, weight, bias, table, skip, slope)
    if features.is_cpu and torch.is_grad_enabled() and (features.requires_grad or weight.requires_grad):
        raise UniflowError("spconv cannot train on a CPU: set backend to numba")
    total = features @ weight[0] if len(weight) == 1 else _convolve(features, weight, table)
    return torch_kernels.finish(total, bias, skip, slope)


def _convolve(features: Tensor, weight: Tensor, table: Table) -> Tensor:
    forward = table.undone or table
    rules = forward.memo(("spconv", features.device), lambda: _new_rules(forward, features.device))
    if table.undone:
        if rules.target is None:
            _convolve(features.new_zeros(len(forward.source), 16), weight.new_zeros(len(weight), 16, 16), forward)
        tensor = rules.target.replace_feature(torch.empty_like(features).index_copy(0, rules.order, features))
    else:
        tensor = rules.source.replace_feature(features)
    layer = _layer(table.kind, table.kernel, table.stride, table.padding, *weight.shape[1:])
    own = weight.permute(2, 0, 1).contiguous().view(layer.weight.shape)
    with _one_thread():
        result = functional_call(layer.train(torch.is_grad_enabled()), {"weight": own}, (tensor,))
    if table.kind == "submanifold":
        rules.source.indice_dict = result.indice_dict
    if table.kind != "strided":
        return result.features
    keys = result.indices.cpu().numpy() @ key_strides(table.target.shape)
    rules.target, rules.order = result, torch.from_numpy(np.argsort(keys)).to(features.device)
    return result.features.index_select(0, rules.order)


def _new_rules(table: Table, device: torch.device) -> _Rules:
    coordinates = table.source.coordinates
    indices = torch.from_numpy(coordinates).to(device)
    samples = int(coordinates[-1, 0]) + 1
    return _Rules(SparseConvTensor(torch.empty(len(indices), 0, device=device), indices, table.source.shape, samples))


@cache
def _layer(kind: str, kernel: Shape, stride: Shape, padding: Shape, inputs: int, outputs: int) -> Any:
    flags = {"subm": kind == "submanifold", "inverse": kind == "inverse", "bias": False}
    geometry = (list(kernel), list(stride), list(padding))
    return SparseConvolution(len(kernel), inputs, outputs, *geometry, indice_key="table", device="meta", **flags)


@contextmanager
def _one_thread() -> Iterator[None]:
    """With more, spconv's CPU build returns wrong rows at random."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
