"""Sparse convolution in plain PyTorch: the reference, on any device."""

import torch
from torch import Tensor

from uniflow_core.sparse.tables import Table


def convolve(features: Tensor, weight: Tensor, bias: Tensor, table: Table, skip: Tensor | None) -> Tensor:
    """Return relu(convolution + bias + skip) for (N, in) features and a (K, in, out) weight."""
    padded = torch.cat([features, features.new_zeros(1, features.shape[1])])  # Row -1 reads as zeros.
    gathered = padded[torch.from_numpy(table.sources).to(features.device)]
    total = torch.addmm(bias, gathered.flatten(1), weight.flatten(0, 1))
    return torch.relu(total if skip is None else total + skip)
