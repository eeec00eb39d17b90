"""The neural prior on a CPU, leaving out the units that are off.

Over a tile of neighbouring points, most of a layer's ReLUs are off at every point. The ranges of the layer's inputs
prove that for nearly all of them, at the cost of a few points' work, so the matrices that are left are small. The
result is the dense one, up to rounding.
"""

import numpy as np

from uniflow_core.common.arrays import Array, Float32
from uniflow_core.common.jit import plain, prange, serial, single, threaded, unsigned
from uniflow_core.models.baselines.kd_tree import halvings

_TILE_POINTS = 256  # At most.
_SHARES = 8  # Of the tiles, each with its own sums, so that the result is the same on any number of threads.
_ONE_THREAD_PRODUCTS = 2**18  # Above this, OpenBLAS would start threads of its own inside ours.


def forward(xyz: Float32, weights: Float32, biases: Float32) -> Float32:
    """Map (N, 3) points through (layers, inputs, outputs) weights, with a ReLU after every layer but the last."""
    flow = np.empty_like(xyz)
    _run(xyz, weights, biases, halvings(len(xyz), _TILE_POINTS), flow, weights[None][:0], biases[None][:0])
    return flow


def backward(xyz: Float32, weights: Float32, biases: Float32, gradient: Float32) -> tuple[Float32, Float32, Float32]:
    """Turn the flow's gradient into those of the three arguments. Computing each tile again beats storing it."""
    tiles = halvings(len(xyz), _TILE_POINTS)
    to_xyz = gradient.copy()
    to_weights, to_biases = (np.zeros((min(tiles, _SHARES), *each.shape), np.float32) for each in (weights, biases))
    _run(xyz, weights, biases, tiles, to_xyz, to_weights, to_biases)
    return to_xyz, to_weights.sum(axis=0), to_biases.sum(axis=0)


@threaded
def _run(
    xyz: Float32, weights: Float32, biases: Float32, tiles: int, out: Float32, to_weights: Float32, to_biases: Float32
) -> None:
    """Write the flow into `out`. Given sums to add to, turn the flow's gradient there into the points' instead."""
    layers, width = biases.shape
    for share in prange(min(tiles, _SHARES)):
        # Each layer's units that are on, how many, and their (units, points) values; then scratch for two more.
        units, counts = np.empty((layers + 1, width), np.uint64), np.empty(layers + 1, np.int64)
        memory = np.empty((layers + 3, (width + 1) * _TILE_POINTS), np.float32)
        for tile in range(plain(share), tiles, _SHARES):
            start, end = tile * len(xyz) // tiles, (tile + 1) * len(xyz) // tiles
            values = _forward_tile(xyz[start:end], weights, biases, units, counts, memory)
            if len(to_weights):
                _transpose(out[start:end], values)
                values = _backward_tile(values, weights, units, counts, memory, to_weights[share], to_biases[share])
            _transpose(values, out[start:end])


@serial
def _forward_tile(
    xyz: Float32, weights: Float32, biases: Float32, units: Array, counts: Array, memory: Float32
) -> Float32:
    """Return the (3, points) flow."""
    last = len(weights) - 1
    size = len(xyz)
    low, high = np.empty(biases.shape[1], np.float32), np.empty(biases.shape[1], np.float32)
    counts[0] = counts[-1] = 3
    values = _shaped(memory[0], counts[0], size)
    _transpose(xyz, values)
    for axis in range(3):
        units[0, axis] = units[-1, axis] = axis
        low[axis], high[axis] = min(values[axis]), max(values[axis])
    for layer in range(last + 1):
        inputs, outputs = units[layer, : counts[layer]], units[layer + 1]
        count = _may_be_on(weights[layer], biases[layer], inputs, low, high, outputs) if layer < last else counts[-1]
        sums = _shaped(memory[layer + 1], count, size)
        _multiply(_gather(weights[layer].T, outputs[:count], inputs, memory[-1]), values, sums)
        if layer < last:
            counts[layer + 1] = _rectify(sums, biases[layer], outputs, low, high)
        values = sums[: counts[layer + 1]]
    for axis in range(3):
        for i in range(size):
            values[axis, i] += biases[last, axis]
    return values


@serial
def _backward_tile(
    gradient: Float32,
    weights: Float32,
    units: Array,
    counts: Array,
    memory: Float32,
    to_weights: Float32,
    to_biases: Float32,
) -> Float32:
    """Follow `_forward_tile`. Each gradient takes the place of the values that it is for."""
    size = gradient.shape[1]
    for layer in range(len(weights) - 1, -1, -1):
        inputs, outputs = units[layer, : counts[layer]], units[layer + 1, : counts[layer + 1]]
        read = _shaped(memory[layer], len(inputs) + 1, size)
        read[-1].fill(1)  # What the bias multiplies.
        products = _shaped(memory[-1], len(read), len(outputs))
        _multiply(read, gradient.T, products)
        _add(products, inputs, outputs, to_weights[layer], to_biases[layer])

        values, passed = memory[layer], memory[-2]
        matrix = _gather(weights[layer], inputs, outputs, memory[-1])
        _multiply(matrix, gradient, _shaped(passed, len(inputs), size))
        for i in range(unsigned(len(inputs) * size)):
            values[i] = passed[i] * single((values[i] > 0) | (layer == 0))
        gradient = read[:-1]
    return gradient


@serial
def _transpose(source: Float32, target: Float32) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[j, i] = source[i, j]


@serial
def _shaped(memory: Float32, rows: int, columns: int) -> Float32:
    return memory[: rows * columns].reshape(rows, columns)


@serial
def _multiply(left: Float32, right: Float32, product: Float32) -> None:
    if not right.size:  # BLAS takes no empty matrix.
        product.fill(0)
        return
    rows = _ONE_THREAD_PRODUCTS // right.size
    for start in range(0, len(left), rows):
        np.dot(left[start : start + rows], right, product[start : start + rows])


@serial
def _gather(weight: Float32, rows: Array, columns: Array, memory: Float32) -> Float32:
    matrix = _shaped(memory, len(rows), len(columns))
    for i in range(len(rows)):
        for j in range(len(columns)):
            matrix[i, j] = weight[rows[i], columns[j]]
    return matrix


@serial
def _may_be_on(weight: Float32, bias: Float32, inputs: Array, low: Float32, high: Float32, outputs: Array) -> int:
    """List the units that some inputs within these ranges would turn on, and return their number."""
    most = bias.copy()
    count = 0
    for i in range(len(inputs)):
        row, least, greatest = weight[inputs[i]], low[i], high[i]
        for j in range(len(most)):
            most[j] += row[j] * (greatest if row[j] > 0 else least)
    for j in range(len(most)):
        outputs[count] = j
        count += most[j] > 0
    return count


@serial
def _rectify(sums: Float32, bias: Float32, units: Array, low: Float32, high: Float32) -> int:
    """Add the bias and apply the ReLU. Keep the units that are on somewhere, with their ranges, and return how many."""
    # Floats that are not negative have the order of their bits, and only a minimum of integers is vectorised.
    bits = sums.view(np.int32)
    low_bits = low.view(np.int32)
    high_bits = high.view(np.int32)
    count = 0
    for j in range(len(sums)):
        row, row_bits, shift = sums[j], bits[j], bias[units[j]]
        for i in range(len(row)):
            row[i] = row[i] + shift if row[i] + shift > 0 else single(0)
        least, greatest = row_bits[0], row_bits[0]
        for i in range(len(row)):
            least, greatest = min(least, row_bits[i]), max(greatest, row_bits[i])
        if greatest > 0:
            kept = sums[count]
            for i in range(len(row) if count < j else 0):
                kept[i] = row[i]
            units[count], low_bits[count], high_bits[count] = units[j], least, greatest
            count += 1
    return count


@serial
def _add(matrix: Float32, inputs: Array, outputs: Array, to_weight: Float32, to_bias: Float32) -> None:
    """Undo `_gather`. The matrix has one more row, for the bias."""
    for j in range(len(outputs)):
        for i in range(len(inputs)):
            to_weight[inputs[i], outputs[j]] += matrix[i, j]
        to_bias[outputs[j]] += matrix[-1, j]
