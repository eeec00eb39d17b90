"""Compiling ahead of the node's first start."""

import time

from uniflow_core.common.errors import printable
from uniflow_core.common.settings import Settings
from uniflow_core.health.device_check import describe_check
from uniflow_core.pipeline.compiling import compiling, print_progress
from uniflow_core.stream.flow_stream import FlowStream


def warm_up(settings: Settings) -> str:
    """Start what the node starts, which runs the model on made-up sweeps and caches each kernel. Say what is ready."""
    start_s = time.monotonic()
    with compiling(settings, print_progress):
        runtime = FlowStream(settings).pipeline.runtime
    model = printable(settings.model) or "the shipped model"
    ready = f"Ready to run {model} on {runtime.device} ({runtime.backend}), after {time.monotonic() - start_s:.0f} s"
    return "\n".join([*describe_check(runtime), ready])
