"""Sparse convolution in plain PyTorch: the reference, on any device."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from uniflow_core.ops.sparse.backends import Features, joined
from uniflow_core.ops.sparse.tables import Table


def pack(weight: Tensor) -> Tensor:
    """Keep the weight as it is."""
    return weight


def convolve(
    features: Features, weight: Tensor, bias: Tensor, table: Table, skip: Tensor | None, slope: float
) -> Tensor:
    """See `backends.Backend`."""
    features = joined(features).to(weight.dtype)
    device = weight.device
    total = features.new_zeros(len(table.target), len(bias))
    for matrix, (sources, targets) in zip(
        weight, table.memo(("pairs", device), lambda: _pairs(table, device)), strict=True
    ):
        total.index_add_(0, targets, (features.index_select(0, sources) @ matrix).to(total.dtype))
    return finish(total, bias, skip, slope)


def finish(total: Tensor, bias: Tensor, skip: Tensor | None, slope: float) -> Tensor:
    """Add the bias and the skip connection, and activate, in place."""
    total += bias
    if skip is not None:
        total += skip
    return total if slope == 1 else leaky_relu(total, slope, inplace=True)


def _pairs(table: Table, device: torch.device) -> tuple[Tensor, ...]:
    """Return each offset's (2, pairs) source and target rows."""
    reads = table.by_offset(False, device)
    is_paired = reads >= 0
    offsets, targets = is_paired.nonzero(as_tuple=True)
    pairs = torch.stack([reads[offsets, targets].long(), targets])
    return pairs.split(is_paired.sum(1).tolist(), 1)  # type: ignore[no-untyped-call]
