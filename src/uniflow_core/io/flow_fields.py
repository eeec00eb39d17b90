"""The fields that carry flow in a PointCloud2."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, UInt8
from uniflow_core.common.jit import inline, plain, prange, threaded, unsigned
from uniflow_core.common.types import Flow, State
from uniflow_core.io.cloud import FLOAT32, UINT8, UINT32, Cloud, Field

VELOCITY_FIELDS = ("flow_vx", "flow_vy", "flow_vz")
FULL_COLOUR_M_S = 10.0
"""The speed of town traffic, at which a mover's colour is fully saturated."""

_FLOW_FIELDS = (*VELOCITY_FIELDS, "flow_speed", "flow_state")
_TYPES = {"flow_state": UINT8, "flow_object_id": UINT32}
_GREYS = (0x3A4250, 0x404040, 0xA8A8A8)  # By state.
_NO_WORDS = np.empty(0, np.uint32)
_LEAST_SATURATION = 0.55  # So that a walker stands out from the greys.


class _Columns(NamedTuple):
    """What is written after each point's own bytes. The last two may be empty."""

    velocities: Float32
    states: UInt8
    paints: bool
    confidence: Array
    """Its bits, as uint32."""
    ids: Array


def annotate(cloud: Cloud, flow: Flow) -> Cloud:
    """Return the cloud with the flow fields after each point's own bytes. Earlier flow fields are superseded."""
    superseded = (*_FLOW_FIELDS, "flow_class", "flow_confidence", "flow_object_id", *["rgb"] * _has_our_colour(cloud))
    fields = [field for field in cloud.fields if field.name not in superseded]
    has_colour = any(field.name in ("rgb", "rgba") for field in fields)
    names: tuple[str, ...] = _FLOW_FIELDS if has_colour else (*_FLOW_FIELDS, "rgb")
    names += ("flow_confidence",) * (flow.confidence is not None)
    names += ("flow_object_id",) * (flow.object_ids is not None)
    first = -(-cloud.point_step // 4)  # In four-byte words, so that the new fields are aligned.
    fields += [Field(name, 4 * (first + i), _TYPES.get(name, FLOAT32)) for i, name in enumerate(names)]

    words = np.empty((len(cloud), first + len(names)), np.uint32)
    step = 4 * words.shape[1]
    own = _NO_WORDS
    if len(cloud) and cloud.point_step % 4 == 0 and cloud.row_step == cloud.width * cloud.point_step:
        own = cloud.data[: len(cloud) * cloud.point_step].view(np.uint32)  # The kernel copies these as it goes.
    elif len(cloud):
        words[:, first - 1] = 0
        np.ndarray((cloud.height, cloud.width), f"V{cloud.point_step}", words, 0, (cloud.width * step, step))[:] = (
            cloud.records()
        )
    confidence = _NO_WORDS if flow.confidence is None else flow.confidence.view(np.uint32)
    ids = _NO_WORDS if flow.object_ids is None else flow.object_ids
    columns = _Columns(flow.velocities, flow.states, not has_colour, confidence, ids)
    _write(_frozen(own), columns, words, words.view(np.float32), first)
    if cloud.is_bigendian:
        wide = [first + i for i, name in enumerate(names) if name != "flow_state"]
        words[:, wide] = words[:, wide].byteswap()
    data = words.reshape(-1).view(np.uint8)
    if flow.classes is not None:  # In the padding after the state.
        fields.append(Field("flow_class", 4 * (first + names.index("flow_state")) + 1, UINT8))
        data[fields[-1].offset :: step] = flow.classes
    # Dense promises that no field is NaN.
    is_dense = cloud.is_dense and bool(flow.states.all())
    return replace(
        cloud, fields=tuple(fields), point_step=step, row_step=cloud.width * step, data=data, is_dense=is_dense
    )


def _frozen(words: Array) -> Array:
    """Messages' bytes may be read-only or not, aligned or not, and each kind would be compiled by itself."""
    view = np.require(words, requirements="A").view()
    view.flags.writeable = False
    return view


def _has_our_colour(cloud: Cloud) -> bool:
    offsets = {field.name: field.offset for field in cloud.fields}
    return "flow_state" in offsets and offsets.get("rgb") == offsets["flow_state"] + 4


def read_flow(cloud: Cloud) -> Flow:
    """Return the flow that an annotated cloud carries."""
    states = cloud.columns("flow_state")[:, 0].astype(np.uint8)
    confidence = cloud.columns("flow_confidence")[:, 0] if cloud.has("flow_confidence") else None
    ids = cloud.column("flow_object_id").astype(np.uint32).ravel() if cloud.has("flow_object_id") else None
    return Flow(cloud.stamp_ns, cloud.columns(*VELOCITY_FIELDS), states, confidence=confidence, object_ids=ids)


def colours(velocities: Float32, states: UInt8) -> UInt8:
    """Return (N, 3) red, green and blue, as in the `rgb` field."""
    words = np.empty((len(states), 6), np.uint32)
    velocities = np.ascontiguousarray(velocities, np.float32)
    _write(
        _frozen(_NO_WORDS), _Columns(velocities, states, True, _NO_WORDS, _NO_WORDS), words, words.view(np.float32), 0
    )
    return (words[:, 5:] >> np.array([16, 8, 0], np.uint32)).astype(np.uint8)


@inline
def _colour(vx: float, vy: float, speed: float) -> int:
    """Pack direction as hue, with red along x, and speed as saturation."""
    sixths = math.atan2(vy, vx) * 3 / math.pi + 6
    saturation = _LEAST_SATURATION + (1 - _LEAST_SATURATION) * min(speed / FULL_COLOUR_M_S, 1)
    packed = 0
    for phase in (5, 3, 1):
        k = (phase + sixths) % 6
        packed = packed << 8 | int(255.5 - 255 * saturation * max(0, min(k, 4 - k, 1)))
    return packed


@threaded
def _write(own: Array, columns: _Columns, words: Array, floats: Float32, first: int) -> None:
    """Fill in each row from word `first` on, and before it from `own`, if given. `floats` aliases `words`."""
    velocities, states, paints, confidence, ids = columns
    for i in prange(len(states)):
        for k in range(first if len(own) else 0):
            words[i, k] = own[unsigned(plain(i) * first + k)]
        if len(confidence):
            words[i, first + 5 + paints] = confidence[i]
        if len(ids):
            words[i, -1] = ids[i]
        x, y, z = velocities[i, 0], velocities[i, 1], velocities[i, 2]
        speed = np.sqrt(x * x + y * y + z * z)
        floats[i, first], floats[i, first + 1], floats[i, first + 2], floats[i, first + 3] = x, y, z, speed
        words[i, first + 4] = states[i]
        if paints:
            words[i, first + 5] = _GREYS[states[i]] if states[i] < State.MOVING.value else _colour(x, y, speed)
