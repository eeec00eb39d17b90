"""`Lite._propose` for inference. The layers around the U-Net run on tiles of cells that stay in the cache."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Arrays, Float32, Float64, Int32
from uniflow_core.common.jit import plain, prange, serial, threaded
from uniflow_core.models.flow_model import NO_FORECAST, Forecast
from uniflow_core.models.lite.config import HIDDEN, LiteConfig
from uniflow_core.models.lite.dense import Layers, add, linear, pack_layers, put, relu
from uniflow_core.models.lite.direct import DirectUNet
from uniflow_core.models.lite.features import GUESSES, SHIFT_X, SIGMA, TO_CENTRE_X, cell_features, window_context
from uniflow_core.models.lite.forecast import CellForecast, on_cells
from uniflow_core.ops.pillars import BANDS, Pillars
from uniflow_core.ops.sparse.microkernel import padded
from uniflow_core.ops.sparse.rectified import RectifiedConvolution, convolve_tile
from uniflow_core.preprocess.prepared import FlatWindow
from uniflow_core.preprocess.visibility import Visibility

RunUNet = Callable[[Float32, Int32], Float32]
"""From the cells' `padded` features and their places to their new features."""

_LAYERS = ("narrow", "widen", "recall", "head")
_NARROW, _WIDEN, _RECALL, _HEAD = map(_LAYERS.index, ("narrow", "widen", "recall", "head"))
_TILE = 48


class Proposal(NamedTuple):
    """What the U-Net says of a window's C cells, and of its newest sweep's N points."""

    hidden: Float32
    """(C, HIDDEN)."""
    logit: Float32
    """(N,): may the point be moving?"""
    guesses: Float32
    """(C, GUESSES)."""


class _Embedding(NamedTuple):
    weight: Float32
    bias: Float32


class Proposer:
    """Holds a copy of the network's layers up to its head. The U-Net is the compiled one, unless another is given."""

    def __init__(self, config: LiteConfig, arrays: Arrays, unet: RunUNet | None = None) -> None:
        self._config = config
        self._unet = unet or DirectUNet(config, arrays)
        embed = RectifiedConvolution(arrays["embed.weight"].T[None], arrays["embed.bias"])  # Most bins are empty.
        self._embedding = _Embedding(embed.weight, embed.bias)
        self._layers = pack_layers(arrays, _LAYERS)

    def __call__(self, pillars: Pillars, window: FlatWindow, forecast: Forecast = NO_FORECAST) -> Proposal:
        """Run the network as far as its head."""
        cells, newest = len(pillars.coordinates), len(window.points[0])
        assert self._config.memory == (len(window.visibility.starts) > 0)
        channels = self._config.widths[0]
        hidden, narrow, logits, guesses = (
            np.empty((cells, width), np.float32) for width in (HIDDEN, padded(channels), BANDS, GUESSES)
        )
        expected = on_cells(forecast, pillars, window.ages_s[1])
        _enter(
            self._embedding, self._layers, pillars, window.visibility, expected, window_context(window), hidden, narrow
        )
        _leave(self._layers, self._unet(narrow, pillars.coordinates), hidden, logits, guesses)
        return Proposal(hidden, logits.take(pillars.cell[:newest] * BANDS + pillars.band[:newest]), guesses)


@threaded
def _enter(
    embedding: _Embedding,
    layers: Layers,
    pillars: Pillars,
    visibility: Visibility,
    forecast: CellForecast,
    context: Float64,
    embedded: Float32,
    narrow: Float32,
) -> None:
    weight, bias = embedding
    own = np.arange(_TILE).astype(np.int32).reshape(_TILE, 1)
    pairs = -(-len(narrow) // (2 * _TILE))
    for turn in prange(2 * pairs):  # The even tiles and then the odd ones, as the cells near the sensor cost most.
        first = (2 * (plain(turn) % pairs) + plain(turn) // pairs) * _TILE
        if first >= len(narrow):
            continue
        rows = embedded[first : first + _TILE]
        features = cell_features(pillars, visibility, forecast, context, first, first + len(rows))
        convolve_tile(features, weight, bias, own, rows[:0], rows)
        put(narrow, first, relu(linear(layers, plain(_NARROW), rows)))


@threaded
def _leave(layers: Layers, features: Float32, hidden: Float32, logits: Float32, guesses: Float32) -> None:
    """`hidden` comes in as the embedded cells."""
    for tile in prange(-(-len(hidden) // _TILE)):
        first = plain(tile) * _TILE
        recalled = linear(layers, plain(_RECALL), hidden[first : first + _TILE])
        rows = relu(add(linear(layers, plain(_WIDEN), features[first : first + _TILE]), recalled))
        put(hidden, first, rows)
        _read_head(linear(layers, plain(_HEAD), rows), logits[first : first + _TILE], guesses[first : first + _TILE])


@serial
def _read_head(head: Float32, logits: Float32, guesses: Float32) -> None:
    for i in range(len(head)):
        for band in range(BANDS):
            logits[i, band] = head[i, band] - 2
        for axis in range(2):
            shift = head[i, BANDS + SHIFT_X + axis]
            guesses[i, SHIFT_X + axis] = shift * (0.25 + 0.25 * abs(shift))
            guesses[i, TO_CENTRE_X + axis] = head[i, BANDS + TO_CENTRE_X + axis]
        guesses[i, SIGMA] = 0.01 + 4 / (1 + math.exp(2 - head[i, BANDS + SIGMA]))
