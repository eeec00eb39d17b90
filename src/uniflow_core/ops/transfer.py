"""Copies between the host and a device. Each has a fixed cost, so arrays travel together."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uniflow_core.common.arrays import Array

_ALIGNMENT = 16  # In bytes, as a kernel's widest loads need.


def staging(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return host memory to fill, from which `to(device, non_blocking=True)` does not wait for the device."""
    return torch.empty(tuple(shape), dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


def upload(columns: Sequence[Sequence[Array]], device: torch.device, axis: int = 0) -> list[Tensor]:
    """Concatenate each column's arrays along an axis, and send them all to the device in one copy."""
    shapes = [
        (*first.shape[:axis], first.shape[axis] + sum(each.shape[axis] for each in rest), *first.shape[axis + 1 :])
        for first, *rest in columns
    ]
    sizes = [sum(each.nbytes for each in column) for column in columns]
    starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()
    block, places = staging(starts[-1:], torch.uint8, device), []
    for column, shape, start, size in zip(columns, shapes, starts, sizes, strict=False):
        joined = block.numpy()[start : start + size].view(column[0].dtype).reshape(shape)
        np.concatenate(column, axis, out=joined, casting="no")
        places.append((slice(start, start + size), getattr(torch, joined.dtype.name), shape))
    block = block.to(device, non_blocking=True)
    return [block[span].view(dtype).view(shape) for span, dtype, shape in places]


def download(tensor: Tensor) -> Array:
    """Wait for a tensor, and return its values."""
    if tensor.is_cpu:
        return tensor.detach().contiguous().numpy()
    return staging(tensor.shape, tensor.dtype, tensor.device).copy_(tensor.detach()).numpy()


@lru_cache(maxsize=512)
def constant(values: tuple[Any, ...], device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """Return numbers that many sweeps need, uploaded once. Do not write to the result."""
    with torch.inference_mode(False):  # So that training can use what inference asked for first.
        return torch.tensor(values, dtype=dtype, device=device)
