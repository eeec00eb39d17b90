"""Samples on their way from the loader's processes to the training process."""

import pickle
from functools import cached_property
from typing import Any

import numpy as np
import torch

from uniflow_core.common.errors import UniflowError, brief

_ALIGNMENT = 64


class Batch:
    """Samples of unequal size. Not a list, which Lightning would search for tensors to move."""

    def __init__(self, samples: list[Any]) -> None:
        self.samples = samples


class SharedBatch:
    """A batch whose arrays lie in shared memory. Reading them from a pipe would take longer than a GPU's step."""

    def __init__(self, samples: list[Any]) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._stream = pickle.dumps(samples, 5, buffer_callback=buffers.append)
        sizes = [buffer.raw().nbytes for buffer in buffers]
        starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()
        self._spans = [slice(start, start + size) for start, size in zip(starts, sizes, strict=False)]
        self._block = torch.empty(0, dtype=torch.uint8)
        try:
            self._block = torch.empty(starts[-1], dtype=torch.uint8).share_memory_()  # type: ignore[no-untyped-call]
        except RuntimeError as error:
            remedy = "enlarge /dev/shm, as with Docker's --shm-size, or lower `loader_workers`"
            self.samples = [UniflowError(f"there is no shared memory for a batch ({brief(error)}): {remedy}")]
            return
        for span, buffer in zip(self._spans, buffers, strict=True):
            self._block.numpy()[span] = np.frombuffer(buffer.raw(), np.uint8)

    @cached_property
    def samples(self) -> list[Any]:
        """Their arrays are views of the shared memory."""
        block = self._block.numpy()
        return pickle.loads(self._stream, buffers=[block[span] for span in self._spans])
