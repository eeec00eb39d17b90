"""Linear layers inside compiled loops, where a product of a few rows costs a microsecond."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Arrays, Float32
from uniflow_core.common.jit import serial, unsigned
from uniflow_core.ops.sparse.microkernel import LANES, ROWS, add_products, aligned, block_vectors, padded
from uniflow_core.ops.sparse.rectified import rectify


class Layers(NamedTuple):
    """Numbered linear layers, packed for the microkernel."""

    values: Float32
    """Each layer's bias, then its weight."""
    shapes: Array
    """(L, 4): where its values start, and its blocks, inputs and a block's width."""


def pack_layers(arrays: Arrays, names: Sequence[str]) -> Layers:
    """Copy some of a network's linear layers. A layer's number is its name's index."""
    values: list[Float32] = []
    shapes = []
    for name in names:
        outputs, inputs = arrays[f"{name}.weight"].shape
        width = LANES * block_vectors(padded(outputs))
        rows = np.zeros((1 + inputs, padded(outputs)), np.float32)
        rows[0, :outputs] = arrays.get(f"{name}.bias", 0)
        rows[1:, :outputs] = arrays[f"{name}.weight"].T
        blocks = rows[1:].reshape(inputs, -1, width).swapaxes(0, 1)
        shapes.append((sum(map(len, values)), *blocks.shape))
        values += [rows[0], blocks.flatten()]
    return Layers(aligned(np.concatenate(values)), np.array(shapes))


@serial
def linear(layers: Layers, number: int, rows: Float32) -> Float32:
    """Apply a layer to contiguous rows. The result's columns are padded with zeros to a multiple of 16."""
    start, blocks, inputs, width = layers.shapes[number]
    count, outputs, values = len(rows), blocks * width, layers.values
    out, places = np.empty((count + 1, outputs), np.float32), np.empty((2, count + ROWS), np.int64)
    for i in range(count + 1):
        for c in range(outputs):
            out[i, c] = values[unsigned(start + c)]
    for i in range(count + ROWS):  # A last block is filled up with rows that write to scratch space.
        places[0, i], places[1, i] = min(i, count - 1) * rows.shape[1], min(i, count) * outputs
    for block in range(blocks):
        at = start + outputs + block * inputs * width
        for row in range(0, count, ROWS):
            add_products(width // LANES, row, inputs, rows, places[0], out, places[1], block * width, values, at)
    return out[:count]


@serial
def relu(rows: Float32) -> Float32:
    """Clip the rows at zero, in place."""
    flat = rows.reshape(rows.size)
    for i in range(len(flat)):
        flat[i] = rectify(flat[i])
    return rows


@serial
def add(rows: Float32, others: Float32) -> Float32:
    """Add the first columns of other rows, in place. Fewer others are repeated."""
    other = unsigned(0)
    for i in range(len(rows)):
        for c in range(rows.shape[1]):
            rows[i, c] += others[other, c]
        other = unsigned(0) if other + unsigned(1) == unsigned(len(others)) else other + unsigned(1)
    return rows


@serial
def put(target: Float32, first: int, rows: Float32) -> None:
    """Copy rows into a target from its row `first` on, as far as its columns reach. It compiles faster than a slice."""
    for i in range(len(rows)):
        for c in range(min(target.shape[1], rows.shape[1])):
            target[unsigned(first + i), c] = rows[i, c]
